"""The protocol that lets an operation treat all entries alike."""

from collections.abc import Iterator
from typing import Any, Self

from tensordict._plan.shape import Plan
from tensordict._typing import Array, Path, Shape
from tensordict.backend._registry import BY_TYPE


class Entry:
    """Anything that a container stores other than a plain array, containers included.

    An operation runs in three steps. It collects the arrays from the tree, hands them to their
    backend in one call, and has the tree rebuild itself around the results. Entries that hold
    something other than batched arrays do their own work during the rebuild.

    Attributes:
        _data: The arrays and entries that this one holds.
        _shape: The leading dimensions that the entry shares with its container, and any more
            that it treats alike.
    """

    __slots__ = ()

    _data: dict[str, Any]
    _shape: Shape

    def _arrays(self, found: list[Array]) -> list[Array]:
        """Append every array, for element-wise work."""
        for value in self._data.values():
            if type(value) in BY_TYPE or not isinstance(value, Entry):  # The first test is quicker.
                found.append(value)
            else:
                value._arrays(found)
        return found

    def _models(self, found: list[Array]) -> list[Array]:
        """Like `_arrays`, but only backend, device and dtype count, and nothing is read."""
        for value in self._data.values():
            if type(value) in BY_TYPE or not isinstance(value, Entry):
                found.append(value)
            else:
                value._models(found)
        return found

    def _has_arrays(self) -> bool:
        """Tell whether `_arrays` would find any."""
        for value in self._data.values():
            if type(value) in BY_TYPE or not isinstance(value, Entry) or value._has_arrays():
                return True
        return False

    def _mapped(self, arrays: Iterator[Array], share: bool) -> Self:
        """Rebuild around new `_arrays`. `share` says that they alias the old ones."""
        raise NotImplementedError

    def _shallow(self) -> Self:
        """Return what a copy of the container holds: the same memory, in new slots."""
        return self

    def _spread(self, operand: Array, found: list[Array]) -> None:
        """Append, for each of `_arrays`, an array over the batch that is shaped to match it."""

    def _batched(self, found: list[Array]) -> list[Array]:
        """Append the arrays whose leading dimensions are the batch dimensions."""
        return found

    def _planned(self, arrays: Iterator[Array], plan: Plan) -> Self:
        """Rebuild around the `_batched` arrays, to which `plan` has been applied."""
        raise NotImplementedError

    def _fitted(self, shape: Shape) -> "Self | None":
        """Return the entry as part of a batch of `shape`, or None if it does not fit."""
        raise NotImplementedError

    def _joined(self, members: list[Any], dim: int, stack: bool) -> Self:
        """Stack or concatenate `members`, the first of which is this entry."""
        raise NotImplementedError

    def _locate(self, path: Path, batched: bool) -> Iterator[tuple[Path, "Entry", str]]:
        """Yield the key path, holder and slot of each of `_arrays`, or of `_batched`."""
        if not batched:
            for key in self._data:
                yield path, self, key

    def _stored(self) -> Any:
        """Return what a container stores when a user assigns this object."""
        return self
