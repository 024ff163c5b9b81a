"""The base classes of containers, and the functions that build them."""

from tensordict._containers.base import TensorDictBase, is_tensor_collection
from tensordict._containers.dense import (
    from_any,
    from_dict,
    from_namedtuple,
    from_struct_array,
    from_tuple,
)
from tensordict._containers.external import ExternalTensorDict
from tensordict._typing import NO_DEFAULT

__all__ = [
    "NO_DEFAULT",
    "ExternalTensorDict",
    "TensorDictBase",
    "from_any",
    "from_dict",
    "from_namedtuple",
    "from_struct_array",
    "from_tuple",
    "is_tensor_collection",
]
