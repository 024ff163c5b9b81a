"""Storing the cells of a CSV column in one buffer, so that NumPy can process many at once.

A Python string for each cell would need several times the file's size in memory, and more time than
all of `pandas.read_csv`. Cells are therefore *packed*: encoded as UTF-8, with the byte `END` before
and after each cell. A *piece* is a run of packed cells that starts and ends with `END`.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np

from tensordict._typing import Array

END = b"\0"

# A NUL in the text is escaped with Unicode noncharacters, so that it is not mistaken for `END`.
_ESCAPE = "\uffff"
_ESCAPED_NUL, _ESCAPED_ESCAPE = _ESCAPE + "\ufdd0", _ESCAPE + "\ufdd1"
_FIRST_PIECE, _PIECE = 2**10, 2**17


def encode(text: str) -> bytes:
    """Encode text as UTF-8, with any `END` byte escaped."""
    if "\0" in text or _ESCAPE in text:
        text = text.replace(_ESCAPE, _ESCAPED_ESCAPE).replace("\0", _ESCAPED_NUL)
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    """Reverse `encode`."""
    text = data.decode("utf-8", "surrogatepass")
    return text.replace(_ESCAPED_NUL, "\0").replace(_ESCAPED_ESCAPE, _ESCAPE)


def pack(cells: list[str]) -> bytes:
    """Join cells, with `END` around each."""
    text = "\0".join(["", *cells, ""])
    if _ESCAPE in text or text.count("\0") > len(cells) + 1:
        return END.join([b"", *map(encode, cells), b""])
    return text.encode("utf-8", "surrogatepass")


def unpack(piece: bytes) -> list[str]:
    """Reverse `pack`."""
    text = piece[1:-1].decode("utf-8", "surrogatepass")
    if _ESCAPE in text:
        return list(map(decode, piece[1:-1].split(END)))
    return text.split("\0")


def stripped(piece: bytes) -> bytes:
    """Return packed cells without the white space around them."""
    codes = np.frombuffer(piece, np.uint8)
    is_end = codes == END[0]
    may_be_space = ((codes <= ord(" ")) ^ is_end) | (codes > 127)
    if not ((is_end[:-1] & may_be_space[1:]) | (may_be_space[:-1] & is_end[1:])).any():
        return piece
    cells = piece.decode("utf-8", "surrogatepass").split("\0")
    return "\0".join(map(str.strip, cells)).encode("utf-8", "surrogatepass")


def ends_of(piece: bytes) -> Array:
    """Return the positions of all `END` bytes. Cell `i` is between positions `i` and `i + 1`."""
    return np.flatnonzero(np.frombuffer(piece, np.uint8) == 0)


@cache
def cell_pattern(pattern: str) -> re.Pattern[bytes]:
    """Compile a regex that matches an entire packed cell, including the `END` before it."""
    return re.compile(rf"\0(?:{pattern})(?=\0)".encode())


@dataclass(frozen=True)
class Column:
    """Packed cells.

    Attributes:
        data: The buffer.
        rows: The number of cells.
        clean: Applied to packed cells whenever they are read.
    """

    data: bytearray
    rows: int
    clean: Callable[[bytes], bytes] = bytes

    def pieces(self) -> Iterator[bytes]:
        """Yield the cells in pieces. The first is small, because most checks fail early."""
        start, size, last = 0, _FIRST_PIECE, len(self.data) - 1
        while start < last:
            stop = self.data.find(END, min(start + size, last))
            yield self.clean(bytes(memoryview(self.data)[start : stop + 1]))
            start, size = stop, _PIECE

    def cells(self) -> Iterator[str]:
        """Yield each cell."""
        return chain.from_iterable(map(unpack, self.pieces()))

    def last(self) -> str:
        """Return the last cell."""
        return unpack(self.clean(bytes(self.data[self.data.rfind(END, 0, -1) :])))[0]

    def first(self, test: Callable[[str], object]) -> tuple[int, str]:
        """Return the row and the text of the first cell that is not empty and passes `test`."""
        return next((row, cell) for row, cell in enumerate(self.cells()) if cell and test(cell))

    def is_empty(self) -> bool:
        """Tell whether every cell is empty."""
        return not any(piece.strip(END) for piece in self.pieces())

    def has(self, part: bytes) -> bool:
        """Tell whether some cell contains `part`."""
        return any(part in piece for piece in self.pieces())

    def any_matches(self, pattern: str) -> bool:
        """Tell whether `pattern` matches some cell in full."""
        return any(map(cell_pattern(pattern).search, self.pieces()))

    def all_match(self, pattern: str) -> bool:
        """Tell whether `pattern` matches every non-empty cell in full."""
        return not self.any_matches(rf"(?!(?:{pattern})\0)[^\0]++")

    def convert(self, parse: Callable[[bytes], Array], dtype: type) -> tuple[Array, Array] | None:
        """Parse the column into values (0 for an empty cell) and a mask of the non-empty cells.

        Args:
            parse: Returns the values of the non-empty cells of a piece, or None if it cannot parse
                one of them. In that case `convert` returns None.
            dtype: The dtype of the values.
        """
        values: Array = np.zeros(self.rows, dtype)
        present, start = np.zeros(self.rows, bool), 0
        for piece in self.pieces():
            given = np.diff(ends_of(piece)) > 1
            rows = slice(start, start + len(given))
            if given.any():
                if (parsed := parse(piece)) is None:
                    return None
                values[rows][given] = parsed
            present[rows], start = given, rows.stop
        return values, present
