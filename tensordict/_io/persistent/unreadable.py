"""A key of an HDF5 file that has no data to read, such as a link to another file."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.outline import Outline
from tensordict._entries.walks import FillWalk, WriteWalk
from tensordict._errors import StoreError
from tensordict._plan.shape import Plan
from tensordict._typing import Array, Path, Shape


class Unreadable(Entry):
    """A placeholder that survives indexing and reshaping, and raises `message` when it is read."""

    __slots__ = ("_data", "_shape", "message")

    _kind_name = "an entry that cannot be read"
    _has_rows = False

    def __init__(self, message: str, shape: Shape) -> None:
        self._data, self._shape, self.message = {}, shape, message

    def __reduce__(self) -> tuple[Any, ...]:
        return Unreadable, (self.message, self._shape)

    def _content(self) -> NoReturn:
        raise StoreError(self.message)

    def _as_value(self, holder: Node) -> NoReturn:
        self._content()

    def _receive(
        self, value: Any, walk: WriteWalk, holder: Node, path: Path, aligned: bool
    ) -> None:
        if not (isinstance(value, Unreadable) and value.message == self.message):
            self._content()

    def _value_class(self, holder: Node) -> type:
        return Unreadable

    def _summary(self, describe: Callable[[Any], str]) -> str:
        return "unreadable"

    def _outline(self) -> Outline:
        return Outline(self._shape, "unreadable")

    def _longest_batch(self) -> None:
        return None

    def _fitted(self, shape: Shape) -> Self:
        return self if shape == self._shape else type(self)(self.message, shape)

    def _mapped(self, arrays: Iterator[Array], share: bool) -> Self:
        return self

    def _planned(self, plan: Plan) -> Self:
        return self._fitted(plan._shape_for(self._shape))

    def _filled(self, walk: FillWalk, path: Path) -> Self:
        return self._fitted(walk.shape_for(self._shape))

    def _joined(self, members: list[Any], dim: int, stack: bool) -> Self:
        own = self._shape
        size = len(members) if stack else sum(member._shape[dim] for member in members)
        return self._fitted((*own[:dim], size, *own[dim if stack else dim + 1 :]))
