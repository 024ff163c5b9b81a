"""Writing a table as CSV that is safe to open in a spreadsheet, and that reads back unchanged."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from tensordict._errors import EntryError
from tensordict._io.tables.csv_cells import AMBIGUOUS, escaped, escaped_name
from tensordict._io.tables.files import write_text
from tensordict._io.tables.values import plain_rows
from tensordict._keys import show

_KINDS = {str: "text", bool: "booleans", int: "numbers", float: "numbers", list: "lists"}


def write_csv(
    columns: dict[str, Any],
    rows: int,
    target: Any,
    *,
    sep: str = ",",
    decimal: str = ".",
    encoding: str = "utf-8",
    header: bool = True,
    index: bool = False,
    float_format: str | None = None,
    na_rep: str | None = None,
    lineterminator: str = "\n",
    escape: bool = True,
) -> None:
    """Write a table. `TensorDictBase.to_csv` describes the options."""
    if len(sep) != 1 or sep in "\"'\r\n" or decimal not in (".", ",") or sep == decimal:
        raise ValueError(
            "sep must be one character other than a quote or a line break, decimal must be '.' "
            f"or ',', and the two must differ. Got sep={sep!r} and decimal={decimal!r}."
        )
    if not isinstance(header, bool):
        raise TypeError(
            f"header must be True or False, got {header!r}. To write other column names, rename "
            "the keys first."
        )
    if rows and not columns:
        raise EntryError("CSV cannot hold rows without columns. Add an entry, or use to_parquet.")
    # Quote cells with any common separator, so that no reader detects the wrong one.
    special = re.compile(rf'[",;\t|\r\n\x1a{re.escape(sep)}]').search

    def quoted(text: str) -> str:
        return '"' + text.replace('"', '""') + '"' if special(text) else text

    def cell(value: Any) -> str:
        if type(value) is str:
            return quoted(escaped(value) if escape else value)
        if value is None or (na_rep is not None and value != value):
            return quoted(na_rep or "")
        if type(value) is not float:
            return quoted(json.dumps(value) if type(value) is list else str(value))
        text = repr(value) if float_format is None else float_format % value
        if (sep == ";" or decimal == ",") and AMBIGUOUS.fullmatch(text):
            text += "0"  # A reader could mistake 1,234 for a thousand, but not 1,2340.
        text = text.replace(".", decimal)
        return f'"{text}"' if sep in text else text

    names = [quoted(escaped_name(name) if escape else name) for name in columns]
    values = [_checked(entry, name) for name, entry in columns.items()]
    if index:
        names, values = ["", *names], [list(range(rows)), *values]

    def body() -> Iterator[list[str]]:
        for row in zip(*values):
            cells = list(map(cell, row))
            yield cells if any(cells) else ['""'] * len(cells)  # Readers skip a blank row.

    lines = chain([names] if header else [], body())
    write_text(target, (sep.join(cells) + lineterminator for cells in lines), encoding)


def _checked(entry: Any, name: str) -> list[Any]:
    """Return the values of a column, or raise if their types could not be told apart in CSV."""
    values = plain_rows(entry, (name,))
    if isinstance(entry, np.ndarray):
        return values
    kinds = {_KINDS.get(type(value), "dicts") for value in values if value is not None}
    if kinds == {"lists"} and any(re.search('["{]', json.dumps(value)) for value in values):
        kinds = {"lists of text"}
    if len(kinds) > 1 or kinds & {"dicts", "lists of text"}:
        raise EntryError(
            f"A CSV column cannot hold {' and '.join(sorted(kinds))}, as {show((name,))} does. "
            "Convert the values to strings, or use to_json or to_parquet."
        )
    return values
