"""A nested dict of arrays that behaves like one array, on NumPy, PyTorch, JAX and CuPy."""

import importlib as _importlib
from typing import Any as _Any

from tensordict import _clash  # noqa: F401  First, because a clash may break the other imports.

# isort: split
from tensordict import base, functional, nested, utils

# Not in `__all__`, so that `import *` does not hide the standard `random`.
from tensordict import func as func
from tensordict import random as random
from tensordict._containers.base import TensorCollection, TensorDictBase, is_tensor_collection
from tensordict._containers.collate import collate
from tensordict._containers.compare import assert_allclose_td, assert_close
from tensordict._containers.dense import (
    TensorDict,
    from_any,
    from_dict,
    from_namedtuple,
    from_struct_array,
    from_tuple,
    fromkeys,
    make_tensordict,
)
from tensordict._containers.lazy import LazyStackedTensorDict, lazy_stack, maybe_dense_stack
from tensordict._containers.merge import merge_tensordicts
from tensordict._containers.nested import NestedTensor
from tensordict._containers.non_tensor import (
    MetaData,
    NonTensorData,
    NonTensorDataBase,
    NonTensorStack,
    is_non_tensor,
)
from tensordict._containers.parse import parse_tensor_dict_string
from tensordict._containers.persistent import PersistentTensorDict
from tensordict._containers.ragged_batch import RaggedBatch as _RaggedBatch  # noqa: F401
from tensordict._containers.unpad import unpad_sequence
from tensordict._core.pickling import _from_memory, _rebuild  # noqa: F401
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import SpecError
from tensordict._fusion.api import fuse, is_fused, unfuse
from tensordict._keys import unravel_key, unravel_key_list, unravel_key_to_tuple
from tensordict._methods.formats import from_h5, from_zarr, to_safetensors
from tensordict._ops.combine import cat, dense_stack_tds, stack
from tensordict._ops.mapping import default_is_leaf, is_leaf_nontensor
from tensordict._ops.modules import from_module, from_modules
from tensordict._ops.nesting import from_pytree
from tensordict._ops.order import group_by, length_batches, sort_by
from tensordict._ops.pack import PackLayout
from tensordict._ops.padding import pad, pad_sequence
from tensordict._ops.predicates import is_bool, is_floating, is_inexact, is_integer
from tensordict._ops.segments import segment_max, segment_mean, segment_sum
from tensordict._ops.tables import from_arrow, to_arrow
from tensordict._ops.windows import cumsum, windows
from tensordict._options import (
    KEY_SEPARATOR,
    capture_non_tensor_stack,
    get_printoptions,
    lazy_legacy,
    list_to_stack,
    set_capture_non_tensor_stack,
    set_lazy_legacy,
    set_list_to_stack,
    set_printoptions,
)
from tensordict._records.converting import from_dataclass
from tensordict._records.public import TensorAttrs, TensorClass, TypedTensorDict, is_tensorclass
from tensordict._records.rerun import set_rerun_post_init
from tensordict._sequences.pack import pack_sequences
from tensordict._sequences.segments import cu_seqlens
from tensordict._sequences.unpack import unpack_sequences
from tensordict._spec.spec import Spec
from tensordict._typing import NestedKey
from tensordict.backend import get_default_backend, set_default_backend
from tensordict.backend._checks import set_device_checks
from tensordict.backend._imports import watch_imports as _watch_imports

# `memmap` and `tensorclass` are both modules and functions. Importing the modules here, first,
# means that a later import of either module does not replace the function.
from tensordict.memmap import (
    append_memmap,
    is_memmap_archive,
    load,
    load_memmap,
    memmap,
    pack_memmap,
    refresh_archive_checksums,
    save,
    unpack_memmap,
)
from tensordict.tensorclass import tensorclass

__version__ = "0.15.7"

from_consolidated = TensorDict.from_consolidated
from_csv = TensorDict.from_csv
from_json = TensorDict.from_json
from_pandas = TensorDict.from_pandas
from_parquet = TensorDict.from_parquet
from_safetensors = TensorDict.from_safetensors

__all__ = [
    "KEY_SEPARATOR",
    "LazyStackedTensorDict",
    "MetaData",
    "NestedKey",
    "NestedTensor",
    "NonTensorData",
    "NonTensorDataBase",
    "NonTensorStack",
    "PackLayout",
    "PersistentTensorDict",
    "Spec",
    "SpecError",
    "TensorAttrs",
    "TensorClass",
    "TensorCollection",
    "TensorDict",
    "TensorDictBase",
    "TypedTensorDict",
    "UnbatchedTensor",
    "__version__",
    "append_memmap",
    "assert_allclose_td",
    "assert_close",
    "base",
    "capture_non_tensor_stack",
    "cat",
    "collate",
    "cu_seqlens",
    "cumsum",
    "default_is_leaf",
    "dense_stack_tds",
    "from_any",
    "from_arrow",
    "from_consolidated",
    "from_csv",
    "from_dataclass",
    "from_dict",
    "from_h5",
    "from_json",
    "from_module",
    "from_modules",
    "from_namedtuple",
    "from_pandas",
    "from_parquet",
    "from_pytree",
    "from_safetensors",
    "from_struct_array",
    "from_tuple",
    "from_zarr",
    "fromkeys",
    "functional",
    "fuse",
    "get_default_backend",
    "get_printoptions",
    "group_by",
    "is_bool",
    "is_floating",
    "is_fused",
    "is_inexact",
    "is_integer",
    "is_leaf_nontensor",
    "is_memmap_archive",
    "is_non_tensor",
    "is_tensor_collection",
    "is_tensorclass",
    "lazy_legacy",
    "lazy_stack",
    "length_batches",
    "list_to_stack",
    "load",
    "load_memmap",
    "make_tensordict",
    "maybe_dense_stack",
    "memmap",
    "merge_tensordicts",
    "nested",
    "pack_memmap",
    "pack_sequences",
    "pad",
    "pad_sequence",
    "parse_tensor_dict_string",
    "refresh_archive_checksums",
    "save",
    "segment_max",
    "segment_mean",
    "segment_sum",
    "set_capture_non_tensor_stack",
    "set_default_backend",
    "set_device_checks",
    "set_lazy_legacy",
    "set_list_to_stack",
    "set_printoptions",
    "set_rerun_post_init",
    "sort_by",
    "stack",
    "tensorclass",
    "to_arrow",
    "to_safetensors",
    "unfuse",
    "unpack_memmap",
    "unpack_sequences",
    "unpad_sequence",
    "unravel_key",
    "unravel_key_list",
    "unravel_key_to_tuple",
    "utils",
    "windows",
]
_FROM_NN = (
    "TensorClassModuleBase",
    "TensorClassModuleWrapper",
    "TensorDictParams",
    "as_tensordict_module",
)


def __getattr__(name: str) -> _Any:
    # These load on first use. Most of them import torch.
    if name in ("nn", "persistent", "pytree", "routing", "testing", "typedtensordict", "typing"):
        return _importlib.import_module(f"tensordict.{name}")
    if name == "MemoryMappedTensor":
        return _importlib.import_module("tensordict.memmap").MemoryMappedTensor
    if name in _FROM_NN:
        return getattr(_importlib.import_module("tensordict.nn"), name)
    raise AttributeError(f"module 'tensordict' has no attribute {name!r}")


_watch_imports()
