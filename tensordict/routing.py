"""Feeding plain functions from a container's keys, on any backend.

`tensordict.nn` has the same classes as torch modules.
"""

from tensordict._routing.function import KeyedFunction
from tensordict._routing.keyed import Keyed, dispatch
from tensordict._routing.sequence import KeyedSequence
from tensordict._routing.switches import Switch, set_dispatch, set_skip_existing, skip_existing

__all__ = [
    "Keyed",
    "KeyedFunction",
    "KeyedSequence",
    "Switch",
    "dispatch",
    "set_dispatch",
    "set_skip_existing",
    "skip_existing",
]
