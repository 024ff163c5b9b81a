"""Copies, pickles and plain Python forms."""

from operator import is_not
from typing import Any, Self, SupportsIndex

from tensordict._core.dispatch import copied, dispatch, map_arrays
from tensordict._core.node import Node, Public
from tensordict._core.pickling import _rebuild, as_memory, encode, pickles_as_usual, state_of
from tensordict._core.transform import unbind
from tensordict._entries.base import loaded
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import OnDisk
from tensordict._entries.ragged import Ragged, as_native
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._ops.layout import row_major
from tensordict._ops.linked_list import LinkedRows
from tensordict._typing import Array, Path
from tensordict.backend._registry import BY_TYPE, backend_of, host_backend
from tensordict.backend._transfer import convert


class _Export:
    """One call of `to_dict` or `tolist`."""

    def __init__(self, arrays: bool | str, lists: bool, retain_none: bool = True) -> None:
        if arrays not in (False, True, "numpy"):
            raise ValueError(f"convert_tensors must be True, False or 'numpy', got {arrays!r}.")
        self.arrays = arrays
        self.lists = lists
        self.nodes = True
        self.retain_none = retain_none

    def as_dict(self, node: Node, path: Path) -> dict[str, Any]:
        node = node._dense_if_lazy()
        data = {**node._data}
        for key, entry in data.items():
            if type(entry) not in BY_TYPE:
                data[key] = self._entry(loaded(entry), (*path, key))
            elif self.arrays:
                data[key] = self._array(entry, (*path, key))
        for key in node._unset():
            data[key] = None
        return data if self.retain_none else {k: v for k, v in data.items() if v is not None}

    def as_list(self, node: Node, path: Path) -> Any:
        if not node._shape:
            return self.as_dict(node, path) if self.nodes else node
        return [self.as_list(row, path) for row in unbind(node, 0)]

    def _entry(self, entry: Any, path: Path) -> Any:
        if isinstance(entry, Node):
            return self.as_list(entry, path) if self.lists else self.as_dict(entry, path)
        if type(entry) is NonTensor:
            return entry.content()
        if isinstance(entry, Ragged):
            nested: Any = entry
            if self.arrays == "numpy":
                return nested.to_backend(host_backend().name)
            return nested.tolist() if self.arrays else as_native(entry)
        if not self.arrays:
            return entry
        return self._array(entry.data if isinstance(entry, UnbatchedTensor) else entry, path)

    def _array(self, array: Array, path: Path) -> Any:
        try:
            if self.arrays == "numpy":
                return convert(array, host_backend())
            backend = backend_of(array)
            return backend.to_numpy(backend.detach([array])[0]).tolist()
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error


def _evaluated(node: Node) -> Node:
    """Return a container in which the lazy arrays have been computed, all together."""
    if not any(backend.is_lazy for backend in node._backends()):
        return node
    return map_arrays(node, lambda b, arrays: b.evaluate(arrays) if b.is_lazy else arrays)


def _is_on_disk(node: Node) -> bool:
    return any(isinstance(holder, OnDisk) for _, holder, _ in node._locate((), batched=False))


def untyped(node: Node, retain_none: bool = False) -> Any:
    """Return a dense container as nested `TensorDict`s that share its leaves."""
    data = {k: untyped(v, retain_none) if isinstance(v, Node) else v for k, v in node._data.items()}
    for key in node._unset() if retain_none else ():
        data[key] = NonTensor.constant(None, node._shape)
    return node._derive(data, node._shape, node._names, Public.dense)


def _clone_objects(node: Node) -> None:
    for entry in node._data.values() if node._members is None else node._members:
        if type(entry) in BY_TYPE:
            continue
        if isinstance(entry, Node):
            _clone_objects(entry)
        elif type(entry) is NonTensor:
            entry.clone_objects()


class CopyOps(Node):
    """Copying and exporting."""

    def clone(self, recurse: bool = True) -> Self:
        """Return an unlocked copy, which has its own arrays and objects if `recurse`."""
        if not recurse:
            return self._shallow()
        result = copied(self)
        _clone_objects(result)
        return result

    def contiguous(self, *, canonical: bool = False, inplace: bool = False) -> Any:
        """Return a dense container whose arrays are in row-major order, copied only if needed.

        A lazy stack is really stacked, which needs members of the same keys and shapes.
        `canonical` gives dimensions of size 1 their row-major strides too. `inplace` replaces
        the entries of this container, and returns it.
        """
        dense = self._dense()
        old = dense._arrays([])
        new = dispatch(row_major, old, canonical)
        # The strings of a container on disk leave the store with its arrays.
        is_copy = (dense is not self and _is_on_disk(self)) or any(map(is_not, new, old))
        result = dense._mapped(iter(new), False) if is_copy else dense._shallow()
        return self._become(result) if inplace else result

    def to_tensordict(self, *, retain_none: bool | None = None) -> Any:
        """Return nested `TensorDict`s with their own copy of the entries.

        With `retain_none`, a field of a typed record that is None becomes a non-tensor entry.
        """
        return untyped(self._dense().clone(), bool(retain_none))

    def as_tensor(self) -> Self:
        """The same as `copy`, but it keeps the lock: every array already is a plain one."""
        return self._shallow()._locked_like(self)

    def clear_refs_for_compile_(self) -> Self:
        """Forget what a `with` block would do here and in nested containers, and return `self`."""
        for _, node in self._tree():
            node._on_exit = None
        return self

    def copy(self) -> Self:
        """Return an unlocked copy of the structure that shares the arrays."""
        return self._shallow()

    def __copy__(self) -> Self:
        return self._shallow()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (state_of(self),)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        if int(protocol) < 4 or not pickles_as_usual(self):  # torch.save uses protocol 2.
            return self.__reduce__()
        return _rebuild, (state_of(self, lambda entry: encode(entry, as_memory)),)

    def to_dict(
        self,
        *,
        retain_none: bool = True,
        convert_tensors: bool | str = False,
        tolist_first: bool = False,
    ) -> Any:
        """Return the entries as nested dicts, with non-tensor data as plain values.

        Args:
            retain_none: Keep the entries whose value is None.
            convert_tensors: True gives arrays as lists, and "numpy" as NumPy arrays.
            tolist_first: Give nested containers as `tolist` does.

        Example:
            >>> TensorDict(a={"b": np.arange(2)}, c="x").to_dict(convert_tensors=True)
            {'a': {'b': [0, 1]}, 'c': 'x'}
        """
        node = _evaluated(self) if convert_tensors else self
        return _Export(convert_tensors, tolist_first, retain_none).as_dict(node, ())

    def tolist(
        self,
        *,
        convert_nodes: bool = True,
        convert_tensors: bool | str = False,
        tolist_first: bool = False,
        as_linked_list: bool = False,
    ) -> Any:
        """Return nested lists, shaped like the batch, of each element's `to_dict()`.

        With `convert_nodes=False`, the elements stay containers. With `as_linked_list`, assigning
        an item writes it into this container.
        """
        if not convert_nodes and (convert_tensors or tolist_first):
            raise TypeError("convert_tensors and tolist_first need convert_nodes=True.")
        export = _Export(convert_tensors, tolist_first)
        export.nodes = convert_nodes
        if as_linked_list and self._shape:
            return LinkedRows(self, (), lambda rows: export.as_list(rows, ()))
        return export.as_list(_evaluated(self) if convert_tensors else self, ())

    def numpy(self) -> Any:
        """Return the entries as nested dicts of NumPy arrays."""
        return self.to_dict(convert_tensors="numpy")
