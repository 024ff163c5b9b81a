"""Torch's kernels that take a list of tensors, and when they give what a loop would."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from tensordict_torch._arrays import is_transformed
from tensordict_torch._mapped import MemoryMappedTensor

_DTYPE = attrgetter("dtype")
_IS_CPU = attrgetter("is_cpu")
_ORDINARY_CLASSES = frozenset((Tensor, torch.nn.Parameter, MemoryMappedTensor))
_FLOATS = frozenset((torch.bfloat16, torch.float16, torch.float32, torch.float64))
_EXACT_FOR_NUMBERS = (torch.float32, torch.float64)

_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}
_BOUNDS = {"maximum": "clamp_min", "minimum": "clamp_max"}
_SCALED = {"add_scaled": "add", "subtract_scaled": "sub"}
_SAME_NAME = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10
log1p log2 reciprocal round sigmoid sin sinh sqrt tan tanh trunc"""
_UNARY = {"negative": "neg", **{name: name for name in _SAME_NAME.split()}}

Kernel = Callable[..., Any]


def needs_grad(tensors: list[Tensor]) -> bool:
    """Tell whether one of the tensors requires a gradient. The list must hold nothing else."""
    return bool(torch._C._any_requires_grad(tensors))  # type: ignore[attr-defined]


def are_on_cpu(tensors: list[Tensor]) -> bool:
    """Tell whether all the tensors lie on the CPU."""
    return all(map(_IS_CPU, tensors))


def are_unrecorded(tensors: list[Tensor]) -> bool:
    """Tell whether a list kernel is safe: it defeats transforms, and spreads gradients."""
    if is_transformed() or not _ORDINARY_CLASSES.issuperset(map(type, tensors)):
        return False
    return not (torch.is_grad_enabled() and needs_grad(tensors))


def tensors_in(operands: Sequence[Any]) -> list[Tensor]:
    """Return the tensors of the operands of an element-wise function, in one list."""
    tensors: list[Tensor] = []
    for column in operands:
        if isinstance(column, list):
            tensors += column
    return tensors


def as_operand(number: Any, arrays: list[Tensor]) -> Any:
    """Return a number as a 0-d tensor, if each array gives the same result with that.

    Torch wraps a number anew for each call, which takes as long as a small kernel does.
    """
    if type(number) not in (int, float) or len(arrays) < 2 or not -1e38 < number < 1e38:
        return number
    dtypes = set(map(_DTYPE, arrays))
    if len(dtypes) > 1 or arrays[0].dtype not in _EXACT_FOR_NUMBERS or not are_on_cpu(arrays):
        return number
    return torch.scalar_tensor(number, dtype=arrays[0].dtype, device="cpu")


def _is_real(operand: Any) -> bool:
    return type(operand) in (int, float)


def _are_floats_alike(arrays: list[Tensor], *columns: Any) -> bool:
    """Tell whether each key has tensors of one real floating-point dtype in all the columns."""
    dtypes = list(map(_DTYPE, arrays))
    return _FLOATS.issuperset(dtypes) and all(
        isinstance(column, list) and list(map(_DTYPE, column)) == dtypes for column in columns
    )


def kernel_for(name: str, arrays: Any, operands: Sequence[Any], in_place: bool) -> Kernel | None:
    """Return a function like `Backend.elementwise` for unrecorded tensors, or None to loop.

    The function takes the arrays and the operands, or the same rows of each.
    """
    if not isinstance(arrays, list) or not arrays:
        return None
    suffix = "_" if in_place else ""

    def native(own_name: str) -> Kernel:
        return getattr(torch, f"_foreach_{own_name}{suffix}")  # type: ignore[no-any-return]

    if name in _UNARY:
        # In place it saves a copy. Otherwise it is no faster on the CPU.
        is_faster = in_place or not arrays[0].is_cpu
        return native(_UNARY[name]) if is_faster and _are_floats_alike(arrays) else None
    if not operands:
        return None
    *others, last = operands
    if name in _ARITHMETIC:
        kernel = native(_ARITHMETIC[name])
        if isinstance(last, list):
            return kernel if arrays[0].is_cpu or _are_floats_alike(arrays, last) else None
        if not _is_real(last) or not _are_floats_alike(arrays):
            return None
        tensor = as_operand(last, arrays)
        if tensor is last:
            return kernel
        return lambda own, _: kernel(own, [tensor] * len(own))
    if name in _BOUNDS and in_place:
        columns = [last] if isinstance(last, list) else []
        is_fit = (columns or _is_real(last)) and _are_floats_alike(arrays, *columns)
        return native(_BOUNDS[name]) if is_fit else None
    if name == "lerp" and isinstance(last, list):
        return native(name) if _are_floats_alike(arrays, *operands) else None
    if not others or not _is_real(last) or not _are_floats_alike(arrays, *others):
        return None
    if name in _SCALED:
        kernel = native(_SCALED[name])
        return lambda own, other, scale: kernel(own, other, alpha=scale)
    return native(name) if name in ("lerp", "addcmul", "addcdiv") else None
