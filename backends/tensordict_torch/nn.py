"""The key routing of `tensordict.routing`, as torch modules. Import them from `tensordict.nn`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Self

from torch import nn

from tensordict import NestedKey, TensorDictBase
from tensordict.routing import Keyed, KeyedFunction, KeyedSequence
from tensordict_torch._params import TensorDictParams
from tensordict_torch._private import forward_hooks

__all__ = [
    "TensorDictModule",
    "TensorDictModuleBase",
    "TensorDictParams",
    "TensorDictSequential",
    "as_tensordict_module",
]


def _drop_unselected(module: Any, args: Any, result: Any) -> Any:
    return module._drop_unselected(result)


class TensorDictModuleBase(nn.Module, Keyed):
    """A module whose `forward` takes and returns a container.

    A subclass sets `in_keys` and `out_keys`, in the class or in `__init__`.
    """

    def select_out_keys(self, *out_keys: NestedKey) -> Self:
        super().select_out_keys(*out_keys)
        if _drop_unselected not in forward_hooks(self):
            self.register_forward_hook(_drop_unselected)
        return self

    def reset_parameters_recursive(self, parameters: TensorDictBase | None = None) -> Any:
        """Call `reset_parameters` of every submodule that has it.

        Given `parameters`, which `from_module` could have made, it resets and returns those, and
        leaves the module's own alone.
        """
        if parameters is not None:
            if parameters.ndim:
                raise RuntimeError("Cannot reset batched parameters. Reset each one, then stack.")
            with parameters.data.to_module(self):
                self.reset_parameters_recursive()
                return TensorDictBase.from_module(self)
        for module in self.modules():
            reset: Any = getattr(type(module), "reset_parameters", None)
            if reset is not None:
                reset(module)
        return None

    def extra_repr(self) -> str:
        if not hasattr(self, "in_keys") or not hasattr(self, "out_keys"):
            return ""
        return f"in_keys={self.in_keys}, out_keys={self.out_keys}"


class TensorDictModule(TensorDictModuleBase, KeyedFunction):
    """A module or function of tensors, fed from keys. The arguments are `KeyedFunction`'s.

    Attributes that it lacks, such as `weight`, are read from the wrapped module.
    """

    forward = KeyedFunction.forward

    def __init__(self, module: Any, in_keys: Any, out_keys: Any, **options: Any) -> None:
        nn.Module.__init__(self)
        KeyedFunction.__init__(self, module, in_keys, out_keys, **options)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "module" or name.startswith("_") or not hasattr(self.module, name):
                raise
        return getattr(self.module, name)


class _Step(nn.Module):
    """A plain function as a submodule."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        self.in_keys = list(getattr(function, "in_keys", ()))
        self.out_keys = list(getattr(function, "out_keys", ()))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class TensorDictSequential(TensorDictModuleBase, KeyedSequence):
    """Modules that run in turn on one container. The arguments are `KeyedSequence`'s."""

    forward = KeyedSequence.forward

    def __init__(self, *modules: Any, **options: Any) -> None:
        nn.Module.__init__(self)
        if len(modules) == 1 and isinstance(modules[0], (nn.ModuleList, nn.ModuleDict)):
            held = modules[0]
            modules = (dict(held.items()) if isinstance(held, nn.ModuleDict) else list(held),)
        KeyedSequence.__init__(self, *modules, **options)

    def _hold(self, steps: list[Any] | dict[str, Any]) -> Any:
        def as_module(step: Any) -> nn.Module:
            return step if isinstance(step, nn.Module) else _Step(step)

        if isinstance(steps, dict):
            return nn.ModuleDict({name: as_module(step) for name, step in steps.items()})
        return nn.ModuleList([as_module(step) for step in steps])


def as_tensordict_module(*, in_keys: Any, out_keys: Any) -> Callable[[Callable[..., Any]], Any]:
    """Decorate a function or a method of tensors, so that it acts as a `TensorDictModule`."""

    def decorate(function: Callable[..., Any]) -> Any:
        keyed = KeyedFunction(function, in_keys, out_keys)
        if next(iter(inspect.signature(function).parameters), None) != "self":
            return functools.wraps(function)(lambda *args, **kwargs: keyed(*args, **kwargs))

        @functools.wraps(function)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            # Not a torch module, which compiled code cannot create.
            bound = functools.partial(function, self)
            return KeyedFunction(bound, in_keys, out_keys)(*args, **kwargs)

        return method

    return decorate
