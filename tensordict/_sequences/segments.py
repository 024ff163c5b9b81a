"""Finding the segments of packed rows, from their entries alone."""

from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._errors import EntryError, ShapeError
from tensordict._keys import show
from tensordict._sequences.layout import (
    EMPTY_IDS,
    INFO,
    LENGTHS,
    SEGMENT_IDS,
    STARTS,
    Segments,
)
from tensordict._typing import Array, Path
from tensordict.backend._registry import backend_of, find_backend
from tensordict.backend._transfer import peek


def entry_at(packed: Node, path: Path) -> Any:
    """Return an entry that packing wrote, or raise if it is gone."""
    holder = packed._holder(path, "Keep the entries that pack_sequences adds.")
    return holder._exposed(holder._data[path[-1]])


def _on_host(array: Any, path: Path) -> Array:
    """Return integers that describe packed rows as a NumPy array."""
    if find_backend(array) is None:
        raise TypeError(f"{show(path)} must be an array, got a {type(array).__name__}.")
    host = peek(array)
    if host is None:
        raise EntryError(
            f"The values of {show(path)} decide the shape of the result, so they cannot be traced. "
            "Make this call outside jit or vmap, on rows that were packed outside the transform."
        )
    if host.dtype.kind not in "iu" or not host.ndim or host.min(initial=0) < 0:
        raise EntryError(
            f"{show(path)} must hold rows of integers that are not negative, and has dtype "
            f"{host.dtype} and shape {list(host.shape)}. Keep it as pack_sequences made it."
        )
    return host


def _runs(ids: Array) -> tuple[Array, Array]:
    """Return the flat position and the length of each run of equal ids within a row."""
    is_start = np.ones(ids.shape, bool)
    is_start[..., 1:] = ids[..., 1:] != ids[..., :-1]
    places = np.flatnonzero(is_start)
    return places, np.diff(places, append=ids.size)


def segments_of(packed: Node) -> Segments:
    """Return the segments of some rows, ordered by sample and then by start.

    Raises an error if the rows contain a sample twice, or only part of a split sample.
    """

    def read(*path: str) -> Array:
        return _on_host(entry_at(packed, path), path)

    ids = read(SEGMENT_IDS)
    places, lengths = _runs(ids)
    samples = ids.ravel()[places].astype(np.int64) - 1
    found = Segments(samples, np.zeros_like(places), lengths, places).picked(samples >= 0)
    if packed._find((INFO, EMPTY_IDS)) is not None:
        empty_ids = read(INFO, EMPTY_IDS).ravel()
        places = np.flatnonzero(empty_ids)
        zeros = np.zeros_like(places)
        empty = Segments(empty_ids[places].astype(np.int64) - 1, zeros, zeros, places)
        found = Segments(*map(np.concatenate, zip(found, empty)))
    sample_lengths = found.lengths
    if any(packed._find((INFO, key)) is not None for key in (STARTS, LENGTHS)):
        found = found._replace(starts=read(INFO, STARTS).ravel()[found.places])
        sample_lengths = read(INFO, LENGTHS).ravel()[found.places]
    order = np.lexsort((found.starts, found.samples))
    found = found.picked(order)
    _check_whole(found, sample_lengths[order])
    return found


def _check_whole(segments: Segments, sample_lengths: Array) -> None:
    samples, starts, lengths, _ = segments
    continues = np.diff(samples, prepend=-1) == 0
    is_repeat = continues & (starts == np.roll(starts, 1))
    if is_repeat.any():
        raise ShapeError(
            f"Sample {samples[is_repeat.argmax()]} occurs more than once in {SEGMENT_IDS!r}. "
            "Unpack the rows of each pack_sequences call separately, do not repeat rows, and do "
            f"not change {SEGMENT_IDS!r} or {INFO!r}."
        )
    stops = starts + lengths
    lacks_before = starts != np.where(continues, np.roll(stops, 1), 0)
    lacks_after = ~np.roll(continues, -1) & (stops != sample_lengths)
    is_partial = lacks_before | lacks_after
    if is_partial.any():
        sample = samples[is_partial.argmax()]
        raise ShapeError(
            f"Sample {sample} was split, and these rows have only "
            f"{lengths[samples == sample].sum()} of its {sample_lengths[is_partial.argmax()]} "
            f"tokens. Include every row in which {SEGMENT_IDS!r} has {sample + 1}."
        )


def cu_seqlens(packed: Any, *, skip_padding: bool = False) -> Array:
    """Return the offsets of the packed segments, for FlashAttention's variable-length functions.

    Pass the `max_length` of the packed rows as FlashAttention's `max_seqlen`. This function reads
    the segment ids on the CPU, so it does not work under `jit`.

    Args:
        packed: Rows from `pack_sequences`, or their "segment_ids".
        skip_padding: By default, the padding at the end of a row counts as a segment, so the
            offsets refer to `x.reshape(rows * max_length, ...)`. With True, they refer to
            `x[segment_ids > 0]`.

    Returns:
        An int32 vector with the start of each segment, followed by the end of the last segment. It
        has the backend and the device of the segment ids.

    Example:
        >>> segment_ids = np.array([[2, 2, 2, 1], [3, 3, 0, 0]])
        >>> cu_seqlens(segment_ids).tolist()
        [0, 3, 4, 6, 8]
        >>> cu_seqlens(segment_ids, skip_padding=True).tolist()
        [0, 3, 4, 6]
    """
    if isinstance(packed, Node):
        array = entry_at(packed, (SEGMENT_IDS,))
    else:
        array = packed[SEGMENT_IDS] if isinstance(packed, dict) else packed
    ids = _on_host(array, (SEGMENT_IDS,))
    places, lengths = _runs(ids)
    if skip_padding:
        lengths = lengths[ids.ravel()[places] > 0]
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    if offsets[-1] > np.iinfo(np.int32).max:
        raise ShapeError(f"int32 cannot count {offsets[-1]} positions. Pass fewer rows at a time.")
    backend = backend_of(array)
    return backend.from_numpy(offsets.astype(np.int32), backend.device_of(array))
