"""Containers in `flax.serialization`, where their state is a nested dict of their entries."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensordict import NonTensorData, NonTensorStack, TensorDictBase, is_non_tensor, nested, pytree

# msgpack has only lists, so a tuple and a value for each row are marked as such.
_TUPLE, _ROWS = "__tuple__", "__rows__"


class _NotPlainError(TypeError):
    """A non-tensor value holds an object that msgpack cannot store."""


def _encoded(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
        return value
    if type(value) in (list, tuple):
        items = [_encoded(item) for item in value]
        return items if type(value) is list else {_TUPLE: items}
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _encoded(item) for key, item in value.items()}
    raise _NotPlainError(type(value).__name__)


def _decoded(state: Any) -> Any:
    if isinstance(state, list):
        return [_decoded(item) for item in state]
    if not isinstance(state, dict):
        return state
    if list(state) == [_TUPLE]:
        return tuple(_decoded(state[_TUPLE]))
    return {key: _decoded(item) for key, item in state.items()}


def _static_entries(container: Any, structure: pytree.Structure) -> dict[str, Any]:
    """Return the entries without arrays, which a pytree keeps in its structure."""
    if not isinstance(container, TensorDictBase):
        return {}
    keys = list(container.keys())
    if not set(structure.keys) <= set(keys):
        return {}  # The children are the members of a lazy stack, and have the entries.
    return {key: TensorDictBase.get(container, key) for key in keys if key not in structure.keys}


def _non_tensor_state(key: str, entry: Any) -> dict[str, Any]:
    """Return `{key: state}` for a non-tensor entry, or `{}` if it is restored from the target."""
    by_row = isinstance(entry, NonTensorStack)
    try:
        return {key: {_ROWS: _encoded(entry.tolist())} if by_row else _encoded(entry.data)}
    except _NotPlainError as error:
        if not by_row:
            return {}  # As flax does with a static field.
        raise TypeError(
            f"flax cannot store the {error} objects in the rows of {key!r}. "
            "Exclude the entry, or use the container's own save()."
        ) from None


class _Codec:
    """The functions with which flax saves and restores a container class."""

    def __init__(self, serialization: Any) -> None:
        self._flax = serialization

    def register(self, cls: type) -> None:
        if not self._flax.is_serializable(cls):  # The user's own functions come first.
            self._flax.register_serialization_state(cls, self.to_state, self.from_state)

    def to_state(self, container: Any) -> Any:
        if isinstance(container, nested.NestedTensor):
            return self._flax.to_state_dict(list(container.unbind()))
        if is_non_tensor(container):
            return _non_tensor_state("data", container)
        children, structure = pytree.flatten(container)
        state = {k: self._flax.to_state_dict(v) for k, v in zip(structure.keys, children)}
        for key, entry in _static_entries(container, structure).items():
            if is_non_tensor(entry):
                state |= _non_tensor_state(key, entry)
            else:
                state[key] = self.to_state(entry)
        return state

    def from_state(self, target: Any, state: Any) -> Any:
        if isinstance(target, nested.NestedTensor):
            return _like(target, _nested(state))
        if is_non_tensor(target):
            return _non_tensor(target, state["data"]) if "data" in state else target
        children, structure = pytree.flatten(target)
        static = _static_entries(target, structure)
        self._check_keys(state, structure.keys, static)
        children = [
            _like(child, self._flax.from_state_dict(child, state[key], name=key))
            for key, child in zip(structure.keys, children)
        ]
        result = pytree.unflatten(type(target), structure, children)
        for key in static.keys() & state.keys():
            entry = TensorDictBase.get(result, key)
            if is_non_tensor(entry):
                result.set(key, _non_tensor(entry, state[key]))
            else:
                result.set(key, self._flax.from_state_dict(entry, state[key], name=key))
        return result.lock_() if getattr(target, "is_locked", False) else result

    def _check_keys(self, state: Any, needed: tuple[str, ...], static: dict[str, Any]) -> None:
        where = f"At {self._flax.current_path()!r}"
        if not isinstance(state, dict):
            raise ValueError(f"{where}, the target is a container, but the state is not a dict.")
        missing = [key for key in needed if key not in state]
        unknown = [key for key in state if key not in needed and key not in static]
        if missing or unknown:
            raise ValueError(
                f"{where}, the keys differ: only the target has {missing} and only the state has "
                f"{unknown}. Restore into a container that has the same keys as the saved one."
            )


def _non_tensor(target: Any, state: Any) -> Any:
    """Return the saved values as an entry with the batch size of `target`."""
    if not (isinstance(state, dict) and list(state) == [_ROWS]):
        kind = NonTensorData if isinstance(target, NonTensorStack) else type(target)
        return kind(_decoded(state), batch_size=target.batch_size)
    return _stacked(_decoded(state[_ROWS]), max(target.ndim, 1))


def _stacked(rows: list[Any], ndim: int) -> NonTensorStack:
    return NonTensorStack(*(rows if ndim == 1 else [_stacked(row, ndim - 1) for row in rows]))


def _nested(state: Any) -> Any:
    """Return the nested tensor of saved parts, whatever the lengths of the target's are."""
    if not isinstance(state, dict):
        return state
    return nested.nested_tensor([_nested(state[str(place)]) for place in range(len(state))])


def _like(target: Any, restored: Any) -> Any:
    """Convert a restored array to match its target. flax returns read-only NumPy arrays."""
    if isinstance(target, nested.NestedTensor):
        return restored.to_backend(target.backend)
    is_jax = isinstance(target, (jax.Array, jax.ShapeDtypeStruct))
    if not isinstance(restored, (np.ndarray, np.generic)):
        return restored
    if is_jax and jax.dtypes.canonicalize_dtype(restored.dtype) == restored.dtype:
        return jnp.asarray(restored)
    return np.array(restored)


def register_with_flax(module: str) -> None:
    """Register every container class, now and later, with the imported `flax.serialization`."""
    pytree.for_each_container_class(_Codec(sys.modules[module]).register)
