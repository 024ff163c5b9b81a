"""Torch modules that read and write containers. Importing this package imports torch."""

from tensordict._containers.dense import make_tensordict
from tensordict.nn import common as common
from tensordict.nn import cudagraphs as cudagraphs
from tensordict.nn import distributions as distributions
from tensordict.nn import ensemble as ensemble
from tensordict.nn import functional_modules as functional_modules
from tensordict.nn import params as params
from tensordict.nn import probabilistic as probabilistic
from tensordict.nn import sequence as sequence
from tensordict.nn import tensorclass_module as tensorclass_module
from tensordict.nn import utils as utils
from tensordict.routing import dispatch, set_skip_existing, skip_existing
from tensordict_torch._params import TensorDictParams
from tensordict_torch._typed_modules import TensorClassModuleBase, TensorClassModuleWrapper
from tensordict_torch.nn._composite import (
    CompositeDistribution,
    composite_lp_aggregate,
    set_composite_lp_aggregate,
)
from tensordict_torch.nn._cuda_graphs import CudaGraphModule
from tensordict_torch.nn._distributions import OneHotCategorical, rand_one_hot
from tensordict_torch.nn._ensemble import EnsembleModule, functional_vmap
from tensordict_torch.nn._interaction import InteractionType, interaction_type, set_interaction_type
from tensordict_torch.nn._modules import (
    TensorDictModule,
    TensorDictModuleBase,
    TensorDictModuleWrapper,
    TensorDictSequential,
    WrapModule,
    as_tensordict_module,
)
from tensordict_torch.nn._probabilistic import ProbabilisticTensorDictModule
from tensordict_torch.nn._probabilistic_sequence import ProbabilisticTensorDictSequential
from tensordict_torch.nn._scales import (
    AddStateIndependentNormalScale,
    NormalParamExtractor,
    add_custom_mapping,
    biased_softplus,
    inv_softplus,
    mappings,
)
from tensordict_torch.nn._truncated_normal import TruncatedNormal

__all__ = [
    "AddStateIndependentNormalScale",
    "CompositeDistribution",
    "CudaGraphModule",
    "EnsembleModule",
    "InteractionType",
    "NormalParamExtractor",
    "OneHotCategorical",
    "ProbabilisticTensorDictModule",
    "ProbabilisticTensorDictSequential",
    "TensorClassModuleBase",
    "TensorClassModuleWrapper",
    "TensorDictModule",
    "TensorDictModuleBase",
    "TensorDictModuleWrapper",
    "TensorDictParams",
    "TensorDictSequential",
    "TruncatedNormal",
    "WrapModule",
    "add_custom_mapping",
    "as_tensordict_module",
    "biased_softplus",
    "composite_lp_aggregate",
    "dispatch",
    "functional_vmap",
    "interaction_type",
    "inv_softplus",
    "make_tensordict",
    "mappings",
    "rand_one_hot",
    "set_composite_lp_aggregate",
    "set_interaction_type",
    "set_skip_existing",
    "skip_existing",
]
