"""Python's operators on nested tensors, and NumPy's and torch's element-wise functions."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tensordict._core.edit import read_nested
from tensordict._entries.ragged import Ragged, is_native
from tensordict._errors import EntryError
from tensordict._ops.elementwise import binary
from tensordict._ops.namespace import ELEMENTWISE
from tensordict._ops.part_operands import with_array
from tensordict._ops.protocols import TORCH_OPERATORS
from tensordict._typing import SCALAR_TYPES
from tensordict.backend._registry import compiling_backend, find_backend

if TYPE_CHECKING:
    from tensordict._containers.nested import NestedTensor

KEY = "nested tensor"
"""The key of a nested tensor in the temporary container that runs an operation on it."""

# torch's element-wise functions. `torch.equal` is not one of them: it returns a single bool.
_TORCH_ONLY = ("clamp", "erf", "gelu", "neg", "relu", "sigmoid", "silu")
_POINTWISE = frozenset([*ELEMENTWISE, *_TORCH_ONLY]) - {"equal"}


def to_nested_operand(value: Any) -> Any:
    """Return a nested tensor, an array or a number for `value`, or None if it is none of them."""
    if is_native(value):
        return read_nested(value)
    if isinstance(value, (np.number, np.bool_)):
        return value.item()
    is_known = isinstance(value, (Ragged, *SCALAR_TYPES)) or find_backend(value) is not None
    return value if is_known and not isinstance(value, np.generic) else None


def operator_method(name: str, reflected: bool = False) -> Callable[[Any, Any], "NestedTensor"]:
    """Return an operator method, such as `__add__`, that calls the array API function `name`."""

    def method(self: Any, other: Any) -> Any:
        operand = to_nested_operand(other)
        if operand is None:
            return NotImplemented
        if isinstance(operand, Ragged):
            operand = operand._boxed()  # type: ignore[attr-defined]
        elif find_backend(operand) is not None:
            return with_array(self, name, operand, reflected)
        return binary(self._boxed(), name, operand, reflected)._data[KEY]

    return method


def _reaches_ragged_dims(signature: str, inputs: tuple[Any, ...]) -> bool:
    """Tell whether a ufunc with a signature such as "(n),(n)->()" spans a ragged dimension."""
    cores = re.findall(r"\((.*?)\)", signature.partition("->")[0])
    return any(
        len(re.findall(r"\w+", core)) >= value._store.parts.values.ndim
        for core, value in zip(cores, inputs)
        if isinstance(value, Ragged)
    )


def _is_swapped_product(func: Any, first: Any, second: Any) -> bool:
    """Tell whether a call of torch's `matmul` stands for `second @ first`.

    `torch.compile` turns both `nt @ matrix` and `matrix @ nt` into `matrix.matmul(nt)`. Only
    `nt @ matrix` is supported, so the call is read that way, unless the shapes show that
    `matrix @ nt` is a valid product over a dimension that is not ragged.
    """
    if compiling_backend() is None or isinstance(first, Ragged) or func is not type(first).matmul:
        return False
    return bool(first.shape[-1] != second._full_shape()[-2] or second.ndim < 4)


def call_ufunc(tensor: Any, ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: Any) -> Any:
    """Implement `NestedTensor.__array_ufunc__`."""
    if method != "__call__" or kwargs or ufunc.nout != 1:
        return NotImplemented
    if ufunc is np.matmul and inputs[0] is tensor and not isinstance(inputs[1], Ragged):
        return tensor @ inputs[1]
    if ufunc.signature is not None and _reaches_ragged_dims(ufunc.signature, inputs):
        raise EntryError(
            f"{ufunc.__name__} works along a ragged dimension here, so it would mix the rows "
            "of a nested tensor. Apply it to the rows from unbind() one by one, or pad first."
        )
    if len(inputs) == 1:
        return tensor.map(ufunc)
    name = {"power": "pow"}.get(ufunc.__name__, ufunc.__name__)
    reflected = inputs[0] is not tensor
    return operator_method(name, reflected)(tensor, inputs[0] if reflected else inputs[1])


def call_torch_function(func: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Implement `NestedTensor.__torch_function__`."""
    # `torch.compile` also sends every operator between a tensor and a nested tensor here.
    name = str(func.__name__)
    if name in TORCH_OPERATORS and len(args) == 2 and not options:
        standard, is_swapped = TORCH_OPERATORS[name]
        left, right = args[::-1] if is_swapped else args
        if isinstance(left, Ragged):
            return operator_method(standard)(left, right)
        return operator_method(standard, True)(right, left)
    if name == "matmul" and not options:
        left, right = args[::-1] if _is_swapped_product(func, *args) else args
        return NotImplemented if find_backend(left) is not None else left.__matmul__(right)
    operands = [x for x in (*args, *options.values()) if hasattr(x, "shape")]
    is_alone = len(operands) == 1 and len(args) and operands[0] is args[0]
    if name in _POINTWISE and is_alone and not options.get("inplace"):
        return args[0].map(lambda values: func(values, *args[1:], **options))
    return NotImplemented
