"""A container that is also a module."""

import copy
from collections.abc import (
    Callable,
    ItemsView,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    ValuesView,
)
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from tensordict import NestedKey, TensorDict, TensorDictBase, is_leaf_nontensor
from tensordict.backend import get_backend
from tensordict.base import ExternalTensorDict
from tensordict_torch._arrays import is_transformed
from tensordict_torch._private import WatchedModule, buffers_of, children_of, parameters_of

_REGISTERED = (nn.Parameter, nn.Buffer, nn.UninitializedBuffer)


class _Registered(MutableMapping[str, Any]):
    """The entries of a `TensorDictParams`, kept where torch looks for a module's tensors.

    So when `functional_call` or `Module.to` replaces a module's tensors, the entries change too.
    """

    def __init__(self, module: nn.Module, convert: Callable[[Any], Any]) -> None:
        self._own_parameters = parameters_of(module)
        self._own_buffers = buffers_of(module)
        self._children = children_of(module)
        self._others: dict[str, Any] = {}
        self._order: dict[str, None] = {}
        self.convert = convert

    def _home(self, key: str) -> dict[str, Any]:
        for home in (self._own_parameters, self._own_buffers, self._children):
            if key in home:
                return home
        return self._others

    def __getitem__(self, key: str) -> Any:
        own = self._own_parameters
        return own[key] if key in own else self._home(key)[key]

    def __contains__(self, key: object) -> bool:
        return key in self._order

    def _in_order(self) -> dict[str, Any]:
        entries = {**self._others, **self._children, **self._own_buffers, **self._own_parameters}
        return {key: entries[key] for key in self._order}

    def keys(self) -> KeysView[str]:
        return self._order.keys()

    def values(self) -> ValuesView[Any]:
        return self._in_order().values()

    def items(self) -> ItemsView[str, Any]:
        return self._in_order().items()

    def __setitem__(self, key: str, value: Any) -> None:
        value = self.convert(value)
        home = self._others
        if isinstance(value, Tensor):
            home = self._own_parameters if isinstance(value, nn.Parameter) else self._own_buffers
        elif isinstance(value, nn.Module):
            home = self._children
        if self._home(key) is not home:
            self._home(key).pop(key, None)
        home[key], self._order[key] = value, None

    def __delitem__(self, key: str) -> None:
        del self._home(key)[key], self._order[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._order)

    def __len__(self) -> int:
        return len(self._order)


class _Converter:
    """Converts tensors to parameters or buffers, and nested containers to modules.

    A tensor that appears under several keys becomes a single parameter, so tied weights stay tied.
    """

    def __init__(self, no_convert: bool) -> None:
        self.no_convert = no_convert
        self._made, self._made_buffers = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def __call__(self, value: Any) -> Any:
        if isinstance(value, TensorDictBase) and not isinstance(value, TensorDictParams):
            nested = TensorDictParams.__new__(TensorDictParams)
            nested._adopt(value, self)
            return nested
        if not isinstance(value, Tensor) or isinstance(value, _REGISTERED):
            return value
        if self.no_convert or not value.is_floating_point():
            return self._as_buffer(value)
        if value not in self._made:
            self._made[value] = nn.Parameter(value.detach())
        return self._made[value]

    def _as_buffer(self, tensor: Tensor) -> Tensor:
        # `nn.Buffer` would detach the tensor, and turn a memory-mapped one into a plain `Tensor`.
        if is_transformed() or type(tensor) is not Tensor or tensor.requires_grad:
            return tensor
        if tensor.layout != torch.strided or tensor.is_nested:
            return tensor
        memory = get_backend("torch").identity(tensor)  # Assigning `data` changes it.
        if tensor not in self._made_buffers or self._made_buffers[tensor][0] != memory:
            self._made_buffers[tensor] = (memory, nn.Buffer(tensor))
        buffer: Tensor = self._made_buffers[tensor][1]
        return buffer


class TensorDictParams(ExternalTensorDict, WatchedModule):  # type: ignore[misc]
    """A container whose tensors are the parameters and buffers of a module.

    Assign it to an attribute of your module, and that module's `parameters()`, `state_dict()` and
    `to()` include the entries. `clone`, `copy` and `to` return a `TensorDictParams`. Other
    operations, such as indexing and arithmetic, return a `TensorDict`.

    Args:
        parameters: A container or a dict with the entries. The result shares memory with its
            tensors, but adding or removing a key in one does not affect the other.
        no_convert: If True, register tensors that are not already parameters as buffers. By
            default, floating-point tensors become parameters, including those that you set later.
        lock: If True, lock the result, so that keys cannot be added or removed.
        **kwargs: Entries as keyword arguments, instead of `parameters`.

    Example:
        >>> import torch
        >>> model = torch.nn.Module()
        >>> model.params = TensorDictParams({"gain": torch.ones(2)})
        >>> [name for name, _ in model.named_parameters()]
        ['params.gain']
    """

    _get_hooks: tuple[Callable[[Any, Any], Any], ...] = ()

    def __init__(
        self,
        parameters: TensorDictBase | Mapping[Any, Any] | None = None,
        *,
        no_convert: bool = False,
        lock: bool = False,
        **kwargs: Any,
    ) -> None:
        if kwargs or not isinstance(parameters, TensorDictBase):
            parameters = TensorDict(parameters, **kwargs)
        if isinstance(parameters, TensorDictParams):
            parameters = TensorDictBase.copy(parameters)
        self._adopt(parameters.densify().to_backend("torch"), _Converter(no_convert))
        self.is_locked = lock

    def _adopt(self, source: TensorDictBase, convert: _Converter) -> None:
        nn.Module.__init__(self)
        self.no_convert = convert.no_convert
        ExternalTensorDict.__init__(self, _Registered(self, convert), source)

    def register_get_post_hook(self, hook: Callable[[Any, Any], Any]) -> None:
        """Register a function that can replace the value of an entry when you read it.

        The hook runs when you read an entry by key, or through `items` or `values`. It does not run
        for nested containers, and the stored entry does not change. `copy.deepcopy` keeps hooks,
        but `clone` and pickling do not.

        Args:
            hook: A function that is called as `hook(self, value)`. It returns the value to use, or
                None to keep `value`.

        Example:
            >>> import torch
            >>> params = TensorDictParams(gain=torch.ones(2))
            >>> params.register_get_post_hook(lambda params, value: value.detach() * 2)
            >>> params["gain"]
            tensor([2., 2.])
        """
        if not callable(hook):
            raise ValueError(f"The hook must be callable, got {hook!r}.")
        self._get_hooks = (*self._get_hooks, hook)

    def _after_hooks(self, value: Any) -> Any:
        if isinstance(value, TensorDictBase):
            return value
        for hook in self._get_hooks:
            result = hook(self, value)
            value = value if result is None else result
        return value

    def __getitem__(self, index: Any) -> Any:
        return self._after_hooks(super().__getitem__(index))

    def get(self, key: NestedKey, *args: Any, **options: Any) -> Any:
        value = super().get(key, *args, **options)
        return self._after_hooks(value) if self._get_hooks and key in self else value

    def get_at(self, key: NestedKey, index: Any, default: Any = None) -> Any:
        if self._get_hooks and key in self:
            return TensorDict(item=self.get(key)).get_at("item", index)
        return super().get_at(key, index, default)

    def items(self, *args: Any, **options: Any) -> Iterator[tuple[Any, Any]]:
        items = super().items(*args, **options)
        return ((key, self._after_hooks(x)) for key, x in items) if self._get_hooks else items

    def _tensors_replaced(self) -> None:
        tensors = [*self.parameters(), *self.buffers()]
        if self.device is not None and any(x.device != self.device for x in tensors):
            self.auto_device_()

    def __hash__(self) -> int:
        return id(self)  # Torch keeps modules in sets.

    def _like(self, source: TensorDictBase) -> Self:
        """Return a `TensorDictParams` of `source`, without turning buffers into parameters."""
        result = TensorDictParams.__new__(type(self))
        convert = _Converter(no_convert=True)
        result._adopt(source, convert)
        convert.no_convert = self.no_convert
        for module in result.modules():
            module.no_convert = self.no_convert  # type: ignore[assignment]
        return result

    def _converted(self, changed: TensorDictBase) -> Self:
        """Return a `TensorDictParams` of `changed`, which is a copy or a cast of `self`.

        An entry becomes a parameter if it is one in `self`, and tied entries stay tied.
        """
        made: dict[int, Tensor] = {}

        def register(new: Any, old: Any) -> Any:
            if not isinstance(old, Tensor) or new is old:
                return new
            if id(old) not in made:
                new = new.detach()
                if isinstance(old, nn.Parameter):
                    differentiable = new.is_floating_point() or new.is_complex()
                    new = nn.Parameter(new, old.requires_grad and differentiable)
                made[id(old)] = new
            return made[id(old)]

        return self._like(changed.apply(register, self, filter_empty=False))

    def clone(self, recurse: bool = True) -> Self:
        """Return a copy. Tied parameters stay tied.

        Args:
            recurse: If True, the copy has new parameters, and no gradient flows from them to the
                originals. If False, it holds the same parameters.
        """
        return self._converted(super().clone(recurse))

    def copy(self) -> Self:
        return self.clone(recurse=False)

    __copy__ = copy

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Return new parameters on another device or in another dtype. See `TensorDict.to`."""
        moved = super().to(*args, **kwargs)
        return self if moved is self else self._converted(moved)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Through the memo, so that a tie with a parameter of an enclosing module survives.
        copied = TensorDictBase.apply(
            self,
            lambda old: copy.deepcopy(old, memo),
            filter_empty=False,
            is_leaf=is_leaf_nontensor,
        )
        result = memo[id(self)] = self._like(copied)
        result.is_locked, result._get_hooks = self.is_locked, self._get_hooks
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        state = (TensorDictBase.copy(self), self.no_convert, self.is_locked)
        # `torch.load(weights_only=True)` refuses a class, so only a subclass is named.
        return _restore, state if type(self) is TensorDictParams else (*state, type(self))

    # These methods assign values to parameters, which autograd allows only under `no_grad`.
    __setitem__ = torch.no_grad()(TensorDictBase.__setitem__)
    set_ = torch.no_grad()(TensorDictBase.set_)
    set_at_ = torch.no_grad()(TensorDictBase.set_at_)
    update = torch.no_grad()(TensorDictBase.update)
    update_ = torch.no_grad()(TensorDictBase.update_)
    update_at_ = torch.no_grad()(TensorDictBase.update_at_)
    zero_ = torch.no_grad()(TensorDictBase.zero_)

    state_dict = nn.Module.state_dict  # type: ignore[assignment]

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:  # type: ignore[override]
        """Load a state dict, as `nn.Module.load_state_dict` does.

        The items `__batch_size` and `__device`, which old state dicts contain, are ignored.
        """
        state = copy.copy(state_dict)  # It keeps the attribute `_metadata`.
        for name, value in state_dict.items():
            is_setting = name.rpartition(".")[2] in ("__batch_size", "__device")
            if is_setting and not torch.is_tensor(value):
                del state[name]
        return nn.Module.load_state_dict(self, state, strict, assign)


def _restore(
    entries: TensorDictBase,
    no_convert: bool,
    locked: bool,
    cls: type[TensorDictParams] = TensorDictParams,
) -> TensorDictParams:
    model = TensorDictParams.__new__(cls)
    TensorDictParams.__init__(model, no_convert=no_convert)
    result = model._like(entries)
    result.is_locked = locked
    return result


torch.serialization.add_safe_globals([_restore])
