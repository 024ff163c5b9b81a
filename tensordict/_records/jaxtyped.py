"""Checking fields against jaxtyping annotations. jaxtyping itself does the matching."""

import re
import sys
from typing import Any, NamedTuple

from tensordict._entries.outline import Outline
from tensordict._errors import SpecError
from tensordict._keys import to_key
from tensordict._typing import Path, Shape


class Shaped(NamedTuple):
    """A field that must fit one of some jaxtyping annotations."""

    path: Path
    annotations: list[Any]
    outline: Outline


class _StandIn(NamedTuple):
    """The attributes that jaxtyping reads. The real array may be on disk, or in a lazy stack."""

    shape: Shape
    dtype: str


def jaxtyping_problems(fields: list[Shaped], readings: tuple[int, ...]) -> list[tuple[str, str]]:
    """Return two sentences for each field that does not fit: the problem, and the related fields.

    Annotations without a variadic dimension either all include the batch dimensions, or all leave
    them out. A "reading" is the number of leading dimensions that they leave out. The problems of
    the reading that has the fewest are reported.
    """
    if not fields:
        return []
    misfits, skipped = _misfits(fields, readings[0]), readings[0]
    if misfits and readings[-1] != skipped:
        others = _misfits(fields, readings[-1])
        if _badness(others, readings[-1]) <= _badness(misfits, skipped):
            misfits, skipped = others, readings[-1]
    return [
        (
            f"{to_key(field.path)!r}: expected {_expected(field)}, got {_got(field, skipped)}.",
            _neighbours(field, fields, skipped),
        )
        for field in misfits
    ]


def _badness(misfits: list[Shaped], skipped: int) -> tuple[int, int]:
    """Count the problems of a reading, and then the wrong ranks among them, to break ties."""
    ranks = [
        all(
            not _is_variadic(each) and len(each.dims) != len(_shape(field, each, skipped))
            for each in field.annotations
        )
        for field in misfits
    ]
    return len(misfits), sum(ranks)


def _misfits(fields: list[Shaped], skipped: int) -> list[Shaped]:
    library = sys.modules["jaxtyping"]
    misfits, waiting = [], []
    with library.jaxtyped("context"):
        for field in fields:
            try:
                if not _fits(field, skipped):
                    misfits.append(field)
            except library.AnnotationError:  # A size such as "d+1", before the field that has d.
                waiting.append(field)
        for field in waiting:
            try:
                if not _fits(field, skipped):
                    misfits.append(field)
            except library.AnnotationError as error:
                if not misfits:  # Otherwise the size is probably missing because of a misfit.
                    raise SpecError(
                        f"No field gives the sizes that {to_key(field.path)!r} needs for "
                        f"{_expected(field)}. Use each name on its own in some annotation."
                    ) from error
    return misfits


def _fits(field: Shaped, skipped: int) -> bool:
    dtype = "prng_key" if field.outline.dtype.startswith("key<") else field.outline.dtype
    return any(
        isinstance(_StandIn(_shape(field, each, skipped), dtype), each.dtype[Any, each.dim_str])
        for each in field.annotations
    )


def _is_variadic(annotation: Any) -> bool:
    return annotation.index_variadic is not None


def _shape(field: Shaped, annotation: Any, skipped: int) -> Shape:
    return field.outline.features(0 if _is_variadic(annotation) else skipped)


def _expected(field: Shaped) -> str:
    return " or ".join([f'{a.dtype.__name__}["{a.dim_str}"]' for a in field.annotations])


def _got(field: Shaped, skipped: int) -> str:
    shape = _shape(field, field.annotations[0], skipped)
    what = "shape" if shape == field.outline.shape else "feature shape"
    return f"{field.outline.dtype} of {what} {shape}"


def _names(field: Shaped) -> set[str]:
    return {name for a in field.annotations for name in re.findall(r"\b[^\W\d_]\w*", a.dim_str)}


def _neighbours(field: Shaped, fields: list[Shaped], skipped: int) -> str:
    names = _names(field)
    others = [
        f"{to_key(other.path)!r} ({_expected(other)}, {_got(other, skipped)})"
        for other in fields
        if other.path != field.path and names & _names(other)
    ]
    return f" It shares names with {', '.join(others)}." if others else ""
