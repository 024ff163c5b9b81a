"""One key of a lazy stack, before anyone has asked for its value."""

from collections.abc import Callable
from typing import Any

from tensordict._entries.base import Entry, array_shape
from tensordict._entries.non_tensor import NonTensor
from tensordict._plan.dims import common_sizes
from tensordict._typing import Shape

_MOST_DESCRIBED = 50


class Stacked(Entry):
    """The entries that the members of a lazy stack hold under one key.

    Finding, listing and moving keys passes it around, and so works whatever the shapes are.

    Attributes:
        entries: One for each member.
        dim: The dimension that they are stacked along.
    """

    __slots__ = ("_join", "dim", "entries")

    _kind_name = "an entry of a lazy stack"

    def __init__(self, entries: list[Any], dim: int, join: Callable[[], Any]) -> None:
        self.entries = entries
        self.dim = dim
        self._join = join

    def _stored(self) -> Any:
        """Stack the entries, or raise if their shapes differ."""
        return self._join()

    def _array_shape(self) -> Shape | None:
        shapes = [array_shape(entry) for entry in self.entries]
        known = [shape for shape in shapes if shape is not None]
        if len(known) < len(shapes) or len(set(map(len, known))) > 1:
            return None
        sizes = common_sizes(known)
        return (*sizes[: self.dim], len(known), *sizes[self.dim :])

    def _summary(self, describe: Callable[[Any], str]) -> str:
        forms = list(dict.fromkeys(map(describe, self.entries[:_MOST_DESCRIBED])))
        if len(forms) > 3:
            forms[3:] = ["..."]
        return f"each {' | '.join(forms)}"

    def _as_value(self, holder: Any) -> Any:
        return holder._exposed(self._stored())

    def _value_class(self, holder: Any) -> type:
        first = self.entries[0]
        if not isinstance(first, Entry):
            return type(first)
        # The class of non-tensor data depends on whether the members' values differ.
        return (
            type(self._as_value(holder)) if type(first) is NonTensor else first._value_class(holder)
        )
