"""Exceptions and warnings.

Callers catch the built-in bases. A class has several where PyTorch's tensordict, its
documentation and the array libraries disagree about the type of one kind of mistake.
"""

import sys
import warnings
from dataclasses import FrozenInstanceError
from types import FrameType

RESTORE = "Restore the store from a copy, or save it again."
"""The fix in a message about a damaged file."""


def warn_user(message: str) -> None:
    """Give a `UserWarning` that points at the line of the user's program, however deep we are."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("tensordict"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


class BadKeyError(KeyError):
    """A key is malformed, missing or already taken."""

    _sought: tuple[tuple[str, ...], list[str]] | None = None
    """The path of a missing key, and the keys of the container that lacks it."""

    def __str__(self) -> str:
        # KeyError shows the repr of its argument, which garbles a sentence.
        return f"{self.args[0]}{self._suggestion()}"

    def _suggestion(self) -> str:
        """Name the nearest key. The search waits until now, because most errors are only caught."""
        if self._sought is None:
            return ""
        from difflib import get_close_matches

        path, keys = self._sought
        folded = {key.casefold(): key for key in keys}
        for match in get_close_matches(path[-1].casefold(), folded, n=1):
            nearest = (*path[:-1], folded[match]) if len(path) > 1 else folded[match]
            return f" Did you mean {nearest!r}?"
        return ""


class KeyThroughLeafError(BadKeyError, ValueError):
    """A nested key continues past an entry that is not a container."""


class KeyTakenError(BadKeyError, ValueError):
    """Two values claim one key."""


class KeyMismatchError(BadKeyError, RuntimeError):
    """Containers that must have the same keys do not."""


class ShapeError(RuntimeError, ValueError):
    """A shape does not fit the batch size or another shape."""


class DimError(IndexError, ValueError, RuntimeError):
    """A dimension does not exist."""


class NoDimsError(DimError, TypeError):
    """A container has no batch dimension to work along."""


class BadIndexError(IndexError, RuntimeError):
    """An index is malformed or out of range."""


class LockedError(RuntimeError):
    """The structure of a locked container would change."""


class BackendError(RuntimeError, TypeError, ValueError):
    """A backend is missing, is mixed with another, or cannot do what was asked."""


class EntryError(RuntimeError, TypeError, ValueError):
    """An operation does not apply to one of the entries."""


class NoElementsError(EntryError, IndexError):
    """An entry is empty, and so has no largest or smallest element."""


class DataLossError(OverflowError, RuntimeError, ValueError):
    """A conversion would change a value."""


class FieldError(AttributeError, RuntimeError, TypeError, ValueError):
    """A typed record has no such field, or lacks one that it needs."""


class SpecError(ValueError, RuntimeError, TypeError):
    """Data does not fit a `Spec` or a checked record's annotations, or a spec is malformed."""


class FrozenError(FrozenInstanceError, RuntimeError):
    """A field of a frozen record would be assigned."""


class WorkerError(RuntimeError):
    """A worker of `map` died, or could not report what happened."""


class StoreError(OSError, RuntimeError, ValueError):
    """A store is damaged, or is not one that can be read."""


class MissingFileError(StoreError, FileNotFoundError):
    """A store, or one of its files, is not there."""


class FileInTheWayError(StoreError, FileExistsError):
    """A save would overwrite a file that it may not."""


class FileInUseError(StoreError, PermissionError):
    """A file is open or mapped, on a system that then cannot replace it."""


class NewerFormatError(StoreError):
    """A later release wrote the file."""
