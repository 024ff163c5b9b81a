"""Run functions of arrays on a container, by naming the keys that they read and write.

These classes work on every backend. `tensordict.nn` has equivalents that are torch modules.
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
