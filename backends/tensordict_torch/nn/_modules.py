"""The key routing of `tensordict.routing`, as torch modules."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import nn

from tensordict import NestedKey, TensorDictBase, unravel_key_list
from tensordict.routing import Keyed, KeyedFunction, KeyedSequence
from tensordict_torch._private import forward_hooks
from tensordict_torch.nn._local_functions import unwrap_functions, wrap_local_functions


def _drop_unselected(module: Any, args: Any, result: Any) -> Any:
    return module._drop_unselected(result)


class TensorDictModuleBase(nn.Module, Keyed):
    """A module whose `forward` takes and returns a container.

    A subclass sets `in_keys` and `out_keys`, in the class or in `__init__`.
    """

    @staticmethod
    def is_tdmodule_compatible(module: Any) -> bool:
        """Tell whether an object has `in_keys` and `out_keys`."""
        return hasattr(module, "in_keys") and hasattr(module, "out_keys")

    @property
    def __name__(self) -> str:
        return type(self).__name__

    def __getstate__(self) -> dict[str, Any]:
        return wrap_local_functions(super().__getstate__())  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(unwrap_functions(state))  # type: ignore[no-untyped-call]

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
        if not self.is_tdmodule_compatible(self):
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

    @property
    def device(self) -> torch.device:
        """The device of the first parameter, or the CPU if there is none."""
        first = next(self.parameters(), None)
        return torch.device("cpu") if first is None else first.device

    def __getattr__(self, name: str) -> Any:
        return _own_or_wrapped(self, name, "module")


def _own_or_wrapped(wrapper: nn.Module, name: str, wrapped_name: str) -> Any:
    """Return a member of a module, or else the public attribute of the module that it wraps."""
    try:
        return nn.Module.__getattr__(wrapper, name)
    except AttributeError:
        if name == wrapped_name or name.startswith("_"):
            raise
        wrapped = getattr(wrapper, wrapped_name)
        if not hasattr(wrapped, name):
            raise
    return getattr(wrapped, name)


class TensorDictModuleWrapper(TensorDictModuleBase):
    """Acts as the module `td_module`, except where a subclass overrides it.

    Attributes that it lacks, such as `in_keys`, are read from `td_module`.
    """

    def __init__(self, td_module: nn.Module) -> None:
        super().__init__()
        self.td_module = td_module

    def __getattr__(self, name: str) -> Any:
        return _own_or_wrapped(self, name, "td_module")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call `td_module`."""
        return self.td_module(*args, **kwargs)


class WrapModule(TensorDictModuleBase):
    """A function from container to container, as a module.

    Args:
        func: The function.
        inplace: Update the input with the function's result, and return the input.
        in_keys: The keys that it reads, for a sequence to know. They are not checked.
        out_keys: The keys that it writes, likewise.
    """

    def __init__(
        self,
        func: Callable[..., Any],
        *,
        inplace: bool = False,
        in_keys: list[NestedKey] | None = None,
        out_keys: list[NestedKey] | None = None,
    ) -> None:
        super().__init__()
        self.func = func
        self.inplace = inplace
        self.in_keys = unravel_key_list(list(in_keys or ()))
        self.out_keys = unravel_key_list(list(out_keys or ()))

    def forward(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        """Call the function."""
        result = self.func(data, *args, **kwargs)
        if self.inplace and result is not data:
            return data.update(result)
        return result


class _Step(WrapModule):
    """What older pickles hold in place of a `WrapModule`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "function" in state:
            state.update(func=state.pop("function"), inplace=False)
        super().__setstate__(state)


def _as_module(step: Any) -> nn.Module:
    if isinstance(step, nn.Module):
        return step
    in_keys, out_keys = getattr(step, "in_keys", None), getattr(step, "out_keys", None)
    return WrapModule(step, in_keys=in_keys, out_keys=out_keys)


class TensorDictSequential(TensorDictModule, KeyedSequence):
    """Modules that run in turn on one container. The arguments are `KeyedSequence`'s."""

    forward = KeyedSequence.forward  # type: ignore[assignment]

    def __init__(
        self,
        *modules: Any,
        partial_tolerant: bool = False,
        selected_out_keys: Any = None,
        inplace: Any = None,
    ) -> None:
        if len(modules) == 1 and isinstance(modules[0], (nn.ModuleList, nn.ModuleDict)):
            held = modules[0]
            modules = (dict(held.items()) if isinstance(held, nn.ModuleDict) else list(held),)
        # A subclass may put another kind of `TensorDictModule` next in line.
        super().__init__(module=nn.ModuleList(), in_keys=[], out_keys=[])
        KeyedSequence.__init__(
            self,
            *modules,
            partial_tolerant=partial_tolerant,
            selected_out_keys=selected_out_keys,
            inplace=inplace,
        )

    def _hold(self, steps: list[Any] | dict[str, Any]) -> Any:
        if isinstance(steps, dict):
            return nn.ModuleDict({name: _as_module(step) for name, step in steps.items()})
        return nn.ModuleList([_as_module(step) for step in steps])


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
