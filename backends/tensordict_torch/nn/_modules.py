"""The key routing of `tensordict.routing`, as torch modules."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import torch
from torch import nn

from tensordict import NestedKey, TensorDictBase, unravel_key, unravel_key_list
from tensordict.routing import Keyed, KeyedFunction, KeyedSequence
from tensordict_torch._private import children_of, forward_hooks
from tensordict_torch.nn._local_functions import unwrap_functions, wrap_local_functions


def _drop_unselected(module: Any, args: Any, result: Any) -> Any:
    return module._drop_unselected(result)


def _with_flat_keys(keys: list[Any]) -> list[Any]:
    """Spell each key one way, so that lists can be compared. A list that does so is not copied."""
    flat = [(unravel_key(key) or key) if isinstance(key, tuple) else key for key in keys]
    return keys if flat == keys else flat


def _reset_children(module: nn.Module) -> None:
    """Reset the submodules, each after those that it holds, so that its own choices last.

    A wrapper passes the call on, which resets its module twice. That keeps the random numbers in
    step with PyTorch's tensordict.
    """
    for child in module.children():
        _reset_children(child)
        reset = getattr(child, "reset_parameters", None)
        if callable(reset):
            reset()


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
        return str(type(self).__name__)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("in_keys", "out_keys") and isinstance(value, list):
            value = _with_flat_keys(value)
        super().__setattr__(name, value)

    def _wrapped(self) -> Any:
        # As an attribute, a submodule is found only after the usual lookup has failed.
        child = children_of(self).get("module")
        return self.module if child is None else child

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
        """Call `reset_parameters` of every submodule that has it, the innermost first.

        Given `parameters`, which `from_module` could have made, it resets and returns those, and
        leaves the module's own alone.
        """
        if parameters is not None:
            if parameters.ndim:
                raise RuntimeError("Cannot reset batched parameters. Reset each one, then stack.")
            with parameters.data.to_module(self):
                self.reset_parameters_recursive()
                return TensorDictBase.from_module(self)
        _reset_children(self)
        own: Any = getattr(type(self), "reset_parameters", None)
        if own is not None:
            own(self)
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

    def __init__(
        self,
        module: Any,
        in_keys: Any,
        out_keys: Any,
        *,
        out_to_in_map: bool | None = None,
        inplace: bool | Literal["empty"] | None = True,
        method: str | None = None,
        method_kwargs: Mapping[str, Any] | None = None,
        strict: bool = False,
        get_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        nn.Module.__init__(self)
        KeyedFunction.__init__(
            self,
            module,
            in_keys,
            out_keys,
            out_to_in_map=out_to_in_map,
            inplace=inplace,
            method=method,
            method_kwargs=method_kwargs,
            strict=strict,
            get_kwargs=get_kwargs,
        )

    @property
    def device(self) -> Any:
        """The wrapped module's `device`, or else that of the first parameter, or else the CPU."""
        if "_device_given" in vars(self):
            return self._device_given
        own = getattr(self.module, "device", None)
        if own is not None:
            return own
        first = next(self.parameters(), None)
        return torch.device("cpu") if first is None else first.device

    @device.setter
    def device(self, device: Any) -> None:
        self._device_given = device

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "device" in state:  # Older pickles of subclasses have it as a plain attribute.
            state["_device_given"] = state.pop("device")
        super().__setstate__(state)

    def __getattr__(self, name: str) -> Any:
        return _own_or_wrapped(self, name, "module", hidden_prefix="_")


def _own_or_wrapped(wrapper: nn.Module, name: str, wrapped_name: str, hidden_prefix: str) -> Any:
    """Return a member of a module, or else the attribute of the module that it wraps."""
    try:
        return nn.Module.__getattr__(wrapper, name)
    except AttributeError:
        if name == wrapped_name or name.startswith(hidden_prefix):
            raise
        wrapped = getattr(wrapper, wrapped_name)
        if hasattr(wrapped, name):
            return getattr(wrapped, name)
        if not isinstance(getattr(type(wrapper), name, None), property):
            raise
    return object.__getattribute__(wrapper, name)  # The property has failed. Show its own error.


class TensorDictModuleWrapper(TensorDictModuleBase):
    """Acts as the module `td_module`, except where a subclass overrides it.

    Attributes that it lacks, such as `in_keys`, are read from `td_module`.
    """

    def __init__(self, td_module: Any) -> None:
        super().__init__()
        self.td_module = td_module

    def __getattr__(self, name: str) -> Any:
        return _own_or_wrapped(self, name, "td_module", hidden_prefix="__")

    @property
    def out_keys_source(self) -> list[Any]:
        """All the keys that `td_module` computes."""
        return list(getattr(self.td_module, "out_keys_source", self.td_module.out_keys))

    def reset_out_keys(self) -> Self:
        vars(self).pop("out_keys", None)
        self._all_out_keys = None
        return self

    def _drop_unselected(self, result: Any) -> Any:
        if self._all_out_keys is None or not isinstance(result, tuple):
            return super()._drop_unselected(result)
        # The call was made with tensors, and `td_module` has returned all of its own.
        by_key = dict(zip([key for key in self.td_module.out_keys if key != "_"], result))
        selected = tuple([by_key[key] for key in self.out_keys])
        return selected[0] if len(selected) == 1 else selected

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call `td_module`."""
        return self.td_module(*args, **kwargs)


def _listed(keys: list[NestedKey] | str | None) -> list[NestedKey]:
    return [keys] if isinstance(keys, str) else unravel_key_list(list(keys or ()))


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
        self.in_keys = _listed(in_keys)
        self.out_keys = _listed(out_keys)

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

    forward = KeyedSequence.forward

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

    def _steps(self) -> list[Any]:
        return list(children_of(self._wrapped()).values())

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
