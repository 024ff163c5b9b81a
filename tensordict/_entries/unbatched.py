"""Arrays that belong to the whole batch."""

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tensordict._entries.base import Entry
from tensordict._entries.facts import Facts
from tensordict._entries.schema import DescribeWalk, Unbatched
from tensordict._entries.values import equal
from tensordict._entries.walks import ExportWalk, FillWalk, WriteWalk
from tensordict._errors import EntryError
from tensordict._plan.dims import to_shape
from tensordict._plan.index import Index
from tensordict._plan.shape import Plan
from tensordict._typing import Array, Path, Shape
from tensordict.backend._default import fallback_backend
from tensordict.backend._registry import backend_of, find_backend

if TYPE_CHECKING:
    from tensordict._core.node import Node


def unwrapped(value: Any) -> Any:
    """Return the array in an `UnbatchedTensor`, and any other value as it is."""
    return value.data if isinstance(value, UnbatchedTensor) else value


def _unwrapped(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_unwrapped(item) for item in value])
    return unwrapped(value)


def _forward(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: "UnbatchedTensor", *others: Any) -> Any:
        if any(isinstance(o, Entry) and not isinstance(o, UnbatchedTensor) for o in others):
            return NotImplemented
        operands = _unwrapped([*others, self] if reflected else [self, *others])
        return UnbatchedTensor(function(*operands), self._shape)

    return method


class UnbatchedTensor(Entry):
    """An array entry that has no batch dimensions, such as a lookup table.

    Indexing and shape operations on the container leave it as it is. Arithmetic, casts and
    conversions apply to it as to any array. The array is `data`; attributes, operators, and
    NumPy and torch functions reach it through the wrapper.

    Args:
        data: An array, or numbers to make one of.
        batch_size: The batch size of its container. You rarely need this, because a container
            sets it when it stores the entry.

    Example:
        >>> import numpy as np
        >>> from tensordict import TensorDict, UnbatchedTensor
        >>> td = TensorDict(x=np.zeros(3), table=UnbatchedTensor(np.eye(5)), batch_size=[3])
        >>> td[0]["table"].shape
        (5, 5)
    """

    __slots__ = ("_data", "_shape")

    _kind_name = "an unbatched array"
    _acts_as_array = True
    _has_rows = False

    def __init__(self, data: Any, batch_size: Any = None) -> None:
        data = _unwrapped(data)
        if find_backend(data) is None:
            data = fallback_backend(numbers=True).from_python(data)
        self._data = {"data": data}
        self._shape = to_shape(batch_size)

    @classmethod
    def _around(cls, data: dict[str, Any], shape: Shape) -> Self:
        entry = object.__new__(cls)
        entry._data = data
        entry._shape = shape
        return entry

    @property
    def data(self) -> Array:
        """The array."""
        return self._data["data"]

    @property
    def batch_size(self) -> tuple[int, ...]:
        """The batch size of the container that holds the array."""
        return backend_of(self.data).size_type(self._shape)

    def _mapped(self, arrays: Iterator[Array], share: bool) -> Self:
        return self._around({"data": next(arrays)}, self._shape)

    def _shallow(self) -> Self:
        return self._around(dict(self._data), self._shape)

    def _spread(self, operand: Array, found: list[Array], unbatched: Array | None = None) -> None:
        if operand.ndim and unbatched is None:
            raise EntryError(
                "The operand has a value for each row, but an unbatched array has no rows. "
                "Exclude the entry."
            )
        found.append(operand if unbatched is None else unbatched)

    def _planned(self, plan: Plan) -> Self:
        # Views share the slot, so that rebinding an immutable array reaches their parent.
        is_view = isinstance(plan, Index) and not plan.arrays
        data = self._data if is_view else dict(self._data)
        return self._around(data, plan._shape_for(self._shape))

    def _fitted(self, shape: Shape) -> Self:
        return self if shape == self._shape else self._around(dict(self._data), shape)

    def _joined(self, members: list[Any], dim: int, stack: bool) -> Self:
        if not all(member.data is self.data or equal(member.data, self.data) for member in members):
            raise EntryError(
                "The unbatched arrays differ between the containers, so a join would drop all "
                "but one. Exclude the entry, or store it as an ordinary array."
            )
        return self._around(dict(self._data), self._shape)

    def _receive(
        self, value: Any, walk: WriteWalk, holder: "Node", path: Path, aligned: bool
    ) -> None:
        array = unwrapped(value)
        if array is not self.data or walk.add:
            walk.whole_array(self, "data", array, path)

    def _receive_inside(self, value: Any, walk: WriteWalk, path: Path) -> None:
        """Like `_receive`, for a walk whose index is one into the array itself."""
        walk.array(self, "data", value, path, aligned=False)

    def _filled(self, walk: FillWalk, path: Path) -> Self:
        return self._fitted(walk.shape_for(self._shape))

    def _longest_batch(self) -> None:
        return None

    def _follow_views(self, views: list[dict[str, Any]], key: str) -> bool:
        for data in views:
            if data[key].data is self.data:  # No index applies to it, so one slot serves both.
                data[key]._data = self._data
        return False

    def _full_shape(self) -> Shape:
        return tuple(self._unread().shape)

    def _exported(self, walk: ExportWalk, path: Path) -> Any:
        return walk.array(self.data, path) if walk.arrays else self

    def _facts(self, facts_of: Callable[[Any], Facts]) -> Facts:
        facts = facts_of(self._unread())
        return facts._replace(dtype=f"unbatched {facts.dtype}")

    def _unread(self) -> Any:
        """Return the array, or the entry on disk that holds it."""
        return self.data

    def _summary(self, describe: Callable[[Any], str]) -> str:
        return f"unbatched {describe(self._unread())}"

    def _described(self, walk: DescribeWalk, path: Path) -> Unbatched:
        return Unbatched(walk.buffer(self._unread()), self._shape)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.data, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data, self._shape)

    def __repr__(self) -> str:
        return f"UnbatchedTensor({self.data!r})"

    def __len__(self) -> int:
        if not self.data.ndim:
            raise TypeError("An array without dimensions has no length.")
        size: int = self.data.shape[0]  # The standard gives arrays no `len`.
        return size

    def __iter__(self) -> Iterator[Array]:
        yield from self.data

    def __bool__(self) -> bool:
        return bool(self.data)

    def __float__(self) -> float:
        return float(self.data)

    def __int__(self) -> int:
        return int(self.data)

    def __getitem__(self, index: Any) -> Array:
        return self.data[_unwrapped(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.data[_unwrapped(index)] = _unwrapped(value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(backend_of(self.data).to_numpy(self.data), dtype=dtype, copy=copy)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return func(*_unwrapped(args), **{k: _unwrapped(v) for k, v in (kwargs or {}).items()})

    __add__, __radd__ = _forward(operator.add), _forward(operator.add, True)
    __sub__, __rsub__ = _forward(operator.sub), _forward(operator.sub, True)
    __mul__, __rmul__ = _forward(operator.mul), _forward(operator.mul, True)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _forward(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _forward(operator.floordiv), _forward(operator.floordiv, True)
    __mod__, __rmod__ = _forward(operator.mod), _forward(operator.mod, True)
    __pow__, __rpow__ = _forward(operator.pow), _forward(operator.pow, True)
    __matmul__, __rmatmul__ = _forward(operator.matmul), _forward(operator.matmul, True)
    __and__, __rand__ = _forward(operator.and_), _forward(operator.and_, True)
    __or__, __ror__ = _forward(operator.or_), _forward(operator.or_, True)
    __xor__, __rxor__ = _forward(operator.xor), _forward(operator.xor, True)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __neg__, __abs__ = _forward(operator.neg), _forward(operator.abs)
    __invert__ = _forward(operator.invert)
