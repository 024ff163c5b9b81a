"""Lazy stacks, which act as a stack of containers without copying them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from tensordict._containers.base import TensorDictBase
from tensordict._containers.dense import TensorDict
from tensordict._containers.rebuilders import IMPORTED_REBUILDERS, take_rebuilt
from tensordict._containers.walkers import let_take_flattened
from tensordict._core.edit import Edit
from tensordict._core.join import can_stack, join
from tensordict._core.lazy.node import LazyNode, stacked_shape, without_keys
from tensordict._core.lazy.routes import check_even, uneven_index
from tensordict._core.node import Node
from tensordict._core.transform import transform
from tensordict._core.write import Writer
from tensordict._errors import BadKeyError, EntryError, KeyMismatchError, ShapeError, warn_user
from tensordict._keys import as_path, to_path
from tensordict._ops.combine import stack, to_members
from tensordict._ops.output import write_out
from tensordict._plan.dims import to_dim, to_int, to_names, to_shape
from tensordict._typing import MISSING, NestedKey
from tensordict.backend._devices import Device, to_device
from tensordict.backend._registry import find_backend

if TYPE_CHECKING:
    from tensordict._containers.non_tensor import NonTensorDataBase
    from tensordict._records.base import Record

Container = TypeVar("Container", bound=TensorDictBase)


class LazyStackedTensorDict(LazyNode, TensorDictBase):
    """A list of containers that acts like their stack, without copying them.

    The containers are called members, and may differ in keys and shapes. Indexing the stack
    dimension returns the members themselves, and writing to the stack writes to the members.

    The keys of the stack are the keys that all the members have. `td[key]` stacks the members'
    entries into a new array, so changing that array does not change the members. If the entries
    differ in shape, read them with an option of `get`, such as `as_padded_tensor=True`.

    If the members differ in the size of a batch dimension, the stack reports that size as -1. An
    index along that dimension applies to each member separately, so `episodes[:, -1]` is the last
    step of every episode.

    Args:
        *tensordicts: The members.
        stack_dim: The position of the new batch dimension.
        batch_size: For a stack without members, the batch size that they will have.
        device: The device that the members must have.
        names: The names of all the batch dimensions.
        stack_dim_name: The name of the new batch dimension.
        strict_shape: Raise an error if the members differ in batch size.

    Example:
        >>> td = LazyStackedTensorDict(TensorDict(x=np.ones(1)), TensorDict(x=np.ones(2)))
        >>> td.get("x", as_padded_tensor=True).tolist()
        [[1.0, 0.0], [1.0, 1.0]]
    """

    _takes_flattened = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        let_take_flattened(cls)

    def __init__(
        self,
        *tensordicts: TensorDictBase,
        stack_dim: int = 0,
        batch_size: Iterable[int] | int | None = None,
        device: Any = None,
        names: Iterable[str | None] | None = None,
        stack_dim_name: str | None = None,
        strict_shape: bool = False,
    ) -> None:
        if IMPORTED_REBUILDERS and len(tensordicts) == 1 and take_rebuilt(self, tensordicts[0]):
            return
        self._device = to_device(device)
        if tensordicts:
            members: list[Node] = list(to_members(tensordicts, "A lazy stack"))
            self._hold_checked(members, to_dim(stack_dim, members[0]._shape, 1))
            if batch_size is not None and to_shape(batch_size) != self._shape:
                raise ShapeError(
                    f"The members give batch size {list(self._shape)}, but batch_size is "
                    f"{list(to_shape(batch_size))}. Leave batch_size out."
                )
        else:
            inner = to_shape(batch_size)
            self._stack_dim = dim = to_dim(stack_dim, inner, 1)
            self._shape = (*inner[:dim], 0, *inner[dim:])
        if strict_shape and -1 in self._shape:
            raise ShapeError(
                f"The members differ in batch size: {list(self._shape)} has -1 where they differ. "
                "Pass strict_shape=False to allow that."
            )
        if names is not None:
            self.names = to_names(names, self._shape)
        if stack_dim_name is not None:
            self._stack_name = stack_dim_name
            to_names(self.names, self._shape)

    def _hold_checked(self, members: list[Node], dim: int) -> None:
        self._check_members(members, members[0], 0)
        self._hold(members, dim)

    def _check_members(self, members: list[Node], first: Node, start: int) -> None:
        """Raise unless `members` can be stacked with `first`. Errors number them from `start`."""
        expected = self._device or first._device
        for place, member in enumerate(members, start):
            if member._is_non_tensor:
                raise TypeError(
                    f"Member {place} cannot be in a lazy stack, because it is non-tensor data. "
                    "Put it in a TensorDict."
                )
            own = member._device
            if own is not expected and _device_name(own) != _device_name(expected):
                raise ValueError(
                    f"Member {place} has device {_device_name(own)}, but the stack has device "
                    f"{_device_name(expected)}. Move the member with to()."
                )

    @property
    def tensordicts(self) -> list[Any]:
        """The members. The list is a copy, so changing it does not change the stack."""
        return list(self._members)

    @property
    def stack_dim(self) -> int:
        """The batch dimension along which the members are stacked."""
        return self._stack_dim

    @property
    def is_locked(self) -> bool:
        """Whether the stack is locked, or all of its members are."""
        members: list[Any] = self._members
        return self._locked or (bool(members) and all(member.is_locked for member in members))

    @is_locked.setter
    def is_locked(self, value: bool) -> None:
        if value:
            self._lock()
        else:
            self._unlock()

    @classmethod
    def lazy_stack(cls, items: Iterable[Any], dim: int = 0, **options: Any) -> Any:  # type: ignore[override]
        """Stack containers without copying them. See `tensordict.lazy_stack`."""
        return lazy_stack(items, dim, **options)

    @classmethod
    def maybe_dense_stack(cls, items: Iterable[Any], dim: int = 0, **options: Any) -> Any:  # type: ignore[override]
        """Stack containers, lazily if they differ. See `tensordict.maybe_dense_stack`."""
        return maybe_dense_stack(items, dim, **options)

    @classmethod
    def from_dict(
        cls,
        input_dict: Any,
        *,
        stack_dim: int = 0,
        stack_dim_name: str | None = None,
        names: Iterable[str | None] | None = None,
        **options: Any,
    ) -> Self:
        """Build a lazy stack with one member for each dict.

        Args:
            input_dict: A list of dicts, or a dict of dicts with the keys "0", "1" and so on.
            stack_dim: As in the constructor.
            stack_dim_name: As in the constructor.
            names: As in the constructor.
            **options: Passed to `TensorDict.from_dict` for each member.

        Example:
            >>> len(LazyStackedTensorDict.from_dict([{"x": 1}, {"y": 2}]))
            2
        """
        if isinstance(input_dict, Mapping):
            if set(input_dict) != set(map(str, range(len(input_dict)))):
                raise BadKeyError(
                    "The keys must be '0', '1' and so on, one for each member of the lazy stack, "
                    f"got {list(input_dict)}. Pass a list of dicts instead."
                )
            input_dict = [input_dict[str(place)] for place in range(len(input_dict))]
        members = [TensorDict.from_dict(each, **options) for each in input_dict]
        return cls(*members, stack_dim=stack_dim, stack_dim_name=stack_dim_name, names=names)

    @classmethod
    def from_list(cls, input: Iterable[Any], *, lazy: bool | None = None, **options: Any) -> Any:
        """Like `TensorDict.from_list`, but return a lazy stack unless `lazy` is False."""
        return TensorDict.from_list(input, lazy=lazy is not False, **options)

    def __contains__(self, key: object) -> bool:
        """Return whether all the members have a key, or whether a container is a member."""
        if isinstance(key, Node):
            return any(member is key for member in self._members)
        return super().__contains__(key)

    def is_shared(self) -> bool:
        """Return whether the stack is in shared memory, or all of its members are."""
        members = self.tensordicts
        return super().is_shared() or (bool(members) and all(m.is_shared() for m in members))

    def is_memmap(self) -> bool:
        """Return whether the stack is memory-mapped, or all of its members are."""
        members = self.tensordicts
        return super().is_memmap() or (bool(members) and all(m.is_memmap() for m in members))

    def __getitem__(self, index: Any) -> Any:
        if -1 in self._shape and as_path(index) is None:
            return transform(self, uneven_index(self, index))
        return super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        if -1 not in self._shape or as_path(index) is not None:
            super().__setitem__(index, value)
            return
        with Edit(self, value) as edit:
            writer = Writer(self, uneven_index(self, index), edit)
            writer.write(self, writer.lined_up(self, value), ())
            writer.commit()

    # These two return members, which can be of any class, or else lazy stacks.

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tensordicts) if self._stack_dim == 0 else super().__iter__()

    def unbind(self, dim: int = 0) -> tuple[Any, ...]:
        """Split the stack along a batch dimension.

        Along the stack dimension, this returns the members. Along any other dimension it returns
        views, and all the members must have the same size in that dimension.
        """
        check_even(self._shape, to_dim(dim, self._shape))
        return super().unbind(dim)

    def backward(self, *args: Any, **kwargs: Any) -> None:
        """Compute gradients, as `TensorDict.backward` does for the stacked entries.

        An entry with one number in each member is a vector once stacked, so pass `gradient`.
        """
        TensorDict.backward(self._dense(), *args, **kwargs)

    def get_nestedtensor(
        self, key: NestedKey, default: Any = MISSING, *, layout: Any = None
    ) -> Any:
        """Return the members' entries under a key as one nested tensor.

        This is `get(key, as_nested_tensor=True)`, except that a missing key raises `KeyError`
        unless you pass `default`.
        """
        if default is MISSING:
            self._holder(to_path(key))
        return self.get(key, default, as_nested_tensor=True, layout=layout)

    def insert(self, index: int, tensordict: TensorDictBase) -> None:
        """Insert a container into the stack before `index`, as `list.insert` does."""
        position, _, _ = slice(to_int(index, "index"), None).indices(len(self._members))
        self._add(position, [tensordict])

    def append(self, tensordict: TensorDictBase) -> None:
        """Add a member at the end."""
        self._add(len(self._members), [tensordict])

    def extend(self, tensordict: Iterable[TensorDictBase]) -> None:
        """Add members at the end."""
        self._add(len(self._members), list(tensordict))

    def _add(self, index: int, new: list[Any]) -> None:
        if self.is_locked:  # Adding changes no member, so there is no need to visit each one.
            self._check_unlocked(())
        dim, held = self._stack_dim, self._members
        inner = self._shape[:dim] + self._shape[dim + 1 :]
        for place, member in enumerate(to_members(new, "A lazy stack") if new else (), index):
            if any(node is self for _, node in member._tree()):
                raise TypeError(
                    f"Member {place} would hold the lazy stack itself, which makes a cycle. "
                    "Add a copy() of the member instead."
                )
            shape = member._shape
            fits = len(shape) == len(inner) and all(b in (a, -1) for a, b in zip(shape, inner))
            if not fits and (held or inner):
                raise ShapeError(
                    f"The members have batch size {list(inner)}, but the new member has "
                    f"{list(shape)}. Give it the same batch size, or build a new lazy stack."
                )
        if not new:
            return
        if not held:
            self._hold_checked(new, dim)
            return
        # Comparing with the first member only keeps the cost independent of the stack's length.
        self._check_members(new, held[0], index)
        stacked_shape([held[0], *new], dim)
        if self._is_record and self._class_of_stack([self, *new]) is not type(self):
            self.__class__ = LazyStackedTensorDict
        held[index:index] = new
        self._shape = (*inner[:dim], len(held), *inner[dim:])
        self._device, self._backend = held[0]._device, held[0]._backend


let_take_flattened(LazyStackedTensorDict)


def _device_name(device: Device | None) -> str | None:
    return None if device is None else device.name


@overload
def lazy_stack(
    input: Iterable[Any], dim: int = 0, *, out: Container, **options: Any
) -> Container: ...
# A stack of records is both a record and a lazy stack, and no annotation can say that.
@overload
def lazy_stack(
    input: Iterable["Record | NonTensorDataBase"], dim: int = 0, *, out: None = None, **options: Any
) -> Any: ...
@overload
def lazy_stack(
    input: Iterable[TensorDictBase], dim: int = 0, *, out: None = None, **options: Any
) -> LazyStackedTensorDict: ...
@overload
def lazy_stack(input: Iterable[Any], dim: int = 0, *, out: Any = None, **options: Any) -> Any: ...
def lazy_stack(input: Iterable[Any], dim: int = 0, *, out: Any = None, **options: Any) -> Any:
    """Stack containers without copying them. The containers may differ in keys and shapes.

    The result is a `LazyStackedTensorDict`. For records of one class, it is an instance of that
    class too. Arrays and non-tensor data cannot be stacked lazily, so they are stacked as usual.

    Args:
        input: The containers.
        dim: The position of the new batch dimension.
        out: A container to write the result into, which is then returned.
        **options: Passed to `LazyStackedTensorDict`. If `input` holds arrays, they are passed to
            `get` instead, as in `as_padded_tensor=True`.

    Example:
        >>> short, long = TensorDict(x=np.ones(1)), TensorDict(x=np.ones(2))
        >>> lazy_stack([short, long])[1] is long
        True
    """
    items = list(input)
    if items and out is None and all(find_backend(item) is not None for item in items):
        rows = [TensorDict(item=item, batch_size=item.shape) for item in items]
        if options:
            rows = [TensorDict(item=item, batch_size=item.shape[:dim]) for item in items]
            return LazyStackedTensorDict(*rows, stack_dim=dim).get("item", **options)
        return stack(rows, dim)["item"]
    if not items or not isinstance(items[0], Node) or items[0]._is_non_tensor:
        if options and items:
            warn_user(f"{list(options)} are not used, because these values give no lazy stack.")
        return stack(to_members(items, "lazy_stack"), dim, out=out)
    return write_out(LazyStackedTensorDict(*items, stack_dim=dim, **options), out)


@overload
def maybe_dense_stack(
    input: Iterable[Container], dim: int = 0, *, out: None = None, strict: bool = False
) -> Container: ...
@overload
def maybe_dense_stack(
    input: Iterable[Any], dim: int = 0, *, out: Any = None, strict: bool = False
) -> Any: ...
def maybe_dense_stack(
    input: Iterable[Any], dim: int = 0, *, out: Any = None, strict: bool = False
) -> Any:
    """Stack containers as `stack` does if their keys and shapes match, and lazily otherwise.

    If the containers differ only inside a nested container, only that one becomes a lazy stack.
    Type checkers assume that the result has the class of the inputs.

    Args:
        input: The containers.
        dim: The position of the new batch dimension.
        out: A container to write the result into, which is then returned.
        strict: Raise an error unless `out` has exactly the keys of the result.

    Example:
        >>> short, long = TensorDict(x=np.ones(1)), TensorDict(x=np.ones(2))
        >>> type(maybe_dense_stack([short, short])).__name__
        'TensorDict'
        >>> type(maybe_dense_stack([short, long])).__name__
        'LazyStackedTensorDict'
    """
    members = to_members(input, "maybe_dense_stack")
    result = _stacked(members, to_dim(dim, members[0]._shape, 1))
    if strict and out is not None:
        unmatched = set(result.keys(True)) ^ set(out.keys(True))
        if unmatched:
            raise KeyMismatchError(
                f"Only one of out and the result has {min(unmatched, key=str)!r}. Give out the "
                "keys of the stacked containers, or pass strict=False."
            )
    return write_out(result, out)


def _are_alike_stacks(members: list[Node]) -> bool:
    """Tell whether all are lazy stacks, and their members at each position stack densely."""
    if any(not m._members or m._stack_dim != members[0]._stack_dim for m in members):
        return False
    is_one_shape = all(member._shape == members[0]._shape for member in members)
    return is_one_shape and all(map(can_stack, zip(*[m._members or () for m in members])))


def _stacked(members: list[Any], dim: int) -> Any:
    if len({member._members is None for member in members}) > 1:  # Only some are lazy.
        dense = [m._dense() if can_stack(m._members or ()) else m for m in members]
        if can_stack(dense):
            members = dense
    first = members[0]
    if _are_alike_stacks(members):
        return join(members, dim, stack=True)
    if all(
        member._members is None and member._data.keys() == first._data.keys() for member in members
    ):
        nested = [
            key
            for key, entry in first._data.items()
            if isinstance(entry, Node) and all(isinstance(m._data[key], Node) for m in members)
        ]
        leaves = [without_keys(member, nested) for member in members] if nested else members
        try:
            result = join(leaves, dim, stack=True)
        except (ShapeError, KeyMismatchError, EntryError):
            return LazyStackedTensorDict(*members, stack_dim=dim)
        inner = {key: _stacked([member._data[key] for member in members], dim) for key in nested}
        result._data = {
            key: inner[key] if key in inner else result._data[key] for key in first._data
        }
        return result
    return LazyStackedTensorDict(*members, stack_dim=dim)


Node._stack_class = LazyStackedTensorDict
