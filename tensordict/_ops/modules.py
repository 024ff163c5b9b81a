"""Reading the parameters of torch modules into containers. The torch adapter does the work."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

from tensordict._core.node import Node
from tensordict.backend._builtin import torch_adapter

if TYPE_CHECKING:
    from tensordict._containers.dense import TensorDict


@overload
def from_module(
    module: Any,
    as_module: Literal[False] = False,
    lock: bool = True,
    use_state_dict: bool = False,
    filter_empty: bool = True,
) -> TensorDict: ...
@overload  # The core cannot name `TensorDictParams`, which needs torch.
def from_module(
    module: Any,
    as_module: bool,
    lock: bool = True,
    use_state_dict: bool = False,
    filter_empty: bool = True,
) -> Any: ...
def from_module(
    module: Any,
    as_module: bool = False,
    lock: bool = True,
    use_state_dict: bool = False,
    filter_empty: bool = True,
) -> Any:
    """Return the parameters and buffers of a torch module as a nested container.

    This is the same as `TensorDict.from_module`, except that the result is locked by default.

    Args:
        module: The `torch.nn.Module`.
        as_module: Return a `TensorDictParams`, which is itself a module.
        lock: Lock the result.
        use_state_dict: Take the entries from `module.state_dict()`.
        filter_empty: Omit the submodules that have no tensors.
    """
    adapter = torch_adapter()
    return _finished(adapter.read_module(module, use_state_dict, filter_empty), as_module, lock)


@overload
def from_modules(
    *modules: Any,
    as_module: Literal[False] = False,
    lock: bool = True,
    use_state_dict: bool = False,
    lazy_stack: Literal[False] = False,
    expand_identical: bool = False,
) -> TensorDict: ...
@overload
def from_modules(
    *modules: Any,
    as_module: bool = False,
    lock: bool = True,
    use_state_dict: bool = False,
    lazy_stack: bool = False,
    expand_identical: bool = False,
) -> Any: ...
def from_modules(
    *modules: Any,
    as_module: bool = False,
    lock: bool = True,
    use_state_dict: bool = False,
    lazy_stack: bool = False,
    expand_identical: bool = False,
) -> Any:
    """Stack the parameters and buffers of several torch modules, for use with `torch.vmap`.

    Args:
        *modules: Modules that have the same structure.
        as_module: Return a `TensorDictParams`.
        lock: Lock the result.
        use_state_dict: Take the entries from each `state_dict()`.
        lazy_stack: Return a lazy stack of the modules' own tensors instead of new parameters.
            Gradients then accumulate in the original modules.
        expand_identical: If all the modules share a tensor, return an expanded view of that tensor
            instead of stacking copies.
    """
    if lazy_stack:
        if as_module or expand_identical:
            raise ValueError(
                "lazy_stack=True cannot be combined with as_module or expand_identical."
            )
        members = [
            from_module(module, lock=False, use_state_dict=use_state_dict) for module in modules
        ]
        return _finished(Node._stack_class.lazy_stack(members), False, lock)
    stacked = torch_adapter().stack_modules(modules, use_state_dict, expand_identical)
    return _finished(stacked, as_module, lock)


def _finished(entries: Any, as_module: bool, lock: bool) -> Any:
    result = torch_adapter().TensorDictParams(entries, no_convert=True) if as_module else entries
    return result._lock() if lock else result
