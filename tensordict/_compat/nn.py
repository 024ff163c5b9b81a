"""The private names of PyTorch's `tensordict.nn` that TorchRL uses, as aliases.

Importing this module adds the private attributes to their classes. `tensordict.nn` imports it.
"""

import functools
from collections.abc import Iterable
from typing import Any

from tensordict.routing import set_dispatch, set_skip_existing
from tensordict_torch.nn._generators import drawing_from
from tensordict_torch.nn._modules import TensorDictModule, TensorDictSequential
from tensordict_torch.nn._probabilistic import AGGREGATE_CHANGED, ProbabilisticTensorDictModule
from tensordict_torch.nn._probabilistic_sequence import ProbabilisticTensorDictSequential
from tensordict_torch.nn._pytree_leaves import containers_as_leaves

_exclude_td_from_pytree = containers_as_leaves
_set_dispatch_td_nn_modules = set_dispatch
_set_skip_existing_None = functools.partial(set_skip_existing, None)
_use_generator = drawing_from


def _compute_in_and_out_keys(self: Any, modules: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    steps = list(modules)
    in_keys, out_keys = self.keys_of(steps)
    # TorchRL compares the result with the steps' own out keys, which include "_".
    if any("_" in getattr(step, "out_keys", ()) for step in steps):
        out_keys.append("_")
    return in_keys, out_keys


def _dist_sample(self: Any, dist: Any, interaction_type: Any = None) -> Any:
    return self._value_from(dist, interaction_type)


_ATTRIBUTES: dict[type, dict[str, Any]] = {
    TensorDictModule: {"_write_to_tensordict": TensorDictModule.store_results},
    TensorDictSequential: {"_compute_in_and_out_keys": _compute_in_and_out_keys},
    ProbabilisticTensorDictModule: {
        "_CHANGE_IN_C_LP_A": AGGREGATE_CHANGED,
        "_composite_lp_aggreate_at_init": property(lambda self: self._aggregates),
        "_dist_sample": _dist_sample,
        "_out_keys": ProbabilisticTensorDictModule.dist_sample_keys,
        "_resolve_generator": ProbabilisticTensorDictModule._generator_for,
        "_update_td_lp": ProbabilisticTensorDictModule._rename_log_probs,
    },
    ProbabilisticTensorDictSequential: {"_dist_sample": _dist_sample},
}
for _class, _aliases in _ATTRIBUTES.items():
    for _name, _alias in _aliases.items():
        setattr(_class, _name, _alias)
