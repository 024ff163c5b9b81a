"""Methods that describe a container without reading its values."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tensordict._core.node import Node
from tensordict._core.schema import describe
from tensordict._entries.base import Entry, full_shape, holds_objects
from tensordict._keys import to_key, to_path
from tensordict._ops.display import describe_fields, settings
from tensordict._ops.notebook import (
    MOST_ROWS,
    STYLE,
    escaped,
    facts_of,
    in_units,
    key_paths,
    table_row,
    table_rows,
)
from tensordict._options import PRINT_OPTIONS
from tensordict._plan.dims import numel
from tensordict._typing import Array, NestedKey, Shape
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import FLOAT, itemsize, kind_of
from tensordict.backend._registry import BY_TYPE, backend_of, host_backend

if TYPE_CHECKING:
    from tensordict._containers.dense import TensorDict
    from tensordict._records.public import TensorAttrs
else:  # So that `typing.get_type_hints` can resolve the annotations.
    TensorDict = TensorAttrs = Node

_ATTRIBUTES = ("device", "dtype", "shape")


def _attribute(array: Any, name: str) -> Any:
    return backend_of(array).current_device(array) if name == "device" else getattr(array, name)


def _addresses(node: Node, storage: bool) -> dict[str, Any]:
    if node._members is not None:
        return {str(place): _addresses(m, storage) for place, m in enumerate(node._members)}
    found: dict[str, Any] = {}
    for key, entry in node._data.items():
        if isinstance(entry, Node):
            found[key] = _addresses(entry, storage)
        elif not holds_objects(entry):
            (array,) = node._plain({key: entry}, ())._arrays([])
            found[key] = np.array(backend_of(array).address(array, storage), np.int64)
    return found


def _is_contiguous(node: Node) -> bool:
    if node._members is not None:
        return False
    for entry in node._data.values():
        backend = BY_TYPE.get(type(entry))
        if backend is not None:
            is_contiguous = backend.is_contiguous(entry)
        elif isinstance(entry, Node):
            is_contiguous = _is_contiguous(entry)
        else:
            arrays = entry._arrays([]) if isinstance(entry, Entry) else [entry]
            is_contiguous = all(backend_of(x).is_contiguous(x) for x in arrays)
        if not is_contiguous:
            return False
    return True


class InspectionMethods(Node):
    """The methods that describe a container without reading the values of its arrays."""

    if TYPE_CHECKING:  # `typing.get_type_hints` could not resolve these names.
        _attrs_class: ClassVar[type[TensorAttrs]]
        """`TensorAttrs`. Its module is in a higher layer, and sets this attribute."""

    # Section: Describing.

    def __repr__(self) -> str:
        head = f"{type(self).__name__}({', '.join(settings(self))}, fields="
        return f"{head}{describe_fields(self, len(self._held_backends()) > 1, 0, len(head))})"

    def _repr_html_(self) -> str | None:
        # The text form of non-tensor data shows the values, and it has no keys.
        if self._is_non_tensor or not PRINT_OPTIONS["html"]:
            return None
        details = ", ".join(filter(None, [*settings(self), in_units(facts_of(self).size)]))
        title = f"<b>{escaped(type(self).__name__)}</b> {escaped(details)}"
        heads = table_row("div", ["key", "shape", "dtype", "device", "bytes"], "td-row td-note")
        # The last two classes keep MathJax from reading a dollar sign in a key as a formula.
        return (
            f'{STYLE}<div class="tensordict tex2jax_ignore mathjax_ignore"><details open>'
            f"<summary>{title}</summary>{heads}{table_rows(self, MOST_ROWS)}</details></div>"
        )

    def _ipython_key_completions_(self) -> list[NestedKey]:
        return [to_key(path) for path in key_paths(self, ())]

    def _counted(self, duplicates: bool) -> list[tuple[Array, int]]:
        """Return each array with its number of elements.

        An entry on disk is not read. A small array of the same dtype represents it.
        """
        found = []
        for _, holder, key in self._locate((), batched=False):
            if not holder._is_in_memory:
                (buffer,) = describe(holder).buffers
                found.append((id(holder), holder._models([])[0], numel(buffer.shape)))
            else:
                array = holder._data[key]
                found.append((id(array), array, numel(tuple(array.shape))))
        if not duplicates:
            found = list({row[0]: row for row in found}.values())
        return [(array, count) for _, array, count in found]

    def param_count(self, *, count_duplicates: bool = True) -> int:
        """Return the total number of elements in all the arrays.

        An array that is stored under several keys is counted once for each key. Pass
        `count_duplicates=False` to count it only once.

        Example:
            >>> TensorDict(weight=np.zeros((3, 4)), bias=np.zeros(3)).param_count()
            15
        """
        return sum([count for _, count in self._counted(count_duplicates)])

    def bytes(self, *, count_duplicates: bool = True) -> int:
        """Return the total size in bytes of all the arrays, including their gradients.

        An array that is stored under several keys is counted once for each key. Pass
        `count_duplicates=False` to count it only once.
        """
        arrays = self._counted(count_duplicates)
        arrays += [(grad, n) for x, n in arrays if (grad := backend_of(x).grad(x)) is not None]
        return sum(
            [n * (getattr(x.dtype, "itemsize", 0) or itemsize(dtype_of(x))) for x, n in arrays]
        )

    @property
    def depth(self) -> int:
        """The number of levels of nesting above the deepest array or non-tensor entry.

        The depth is 0 for `TensorDict(a=x)`, and 1 for `TensorDict(a={"b": x})`.
        """
        holders = [
            path
            for path, node in self._tree()
            if any(not isinstance(entry, Node) for entry in node._data.values())
        ]
        return max([len(path) for path in holders], default=0)

    def get_item_shape(self, key: NestedKey) -> Shape:
        """Return the shape of the entry at `key`.

        In a lazy stack, a dimension in which the members differ is reported as -1.
        """
        path = to_path(key)
        return self._home().size_type(full_shape(self._holder(path)._data[path[-1]]))

    def is_non_tensor(self, key: NestedKey) -> bool:
        """Return True if the entry at `key` is non-tensor data, such as strings."""
        path = to_path(key)
        cls = self._holder(path)._class_of(self._find(path))
        return issubclass(cls, Node) and cls._is_non_tensor

    def is_floating_point(self) -> bool:
        """Return True if every array has a real floating-point dtype."""
        return all(kind_of(dtype_of(array)) == FLOAT for array in self._models([]))

    def is_contiguous(self) -> bool:
        """Return True if every array is in row-major order, and no container is a lazy stack."""
        return _is_contiguous(self)

    def _is_on(self, kind: str) -> bool:
        return self._device is not None and self._device.name.partition(":")[0] == kind

    @property
    def is_cpu(self) -> bool:
        """Whether the container's `device` is the CPU. This is False if `device` is None."""
        return self._is_on("cpu")

    @property
    def is_cuda(self) -> bool:
        """Whether the container's `device` is a CUDA device. This is False if `device` is None."""
        return self._is_on("cuda")

    @property
    def is_meta(self) -> bool:
        """Whether the container's `device` is torch's meta device."""
        return self._is_on("meta")

    def data_ptr(self, *, storage: bool = False) -> "TensorDict":
        """Return a `TensorDict` that holds the memory address of each array.

        For a lazy stack, the result has a nested container for each member, under the keys "0", "1"
        and so on. If all the arrays belong to one backend with mutable arrays, the addresses are
        integer arrays of that backend. Otherwise they are NumPy arrays.

        Args:
            storage: Return the address of the whole buffer that an array is a view of, instead of
                the address of the array's first element.
        """
        backend = self._home() if self._home().mutable else host_backend()
        return self._plain_class(_addresses(self, storage), backend=backend.name)

    def attrs(self, *, fields: Iterable[str] = _ATTRIBUTES) -> "TensorDict":
        """Return a `TensorDict` with the device, dtype and shape of each array.

        Each entry of the result is a `TensorAttrs`. Pass the result to the `to` method of another
        container to give its arrays the same devices and dtypes, key by key.

        Args:
            fields: The attributes to record, out of "device", "dtype" and "shape".

        Example:
            >>> attrs = TensorDict(x=np.zeros(2, np.float16)).attrs()
            >>> TensorDict(x=np.ones(2)).to(attrs)["x"].dtype
            dtype('float16')
        """
        wanted = [fields] if isinstance(fields, str) else list(fields)
        if not set(wanted) <= set(_ATTRIBUTES):
            raise ValueError(f"fields must be among {_ATTRIBUTES}, got {wanted}.")
        return self._plain_class(
            {
                path: self._attrs_class(
                    **{f"tgt_{n}": _attribute(holder._data[key], n) for n in wanted}
                )
                for path, holder, key in self._dense()._locate((), batched=False)
            }
        )
