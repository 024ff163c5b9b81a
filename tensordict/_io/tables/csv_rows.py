"""Splitting CSV into rows and cells, a block of lines at a time.

The rules are those of `csv.reader(strict=True)`. NumPy applies them to a whole block, because the
`csv` module makes a Python string of every cell.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from tensordict._io.tables.csv_column import END, decode, encode, ends_of, unpack
from tensordict._plan.spans import spans
from tensordict._typing import Array

_LF, _CR, _QUOTE, _SPACE = b'\n\r" '
# This byte never occurs in UTF-8, so it can replace a separator that is several bytes long.
_WIDE_SEPARATOR = b"\xff"
# For each byte, whether it is the first byte of some non-ASCII white space character.
_STARTS_WIDE_SPACE = np.isin(np.arange(256), list(b"\xc2\xe1\xe2\xe3"))


class QuoteError(ValueError):
    """A quote is misplaced or unclosed."""


@dataclass(frozen=True)
class Rows:
    """A block of consecutive rows of a file.

    Attributes:
        data: The cells without their quotes, each followed by `END`.
        bounds: The offset in `data` of each cell, and then the end of the last cell.
        firsts: For each row, the index of its first cell in `bounds`.
        widths: For each row, its number of cells.
        lines: For each row, the number of the line on which it starts.
        blank: For each row, whether it has only separators and white space. A row with a quoted
            empty cell is not blank.
    """

    data: bytes
    bounds: Array
    firsts: Array
    widths: Array
    lines: Array
    blank: Array

    def __len__(self) -> int:
        return len(self.firsts)

    def __getitem__(self, index: slice | Array) -> Self:
        return replace(
            self,
            firsts=self.firsts[index],
            widths=self.widths[index],
            lines=self.lines[index],
            blank=self.blank[index],
        )

    def cells(self, row: int) -> list[str]:
        """Return the cells of one row."""
        first = self.firsts[row]
        return unpack(END + self.data[self.bounds[first] : self.bounds[first + self.widths[row]]])

    def has_text(self, place: int) -> Array:
        """Tell for each row whether it has a cell that is not empty, from column `place` on."""
        stops = self.firsts + self.widths
        starts = np.minimum(self.firsts + place, stops)
        return self.bounds[stops] - self.bounds[starts] > stops - starts

    def rows_ending_in(self, cells: bytes) -> Array:
        """Return the numbers of the rows whose part of `data` ends in `cells`."""
        codes, stops = np.frombuffer(self.data, np.uint8), self.bounds[self.firsts + self.widths]
        rows = np.flatnonzero(stops - self.bounds[self.firsts] >= len(cells))
        for back, code in enumerate(reversed(cells), 1):
            rows = rows[codes[stops[rows] - back] == code]
            if not len(rows):
                break
        return rows

    def append_to(self, columns: list[bytearray]) -> None:
        """Append the cells to packed columns. A short row is padded with empty cells."""
        places = np.arange(len(columns))[:, None]
        cells = self.firsts + np.minimum(places, self.widths - 1)
        stops = self.bounds[cells + 1]
        sizes = np.where(places < self.widths, stops - self.bounds[cells], 1)
        packed, start = _gather(self.data, (stops - sizes).ravel(), sizes.ravel()).data, 0
        for column, stop in zip(columns, sizes.sum(1).cumsum().tolist()):
            column += packed[start:stop]
            start = stop


def whole_lines(pieces: Iterable[str]) -> Iterator[bytes]:
    """Regroup text into blocks of complete lines, and drop the end-of-file mark of DOS."""
    pending: list[bytes] = []
    for data in map(encode, pieces):
        # A "\r" at the very end may be half of a line break.
        cut = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if cut:
            yield b"".join([*pending, data[:cut]])
            pending = []
        pending.append(data[cut:])
    if rest := b"".join(pending).rstrip(b"\x1a"):
        yield rest + b"\n"


def read_rows(
    blocks: Iterable[bytes], line: int, sep: str, spaced: bool, name: str
) -> Iterator[Rows]:
    """Yield blocks of rows. The rows above a misplaced quote are yielded before it raises.

    Args:
        blocks: Blocks of complete lines.
        line: The number of the first line.
        sep: The separator.
        spaced: Whether to skip the spaces at the start of each cell.
        name: The name of the file, for messages.
    """
    data, unclosed = b"", 0
    for block in chain(blocks, [b""]):
        data += block
        # After an unclosed quote, wait until the data has doubled before splitting again. That
        # keeps the time linear, however long the quoted cell is.
        if not data or (block and len(data) < 2 * unclosed):
            continue
        rows, data, line, misplaced = _split(data, line, encode(sep), spaced)
        unclosed = len(data)
        yield rows
        if misplaced or (unclosed and not block):
            raise QuoteError(
                f"The row on line {line} of {name} has "
                f"{'a misplaced' if misplaced else 'an unclosed'} quote. "
                "Put the cell in quotes, and double each quote in it."
            )


def _split(text: bytes, line: int, sep: bytes, spaced: bool) -> tuple[Rows, bytes, int, bool]:
    """Split a block of text into rows and cells.

    Returns:
        The complete rows, the text after them, the line on which that text starts, and whether that
        text has a misplaced quote.
    """
    mark = sep if len(sep) == 1 else _WIDE_SEPARATOR
    if mark != sep:
        text = text.replace(sep, mark)
    codes = np.frombuffer(text, np.uint8)
    is_break = codes == _LF
    is_border = is_break | (codes == mark[0])
    is_dropped = np.zeros(len(codes), bool)
    if _CR in text:
        is_return = codes == _CR
        is_dropped[:-1] = is_return[:-1] & is_break[1:]
        is_break |= is_return & ~is_dropped
        is_border |= is_return
    may_start = np.concatenate([[True], is_border])
    if spaced:
        starts, sizes = _runs(codes == _SPACE)
        starts, sizes = starts[may_start[starts]], sizes[may_start[starts]]
        may_start[starts + sizes] = True
        is_dropped[spans(starts, sizes)] = True
    is_bare, misplaced = np.ones(len(codes), bool), np.zeros(0, int)
    if _QUOTE in text:
        is_bare, syntax, closings = _quotes(codes, may_start)
        is_dropped &= is_bare
        is_dropped[syntax] = True
        misplaced = closings[~is_border[closings]]

    breaks = np.flatnonzero(is_break[: misplaced[0] if len(misplaced) else None])
    last_lines = np.flatnonzero(is_bare[breaks])
    lines = line + np.concatenate([[0], last_lines + 1])
    row_bounds = np.concatenate([[0], breaks[last_lines] + 1])
    stop = row_bounds[-1]

    ends = np.flatnonzero((is_border & is_bare & ~is_dropped)[:stop])
    firsts = np.concatenate([[0], np.flatnonzero(is_break[ends]) + 1])
    cells = codes[:stop].copy()
    cells[ends] = END[0]
    data, rest = cells.tobytes(), text[stop:]
    if mark != sep or is_dropped.any():
        data = cells[~is_dropped[:stop]].tobytes().replace(_WIDE_SEPARATOR, sep)
        rest, ends = rest.replace(_WIDE_SEPARATOR, sep), ends_of(data)
    bounds = np.concatenate([[0], ends + 1])
    blank = _blank(text, row_bounds, mark)
    rows = Rows(data, bounds, firsts[:-1], np.diff(firsts), lines[:-1], blank)
    return rows, rest, int(lines[-1]), len(misplaced) > 0


def _quotes(codes: Array, may_start: Array) -> tuple[Array, Array, Array]:
    """Work out what the quotes in a block mean.

    A run of an even number of quotes neither opens nor closes a cell. An odd run at a position
    where a cell may start opens or closes one. Any other odd run closes a cell or is literal text,
    as in `5" pipe`. Either way, the bytes after it are outside quotes.

    Returns:
        A mask of the bytes outside quotes, the positions of the quotes to drop, and the position
        after each closing quote.
    """
    starts, sizes = _runs(codes == _QUOTE)
    is_odd, at_start = (sizes & 1).astype(bool), may_start[starts]
    toggles = np.cumsum(is_odd & at_start)
    toggles -= np.maximum.accumulate(toggles * (is_odd & ~at_start))
    is_outside = np.concatenate([[True], toggles & 1 == 0])
    before, after = is_outside[:-1], is_outside[1:]
    is_syntax = at_start | ~before
    # Two quotes inside a cell mean one literal quote. The opening quote is not part of a pair.
    surplus = (sizes - (sizes - before) // 2) * is_syntax
    is_bare = np.repeat(is_outside, np.diff(np.concatenate([[0], starts, [len(codes)]])))
    return is_bare, spans(starts, surplus), (starts + sizes)[is_syntax & after]


def _blank(text: bytes, row_bounds: Array, sep: bytes) -> Array:
    """Tell for each row whether it has only separators and white space."""
    starts, stops = row_bounds[:-1], row_bounds[1:]
    codes = np.frombuffer(text, np.uint8)[: row_bounds[-1]]
    # Two quick tests rule out most rows: the first byte, and a visible ASCII character anywhere.
    first = codes[starts]
    blank = (first <= _SPACE) | (first == sep[0]) | _STARTS_WIDE_SPACE.take(first)
    if blank.any():
        is_visible = (codes > _SPACE) & (codes < 128) & (codes != sep[0])
        blank &= ~np.logical_or.reduceat(is_visible, starts)
    lines = zip(starts[blank].tolist(), stops[blank].tolist())
    blank[blank] = [not decode(text[start:stop].replace(sep, b"")).strip() for start, stop in lines]
    return blank


def _gather(data: bytes, starts: Array, sizes: Array) -> Array:
    """Return `data[start : start + size]` for each start and size, joined.

    An index for each byte would be slow. A part of 4 to 7 bytes is copied as its first 4 and its
    last 4, and so on for each power of two.
    """

    def windows(buffer: Any, width: int) -> Array:
        return np.ndarray(len(buffer) - width + 1, f"V{width}", buffer, strides=(1,))

    stops = np.cumsum(sizes)
    result = np.empty(sizes.sum(), np.uint8)
    for power in range(int(sizes.max(initial=0)).bit_length()):
        width = 2**power
        parts = np.flatnonzero(sizes >> power == 1)
        if not len(parts):
            continue
        source, target = windows(data, width), windows(result, width)
        start, stop, size = starts[parts], stops[parts], sizes[parts]
        target[stop - size] = source[start]
        target[stop - width] = source[start + size - width]
    return result


def _runs(mask: Array) -> tuple[Array, Array]:
    """Return the start and the size of each run of True."""
    places = np.flatnonzero(mask)
    if not len(places):
        return places, places
    cuts = np.flatnonzero(np.concatenate([[True], np.diff(places) > 1, [True]]))
    return places[cuts[:-1]], np.diff(cuts)
