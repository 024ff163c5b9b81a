"""One key of a lazy stack, before anyone has asked for its value."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensordict._entries.base import Entry, array_shape, full_shape, writes_to_store
from tensordict._entries.facts import Facts, total_size
from tensordict._plan.dims import common_sizes
from tensordict._typing import Path, Shape

if TYPE_CHECKING:
    from tensordict._core.node import Node

_MOST_DESCRIBED = 50


def _some(texts: list[str]) -> str:
    """List the first three texts that differ."""
    distinct = list(dict.fromkeys(texts))
    if len(distinct) > 3:
        distinct[3:] = ["..."]
    return " | ".join(distinct)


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

    @property
    def _gives_copy_of_store(self) -> bool:
        return writes_to_store(self.entries[0])

    def _first_model(self) -> Any:
        first = self.entries[0]
        return first._first_model() if isinstance(first, Entry) else first

    def _check_read_exactly(self, path: Path) -> None:
        for entry in self.entries:
            if isinstance(entry, Entry):
                entry._check_read_exactly(path)

    def _array_shape(self) -> Shape | None:
        shapes = [array_shape(entry) for entry in self.entries]
        known = [shape for shape in shapes if shape is not None]
        if len(known) < len(shapes) or len(set(map(len, known))) > 1:
            return None
        return self._around(common_sizes(known))

    def _full_shape(self) -> Shape:
        shapes = [full_shape(entry) for entry in self.entries]
        if len(set(map(len, shapes))) > 1:
            self._stored()  # Raises, with the key.
        return self._around(common_sizes(shapes))

    def _around(self, sizes: Shape) -> Shape:
        return (*sizes[: self.dim], len(self.entries), *sizes[self.dim :])

    def _facts(self, facts_of: Callable[[Any], Facts]) -> Facts:
        each = list(map(facts_of, self.entries))
        ndim = max([len(facts.shape) for facts in each])
        sizes = common_sizes([f.shape + (-1,) * (ndim - len(f.shape)) for f in each])
        dtype, device = _some([f.dtype for f in each]), _some([f.device for f in each])
        return Facts(self._around(sizes), dtype, device, total_size(each))

    def _summary(self, describe: Callable[[Any], str]) -> str:
        return f"each {_some(list(map(describe, self.entries[:_MOST_DESCRIBED])))}"

    def _as_value(self, holder: "Node") -> Any:
        return holder._exposed(self._stored())

    def _value_class(self, holder: "Node") -> type:
        first = self.entries[0]
        if not isinstance(first, Entry):
            return type(first)
        # The class of non-tensor data depends on whether the members' values differ.
        return type(self._as_value(holder)) if first._holds_objects else first._value_class(holder)
