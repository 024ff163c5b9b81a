"""Support for `torch.vmap` and the Jacobians, where an ordinary pytree is not enough."""

from dataclasses import dataclass
from typing import Any

import torch

from tensordict import TensorDictBase, is_tensor_collection, pytree
from tensordict_torch._callers import Flattening, Step, is_building_a_jacobian, spread_dims
from tensordict_torch._private import (
    add_batch_dim,
    current_transform_level,
    transform_level_of,
    tree_leaves,
)


@dataclass(eq=False)
class Mapped:
    """The structure of a container that `vmap` maps as a whole.

    Attributes:
        structure: The container's ordinary pytree structure.
        unbatched: The children that `vmap` must not see, by key.
        has_stand_in: Whether the only leaf is a dummy tensor whose shape is the batch size. A
            container without batched tensors needs one, so that `vmap` has something to map.
    """

    structure: pytree.Structure
    unbatched: dict[str, Any]
    has_stand_in: bool

    def rebuild(self, cls: type, leaves: list[Any]) -> Any:
        """Return the container around the leaves that `vmap` has wrapped or unwrapped."""
        spreading = spread_dims()
        if spreading is not None:
            # `vmap` only counts the leaves here. Accept `out_dims=(0,)`, as it does for one tensor.
            dims, spec = spreading
            return (leaves,) if spec.context is self and type(dims) is tuple else leaves
        structure, rest = self.structure, iter(leaves)
        if self.has_stand_in:
            structure = pytree.with_batch_size(structure, next(rest).shape)
        children = [
            self.unbatched[k] if k in self.unbatched else next(rest) for k in structure.keys
        ]
        return pytree.unflatten(cls, structure, children)


@dataclass(eq=False)
class Differentiated:
    """The structure of a function's output, whose Jacobian has the same batch size."""

    structure: pytree.Structure
    batch_size: tuple[int, ...]

    def rebuild(self, cls: type, leaves: list[Any]) -> Any:
        """Return the Jacobian, or one of the containers that `jacrev` makes on its way there."""
        structure = self.structure
        if is_building_a_jacobian():
            structure = pytree.with_batch_size(structure, self.batch_size)
        return pytree.unflatten(cls, structure, leaves)


def for_transform(
    call: Flattening, container: TensorDictBase, children: list[Any], structure: pytree.Structure
) -> tuple[list[Any], Any]:
    """Return the leaves and the structure that a transform should see for a container."""
    batch_size = tuple(container.batch_size)
    if call.step is Step.JACREV_OUTPUT:
        return children, Differentiated(structure, batch_size)
    if call.step is Step.JACFWD_OUTPUT:  # It has been mapped over a basis of the inputs.
        return children, Differentiated(structure, batch_size[1:])
    if _has_dims_by_entry(call.dims):
        return children, structure

    leaves = dict(zip(structure.keys, children))
    unbatched = {key: leaves.pop(key) for key in pytree.unbatched_keys(structure)}
    if call.step is Step.VMAP_OUTPUT:
        _check_unmapped(unbatched)
    if leaves or (call.step is Step.VMAP_INPUT and not batch_size):
        return list(leaves.values()), Mapped(structure, unbatched, has_stand_in=False)
    return [_stand_in(call, batch_size)], Mapped(structure, unbatched, has_stand_in=True)


def _stand_in(call: Flattening, batch_size: tuple[int, ...]) -> torch.Tensor:
    """Return a tensor whose shape is the batch size, and which takes no memory."""
    element = torch.empty((), dtype=torch.bool, device="cpu")
    if call.step is not Step.VMAP_OUTPUT or None in tree_leaves(call.dims):
        return element.expand(batch_size)
    # To a tensor that it has not mapped, `vmap` can only add a first dimension.
    return add_batch_dim(element.expand(call.size, *batch_size), 0, current_transform_level())


def _has_dims_by_entry(dims: Any) -> bool:
    """Tell whether `in_dims` or `out_dims` holds a container, with a dim for each entry."""
    if dims is None or type(dims) is int:
        return False
    if type(dims) is tuple:
        return any(_has_dims_by_entry(inner) for inner in dims)
    return any(map(is_tensor_collection, tree_leaves(dims, is_leaf=is_tensor_collection)))


def _check_unmapped(unbatched: dict[str, Any]) -> None:
    for key, array in unbatched.items():
        if torch.is_tensor(array) and transform_level_of(array) == current_transform_level():
            raise RuntimeError(
                f"The unbatched entry {key!r} was computed from a mapped input of vmap, so it "
                "differs from row to row. Store it as an ordinary tensor."
            )
