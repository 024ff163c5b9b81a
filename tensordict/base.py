"""The base classes of containers, and the functions that build them."""

from typing import Any as _Any

from tensordict._compat import aliases as _aliases
from tensordict._compat.aliases import (  # noqa: F401
    _NESTED_TENSORS_AS_LISTS,
    _default_is_leaf,
    _is_leaf_nontensor,
)
from tensordict._containers.base import TensorDictBase, is_tensor_collection
from tensordict._containers.dense import (
    TensorDict,
    from_any,
    from_dict,
    from_namedtuple,
    from_struct_array,
    from_tuple,
)
from tensordict._containers.external import ExternalTensorDict
from tensordict._methods.formats import from_h5, from_zarr
from tensordict._typing import NO_DEFAULT

from_csv = TensorDict.from_csv
from_json = TensorDict.from_json
from_pandas = TensorDict.from_pandas
from_parquet = TensorDict.from_parquet

__all__ = [
    "NO_DEFAULT",
    "ExternalTensorDict",
    "TensorDictBase",
    "from_any",
    "from_csv",
    "from_dict",
    "from_h5",
    "from_json",
    "from_namedtuple",
    "from_pandas",
    "from_parquet",
    "from_struct_array",
    "from_tuple",
    "from_zarr",
    "is_tensor_collection",
]


def __getattr__(name: str) -> _Any:
    if name == "_ACCEPTED_CLASSES":
        return _aliases.accepted_classes()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
