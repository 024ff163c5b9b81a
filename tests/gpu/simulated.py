"""A torch device that behaves like a GPU, on a machine that has none.

Its tensors are ordinary ones over the host's memory, so they have values, addresses, views and
gradients. Each kernel is the CPU's, and refuses a mix of devices where CUDA's would.
"""

from functools import cache

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "simulated"

aten = torch.ops.aten
_CPU_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_LIBRARIES = []
"""The kernels stay registered for as long as these live."""

# These read no values, so the CPU's kernels take our tensors as they are.
_VIEWS = """as_strided view _reshape_alias unfold view_as_real view_as_complex set_.source_Storage
set_.source_Storage_storage_offset set_.source_Tensor is_set_to""".split()  # noqa: SIM905
_TAKE_HOST_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


def _is_simulated(value):
    return isinstance(value, torch.Tensor) and value.device.type == NAME


def _alias(storage, device):
    """Return the same memory as a storage of another device."""
    address, size = storage.data_ptr(), storage.nbytes()
    alias = torch._C._construct_storage_from_data_pointer(address, torch.device(device), size)
    alias.owner = storage
    return alias


def _relabelled(tensor, empty):
    """Make the tensor `empty` a view of the memory of `tensor`, which has another device."""
    alias = _alias(tensor.untyped_storage(), empty.device)
    layout = (tensor.storage_offset(), tensor.shape, tensor.stride())
    aten.set_.source_Storage_storage_offset.redispatch(_CPU_KERNELS, empty, alias, *layout)
    torch._C._set_conj(empty, tensor.is_conj())
    torch._C._set_neg(empty, tensor.is_neg())
    return empty


def _on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return _relabelled(value, torch.empty(0, dtype=value.dtype)) if _is_simulated(value) else value


def _on_device(value):
    if not isinstance(value, torch.Tensor):
        return value
    return _relabelled(value, torch._C._acc.create_empty_tensor((0,), value.dtype))


def _check_devices(op, args, kwargs):
    if op.overloadpacket in _TAKE_HOST_INDICES and _is_simulated(args[0]):
        args = (args[0], *args[2:])
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    is_written = op._schema.is_mutable and "out" not in kwargs
    if any(x.is_cpu and (x.ndim or (is_written and x is args[0])) for x in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {op}.")


def _with_tensors(op, args):
    """Turn back into tensors the numbers that torch unwraps on the way to Python."""
    for argument, value in zip(op._schema.arguments, args):
        if isinstance(value, (int, float, complex)) and str(argument.type) == "Tensor":
            like = next(x for x in args if isinstance(x, torch.Tensor))
            value = torch.tensor(value, dtype=torch.result_type(like, value))
        yield value


def _run_on_host(op, *args, **kwargs):
    args = tuple(_with_tensors(op, args))
    _check_devices(op, args, kwargs)
    originals = {}

    def lend(value):
        host = _on_host(value)
        if host is not value and isinstance(value, torch.Tensor):
            originals[id(host)] = (host, value)
        return host

    def take_back(result):
        if id(result) not in originals:
            return _on_device(result)
        return originals[id(result)][1]

    outs = {a.name for a in op._schema.arguments if a.is_out}
    fresh = {name: kwargs[name] for name in outs if not kwargs[name].numel()}
    args, kwargs = tree_map(lend, (args, kwargs))
    for name, out in fresh.items():  # A kernel may resize these, which borrowed memory forbids.
        kwargs[name] = torch.empty(out.shape, dtype=out.dtype)
        originals[id(kwargs[name])] = (kwargs[name], out)
    result = op(*args, **kwargs)
    for name, out in fresh.items():
        _relabelled(kwargs[name], out)
    return tree_map(take_back, result)


def _copy_from(source, target, non_blocking=False):
    _on_host(target).copy_(_on_host(source))
    return target


def _to_copy(tensor, **options):
    options["non_blocking"] = False  # The result would be pinned, and there is no such memory.
    return aten._to_copy.default.redispatch(_CPU_KERNELS, tensor, **options)


def _resize(tensor, size, memory_format=None):
    if torch.Size(size).numel() > tensor.numel():
        return _relabelled(_on_host(tensor).clone().resize_(size), tensor)
    return aten.resize_.default.redispatch(_CPU_KERNELS, tensor, size)


def _as_on_cpu(op):
    return lambda *args, **kwargs: op.redispatch(_CPU_KERNELS, *args, **kwargs)


def _teach_storages():
    """Have pickling and deep copies allocate on the host, since the device has no allocator."""
    clone = torch.UntypedStorage.clone

    def cloned(storage):
        if storage.device.type != NAME:
            return clone(storage)
        return _alias(clone(_alias(storage, "cpu")), storage.device)

    def restored(storage, location):
        return _alias(storage, location) if location.startswith(NAME) else None

    torch.UntypedStorage.clone = cloned
    torch.serialization.register_package(0, lambda storage: None, restored)


@cache
def simulated_device():
    """Add the device to torch, for the rest of the process, and return it."""
    _setup_privateuseone_for_python_backend(NAME)
    everything, kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(_run_on_host, "PrivateUse1")
    for name in _VIEWS:
        packet, _, overload = name.partition(".")
        op = getattr(getattr(aten, packet), overload or "default")
        kernels.impl(op, _as_on_cpu(op), "PrivateUse1")
    kernels.impl("_copy_from", _copy_from, "PrivateUse1")
    for flag in ("Conjugate", "Negative"):  # Their fallbacks resolve a flag by copying.
        kernels.impl("_copy_from", torch.library.fallthrough_kernel, flag)
    kernels.impl("_to_copy", _to_copy, "PrivateUse1")
    kernels.impl("resize_", _resize, "PrivateUse1")
    torch.accelerator.synchronize = lambda device=None: None  # Nothing is ever pending.
    _teach_storages()
    _LIBRARIES.extend([everything, kernels])
    return torch.device(NAME, 0)
