"""Torch's devices, dtypes and transfers."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from tensordict.backend import (
    Backend,
    BackendError,
    DataLossError,
    MemoryMap,
    carrier,
    check_lossless,
    get_backend,
    is_plain,
)
from tensordict_torch._mapped import MemoryMappedTensor
from tensordict_torch._private import (
    FakeTensor,
    are_transforms_active,
    is_transform_wrapper,
    is_view,
    temporarily_pop_interpreter_stack,
)
from tensordict_torch._transfers import moved_in_bulk, uploaded, wait_for_pinned

Tensor = torch.Tensor

# NumPy has bfloat16 and float8 only through ml_dtypes, so they are converted as same-size integers.
_BITS = {1: "uint8", 2: "int16"}


# torch lacks many kernels for these dtypes, so they are viewed as signed integers of the same size.
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def _is_exotic(name: str) -> bool:
    return name.startswith(("bfloat", "float8"))


def is_transformed() -> bool:
    """Tell whether the code runs under a compiler or under one of `torch.func`'s transforms."""
    return torch.compiler.is_compiling() or are_transforms_active()


def _is_from_outside(tensor: Tensor) -> bool:
    """Tell whether a `torch.func` transform is running, and the tensor is not one of its own.

    The transform would still wrap the result of any operation on the tensor.
    """
    return are_transforms_active() and not is_transform_wrapper(tensor)


class TorchArrays(Backend):
    """The part of the torch backend for devices, dtypes, conversions and autograd."""

    # No real tensor has the class `Buffer`, but `type(x)` can return it in compiled code.
    array_types = (Tensor, torch.nn.Parameter, MemoryMappedTensor, torch.nn.Buffer)
    size_type = torch.Size
    maps_memory = True
    takes_device_indices = True

    def __init__(self) -> None:
        self.name = "torch"
        dtypes = [value for value in vars(torch).values() if isinstance(value, torch.dtype)]
        self._dtype_names = {dtype: str(dtype).removeprefix("torch.") for dtype in dtypes}
        self._dtypes = {name: dtype for dtype, name in self._dtype_names.items()}

    @property
    def xp(self) -> Any:
        """The compatibility namespace. It is slow to import, and the primitives do without."""
        from array_api_compat import torch as xp

        return xp

    def is_concrete(self, array: Tensor) -> bool:
        if torch.compiler.is_compiling() or array.is_meta:
            return False
        if is_transform_wrapper(array):
            return False
        return type(array) is Tensor or not isinstance(array, FakeTensor)

    def is_contiguous(self, array: Tensor) -> bool:
        return array.is_contiguous()

    def address(self, array: Tensor, storage: bool) -> int:
        return array.untyped_storage().data_ptr() if storage else array.data_ptr()

    def record_stream(self, array: Tensor, stream: Any) -> None:
        array.record_stream(stream)

    is_compiling = staticmethod(torch.compiler.is_compiling)

    def is_device(self, value: object) -> bool:
        return isinstance(value, torch.device)

    def device(self, name: str) -> torch.device:
        try:
            device = torch.device(name)
        except RuntimeError as error:
            raise BackendError(
                f"The torch backend has no device {name!r}. Use a name such as 'cpu' or 'cuda:0'."
            ) from error
        if device.type == "cuda" and not torch.cuda.is_available():
            raise BackendError(f"Cannot use {name!r}: torch sees no CUDA device. Use 'cpu'.")
        return device

    def device_name(self, device: torch.device) -> str:
        return str(device)

    def is_on_accelerator(self, array: Tensor) -> bool:
        return not array.is_cpu and self.is_concrete(array)

    def is_capturing(self) -> bool:
        return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]

    def on_device(self, device: torch.device | None) -> AbstractContextManager[Any]:
        if device is None or device.type != "cuda" or torch.compiler.is_compiling():
            return nullcontext()
        return torch.cuda.device(device)

    def _lacks_order(self, array: Tensor) -> bool:
        """Tell whether torch has no comparisons and no minimum for the dtype of a tensor."""
        return array.dtype in SIGNED or self._dtype_names[array.dtype].startswith("float8")

    def any_outside(self, arrays: list[Tensor], bounds: tuple[Any, ...]) -> Tensor | None:
        if any(map(self._lacks_order, arrays)):
            return None
        return super().any_outside(self.detach(arrays), bounds)

    def extremes(self, array: Tensor) -> Tensor:
        if _is_from_outside(array):
            with temporarily_pop_interpreter_stack():
                return self.extremes(array)
        if self._lacks_order(array):
            return array
        return super().extremes(array.detach())  # type: ignore[no-any-return]

    def to_device(
        self, arrays: list[Tensor], device: torch.device, non_blocking: bool | None
    ) -> list[Tensor]:
        if torch.compiler.is_compiling():
            return [x.to(device, non_blocking=bool(non_blocking)) for x in arrays]
        if device.type == "cuda" and not is_transformed():
            moved = moved_in_bulk(arrays, device, non_blocking is not False)
        else:
            early = non_blocking is not False
            moved = [x if x.device == device else x.to(device, non_blocking=early) for x in arrays]
        if non_blocking is not None:
            return moved
        # Later work on a CUDA stream waits for the copies by itself, but the host must wait here.
        sources = {x.device for x, y in zip(arrays, moved) if x is not y}
        if device.type == "cuda" and sources and not is_transformed():
            wait_for_pinned(arrays, device)
        for place in sources if device.type == "cuda" else sources | {device}:
            waits = device.type != "cuda" or place.type not in ("cpu", "cuda")
            if sources and waits and place.type not in ("cpu", "meta"):
                torch.accelerator.synchronize(place)
        return moved

    def dtype(self, name: str) -> torch.dtype:
        if name not in self._dtypes:
            raise BackendError(f"The torch backend has no dtype {name!r}. Use another dtype.")
        return self._dtypes[name]

    def dtype_name(self, dtype: Any) -> str | None:
        return self._dtype_names[dtype] if isinstance(dtype, torch.dtype) else None

    def from_python(self, value: Any, device: Any = None) -> Tensor:
        try:
            tensor = torch.tensor(value)
        except (RuntimeError, ValueError) as error:
            if "verflow" not in str(error):
                raise
            raise DataLossError(
                "int64 cannot hold these values. Store them as non-tensor data."
            ) from error
        if tensor.is_floating_point() and self.is_concrete(tensor) and tensor.isinf().any():
            check_lossless(np.asarray(value), self._dtype_names[tensor.dtype])
        return tensor if device is None else uploaded(tensor, device)

    def from_numpy(self, array: Any, device: Any = None, copy: bool | None = None) -> Tensor:
        name = get_backend("numpy").dtype_name(array.dtype) or ""
        dtype = self.dtype(name)
        # torch writes through to read-only memory, and rejects or aborts on other layouts.
        shareable = array.flags.writeable and is_plain(array)
        stays = device is None or device.type == "cpu"
        if copy is False and not (shareable and stays):
            raise BackendError(
                "copy=False is not possible: torch cannot share memory that is read-only, reversed "
                "or on another device. Use copy=None to allow a copy."
            )
        if not shareable or (copy and stays):
            array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
        if _is_exotic(name):
            tensor = torch.from_numpy(array.view(_BITS[array.itemsize])).view(dtype)
        else:
            tensor = torch.from_numpy(array)
        return tensor if stays else self.to_device([tensor], device, None)[0]

    def to_numpy(self, array: Tensor, copy: bool | None = None) -> Any:
        if _is_from_outside(array):
            with temporarily_pop_interpreter_stack():
                return self.to_numpy(array, copy)
        _check_detached(array)
        if copy is False and (not array.is_cpu or array.is_conj() or array.is_neg()):
            raise BackendError(
                "copy=False is not possible: converting this tensor to NumPy needs a copy. "
                "Use copy=None to allow a copy."
            )
        name = self._dtype_names[array.dtype]
        if _is_exotic(name):
            bits = array.view(self._dtypes[_BITS[array.element_size()]])
            host = bits.numpy(force=True).view(get_backend("numpy").dtype(name))
        else:
            host = array.numpy(force=True)
        return host.copy() if copy else host

    def from_memory(self, host: Any, dtype: str) -> Tensor:
        native = self.dtype(dtype)
        is_mapped = host.size and MemoryMap.behind(host) is not None
        tensor = torch.from_numpy(host) if host.flags.carray else self.from_numpy(host)
        tensor = tensor if tensor.dtype == native else tensor.view(native)
        return tensor.as_subclass(MemoryMappedTensor) if is_mapped else tensor

    def to_memory(self, array: Tensor) -> Any:
        if array.is_meta or array.layout != torch.strided or array.is_quantized:
            raise BackendError(
                "Only dense tensors that have data can be stored or sent, but this one is sparse, "
                "quantized or on the meta device. Convert it first, as with to_dense()."
            )
        bits = self._dtypes[carrier(self._dtype_names[array.dtype]).name]
        if bits != array.dtype:
            array = array.detach().resolve_conj().resolve_neg().view(bits)
        return array.numpy(force=True)

    def is_plain_memory(self, array: Tensor) -> bool:
        return (
            type(array) in (Tensor, MemoryMappedTensor)
            and array.is_cpu
            and array.layout == torch.strided
            and not (array.requires_grad or array.is_quantized or array.is_conj() or array.is_neg())
        )

    def share_memory(self, arrays: list[Tensor]) -> bool:
        for x in arrays:
            if self.mapping_of(x) is None:
                x.share_memory_()  # type: ignore[no-untyped-call]
        return True

    def for_dlpack(self, array: Tensor) -> Tensor:
        _check_detached(array)
        return array.resolve_conj().resolve_neg()  # DLPack would silently drop a lazy negation.

    def from_dlpack(self, array: Any, copy: bool) -> Tensor:
        if any(step < 0 for step in getattr(array, "strides", None) or ()):
            # torch aborts the process if it is given negative strides.
            (array,) = get_backend(array).copy([array])
        tensor = torch.utils.dlpack.from_dlpack(array)
        return tensor.clone() if copy else tensor

    def detach(self, arrays: list[Tensor]) -> list[Tensor]:
        return [x.detach() for x in arrays]

    def detach_in_place(self, arrays: list[Tensor]) -> list[Tensor]:
        if is_transformed():
            return self.detach(arrays)
        return [x.detach() if is_view(x) else x.detach_() for x in arrays]

    def untracked(self, arrays: list[Tensor]) -> list[Tensor]:
        return [x.data for x in arrays]

    def requires_grad(self, array: Tensor) -> bool:
        return array.requires_grad

    def check_requires_grad(self, array: Tensor, flag: bool) -> None:
        if flag and not (array.is_floating_point() or array.is_complex()):
            raise BackendError(
                f"A {array.dtype} tensor cannot require a gradient. Exclude the entry, or cast it "
                "to a floating-point dtype."
            )
        if not flag and not array.is_leaf:
            raise BackendError(
                "Cannot turn off requires_grad on a tensor that is not a leaf. Use detach()."
            )

    def set_requires_grad(self, array: Tensor, flag: bool) -> None:
        array.requires_grad_(flag)

    def grad(self, array: Tensor) -> Tensor | None:
        return array.grad if array.is_leaf or array.retains_grad else None

    def set_grad(self, array: Tensor, grad: Tensor | None) -> None:
        array.grad = grad

    def backward(
        self, arrays: list[Tensor], gradients: list[Tensor] | None, **options: Any
    ) -> None:
        torch.autograd.backward(arrays, gradients, **options)

    def pin_memory(self, arrays: list[Tensor]) -> list[Tensor]:
        return [x.pin_memory() for x in arrays]

    def as_index(self, array: Tensor) -> Tensor:
        if array.dtype == torch.uint8:
            raise IndexError(
                "A uint8 index is ambiguous: torch reads it as a mask, and other frameworks as "
                "positions. Cast it to bool for a mask, or to int64 for positions."
            )
        return array

    def nonzero(self, mask: Tensor) -> tuple[Tensor, ...]:
        return mask.nonzero(as_tuple=True)


def _check_detached(tensor: Tensor) -> None:
    if tensor.requires_grad:
        raise BackendError(
            "The tensor requires a gradient, and autograd cannot track it outside torch. "
            "Call detach() first."
        )
