"""The backend that host data takes when a container gives it nothing to follow."""

import os
import sys
import threading
from types import TracebackType
from typing import Self

from tensordict._errors import BackendError
from tensordict.backend._base import Backend
from tensordict.backend._builtin import REFERENCE
from tensordict.backend._registry import get_backend, host_backend, imported_backends


class _Pin:
    """One call of `set_default_backend`. If it is to end, `earlier` is the one before it."""

    def __init__(self, name: str | None) -> None:
        self.name = name
        self.earlier: _Pin | None = None
        self.is_over = False


class _Process:
    latest = _Pin(os.environ.get("TENSORDICT_BACKEND") or None)


class _Thread(threading.local):
    """What this thread has pinned since the start of its outermost open block."""

    def __init__(self) -> None:
        self.pins: list[_Pin] = []


_THREAD = _Thread()


def _in_force() -> _Pin:
    pin = _Process.latest
    while pin.is_over and pin.earlier is not None:
        pin = pin.earlier
    return pin


class set_default_backend:
    """Pin the backend that numbers and NumPy arrays take when nothing else decides.

    The call takes effect at once, for the whole process. As a context manager it restores the
    previous default on exit, and until then no other thread can change the default of this one.
    The environment variable `TENSORDICT_BACKEND`, read at import, gives the first default.

    Args:
        name: The name of a backend, or None to pin none.

    Example:
        >>> from tensordict import TensorDict, set_default_backend
        >>> with set_default_backend("numpy"):
        ...     TensorDict(step=3).backend
        'numpy'
    """

    def __init__(self, name: str | None) -> None:
        name = None if name is None else get_backend(name).name
        self._earlier, self._entered_in = _in_force(), _THREAD.pins
        self._pin = _Process.latest = _Pin(name)
        if _THREAD.pins:
            self.__enter__()

    def __enter__(self) -> Self:
        if self._pin not in _THREAD.pins:
            _THREAD.pins.append(self._pin)
        self._pin.earlier, self._entered_in = self._earlier, _THREAD.pins
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        pins = self._entered_in  # Another thread may be ending the block.
        while self._pin in pins:  # A plain call inside the block ends with it.
            pins.pop().is_over = True
        self._pin.earlier, self._pin.is_over = self._earlier, True


def get_default_backend() -> str | None:
    """Return the name of the pinned default backend, or None if there is none."""
    pins = _THREAD.pins
    return (pins[-1] if pins else _in_force()).name


def fallback_backend(numbers: bool) -> Backend:
    """Return the backend for Python numbers, or else NumPy arrays, with nothing to follow."""
    if not numbers:
        imported_backends()  # In case a framework was imported in a way that our hook missed.
    name = get_default_backend()
    if name is not None:
        try:
            return get_backend(name)
        except BackendError as error:  # set_default_backend checks its name at once.
            raise BackendError(f"Check the variable TENSORDICT_BACKEND. {error}") from error
    if numbers and sys.modules.get(REFERENCE) is not None:
        return get_backend(REFERENCE)
    return host_backend()
