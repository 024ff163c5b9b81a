"""Pickling the lambdas and nested functions that a module holds, which `pickle` cannot do."""

import copy
import functools
import importlib.util
import io
import pickle
from types import FunctionType
from typing import Any

from torch import Tensor, nn

from tensordict import TensorDictBase


def _is_local(value: Any) -> bool:
    """Tell whether a value is a function that cannot be found by its name."""
    if isinstance(value, functools.partial):
        return _is_local(value.func)
    return isinstance(value, FunctionType) and "<" in value.__code__.co_qualname


class _ByValue:
    """Wraps a function in a module's state. Unpickling the wrapper returns the function."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.function, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        # Leave modules, tensors and containers to the outer pickler. If a layer that the function
        # calls were pickled here, it would load as a separate copy of the model's layer.
        shared: list[Any] = []

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, value: Any) -> int | None:
                is_shared = isinstance(value, (nn.Module, Tensor, TensorDictBase))
                if not is_shared or "<" in type(value).__qualname__:
                    return None
                shared.append(value)
                return len(shared) - 1

        file = io.BytesIO()
        Pickler(file).dump(self.function)
        return _load_function, (file.getvalue(), shared)


def _load_function(data: bytes, shared: list[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return shared[index]

    return Unpickler(io.BytesIO(data)).load()


def wrap_local_functions(state: dict[str, Any]) -> dict[str, Any]:
    """Return a module's state in a form that pickles, if cloudpickle is installed."""
    local = {name: _ByValue(value) for name, value in state.items() if _is_local(value)}
    if local and importlib.util.find_spec("cloudpickle"):
        return {**state, **local}
    return state


def unwrap_functions(state: dict[str, Any]) -> dict[str, Any]:
    """Undo `wrap_local_functions`, for `copy.copy`, which passes the state on without pickling."""
    return {
        name: value.function if isinstance(value, _ByValue) else value
        for name, value in state.items()
    }
