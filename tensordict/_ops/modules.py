"""The way to and from torch's modules. The torch adapter does the work."""

from typing import Any

from tensordict._core.node import Node, Public
from tensordict.backend._builtin import torch_adapter


class ModuleOps(Node):
    """Containers as the parameters of a `torch.nn.Module`."""

    def to_module(
        self,
        module: Any,
        *,
        inplace: bool | None = None,
        return_swap: bool = True,
        swap_dest: Any = None,
        use_state_dict: bool = False,
        non_blocking: bool = False,
        preserve_module_state: bool = True,
    ) -> Any:
        """Put the entries into a `torch.nn.Module`, and return those that it held.

        In a `with` statement, the module gets its own back at the end of the block. Weights
        that are tied in the module stay tied, unless they are given different values.

        Args:
            module: A module with the structure that `from_module` gives.
            inplace: Copy the values into the module's tensors, instead of replacing those.
            return_swap: If False, return None.
            swap_dest: A container to put the old entries in.
            use_state_dict: Run the module's `load_state_dict` pre-hooks on the entries first.
            non_blocking: With `inplace`, permit copies between devices to end later.
            preserve_module_state: Keep a parameter a parameter. If False, a plain tensor makes
                it a plain attribute.
        """
        if swap_dest is not None and not return_swap:
            raise ValueError("swap_dest receives the old entries, so it needs return_swap=True.")
        swap, undo = torch_adapter().swap_into(
            self,
            module,
            inplace=bool(inplace),
            use_state_dict=use_state_dict,
            non_blocking=non_blocking,
            preserve_module_state=preserve_module_state,
        )
        if not return_swap:
            return None
        if swap_dest is not None:
            try:
                swap = swap_dest.update(swap)
            except Exception:
                undo(swap)
                raise
        swap._on_exit = undo
        return swap

    @classmethod
    def from_module(
        cls,
        module: Any,
        as_module: bool = False,
        lock: bool = False,
        use_state_dict: bool = False,
        filter_empty: bool = True,
    ) -> Any:
        """Return the parameters and buffers of a `torch.nn.Module` themselves, nested as there.

        Args:
            module: The module.
            as_module: Return a `TensorDictParams`, which another module can hold.
            lock: Lock the result.
            use_state_dict: Take the entries from `module.state_dict()`, so that its hooks run.
            filter_empty: Leave out the submodules that have no tensors.
        """
        return from_module(module, as_module, lock, use_state_dict, filter_empty)

    @classmethod
    def from_modules(cls, *modules: Any, **options: Any) -> Any:
        """The same as `tensordict.from_modules`."""
        return from_modules(*modules, **options)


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
        return _finished(Public.lazy.lazy_stack(members), False, lock)
    stacked = torch_adapter().stack_modules(modules, use_state_dict, expand_identical)
    return _finished(stacked, as_module, lock)


def _finished(entries: Any, as_module: bool, lock: bool) -> Any:
    result = torch_adapter().TensorDictParams(entries, no_convert=True) if as_module else entries
    return result._lock() if lock else result
