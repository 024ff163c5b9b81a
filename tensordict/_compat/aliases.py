"""Private functions and methods of PyTorch's tensordict, implemented with this library's.

TorchRL and other clients call these. Importing this module adds the methods to the public classes,
and `tensordict.base` and `tensordict.utils` re-export the functions.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

from tensordict._compat.row_views import rows_of
from tensordict._compat.twins import plain_twin, record_twin
from tensordict._containers.base import CLASS_WATCHERS, TensorDictBase
from tensordict._containers.dense import TensorDict
from tensordict._containers.non_tensor import NonTensorData
from tensordict._core.indices import index_shape
from tensordict._core.node import Node
from tensordict._entries.non_tensor import STACK, NonTensor
from tensordict._entries.ragged import Ragged, is_native
from tensordict._keys import as_path, unravel_key_to_tuple
from tensordict._ops.combine import stack
from tensordict._ops.mapping import (
    default_is_leaf,
    is_leaf_by_member,
    is_leaf_nontensor,
    is_non_tensor_class,
)
from tensordict._plan.dims import to_dim
from tensordict._records.public import TensorClass
from tensordict._typing import MISSING, Shape
from tensordict.backend._default import fallback_backend
from tensordict.backend._registry import BY_TYPE

# The functions of `tensordict.base`.

_NESTED_TENSORS_AS_LISTS = is_leaf_by_member
_default_is_leaf = default_is_leaf
_is_leaf_nontensor = is_leaf_nontensor


def accepted_classes() -> tuple[type, ...]:
    """Return `_ACCEPTED_CLASSES`, which grows as frameworks are imported."""
    return (TensorDictBase, *BY_TYPE)


# The functions of `tensordict.utils`. The last two are deprecated in PyTorch's tensordict.

_unravel_key_to_tuple = unravel_key_to_tuple
_is_non_tensor = is_non_tensor_class
_zip_strict = functools.partial(zip, strict=True)


def _size(shape: Shape) -> Any:
    return fallback_backend(numbers=True).size_type(shape)


def _getitem_batch_size(batch_size: Iterable[int], index: Any) -> Any:
    return _size(index_shape(tuple(batch_size), index))


def _maybe_correct_neg_dim(dim: int, shape: Iterable[int] | None, ndim: int | None = None) -> int:
    sizes = tuple(shape or ())
    return to_dim(dim, sizes, 0 if ndim is None else ndim - len(sizes))


def _shape(tensor: Any) -> Any:
    if is_native(tensor):
        return _size(Ragged._of_native(tensor)._array_shape())
    return tensor.shape


prod = math.prod


def is_seq_of_nested_key(seq: Iterable[Any]) -> bool:
    """Tell whether every item is a key."""
    return all(as_path(key) is not None for key in seq)


# The methods.


def _methods_of(target: type) -> Callable[[type], None]:
    """Return a decorator that moves the members of a class onto `target`."""

    def move(source: type) -> None:
        for name, member in vars(source).items():
            if not name.startswith("__") or name == "__getattr__":
                setattr(target, name, member)

    return move


@_methods_of(TensorDictBase)
class _Container:
    # `nested`, `checked` and `num_threads` are ignored. They only allow optimisations, and do not
    # change the result.

    @staticmethod
    def _new_unsafe(*args: Any, nested: bool = True, **options: Any) -> TensorDict:
        return TensorDict(*args, **options)

    def _get_str(self: Any, key: str, default: Any, **options: Any) -> Any:
        entry = self._data.get(key)
        if type(entry) in BY_TYPE and not options:
            return entry
        if entry is None and default is MISSING:
            self._holder((key,))  # Raises if the key is missing.
        return TensorDictBase.get(self, key, default, **options)

    def _set_str(
        self: Any,
        key: str,
        value: Any,
        *,
        inplace: bool,
        validated: bool,
        ignore_lock: bool = False,
        non_blocking: bool = False,
    ) -> Any:
        if inplace:
            return self.set_(key, value, non_blocking=non_blocking)
        if ignore_lock:
            return self.update({key: value}, non_blocking=non_blocking, ignore_lock=True)
        # With `validated`, the caller has already checked the shape and the device.
        if validated and type(self) is TensorDict and not self._locked and self._backend is None:
            if type(value) is TensorDict:
                needs_no_work = value._names == self._names
            else:
                needs_no_work = type(value) in BY_TYPE and not getattr(value, "is_nested", False)
            if needs_no_work:
                self._bind(key, value)
                return self
        return self.set(key, value, non_blocking=non_blocking)

    def _apply_nest(self: Any, *args: Any, checked: bool = False, **options: Any) -> Any:
        return self.apply(*args, **options)

    def _fast_apply(self: Any, *args: Any, num_threads: int = 0, **options: Any) -> Any:
        return self._apply_nest(*args, **{"filter_empty": False, **options})

    _get_sub_tensordict = rows_of

    def _has_names(self: Any) -> bool:
        return self._names is not None

    def _stack_onto_(self: Any, list_item: list[Any], dim: int) -> Any:
        return stack(list_item, dim, out=self)

    @property
    def _has_exclusive_keys(self: Any) -> bool:
        keys = [set(member.keys(True, True)) for member in self._members or ()]
        return any(own != keys[0] for own in keys)


@_methods_of(NonTensorData)
class _NonTensorData:
    def maybe_to_stack(self: Any) -> Any:
        """Return a `NonTensorStack` that repeats the value, or `self` if the batch size is `[]`."""
        entry = NonTensor.constant(self.data, self._shape, STACK)
        return Node._exposed(self, entry) if self._shape else self


@_methods_of(TensorClass)
class _Record:
    _from_tensordict = classmethod(record_twin)
    _tensordict = property(plain_twin)

    def __getattr__(self: Any, name: str) -> Any:
        # TorchRL wraps this hook, and torch.compile can trace it only as a Python function.
        if not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        # A property raised AttributeError. Read it again, so that the user sees that error.
        return object.__getattribute__(self, name)


def _uncover_getattr(cls: Any) -> None:
    """Let a record class use its mixin's `__getattr__`, which `TensorClass`'s would hide."""
    hooks = [vars(base)["__getattr__"] for base in cls.__mro__ if "__getattr__" in vars(base)]
    if len(hooks) > 1 and hooks[0] is vars(TensorClass)["__getattr__"]:
        cls.__getattr__ = hooks[1]


CLASS_WATCHERS.append(_uncover_getattr)
