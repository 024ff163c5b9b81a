"""Interpreting the cells of a CSV file, and the escaping that the reader and the writer share."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tensordict._errors import warn_user
from tensordict._io.tables.csv_column import (
    END,
    Column,
    cell_pattern,
    ends_of,
    pack,
    stripped,
    unpack,
)
from tensordict._io.tables.csv_numbers import WORDS, Numbers, misspelled, read_numbers
from tensordict._io.tables.nulls import Nulls
from tensordict._io.tables.values import column_of
from tensordict._typing import Array

_MISSING = cell_pattern("NA|N/A|n/a|#N/A|<NA>|NULL|null|None")
_BOOL = "(?i:true|false)"
_NUMERAL = r"[+-]?+\d++(?:[.,]\d+)?(?:[eE][+-]?\d+)?"
_TOTAL = re.compile(r"(?i)\s*(?:grand )?(?:totals?|sum):?\s*")
_LIST = re.compile(r"\[(?:[\[\]\d\s,.eE+-]|true|false|null|NaN|Infinity)*+")

# Text that a spreadsheet would run as a formula, or that our reader would strip of white space.
_FORMULA = re.compile(r"[=+\-@\uff1d\uff0b\uff0d\uff20\s\ufeff].*|.*\s|sep=.*|", re.DOTALL)
# Text that a spreadsheet or our reader would parse as a number, a date, a boolean or a list.
_VALUE = re.compile(rf"(?=\D*\d)[\d\s.,:/%$€£()'\u2019eE+-]+|{WORDS}|{_BOOL}|{_LIST.pattern}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?: \d\d:\d\d[\d:.+-]*)?")

AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""A number such as 1,234, whose comma or point may be a decimal mark or may group thousands."""
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'\u2019\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


def _is_risky(text: str) -> bool:
    """Tell whether text would be read as something else, such as a formula or a number."""
    bare = text.lstrip("'").replace("\u2212", "-")
    return bool(
        _FORMULA.fullmatch(bare) or (_VALUE.fullmatch(bare) and not _ISO_DATE.fullmatch(bare))
    )


def escaped(text: str) -> str:
    """Add a leading apostrophe to text that would otherwise not be read back as that text."""
    return "'" + text if _is_risky(text) else text


def escaped_name(name: str) -> str:
    """Like `escaped`, for a column name. A name that looks like a number needs no apostrophe."""
    return escaped(name) if name.startswith("'") or _FORMULA.fullmatch(name) else name


def unescaped(cell: str) -> str:
    """Reverse `escaped`."""
    return cell[1:] if cell.startswith("'") and _is_risky(cell) else cell


class Cells:
    """Converts the columns of one file to entries.

    Attributes:
        name: The name of the file, for messages.
        line_of: Returns the number of the line on which a row starts.
    """

    def __init__(
        self,
        name: str,
        line_of: Callable[[int], int],
        *,
        sep: str,
        decimal: str | None,
        thousands: str | None,
    ) -> None:
        if decimal not in (None, ".", ",") or (thousands is not None and thousands == decimal):
            raise ValueError(
                f"decimal must be '.' or ',' and differ from thousands, got decimal={decimal!r} "
                f"and thousands={thousands!r}."
            )
        self.name, self.line_of, self.sep, self.thousands = name, line_of, sep, thousands
        self.decimal = decimal or {".": ",", ",": "."}.get(thousands or "")
        self._marks_shown: set[str] = set()
        self._doubts: list[tuple[str, ValueError]] = []

    def entries(self, columns: dict[str, Column], text: list[str], nulls: Nulls) -> dict[str, Any]:
        """Convert each column to numbers, booleans or lists if all its cells allow, else to text.

        Columns named in `text` are always text. Each column is removed from `columns` as it is
        converted, so that the entire file and the entire result are never in memory together.
        """
        may_have_totals = any(
            key not in text and column.rows >= 3 and _TOTAL.fullmatch(unescaped(column.last()))
            for key, column in columns.items()
        )
        entries = {}
        for key in list(columns):
            column = columns.pop(key)
            bare = replace(column, clean=self._bare)
            # Markers such as NA are text if the column has nothing else.
            if key in text or (bare.is_empty() and any(map(str.strip, column.cells()))):
                entries[key] = nulls.objects((key,), _text_of(column))
            elif (numbers := read_numbers(bare, self.decimal or ".,")) is not None:
                self._note_mark(key, bare, numbers.mark)
                if may_have_totals and _ends_in_total(numbers):
                    self._warn_of_totals(column.rows)
                    may_have_totals = False
                entries[key] = _entry(key, numbers.values, numbers.present, nulls)
            elif (booleans := bare.convert(_booleans, bool)) is not None:
                entries[key] = _entry(key, *booleans, nulls)
            elif (lists := _lists(bare)) is not None:
                entries[key] = column_of(lists, (key,), nulls)
            else:
                self._check_ungrouped(key, bare)
                self._note_stray(key, bare)
                entries[key] = nulls.objects((key,), _text_of(column))
        for mark, error in self._doubts:
            if self._marks_shown != {mark}:
                raise error
        return entries

    def _bare(self, piece: bytes) -> bytes:
        """Normalise packed cells for parsing: strip them, ungroup digits, and empty NA markers."""
        piece = stripped(piece)
        if not piece.isascii():
            piece = piece.replace("\u2212".encode(), b"-")
        if b"N" in piece or b"n" in piece:
            piece = _MISSING.sub(END, piece)
        if self.thousands is not None:
            piece = pack([_ungrouped(cell, self.thousands) for cell in unpack(piece)])
        return piece

    def _note_mark(self, key: str, column: Column, mark: str) -> None:
        """Record whether a numeric column proves that `mark` is the file's decimal mark.

        A column with only cells such as 1,234 proves nothing. Its error is saved, and `entries`
        raises it unless another column supplies the proof.
        """
        if self.decimal is not None or not mark:
            return
        # A comma between cells all but rules out a decimal comma, and a semicolon hints at one.
        if self.sep == "," == mark:
            raise self._unclear_mark(key, column, mark)
        if column.any_matches(rf"(?!{AMBIGUOUS.pattern}\0)[^\0{mark}]*+[{mark}][^\0]*+"):
            self._marks_shown.add(mark)
        elif mark == "," or self.sep == ";":
            self._doubts.append((mark, self._unclear_mark(key, column, mark)))

    def _note_stray(self, key: str, column: Column) -> None:
        """Warn if a column is read as text although most of its cells are numbers."""
        numerals = strays = 0
        for piece in column.pieces():
            found = len(cell_pattern(_NUMERAL).findall(piece))
            numerals += found
            strays += int(np.count_nonzero(np.diff(ends_of(piece)) > 1)) - found
            if 2 * strays >= column.rows:
                return
        if 0 < strays < numerals:
            is_numeral = re.compile(_NUMERAL, re.ASCII).fullmatch
            row, cell = column.first(lambda cell: not is_numeral(cell))
            warn_user(
                f"The column {key!r} of {self.name} is read as text, because line "
                f"{self.line_of(row)} has {cell!r} among its numbers. Correct the cell, "
                f"list it in na_values, or pass text=[{key!r}] if the column is text."
            )

    def _warn_of_totals(self, rows: int) -> None:
        warn_user(
            f"Line {self.line_of(rows - 1)} of {self.name} looks like a row of totals, and is read "
            f"as data. Pass nrows={rows - 1} to skip it."
        )

    def _check_ungrouped(self, key: str, column: Column) -> None:
        """Raise if a column is numeric except for grouped digits or an unexpected decimal mark."""
        plain, other = ",." if self.decimal == "," else ".,"
        odd: list[tuple[int, str]] = []
        start = 0
        for piece in column.pieces():
            cells, rows = unpack(piece), misspelled(piece, plain)
            neither = np.intersect1d(rows, misspelled(piece, other))
            if not all(_GROUPED.fullmatch(cells[row]) for row in neither):
                return
            odd += [(start + row, cells[row]) for row in rows.tolist()]
            start += len(cells)
        for row, cell in odd:
            if match := _GROUPED.fullmatch(cell):
                fix = f"Pass thousands={match[1]!r} if that character groups digits."
                raise self._unclear(key, row, cell, fix)
        if odd:
            fix = "Use one decimal mark in the entire column, and pass that mark as decimal."
            raise self._unclear(key, *odd[0], fix)

    def _unclear_mark(self, key: str, column: Column, mark: str) -> ValueError:
        fix = (
            f"Pass decimal={mark!r} if that is the decimal mark, or thousands={mark!r} if it "
            "groups digits."
        )
        return self._unclear(key, *column.first(lambda cell: mark in cell), fix)

    def _unclear(self, key: str, row: int, cell: str, fix: str) -> ValueError:
        return ValueError(
            f"Line {self.line_of(row)} of {self.name} has {cell!r} in the column {key!r}, which "
            f"can be read in more than one way. {fix} To read the column as text, pass "
            f"text=[{key!r}]."
        )


def _ungrouped(cell: str, thousands: str) -> str:
    match = _GROUPED.fullmatch(cell)
    if match and (match[1] == thousands or (match[1] + thousands).isspace()):
        return cell.replace(match[1], "")
    return cell


def _ends_in_total(numbers: Numbers) -> bool:
    *above, last = numbers.values.tolist()
    return bool(numbers.present[-1]) and math.isclose(sum(above), last)


def _entry(key: str, values: Array, present: Array, nulls: Nulls) -> Any:
    def as_objects() -> list[Any]:
        items: list[Any] = np.where(present, values.astype(object), np.array(None)).tolist()
        return items

    if values.dtype == object:
        return column_of(as_objects(), (key,), nulls)
    return nulls.dense((key,), values, present, as_objects)


def _booleans(piece: bytes) -> Array:
    """Parse packed cells as booleans, or return None if some cell is not one."""
    codes, ends = np.frombuffer(piece.lower(), np.uint8), ends_of(piece)
    sizes = np.diff(ends) - 1
    for word in (b"true", b"false"):
        starts = ends[:-1][sizes == len(word)]
        if not all(
            (codes[place:].take(starts) == code).all() for place, code in enumerate(word, 1)
        ):
            return None
    sizes = sizes[sizes > 0]
    values = sizes == len("true")
    return values if (values | (sizes == len("false"))).all() else None


def _lists(column: Column) -> list[Any] | None:
    """Parse each cell as a JSON list of numbers, or return None if some cell is not one."""
    if not all(map(_LIST.fullmatch, filter(None, column.cells()))):
        return None
    try:
        return [json.loads(cell) if cell else None for cell in column.cells()]
    except (ValueError, RecursionError):
        return None


def _text_of(column: Column) -> list[str | None]:
    """Return a column as text, with None for an empty cell."""
    items: list[str | None] = []
    for piece in column.pieces():
        cells = unpack(piece)
        # Equal cells share one string object, to save memory. The same lookup maps "" to None.
        shared: dict[str, str | None] = {"": None}
        if b"'" in piece:
            shared |= {cell: unescaped(cell) for cell in cells if cell.startswith("'")}
        items += map(shared.setdefault, cells, cells)
    return items
