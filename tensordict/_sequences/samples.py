"""Converting the input of `pack_sequences` to one container with a row for each sample."""

from array import array as typed_array
from collections.abc import Mapping
from itertools import chain, compress
from typing import Any

import numpy as np

from tensordict._containers.collate.tokens import (
    IDS,
    as_rows,
    has_tokens,
    is_object_array,
    is_one_text,
    row_count,
)
from tensordict._containers.dense import TensorDict
from tensordict._containers.nested import NestedTensor
from tensordict._core.join import join_entries, shared_names
from tensordict._core.node import Node
from tensordict._core.transform import unbind
from tensordict._entries.base import (
    Entry,
    content,
    holds_objects,
    kind_name,
    loaded,
    mixed_backends,
)
from tensordict._entries.lists import is_number
from tensordict._entries.non_tensor import META, NonTensor
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import is_native
from tensordict._errors import BadKeyError, EntryError, KeyMismatchError, ShapeError
from tensordict._keys import ENTRY_FAULTS, MAX_DEPTH, at_key, show, too_deep
from tensordict._plan.dims import common_sizes
from tensordict._typing import Array, Path
from tensordict.backend._casts import promoted
from tensordict.backend._default import fallback_backend
from tensordict.backend._host import is_numeric
from tensordict.backend._registry import backend_of, find_backend, host_backend


def as_one_container(data: Any) -> Node:
    """Return the samples as one in-memory container that is not a lazy stack.

    If the length of the samples is a batch dimension, the result may have size -1 there, which a
    dense container cannot normally have. Read its entries, but never return it to a user.
    """
    if isinstance(data, Node) and not data._is_non_tensor:
        if not data._shape:
            raise ShapeError(
                "pack_sequences needs the samples along a batch dimension. Set batch_size, or "
                "put a single sample in a list."
            )
        return _in_memory(data, ())
    if has_tokens(data):
        return as_one_container([data]) if is_one_text(data) else _of_columns(data)
    if isinstance(data, (Mapping, str, Entry)) or find_backend(data) is not None:
        raise TypeError(
            f"pack_sequences takes a container or a list of samples, got a {type(data).__name__}. "
            "Pass a dict for each sample, or TensorDict(ids=nested_tensor(lists), batch_size=[n])."
        )
    samples = list(data)
    if not samples:
        return TensorDict(batch_size=[0])
    for place, sample in enumerate(samples):
        if type(sample) is not dict and not isinstance(sample, (Node, Mapping)):
            raise TypeError(
                f"Sample {place} is a {type(sample).__name__}. Make each a dict or a container."
            )
    return _gathered(as_rows(samples, may_add_rows=True), (), None)


def _of_columns(columns: Mapping[str, Any]) -> Node:
    """Read a tokenizer's output for several texts, in which each key has an item for each."""
    result = TensorDict(batch_size=[row_count(columns[IDS])])
    for key, column in columns.items():
        is_listed = isinstance(column, list) or is_object_array(column)
        result.set(key, _of_values(list(column), (key,), None) if is_listed else column)
    return result


def _in_memory(node: Node, path: Path) -> Node:
    if node._members is not None:
        members = node._members if node._stack_dim == 0 else unbind(node, 0)
        if not members:
            return TensorDict(batch_size=[0])
        return _gathered(list(members), path, None)
    data = {
        key: _in_memory(entry, (*path, key)) if isinstance(entry, Node) else loaded(entry)
        for key, entry in node._data.items()
    }
    return node._derive(data, node._shape, node._names)


def _gathered(samples: list[Any], path: Path, backend: str | None) -> Node:
    """Join containers or dicts key by key. Lists and NumPy arrays in dicts go to `backend`."""
    if len(path) > MAX_DEPTH:
        raise too_deep(path)
    if any(issubclass(cls, Node) for cls in set(map(type, samples))):
        return _of_containers(samples, path)
    backend = backend or TensorDict(dict(samples[0])).backend
    result = TensorDict(batch_size=[len(samples)])
    for key, column in _columns(samples, path).items():
        result._data[key] = _of_values(column, (*path, key), backend)
    return result


def _columns(samples: list[Any], path: Path) -> dict[str, list[Any]]:
    """Return the values of each key of some mappings, which must have the same keys."""
    keys = samples[0].keys()
    for key in keys:
        if not isinstance(key, str):
            raise BadKeyError(f"Sample 0 has the key {key!r}. Use strings, and nest the dicts.")
    for place, sample in enumerate(samples):
        if sample.keys() != keys:
            key = min(sample.keys() ^ keys, key=str)
            has, lacks = (0, place) if key in keys else (place, 0)
            raise KeyMismatchError(
                f"Sample {has} has {show((*path, key))} and sample {lacks} does not. "
                "Give all the samples the same keys."
            )
    return {key: [sample[key] for sample in samples] for key in keys}


def _of_containers(samples: list[Any], path: Path) -> Node:
    nodes: list[Node] = [
        sample._dense_if_lazy() if isinstance(sample, Node) else TensorDict(dict(sample))
        for sample in samples
    ]
    shapes = list({node._shape for node in nodes})
    ranks = sorted({len(shape) for shape in shapes})
    if len(ranks) > 1:
        where = f" at {show(path)}" if path else ""
        raise ShapeError(
            f"The samples have different numbers of batch dimensions{where}: some have {ranks[0]} "
            f"and some have {ranks[-1]}. Set the same number of batch dimensions in every sample."
        )
    data = {}
    for key, column in _columns([node._data for node in nodes], path).items():
        if shapes[0] and any(holds_objects(entry) and not entry._is_constant for entry in column):
            raise per_token_objects((*path, key))
        data[key] = _of_entries(column, (*path, key))
    names = shared_names(nodes)
    shape = (len(nodes), *common_sizes(shapes))
    return nodes[0]._derive(data, shape, None if names is None else (None, *names))


def _of_entries(column: list[Any], path: Path) -> Any:
    """Join what containers hold under one key."""
    if not any(issubclass(cls, Entry) for cls in set(map(type, column))):
        return _of_arrays(column, path)
    column = [loaded(entry) for entry in column]
    first = column[0]
    for place, entry in enumerate(column):
        if kind_name(entry) != kind_name(first):
            raise EntryError(
                f"Cannot pack {show(path)}: it is {kind_name(first)} in sample 0 and "
                f"{kind_name(entry)} in sample {place}. Store the same kind in all the samples."
            )
    if not isinstance(first, Entry):
        return _of_arrays(column, path)
    if isinstance(first, Node):
        return _of_containers(column, path)
    if holds_objects(first) and any(entry.role != META for entry in column):
        return _of_objects([content(entry) for entry in column])
    if first._has_rows and not holds_objects(first):
        raise ShapeError(
            f"Each sample holds {kind_name(first)} at {show(path)}. Make it an array, or join the "
            "containers with cat if their rows are the samples."
        )
    return join_entries([entry._fitted(()) for entry in column], 0, 0, True, path)


def _of_values(column: list[Any], path: Path, backend: str | None) -> Any:
    """Join what dicts hold under one key."""
    examples = list(dict(zip(map(type, column), column)).values())  # One of each type.
    if all(isinstance(value, (Mapping, Node)) for value in examples):
        return _gathered(column, path, backend)
    if all(map(is_number, examples)):
        return _stored(column, path, backend)
    if all(type(value) in (list, tuple) for value in examples):
        return _of_lists(column, path, backend)
    if all(type(value) is np.ndarray and is_numeric(value) for value in examples):
        return _stored(_of_arrays(column, path), path, backend)
    if all(map(_is_framework_array, examples)):
        return _of_arrays(column, path)
    if all(value is None or isinstance(value, (str, bytes)) for value in examples):
        return _of_objects(column)
    return _of_entries([_stored(value, path, backend) for value in column], path)


def _is_framework_array(value: Any) -> bool:
    """Tell whether a value is an array that a container would store as it is."""
    return find_backend(value) not in (None, host_backend()) and not is_native(value)


def _of_lists(lists: list[Any], path: Path, backend: str | None) -> Any:
    """Convert all the lists at once, which also gives an empty one the dtype of the others."""
    integers = _as_int64(lists)
    if integers is None:
        tokens = _stored(list(chain.from_iterable(lists)), path, backend)
    else:
        tokens = _stored(integers, path, backend or fallback_backend(numbers=True).name)
    if isinstance(tokens, Entry):
        return _of_objects(lists)
    return nested_of(tokens, list(map(len, lists)))


def _as_int64(lists: list[Any]) -> Array | None:
    """Return the items of some lists as a NumPy vector, or None unless int64 holds them all.

    A library that has to find the dtype of token ids itself takes several times as long.
    """
    if type(next(chain.from_iterable(lists), None)) is not int:
        return None
    integers = typed_array("q")
    try:
        for items in lists:
            integers.fromlist(items if type(items) is list else list(items))
    except (TypeError, OverflowError):
        return None
    return np.frombuffer(integers, np.int64)


def _stored(value: Any, path: Path, backend: str | None) -> Any:
    """Convert a value as a container would. Numbers, lists and NumPy arrays go to `backend`."""
    if isinstance(value, NestedTensor):
        return value._mapped(iter([_stored(value.values(), path, backend)]), False)
    is_host = find_backend(value) in (None, host_backend())
    return TensorDict({path[-1]: value}, backend=backend if is_host else None)._data[path[-1]]


def _of_objects(values: list[Any]) -> NonTensor:
    return NonTensor.column(values, (len(values),))


def _of_arrays(arrays: list[Array], path: Path) -> Any:
    """Return a nested tensor of sequences, or a vector if each array is one number."""
    shapes = [array.shape for array in arrays]
    # An array of shape (0,) may come from an empty list, so its dtype and rank are not compared.
    is_filled = [shape != (0,) for shape in shapes]
    model = is_filled.index(True) if any(is_filled) else 0
    form = (len(shapes[model]), shapes[model][1:])
    for shape in dict.fromkeys(shapes):
        if (len(shape), shape[1:]) != form and (shape != (0,) or not form[0]):
            raise ShapeError(
                f"Cannot pack {show(path)}: it has shape {list(shapes[model])} in sample {model} "
                f"and {list(shape)} in sample {shapes.index(shape)}. Only the first dimension may "
                "differ in size."
            )
    filled = list(compress(arrays, is_filled)) or arrays[:1]
    backends = {backend_of(array) for array in dict(zip(map(type, filled), filled)).values()}
    if len(backends) > 1:
        raise mixed_backends(path, filled)
    backend = backends.pop()
    try:
        filled = promoted(filled)
        if not form[0]:
            return backend.stack([filled], 0)[0]
        return nested_of(backend.pack(filled, 1), [shape[0] for shape in shapes])
    except ENTRY_FAULTS as error:
        raise at_key(error, path) from error


def nested_of(tokens: Array, lengths: Array | list[int]) -> NestedTensor:
    """Divide `tokens` into consecutive parts of these lengths, as a nested tensor."""
    return NestedTensor._of(Parts.of_lengths(tokens, lengths), (len(lengths),))


def per_token_objects(path: Path) -> EntryError:
    """Build the error for non-tensor data that varies along a sequence."""
    return EntryError(
        f"Cannot pack {show(path)}, which has a Python object for each token. Exclude it, or "
        "store numbers in its place."
    )
