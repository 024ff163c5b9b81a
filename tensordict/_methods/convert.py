"""Copies, Python forms, backends, devices and dtypes."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from operator import is_not
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, SupportsIndex, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from tensordict._core.dispatch import dispatch, map_elements, paths_of, run
from tensordict._core.node import Node
from tensordict._core.pickling import _rebuild, as_memory, pickles_as_usual, state_of
from tensordict._core.placement import move, placed
from tensordict._core.resize import resize
from tensordict._core.sharding import sharded, sharding_backend
from tensordict._entries.columns import columns_of, length_of
from tensordict._errors import BackendError
from tensordict._ops.blocks import reversible
from tensordict._ops.casting import (
    CastFilter,
    cast,
    default_place,
    is_attrs,
    like_attrs,
    moved,
    moved_back,
    place_of,
    placed_anew,
    read_arguments,
)
from tensordict._ops.converting import (
    as_namedtuple,
    as_struct,
    builder,
    built,
    is_struct,
    items_of,
    require,
    retyped,
)
from tensordict._ops.copying import Export, cloned, evaluated, is_on_disk, shallow_copy, untyped
from tensordict._ops.layout import in_format, pinned, row_major
from tensordict._ops.linked_list import LinkedRows
from tensordict._plan.dims import to_shape
from tensordict._typing import MISSING, NestedKey
from tensordict.backend._casts import dtype_of, one_of_each_dtype, to_dtype
from tensordict.backend._devices import Device, to_device
from tensordict.backend._registry import (
    backend_of,
    get_backend,
    host_backend,
)

if TYPE_CHECKING:
    from tensordict._containers.dense import TensorDict
    from tensordict._containers.lazy import LazyStackedTensorDict
else:  # So that `typing.get_type_hints` can resolve the annotations.
    TensorDict = LazyStackedTensorDict = Node

T = TypeVar("T")

_TENSOR_TYPES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
}


class ConversionMethods(Node):
    """The methods that copy a container, or convert it to another form, device or dtype."""

    _record_from_dataclass: ClassVar[Callable[..., Any]]
    """`tensordict.from_dataclass`. Its module is in a higher layer, and sets this attribute."""

    # Section: Copies.

    def clone(self, recurse: bool = True) -> Self:
        """Return an unlocked copy of the container, with its own arrays and non-tensor objects.

        Args:
            recurse: Pass False to share the arrays and objects with the original, as `copy` does.

        Example:
            >>> td = TensorDict(x=np.zeros(2), batch_size=[2])
            >>> other = td.clone()
            >>> other["x"] += 1
            >>> td["x"]
            array([0., 0.])
        """
        return cloned(self) if recurse else shallow_copy(self)

    @overload
    def contiguous(  # type: ignore[misc]
        self: "LazyStackedTensorDict", *, canonical: bool = False, inplace: bool = False
    ) -> "TensorDict": ...
    @overload
    def contiguous(self, *, canonical: bool = False, inplace: bool = False) -> Self: ...
    def contiguous(self, *, canonical: bool = False, inplace: bool = False) -> Any:
        """Return a container whose arrays are contiguous in memory, in row-major order.

        An array is copied only if necessary. A lazy stack becomes a container of stacked arrays, so
        its members must have the same keys and shapes.

        Args:
            canonical: Also require row-major strides for dimensions of size 1, whose strides are
                otherwise ignored.
            inplace: Replace the entries of this container, and return `self`.
        """
        dense = self._dense()
        old = dense._arrays([])
        new = dispatch(row_major, old, canonical)
        # If the arrays were read from a store, the non-tensor entries must be copied out too.
        is_copy = (dense is not self and is_on_disk(self)) or any(map(is_not, new, old))
        result = dense._mapped(iter(new), False) if is_copy else dense._shallow()
        return self._become(result) if inplace else result

    def to_tensordict(self, *, retain_none: bool | None = None) -> "TensorDict":
        """Return a copy in which this container and all nested containers are `TensorDict`s.

        Use this to convert a typed record or a lazy stack, or to read a file into memory. The
        arrays are copied.

        Args:
            retain_none: If a field of a typed record is None, store it as a non-tensor entry. By
                default such a field is left out.
        """
        # A subclass's `clone` may create new parameters, which would stop gradients from flowing.
        result: TensorDict = untyped(ConversionMethods.clone(self._dense()), bool(retain_none))
        return result

    def as_tensor(self) -> Self:
        """Return a shallow copy, which is locked if this container is locked.

        The arrays are not converted. This method exists for compatibility with PyTorch's
        tensordict.
        """
        return self._shallow()._locked_like(self)

    def clear_refs_for_compile_(self) -> Self:
        """Discard the undo step that a `with` block on this container would run. Return `self`.

        Methods such as `reshape` attach this step to their result, together with a weak reference
        to the original container. It is discarded in the nested containers too.
        """
        for _, node in self._tree():
            node._on_exit = None
        return self

    def copy(self) -> Self:
        """Return an unlocked shallow copy, which shares its arrays with the original.

        Nested containers are copied too, so adding or removing keys at any depth does not affect
        the original. To copy the arrays as well, use `clone`.

        Example:
            >>> td = TensorDict(x=np.zeros(2))
            >>> td.copy()["x"] is td["x"]
            True
        """
        return shallow_copy(self)

    def __copy__(self) -> Self:
        return shallow_copy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (state_of(self),)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        if int(protocol) < 4 or not pickles_as_usual(self):  # torch.save uses protocol 2.
            return self.__reduce__()
        return _rebuild, (state_of(self, as_memory),)

    def to_dict(
        self,
        *,
        retain_none: bool = True,
        convert_tensors: bool | str = False,
        tolist_first: bool = False,
    ) -> dict[str, Any]:
        """Return the entries as nested dicts. Non-tensor data becomes ordinary Python values.

        Args:
            retain_none: Keep the entries whose value is None. With False, they are left out.
            convert_tensors: Pass True to convert the arrays to lists, or "numpy" to convert them to
                NumPy arrays. By default the arrays are returned as they are.
            tolist_first: Convert each nested container to a list with one dict for each row, as
                `tolist` does.

        Example:
            >>> TensorDict(a={"b": np.arange(2)}, c="x").to_dict(convert_tensors=True)
            {'a': {'b': [0, 1]}, 'c': 'x'}
        """
        node = evaluated(self) if convert_tensors else self
        return Export(convert_tensors, tolist_first, retain_none).as_dict(node, ())

    def tolist(
        self,
        *,
        convert_nodes: bool = True,
        convert_tensors: bool | str = False,
        tolist_first: bool = False,
        as_linked_list: bool = False,
    ) -> Any:
        """Return a list with one dict for each row.

        With several batch dimensions, the result is a list of lists. With no batch dimensions, it
        is a single dict.

        Args:
            convert_nodes: Pass False to get a container for each row instead of a dict.
            convert_tensors: Pass True to convert the arrays to lists and numbers, or "numpy" to
                convert them to NumPy arrays.
            tolist_first: Also convert nested containers to lists, if they have batch dimensions of
                their own.
            as_linked_list: Return a list that is linked to this container, so that assigning to an
                item writes that row.

        Example:
            >>> td = TensorDict(x=np.arange(2), tag=["a", "b"], batch_size=[2])
            >>> td.tolist(convert_tensors=True)
            [{'x': 0, 'tag': 'a'}, {'x': 1, 'tag': 'b'}]
        """
        if not convert_nodes and (convert_tensors or tolist_first):
            raise TypeError("convert_tensors and tolist_first need convert_nodes=True.")
        export = Export(convert_tensors, tolist_first)
        export.nodes = convert_nodes
        if as_linked_list and self._shape:
            return LinkedRows(self, (), lambda rows: export.as_list(rows, ()))
        return export.as_list(evaluated(self) if convert_tensors else self, ())

    def numpy(self) -> dict[str, Any]:
        """Return the entries as nested dicts of NumPy arrays.

        To get a container of NumPy arrays instead of a dict, use `to_backend("numpy")`.
        """
        return self.to_dict(convert_tensors="numpy")

    # Section: Python structures.

    @overload
    @classmethod
    def from_any(cls, obj: Mapping[Any, Any] | tuple[Any, ...], **options: Any) -> Self: ...
    @overload
    @classmethod
    def from_any(cls, obj: object, **options: Any) -> Any: ...
    @classmethod
    def from_any(cls, obj: Any, **options: Any) -> Any:
        """Convert a nested Python structure to a container.

        The structure can be made of mappings, tuples, named tuples, dataclass instances, NumPy
        structured arrays, HDF5 groups, and tables such as a pandas `DataFrame`. The items of an
        ordinary tuple get the keys "0", "1" and so on.

        Some values do not become containers. A list or a single column becomes an array, a
        `NestedTensor` or a `NonTensorStack`. Any other value is returned unchanged.

        Args:
            obj: The value to convert.
            **options: `auto_batch_size`, `batch_dims`, `batch_size`, `device` and `backend`. See
                `TensorDict.from_dict`.

        Example:
            >>> TensorDict.from_any({"pair": (np.zeros(2), "x")}).to_dict()
            {'pair': {'0': array([0., 0.]), '1': 'x'}}
        """
        is_foreign = length_of(obj) is not None
        if items_of(obj) is not None or (is_foreign and columns_of(obj) is not None):
            return built(cls, obj, **options)
        if is_foreign or type(obj) is list:
            return built(Node._plain_class, {"item": obj}, **options).get("item")
        return obj

    @classmethod
    def from_tuple(cls, obj: tuple[Any, ...], **options: Any) -> Self:
        """Convert a tuple to a container with the keys "0", "1" and so on.

        See `from_any` for the options.
        """
        result: Self = built(cls, tuple(require(obj, isinstance(obj, tuple), "a tuple")), **options)
        return result

    @classmethod
    def from_namedtuple(cls, named_tuple: Any, **options: Any) -> Self:
        """Convert a named tuple to a container with a key for each field.

        See `from_any` for the options.
        """
        fits = isinstance(named_tuple, tuple) and hasattr(named_tuple, "__match_args__")
        result: Self = built(cls, require(named_tuple, fits, "a named tuple"), **options)
        return result

    @classmethod
    def from_struct_array(cls, struct_array: Any, **options: Any) -> Self:
        """Convert a NumPy structured array to a container with a key for each field.

        The entries share memory with the array where possible. By default the batch size is the
        shape of the array. See `from_any` for the options.
        """
        fits = is_struct(struct_array)
        result: Self = built(cls, require(struct_array, fits, "a structured array"), **options)
        return result

    @overload
    @classmethod
    def from_dataclass(
        cls,
        dataclass: Any,
        *,
        dest_cls: None = None,
        as_tensorclass: Literal[False] = False,
        **options: Any,
    ) -> Self: ...
    @overload
    @classmethod
    def from_dataclass(
        cls,
        dataclass: Any,
        *,
        dest_cls: Callable[..., T],
        as_tensorclass: bool = False,
        **options: Any,
    ) -> T: ...
    @overload
    @classmethod
    def from_dataclass(
        cls, dataclass: Any, *, dest_cls: Any = None, as_tensorclass: bool = False, **options: Any
    ) -> Any: ...
    @classmethod
    def from_dataclass(
        cls, dataclass: Any, *, dest_cls: Any = None, as_tensorclass: bool = False, **options: Any
    ) -> Any:
        """Convert a dataclass instance to a container with a key for each field.

        Args:
            dataclass: The instance to convert.
            dest_cls: A typed record class. The result is then an instance of that class.
            as_tensorclass: Return a typed record, whose class is made from the dataclass. With this
                option or `dest_cls`, the method calls `tensordict.from_dataclass`.
            **options: See `from_any`.
        """
        if as_tensorclass or dest_cls is not None:
            return ConversionMethods._record_from_dataclass(dataclass, dest_cls=dest_cls, **options)
        fits = dataclasses.is_dataclass(dataclass) and not isinstance(dataclass, type)
        require(dataclass, fits, "a dataclass instance")
        if isinstance(dataclass, Node):
            dataclass = dict(dataclass._dense()._data)
        return built(cls, dataclass, **options)

    @overload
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
        lazy: Literal[True],
        backend: str | None = None,
    ) -> "LazyStackedTensorDict": ...
    @overload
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
    ) -> Self: ...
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
        """Stack dicts or containers along a new first batch dimension.

        Args:
            input: The dicts or containers, one for each row.
            auto_batch_size: Infer further batch dimensions from the arrays in the dicts.
            batch_size: The batch size of the result. It must start with the number of items.
            device: The device of the result.
            batch_dims: Infer the batch size from the arrays, with at most this many dimensions.
            names: The names of the batch dimensions.
            lazy: True returns a lazy stack, and False stacks the arrays. By default the arrays are
                stacked if the keys and shapes allow it, and otherwise you get a lazy stack.
            backend: The backend of the result.

        Example:
            >>> rows = [{"x": np.zeros(3)}, {"x": np.ones(3)}]
            >>> TensorDict.from_list(rows)["x"].shape
            (2, 3)
        """
        this = builder(cls)
        items, shape = list(input), to_shape(batch_size)
        if shape[:1] not in ((), (len(items),)):
            raise ValueError(
                f"Got {len(items)} items for batch size {list(shape)}. "
                "The batch size must start with the number of items."
            )
        options = {
            "auto_batch_size": auto_batch_size,
            "batch_size": shape[1:] if shape else None,
            "batch_dims": None if batch_dims is None else max(batch_dims - 1, 0),
        }
        rows = [
            x if isinstance(x, Node) else this.from_dict(x, **options, backend=backend)
            for x in items
        ]
        if lazy is None:
            join = this.maybe_dense_stack
        elif lazy:
            join = this.lazy_stack
        else:
            join = this.stack
        result = join(rows) if rows else this.from_dict({}, batch_size=shape or (0,))
        result = result.to(device) if backend is None else result.to_backend(backend, device)
        if shape:
            resize(result, shape)
        if names is not None:
            result.names = names
        return result

    @classmethod
    def fromkeys(cls, keys: Iterable[NestedKey], value: Any = 0) -> Self:
        """Return a container with `value` at each of `keys`, and no batch dimensions."""
        result: Self = builder(cls).from_dict(dict.fromkeys(keys, value))
        return result

    def from_dict_instance(self, input_dict: Mapping[Any, Any], **options: Any) -> Self:
        """Build a container from nested dicts, using this container as a template for classes.

        Where this container or one of its nested containers is a typed record, the matching dict
        becomes a record of the same class. See `TensorDict.from_dict` for the options.
        """
        result: Self = retyped(self._plain_class.from_dict(input_dict, **options), self)
        return result

    @overload
    def to_namedtuple(self, dest_cls: None = None) -> Any: ...
    @overload
    def to_namedtuple(self, dest_cls: Callable[..., T]) -> T: ...
    def to_namedtuple(self, dest_cls: Any = None) -> Any:
        """Return the entries as nested named tuples.

        Args:
            dest_cls: The class of the outermost named tuple. By default a new class is created.
        """
        return as_namedtuple(self._dense(), dest_cls)

    def to_struct_array(self) -> "NDArray[np.void]":
        """Copy the entries into a NumPy structured array whose shape is the batch size."""
        this: Any = self._dense()
        result: NDArray[np.void] = as_struct(this.to_backend(host_backend().name), self._shape, ())
        return result

    # Section: Backends and devices.

    _cast_filter: ClassVar[CastFilter | None] = None

    @property
    def backend(self) -> str | None:
        """The name of the library that the arrays belong to, such as "numpy", "torch" or "jax".

        This is None if the container mixes backends, or has no arrays and was given no backend.
        """
        backends = self._held_backends()
        return backends[0].name if len(backends) == 1 else None

    @property
    def xp(self) -> Any:
        """The array API namespace of the container's arrays.

        Use its functions on the entries to write code that runs on any backend. If the container
        mixes backends, reading this property raises an error.

        Example:
            >>> td = TensorDict(x=np.zeros(2), batch_size=[2])
            >>> td.xp.exp(td["x"])
            array([1., 1.])
        """
        backends = self._backends()
        if len(backends) > 1:
            raise BackendError(
                f"The container mixes the backends {[b.name for b in backends]}, so it has no "
                "single array namespace. Convert it to one backend with to_backend."
            )
        return self._home().xp

    @property
    def device(self) -> Any:
        """The device that every entry is moved to when you set it, or None.

        The device is None unless you gave one to the constructor or to `to`, even if all the arrays
        are on the same device. With None, each array stays where it is. See also `auto_device_`.
        """
        return None if self._device is None else self._device.on(self._home())

    @property
    def dtype(self) -> Any:
        """The dtype that all the arrays share, or None if they differ or there are no arrays."""
        arrays = self._models([])
        names = map(dtype_of, one_of_each_dtype(arrays))
        first = next(names, None)
        return arrays[0].dtype if first is not None and all(n == first for n in names) else None

    def to(
        self,
        *args: Any,
        device: Any = None,
        dtype: Any = None,
        non_blocking: bool | None = None,
        tensor: Any = None,
        other: Any = None,
        batch_size: Any = None,
        cast_filter: CastFilter | None = MISSING,
        memory_format: Any = None,
        non_blocking_pin: bool = False,
        num_threads: int | None = None,
        inplace: bool = False,
    ) -> Self:
        """Return a container whose arrays are on another device, have another dtype, or both.

        If nothing has to change, the result can be `self`. NumPy arrays become CuPy arrays when
        they move to a CUDA device, and CuPy arrays become NumPy arrays when they move to the CPU. A
        cast raises an error if an integer does not fit in the new integer dtype.

        Args:
            *args: Any of the following, which are recognised by their type. A device, a dtype, a
                bool for `non_blocking`, an array or a container to match, or the result of `attrs`.
            device: A device object, a name such as "cuda:0", or the number of a CUDA device. You
                can also pass a JAX sharding, which is applied to the batch dimensions. The `device`
                of a sharded result is None.
            dtype: A dtype of any backend, or a name such as "bfloat16".
            non_blocking: True allows the call to return before the copies have finished, and False
                waits for them. By default the call returns early only where the result is safe to
                use immediately.
            tensor: An array whose device and dtype to use.
            other: A container whose `device` and `dtype` to use, unless they are None.
            batch_size: The batch size of the result. If you pass no other argument, the batch size
                of this container itself is changed.
            cast_filter: A function `cast_filter(key_tuple, array)` that returns True for the arrays
                to cast. By default all arrays are cast, unless the container is a typed record with
                its own filter. Pass None to cast all arrays in that case too.
            memory_format: A torch memory format, or a name such as "channels_last". It applies to
                the arrays that have the number of dimensions that the format requires, on backends
                that expose their memory layout.
            non_blocking_pin: Call `pin_memory` before moving the arrays to the device.
            num_threads: The number of threads that `non_blocking_pin` uses.
            inplace: Replace the entries of this container, and return `self`.

        Example:
            >>> td = TensorDict(x=np.zeros(2), label=np.array([0, 1]))
            >>> td.to("float16")["x"].dtype
            dtype('float16')
            >>> td.to("float16", cast_filter=lambda key, array: key != ("label",))["label"]
            array([0, 1])
        """
        named = {"device": device, "dtype": dtype, "non_blocking": non_blocking, "other": other}
        given = read_arguments(args if tensor is None else (*args, tensor), named)
        result, own = self, self._device
        spreader, dtype, other = sharding_backend(given["device"]), given["dtype"], given["other"]
        target = None if spreader else to_device(given["device"])
        if other is not None and is_attrs(other):
            result, other = like_attrs(result, other, given["non_blocking"]), None
        if other is not None:
            target, dtype = target or other._device, other.dtype if dtype is None else dtype
        if dtype is not None:
            chosen = type(self)._cast_filter if cast_filter is MISSING else cast_filter
            result = cast(result, to_dtype(dtype), chosen)
        if spreader is not None:
            result = sharded(result, spreader, given["device"])
            if given["non_blocking"] is False:
                spreader.wait_for(result._models([]))
        elif target is not None and not (own and own.is_like(target, self._home())):
            result = result.pin_memory(num_threads) if non_blocking_pin else result
            # Reordering the memory reads the copies, so they must have arrived.
            is_read_next = memory_format is not None and given["non_blocking"]
            result = moved(result, target, None if is_read_next else given["non_blocking"])
        if memory_format is not None:
            arrays = run(in_format, paths_of(result), result._arrays([]), memory_format)
            result = placed(result, arrays, None, None)
        if batch_size is not None:
            resize(result, to_shape(batch_size))
        if result is not self:
            result = self._become(result) if inplace else result._locked_like(self)
        return reversible(self, result, moved_back)

    def auto_device_(self) -> Self:
        """Set `device` to the device that all the arrays are on, and return `self`.

        If the arrays are on different devices, `device` becomes None.
        """
        places = [place_of(array) or default_place(array) for array in self._models([])]
        names = {place and place.name for place in places}
        return self._set_device(places[0] if len(names) == 1 else None)

    def clear_device_(self) -> Self:
        """Set `device` to None, and return `self`. No array is moved."""
        return self._set_device(None)

    def _set_device(self, device: Device | None) -> Self:
        for _, node in self._tree():
            node._device = device
        return self

    def record_stream(self, stream: Any) -> Self:
        """Call `torch.Tensor.record_stream(stream)` on every tensor, and return `self`."""
        for array in self._arrays([]):
            backend_of(array).record_stream(array, stream)
        return self

    def cpu(self, **options: Any) -> Self:
        """Return the container on the CPU. This is the same as `to("cpu", **options)`."""
        return self.to("cpu", **options)

    def cuda(self, device: int | None = None, **options: Any) -> Self:
        """Return the container on a CUDA device. See `to` for the options.

        `device` is the number of the GPU. Without it, this is the same as `to("cuda")`.
        """
        return self.to("cuda" if device is None else device, **options)

    def pin_memory(self, num_threads: int | None = None, inplace: bool = False) -> Self:
        """Return the container in page-locked memory, from which copies to a GPU are faster.

        Args:
            num_threads: The number of threads that copy the arrays. By default the calling thread
                copies them all.
            inplace: Replace the entries of this container, and return `self`.
        """
        result = map_elements(self, lambda backend, arrays: pinned(backend, arrays, num_threads))
        return self._become(result) if inplace else result._locked_like(self)

    def to_backend(self, backend: str, device: Any = None, copy: bool | None = None) -> Self:
        """Return a container whose arrays are converted to another array library.

        Arrays that you set in the result later are converted too. The conversion keeps values and
        dtypes, and raises an error if it cannot. The exception is JAX without `jax_enable_x64`,
        where 64-bit arrays become 32-bit arrays if their values fit.

        Args:
            backend: A name such as "numpy", "torch", "jax" or "cupy".
            device: The device of the result. By default each array stays on its device, if the new
                backend supports that device.
            copy: True always copies. With False, a conversion that needs a copy raises an error. By
                default the result shares memory with the original where both arrays are writable,
                as between NumPy and torch on the CPU, and is otherwise a copy.

        Example:
            >>> TensorDict(x=[1, 2]).to_backend("numpy")["x"]
            array([1, 2])
        """
        target = get_backend(backend)
        if target.is_sharding(device):
            if copy is False:
                raise BackendError(
                    "Sharding needs a copy, so copy=False is not allowed. Omit copy."
                )
            result = sharded(self, target, device)
            return result.to_backend(backend, copy=copy)._locked_like(self)
        place = to_device(device)
        if place is not None:
            place.on(target)
        call = partial(move, target=target, device=place, copy=copy)
        return placed_anew(self, call, target, place)._locked_like(self)

    # Section: Dtypes.

    def type(self, dst_type: Any, *, cast_filter: Any = MISSING) -> Self:
        """Cast every array to a dtype, or to a torch tensor type such as "torch.FloatTensor".

        See `to` for `cast_filter`.
        """
        name = dst_type if isinstance(dst_type, str) else getattr(dst_type, "__name__", "")
        dtype = _TENSOR_TYPES.get(name.removeprefix("torch.").removesuffix("Tensor"), dst_type)
        return self.to(dtype=dtype, cast_filter=cast_filter)

    def bool(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to bool. See `to` for `cast_filter`."""
        return self.to(dtype="bool", cast_filter=cast_filter)

    def uint8(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to uint8. See `to` for `cast_filter`."""
        return self.to(dtype="uint8", cast_filter=cast_filter)

    def uint16(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to uint16. See `to` for `cast_filter`."""
        return self.to(dtype="uint16", cast_filter=cast_filter)

    def uint32(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to uint32. See `to` for `cast_filter`."""
        return self.to(dtype="uint32", cast_filter=cast_filter)

    def uint64(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to uint64. See `to` for `cast_filter`."""
        return self.to(dtype="uint64", cast_filter=cast_filter)

    def int8(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to int8. See `to` for `cast_filter`."""
        return self.to(dtype="int8", cast_filter=cast_filter)

    def int16(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to int16. See `to` for `cast_filter`."""
        return self.to(dtype="int16", cast_filter=cast_filter)

    def int32(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to int32. See `to` for `cast_filter`."""
        return self.to(dtype="int32", cast_filter=cast_filter)

    def int64(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to int64. See `to` for `cast_filter`."""
        return self.to(dtype="int64", cast_filter=cast_filter)

    def bfloat16(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to bfloat16. See `to` for `cast_filter`."""
        return self.to(dtype="bfloat16", cast_filter=cast_filter)

    def float16(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to float16. See `to` for `cast_filter`."""
        return self.to(dtype="float16", cast_filter=cast_filter)

    def float32(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to float32. See `to` for `cast_filter`."""
        return self.to(dtype="float32", cast_filter=cast_filter)

    def float64(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to float64. See `to` for `cast_filter`."""
        return self.to(dtype="float64", cast_filter=cast_filter)

    def complex32(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to complex32. See `to` for `cast_filter`."""
        return self.to(dtype="complex32", cast_filter=cast_filter)

    def complex64(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to complex64. See `to` for `cast_filter`."""
        return self.to(dtype="complex64", cast_filter=cast_filter)

    def complex128(self, *, cast_filter: Any = MISSING) -> Self:
        """Return the container with every array cast to complex128. See `to` for `cast_filter`."""
        return self.to(dtype="complex128", cast_filter=cast_filter)

    int = int32
    half = float16
    float = float32
    double = float64
