"""Copies, Python forms, backends, devices and dtypes."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from operator import is_not
from typing import Any, ClassVar, Self, SupportsIndex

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
    """The methods that give the same entries in another form."""

    _record_from_dataclass: ClassVar[Callable[..., Any]]
    """`tensordict.from_dataclass`, whose module sets it."""

    # Section: Copies.

    def clone(self, recurse: bool = True) -> Self:
        """Return an unlocked copy, which has its own arrays and objects if `recurse`."""
        return cloned(self) if recurse else shallow_copy(self)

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
        is_copy = (dense is not self and is_on_disk(self)) or any(map(is_not, new, old))
        result = dense._mapped(iter(new), False) if is_copy else dense._shallow()
        return self._become(result) if inplace else result

    def to_tensordict(self, *, retain_none: bool | None = None) -> Any:
        """Return nested `TensorDict`s with their own copy of the entries.

        With `retain_none`, a field of a typed record that is None becomes a non-tensor entry.
        """
        # Not the subclass's own `clone`, which may make new parameters that no gradient leaves.
        return untyped(ConversionMethods.clone(self._dense()), bool(retain_none))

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
        """Return nested lists, shaped like the batch, of each element's `to_dict()`.

        With `convert_nodes=False`, the elements stay containers. With `as_linked_list`, assigning
        an item writes it into this container.
        """
        if not convert_nodes and (convert_tensors or tolist_first):
            raise TypeError("convert_tensors and tolist_first need convert_nodes=True.")
        export = Export(convert_tensors, tolist_first)
        export.nodes = convert_nodes
        if as_linked_list and self._shape:
            return LinkedRows(self, (), lambda rows: export.as_list(rows, ()))
        return export.as_list(evaluated(self) if convert_tensors else self, ())

    def numpy(self) -> Any:
        """Return the entries as nested dicts of NumPy arrays."""
        return self.to_dict(convert_tensors="numpy")

    # Section: Python structures.

    @classmethod
    def from_any(cls, obj: Any, **options: Any) -> Any:
        """Convert nested mappings, tuples, named tuples, dataclasses and structured arrays.

        Tables, such as a pandas `DataFrame`, and HDF5 groups are read too. The items of a plain
        tuple get the keys "0", "1" and so on. A list or a column becomes an array, a nested tensor
        or a `NonTensorStack`, and any other value is returned as it is.

        Args:
            obj: The value.
            **options: `auto_batch_size`, `batch_dims`, `batch_size`, `device` and `backend`, as
                for `from_dict`.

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
    def from_tuple(cls, obj: tuple[Any, ...], **options: Any) -> Any:
        """Convert a tuple, with the keys "0", "1" and so on. See `from_any`."""
        return built(cls, tuple(require(obj, isinstance(obj, tuple), "a tuple")), **options)

    @classmethod
    def from_namedtuple(cls, named_tuple: Any, **options: Any) -> Any:
        """Convert a named tuple. See `from_any`."""
        fits = isinstance(named_tuple, tuple) and hasattr(named_tuple, "__match_args__")
        return built(cls, require(named_tuple, fits, "a named tuple"), **options)

    @classmethod
    def from_struct_array(cls, struct_array: Any, **options: Any) -> Any:
        """Convert a structured array, sharing its memory where possible. See `from_any`."""
        fits = is_struct(struct_array)
        return built(cls, require(struct_array, fits, "a structured array"), **options)

    @classmethod
    def from_dataclass(
        cls, dataclass: Any, *, dest_cls: Any = None, as_tensorclass: bool = False, **options: Any
    ) -> Any:
        """Convert a dataclass instance. See `from_any`.

        With `as_tensorclass` or `dest_cls`, this is the function `tensordict.from_dataclass`.
        """
        if as_tensorclass or dest_cls is not None:
            return ConversionMethods._record_from_dataclass(dataclass, dest_cls=dest_cls, **options)
        fits = dataclasses.is_dataclass(dataclass) and not isinstance(dataclass, type)
        require(dataclass, fits, "a dataclass instance")
        if isinstance(dataclass, Node):
            dataclass = dict(dataclass._dense()._data)
        return built(cls, dataclass, **options)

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
        this = builder(cls)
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
        return builder(cls).from_dict(dict.fromkeys(keys, value))

    def from_dict_instance(self, input_dict: Mapping[Any, Any], **options: Any) -> Any:
        """Like `from_dict`, but nested dicts take the classes of this container's nested ones."""
        return retyped(self._plain_class.from_dict(input_dict, **options), self)

    def to_namedtuple(self, dest_cls: Any = None) -> Any:
        """Return the entries as nested named tuples. `dest_cls` is the class of the outermost."""
        return as_namedtuple(self._dense(), dest_cls)

    def to_struct_array(self) -> Any:
        """Copy the entries into a NumPy structured array with the shape of the batch."""
        this: Any = self._dense()
        return as_struct(this.to_backend(host_backend().name), self._shape, ())

    # Section: Backends and devices.

    _cast_filter: ClassVar[CastFilter | None] = None

    @property
    def backend(self) -> str | None:
        """The name of the backend that all the arrays share, or None if there is none."""
        backends = self._held_backends()
        return backends[0].name if len(backends) == 1 else None

    @property
    def xp(self) -> Any:
        """The array API namespace of the arrays, for code that runs on any backend.

        Example:
            >>> td = TensorDict(x=np.zeros(2), batch_size=[2])
            >>> td.xp.exp(td["x"])
            array([1., 1.])
        """
        backends = self._backends()
        if len(backends) > 1:
            raise BackendError(
                f"The container mixes the backends {[b.name for b in backends]}, so it has no "
                "one namespace. Convert it with to_backend."
            )
        return self._home().xp

    @property
    def device(self) -> Any:
        """The device that entries are moved to, or None if they stay where they are."""
        return None if self._device is None else self._device.on(self._home())

    @property
    def dtype(self) -> Any:
        """The dtype that all the arrays share, or None if there is none."""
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
        """Return the container on another device, in another dtype, or both.

        NumPy arrays become CuPy arrays on a CUDA device, and the reverse. An integer that the
        new dtype cannot hold is an error.

        Args:
            *args: A device, a dtype, `non_blocking`, an array or container to match, or
                the result of `attrs`.
            device: A device object, a name such as "cuda:0", or the number of a CUDA device. Or
                a JAX sharding of the batch dimensions, which leaves the result without `device`.
            dtype: A dtype of any backend, or a name such as "bfloat16".
            non_blocking: True permits returning before the copies end, and False forbids it.
                By default it is permitted where the result is safe to use all the same.
            tensor: An array whose device and dtype to take.
            other: A container whose device and dtype to take, where it has them.
            batch_size: The batch size of the result. On its own, it changes this container.
            cast_filter: `cast_filter(key, array)` says which arrays to cast, and None casts all.
                By default all are cast, unless a typed record has a filter of its own.
            memory_format: One of torch's, or a name such as "channels_last". It orders the memory
                of the arrays of its rank, on the backends that expose layouts.
            non_blocking_pin: Call `pin_memory` before moving to a device.
            num_threads: The most threads to use. Only pinning has work for more than one.
            inplace: Replace the entries of this container, and return it.

        Example:
            >>> TensorDict(x=np.zeros(2)).to("float16")["x"].dtype
            dtype('float16')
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
        """Take as `device` the one that all the arrays are on, or else none, and return `self`."""
        places = [place_of(array) or default_place(array) for array in self._models([])]
        names = {place and place.name for place in places}
        return self._set_device(places[0] if len(names) == 1 else None)

    def clear_device_(self) -> Self:
        """Stop moving entries to a device, and return `self`. The arrays stay where they are."""
        return self._set_device(None)

    def _set_device(self, device: Device | None) -> Self:
        for _, node in self._tree():
            node._device = device
        return self

    def record_stream(self, stream: Any) -> Self:
        """Call torch's `record_stream` on every tensor, and return `self`."""
        for array in self._arrays([]):
            backend_of(array).record_stream(array, stream)
        return self

    def cpu(self, **options: Any) -> Self:
        """The same as `to("cpu")`."""
        return self.to("cpu", **options)

    def cuda(self, device: int | None = None, **options: Any) -> Self:
        """The same as `to("cuda")`, or `to` the CUDA device with a number."""
        return self.to("cuda" if device is None else device, **options)

    def pin_memory(self, num_threads: int | None = None, inplace: bool = False) -> Self:
        """Return the container in page-locked memory, from which copies to a GPU are faster.

        Args:
            num_threads: How many threads copy the arrays. By default, only the caller's.
            inplace: Replace the entries of this container, and return it.
        """
        result = map_elements(self, lambda backend, arrays: pinned(backend, arrays, num_threads))
        return self._become(result) if inplace else result._locked_like(self)

    def to_backend(self, backend: str, device: Any = None, copy: bool | None = None) -> Self:
        """Return the container with every array, now and when set later, on one backend.

        Values and dtypes are kept, or it raises. The exception is JAX without 64-bit types,
        which takes the 32-bit ones if they can hold the values.

        Args:
            backend: A name such as "numpy", "torch", "jax" or "cupy".
            device: The device of the result. By default, arrays stay on theirs if the backend
                has it.
            copy: True always copies, and False raises sooner than copy. By default memory is
                shared when both sides can be written, so that neither can surprise the other.

        Example:
            >>> TensorDict(x=[1, 2]).to_backend("numpy")["x"]
            array([1, 2])
        """
        target = get_backend(backend)
        if target.is_sharding(device):
            if copy is False:
                raise BackendError("Sharding needs a copy. Use copy=None.")
            result = sharded(self, target, device)
            return result.to_backend(backend, copy=copy)._locked_like(self)
        place = to_device(device)
        if place is not None:
            place.on(target)
        call = partial(move, target=target, device=place, copy=copy)
        return placed_anew(self, call, target, place)._locked_like(self)

    # Section: Dtypes.

    def type(self, dst_type: Any, *, cast_filter: Any = MISSING) -> Self:
        """Cast to a dtype, or to that of a torch tensor type such as "torch.FloatTensor"."""
        name = dst_type if isinstance(dst_type, str) else getattr(dst_type, "__name__", "")
        dtype = _TENSOR_TYPES.get(name.removeprefix("torch.").removesuffix("Tensor"), dst_type)
        return self.to(dtype=dtype, cast_filter=cast_filter)

    def bool(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to bool."""
        return self.to(dtype="bool", cast_filter=cast_filter)

    def uint8(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to uint8."""
        return self.to(dtype="uint8", cast_filter=cast_filter)

    def uint16(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to uint16."""
        return self.to(dtype="uint16", cast_filter=cast_filter)

    def uint32(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to uint32."""
        return self.to(dtype="uint32", cast_filter=cast_filter)

    def uint64(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to uint64."""
        return self.to(dtype="uint64", cast_filter=cast_filter)

    def int8(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to int8."""
        return self.to(dtype="int8", cast_filter=cast_filter)

    def int16(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to int16."""
        return self.to(dtype="int16", cast_filter=cast_filter)

    def int32(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to int32."""
        return self.to(dtype="int32", cast_filter=cast_filter)

    def int64(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to int64."""
        return self.to(dtype="int64", cast_filter=cast_filter)

    def bfloat16(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to bfloat16."""
        return self.to(dtype="bfloat16", cast_filter=cast_filter)

    def float16(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to float16."""
        return self.to(dtype="float16", cast_filter=cast_filter)

    def float32(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to float32."""
        return self.to(dtype="float32", cast_filter=cast_filter)

    def float64(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to float64."""
        return self.to(dtype="float64", cast_filter=cast_filter)

    def complex32(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to complex32."""
        return self.to(dtype="complex32", cast_filter=cast_filter)

    def complex64(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to complex64."""
        return self.to(dtype="complex64", cast_filter=cast_filter)

    def complex128(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to complex128."""
        return self.to(dtype="complex128", cast_filter=cast_filter)

    int = int32
    half = float16
    float = float32
    double = float64
