"""Non-tensor values that stay as JSON text, with no Python object until a row is asked for."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from tensordict._entries.values import LazyItems
from tensordict._errors import RESTORE, StoreError
from tensordict._plan.dims import numel
from tensordict._typing import Array, Shape

FEW_ROWS = 4096
"""The most rows of a column that are simply read, when they could have been left unread."""

_BLOCK_ROWS, _BLOCK_BYTES = 1 << 16, 1 << 22

# JSON escapes every line break in a string, so one between two values shows where they part.
_as_lines = json.JSONEncoder(ensure_ascii=False, separators=("\n", ":")).encode
_parse = json.JSONDecoder().decode


def _lines(values: list[Any]) -> bytes:
    """Return the JSON of each value on a line of its own."""
    # Half of a surrogate pair has no UTF-8, and Python's escape for it is JSON's too.
    return f"{_as_lines(values)[1:-1]}\n".encode(errors="backslashreplace")


class _Joined:
    """Two texts that are sliced as one. A gap between them keeps their rows from touching."""

    def __init__(self, first: Any, second: Any) -> None:
        self._first, self._second = first, second
        self.start = len(first) + 2

    def __len__(self) -> int:
        return self.start + len(self._second)

    def __getitem__(self, span: slice) -> Any:
        if span.start < self.start:
            return self._first[span]
        return self._second[span.start - self.start : span.stop - self.start]


class JsonColumn(LazyItems):
    """The JSON of many values in one run of bytes, and where each of them lies in it.

    The values are strings, numbers and None. Each read makes new objects, so a change to a list or
    a dict would be lost.

    Attributes:
        text: A NumPy vector of UTF-8, which is usually mapped from a file.
        spans: A NumPy table with the start and the stop of each value. If one byte lies between
            two values, it is a comma.
        file: What a message calls the text.
        is_live: Whether a writer may point a span to another value at any moment.
    """

    __slots__ = ("_bytes", "file", "is_live", "spans", "text")

    def __init__(self, text: Array, spans: Array, file: str, is_live: bool = False) -> None:
        self.text, self.spans, self.file, self.is_live = text, spans, file, is_live
        self._bytes: Any = memoryview(text)

    @classmethod
    def of(cls, values: list[Any]) -> "JsonColumn":
        """Encode strings, numbers and None. A comma follows each."""
        text, spans = bytearray(), np.empty((len(values), 2), np.int64)
        for at in range(0, len(values), _BLOCK_ROWS):
            lines = _lines(values[at : at + _BLOCK_ROWS])
            breaks = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n"))
            spans[at : at + _BLOCK_ROWS, 1] = breaks + len(text)
            text += lines.replace(b"\n", b",")
        spans[:1, 0], spans[1:, 0] = 0, spans[:-1, 1] + 1
        return cls(np.frombuffer(text, np.uint8), spans, "The text")

    def __len__(self) -> int:
        return len(self.spans)

    def _spans_at(self, rows: Any) -> Array:
        """Return the spans at a slice or at a vector of positions, in a table that is fixed."""
        spans = self.spans[rows] if isinstance(rows, slice) else self.spans.take(rows, 0)
        if not self.is_live:
            return spans
        # A span that was copied while it changed has halves of two. Read until it repeats.
        places = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.array(rows)
        spans, unsure = np.array(spans), np.arange(len(spans))
        while unsure.size:
            again = self.spans.take(places[unsure], 0)
            has_changed = (again != spans[unsure]).any(1)
            unsure = unsure[has_changed]
            spans[unsure] = again[has_changed]
        return spans

    def __getitem__(self, place: Any) -> Any:
        if not isinstance(place, slice):
            return self._decoded(self._spans_at([place]))[0]
        spans, values = self._spans_at(place), []
        for start, stop in _blocks(spans):
            values += self._decoded(_runs(spans[start:stop])[0], stop - start)
        return values

    def take(self, places: Any) -> list[Any]:
        values = []
        for at in range(0, len(places), _BLOCK_ROWS):
            values += self._decoded(self._spans_at(places[at : at + _BLOCK_ROWS]))
        return values

    def _decoded(self, spans: Array, count: int | None = None) -> list[Any]:
        """Return the values in some spans: one for each, unless `count` says otherwise."""
        # Scattered rows are slow to fetch one by one. NumPy has them all fetched at once.
        self.text.take(spans, mode="clip")
        text, bounds = self._bytes, iter(spans.ravel().tolist())
        joined = b",".join([text[start:stop] for start, stop in zip(bounds, bounds)])
        try:
            values: list[Any] = _parse(f"[{joined.decode()}]")
        except (ValueError, RecursionError):
            raise self._damaged() from None
        if len(values) != (len(spans) if count is None else count):
            raise self._damaged()
        return values

    def _damaged(self) -> StoreError:
        return StoreError(f"{self.file} or its index of offsets is garbled. {RESTORE}")

    def is_longer_than(self, size: int) -> bool:
        """Tell whether the values, with their commas, take more than `size` bytes."""
        first = self.spans[:size]
        return int((first[:, 1] - first[:, 0]).sum()) + len(self) > size

    def select(self, rows: Any) -> "JsonColumn":
        """Return the values at a slice or at a vector of positions, unread and as they are now."""
        return JsonColumn(self.text, self._spans_at(rows), self.file)

    def with_rows(self, places: Array, rows: "JsonColumn") -> "JsonColumn":
        """Return a column, for `as_lists`, that has other values at some distinct places."""
        edited = JsonColumn(self.text, self.spans.copy(), self.file)
        edited._bytes = _Joined(self._bytes, rows._bytes)
        edited.spans[places] = rows.spans + edited._bytes.start
        return edited

    def as_lists(self, shape: Shape) -> "JsonLists":
        """Lay the values out as the JSON of nested lists of `shape`, without decoding them."""
        spans = self._spans_at(slice(None))
        if (spans[:, 1] <= spans[:, 0]).any() or spans.min() < 0 or spans.max() > len(self._bytes):
            raise self._damaged()
        return JsonLists(self._bytes, spans, shape)


class JsonLists:
    """The text of nested lists, which is put together while it is written.

    Attributes:
        spans: Where each value lies in that text.
        nbytes: Its length.
    """

    def __init__(self, text: Any, sources: Array, shape: Shape) -> None:
        self._text, self._sources, self._ndim = text, sources, len(shape)
        # How many lists end after each value. The same number start before the next one.
        self._closed = np.zeros(len(sources), np.int8)
        for dim in range(1, len(shape)):
            width = numel(shape[dim:])
            self._closed[width - 1 :: width] += 1
        lengths = sources[:, 1] - sources[:, 0]
        self.spans = np.empty((len(sources), 2), "<i8")
        self.spans[0, 0] = len(shape)
        self.spans[1:, 0] = lengths[:-1] + self._closed[:-1] + self._closed[:-1] + 1
        np.cumsum(self.spans[:, 0], out=self.spans[:, 0])
        np.add(self.spans[:, 0], lengths, out=self.spans[:, 1])
        self.nbytes = int(self.spans[-1, 1]) + len(shape)

    def chunks(self) -> Iterator[bytes]:
        """Yield the text, some megabytes at a time."""
        commas = [b"]" * count + b"," + b"[" * count for count in range(self._ndim)]
        yield b"[" * self._ndim
        for start, stop in _blocks(self._sources):
            closed, pieces = self._closed[start:stop], list[Any]()
            runs, last_rows = _runs(self._sources[start:stop], closed[:-1] > 0)
            for (first, end), count in zip(runs.tolist(), closed[last_rows].tolist()):
                pieces += (self._text[first:end], commas[count])
            yield b"".join(pieces[:-1] if stop == len(self._sources) else pieces)
        yield b"]" * self._ndim


def _blocks(spans: Array) -> Iterator[tuple[int, int]]:
    """Cut rows into blocks that take little memory, however long or short the values are."""
    for at in range(0, len(spans), _BLOCK_ROWS):
        part = spans[at : at + _BLOCK_ROWS]
        numbers = np.cumsum(part[:, 1] - part[:, 0]) // _BLOCK_BYTES
        cuts = np.flatnonzero(numbers[1:] != numbers[:-1]) + at + 1
        yield from pairwise([at, *cuts.tolist(), at + len(part)])


def _runs(spans: Array, apart: Any = False) -> tuple[Array, Array]:
    """Merge the spans that have only a comma between them, unless they are to stay `apart`.

    Returns:
        The merged spans, and the last row of each.
    """
    is_last = np.ones(len(spans), bool)
    is_last[:-1] = (spans[1:, 0] != spans[:-1, 1] + 1) | apart
    last_rows = np.flatnonzero(is_last)
    runs = spans[last_rows]
    runs[0, 0], runs[1:, 0] = spans[0, 0], spans[last_rows[:-1] + 1, 0]
    return runs, last_rows
