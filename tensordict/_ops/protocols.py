"""Making NumPy's and torch's own functions accept containers.

`__array_function__`, `__array_ufunc__` and `__torch_function__` all receive the function that was
called. The tables here are keyed by its name, so this module does not have to import torch.
"""

from collections.abc import Callable
from typing import Any

from tensordict._core.dispatch import map_arrays
from tensordict._core.node import Node
from tensordict._ops import namespace
from tensordict._ops.combine import cat, stack
from tensordict._ops.creation import full_like
from tensordict._ops.elementwise import either_side
from tensordict._ops.output import write_out


def _either(dim: int | None, axis: int | None) -> int:
    if dim is not None and axis is not None:
        raise TypeError("Give dim or axis, not both.")
    return dim or axis or 0


def _joiner(join: Callable[..., Any]) -> Callable[..., Any]:
    def call(tensors: Any, dim: Any = None, out: Any = None, *, axis: Any = None) -> Any:
        return join(tensors, _either(dim, axis), out=out)

    return call


def _method(name: str) -> Callable[..., Any]:
    def call(input: Any, *args: Any, **kwargs: Any) -> Any:
        if "axis" in kwargs:
            kwargs["dim"] = kwargs.pop("axis")
        if "keepdims" in kwargs:
            kwargs["keepdim"] = kwargs.pop("keepdims")
        return getattr(input, name)(*args, **kwargs)

    return call


def _scaled(name: str) -> Callable[..., Any]:
    def call(input: Any, other: Any, *, alpha: Any = None, out: Any = None) -> Any:
        return write_out(either_side(name, input, other if alpha is None else other * alpha), out)

    return call


def each_like(func: Any, input: Node, *args: Any, **options: Any) -> Any:
    """Call a function such as `torch.rand_like` on each array, with all its options."""
    device = options.pop("device", None)
    source: Any = input if device is None else full_like(input, 0, device=device)
    return map_arrays(source, lambda _, arrays: [func(x, *args, **options) for x in arrays])


def _with_ddof(spread: Callable[..., Any]) -> Callable[..., Any]:
    def call(a: Any, axis: Any = None, *, ddof: float = 0, **options: Any) -> Any:
        return spread(a, axis, **({"correction": ddof} if ddof else {}), **options)

    return call


def _reflected(name: str) -> Callable[..., Any]:
    return lambda input, other: either_side(name, other, input)


# Each array API function, with the names under which torch and NumPy call it.
_OPERATORS = {
    "add": ("add",),
    "subtract": ("sub",),
    "multiply": ("mul",),
    "divide": ("div", "truediv", "true_divide"),
    "floor_divide": ("floordiv",),
    "remainder": ("mod",),
    "pow": ("power",),
    "bitwise_and": ("and",),
    "bitwise_or": ("or",),
    "bitwise_xor": ("xor",),
    "not_equal": ("ne",),
    "less": ("lt",),
    "less_equal": ("le",),
    "greater": ("gt",),
    "greater_equal": ("ge",),
}
_ALIASES = {alias: name for name, aliases in _OPERATORS.items() for alias in (name, *aliases)}
TORCH_OPERATORS = {
    **{
        spelling: (name, False)
        for alias, name in _ALIASES.items()
        for spelling in (alias, f"__{alias}__")
    },
    **{f"__r{alias}__": (name, True) for alias, name in _ALIASES.items()},
    **dict.fromkeys(("eq", "__eq__"), ("equal", False)),
}
"""For each name of an operator in torch, its array API function, and whether it swaps operands."""
_NUMPY_NAMES = {
    **{f"arc{name[1:]}": name for name in ("acos", "asin", "atan", "acosh", "asinh", "atanh")},
    "absolute": "abs",
    "arctan2": "atan2",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    "rint": "round",
    **{alias: name for name, aliases in _OPERATORS.items() for alias in aliases},
}
UFUNCS = {
    **namespace.ELEMENTWISE,
    **{alias: namespace.ELEMENTWISE[name] for alias, name in _NUMPY_NAMES.items()},
}
LIKE = ("empty_like", "full_like", "ones_like", "zeros_like")
RANDOM = ("rand_like", "randint_like", "randn_like")

# The functions that NumPy has under the standard's name and with its meaning.
_STANDARD = """all any argmax argmin broadcast_arrays broadcast_to clip count_nonzero
cumulative_prod cumulative_sum diff expand_dims flip imag matrix_transpose max mean min moveaxis
prod real repeat reshape roll round squeeze stack sum take tile unstack where"""
NUMPY_FUNCTIONS = {
    **{name: getattr(namespace, name) for name in (*LIKE, *_STANDARD.split())},
    "amax": namespace.max,
    "amin": namespace.min,
    "concatenate": namespace.concat,
    "std": _with_ddof(namespace.std),
    "var": _with_ddof(namespace.var),
    "transpose": namespace.permute_dims,
    "swapaxes": _method("swapaxes"),
}

# The functions of torch that call the container's method of the same name.
_METHODS = """addcdiv addcmul all amax amin any atleast_1d atleast_2d
atleast_3d broadcast_to chunk clamp clamp_max clamp_min clone cummax cummin erf erfc
flatten flip fliplr flipud frac gather isneginf isposinf isreal lerp lgamma
logsumexp masked_fill masked_select max mean min moveaxis movedim nanmean nansum narrow neg permute
prod quantile repeat_interleave reshape roll rot90 sigmoid softmax split squeeze std sum swapaxes
swapdims tensor_split tile transpose unbind unflatten unsqueeze var rsub
abs_ acos_ asin_ atan_ ceil_ clamp_max_ clamp_min_ cos_ cosh_ erf_ erfc_ exp_ expm1_ floor_ frac_
log_ log10_ log1p_ log2_ neg_ reciprocal_ round_ sigmoid_ sin_ sinh_ sqrt_ tan_ tanh_ trunc_"""
TORCH_FUNCTIONS = {
    **{name: _method(name) for name in _METHODS.split()},
    **{name: call for name, call in UFUNCS.items() if name != "equal"},  # It returns one bool.
    **{name: getattr(namespace, name) for name in LIKE},
    "where": namespace.where,
    "add": _scaled("add"),
    **dict.fromkeys(("sub", "subtract"), _scaled("subtract")),
    **{f"__{name}__": call for name, call in UFUNCS.items()},
    **{f"__r{alias}__": _reflected(name) for alias, name in _ALIASES.items()},
    **dict.fromkeys(("cat", "concat", "concatenate"), _joiner(cat)),
    **dict.fromkeys(("eq", "__eq__"), UFUNCS["equal"]),
    "stack": _joiner(stack),
}
