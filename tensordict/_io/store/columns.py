"""The files of a long column of non-tensor values, which is read a row at a time.

The values are stored as JSON text, with an index in another file. The index is a table of int64
pairs: a header, and then the start and the stop of each value. The header starts with the
*edition*, a random number that ties the index to its text. The file names contain a *slot*, 0 or 1.
A rewritten column uses the other slot, so replacing the metadata switches readers from the old
files to the new ones in one step.

There are two layouts:

- "json": the values are the list in the metadata, where PyTorch's tensordict reads them too. The
  batch size follows the list, so an append changes only the end of the file.
- "log": the values have a file of their own, with free space in it. A row's new value is written to
  that space, and the index then points there. The header says where the free space starts.
"""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensordict._entries.json_column import JsonColumn
from tensordict._errors import RESTORE, StoreError
from tensordict._io.checks import valid_shape
from tensordict._io.raw import Raw, Stream
from tensordict._io.store.directory import Files
from tensordict._io.store.names import META, OURS, joined
from tensordict._plan.dims import numel
from tensordict._system import system
from tensordict._typing import Array, Shape

LOG = "log"
SHAPE = "%shape"
START = b'{"_type": "<class \'tensordict.tensorclass.NonTensorStack\'>"'
PAIR = 16
"""The size of one row of an index, in bytes."""

_DATA, _SHAPE = b', "data": ', f', "{SHAPE}": '.encode()
_ENDS = 4096
"""An upper bound on the bytes that come before the list in the metadata, and on those after it."""
_STEP = 1 << 20
_LEAST_ROOM = 1024


def file_names(slot: int) -> tuple[str, str]:
    """Return the names of the index and of the log in a slot."""
    return f"%offsets-{slot}.memmap", f"%values-{slot}.memmap"


@dataclass
class ColumnFiles:
    """An open column, whose index has been checked against its text.

    Attributes:
        values: The values, unread.
        slot: 0 or 1.
        is_log: Whether the layout is "log", as opposed to "json".
        end: Where appended values go in the text.
        limit: Where the free space of a log ends.
    """

    values: JsonColumn
    slot: int
    is_log: bool
    end: int
    limit: int = 0


def trailer(shape: Shape) -> bytes:
    """Return what follows the list in the metadata."""
    return _SHAPE + json.dumps(shape).encode() + b"}"


# Reading.


def _index(files: Files, folder: str, about: Any, shape: Shape, is_live: bool) -> Array:
    """Return the spans of the values, or raise `ValueError` if the index does not match."""
    if about["slot"] not in (0, 1) or not shape or 0 in shape:
        raise ValueError("it has no index")
    name, count = joined(folder, file_names(int(about["slot"]))[0]), numel(shape) + 1
    table = files.view(name, is_live)[: count * PAIR].view("<i8").reshape(count, 2)
    if table[0, 0] != about["edition"]:
        raise ValueError("the index is that of other values")
    return table[1:]


def _without_padding(text: Array) -> int:
    """Return the length of a text without the spaces that an interrupted append has left."""
    end, step = text.size, _ENDS
    while end and not (block := text[max(end - step, 0) : end].tobytes().rstrip()):
        end, step = max(end - step, 0), _STEP
    return max(end - step, 0) + len(block) if end else 0


def open_json(files: Files, folder: str) -> tuple[dict[str, Any], ColumnFiles] | None:
    """Open a column of the "json" layout, and return its metadata without the list.

    Returns:
        None if the metadata has no index that fits. It then has to be read whole.
    """
    name = joined(folder, META)
    try:
        text = files.view(name)
        head, end = text[:_ENDS].tobytes(), _without_padding(text)
        before, tail = head[: head.index(_DATA)], text[max(end - _ENDS, 0) : end].tobytes()
        meta = json.loads(before + b"}")
        meta[SHAPE] = json.loads(tail[tail.rindex(_SHAPE) + len(_SHAPE) : -1])
        shape, about = valid_shape(meta[SHAPE]), meta[OURS]["index"]
        spans = _index(files, folder, about, shape, is_live=False)
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    start, stop = len(before + _DATA), end - len(trailer(shape))
    if (spans[0, 0], spans[-1, 1]) != (start + len(shape), stop - len(shape)):
        return None
    values = JsonColumn(text, spans, files.where(name))
    return meta, ColumnFiles(values, int(about["slot"]), False, stop - 1)


def open_log(files: Files, folder: str, about: Any, shape: Shape) -> ColumnFiles:
    """Open a column of the "log" layout, which cannot be read without its index."""
    try:
        slot, limit, end = int(about["slot"]), int(about["limit"]), int(about["size"])
        index, name = [joined(folder, name) for name in file_names(slot)]
    except (ValueError, LookupError, TypeError, OverflowError):
        where = files.where(joined(folder, META))
        raise StoreError(f"{where} has an invalid {OURS} field. {RESTORE}") from None
    text = files.view(name, is_live=True)
    if not 0 <= limit <= end <= text.size:
        raise StoreError(f"{files.where(name)} is cut short. {RESTORE}")
    files.size(index)  # Raises if the file is missing.
    try:
        spans = _index(files, folder, about, shape, is_live=True)
    except (ValueError, LookupError):
        raise StoreError(
            f"{files.where(index)} is cut short, or belongs to another version of the entry. "
            f"{RESTORE}"
        ) from None
    return ColumnFiles(JsonColumn(text, spans, files.where(name), True), slot, True, end, limit)


# Writing.


def _index_file(first: tuple[int, int], spans: Array, shift: int) -> Stream:
    def chunks() -> Iterator[bytes]:
        yield np.array(first, "<i8").tobytes()
        for at in range(0, len(spans), _STEP):
            yield (spans[at : at + _STEP] + shift).astype("<i8", copy=False).tobytes()

    return Stream(PAIR * (len(spans) + 1), chunks)


def _between(before: bytes, middle: Any, after: Any) -> Stream:
    def chunks() -> Iterator[Any]:
        yield before
        yield from middle.chunks()
        yield from after.chunks()

    return Stream(len(before) + middle.nbytes + after.nbytes, chunks)


def column_files(
    column: JsonColumn, shape: Shape, meta: dict[str, Any], layout: str | None, slot: int
) -> dict[str, Any]:
    """Return the files of a column, its metadata last. `meta` lacks the values so far."""
    (index, log), ours = file_names(slot), meta[OURS]
    about = ours["index"] = {"slot": slot, "edition": int.from_bytes(os.urandom(6))}
    if layout != LOG:
        del ours["shape"]
        lists, end = column.as_lists(shape), trailer(shape)
        head = json.dumps(meta).encode().removesuffix(b"}") + _DATA
        text = _between(head, lists, Stream(len(end), lambda: [end]))
        return {index: _index_file((about["edition"], 0), lists.spans, len(head)), META: text}
    # The free space is as large as the column, so rewriting a full log has constant amortised cost.
    lists = column.as_lists((len(column),))
    room = Raw.of(np.broadcast_to(np.uint8(0), max(lists.nbytes + PAIR * len(column), _LEAST_ROOM)))
    text = _between(b"", lists, room)
    about["limit"] = about["size"] = text.nbytes
    return {
        log: text,
        index: _index_file((about["edition"], lists.nbytes + 1), lists.spans, 0),
        META: json.dumps({**meta, "data": log}).encode(),
    }


def write_to_log(folder: str, files: ColumnFiles, places: Array, rows: JsonColumn) -> bool:
    """Give some rows, in increasing order, new values. Return False if the log has no room.

    The caller holds the store's lock. The index changes last, so that a reader, or a crash, finds
    each row with its old value or its new one.
    """
    index_name, log_name = file_names(files.slot)
    with open(f"{folder}/{index_name}", "r+b", buffering=0) as index:
        used = int.from_bytes(index.read(PAIR)[8:], "little")
        if used + rows.text.size > files.limit:
            return False
        with open(f"{folder}/{log_name}", "r+b") as log:
            log.seek(used)
            log.write(rows.text)
        _write_numbers(index.fileno(), np.array(used + rows.text.size), 8)
        breaks = np.flatnonzero(np.diff(places) != 1) + 1
        for first, spans in zip(places[[0, *breaks]], np.split(rows.spans + used, breaks)):
            _write_numbers(index.fileno(), spans, PAIR * (int(first) + 1))
    return True


def _write_numbers(descriptor: int, numbers: Array, at: int) -> None:
    data = memoryview(numbers.astype("<i8").tobytes())
    while data:
        count = system.write_at(descriptor, data, at)
        data, at = data[count:], at + count
