"""The way to and from torch's modules. The torch adapter does the work."""

from typing import Any

from tensordict._core.node import Node
from tensordict.backend._builtin import torch_adapter


def from_module(
    module: Any,
    as_module: bool = False,
    lock: bool = True,
    use_state_dict: bool = False,
    filter_empty: bool = True,
) -> Any:
    """The same as `TensorDict.from_module`, but the result is locked by default."""
    adapter = torch_adapter()
    return _finished(adapter.read_module(module, use_state_dict, filter_empty), as_module, lock)


def from_modules(
    *modules: Any,
    as_module: bool = False,
    lock: bool = True,
    use_state_dict: bool = False,
    lazy_stack: bool = False,
    expand_identical: bool = False,
) -> Any:
    """Stack the tensors of modules of one structure into new parameters, for `torch.vmap`.

    Args:
        *modules: The modules.
        as_module: Return a `TensorDictParams`.
        lock: Lock the result.
        use_state_dict: Take the entries from each `state_dict()`.
        lazy_stack: Return a lazy stack of the modules' own tensors, which then get the gradients.
        expand_identical: Give a tensor that all the modules share as an expanded view of it.
    """
    if lazy_stack:
        if as_module or expand_identical:
            raise ValueError("lazy_stack=True cannot go with as_module or expand_identical.")
        members = [
            from_module(module, lock=False, use_state_dict=use_state_dict) for module in modules
        ]
        return _finished(Node._stack_class.lazy_stack(members), False, lock)
    stacked = torch_adapter().stack_modules(modules, use_state_dict, expand_identical)
    return _finished(stacked, as_module, lock)


def _finished(entries: Any, as_module: bool, lock: bool) -> Any:
    result = torch_adapter().TensorDictParams(entries, no_convert=True) if as_module else entries
    return result._lock() if lock else result
