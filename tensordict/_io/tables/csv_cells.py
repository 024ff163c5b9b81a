"""What the cells of a CSV file mean. The reader and the writer agree on it here."""

import json
import math
import re
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

_BOOLS = {"true": True, "false": False}
_MISSING = frozenset(["NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None"])
_WORDS = r"(?i:nan|inf|infinity)"
_is_vast = re.compile(r".*[eE]\+?\d{3}|.{300}").match
_NUMERAL = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?", re.ASCII)
_TOTAL = re.compile(r"(?i)\s*(?:grand )?(?:totals?|sum):?\s*")
_LIST = re.compile(r"\[(?:[\[\]\d\s,.eE+-]|true|false|null|NaN|Infinity)*+")

# What a spreadsheet would run, or the reader would strip from a name.
_FORMULA = re.compile(r"[=+\-@\uff1d\uff0b\uff0d\uff20\s\ufeff].*|.*\s|sep=.*|", re.DOTALL)
# What a spreadsheet or the reader would take for a number, a date, a truth value or an array.
_VALUE = re.compile(
    rf"(?=\D*\d)[\d\s.,:/%$€£()'\u2019eE+-]+|{_WORDS}|(?i:true|false)|{_LIST.pattern}"
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?: \d\d:\d\d[\d:.+-]*)?")

AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""A number whose mark may be a decimal one or may group thousands."""
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'\u2019\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


def _is_risky(text: str) -> bool:
    bare = text.lstrip("'").replace("\u2212", "-")
    return bool(
        _FORMULA.fullmatch(bare) or (_VALUE.fullmatch(bare) and not _ISO_DATE.fullmatch(bare))
    )


def escaped(text: str) -> str:
    """Return a cell that stays this text, with a leading apostrophe if it needs one."""
    return "'" + text if _is_risky(text) else text


def escaped_name(name: str) -> str:
    """The same for the header, in which a number is read as a name anyway."""
    return escaped(name) if name.startswith("'") or _FORMULA.fullmatch(name) else name


def unescaped(cell: str) -> str:
    """Reverse `escaped`."""
    return cell[1:] if cell.startswith("'") and _is_risky(cell) else cell


@cache
def _number(decimal: str) -> re.Pattern[str]:
    """Match a number. One with leading zeros is a code, and does not count."""
    mark = re.escape(decimal)
    digits = rf"(?:(?:0|[1-9]\d*)(?:{mark}\d*)?|{mark}\d+)(?:[eE][+-]?\d+)?"
    return re.compile(rf"[+-]?(?:{digits}|{_WORDS})", re.ASCII)


class Cells:
    """Turns the columns of one file into Python values."""

    def __init__(self, name: str, sep: str, decimal: str | None, thousands: str | None) -> None:
        if decimal not in (None, ".", ",") or (thousands is not None and thousands == decimal):
            raise ValueError(
                f"decimal must be '.' or ',' and differ from thousands, got {decimal!r}."
            )
        self.name, self.sep, self.thousands = name, sep, thousands
        self.decimal = decimal or {".": ",", ",": "."}.get(thousands or "")

    def values(self, columns: dict[str, Sequence[str]], lines: list[int]) -> dict[str, list[Any]]:
        """Return each column as numbers, truth values or lists if all of it is, else as text."""
        bare = {key: self._bare(cells) for key, cells in columns.items()}
        marks = {key: self._mark(cells) for key, cells in bare.items()}
        shown = {
            mark
            for key, mark in marks.items()
            if mark and any(mark in x and not AMBIGUOUS.fullmatch(x) for x in bare[key])
        }
        result = {}
        for key, cells in bare.items():
            mark = marks[key]
            if self.decimal is None and mark:
                # A comma between cells all but rules out a decimal comma, and a semicolon hints
                # at one.
                usual = mark == "." and self.sep != ";"
                if not usual and (self.sep == "," or shown != {mark}):
                    self._check_plain(key, cells, lines, mark, self.sep == ",")
            if mark is not None:
                result[key] = _numbers(cells, mark)
            else:
                self._check_ungrouped(key, cells, lines)
                self._note_stray(key, cells, lines)
                result[key] = _others(cells) or text_of(columns[key])
        self._note_totals(result, lines)
        return result

    def _note_stray(self, key: str, cells: list[str], lines: list[int]) -> None:
        """Warn if a few cells keep a column from being numbers."""
        rows = [row for row, cell in enumerate(cells) if cell]
        strays = [row for row in rows if not _NUMERAL.fullmatch(cells[row])]
        if 0 < 2 * len(strays) < len(rows):
            _warn(
                f"The column {key!r} of {self.name} is read as text, because line "
                f"{lines[strays[0]]} has {cells[strays[0]]!r} among its numbers. Mend the cell, "
                f"list it in na_values, or pass text=[{key!r}] if the column is text."
            )

    def _note_totals(self, columns: dict[str, list[Any]], lines: list[int]) -> None:
        if len(lines) < 3 or not any(_TOTAL.fullmatch(str(x[-1])) for x in columns.values()):
            return
        for *above, last in columns.values():
            if type(last) in (int, float) and math.isclose(sum(filter(None, above)), last):
                _warn(
                    f"Line {lines[-1]} of {self.name} looks like a row of totals, and is read as "
                    f"data. Pass nrows={len(above)} to leave it out."
                )
                return

    def _bare(self, cells: Sequence[str]) -> list[str]:
        """Return the cells as numbers would be spelled in them, with "" for a missing one."""
        bare = [cell.strip().replace("\u2212", "-") for cell in cells]
        if not _MISSING.isdisjoint(bare) and not _MISSING.issuperset(filter(None, bare)):
            bare = ["" if cell in _MISSING else cell for cell in bare]
        if self.thousands is not None:
            for row, cell in enumerate(bare):
                match = _GROUPED.fullmatch(cell)
                if match and (match[1] == self.thousands or (match[1] + self.thousands).isspace()):
                    bare[row] = cell.replace(match[1], "")
        return bare

    def _mark(self, cells: list[str]) -> str | None:
        """Return the decimal mark of a column, "" if it shows none, or None if it is no numbers."""
        given = list(filter(None, cells))
        if given and all(cell[0] == "+" and cell[1:].isdigit() and len(cell) > 7 for cell in given):
            return None  # Telephone numbers.
        for mark in self.decimal or ".,":
            if all(map(_number(mark).fullmatch, given)):
                if any(math.isinf(float(x.replace(",", "."))) for x in filter(_is_vast, given)):
                    return None  # More likely a hash, such as 12e456, than an infinity.
                return mark if any(mark in cell for cell in given) else ""
        return None

    def _check_plain(
        self, key: str, cells: list[str], lines: list[int], mark: str, always: bool
    ) -> None:
        marked = [row for row, cell in enumerate(cells) if mark in cell]
        if always or all(AMBIGUOUS.fullmatch(cells[row]) for row in marked):
            raise self._unclear(
                key,
                cells[marked[0]],
                lines[marked[0]],
                f"decimal={mark!r} if that is the decimal mark, thousands={mark!r} if it groups "
                "digits,",
            )

    def _check_ungrouped(self, key: str, cells: list[str], lines: list[int]) -> None:
        """Raise for a column that is numbers, but in a spelling that was not asked for."""
        plain = _number(self.decimal or ".").fullmatch
        other = _number("." if self.decimal == "," else ",").fullmatch
        if not all(plain(x) or other(x) or _GROUPED.fullmatch(x) for x in filter(None, cells)):
            return
        odd = [row for row, cell in enumerate(cells) if cell and not plain(cell)]
        for row in odd:
            match = _GROUPED.fullmatch(cells[row])
            if match:
                fix = f"thousands={match[1]!r} if that groups digits,"
                raise self._unclear(key, cells[row], lines[row], fix)
        if odd:
            fix = "a file with one decimal mark, the one in decimal=,"
            raise self._unclear(key, cells[odd[0]], lines[odd[0]], fix)

    def _unclear(self, key: str, cell: str, line: int, fix: str) -> ValueError:
        return ValueError(
            f"Line {line} of {self.name} has {cell!r} in the column {key!r}, which can be read "
            f"in more than one way. Pass {fix} or text=[{key!r}] to keep the column as text."
        )


def _warn(message: str) -> None:
    """Warn in the name of the first caller outside the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tensordict."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _numbers(cells: list[str], mark: str) -> list[Any]:
    if mark == ",":
        cells = [cell.replace(",", ".") for cell in cells]
    return [
        None if not cell else int(cell) if cell.lstrip("+-").isdigit() else float(cell)
        for cell in cells
    ]


def _others(cells: list[str]) -> list[Any] | None:
    """Return a column of truth values or of lists, or None if it is neither."""
    if all(cell.lower() in _BOOLS for cell in filter(None, cells)):
        return [_BOOLS.get(cell.lower()) for cell in cells]
    if all(map(_LIST.fullmatch, filter(None, cells))):
        try:
            return [json.loads(cell) if cell else None for cell in cells]
        except (ValueError, RecursionError):
            pass
    return None


def text_of(cells: Sequence[str]) -> list[str | None]:
    """Return a column as text, with None for an empty cell."""
    return [unescaped(cell) if cell else None for cell in cells]
