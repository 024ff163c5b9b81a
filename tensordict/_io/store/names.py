"""The names of a store's files and fields, and the versions of its format."""

import os
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from tensordict._errors import NewerFormatError, StoreError

META = "meta.json"
CONTENT = "_tensordict"
"""The subdirectory that holds the entries of a typed record."""

# A key's "%" is always escaped, so no key's file can have one of these names.
OURS = "%xp"
"""The field that holds our additions, which PyTorch's tensordict ignores."""
CHECKSUMS = "%checksums.json"
WRITTEN = "%written"
"""Marks a store that has been written in place, so that its checksums do not apply."""
COMMITTED = "%committed"
STAGING = "%staging-"
JOURNAL = "%journal.json"
NEXT = "%next"
"""The temporary name of a non-tensor entry's new file, while it is being written."""
TAIL = "%tail"
"""The suffix of a staged file whose bytes a commit writes into an existing file."""
OFFSETS = ".%offs.memmap"
"""The suffix of a nested tensor's offsets file. It must not be longer than ".shape.memmap"."""

VERSION = 2
"""The version of our additions. Every earlier one is read too."""
FORMAT = 1
"""The version of the base format, which is that of PyTorch's tensordict."""

FIELDS = ("shape", "device", "_type", OURS)
"""The fields of a container's metadata that an entry with the same key must not overwrite."""

_UNSAFE = re.compile(r'[\x00-\x20\x7f/\\<>:"|?*%]')
_WHOLE = {"": "%", ".": "%2E", "..": "%2E%2E"}


def escaped(key: str) -> str:
    """Return the file name for a key, without a suffix."""
    if key.isidentifier():
        return key
    return _WHOLE.get(key) or _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", key)


def is_component(name: Any) -> bool:
    """Tell whether a value is the name of one file, and so cannot lead out of its directory."""
    if type(name) is str and name.isascii() and name.isidentifier():
        return len(name) <= 255
    if not isinstance(name, str) or name in _WHOLE or "/" in name or "\\" in name or "\0" in name:
        return False
    try:
        return len(name.encode()) <= 255 and (name.isascii() or bool(os.fsencode(name)))
    except UnicodeError:
        return False


def is_inside(path: Any) -> bool:
    """Tell whether a value is a relative path that cannot lead out of its directory."""
    return isinstance(path, str) and all(is_component(part) for part in path.split("/"))


def folded(name: str) -> str:
    """Normalise a name as a file system does that ignores case and Unicode normal forms."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFD", name.casefold())


def joined(folder: str, name: str) -> str:
    """Return the path of a file, relative to the store."""
    return f"{folder}/{name}" if folder else name


def folders_of(names: Iterable[str]) -> list[str]:
    """Return all the parent directories of some files, each after its own parent."""
    found: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in found:
            found.add(name)
    return sorted(found)


def too_new(where: str, found: Any, known: int) -> StoreError:
    """Build the error for a file in a later format."""
    return NewerFormatError(
        f"{where} has format version {str(found)[:20]}, and this release reads versions up to "
        f"{known}. Upgrade tensordict-xp."
    )


def check_version(found: Any, where: str, known: int = VERSION) -> None:
    """Raise unless a file has one of the versions from 1 to `known`."""
    if found not in range(1, known + 1):
        raise too_new(where, found, known)
