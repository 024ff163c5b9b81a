"""`pack_sequences`, which puts samples end to end in rows of a fixed length."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, overload

import numpy as np

from tensordict._containers.base import TensorDictBase
from tensordict._containers.dense import TensorDict
from tensordict._core.fill import scalar_for
from tensordict._core.node import Node
from tensordict._entries.base import Entry, holds_objects, kind_name
from tensordict._entries.non_tensor import META, NonTensor
from tensordict._entries.parts import Parts
from tensordict._entries.ragged import Ragged
from tensordict._errors import EntryError, ShapeError
from tensordict._keys import show, to_key, to_path
from tensordict._ops.padding import padding_values
from tensordict._plan.dims import compact, numel, resized, to_int
from tensordict._plan.spans import spans
from tensordict._sequences.layout import (
    EMPTY_IDS,
    INFO,
    LENGTHS,
    PER_SAMPLE,
    POSITION_IDS,
    SEGMENT_IDS,
    STARTS,
    Layout,
    is_shared_by_all,
    is_within,
)
from tensordict._sequences.samples import as_one_container, per_token_objects
from tensordict._typing import Array, NestedKey, Path, Scalar, Shape
from tensordict.backend._default import fallback_backend
from tensordict.backend._registry import backend_of


class _Columns:
    """The entries of the samples, divided into per-token and per-sample entries.

    Attributes:
        sequences: The entries that have a value for each token.
        values: The entries that have one value for each sample, each as an array or a list.
    """

    def __init__(self, samples: Node, per_sample: list[Path]) -> None:
        self.sequences: dict[Path, Parts] = {}
        self.values: dict[Path, Any] = {}
        unnamed = []
        for path, holder in samples._tree():
            for key, entry in holder._data.items():
                here = (*path, key)
                if isinstance(entry, Node) or is_shared_by_all(entry):
                    continue
                # A container that per_sample names has no dimension of tokens, whatever its shape.
                has_token_dim = len(holder._shape) > 1 and not is_within(path, per_sample)
                if is_within(here, per_sample):
                    self.values[here] = _one_value_each(entry, here, has_token_dim)
                elif holds_objects(entry) or (not isinstance(entry, Entry) and entry.ndim == 1):
                    unnamed.append(here)
                else:
                    self.sequences[here] = _sequence(entry, here)
        if unnamed:
            keys = [to_key(path) for path in [*per_sample, *unnamed]]
            raise EntryError(
                f"Cannot pack {', '.join(map(show, unnamed))}: there is one value for each sample, "
                f"not one for each token. Pass per_sample={keys!r} to keep such entries, or "
                "exclude them. Store lists of tokens as nested.nested_tensor(lists)."
            )
        if not self.sequences and samples._shape[0]:
            raise EntryError(
                "The samples have no sequence to pack. Give them an array with a value for each "
                "token, and leave its key out of per_sample."
            )

    def lengths(self) -> Array:
        """Return the length of each sample, on which all the sequences must agree."""
        if not self.sequences:
            return np.zeros(0, np.int64)
        (first, parts), *others = self.sequences.items()
        lengths = parts.counts()
        for path, other in others:
            differs = other.counts() != lengths
            if differs.any():
                sample = differs.argmax()
                raise ShapeError(
                    f"In sample {sample}, {show(first)} has length {lengths[sample]} and "
                    f"{show(path)} has {other.counts()[sample]}. All the sequences of a sample "
                    "must have the same length. Pack the two entries separately, or list one in "
                    "per_sample if it is not a sequence of tokens."
                )
        return lengths


def _parts_of(entry: Any, path: Path) -> Parts:
    if not isinstance(entry, Entry):
        return Parts.of_dense(entry, 1)
    if not isinstance(entry, Ragged):
        raise EntryError(f"Cannot pack {show(path)}, which is {kind_name(entry)}. Exclude it.")
    if len(entry._shape) > 1:
        raise ShapeError(
            f"Cannot pack {show(path)}: its sequences form a batch of shape {list(entry._shape)}, "
            "but packing needs them along one dimension. Flatten the batch with reshape(-1)."
        )
    return entry._parts()


def _sequence(entry: Any, path: Path) -> Parts:
    """Return an entry as parts whose buffer has a row for each token."""
    parts = _parts_of(entry, path)
    if parts.head == 1:
        return parts
    features = parts.largest()[1:]
    if (parts.sizes[:, 1:] != features).any():
        raise ShapeError(
            f"The samples of {show(path)} differ in more than their first dimension, which is the "
            "one that is packed. Put the tokens first, and pad the other dimensions."
        )
    shape = (int(parts.sizes[:, 0].sum()), *features)
    (tokens,) = backend_of(parts.values).reshape([parts.values], parts.values.ndim, shape)
    return Parts(tokens, parts.sizes, (-1, *features))


def _one_value_each(entry: Any, path: Path, has_token_dim: bool) -> Any:
    """Return an entry that per_sample names as an array, or as a list of objects."""
    if holds_objects(entry):
        if has_token_dim and len(entry._shape) > 1:
            raise per_token_objects(path)
        return entry.folded(1).flat()
    if has_token_dim:
        raise ShapeError(
            f"per_sample names {show(path)}, whose container has the tokens as a batch dimension. "
            "Remove the key from per_sample, or list the key of that container instead."
        )
    if not isinstance(entry, Entry):
        return entry
    parts = _parts_of(entry, path)
    if (parts.sizes != parts.sizes[:1]).any():
        raise ShapeError(
            f"per_sample names {show(path)}, whose shape differs from sample to sample. "
            "Pad the entry first, or pack it in a separate call."
        )
    shape = (len(parts.sizes), *parts.largest())
    return backend_of(parts.values).reshape([parts.values], parts.values.ndim, shape)[0]


class _Packer:
    """Builds the result of `pack_sequences`, after `Layout` has assigned the samples to rows."""

    def __init__(
        self,
        columns: _Columns,
        layout: Layout,
        per_sample: list[Path],
        value_of: Callable[[Path], Scalar],
    ) -> None:
        self.columns = columns
        self.layout = layout
        self.per_sample = per_sample
        self.value_of = value_of

    @cached_property
    def token_sources(self) -> Array:
        """The row of a sequence's buffer that each token comes from. All sequences share it."""
        segments, parts = self.layout.segments, next(iter(self.columns.sequences.values()))
        return spans(parts.offsets[segments.samples] + segments.starts, segments.lengths)

    def container(self, node: Node, path: Path) -> Node:
        """Return the packed rows of a container."""
        names = resized(node._names, len(node._shape))
        if is_within(path, self.per_sample):
            shape, names = self.layout.shape + node._shape[1:], (None, None, *names[1:])
        else:
            shape = self.layout.shape[: len(node._shape)] + node._shape[2:]
            names = (None, *names[1:])
        data = {key: self._entry(entry, (*path, key), shape) for key, entry in node._data.items()}
        return node._derive(data, shape, compact(names))

    def _entry(self, entry: Any, path: Path, batch_size: Shape) -> Any:
        if isinstance(entry, Node):
            return self.container(entry, path)
        if path in self.columns.sequences:
            tokens = self.columns.sequences[path].values
            return self._padded(tokens, self.token_sources, self.layout.is_token, path)
        if path not in self.columns.values:
            return entry._unshared()._fitted(batch_size)
        values, segments = self.columns.values[path], self.layout.segments
        if isinstance(values, list):
            return self._objects(values, path, batch_size)
        owners = self.layout.spread(segments.samples + 1)
        is_owned = owners > 0
        return self._padded(values, owners[is_owned] - 1, is_owned, path)

    def _padded(self, array: Array, sources: Array, is_filled: Array, path: Path) -> Array:
        backend = backend_of(array)
        fix = f"Give it its own value: padding_value={{{to_key(path)!r}: 0, ...}}."
        value = scalar_for(self.value_of(path), array, path, fix)
        return backend.pad_rows(backend.take_rows(array, sources), is_filled, value)

    def _objects(self, values: list[Any], path: Path, batch_size: Shape) -> NonTensor:
        """Store each object only at the start of its segments, to keep saved files small."""
        if len(batch_size) > 2:
            raise EntryError(
                f"Cannot pack the non-tensor {show(path)}, whose container has further batch "
                "dimensions. Move it out of that container, or exclude it."
            )
        items: list[Any] = [None] * numel(self.layout.shape)
        segments = self.layout.segments
        for place, sample in zip(segments.places.tolist(), segments.samples.tolist()):
            items[place] = values[sample]
        return NonTensor.column(items, self.layout.shape)

    def with_ids(self, rows: Node, split_lengths: Array | None) -> Node:
        """Add the ids and "packing_info", on the backend and device of the first sequence."""
        layout, segments = self.layout, self.layout.segments
        backend, device = fallback_backend(numbers=False), None
        if self.columns.sequences:
            model = next(iter(self.columns.sequences.values())).values
            backend = backend_of(model)
            device = backend.device_of(model)

        tables = {}
        if split_lengths is not None:
            tables[STARTS] = layout.spread(segments.starts)
            tables[LENGTHS] = layout.spread(split_lengths[segments.samples])
        if not segments.lengths.all():
            tables[EMPTY_IDS] = layout.spread((segments.samples + 1) * (segments.lengths == 0))
        info = {key: backend.from_numpy(table, device) for key, table in tables.items()}
        shape = rows._shape[:2]
        if self.per_sample:
            info[PER_SAMPLE] = NonTensor.constant(json.dumps(self.per_sample), shape, META)

        names = compact(resized(rows._names, len(shape)))
        data = {
            **rows._data,
            POSITION_IDS: backend.from_numpy(layout.position_ids(), device),
            SEGMENT_IDS: backend.from_numpy(layout.segment_ids, device),
        }
        if info:
            data[INFO] = rows._plain(info, shape, names)
        return rows._derive(data, shape, names)


@overload
def pack_sequences(
    data: TensorDict | Sequence[TensorDict] | Sequence[dict[str, Any]],
    max_length: int,
    *,
    padding_value: complex | Mapping[NestedKey, complex] = 0,
    too_long: Literal["raise", "truncate", "split"] = "raise",
    per_sample: str | Iterable[NestedKey] = (),
) -> TensorDict: ...
@overload  # Records keep their class only if it has fields for the added entries.
def pack_sequences(
    data: TensorDictBase | Iterable[Any],
    max_length: int,
    *,
    padding_value: complex | Mapping[NestedKey, complex] = 0,
    too_long: Literal["raise", "truncate", "split"] = "raise",
    per_sample: str | Iterable[NestedKey] = (),
) -> Any: ...
def pack_sequences(
    data: TensorDictBase | Iterable[Any],
    max_length: int,
    *,
    padding_value: complex | Mapping[NestedKey, complex] = 0,
    too_long: Literal["raise", "truncate", "split"] = "raise",
    per_sample: str | Iterable[NestedKey] = (),
) -> Any:
    """Put samples of different lengths end to end in rows of `max_length`, with little padding.

    Samples are assigned to rows by the best-fit decreasing algorithm, so the same lengths always
    produce the same rows. The tokens of one sample within a row are called a segment.

    Args:
        data: A container with a row for each sample, a list of containers or dicts, or the output
            of a Hugging Face tokenizer. The first dimension of each array in a sample must run over
            the tokens, and must have the same length in all those arrays.
        max_length: The length of the rows.
        padding_value: A number, or a dict with a number for each key. Keys that the dict omits are
            padded with 0. A number that does not fit the dtype of an entry raises an error.
        too_long: What to do with a sample that is longer than `max_length`. "raise" raises an
            error. "truncate" keeps the first `max_length` tokens. "split" cuts the sample into
            segments of `max_length` tokens and a remainder, which `unpack_sequences` joins again.
        per_sample: The keys that have one value for each sample, such as a label or a string. Such
            an entry raises an error unless you list it here. A number or an array is repeated at
            each token of its sample. Any other object is stored at the first token.

    Returns:
        A container with the keys of the samples and two more int32 entries. "position_ids" counts
        from 0 in each segment. "segment_ids" is `i + 1` at the tokens of sample `i`. Both are 0 in
        the padding. If you use `per_sample` or "split", or a sample is empty, there is also an
        entry "packing_info", which `unpack_sequences` needs.

    Example:
        >>> samples = [{"ids": np.array(ids)} for ids in ([7], [8, 8, 8], [9, 9])]
        >>> packed = pack_sequences(samples, max_length=4)
        >>> packed["ids"].tolist()
        [[8, 8, 8, 7], [9, 9, 0, 0]]
        >>> packed["segment_ids"].tolist()
        [[2, 2, 2, 1], [3, 3, 0, 0]]
    """
    max_length = to_int(max_length, "max_length")
    if max_length < 1:
        raise ValueError(f"max_length must be positive, got {max_length}.")
    if too_long not in ("raise", "truncate", "split"):
        raise ValueError(f"too_long must be 'raise', 'truncate' or 'split', got {too_long!r}.")
    named = [to_path(key) for key in ([per_sample] if isinstance(per_sample, str) else per_sample)]
    samples = as_one_container(data)
    for key in (POSITION_IDS, SEGMENT_IDS, INFO):
        if key in samples._data:
            raise ValueError(
                f"The samples already have {key!r}, which packing writes. Rename or exclude it."
            )
    if not samples._shape[0] and not samples._data:  # An empty list has no keys to check against.
        named, padding_value = [], 0
    for path in named:
        samples._holder(path, "Use one of them in per_sample.")
    value_of = padding_values(padding_value, samples, "padding_value")

    columns = _Columns(samples, named)
    lengths = columns.lengths()
    if too_long == "truncate":
        lengths = np.minimum(lengths, max_length)
    elif too_long == "raise" and lengths.max(initial=0) > max_length:
        sample = (lengths > max_length).argmax()
        raise ShapeError(
            f"Sample {sample} has length {lengths[sample]} in {show(next(iter(columns.sequences)))}"
            f", more than max_length={max_length}. Pass too_long='truncate' or too_long='split', "
            "or increase max_length."
        )
    packer = _Packer(columns, Layout(lengths, max_length), named, value_of)
    return packer.with_ids(packer.container(samples, ()), lengths if too_long == "split" else None)
