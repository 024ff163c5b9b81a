"""Torch's compiler and function transforms, as `tensordict.func` uses them."""

from __future__ import annotations  # torch.compile cannot evaluate inner functions' annotations.

from collections.abc import Callable, Mapping
from functools import cache
from types import FunctionType
from typing import Any

import torch

from tensordict_torch._arrays import Tensor, TorchArrays, is_transformed

Tensors = list[Tensor]


def _with_own_code(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy of a decorated function that has its own code object.

    torch limits recompilations for each code object, which all of a decorator's wrappers share.
    """
    if not (isinstance(function, FunctionType) and hasattr(function, "__wrapped__")):
        return function
    code, scope = function.__code__.replace(), function.__globals__
    own = FunctionType(code, scope, None, function.__defaults__, function.__closure__)
    own.__kwdefaults__ = function.__kwdefaults__
    return own


class TorchFunc(TorchArrays):
    """The part of the torch backend that loops over, maps, compiles and differentiates."""

    def row_reader(self, array: Tensor) -> Callable[[int], Tensor]:
        if not (array.requires_grad or is_transformed()):
            return lambda row: array[row]
        rows = array.unbind(0)  # The gradient of each `array[row]` would be as large as `array`.
        return lambda row: rows[row]

    def fills_in_place(self, row: Tensor) -> bool:
        # Autograd and the compiler would copy the whole result for each write, and vmap may refuse.
        return not (row.requires_grad or is_transformed())

    def vmap(self, function: Callable[[Tensors], Tensors], xs: Tensors, length: int) -> Tensors:
        if not length:  # Some of torch's batching rules divide by the length.
            return super().vmap(function, xs, length)

        # `torch.vmap` needs a tensor among the arguments and among the results.
        def with_stand_in(stand_in: Tensor, *row: Tensor) -> tuple[Tensor, ...]:
            return stand_in, *function(list(row))

        stand_in = torch.empty((length, 0), device="cpu")
        _, *results = torch.vmap(with_stand_in)(stand_in, *xs)
        return self._apart(results, xs)

    def _apart(self, results: Tensors, arguments: Tensors) -> Tensors:
        """Make results safe to write into, by cloning any that are expanded or may be views."""
        is_shared = is_transformed() or self.may_overlap([*results, *arguments])
        return [y.clone() if is_shared or 0 in y.stride() else y for y in results]

    def compile(
        self, function: Callable[..., Any], donated: tuple[int, ...], options: Mapping[str, Any]
    ) -> Callable[..., Any]:
        # `donated` is ignored: torch already writes into the arguments in place.
        compiled = cache(lambda: torch.compile(_with_own_code(function), **options))

        def call(*args: Any, **kwargs: Any) -> Any:
            # The compiler cannot start inside `torch.func`'s transforms.
            return (function if is_transformed() else compiled())(*args, **kwargs)

        return call

    def value_and_grad(
        self, function: Callable[[Tensors], tuple[Tensor, Tensors]], arrays: Tensors
    ) -> tuple[Tensor, Tensors, Tensors]:
        grads, (value, others) = torch.func.grad_and_value(function, has_aux=True)(arrays)
        return value, others, self._apart(list(grads), arrays)
