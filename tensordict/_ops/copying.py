"""Copying containers, and converting them to Python dicts and lists."""

from typing import Any, TypeVar

from tensordict._core.dispatch import Call, copy_arrays, map_arrays
from tensordict._core.node import Node
from tensordict._core.transform import unbind
from tensordict._entries.base import Entry, loaded
from tensordict._entries.non_tensor import NonTensor
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._typing import Array, Path
from tensordict.backend._registry import BY_TYPE, backend_of, host_backend
from tensordict.backend._transfer import convert

N = TypeVar("N", bound=Node)


class Export:
    """The options of one call of `to_dict` or `tolist`.

    Attributes:
        arrays: True converts arrays to lists, "numpy" to NumPy arrays, and False keeps them.
        lists: Whether a nested container becomes a list of its rows instead of a dict.
        nodes: Whether a row without batch dimensions becomes a dict or stays a container.
        retain_none: Whether to keep the keys whose value is None.
    """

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
                data[key] = self.array(entry, (*path, key))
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
        if isinstance(entry, Entry):
            return entry._exported(self, path)
        return self.array(entry, path) if self.arrays else entry

    def array(self, array: Array, path: Path) -> Any:
        try:
            if self.arrays == "numpy":
                return convert(array, host_backend())
            backend = backend_of(array)
            return backend.to_numpy(backend.detach([array])[0]).tolist()
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error


def _cloned_by_key(node: N, call: Call) -> N:
    result = map_arrays(node, call)
    result._clone_objects()
    return result


def cloned(node: N) -> N:
    """Return a container that has its own arrays and objects."""
    return node._holding.map(node, copy_arrays, _cloned_by_key)


def shallow_copy(node: N) -> N:
    """Return a container of the same arrays and objects."""
    return node._holding.map(node, lambda _, arrays: arrays, lambda own, _: own._shallow())


def evaluated(node: Node) -> Node:
    """Return a container in which the lazy arrays have been computed, all together."""
    if not any(backend.is_lazy for backend in node._backends()):
        return node
    return map_arrays(node, lambda b, arrays: b.evaluate(arrays) if b.is_lazy else arrays)


def is_on_disk(node: Node) -> bool:
    """Tell whether an entry has to be read from a file before it can be used."""
    for entry in node._contents():
        if type(entry) in BY_TYPE or not isinstance(entry, Entry):
            continue
        if not entry._is_in_memory or (isinstance(entry, Node) and is_on_disk(entry)):
            return True
    return False


def untyped(node: Node, retain_none: bool = False) -> Any:
    """Return a dense container as nested `TensorDict`s that share its leaves."""
    data = {k: untyped(v, retain_none) if isinstance(v, Node) else v for k, v in node._data.items()}
    if retain_none:
        for key in node._unset():
            data[key] = NonTensor.constant(None, node._shape)
    return node._plain(data, node._shape, node._names)
