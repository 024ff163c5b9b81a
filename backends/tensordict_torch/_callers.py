"""Finding out which of torch's transforms is flattening or rebuilding a container.

A pytree node registers a flatten and an unflatten function, and torch does not tell them who is
calling. A container sometimes needs to know, for example to hide its unbatched arrays from `vmap`.
So these functions inspect the call stack, which avoids patching torch. If torch renames one of the
functions that they look for, that transform treats containers as ordinary pytrees, and
`tests/backends/test_torch_func.py` fails.
"""

import enum
import sys
from types import FrameType
from typing import Any, NamedTuple

from tensordict_torch._private import (
    JACFWD,
    JACREV,
    PYTREE_GLOBALS,
    SPREAD_DIMS,
    VMAP_CHUNKS,
    VMAP_INPUTS,
    VMAP_OUTPUTS,
)


class Step(enum.Enum):
    """What a transform is doing with a tree."""

    VMAP_INPUT = enum.auto()
    VMAP_OUTPUT = enum.auto()
    VMAP_CHUNK = enum.auto()
    JACREV_OUTPUT = enum.auto()
    JACFWD_OUTPUT = enum.auto()
    FSDP = enum.auto()


class Flattening(NamedTuple):
    """A transform's call of `tree_flatten`.

    Attributes:
        step: What it flattens.
        dims: For `vmap`, its `in_dims` or `out_dims`.
        size: For the output of `vmap`, the size of the mapped dimension.
    """

    step: Step
    dims: Any = None
    size: int = 0


def _frames() -> tuple[FrameType, FrameType]:
    """Return the frames of the pytree function that has reached our hook, and of its caller."""
    entry: Any = sys._getframe(2)
    while entry.f_back is not None and entry.f_globals is not PYTREE_GLOBALS:
        if not entry.f_globals.get("__name__", "").startswith(__package__):
            return entry, entry  # The hook was not called by torch's pytree module.
        entry = entry.f_back
    while entry.f_back is not None and entry.f_back.f_globals is PYTREE_GLOBALS:
        entry = entry.f_back
    return entry, entry.f_back or entry


def _function(frame: FrameType) -> tuple[str, str]:
    return frame.f_globals.get("__name__", ""), frame.f_code.co_qualname


def flattening() -> Flattening | None:
    """Return which step of a transform is flattening a container, or None for any other caller."""
    entry, caller = _frames()
    function = _function(caller)
    if function == VMAP_INPUTS:
        return Flattening(Step.VMAP_INPUT, caller.f_locals["in_dims"])
    if function == VMAP_OUTPUTS:
        names = caller.f_locals
        return Flattening(Step.VMAP_OUTPUT, names["out_dims"], names["batch_size"])
    if function == VMAP_CHUNKS and caller.f_back is not None:
        return Flattening(Step.VMAP_CHUNK, caller.f_back.f_locals["out_dims"])
    if function == JACREV and entry.f_locals.get("tree") is caller.f_locals.get("output"):
        return Flattening(Step.JACREV_OUTPUT)
    if function == JACFWD and entry.f_locals.get("tree") is caller.f_locals.get("results"):
        return Flattening(Step.JACFWD_OUTPUT)
    if function[0].startswith("torch.distributed.fsdp"):  # In torch 2.11, it walks pytrees.
        return Flattening(Step.FSDP)
    return None


def spread_dims() -> tuple[Any, Any] | None:
    """Return the dims and the tree's spec, if `vmap` rebuilds the tree only to match the two."""
    entry, _ = _frames()
    if _function(entry) != SPREAD_DIMS:
        return None
    return entry.f_locals["tree"], entry.f_locals["treespec"]


def is_building_a_jacobian() -> bool:
    """Tell whether a tree is rebuilt as the result of `jacrev` or `jacfwd`."""
    return _function(_frames()[1]) in (JACREV, JACFWD)
