"""`unpack_sequences`, which restores the samples from packed rows."""

import json
from functools import cached_property
from typing import Any

import numpy as np

from tensordict._containers.base import TensorDictBase
from tensordict._containers.ragged_batch import ragged_batch
from tensordict._core.node import Node
from tensordict._entries.base import Entry, full_shape, holds_objects, kind_name
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import EntryError, ShapeError
from tensordict._keys import show
from tensordict._plan.dims import compact, numel, resized
from tensordict._plan.spans import spans
from tensordict._sequences.layout import (
    INFO,
    PER_SAMPLE,
    POSITION_IDS,
    SEGMENT_IDS,
    is_shared_by_all,
    is_within,
)
from tensordict._sequences.samples import nested_of
from tensordict._sequences.segments import entry_at, segments_of
from tensordict._typing import Array, Path, Shape
from tensordict.backend._registry import backend_of
from tensordict.backend._transfer import peek


class _Unpacker:
    """One call of `unpack_sequences`."""

    def __init__(self, packed: Node) -> None:
        self.segments = segments_of(packed)
        self.shape = tuple(packed._data[SEGMENT_IDS].shape)
        firsts = np.flatnonzero(self.segments.starts == 0)
        self.first_places = self.segments.places[firsts]
        self.lengths = np.add.reduceat(self.segments.lengths, firsts)
        self.per_sample: list[Path] = []
        record = packed._find((INFO, PER_SAMPLE))
        if record is not None:
            self.per_sample = [tuple(path) for path in json.loads(record.first() or "[]")]

    @cached_property
    def token_places(self) -> Array:
        """The position in the flattened rows of each token, sample after sample."""
        return spans(self.segments.places, self.segments.lengths)

    def container(self, node: Node, path: Path) -> Node:
        """Unpack a container. If its tokens are a batch dimension, they stay one in each sample."""
        count, names = len(self.lengths), resized(node._names, len(node._shape))
        if is_within(path, self.per_sample):
            shape = (count, *node._shape[2:])
            data = {key: self._entry(node, key, path, shape) for key in node._data}
            return node._derive(data, shape, compact((None, *names[2:])))
        rows = self._rows(node, path)
        if len(node._shape) < 2 or not count or not rows._has_arrays():
            return rows
        samples = ragged_batch(rows, (count, -1, *node._shape[2:]), compact((None, *names[1:])))
        for inner, child in node._tree():
            if len(child._shape) > len(node._shape):
                for member in samples._members:
                    member._find(inner).batch_size = (member._shape[0], *child._shape[2:])
        return samples

    def _rows(self, node: Node, path: Path) -> Node:
        """Return the samples of a container along one batch dimension."""
        shape, data = (len(self.lengths),), {}
        for key, entry in node._data.items():
            if isinstance(entry, Node) and len(node._shape) > 1:
                data[key] = self._rows(entry, (*path, key))
            else:
                data[key] = self._entry(node, key, path, shape)
        return node._derive(data, shape, None)

    def _entry(self, holder: Node, key: str, path: Path, batch_size: Shape) -> Any:
        entry, path = holder._data[key], (*path, key)
        if isinstance(entry, Node):
            return self.container(entry, path)
        if is_shared_by_all(entry):
            return entry._unshared()._fitted(batch_size)
        is_per_sample = is_within(path, self.per_sample)
        objects = entry._fitted(self.shape) if is_per_sample and holds_objects(entry) else None
        if objects is not None:
            items = objects.folded(2).flat()
            return NonTensor.column([items[at] for at in self.first_places.tolist()], batch_size)
        if holds_objects(entry) and entry.is_uniform():  # Stacking rows repeats a shared object.
            return NonTensor.constant(entry.first(), batch_size)
        if isinstance(entry, Entry) or tuple(entry.shape[:2]) != self.shape:
            raise ShapeError(
                f"Cannot unpack {show(path)}, which is {kind_name(entry)} of shape "
                f"{list(full_shape(entry))}. Exclude it, or make it an array with a value for "
                f"each token, whose shape starts with {list(self.shape)}."
            )
        backend = backend_of(entry)
        (flat,) = backend.reshape([entry], 2, (numel(self.shape),))
        if not is_per_sample:
            return nested_of(backend.take_rows(flat, self.token_places), self.lengths)
        self._check_one_value_each(flat, path)
        return backend.take_rows(flat, self.first_places)

    def _check_one_value_each(self, flat: Array, path: Path) -> None:
        host = peek(flat)
        if host is None:
            return
        repeated = np.repeat(host[self.first_places], self.lengths, axis=0)
        if host[self.token_places].tobytes() != repeated.tobytes():  # As bytes, NaN equals NaN.
            raise EntryError(
                f"{show(path)} was packed with one value for each sample, and now varies within "
                "a sample. Store values for each token under another key."
            )


def unpack_sequences(packed: TensorDictBase) -> Any:
    """Reverse `pack_sequences`, and return the samples in their original order.

    If you have added an array with a value for each token, such as a model's output, it is unpacked
    too.

    Args:
        packed: Rows from one call of `pack_sequences`. You may shuffle them, or pass only some of
            them. Rows that contain a sample twice, or only part of a split sample, raise an error.

    Returns:
        A container with a row for each sample, in which the sequences are nested tensors. Index it
        or iterate over it to get single samples. The keys that packing added are removed.

    Example:
        >>> from tensordict import pack_sequences
        >>> packed = pack_sequences([{"ids": np.arange(n)} for n in (1, 3, 2)], max_length=4)
        >>> unpack_sequences(packed[::-1])["ids"].tolist()
        [[0], [0, 1, 2], [0, 1]]
    """
    if not isinstance(packed, Node):
        raise TypeError(
            f"unpack_sequences takes a container, got a {type(packed).__name__}. "
            "Wrap a dict in TensorDict first."
        )
    packed = packed._dense()
    shape = full_shape(entry_at(packed, (SEGMENT_IDS,)))
    if len(shape) > 2:
        raise ShapeError(
            f"{SEGMENT_IDS!r} has shape {list(shape)}, and unpacking takes rows along one "
            "dimension. Flatten the leading batch dimensions first."
        )
    rows = packed.unsqueeze(0) if len(shape) == 1 else packed
    data = {k: v for k, v in rows._data.items() if k not in (POSITION_IDS, SEGMENT_IDS, INFO)}
    return _Unpacker(rows).container(rows._derive(data, rows._shape, rows._names), ())
