"""Comparing the outline of a container with a spec."""

from collections.abc import Mapping

from tensordict._core.near_misses import key_problems
from tensordict._entries.outline import OBJECT, Outline
from tensordict._keys import to_key
from tensordict._spec.dtypes import dtype_fits
from tensordict._spec.entry import RAGGED, Sizes, SpecEntry
from tensordict._typing import Path, Shape


class Match:
    """One comparison, which collects every problem and the value of each named size.

    Args:
        sizes: The named sizes that are known from the start.
        allow_extra: Whether a container may have keys that its spec lacks.
    """

    def __init__(self, sizes: Mapping[str, int], allow_extra: bool = False) -> None:
        self.sizes = dict(sizes)
        self._allow_extra = allow_extra
        self._bound_by: dict[str, Path] = {}
        self._missing: list[Path] = []
        self._extra: list[Path] = []
        self._wrong: list[str] = []

    def branch(self) -> "Match":
        """Return a comparison that knows the same sizes and has no problems yet."""
        other = Match(self.sizes, self._allow_extra)
        other._bound_by = dict(self._bound_by)
        return other

    def problems(self) -> list[str]:
        """Return a line for each problem."""
        if not self._missing and not self._extra:
            return self._wrong
        lines = key_problems(self._missing, self._extra)
        # Extra keys that are allowed still serve as suggestions.
        return (lines[: len(self._missing)] if self._allow_extra else lines) + self._wrong

    def level(
        self, wanted: Mapping[str, SpecEntry], found: Mapping[str, Outline], ndim: int, path: Path
    ) -> None:
        """Compare the entries of a container, whose first `ndim` dimensions are not features."""
        for key, entry in wanted.items():
            if key in found:
                self.entry(entry, found[key], ndim, (*path, key))
            elif not entry.optional:
                self._missing += _required_leaves(entry, (*path, key))
        for key, outline in found.items():
            if key not in wanted:
                self._extra += _leaves(outline, (*path, key))

    def entry(self, wanted: SpecEntry, found: Outline, ndim: int, path: Path) -> None:
        """Compare one entry. In a lazy stack, compare each variant of it among the members."""
        if found.is_partial and not wanted.optional:
            self._report(path, "missing from some members of the lazy stack")
        self._form(wanted, found, ndim, path)
        for other in found.others:
            self._form(wanted, other, ndim, path)

    def _form(self, wanted: SpecEntry, found: Outline, ndim: int, path: Path) -> None:
        nested, shape, features = wanted._nested, wanted.shape, found.features(ndim)
        if (nested is None) != (found.entries is None) or wanted.unbatched == found.has_rows:
            self._report(path, f"expected {_describe(wanted)}, got {describe(found, ndim)}")
        elif nested is not None:
            own = shape or ()
            # Batch dimensions that the spec does not declare are features of the entries.
            if own and len(features) < len(own):
                self._report(path, f"expected the further batch dimensions {own}, got {features}")
            else:
                self._shape(own, features[: len(own)], path, "the further batch dimensions")
            self.level(nested._entries, found.entries or {}, ndim + len(own), path)
        else:
            if shape is not None:
                # Extra dimensions of non-tensor data read as lists, which are objects too.
                is_objects = found.dtype == OBJECT
                self._shape(shape, features[: len(shape)] if is_objects else features, path)
            if isinstance(wanted.dtype, str) and not dtype_fits(found.dtype, wanted.dtype):
                self._report(path, f"expected dtype {wanted.dtype}, got {found.dtype}")

    def _shape(self, wanted: Sizes, found: Shape, path: Path, what: str = "feature shape") -> None:
        fits, notes = len(wanted) == len(found), []
        if fits:
            for size, actual in zip(wanted, found):
                if isinstance(size, str):
                    notes += self._bind(size, actual, path)
                elif size is not None and size != RAGGED and size != actual:
                    fits = False
        if notes or not fits:
            self._report(path, ", ".join([f"expected {what} {wanted}", f"got {found}", *notes]))

    def _bind(self, name: str, size: int, path: Path) -> list[str]:
        """Record the value of a named size, or return why it cannot have that value."""
        if size == RAGGED:
            return [f"but {name} must be the same in every row"]
        if name not in self.sizes:
            self.sizes[name], self._bound_by[name] = size, path
        elif self.sizes[name] != size:
            source = repr(to_key(self._bound_by[name])) if name in self._bound_by else "sizes"
            return [f"but {name}={self.sizes[name]} in {source}"]
        return []

    def _report(self, path: Path, problem: str) -> None:
        line = f"{to_key(path)!r}: {problem}."
        if line not in self._wrong[-4:]:  # Several forms of one entry may share a fault.
            self._wrong.append(line)


def describe(found: Outline, ndim: int) -> str:
    """Say in a message what an entry is."""
    if found.entries is not None:
        return "a nested container"
    if found.dtype == OBJECT:
        return "non-tensor data"
    if not found.has_rows:
        return f"an unbatched array of {found.dtype} and shape {found.shape}"
    return f"an array of {found.dtype} and feature shape {found.features(ndim)}"


def _describe(wanted: SpecEntry) -> str:
    if wanted._nested is not None:
        return "a nested container"
    kind = "an unbatched array" if wanted.unbatched else "a batched entry"
    return f"{kind} {(wanted.shape, wanted.dtype)}"


def _required_leaves(entry: SpecEntry, path: Path) -> list[Path]:
    inner = {} if entry._nested is None else entry._nested._entries
    below = [
        leaf
        for key, child in inner.items()
        if not child.optional
        for leaf in _required_leaves(child, (*path, key))
    ]
    return below or [path]


def _leaves(outline: Outline, path: Path) -> list[Path]:
    inner = outline.entries or {}
    return [leaf for key, child in inner.items() for leaf in _leaves(child, (*path, key))] or [path]
