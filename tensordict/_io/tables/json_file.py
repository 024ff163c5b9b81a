"""Reading and writing a table as a JSON array of records, or as JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tensordict._core.node import Node
from tensordict._io.tables.files import name_of, read_text, write_text
from tensordict._io.tables.nulls import Nulls
from tensordict._io.tables.table import table_of
from tensordict._io.tables.values import column_of, plain_rows

# Valid JSON has no NaN or Infinity. A number that overflows a float is parsed as infinity.
_SPELLINGS = {"NaN": "null", "Infinity": "1e999"}
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|NaN|Infinity')
_SURROGATE = re.compile("[\ud800-\udfff]")


def _record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"An object has the key {key!r} twice. Remove or rename one of them")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_record)


def _parse(text: str, name: str, line: int | None) -> Any:
    where = name if line is None else f"line {line} of {name}"
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        if line is None:
            place = f"line {error.lineno}, column {error.colno}"
            hint = " For one record a line, pass lines=True." if "Extra" in error.msg else ""
        else:
            place = f"column {error.colno}"
            hint = " For an array of records, pass lines=False." if text.startswith("[") else ""
        if not text.strip():
            raise ValueError(f"{name} is empty. The JSON for a table without rows is [].") from None
        if text[error.pos :].startswith(("`", "/", "#", "]", "}")):
            hint += " JSON allows no comments, code fences or trailing commas."
        raise ValueError(f"Invalid JSON in {where}, at {place}: {error.msg}.{hint}") from None
    except RecursionError:
        raise ValueError(f"The JSON in {where} is nested too deeply.") from None
    except ValueError as error:
        raise ValueError(f"In {where}: {error}.") from None


def read_json(
    source: Any, lines: bool, encoding: str | None, nrows: int | None, nulls: Nulls
) -> Node:
    """Read a table. A key that a record lacks is a missing value."""
    if nrows is not None and nrows < 0:
        raise ValueError(f"nrows must be at least 0, got {nrows!r}.")
    text, name = "".join(read_text(source, encoding)), name_of(source)
    if lines:
        # Not splitlines(), which also splits at characters that JSON strings may hold.
        numbered = [x for x in enumerate(re.split(r"\r\n?|\n", text), 1) if x[1].strip()]
        records = {number: _parse(line, name, number) for number, line in numbered[:nrows]}
    else:
        content = _parse(text, name, None)
        if not isinstance(content, list):
            raise ValueError(
                f"{name} holds no array of records. For one record a line, pass lines=True. "
                "For an object of columns, use from_dict(json.load(file), batch_dims=1)."
            )
        records = dict(enumerate(content[:nrows], 1))
    for number, record in records.items():
        if type(record) is not dict:
            hint = ""
            if lines and type(record) is list:
                hint = " For an array of records, pass lines=False."
            raise ValueError(
                f"{'Line' if lines else 'Item'} {number} of {name} must be an object, "
                f"got {record!r:.40}.{hint}"
            )
    return column_of(list(records.values()), (), nulls) if records else table_of({}, 0)


def write_json(
    table: Node, target: Any, lines: bool, indent: int | None, force_ascii: bool
) -> None:
    """Write a table as valid JSON."""
    if lines and indent:
        raise ValueError(
            "indent cannot be combined with lines=True, because JSON Lines has each record on one "
            "line. Pass only one of them."
        )
    records = plain_rows(table, ())
    encoder = json.JSONEncoder(
        ensure_ascii=force_ascii, indent=indent or None, separators=(",", ": " if indent else ":")
    )

    def pieces() -> Iterator[str]:
        for value in records if lines else [records]:
            text = encoder.encode(value)
            if "NaN" in text or "Infinity" in text:
                text = _TOKEN.sub(lambda match: _SPELLINGS.get(match[0], match[0]), text)
            if not text.isascii():
                text = _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
            yield text + "\n"

    write_text(target, pieces(), "utf-8")
