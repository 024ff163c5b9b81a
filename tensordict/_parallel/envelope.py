"""A wrapper that controls how values are pickled for a worker, whichever executor sends them."""

import io
import pickle
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

from tensordict._parallel.handles import by_path


class _Packer(pickle.Pickler):
    """Pickles a value, except for classes and functions that cannot be imported by name.

    Those are collected in `code` and left to the executor, which may be able to send them by value.

    Args:
        file: Receives the pickle.
        how: How to send mapped and shared data: as "handles", as "paths" or as "values".
    """

    def __init__(self, file: io.BytesIO, how: str) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.code: list[Any] = []
        self._by_path = how == "paths"
        if how == "handles":
            self.dispatch_table = ForkingPickler(io.BytesIO()).dispatch_table

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, (type, FunctionType)) and (
            value.__module__ == "__main__" or "<" in value.__qualname__
        ):
            self.code.append(value)
            return len(self.code) - 1
        return None

    def reducer_override(self, value: Any) -> Any:
        return by_path(value) if self._by_path else NotImplemented


class _Unpacker(pickle.Unpickler):
    code: list[Any]

    def persistent_load(self, place: int) -> Any:
        return self.code[place]


class Envelope:
    """Wraps a value so that only `open` unpickles it. Within one process it is never pickled.

    As a result, only the worker maps a file, and not a scheduler that forwards the task. A failure
    to unpickle is also an ordinary exception in the task, which cannot break a pool.

    Args:
        value: The value to send.
        by_handle: Send memory-mapped entries as paths. If `multiprocessing` does the pickling, also
            send shared memory as handles.
        needs_sharing: The value is useless as a copy, so `open` returns None if anything other than
            `multiprocessing` pickles it.
        optional: If the value cannot be pickled, make `open` return None in place of raising an
            error.
    """

    def __init__(
        self,
        value: Any,
        by_handle: bool = False,
        needs_sharing: bool = False,
        optional: bool = False,
    ) -> None:
        self._optional = optional
        self._value, self._by_handle, self._needs_sharing = value, by_handle, needs_sharing
        self._packed: tuple[bytes, list[Any]] | None = None

    def open(self) -> Any:
        """Return the value."""
        if self._packed is None:
            return self._value
        unpacker = _Unpacker(io.BytesIO(self._packed[0]))
        unpacker.code = self._packed[1]
        return unpacker.load()

    def _sent(self, value: Any, how: str) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if self._packed is not None:
            return _arrived, self._packed
        file = io.BytesIO()
        packer = _Packer(file, how if self._by_handle else "values")
        try:
            packer.dump(value)
            if self._optional:
                pickle.dumps([code for code in packer.code if code.__module__ != "__main__"])
        except Exception:
            if not self._optional:
                raise
            return _arrived, (pickle.dumps(None), [])
        return _arrived, (file.getvalue(), packer.code)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._sent(None if self._needs_sharing else self._value, "paths")


def _arrived(data: bytes, code: list[Any]) -> Envelope:
    envelope = Envelope(None)
    envelope._packed = (data, code)
    return envelope


ForkingPickler.register(Envelope, lambda envelope: envelope._sent(envelope._value, "handles"))
