"""Every private name of torch that the adapter uses.

torch may change these in any release. `tests/backends/test_torch_private.py` checks each for the
behaviour that the adapter relies on, so a failure there names what has changed.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import repeat
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch._functorch.pyfunctorch import (
    retrieve_current_functorch_interpreter,
    temporarily_pop_interpreter_stack,
)
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.fx._pytree import register_pytree_flatten_spec
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import (
    SUPPORTED_NODES,
    MappingKey,
    register_pytree_node,
    tree_flatten,
    tree_leaves,
    tree_map,
)
from torch.utils.data._utils.collate import default_collate_fn_map

__all__ = [
    "JACFWD",
    "JACREV",
    "PYTREE_GLOBALS",
    "SPREAD_DIMS",
    "SUPPORTED_NODES",
    "VMAP_CHUNKS",
    "VMAP_INPUTS",
    "VMAP_OUTPUTS",
    "FakeTensor",
    "MappingKey",
    "WatchedModule",
    "add_batch_dim",
    "allow_recorded_writes",
    "any_requires_grad",
    "are_transforms_active",
    "assert_async",
    "at_compile_time",
    "attribute_table",
    "base_of",
    "buffers_of",
    "children_of",
    "current_transform",
    "current_transform_level",
    "default_collate_fn_map",
    "dict_version",
    "disabled_torch_function",
    "foreach",
    "foreach_clone",
    "foreach_copy_",
    "foreach_zero_",
    "forward_hooks",
    "geometry_check",
    "is_forward_ad_active",
    "is_intercepted",
    "is_transform_wrapper",
    "is_view",
    "load_state_dict_pre_hooks",
    "nested_sizes",
    "nested_view",
    "parameters_of",
    "ragged_dim",
    "refuses_recorded_writes",
    "register_pytree_flatten_spec",
    "register_pytree_node",
    "restore_attributes",
    "temporarily_pop_interpreter_stack",
    "transform_level_of",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "version_of",
    "without_interception",
]

# The transforms of `torch.func`.

add_batch_dim = torch._C._functorch._add_batch_dim
are_transforms_active = torch._C._are_functorch_transforms_active
is_transform_wrapper = torch._C._functorch.is_functorch_wrapped_tensor
current_transform: Callable[[], Any] = retrieve_current_functorch_interpreter
"""Its `lower()` is `temporarily_pop_interpreter_stack()` in a form that the compiler traces."""
current_transform_level = torch._C._functorch.current_level
transform_level_of = torch._C._functorch.maybe_get_level

# The dispatch modes with which an export, or a tracer such as `make_fx`, sees each operation.

is_intercepted = torch._C._len_torch_dispatch_stack
without_interception: Callable[[], Any] = _disable_current_modes

# The functions in which the transforms flatten and rebuild trees, as (module, qualified name).

PYTREE_GLOBALS = tree_leaves.__globals__
SPREAD_DIMS = ("torch.utils._pytree", "_broadcast_to_and_flatten")
VMAP_INPUTS = ("torch._functorch.vmap", "_process_batched_inputs")
VMAP_OUTPUTS = ("torch._functorch.vmap", "_unwrap_batched")
VMAP_CHUNKS = ("torch._functorch.vmap", "_flatten_chunks_output")
JACREV = ("torch._functorch.eager_transforms", "jacrev.<locals>.wrapper_fn")
JACFWD = ("torch._functorch.eager_transforms", "jacfwd.<locals>.wrapper_fn")

# A check of a 0-d flag that compiled code makes when it runs.

assert_async = torch._assert_async

# The compiler's record of the attributes that the traced code has assigned.


def at_compile_time(function: Callable[[Any], None]) -> None:
    """Have the compiler run a function, with a view of its own state, instead of tracing it."""
    from torch._dynamo.comptime import comptime  # Slow, unless the compiler is running.

    comptime(function)


def attribute_table(context: Any) -> tuple[Any, Any]:
    """Return the graph that is being built and its current record, inside `at_compile_time`."""
    graph = context._i_will_not_complain_if_bc_breaks_InstructionTranslator().output
    return graph, graph.side_effects


def restore_attributes(table: Any, older: Any) -> None:
    """Copy the attributes of newly created objects from an older record into `table`."""
    from torch._dynamo.variables.base import AttributeMutationNew

    for name in ("store_attr_mutations", "attr_mutation_kinds"):  # Older releases lack the second.
        for variable, attributes in getattr(older, name, {}).items():
            if isinstance(variable.mutation_type, AttributeMutationNew):
                getattr(table, name).setdefault(variable, attributes)


# Kernels that take a list of tensors.

foreach_copy_ = torch._foreach_copy_
foreach_zero_ = torch._foreach_zero_
foreach_clone: Callable[[list[Tensor]], Any] | None = getattr(torch, "_foreach_clone", None)
"""None before torch 2.12."""


@cache
def foreach(name: str, in_place: bool) -> Callable[..., Any]:
    """Return the list kernel of an element-wise function."""
    kernel: Callable[..., Any] = getattr(torch, f"_foreach_{name}{'_' if in_place else ''}")
    return kernel


def geometry_check(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Return a fast function that tells whether its arguments match `tensors`, one by one.

    It compares classes, dtypes, devices, shapes, strides and flags, and holds no tensor. It also
    fails in another inference mode.
    """
    guards: Any = torch._C._dynamo.guards
    guard = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guard.check  # type: ignore[no-any-return]


dict_version: Callable[[dict[Any, Any]], int] = torch._C._dynamo.guards.dict_version
"""Returns a number that no other dict has, and that changes with the dict's keys and values."""

# Autograd and views.

_autograd: Any = torch._C._autograd
_ORDINARY_VIEW = _autograd.CreationMeta.DEFAULT

any_requires_grad: Callable[[list[Tensor]], bool] = torch._C._any_requires_grad
"""It returns False for a list that holds anything other than tensors."""


def is_forward_ad_active() -> bool:
    """Tell whether the code runs in a `dual_level`, where any tensor may carry a tangent."""
    return forward_ad._current_level >= 0


def is_view(tensor: Tensor) -> bool:
    """Tell whether autograd knows a tensor as a view of another."""
    return tensor._is_view()


def base_of(tensor: Tensor) -> Tensor:
    """Return the tensor that a view was taken from, or the tensor itself if it is not a view."""
    return tensor if tensor._base is None else tensor._base


def refuses_recorded_writes(tensor: Tensor) -> bool:
    """Tell whether a tensor is a view that autograd cannot record a write into."""
    return is_view(tensor) and _autograd._get_creation_meta(tensor) != _ORDINARY_VIEW


def allow_recorded_writes(views: list[Tensor]) -> None:
    """Let autograd record writes into views from `split` or `unbind`, or made under `no_grad`."""
    list(map(_autograd._set_creation_meta, views, repeat(_ORDINARY_VIEW)))


# Subclasses, and nested tensors of the strided layout.

disabled_torch_function: Any = torch._C._disabled_torch_function_impl
"""As a subclass's `__torch_function__`, it makes results plain tensors."""

nested_view = torch._nested_view_from_buffer


def nested_sizes(nested: Tensor) -> Tensor:
    """Return the shapes of a nested tensor's parts, one in each row."""
    return nested._nested_tensor_size()


def ragged_dim(jagged: Any) -> int:
    """Return the ragged dimension of a jagged tensor."""
    dim: int = jagged._ragged_idx
    return dim


def version_of(tensor: Tensor) -> int:
    """Return a count that grows with each write into a tensor or a view of it."""
    return tensor._version


# The dicts in which a module keeps its members. The public calls copy them, and leave out None.


def parameters_of(module: nn.Module) -> dict[str, Any]:
    """Return a module's own parameters."""
    return module._parameters


def buffers_of(module: nn.Module) -> dict[str, Any]:
    """Return a module's own buffers."""
    return module._buffers


def home_of(module: nn.Module, name: str) -> dict[str, Any]:
    """Return the dict in which a module keeps a tensor."""
    if name in module._parameters:
        return module._parameters
    return module._buffers if name in module._buffers else module.__dict__


def children_of(module: nn.Module) -> dict[str, Any]:
    """Return a module's direct submodules."""
    return module._modules


def forward_hooks(module: nn.Module) -> list[Callable[..., Any]]:
    """Return the hooks that run after a module's `forward`."""
    return list(module._forward_hooks.values())


def load_state_dict_pre_hooks(module: nn.Module) -> list[Callable[..., Any]]:
    """Return the hooks that `load_state_dict` calls for a module before it loads."""
    return list(module._load_state_dict_pre_hooks.values())


class WatchedModule(nn.Module):
    """A module that is notified when a call such as `to`, on it or a parent, moves its tensors."""

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        self._tensors_replaced()
        return self

    def _tensors_replaced(self) -> None:
        """Override this method to react to the change."""
