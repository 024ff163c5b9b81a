"""Reading and replacing the tensors of a module: `from_module`, `from_modules`, `to_module`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.parameter import is_lazy

from tensordict import TensorDict, TensorDictBase, stack
from tensordict.backend import get_backend
from tensordict_torch._lazy_layers import initialize_on_call, is_lazy_row, lazy_stack_like, stand_in
from tensordict_torch._mapped import MemoryMappedTensor
from tensordict_torch._params import TensorDictParams
from tensordict_torch._private import (
    buffers_of,
    children_of,
    home_of,
    load_state_dict_pre_hooks,
    parameters_of,
)

Path = tuple[str, ...]
Slot = tuple[nn.Module, str]


def _tensors(module: nn.Module, filter_empty: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, tensor in [*parameters_of(module).items(), *buffers_of(module).items()]:
        if tensor is not None:
            found[name] = tensor
    for name, child in children_of(module).items():
        if isinstance(child, TensorDictParams):
            if not (filter_empty and child.is_empty()):
                entries = TensorDictBase.copy(child)
                # Compiled code cannot create a module.
                found[name] = (
                    entries if is_compiling() else TensorDictParams(entries, no_convert=True)
                )
        elif child is not None:
            inner = _tensors(child, filter_empty)
            if inner or not filter_empty:
                found[name] = inner
    return found


def _submodules(module: nn.Module) -> dict[str, Any]:
    return {name: _submodules(m) for name, m in children_of(module).items() if m is not None}


def read_module(module: nn.Module, use_state_dict: bool, filter_empty: bool) -> TensorDict:
    """Return the parameters and buffers of a module. See `TensorDict.from_module`."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"Expected a torch.nn.Module, got {type(module).__name__}.")
    if isinstance(module, TensorDictParams) and not use_state_dict:
        return TensorDictBase.copy(module)  # type: ignore[return-value]
    if not use_state_dict:
        return TensorDict(_tensors(module, filter_empty))
    entries = TensorDict(None if filter_empty else _submodules(module))
    for name, value in module.state_dict().items():
        key = tuple(name.split("."))
        if isinstance(value, Tensor):
            entries.set(key, value)
        else:
            entries.set_non_tensor(key, value)
    return entries


def _detached(tensor: Tensor) -> Tensor:
    """Return a tensor that can be stacked. A lazy layer's has no values, so it gets a dummy."""
    return torch.empty(0) if is_lazy(tensor) else tensor.detach()


def stack_modules(
    modules: Sequence[nn.Module], use_state_dict: bool, expand_identical: bool
) -> TensorDict:
    """Stack the tensors of several modules. See `tensordict.from_modules`."""
    members = [read_module(module, use_state_dict, True) for module in modules]
    stacked: TensorDict = stack([member.apply(_detached, filter_empty=False) for member in members])
    made: dict[Any, Tensor] = {}
    for key, tensor in stacked.items(True, True):
        first = members[0][key]
        if is_lazy(first):
            stacked[key] = made.setdefault(id(first), lazy_stack_like(first, len(members)))
            continue
        # Not `id`: a state dict gives each name of a tied weight a tensor of its own.
        sources = tuple([get_backend("torch").identity(member[key]) for member in members])
        if sources not in made:
            if expand_identical and len(set(sources)) == 1:
                tensor = first.expand(tensor.shape)
            elif isinstance(first, nn.Parameter):
                tensor = nn.Parameter(tensor, first.requires_grad)
            made[sources] = tensor
        stacked[key] = made[sources]
    return stacked


def _no_member(path: Path, depth: int) -> KeyError:
    return KeyError(
        f"Cannot put entry {path!r} into the module, which has no tensor or submodule named "
        f"{'.'.join(path[: depth + 1])}. Use the keys that from_module(module) returns."
    )


def _owner(module: nn.Module, path: Path) -> nn.Module:
    """Return the submodule that the tensor at `path` belongs to."""
    owner: Any = module
    for depth, name in enumerate(path[:-1]):
        owner = children_of(owner).get(name)
        if owner is None:
            raise _no_member(path, depth)
    return owner  # type: ignore[no-any-return]


def _hooked(entries: TensorDictBase, module: nn.Module) -> list[tuple[Path, Any]]:
    """Return the entries after the module's `load_state_dict` pre-hooks have seen them."""
    state = entries.flatten_keys().to_dict()
    for prefix, member in module.named_modules(remove_duplicate=False):
        for hook in load_state_dict_pre_hooks(member):
            hook(state, prefix + "." if prefix else "", {}, True, [], [], [])
    return [(tuple(name.split(".")), value) for name, value in state.items()]


def _as_parameter(new: Tensor, old: Any, made: list[tuple[Tensor, Any, Tensor]]) -> Tensor:
    """Return `new` as a parameter if it replaces one.

    `made` records the parameters created so far, so that tied names get the same parameter.
    """
    if isinstance(new, nn.Parameter) or not isinstance(old, nn.Parameter):
        return new
    if new.requires_grad or not get_backend("torch").is_concrete(new):
        return new  # A new `Parameter` would be detached from autograd, or from the transform.
    for source, replaced, parameter in made:
        if source is new or (replaced is old and source.shape == new.shape and source.equal(new)):
            return parameter
    differentiable = new.is_floating_point() or new.is_complex()
    # A mapped tensor is copied, or training would write into the checkpoint.
    data = new.clone() if isinstance(new, MemoryMappedTensor) else new
    made.append((new, old, nn.Parameter(data, old.requires_grad and differentiable)))
    return made[-1][2]


def _as_buffer(new: Tensor, slot: Slot, copies: dict[int, Tensor]) -> Tensor:
    """Copy a mapped tensor that replaces a buffer, or running statistics would write to its file.

    `copies` records the copies made so far, so that tied names get the same buffer.
    """
    owner, name = slot
    if not isinstance(new, MemoryMappedTensor) or name not in buffers_of(owner):
        return new
    if id(new) not in copies:
        copies[id(new)] = new.clone()
    return copies[id(new)]


def _modules_in(module: nn.Module) -> list[nn.Module]:
    """Like `modules()`, which hashes each module. torch 2.11 cannot compile that."""
    found: dict[int, nn.Module] = {}
    waiting = [module]
    while waiting:
        member = waiting.pop()
        if member is not None and id(member) not in found:
            found[id(member)] = member
            waiting += children_of(member).values()
    return list(found.values())


def _aliases(module: nn.Module, changes: list[tuple[Slot, Any, Tensor]]) -> list[Any]:
    """Return more changes, for the other names that a replaced tensor is tied to."""
    given = {(id(owner), name) for (owner, name), _, _ in changes}
    left_out = [
        ((owner, name), tensor)
        for owner in _modules_in(module)
        for tensors in (parameters_of(owner), buffers_of(owner))
        for name, tensor in tensors.items()
        if tensor is not None and (id(owner), name) not in given
    ]
    if not left_out:
        return []
    replacements = {id(old): new for _, old, new in changes}
    return [(slot, old, replacements[id(old)]) for slot, old in left_out if id(old) in replacements]


def swap_into(
    entries: TensorDictBase,
    module: nn.Module,
    *,
    inplace: bool,
    use_state_dict: bool,
    non_blocking: bool,
    preserve_module_state: bool,
) -> tuple[TensorDict, Callable[[Any], object]]:
    """Put `entries` into a module. See `TensorDict.to_module`.

    Returns:
        The tensors that the module held before, and a function that restores them.
    """
    if inplace and use_state_dict:
        raise RuntimeError(
            "to_module does not support inplace=True with use_state_dict=True. Remove one of them."
        )
    if use_state_dict:
        items = _hooked(entries, module)
    else:
        items = [((k,) if isinstance(k, str) else k, v) for k, v in entries.items(True, True)]
    changes: list[tuple[Slot, Any, Tensor]] = []
    held: dict[str, Any] = {}
    # Consecutive entries usually belong to one submodule, so it is looked up once for them all.
    owner = module
    prefix: Path = ()
    level: dict[str, Any] | None = held
    for path, new in items:
        if path[:-1] != prefix:
            owner, level, prefix = _owner(module, path), None, path[:-1]
        name = path[-1]
        home = home_of(owner, name)
        if home is owner.__dict__ and not isinstance(home.get(name), Tensor):
            raise _no_member(path, len(path) - 1)
        if not isinstance(new, Tensor):
            raise TypeError(f"Entry {path!r} is not a torch tensor. Use to_backend('torch').")
        old = home[name]
        changes.append(((owner, name), old, new))
        if old is not None:
            if level is None:
                level = held  # A constructor takes nested dicts faster than nested keys.
                for key in prefix:
                    level = level.setdefault(key, {})
            level[name] = old
    swap = TensorDict(held)
    if inplace:
        targets, saved = swap.data, swap.data.clone()
        with torch.no_grad():
            targets.update_(dict(items), non_blocking=non_blocking)
        return saved, lambda _: targets.update_(saved)
    return swap, _replace(module, changes, preserve_module_state)


def _replace(
    module: nn.Module, changes: list[tuple[Slot, Any, Tensor]], preserve: bool
) -> Callable[[Any], None]:
    made: list[tuple[Tensor, Any, Tensor]] = []
    if preserve:
        copies: dict[int, Tensor] = {}
        changes = [
            (slot, old, _as_buffer(_as_parameter(new, old, made), slot, copies))
            for slot, old, new in changes
        ]
    changes = changes + _aliases(module, changes)
    undo = []
    lazy_rows: dict[int, tuple[nn.Module, dict[str, Tensor]]] = {}
    for (owner, name), _, new in changes:
        if is_lazy_row(owner, new):
            lazy_rows.setdefault(id(owner), (owner, {}))[1][name] = new
            new = stand_in(new)
        home = target = home_of(owner, name)
        if not preserve and not isinstance(new, nn.Parameter) and home is parameters_of(owner):
            # A `TensorDictParams` would not see a plain attribute, so it gets a buffer.
            target = buffers_of(owner) if isinstance(owner, TensorDictParams) else owner.__dict__
        elif home is owner.__dict__ and isinstance(new, nn.Parameter):
            target = parameters_of(owner)
        elif home is owner.__dict__ and isinstance(new, nn.UninitializedBuffer):
            target = buffers_of(owner)  # A lazy layer looks for it only among its buffers.
        undo.append((home, target, name, home[name], [] if target is home else list(home)))
        if target is not home:
            del home[name]
        target[name] = new
    cancellations = [initialize_on_call(owner, rows) for owner, rows in lazy_rows.values()]

    def restore(_: Any) -> None:
        for cancel in cancellations:
            cancel()
        for home, target, name, old, order in reversed(undo):
            home[name] = old
            if target is not home:
                del target[name]
                # An optimizer finds its state by the order of the parameters.
                home.update({key: home.pop(key) for key in order if key in home})

    return restore
