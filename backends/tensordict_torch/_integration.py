"""Registering containers with torch's pytrees, its `DataLoader` and its safe unpickler."""

from typing import Any

import torch

from tensordict import LazyStackedTensorDict, TensorDict, TensorDictBase, pytree, stack
from tensordict_torch._arrays import is_transformed
from tensordict_torch._callers import Step, flattening
from tensordict_torch._private import (
    MappingKey,
    current_transform_level,
    default_collate_fn_map,
    register_pytree_flatten_spec,
    register_pytree_node,
    temporarily_pop_interpreter_stack,
    transform_level_of,
    tree_leaves,
)
from tensordict_torch._subgraphs import keep_attributes, recall_attributes
from tensordict_torch._transforms import Differentiated, Mapped, for_transform


def _flatten_for_caller(container: Any) -> tuple[list[Any], Any]:
    if not isinstance(container, TensorDictBase):
        return _flatten(container)
    if torch.compiler.is_dynamo_compiling():  # The compiler has no call stack to inspect.
        recall_attributes(container)
        return _flatten(container)
    call = flattening()
    if call is not None and call.step is Step.FSDP:
        return pytree.flatten_as_stored(container)
    children, structure = _flatten(container)
    if call is None:
        return children, structure
    return for_transform(call, container, children, structure)


def _flatten(container: Any) -> tuple[list[Any], pytree.Structure]:
    if isinstance(container, LazyStackedTensorDict) and _is_entering_a_transform(container):
        # Stacked inside `torch.func.grad`, the tensors would be wrapped by it twice.
        with temporarily_pop_interpreter_stack():
            return pytree.flatten(container)
    children, structure = pytree.flatten(container)
    if torch.compiler.is_dynamo_compiling() and torch.compiler.is_exporting():
        # A strict export needs a constant structure, and does not treat `torch.Size` as a constant.
        return children, pytree.Structure(*structure[:-2], _static_sizes(structure[-2]))
    if torch.compiler.is_exporting():  # The program may be moved to another device.
        return children, structure
    return children, pytree.with_device(container, structure)


def _static_sizes(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """Return sizes as a plain tuple, with -1 for the dynamic ones."""
    from torch.fx.experimental.symbolic_shapes import has_static_value  # It loads SymPy.

    return tuple([size if has_static_value(size) else -1 for size in sizes])


def _is_entering_a_transform(stack: LazyStackedTensorDict) -> bool:
    """Tell whether a `torch.func` transform has started, but not yet wrapped any of the tensors."""
    if torch.compiler.is_compiling() or not is_transformed():
        return False
    tensors = [x for x in tree_leaves(stack.tensordicts) if torch.is_tensor(x)]
    return current_transform_level() not in [transform_level_of(x) for x in tensors]


def _flatten_with_keys(container: Any) -> tuple[list[tuple[Any, Any]], pytree.Structure]:
    children, structure = _flatten(container)
    keys: list[Any] = [MappingKey(key) for key in structure.keys]
    return list(zip(keys, children)), structure


def _flatten_as(container: Any, spec: Any) -> list[Any]:
    """Flatten the input of an exported program, which must have the keys it was exported with."""
    children, structure = pytree.flatten(container)
    if structure != spec.context:
        raise ValueError(
            f"The program was exported for {spec.context}, but was called with {structure}. "
            "Pass a container with the same structure, or export the program again."
        )
    return children


def _register(cls: type) -> None:
    def unflatten(children: Any, structure: Any) -> Any:
        if isinstance(structure, (Mapped, Differentiated)):
            return structure.rebuild(cls, list(children))
        if torch.compiler.is_dynamo_compiling():
            keep_attributes()
        elif callable(structure):  # From `flatten_as_stored`.
            return structure(list(children))
        return pytree.unflatten(cls, structure, children)

    register_pytree_node(
        cls,
        _flatten_for_caller,
        unflatten,
        serialized_type_name=f"{cls.__module__}.{cls.__qualname__}",
        flatten_with_keys_fn=_flatten_with_keys,
    )
    register_pytree_flatten_spec(cls, _flatten_as)


def _collate(batch: Any, *, collate_fn_map: Any = None) -> Any:
    # If the dataset is a container, its `__getitems__` has already returned a batch.
    return batch if isinstance(batch, TensorDictBase) else stack(batch)


def integrate() -> None:
    """Register every container class, including those that are defined later."""
    pytree.for_each_container_class(_register)
    default_collate_fn_map[TensorDictBase] = _collate
    rebuild, _ = TensorDict().__reduce__()
    torch.serialization.add_safe_globals([rebuild])
