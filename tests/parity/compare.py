"""Finds where two results differ."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from parity.program import Container, Objects, Outcome, Raised


class Difference(NamedTuple):
    """One aspect, such as "names" or "values", in which the results differ at one place."""

    aspect: str
    path: tuple[Any, ...]
    theirs: Any
    ours: Any


def compare(theirs: Outcome, ours: Outcome, before: Any, dtypes: bool) -> list[Difference]:
    """Compare the outcomes of a step. Without `dtypes`, only shapes and values of arrays count."""
    found = list(differences(theirs.result, ours.result, dtypes))
    if isinstance(ours.result, Raised):
        # The peer may stop halfway, so the state before the step is the standard.
        return found + list(differences(before, ours.subject, dtypes, ("td",)))
    if isinstance(theirs.result, Raised):
        return found
    if theirs.is_subject and ours.is_subject:
        return found
    return found + list(differences(theirs.subject, ours.subject, dtypes, ("td",)))


def differences(
    theirs: Any, ours: Any, dtypes: bool = True, path: tuple[Any, ...] = ()
) -> Iterator[Difference]:
    def check(aspect: str, left: Any, right: Any) -> Iterator[Difference]:
        if left != right:
            yield Difference(aspect, path, left, right)

    if isinstance(theirs, Raised) and isinstance(ours, Raised):
        if theirs.types[0] not in ours.types:
            yield Difference("exception", path, theirs, ours)
    elif isinstance(theirs, Raised) or isinstance(ours, Raised):
        aspect = "they raise" if isinstance(theirs, Raised) else "we raise"
        yield Difference(aspect, path, theirs, ours)
    elif type(theirs) is not type(ours):
        yield Difference("type", path, theirs, ours)
    elif isinstance(theirs, Container):
        for aspect in ("kind", "shape", "names", "locked"):
            yield from check(aspect, getattr(theirs, aspect), getattr(ours, aspect))
        yield from differences(theirs.entries, ours.entries, dtypes, path)
    elif isinstance(theirs, Objects):
        yield from check("objects kind", theirs.kind, ours.kind)
        yield from check("objects", (theirs.shape, theirs.values), (ours.shape, ours.values))
    elif isinstance(theirs, np.ndarray):
        if theirs.shape != ours.shape or not np.allclose(theirs, ours, 1e-4, 1e-5, equal_nan=True):
            yield Difference("values", path, theirs, ours)
        elif dtypes:
            yield from check("dtype", theirs.dtype, ours.dtype)
    elif isinstance(theirs, dict):
        yield from check("keys", set(theirs), set(ours))
        for key in theirs:
            if key in ours:
                yield from differences(theirs[key], ours[key], dtypes, (*path, key))
    elif isinstance(theirs, list) and len(theirs) == len(ours):
        for place, pair in enumerate(zip(theirs, ours)):
            yield from differences(*pair, dtypes, (*path, place))
    else:
        yield from check("values", theirs, ours)
