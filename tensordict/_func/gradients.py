"""Differentiating a function of trees."""

from __future__ import annotations  # torch.compile cannot evaluate inner functions' annotations.

from collections.abc import Callable
from typing import Any

from tensordict._errors import EntryError
from tensordict._func.leaves import Home, is_python_number
from tensordict._func.trees import Tree, is_leaf, show_place
from tensordict._typing import Array
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import COMPLEX, FLOAT, kind_of


def _checked_scalar(value: Any, home: Home) -> Array:
    got = f"a {type(value).__name__}"
    if is_leaf(value) and not is_python_number(value):
        (array,) = home.arrays([value])
        if not array.ndim and kind_of(dtype_of(array)) == FLOAT:
            return array
        got = f"{dtype_of(array)} of shape {list(array.shape)}"
    raise EntryError(
        f"A gradient needs f to return a real floating-point array of shape [], got {got}. "
        "Reduce it with sum or mean. To return a pair (value, aux), pass has_aux=True."
    )


def value_and_grad(
    f: Callable[..., Any], has_aux: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Array, Any, Any]:
    """Return the value of `f`, its `aux` or None, and the gradient for its first argument."""
    if not args:
        raise TypeError(
            "The gradient is taken with respect to the first positional argument, but there is "
            "none. Pass the parameters by position."
        )
    params = Tree(args[0], "args[0]")
    if not params.leaves:
        raise EntryError("args[0] has no arrays to take a gradient for. Pass the parameters first.")
    home = Home([*params.leaves, *args[1:], *kwargs.values()], "grad")
    arrays = home.arrays(params.leaves)
    for array, place in zip(arrays, params.places):
        if kind_of(dtype_of(array)) not in (FLOAT, COMPLEX):
            raise EntryError(
                f"{show_place(place)} is {dtype_of(array)}, which has no gradient. "
                "Cast it to a floating-point dtype, or pass it in another argument."
            )
    auxes: list[Tree] = []
    rest, keywords = home.followed((args[1:], kwargs))

    def on_arrays(arrays: list[Array]) -> tuple[Array, list[Array]]:
        result = f(params.build(arrays), *rest, **keywords)
        if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise TypeError(
                "With has_aux=True, f must return a pair (value, aux), but returned "
                f"a {type(result).__name__}. Return both, or leave has_aux out."
            )
        value, aux = result if has_aux else (result, None)
        auxes.append(Tree(aux, "aux"))
        return _checked_scalar(value, home), home.arrays(auxes[0].leaves)

    value, others, grads = home.backend.value_and_grad(on_arrays, arrays)
    return value, auxes[0].build(others), params.build(grads)
