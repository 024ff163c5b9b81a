"""Global settings for modules, and functions that make a distribution's scale positive."""

from tensordict._compat.nn import _set_dispatch_td_nn_modules as _set_dispatch_td_nn_modules
from tensordict._compat.nn import _set_skip_existing_None as _set_skip_existing_None
from tensordict.routing import set_skip_existing, skip_existing
from tensordict_torch.nn._composite import composite_lp_aggregate, set_composite_lp_aggregate
from tensordict_torch.nn._scales import (
    add_custom_mapping,
    biased_softplus,
    expln,
    inv_softplus,
    mappings,
)

__all__ = [
    "add_custom_mapping",
    "biased_softplus",
    "composite_lp_aggregate",
    "expln",
    "inv_softplus",
    "mappings",
    "set_composite_lp_aggregate",
    "set_skip_existing",
    "skip_existing",
]
