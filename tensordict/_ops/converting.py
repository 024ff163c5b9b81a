"""Other structures as containers, and back."""

import dataclasses
from collections import namedtuple
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tensordict._core.node import Node, Public
from tensordict._core.resize import resize
from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import EntryError
from tensordict._keys import MAX_DEPTH, show, to_path, too_deep
from tensordict._ops.copying import CopyOps
from tensordict._plan.dims import to_shape
from tensordict._typing import NestedKey, Path
from tensordict.backend._registry import BY_TYPE, host_backend

_MAY_HAVE_FIELDS = (np.ndarray, np.void)


def _is_struct(value: Any) -> bool:
    return isinstance(value, _MAY_HAVE_FIELDS) and value.dtype.names is not None


def _items(value: Any) -> dict[Any, Any] | None:
    """Return a new dict of the parts of a value that becomes a container, or else None."""
    if isinstance(value, (Entry, type)):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple):
        # A structure sequence, such as torch.max gives, lists its fields for `match`.
        names = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)
        return dict(zip(names or map(str, range(len(value))), value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {name: value[name] for name in value.dtype.names} if _is_struct(value) else None


def _as_dicts(value: Any, path: Path) -> Any:
    items = _items(value)
    if items is None:
        return value
    if len(path) > MAX_DEPTH:
        raise too_deep(path)
    for key, inner in items.items():
        # Most values are arrays, and only NumPy's can have fields.
        if type(key) is not str or type(inner) not in BY_TYPE or _is_struct(inner):
            items[key] = _as_dicts(inner, path + to_path(key))
    return items


def _builder(cls: Any) -> Any:
    """Return the class whose `from_dict` serves a class method of `cls`."""
    return (cls._dense_class or cls) if hasattr(cls, "from_dict") else Public.dense


def _built(
    cls: Any,
    value: Any,
    *,
    auto_batch_size: bool | None = False,
    batch_dims: int | None = None,
    device: Any = None,
    batch_size: Iterable[int] | int | None = None,
    backend: str | None = None,
) -> Any:
    if auto_batch_size and batch_size is not None and not isinstance(value, Mapping):
        raise TypeError("Give batch_size or auto_batch_size=True, not both.")
    if _is_struct(value) and batch_size is None and not auto_batch_size and batch_dims is None:
        batch_size = value.shape
    return _builder(cls).from_dict(
        _as_dicts(value, ()),
        auto_batch_size=auto_batch_size or None,
        batch_size=batch_size,
        batch_dims=batch_dims,
        device=device,
        backend=backend,
    )


def _require(value: Any, fits: bool, kind: str) -> Any:
    if not fits:
        raise TypeError(f"Expected {kind}, got {type(value).__name__}. from_any takes any value.")
    return value


def _as_namedtuple(value: Any, cls: Any = None) -> Any:
    if not isinstance(value, Node):
        return value.content() if type(value) is NonTensor else value
    items = {key: _as_namedtuple(entry) for key, entry in value._data.items()}
    return (cls or namedtuple("GenericDict", items))(**items)


def _as_struct(node: Node, shape: tuple[int, ...], path: Path) -> Any:
    columns = {}
    for key, entry in node._data.items():
        if isinstance(entry, Node):
            entry = _as_struct(entry, shape, (*path, key))
        elif type(entry) is NonTensor:
            items = entry.flat()
            # A fixed-width string drops the NUL characters at its end.
            is_text = all(type(item) is str and not item.endswith("\0") for item in items)
            column = np.fromiter(items, object, len(items))
            entry = (column.astype(str) if is_text else column).reshape(entry._shape)
        elif isinstance(entry, Entry):
            raise EntryError(
                f"A structured array needs one shape for each row, which {show((*path, key))} "
                "lacks. Pad it, or exclude it."
            )
        columns[key] = entry
    result = np.zeros(shape, [(k, x.dtype, x.shape[len(shape) :]) for k, x in columns.items()])
    for name, column in zip(result.dtype.names or (), columns.values()):
        result[name] = column
    return result


class ConvertOps(CopyOps):
    """Conversion from and to tuples, dataclasses, lists and structured arrays."""

    @classmethod
    def from_any(cls, obj: Any, **options: Any) -> Any:
        """Convert nested mappings, tuples, named tuples, dataclasses and structured arrays.

        The items of a plain tuple get the keys "0", "1" and so on. A list becomes an array or a
        `NonTensorStack`, and any other value is returned as it is.

        Args:
            obj: The value.
            **options: `auto_batch_size`, `batch_dims`, `batch_size`, `device` and `backend`, as
                for `from_dict`.

        Example:
            >>> TensorDict.from_any({"pair": (np.zeros(2), "x")}).to_dict()
            {'pair': {'0': array([0., 0.]), '1': 'x'}}
        """
        if _items(obj) is not None:
            return _built(cls, obj, **options)
        return (
            _built(Public.dense, {"item": obj}, **options).get("item") if type(obj) is list else obj
        )

    @classmethod
    def from_tuple(cls, obj: tuple[Any, ...], **options: Any) -> Any:
        """Convert a tuple, with the keys "0", "1" and so on. See `from_any`."""
        return _built(cls, tuple(_require(obj, isinstance(obj, tuple), "a tuple")), **options)

    @classmethod
    def from_namedtuple(cls, named_tuple: Any, **options: Any) -> Any:
        """Convert a named tuple. See `from_any`."""
        fits = isinstance(named_tuple, tuple) and hasattr(named_tuple, "__match_args__")
        return _built(cls, _require(named_tuple, fits, "a named tuple"), **options)

    @classmethod
    def from_struct_array(cls, struct_array: Any, **options: Any) -> Any:
        """Convert a structured array, sharing its memory where possible. See `from_any`."""
        fits = _is_struct(struct_array)
        return _built(cls, _require(struct_array, fits, "a structured array"), **options)

    @classmethod
    def from_dataclass(
        cls, dataclass: Any, *, dest_cls: Any = None, as_tensorclass: bool = False, **options: Any
    ) -> Any:
        """Convert a dataclass instance. See `from_any`.

        With `as_tensorclass` or `dest_cls`, this is the function `tensordict.from_dataclass`.
        """
        if as_tensorclass or dest_cls is not None:
            return Public.from_dataclass(dataclass, dest_cls=dest_cls, **options)
        fits = dataclasses.is_dataclass(dataclass) and not isinstance(dataclass, type)
        _require(dataclass, fits, "a dataclass instance")
        if isinstance(dataclass, Node):
            dataclass = dict(dataclass._dense()._data)
        return _built(cls, dataclass, **options)

    @classmethod
    def from_list(
        cls,
        input: Iterable[Any],
        *,
        auto_batch_size: bool | None = None,
        batch_size: Iterable[int] | int | None = None,
        device: Any = None,
        batch_dims: int | None = None,
        names: Iterable[str | None] | None = None,
        lazy: bool | None = None,
        backend: str | None = None,
    ) -> Any:
        """Stack dicts or containers along a new first dimension.

        `lazy` chooses between `lazy_stack` and `stack`, and by default `maybe_dense_stack` does.
        The other arguments describe the result, as for `from_dict`.
        """
        this = _builder(cls)
        items, shape = list(input), to_shape(batch_size)
        if shape[:1] not in ((), (len(items),)):
            raise ValueError(f"Got {len(items)} items for batch size {list(shape)}.")
        options = {
            "auto_batch_size": auto_batch_size,
            "batch_size": shape[1:] if shape else None,
            "batch_dims": None if batch_dims is None else max(batch_dims - 1, 0),
        }
        rows = [
            x if isinstance(x, Node) else this.from_dict(x, **options, backend=backend)
            for x in items
        ]
        join = this.maybe_dense_stack if lazy is None else this.lazy_stack if lazy else this.stack
        result = join(rows) if rows else this.from_dict({}, batch_size=shape or (0,))
        result = result.to(device) if backend is None else result.to_backend(backend, device)
        if shape:
            resize(result, shape)
        if names is not None:
            result.names = names
        return result

    @classmethod
    def fromkeys(cls, keys: Iterable[NestedKey], value: Any = 0) -> Any:
        """Return a container without batch dimensions that has `value` at each key."""
        return _builder(cls).from_dict(dict.fromkeys(keys, value))

    def from_dict_instance(self, input_dict: Mapping[Any, Any], **options: Any) -> Any:
        """Like `from_dict`, but nested dicts take the classes of this container's nested ones."""
        dense: Any = Public.dense
        return _retyped(dense.from_dict(input_dict, **options), self)

    def to_namedtuple(self, dest_cls: Any = None) -> Any:
        """Return the entries as nested named tuples. `dest_cls` is the class of the outermost."""
        return _as_namedtuple(self._dense(), dest_cls)

    def to_struct_array(self) -> Any:
        """Copy the entries into a NumPy structured array with the shape of the batch."""
        this: Any = self._dense()
        return _as_struct(this.to_backend(host_backend().name), self._shape, ())


def _retyped(node: Any, model: Node) -> Any:
    for key, entry in node._data.items():
        if isinstance(entry, Node) and isinstance(model._data.get(key), Node):
            node._data[key] = _retyped(entry, model._data[key])
    cls: Any = type(model._derive({}, (), None))
    return cls.from_tensordict(node) if cls._is_record else node
