"""Reading CSV files, as programs and spreadsheets write them, into a table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import chain, count, islice
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._io.tables.csv_cells import Cells, unescaped
from tensordict._io.tables.csv_column import END, Column, decode, pack, unpack
from tensordict._io.tables.csv_rows import QuoteError, Rows, read_rows, whole_lines
from tensordict._io.tables.files import name_of, read_text
from tensordict._io.tables.nulls import Nulls
from tensordict._io.tables.table import table_of

_SEPARATORS = ",;\t|"
_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*')
_NUMERIC = re.compile(r"-?\d+([.,]\d+)?")
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)")
_SAMPLE = 50
_SKIP = "If there are lines above the header, pass their number as skiprows."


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
    if sep and delimiter and sep != delimiter:
        raise ValueError(
            f"sep and delimiter are two names for one option, got sep={sep!r} and "
            f"delimiter={delimiter!r}. Pass only one of them."
        )
    name, sep = name_of(source), sep or delimiter
    if sep is not None and (len(sep) != 1 or sep == '"'):
        raise ValueError(f"sep must be one character other than a quote, got {sep!r}.")
    if isinstance(header, (bool, np.bool_)):  # As a row number, either would drop a row of data.
        raise ValueError(
            f"header must be a row number or None, got {header!r}. Pass header=0 if the first "
            "row has the column names, or header=None if the file has no header."
        )
    if header == "infer":
        header = 0 if names is None else None
    header = None if header is None else int(header)
    for option, number in {"skiprows": skiprows, "nrows": nrows, "header": header}.items():
        if number is not None and (not isinstance(number, (int, np.integer)) or number < 0):
            raise ValueError(f"{option} must be a number of lines, got {number!r}.")
    with closing(read_text(source, encoding)) as pieces:
        file = _File(whole_lines(pieces), skiprows or 0, name)
        sep = sep or file.hint or _separator(file)
        blocks = file.rows(sep, skip_blank=skip_blank_lines)
        top = None
        if header is not None:
            top, blocks = _header(blocks, header)
        body = _Body(top, names, name)
        for rows in _limited(blocks, nrows):
            body.add(rows)
    columns = body.take_columns()
    if usecols is not None:
        keys = list(columns)
        wanted = [_column_name(item, keys) for item in _as_list(usecols, "usecols")]
        _check_known(wanted, keys, "usecols", name)
        columns = {key: column for key, column in columns.items() if key in wanted}
    if gaps := set(map(str, _as_list(na_values, "na_values"))):
        columns = {key: _emptied(columns.pop(key), gaps) for key in list(columns)}
    text = _as_list(text, "text")
    _check_known(text, list(columns), "text", name)
    cells = Cells(name, body.line_of, sep=sep, decimal=decimal, thousands=thousands)
    return table_of(cells.entries(columns, text, nulls), body.rows)


def _as_list(value: Any, option: str) -> list[Any]:
    """Return the items of an option that accepts a list or a single value."""
    if isinstance(value, dict) or callable(value):
        raise TypeError(f"Expected a list for {option}, got {value!r}.")
    return [value] if isinstance(value, (str, int, float)) else list(value)


def _column_name(item: Any, keys: list[str]) -> Any:
    """Return the name of the column at a position. Any other item is returned unchanged."""
    if isinstance(item, (int, np.integer)) and -len(keys) <= item < len(keys):
        return keys[item]
    return item


def _check_known(wanted: list[Any], keys: list[str], option: str, name: str) -> None:
    for key in wanted:
        if key not in keys:
            raise ValueError(f"{option} names {key!r}, but {name} has the columns {keys}.")


def _emptied(column: Column, gaps: set[str]) -> Column:
    """Return a copy of a column in which each cell that is in `gaps` is empty."""
    data = bytearray(END)
    for piece in column.pieces():
        data += pack(["" if cell.strip() in gaps else cell for cell in unpack(piece)])[1:]
    return Column(data, column.rows)


class _File:
    """The lines of a file after `skiprows`. The first ones are cached, to detect the separator.

    Attributes:
        hint: The separator that a first line such as `sep=;` declares, or None.
        start: The number of the first line that is not skipped.
        first: The first line that is neither skipped nor blank.
    """

    def __init__(self, blocks: Iterator[bytes], skiprows: int, name: str) -> None:
        self.name, self._unread = name, blocks
        self._seen = list(islice(blocks, 1))
        hint = _HINT.fullmatch(next(self.lines(), ""))
        self.hint = hint[1] if hint else None
        skiprows = max(skiprows, 1) if hint else skiprows
        self.start = skiprows + 1
        while skiprows and self._seen:
            lines = self._seen.pop().splitlines(keepends=True)
            rest = b"".join(lines[skiprows:])
            self._seen = [rest] if rest else list(islice(blocks, 1))
            skiprows = max(skiprows - len(lines), 0)
        self.first = next((line for line in self.lines() if line.strip()), "")

    def peek(self) -> Iterator[bytes]:
        """Yield blocks of lines, and cache them so that they can be read again."""
        yield from self._seen
        for block in self._unread:
            self._seen.append(block)
            yield block

    def lines(self) -> Iterator[str]:
        """Yield lines, and cache them so that they can be read again."""
        return (decode(line[0]) for block in self.peek() for line in _LINE.finditer(block))

    def rows(self, sep: str, *, skip_blank: bool = True, keep: bool = False) -> Iterator[Rows]:
        """Yield blocks of rows, from the first non-blank row. Only `keep` allows another call."""
        spaced = sep in self.first and self.first.count(sep) == self.first.count(sep + " ")
        blocks = self.peek() if keep else chain(self._seen, self._unread)
        begun = False
        for rows in read_rows(blocks, self.start, sep, spaced, self.name):
            if skip_blank:
                rows = rows[~rows.blank]
            elif not begun:
                rows = rows[np.logical_or.accumulate(~rows.blank)]
            if len(rows):
                begun = True
                yield rows


def _header(blocks: Iterator[Rows], row: int) -> tuple[tuple[int, list[str]], Iterator[Rows]]:
    """Return the line number and the cells of the header `row`, and the blocks below it."""
    for rows in blocks:
        if row < len(rows):
            return (int(rows.lines[row]), rows.cells(row)), chain([rows[row + 1 :]], blocks)
        row -= len(rows)
    return (0, []), blocks


def _limited(blocks: Iterator[Rows], most: int | None) -> Iterator[Rows]:
    """Yield blocks with at most `most` rows in total, without reading any further."""
    while most != 0 and (rows := next(blocks, None)) is not None:
        rows = rows[:most]
        if most is not None:
            most -= len(rows)
        if len(rows):
            yield rows


def _separator(file: _File) -> str:
    """Detect the separator: the one that splits the first rows into equally many cells."""

    @cache
    def widths(sep: str) -> list[int]:
        try:
            sample = _limited(file.rows(sep, keep=True), _SAMPLE)
            return [width for rows in sample for width in rows.widths.tolist()]
        except QuoteError:
            return []

    # A first row with a quote may continue on later lines, where its separator could be.
    possible = [sep for sep in _SEPARATORS if sep in file.first or '"' in file.first]
    splitting = [sep for sep in possible if widths(sep) and widths(sep)[0] > 1]
    even = [sep for sep in splitting if len(set(widths(sep))) == 1]
    if len(even) > 1:
        unquoted = re.sub(b'"[^"]*"', b"", b"".join(file.peek()))
        even = [sep for sep in even if sep.encode() in unquoted] or even
    if len(even) > 1:
        raise ValueError(
            f"Both {even[0]!r} and {even[1]!r} could separate the cells of {file.name}. "
            f"Pass the right one as sep, as in sep={even[0]!r}."
        )
    if even or splitting:
        return max(even or splitting, key=lambda sep: widths(sep)[0])
    for sep in ";\t":
        below = widths(sep)[len(widths(sep)) // 2 :]
        if len(below) > 1 and min(below) > 1:
            raise ValueError(
                f"The rows of {file.name} have cells separated by {sep!r}, but its first row "
                f"has only one cell. "
                f"{_SKIP} If the file has one column, pass sep=','."
            )
    # No separator splits the rows, so the file has one column. The exception is a separator
    # that failed on a misplaced quote: return it, so that reading reports that quote.
    first = next(file.lines(), "") if file.start == 1 else ""
    return next((sep for sep in _SEPARATORS if sep in first and not widths(sep)), ",")


class _Body:
    """Collects the rows below the header into columns.

    Attributes:
        rows: The number of rows so far.
    """

    def __init__(
        self, top: tuple[int, list[str]] | None, names: Sequence[str] | None, name: str
    ) -> None:
        self.name, self.rows = name, 0
        self._start, self._header = top or (0, [])
        self._packed_header = pack(self._header)[1:]
        self._is_named = names is not None
        self._is_numbered = top is None and names is None
        self._lines: list[Iterable[int]] = []
        self._repeats: set[int] = set()
        if names is None:
            self._set_titles([x.strip() if unescaped(x) == x else x for x in self._header])
        else:
            self._set_titles(list(map(str, names)))

    def _set_titles(self, titles: list[str]) -> None:
        self._titles = titles
        self._least = max([place + 1 for place, title in enumerate(titles) if title], default=0)
        self._data = [bytearray(END) for _ in titles]

    def add(self, rows: Rows) -> None:
        """Check the next block of rows, and append its cells to the columns."""
        if self._is_numbered and not self.rows:
            self._set_titles([str(place) for place in range(rows.widths[0])])
        self._check_widths(rows)
        self._note_repeats(rows)
        rows.append_to(self._data)
        lines = range(rows.lines[0], rows.lines[-1] + 1)
        self._lines.append(lines if len(lines) == len(rows) else rows.lines)
        self.rows += len(rows)

    def line_of(self, row: int) -> int:
        """Return the line that a row starts on."""
        return int(next(islice(chain.from_iterable(self._lines), row, None)))

    def take_columns(self) -> dict[str, Column]:
        """Return the columns by name and release them. Empty unnamed columns are dropped."""
        found, self._data = [Column(data, self.rows) for data in self._data], []
        keys, columns = [], []
        for place, (title, column) in enumerate(zip(self._titles, found)):
            if not title and not any(map(str.strip, column.cells())):
                continue
            if not title and (place or "index" in self._titles):
                raise ValueError(
                    f"Column {place + 1} of {self.name} has values, but no name on line "
                    f"{self._start}. Add a name to the header, or pass the names of all the "
                    f"columns as names. {_SKIP}"
                )
            if not title:
                keys.append("index")  # pandas writes its index as a first column without a name.
            else:
                keys.append(title if self._is_named else unescaped(title))
            columns.append(column)
        numbered = _numbered(keys)
        if self._is_named and numbered != keys:
            twice = next(key for key, new in zip(keys, numbered) if key != new)
            raise ValueError(f"names has {twice!r} twice. Give each column its own name.")
        self._check_one_header(columns)
        return dict(zip(numbered, columns))

    def _check_widths(self, rows: Rows) -> None:
        """Raise for a row that lacks a named column, or has text after the last column."""
        most = len(self._titles)
        rows = rows[rows.widths != most]
        if not len(rows):
            return
        too_short = (rows.widths < self._least) & rows.has_text(0)
        for row in np.flatnonzero(too_short | rows.has_text(most)).tolist():
            if too_short[row] or "".join(rows.cells(row)[most:]).strip():
                raise ValueError(
                    f"Line {rows.lines[row]} of {self.name} has {rows.widths[row]} cells, and the "
                    f"header has {most}. Correct the line, or put quotes around any cell that "
                    "contains the separator. If the file is a single column with decimal commas, "
                    f"pass sep=';'. {_SKIP}"
                )

    def _note_repeats(self, rows: Rows) -> None:
        if not self._header:
            return
        for row in rows.rows_ending_in(self._packed_header).tolist():
            first, *others = rows.cells(row)
            if [first.lstrip("\ufeff"), *others] == self._header and not rows.blank[row]:
                self._repeats.add(self.rows + row)

    def _check_one_header(self, columns: list[Column]) -> None:
        """Raise if the header repeats among numbers, as it does in concatenated files."""
        if not self._repeats:
            return
        rest = (
            cell
            for column in columns
            for row, cell in enumerate(column.cells())
            if row not in self._repeats
        )
        if any(map(_NUMERIC.fullmatch, rest)):
            line = self.line_of(min(self._repeats))
            raise ValueError(f"Line {line} of {self.name} repeats the header. Remove that line.")


def _numbered(keys: list[str]) -> list[str]:
    """Number repeated names as pandas does ("a", "a.1", "a.2"), skipping names that exist."""
    given, result = set(keys), []
    numbers: dict[str, Iterator[int]] = {}
    for key in keys:
        if key in numbers:
            candidates = (f"{key}.{number}" for number in numbers[key])
            result.append(next(name for name in candidates if name not in given))
        else:
            numbers[key] = count(1)
            result.append(key)
    return result
