"""The backend that host data takes when a container gives it nothing to follow."""

import os
import sys
from types import TracebackType
from typing import Self

from tensordict._errors import BackendError
from tensordict.backend._base import Backend
from tensordict.backend._builtin import REFERENCE
from tensordict.backend._registry import get_backend, host_backend, imported_backends


class _Setting:
    name = os.environ.get("TENSORDICT_BACKEND") or None


class set_default_backend:
    """Pin the backend that numbers and NumPy arrays take when nothing else decides.

    The call takes effect at once, for the whole process. As a context manager it restores the
    previous default on exit. The environment variable `TENSORDICT_BACKEND`, read at import,
    gives the first default.

    Args:
        name: The name of a backend, or None to pin none.

    Example:
        >>> from tensordict import TensorDict, set_default_backend
        >>> with set_default_backend("numpy"):
        ...     TensorDict(step=3).backend
        'numpy'
    """

    def __init__(self, name: str | None) -> None:
        self._previous = _Setting.name
        _Setting.name = None if name is None else get_backend(name).name

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        _Setting.name = self._previous


def get_default_backend() -> str | None:
    """Return the name of the pinned default backend, or None if there is none."""
    return _Setting.name


def fallback_backend(numbers: bool) -> Backend:
    """Return the backend for Python numbers, or else NumPy arrays, with nothing to follow."""
    if not numbers:
        imported_backends()  # In case a framework was imported in a way that our hook missed.
    if _Setting.name is not None:
        try:
            return get_backend(_Setting.name)
        except BackendError as error:  # set_default_backend checks its name at once.
            raise BackendError(f"Check the variable TENSORDICT_BACKEND. {error}") from error
    if numbers and sys.modules.get(REFERENCE) is not None:
        return get_backend(REFERENCE)
    return host_backend()
