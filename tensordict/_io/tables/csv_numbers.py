"""Parsing packed cells as numbers with NumPy, with the same results as `int` and `float`."""

from functools import partial
from typing import NamedTuple

import numpy as np

from tensordict._io.tables.csv_column import END, Column, cell_pattern, ends_of
from tensordict._io.tables.nulls import EXACT
from tensordict._typing import Array

WORDS = r"(?i:nan|inf|infinity)"
_TELEPHONE = r"\+[0-9]{7,}"
_PLAIN = bytes.maketrans(END + b",", b" .")
_PLAIN_INTEGERS = bytes.maketrans(END + b"+", b"  ")


class Numbers(NamedTuple):
    """A column of numbers.

    Attributes:
        values: The values, with 0 for an empty cell. The dtype is `object` if float64 would round
            an integer.
        present: True for each cell that is not empty.
        mark: The decimal mark, or "" if no cell has one.
    """

    values: Array
    present: Array
    mark: str


def misspelled(piece: bytes, mark: str) -> Array:
    """Return the positions of the cells that are neither empty nor numbers with decimal `mark`.

    A number is a word such as "nan", or looks like "1", "-1.", "+.5" or "1.5e-3". Digits with
    leading zeros are an identifier and not a number. The bytes are checked with NumPy, because a
    regular expression takes four times as long.
    """
    if b"n" in piece or b"N" in piece:
        piece = cell_pattern(rf"[+-]?{WORDS}").sub(END + b"0", piece)
    codes = np.frombuffer(END + piece + END, np.uint8)
    end, point, digit = codes == END[0], codes == ord(mark), codes - ord("0") < 10
    sign, power = (codes == ord("+")) | (codes == ord("-")), codes | 32 == ord("e")
    before, here, after = slice(None, -2), slice(1, -1), slice(2, None)
    opens = end[here] | (sign[here] & end[before])
    fits = end[here] | digit[here]
    fits |= sign[here] & ((end | power)[before] & digit[after] | end[before] & point[after])
    fits |= point[here] & (digit[before] | digit[after])
    fits |= power[here] & (digit | point)[before] & (digit | sign)[after]
    fits[1:] &= ~(opens[:-1] & (codes[2:-1] == ord("0")) & digit[3:])
    # Finally check the order within a cell: at most one decimal mark, then at most one "e".
    rest = codes.take(np.flatnonzero(end | point | power)[1:-1])
    is_letter, is_point = rest != END[0], rest == ord(mark)
    is_surplus = is_letter[:-1] & is_letter[1:] & ~(is_point[:-1] & ~is_point[1:])
    if fits.all() and not is_surplus.any():
        return np.zeros(0, int)
    return np.union1d(np.cumsum(end[here])[~fits], np.cumsum(~is_letter)[1:][is_surplus]) - 1


def read_numbers(column: Column, marks: str) -> Numbers | None:
    """Parse a column as numbers that all use one of the decimal `marks`, or return None."""
    if not column.is_empty():
        if column.all_match(_TELEPHONE):
            return None
        for dtype in (np.int64, np.uint64):
            found = column.convert(partial(_integers, dtype), dtype)
            if found is not None and (dtype is np.int64 or found[0].max() >= 2**63):
                return Numbers(*found, "")
    for mark in marks:
        if (found := column.convert(partial(_floats, mark), np.float64)) is not None:
            values, present = found
            if np.any(abs(values) >= EXACT) and column.any_matches("[+-]?+[0-9]{16,}+"):
                values = np.array([_number(cell or "0") for cell in column.cells()], object)
            return Numbers(values, present, mark if column.has(mark.encode()) else "")
    return None


def _integers(dtype: type, piece: bytes) -> Array:
    """Parse integers, or return None. A value at the dtype's limit fails: it may be clipped."""
    limits = np.iinfo(dtype)
    others = b".eEnN" if limits.min else b".eEnN-"
    if any(other in piece for other in others) or len(misspelled(piece, ".")):
        return None
    values: Array = np.fromstring(piece.translate(_PLAIN_INTEGERS), dtype, sep=" ")
    return None if values.max() == limits.max or values.min() == -(2**63) else values


def _floats(mark: str, piece: bytes) -> Array:
    """Return the nearest float64 to each cell, or None if some cell is not a number.

    NumPy parses 17 digits as `longdouble` in under half the time that it needs for `float64`.
    Rounding twice produces the same value, unless the `longdouble` is halfway between two floats.
    Those cells, about one in 2,000, are parsed again in Python. So are negative zeros, because "-0"
    is an integer and must become 0.0.
    """
    if len(misspelled(piece, mark)):
        return None
    wide = np.fromstring(piece.translate(_PLAIN), np.longdouble, sep=" ")
    with np.errstate(all="ignore"):
        values = wide.astype(np.float64)
        mirrored = wide + (wide - values)
        is_halfway = (mirrored != wide) & (mirrored == mirrored.astype(np.float64))
    if np.isinf(values).any() and np.isinf(values).sum() > piece.lower().count(b"inf"):
        return None  # More likely a hash, such as 12e456, than an infinity.
    again = np.flatnonzero(
        (is_halfway & np.isfinite(values)) | ((values == 0) & np.signbit(values))
    )
    if len(again):
        ends = ends_of(piece)
        cells = np.flatnonzero(np.diff(ends) > 1)[again]
        values[again] = [_number(piece[ends[cell] + 1 : ends[cell + 1]].decode()) for cell in cells]
    return values


def _number(cell: str) -> int | float:
    return int(cell) if cell.lstrip("+-").isdigit() else float(cell.replace(",", "."))
