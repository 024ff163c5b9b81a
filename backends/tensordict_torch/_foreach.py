"""Torch's list kernels (`_foreach_*`), and tests for when their results equal those of a loop."""

from collections.abc import Callable, Sequence
from operator import attrgetter, gt, is_
from typing import Any

import torch
from torch import Tensor

from tensordict_torch._arrays import is_transformed
from tensordict_torch._mapped import MemoryMappedTensor
from tensordict_torch._private import any_requires_grad, foreach, is_forward_ad_active

_DTYPE = attrgetter("dtype")
_IS_CPU = attrgetter("is_cpu")
_LAYOUT = attrgetter("layout")
_STRIDED = frozenset([torch.strided])
ORDINARY_CLASSES = frozenset((Tensor, torch.nn.Parameter, MemoryMappedTensor))
_FLOATS = frozenset((torch.bfloat16, torch.float16, torch.float32, torch.float64))
REALS = _FLOATS | {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_WIDE_FLOATS = frozenset((torch.float32, torch.float64))
_WIDE_REALS = REALS - (_FLOATS - _WIDE_FLOATS)
"""The dtypes whose list kernels treat a number as operators do. Half precision rounds it first."""

_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}
_BINARY = {"maximum": "clamp_min", "minimum": "clamp_max", "pow": "pow"}
_SCALED = {"add_scaled": "add", "subtract_scaled": "sub"}
_COMPOUND = frozenset((*_SCALED, "addcdiv", "addcmul", "lerp"))
_SAME_NAME = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10
log1p log2 reciprocal round sigmoid sin sinh sqrt tan tanh trunc"""
_UNARY = {"negative": "neg", **{name: name for name in _SAME_NAME.split()}}

Kernel = Callable[..., Any]


def are_on_cpu(tensors: list[Tensor]) -> bool:
    """Tell whether all the tensors are on the CPU."""
    return all(map(_IS_CPU, tensors))


def are_unrecorded(tensors: list[Tensor]) -> bool:
    """Tell whether neither autograd nor a transform would record an operation on the tensors.

    Only then is a list kernel safe. Transforms do not support list kernels, and under autograd all
    the results require a gradient as soon as one input does.
    """
    if is_transformed() or not ORDINARY_CLASSES.issuperset(map(type, tensors)):
        return False
    if is_forward_ad_active():
        return False
    return not (torch.is_grad_enabled() and any_requires_grad(tensors))


def are_simple(targets: list[Tensor], operands: list[Any]) -> bool:
    """Tell whether a kernel can write into the targets directly. Call it only outside transforms.

    All the tensors must pass `are_unrecorded` and `are_contiguous`, be on one device, and not
    overlap. The targets must also pass `are_resolved`. Every write calls this function, so it makes
    these tests in one loop, which is faster than a pass for each.
    """
    tensors, starts, stops = targets + operands, [], []
    if not targets:
        return False
    device = None if targets[0].is_cpu else targets[0].device
    try:
        for x in tensors:
            if type(x) not in ORDINARY_CLASSES or not x.is_contiguous():
                return False
            if not (x.is_cpu if device is None else x.device == device):
                return False
            start = x.data_ptr()
            starts.append(start)
            stops.append(start + x.nbytes)
    except RuntimeError:  # A sparse tensor has no data pointer.
        return False
    for x in targets:
        if x.is_conj() or x.is_neg():
            return False
    starts.sort()
    stops.sort()
    if any(map(gt, stops, starts[1:])) or is_forward_ad_active():
        return False
    return not (torch.is_grad_enabled() and any_requires_grad(tensors))


def are_contiguous(tensors: list[Tensor]) -> bool:
    """Tell whether the tensors are dense and in row-major order, so no two elements overlap."""
    try:
        return all(map(Tensor.is_contiguous, tensors))
    except RuntimeError:  # Some sparse layouts cannot say.
        return False


def are_resolved(tensors: list[Tensor]) -> bool:
    """Return True if no tensor is a conjugated or negated view, which list kernels cannot write."""
    return not any(map(Tensor.is_conj, tensors)) and not any(map(Tensor.is_neg, tensors))


def are_strided(tensors: list[Tensor]) -> bool:
    """Return True if no tensor is sparse."""
    return _STRIDED.issuperset(map(_LAYOUT, tensors))


def have_dtypes(tensors: list[Tensor], dtypes: frozenset[torch.dtype]) -> bool:
    """Tell whether each tensor has one of the dtypes."""
    return dtypes.issuperset(map(_DTYPE, tensors))


def tensors_in(operands: Sequence[Any]) -> list[Tensor]:
    """Return the tensors of the operands of an element-wise function, in one list."""
    tensors: list[Tensor] = []
    for column in operands:
        if isinstance(column, list):
            tensors += column
    return tensors


def distinct_tensors(arrays: list[Tensor], operands: Sequence[Any]) -> list[Tensor]:
    """Return `arrays` and the operands' tensors, without duplicates that are cheap to detect."""
    tensors, last = arrays, None
    for column in operands:
        # As in `addcmul_(grad, grad)`, one operand may be given twice.
        if isinstance(column, list) and (last is None or not all(map(is_, column, last))):
            is_shared = len(column) > 1 and column[0] is column[1]
            tensors = tensors + (list({id(x): x for x in column}.values()) if is_shared else column)
            last = column
    return tensors


def as_operand(number: Any, arrays: list[Tensor]) -> Any:
    """Return a number as a 0-d tensor, if each array gives the same result with that.

    Otherwise torch converts the number in each call, which takes as long as a small kernel does.
    """
    if len(arrays) < 2 or not _is_modest(number):
        return number
    dtypes = set(map(_DTYPE, arrays))
    if len(dtypes) > 1 or arrays[0].dtype not in _WIDE_FLOATS or not are_on_cpu(arrays):
        return number
    return torch.scalar_tensor(number, dtype=arrays[0].dtype, device="cpu")


def _is_real(operand: Any) -> bool:
    return type(operand) in (int, float)


def _is_modest(operand: Any) -> bool:
    """Tell whether an operand is a real number that fits every kernel's argument."""
    return type(operand) in (int, float) and -1e18 < operand < 1e18


def _are_alike(allowed: frozenset[torch.dtype], arrays: list[Tensor], *columns: Any) -> bool:
    """Tell whether each key has tensors of one of the `allowed` dtypes in all the columns."""
    dtypes = list(map(_DTYPE, arrays))
    for column in columns:
        if not isinstance(column, list) or list(map(_DTYPE, column)) != dtypes:
            return False
    return allowed.issuperset(dtypes)


def _arithmetic(name: str, arrays: list[Tensor], operand: Any, in_place: bool) -> Kernel | None:
    kernel = foreach(_ARITHMETIC[name], in_place)
    if isinstance(operand, list):
        # On the CPU the kernel is a loop over the ordinary operator, whatever the dtypes are.
        return kernel if arrays[0].is_cpu or _are_alike(_FLOATS, arrays, operand) else None
    if not _is_real(operand):
        return None
    tensor = as_operand(operand, arrays)
    if tensor is not operand:
        return lambda own, _: kernel(own, [tensor] * len(own))
    return kernel if _are_alike(_WIDE_REALS if arrays[0].is_cpu else _WIDE_FLOATS, arrays) else None


def _compound(name: str, arrays: list[Tensor], operands: Any, in_place: bool) -> Kernel | None:
    *others, factor = operands
    if not in_place and not are_strided(tensors_in([arrays, *operands])):
        return None
    if name == "lerp" and isinstance(factor, list):
        return foreach(name, in_place) if _are_alike(_FLOATS, arrays, *operands) else None
    keeps_integers = type(factor) is int and name not in ("lerp", "addcdiv") and arrays[0].is_cpu
    allowed = _WIDE_REALS if keeps_integers and 0 <= factor < 128 else _WIDE_FLOATS
    if not (_is_modest(factor) and _are_alike(allowed, arrays, *others)):
        return None
    if name not in _SCALED:
        return foreach(name, in_place)
    kernel = foreach(_SCALED[name], in_place)
    return lambda own, other, scale: kernel(own, other, alpha=scale)


def kernel_for(name: str, arrays: Any, operands: Sequence[Any], in_place: bool) -> Kernel | None:
    """Return a function like `Backend.elementwise` for unrecorded tensors, or None to loop.

    The function takes the arrays and the operands, or the same rows of each.
    """
    if not isinstance(arrays, list) or not arrays:
        return None
    if name in _ARITHMETIC:
        return _arithmetic(name, arrays, operands[0], in_place)
    if name in _COMPOUND:
        return _compound(name, arrays, operands, in_place)
    if name in _UNARY:
        allowed = REALS if name in ("abs", "negative") else _FLOATS
        return foreach(_UNARY[name], in_place) if _are_alike(allowed, arrays) else None
    if name in _BINARY:
        (operand,) = operands
        allowed = _FLOATS if name == "pow" or type(operand) is float else REALS
        columns = [] if _is_real(operand) else [operand]
        if name == "pow" and not columns:
            allowed = _WIDE_FLOATS
        return foreach(_BINARY[name], in_place) if _are_alike(allowed, arrays, *columns) else None
    return None
