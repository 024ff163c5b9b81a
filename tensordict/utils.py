"""Helpers, under the import path that programs know from PyTorch's tensordict."""

import importlib as _importlib
from typing import TYPE_CHECKING
from typing import Any as _Any

from tensordict._compat.aliases import (  # noqa: F401
    _getitem_batch_size,
    _is_non_tensor,
    _maybe_correct_neg_dim,
    _shape,
    _unravel_key_to_tuple,
    _zip_strict,
    is_seq_of_nested_key,
    prod,
)
from tensordict._containers.compare import assert_allclose_td, assert_close
from tensordict._containers.non_tensor import is_non_tensor
from tensordict._containers.parse import parse_tensor_dict_string
from tensordict._keys import unravel_key, unravel_key_list, unravel_key_to_tuple
from tensordict._ops.linked_list import LinkedList
from tensordict._ops.predicates import is_bool, is_floating, is_inexact, is_integer
from tensordict._ops.sets import expand_as_right, expand_right, isin, remove_duplicates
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
from tensordict._records.public import is_tensorclass
from tensordict._typing import DeviceType, IndexType, NestedKey

if TYPE_CHECKING:  # At run time, `__getattr__` imports these on first use.
    from tensordict._diagnostics import logger as logger
    from tensordict._diagnostics import print_directory_tree as print_directory_tree
    from tensordict._diagnostics import timeit as timeit
del TYPE_CHECKING

__all__ = [
    "KEY_SEPARATOR",
    "DeviceType",
    "IndexType",
    "LinkedList",
    "NestedKey",
    "assert_allclose_td",
    "assert_close",
    "capture_non_tensor_stack",
    "expand_as_right",
    "expand_right",
    "get_printoptions",
    "is_bool",
    "is_floating",
    "is_inexact",
    "is_integer",
    "is_non_tensor",
    "is_tensorclass",
    "isin",
    "lazy_legacy",
    "list_to_stack",
    "parse_tensor_dict_string",
    "remove_duplicates",
    "set_capture_non_tensor_stack",
    "set_lazy_legacy",
    "set_list_to_stack",
    "set_printoptions",
    "unravel_key",
    "unravel_key_list",
    "unravel_key_to_tuple",
]

# Each of these needs a module that is slow to import, so it loads on first use.
_ON_FIRST_USE = {
    "Buffer": ("torch.nn", "Buffer"),
    "TensorDictFuture": ("concurrent.futures", "Future"),
    "logger": ("tensordict._diagnostics", "logger"),
    "print_directory_tree": ("tensordict._diagnostics", "print_directory_tree"),
    "timeit": ("tensordict._diagnostics", "timeit"),
}


def __getattr__(name: str) -> _Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, member = _ON_FIRST_USE[name]
    return getattr(_importlib.import_module(module), member)
