"""The default backend, for numbers and NumPy arrays in a container that implies no backend."""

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
    """One call of `set_default_backend`.

    Attributes:
        name: The backend that the call set.
        earlier: The setting to go back to, if the call is used as a `with` block.
        is_over: Whether that block has ended.
    """

    def __init__(self, name: str | None) -> None:
        self.name = name
        self.earlier: _Pin | None = None
        self.is_over = False


class _Process:
    """The most recent setting of any thread."""

    latest = _Pin(os.environ.get("TENSORDICT_BACKEND") or None)


class _Thread(threading.local):
    """The settings that this thread has made since its outermost open `with` block began."""

    def __init__(self) -> None:
        self.pins: list[_Pin] = []


_THREAD = _Thread()


def _in_force() -> _Pin:
    """Return the most recent setting whose `with` block, if it has one, has not ended."""
    pin = _Process.latest
    while pin.is_over and pin.earlier is not None:
        pin = pin.earlier
    return pin


class set_default_backend:
    """Set the backend that numbers and NumPy arrays are converted to by default.

    The default applies when a container has no `backend=`, no framework's device object, and no
    other arrays that decide the backend. It never converts torch, JAX or CuPy arrays.

    The call takes effect immediately, for the whole process. If you use it as a context manager,
    the previous default is restored when the block ends. Inside the block, other threads cannot
    change the default that your thread sees.

    The initial default comes from the environment variable `TENSORDICT_BACKEND`, which is read when
    the package is imported.

    Args:
        name: The name of a backend, or None for no default. With no default, NumPy arrays stay
            NumPy arrays. Numbers become torch tensors if torch has been imported, and NumPy arrays
            otherwise.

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
        while self._pin in pins:  # Calls made inside the block are undone too.
            pins.pop().is_over = True
        self._pin.earlier, self._pin.is_over = self._earlier, True


def get_default_backend() -> str | None:
    """Return the name of the default backend, or None if no default has been set.

    Example:
        >>> with set_default_backend("numpy"):
        ...     get_default_backend()
        'numpy'
    """
    pins = _THREAD.pins
    return (pins[-1] if pins else _in_force()).name


def fallback_backend(numbers: bool) -> Backend:
    """Return the backend for a value when its container does not decide one.

    Args:
        numbers: True for Python numbers and lists, and False for NumPy arrays.
    """
    if not numbers:
        imported_backends()  # In case a framework was imported in a way that our hook missed.
    name = get_default_backend()
    if name is not None:
        try:
            return get_backend(name)
        except BackendError as error:  # Only a name from the environment is still unchecked.
            raise BackendError(
                f"Cannot use the backend in the environment variable TENSORDICT_BACKEND. {error}"
            ) from error
    if numbers and sys.modules.get(REFERENCE) is not None:
        return get_backend(REFERENCE)
    return host_backend()
