"""Tables from CSV, as programs and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

from tensordict._core.node import Node
from tensordict._io.tables.csv_cells import Cells, text_of, unescaped
from tensordict._io.tables.files import name_of, read_text
from tensordict._io.tables.nulls import Nulls
from tensordict._io.tables.table import table_of
from tensordict._io.tables.values import column_of

_SEPARATORS = ",;\t|"
_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*')
_NUMERIC = re.compile(r"-?\d+([.,]\d+)?")
_SAMPLE = 50
_SKIP = "If lines stand above the header, pass their number as skiprows."

Row = tuple[int, tuple[str, ...]]
"""The line that a row starts on, and its cells."""


def read_csv(
    source: Any,
    nulls: Nulls,
    *,
    sep: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    skiprows: int = 0,
    nrows: int | None = None,
    header: int | str | None = "infer",
    names: Sequence[str] | None = None,
    usecols: Iterable[str | int] | None = None,
    text: Iterable[str] = (),
    na_values: Iterable[Any] = (),
    skip_blank_lines: bool = True,
) -> Node:
    """Read a table. `TensorDictBase.from_csv` describes the options."""
    name, sep = name_of(source), sep or delimiter
    lines = io.StringIO(read_text(source, encoding).rstrip("\x1a"), newline="").readlines()
    if lines and (hint := _HINT.fullmatch(lines[0])):
        sep, lines[0] = sep or hint[1], "\n"
    if sep is not None and len(sep) != 1:
        raise ValueError(f"sep must be one character, got {sep!r}.")
    if not isinstance(skiprows, int) or skiprows < 0:
        raise ValueError(f"skiprows must be a number of lines, got {skiprows!r}.")
    lines[:skiprows] = ["\n"] * len(lines[:skiprows])
    # The limit is the process's, and it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), min(sum(map(len, lines)), 2**31 - 1)))
    sep = sep or _separator(lines, name)
    rows = _rows(lines, sep, name, skip_blank_lines)
    if header == "infer":
        header = 0 if names is None else None
    top = None if header is None else next(islice(rows, int(header), None), (0, ()))
    body = list(islice(rows, nrows))
    if names is None and top is None:
        names = [str(place) for place in range(len(body[0][1]) if body else 0)]
    columns = _columns(top, names, body, name)
    if usecols is not None:
        keys = list(columns)
        wanted = [keys[x] if isinstance(x, int) and x < len(keys) else x for x in _many(usecols)]
        _check_known(wanted, keys, "usecols", name)
        columns = {key: cells for key, cells in columns.items() if key in wanted}
    if gaps := set(map(str, _many(na_values))):
        columns = {k: ["" if x.strip() in gaps else x for x in v] for k, v in columns.items()}
    text = _many(text)
    _check_known(text, list(columns), "text", name)
    typed = {key: cells for key, cells in columns.items() if key not in text}
    values = Cells(name, sep, decimal, thousands).values(typed, [line for line, _ in body])
    entries = {
        key: nulls.objects((key,), text_of(cells))
        if key in text
        else column_of(values[key], (key,), nulls)
        for key, cells in columns.items()
    }
    return table_of(entries, len(body))


def _many(option: Any) -> list[Any]:
    if isinstance(option, dict) or callable(option):
        raise TypeError(f"Expected a list, got {option!r}.")
    return [option] if isinstance(option, (str, int, float)) else list(option)


def _check_known(wanted: list[Any], keys: list[str], option: str, name: str) -> None:
    for key in wanted:
        if key not in keys:
            raise ValueError(f"{option} names {key!r}, but {name} has the columns {keys}.")


def _rows(lines: list[str], sep: str, name: str, skip_blank: bool = True) -> Iterator[Row]:
    """Yield the rows. One with nothing but separators is blank, and one with "" is not."""
    first = next((line for line in lines if line.strip()), "")
    spaced = sep in first and first.count(sep) == first.count(sep + " ")
    reader = csv.reader(lines, delimiter=sep, strict=True, skipinitialspace=spaced)
    start, begun = 0, False
    try:
        for cells in reader:
            if lines[start].replace(sep, "").strip() or (begun and not skip_blank):
                begun = True
                yield start + 1, tuple(cells)  # The garbage collector soon ignores a tuple.
            start = reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"The row on line {start + 1} of {name} has a misplaced or unclosed quote ({error}). "
            "Put the cell in quotes, and double each quote in it."
        ) from None


def _separator(lines: list[str], name: str) -> str:
    """Return the separator that splits the first rows alike."""
    widths: dict[str, list[int]] = {}
    for sep in _SEPARATORS:
        try:
            widths[sep] = [len(cells) for _, cells in islice(_rows(lines, sep, name), _SAMPLE)]
        except ValueError:
            widths[sep] = []
    splitting = [sep for sep, found in widths.items() if found and found[0] > 1]
    even = [sep for sep in splitting if len(set(widths[sep])) == 1]
    if len(even) > 1:
        unquoted = re.sub('"[^"]*"', "", "".join(lines))
        even = [sep for sep in even if sep in unquoted] or even
    if len(even) > 1:
        raise ValueError(
            f"Both {even[0]!r} and {even[1]!r} could separate the cells of {name}. "
            "Pass the right one as sep."
        )
    if even or splitting:
        return max(even or splitting, key=lambda sep: widths[sep][0])
    for sep in ";\t":
        below = widths[sep][len(widths[sep]) // 2 :]
        if len(below) > 1 and min(below) > 1:
            raise ValueError(
                f"The rows of {name} have cells separated by {sep!r}, and its first has not. "
                f"{_SKIP} If the file has one column, pass sep=','."
            )
    # A single column, unless the header is quoted and what follows it is not.
    return next((sep for sep in _SEPARATORS if not widths[sep] and sep in "".join(lines[:1])), ",")


def _columns(
    top: Row | None, names: Sequence[str] | None, body: list[Row], name: str
) -> dict[str, Sequence[str]]:
    """Return the cells of each column. Empty columns without a name are left out."""
    start, given = top or (0, ())
    titles = [title.strip() if unescaped(title) == title else title for title in given]
    titles = titles if names is None else list(map(str, names))
    width = max([place + 1 for place, title in enumerate(titles) if title], default=0)
    for line, cells in body:
        too_short = len(cells) < width and any(cells)
        if too_short or (len(cells) > len(titles) and "".join(cells[len(titles) :]).strip()):
            raise ValueError(
                f"Line {line} of {name} has {len(cells)} cells, and the header has {len(titles)}. "
                "Mend the line, or put a cell that holds the separator in quotes. For decimal "
                f"commas in one column, pass sep=';'. {_SKIP}"
            )
    found = list(zip_longest(titles, *[cells for _, cells in body], fillvalue=""))
    columns: dict[str, Sequence[str]] = {}
    for place, column in enumerate(found):
        title, below = column[0], column[1:]
        if not title and not "".join(below).strip():
            continue
        if not title and (place or "index" in titles):
            raise ValueError(
                f"Column {place + 1} of {name} has values, and no name on line {start}. "
                f"Name it, or pass names. {_SKIP}"
            )
        key = (unescaped(title) if names is None else title) if title else "index"
        if key in columns:
            raise ValueError(
                f"{name} has two columns named {key!r}. Rename one, or pass names and header=0."
            )
        columns[key] = below
    if top is not None:
        _check_one_header(top[1], body, name)
    return columns


def _check_one_header(titles: tuple[str, ...], body: list[Row], name: str) -> None:
    """Raise if files were joined with their headers, which would turn numbers into text."""
    repeats = {
        line
        for line, cells in body
        if cells and cells[1:] == titles[1:] and cells[0].lstrip("\ufeff") == titles[0]
    }
    rest = (cell for line, cells in body if line not in repeats for cell in cells)
    if repeats and any(_NUMERIC.fullmatch(cell) for cell in rest):
        raise ValueError(f"Line {min(repeats)} of {name} repeats the header. Remove it.")
