"""The classes of `tensordict.routing`, as torch modules."""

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
    """Normalise keys, such as `("a",)` to `"a"`. Return the same list if nothing changes."""
    flat = [(unravel_key(key) or key) if isinstance(key, tuple) else key for key in keys]
    return keys if flat == keys else flat


def _reset_children(module: nn.Module) -> None:
    """Reset the submodules, children first, so that a parent can override their initial values.

    A wrapper forwards `reset_parameters` to its module, which is therefore reset twice. That is
    deliberate: a seeded program then gets the same random numbers as on PyTorch's tensordict.
    """
    for child in module.children():
        _reset_children(child)
        reset = getattr(child, "reset_parameters", None)
        if callable(reset):
            reset()


class TensorDictModuleBase(nn.Module, Keyed):
    """The base class for torch modules whose `forward` accepts and returns a container.

    In a subclass, set `in_keys` and `out_keys` to the keys that `forward` reads and writes. They
    can be class attributes, or be set in `__init__`.

    Example:
        >>> import torch
        >>> class Double(TensorDictModuleBase):
        ...     in_keys = ["x"]
        ...     out_keys = ["y"]
        ...
        ...     def forward(self, tensordict):
        ...         return tensordict.set("y", 2 * tensordict["x"])
        >>> Double()(TensorDict(x=torch.ones(2)))["y"]
        tensor([2., 2.])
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
        # `self.module` is slow: torch finds a submodule only after the normal lookup has failed.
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
        """Call `reset_parameters` on every submodule that has it, starting with the innermost.

        Args:
            parameters: A container with the structure that `from_module` returns for this module.
                If you pass one, its tensors are reset in place instead of the module's own.

        Returns:
            A container of the new values if you passed `parameters`, and otherwise None.
        """
        if parameters is not None:
            if parameters.ndim:
                raise RuntimeError(
                    "Cannot reset batched parameters: their batch size must be [], but it is "
                    f"{list(parameters.batch_size)}. Reset each row of parameters.unbind(0)."
                )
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
    """Calls a torch module on some entries of a container, and stores its results.

    If you call it with tensors instead of a container, it returns tensors. You can read the
    attributes of the wrapped module, such as `weight`, directly from the wrapper.

    Args:
        module: A module or a function. It can return one value, a tuple with a value for each of
            `out_keys`, or a mapping that contains all of `out_keys`.
        in_keys: The keys of the entries to pass as positional arguments. To pass keyword
            arguments, use a dict from argument name to key.
        out_keys: The key to store each result under. Use "_" to discard a result.
        out_to_in_map: Pass False if your `in_keys` dict maps from key to argument name.
        inplace: Where to store the results. With True, they go into the input container. With
            "empty", they go into `input.empty()`, which has the input's batch size. With False
            or None, they go into a new container without batch dimensions.
        method: The name of a method of `module`, to call instead of `module` itself.
        method_kwargs: Keyword arguments to pass in every call.
        strict: If True, raise an error when one of `in_keys` is missing from the container. By
            default, the module receives None for a missing entry.
        get_kwargs: Options for the `get` calls that read the inputs, such as `{"as_list": True}`.

    Example:
        >>> import torch
        >>> critic = TensorDictModule(torch.nn.Linear(3, 1), in_keys=["obs"], out_keys=["value"])
        >>> critic(TensorDict(obs=torch.ones(5, 3), batch_size=[5]))["value"].shape
        torch.Size([5, 1])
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
    """Look up an attribute on `wrapper`, and then on the module that it wraps."""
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
    # A property raised AttributeError. Read it again, so that the user sees that error.
    return object.__getattribute__(wrapper, name)


class TensorDictModuleWrapper(TensorDictModuleBase):
    """A base class for changing part of the behaviour of another module.

    The wrapper forwards calls, and attributes such as `in_keys`, to the wrapped module. Subclass it
    and override what you want to change.

    Args:
        td_module: The module to wrap. It accepts and returns a container.

    Example:
        >>> import torch
        >>> class Clipped(TensorDictModuleWrapper):
        ...     def forward(self, tensordict):
        ...         result = self.td_module(tensordict)
        ...         return result.set("y", result["y"].clamp(max=2))
        >>> module = Clipped(TensorDictModule(torch.exp, in_keys=["x"], out_keys=["y"]))
        >>> module(TensorDict(x=torch.tensor([0.0, 5.0])))["y"]
        tensor([1., 2.])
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
        # The call was made with tensors, so `td_module` returned one for each of its own out keys.
        by_key = dict(zip([key for key in self.td_module.out_keys if key != "_"], result))
        selected = tuple([by_key[key] for key in self.out_keys])
        return selected[0] if len(selected) == 1 else selected

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call `td_module`."""
        return self.td_module(*args, **kwargs)


def _listed(keys: list[NestedKey] | str | None) -> list[NestedKey]:
    return [keys] if isinstance(keys, str) else unravel_key_list(list(keys or ()))


class WrapModule(TensorDictModuleBase):
    """Makes a module from a function that accepts and returns a container.

    Args:
        func: The function.
        inplace: If True, update the input container with the function's result, and return the
            input.
        in_keys: The keys that the function reads. A `TensorDictSequential` uses them to work out
            its own keys. They are not checked.
        out_keys: The keys that the function writes. They are not checked either.

    Example:
        >>> import torch
        >>> double = WrapModule(lambda td: td.set("y", 2 * td["x"]), in_keys=["x"], out_keys=["y"])
        >>> double(TensorDict(x=torch.ones(2)))["y"]
        tensor([2., 2.])
    """

    def __init__(
        self,
        func: Callable[..., Any],
        *,
        inplace: bool = False,
        in_keys: list[NestedKey] | str | None = None,
        out_keys: list[NestedKey] | str | None = None,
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
    """The former name of `WrapModule`, which older pickles refer to."""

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
    """Runs modules in order on one container. Each can read what the earlier modules wrote.

    The sequence's `in_keys` are the keys that a module reads and no earlier module writes. Its
    `out_keys` are all the keys that the modules write. You can index, slice and edit a sequence
    like a list. If you create it from a dict, you can also index it by name.

    Args:
        *modules: The modules, or one list, dict, `ModuleList` or `ModuleDict` of them. Each accepts
            and returns a container. Functions are wrapped in a `WrapModule`.
        partial_tolerant: If True, skip a module when one of its `in_keys` is missing. On a lazy
            stack, such a module runs on the members that have all of its `in_keys`.
        selected_out_keys: The results to keep. See `select_out_keys`.
        inplace: Where to store the results after the last module, with the same choices as for
            `TensorDictModule`. By default, each module follows its own `inplace` setting.

    Example:
        >>> import torch
        >>> model = TensorDictSequential(
        ...     TensorDictModule(torch.nn.Linear(3, 8), in_keys=["obs"], out_keys=["hidden"]),
        ...     TensorDictModule(torch.nn.Linear(8, 1), in_keys=["hidden"], out_keys=["value"]),
        ... )
        >>> list(model(TensorDict(obs=torch.ones(5, 3), batch_size=[5])).keys())
        ['obs', 'hidden', 'value']
    """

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
        # Use `super()`: with multiple inheritance, the next class may be another
        # `TensorDictModule`, whose `__init__` must run too.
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


def as_tensordict_module(
    *, in_keys: Any, out_keys: Any
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a function or method of tensors, so that you can call it with a container.

    Args:
        in_keys: The keys of the entries to pass as arguments, as for `TensorDictModule`.
        out_keys: The key to store each result under.

    Example:
        >>> import torch
        >>> @as_tensordict_module(in_keys=["x"], out_keys=["y"])
        ... def double(x):
        ...     return 2 * x
        >>> double(TensorDict(x=torch.ones(2)))["y"]
        tensor([2., 2.])
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        keyed = KeyedFunction(function, in_keys, out_keys)
        if next(iter(inspect.signature(function).parameters), None) != "self":
            return functools.wraps(function)(lambda *args, **kwargs: keyed(*args, **kwargs))

        @functools.wraps(function)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            # Use a `KeyedFunction`, because compiled code cannot create a torch module.
            bound = functools.partial(function, self)
            return KeyedFunction(bound, in_keys, out_keys)(*args, **kwargs)

        return method

    return decorate
