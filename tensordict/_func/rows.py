"""The dimension that `scan` and `vmap` remove from their arguments, and add to their results."""

from typing import Any

from tensordict._core.node import Node
from tensordict._core.transform import transform, transformed_array
from tensordict._entries.lists import is_number
from tensordict._errors import DimError, ShapeError
from tensordict._func.trees import Place, is_leaf, map_parts, show_place
from tensordict._plan.dims import compact
from tensordict._plan.shape import Plan, move
from tensordict._typing import Names, Shape

FIRST_REMOVED = Plan(1, (), ())


def _leading_shape(part: Any) -> Shape | None:
    """Return a container's batch size or an array's shape, and None for what has neither."""
    if isinstance(part, Node):
        return part._shape
    if not is_leaf(part):
        return None
    return () if is_number(part) else tuple(part.shape)


def _position(dim: int, shape: Shape, place: Place, what: str) -> int:
    if not -len(shape) <= dim < len(shape):
        fix = " To pass it without mapping it, use None in in_dims." if what == "vmap" else ""
        raise DimError(
            f"{show_place(place)} has no dimension {dim} for {what}: its leading dimensions are "
            f"{list(shape)}. For a container, only the batch dimensions count.{fix}"
        )
    return dim + len(shape) if dim < 0 else dim


def _moved(part: Any, shape: Shape, source: int, destination: int) -> Any:
    if source == destination:
        return part
    plan = move(shape, source, destination)
    return transform(part, plan) if isinstance(part, Node) else transformed_array(part, plan)


class Axis:
    """The dimension that a transform runs along. Its details are collected from the arguments.

    Attributes:
        length: Its size, or None while that is unknown.
        position: Its position in the first argument that has it.
    """

    def __init__(self, caller: str, length: int | None = None) -> None:
        self.length = length
        self.position: int | None = None
        self._caller = caller
        self._name: str | None = None
        self._length_source = "length is"  # For messages: where `length` came from.

    def to_front(self, tree: Any, dim: int, place: Place) -> Any:
        """Return a tree with dimension `dim` first in every array and container."""
        return map_parts(lambda part, at: self._part_to_front(part, dim, at), tree, place)

    def _part_to_front(self, part: Any, dim: int, place: Place) -> Any:
        shape = _leading_shape(part)
        if shape is None:
            return part
        position = _position(dim, shape, place, self._caller)
        if self.position is None:
            self.position = position
        if self.length is None:
            self.length = shape[position]
            self._length_source = f"{show_place(place)} has"
        elif shape[position] != self.length:
            raise ShapeError(
                f"{show_place(place)} has {shape[position]} rows for {self._caller}, but "
                f"{self._length_source} {self.length}. The numbers must be equal."
            )
        if self._name is None and isinstance(part, Node) and part._names is not None:
            self._name = part._names[position]
        return _moved(part, shape, position, 0)

    def added(self) -> Plan:
        """Return the plan that puts the dimension, with its name, before a result's own."""
        return _FirstAdded(self.length or 0, self._name)

    def from_front(self, tree: Any, dim: int, place: Place, *, clip: bool = False) -> Any:
        """Move the first dimension to `dim`. With `clip`, too large a `dim` means the last."""

        def move_part(part: Any, at: Place) -> Any:
            shape = _leading_shape(part)
            if shape is None:
                return part
            wanted = min(dim, len(shape) - 1) if clip else dim
            return _moved(part, shape, 0, _position(wanted, shape, at, "out_dims"))

        return map_parts(move_part, tree, place) if dim else tree


class _FirstAdded(Plan):
    __slots__ = ("_name",)

    def __init__(self, length: int, name: str | None) -> None:
        super().__init__(0, (length,), (None,))
        self._name = name

    def _names_for(self, names: Names) -> Names | None:
        return compact([None if self._name in names else self._name, *names])
