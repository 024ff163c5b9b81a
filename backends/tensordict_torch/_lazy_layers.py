"""Stacks of the tensors of lazy layers, such as `LazyLinear`, whose shapes are not yet known.

The first call under `torch.vmap` sets their shapes. During that call the layer holds ordinary
uninitialized tensors ("stand-ins"). It initializes them once for each stacked model, and the values
are copied into the stack. So every model gets the initial values that a separate layer would.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from tensordict_torch._private import add_batch_dim, home_of, transform_level_of


class _Stack:
    """An uninitialized tensor whose first dimension is known: it is the length of its `data`."""

    @property
    def shape(self: Any) -> Any:
        return self.size()

    def dim(self) -> int:
        return 1

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        super().materialize((*self.shape, *shape), device, dtype)  # type: ignore[misc]

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return lazy_stack_like, (_uninitialized_like(self), self.shape[0])

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        return memo.setdefault(id(self), lazy_stack_like(self, self.shape[0]))


class LazyParameterStack(_Stack, nn.UninitializedParameter):  # type: ignore[override]
    """A stack of uninitialized parameters."""


class LazyBufferStack(_Stack, nn.UninitializedBuffer):  # type: ignore[override]
    """A stack of uninitialized buffers."""


def _uninitialized_like(tensor: Tensor) -> Tensor:
    cls: Any = (
        nn.UninitializedParameter if isinstance(tensor, nn.Parameter) else nn.UninitializedBuffer
    )
    blank: Tensor = cls(tensor.requires_grad, tensor.device, tensor.dtype)
    return blank


def lazy_stack_like(first: Tensor, count: int) -> Tensor:
    """Return the stack of `count` uninitialized tensors like `first`."""
    cls: Any = LazyParameterStack if isinstance(first, nn.Parameter) else LazyBufferStack
    stack: Tensor = cls(first.requires_grad, first.device, first.dtype)
    stack.data = torch.zeros(count, device=first.device, dtype=first.dtype)
    return stack


def is_lazy_row(owner: nn.Module, tensor: Tensor) -> bool:
    """Tell whether a tensor for a lazy layer is an uninitialized stack, wrapped by `vmap`."""
    if not isinstance(owner, LazyModuleMixin) or isinstance(tensor, _Stack):
        return False
    return isinstance(torch.func.debug_unwrap(tensor), _Stack)


def stand_in(row: Tensor) -> Tensor:
    """Return an ordinary uninitialized tensor for a layer to hold in the place of `row`."""
    return _uninitialized_like(torch.func.debug_unwrap(row))


def initialize_on_call(owner: Any, rows: dict[str, Tensor]) -> Callable[[], None]:
    """Make the layer's next call fill the stacks behind `rows`. Return a function to cancel it."""

    def fill(*_: Any) -> None:  # It runs after the layer's own hook has shaped the stand-ins.
        handle.remove()
        stacks: dict[str, Any] = {name: torch.func.debug_unwrap(row) for name, row in rows.items()}
        count = next(iter(stacks.values())).shape[0]
        with torch.no_grad():
            for name, stack in stacks.items():
                stack.materialize(getattr(owner, name).shape)
            for member in range(count):
                if member:
                    owner.reset_parameters()
                for name, stack in stacks.items():
                    stack[member] = getattr(owner, name)
        for name, stack in stacks.items():
            home_of(owner, name)[name] = add_batch_dim(stack, 0, transform_level_of(rows[name]))

    handle = owner.register_forward_pre_hook(fill)
    remove: Callable[[], None] = handle.remove
    return remove
