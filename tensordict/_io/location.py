"""Where a container's entries are stored, and telling local paths from URLs."""

import os
import re
from typing import NamedTuple

from tensordict._errors import StoreError

_URL = re.compile(r"([a-z][\w+.-]+)(?:::[\w+.:-]+)?:(//?|$)", re.IGNORECASE)

MAPPED, LOADED, SHARED, CONSOLIDATED = "mapped", "loaded", "shared", "consolidated"


class Location(NamedTuple):
    """The store or the shared memory that a container is in, and how it was opened.

    Attributes:
        kind: `MAPPED` after a save, `LOADED` after a load, `SHARED` after `share_memory_`, or
            `CONSOLIDATED` after `consolidate`.
        root: The path of the store, or None for memory.
        folder: The container's directory in the store.
        follows: Whether non-tensor entries show the writes of other processes and containers.
        allow_pickle: Whether non-tensor values may be pickled.
        writes: Whether writes change the store. If not, they stay in this process.
        records: Whether typed records were given their classes.
        is_private: Whether the container was consolidated in this process's own memory, and is
            locked only for that reason. Its unpickled copy is neither consolidated nor locked.
        is_denied: Whether writes stay in this process only for lack of write permission.
    """

    kind: str
    root: str | None = None
    folder: str = ""
    follows: bool = True
    allow_pickle: bool = False
    writes: bool = True
    records: bool = True
    is_private: bool = False
    is_denied: bool = False

    @property
    def directory(self) -> str | None:
        """The container's own directory, or None if it is in an archive, a file or memory."""
        if self.root is None or not os.path.isdir(self.root):
            return None
        return f"{self.root}/{self.folder}" if self.folder else self.root


def url_of(path: object) -> str | None:
    """Return a URL as text. Return None for a local path, a `file://` URL or any other object."""
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    text = os.fsdecode(path)
    scheme = _URL.match(text)
    if scheme is None or text.startswith("file://"):
        return None
    if scheme[2] == "//":
        return text
    if os.path.exists(scheme[0]):
        return None
    raise StoreError(
        f"{text} is a URL that has lost a slash, which happens when a URL is put in a "
        f"pathlib.Path. Pass it as a string that starts with '{scheme[1]}://'. If you meant a "
        "local path, pass it as an absolute path."
    )


def local_path(path: str | os.PathLike[str]) -> str:
    """Return a local path or a `file://` URL as a path string.

    Any other URL raises an error, because using it as a path would create a folder such as `s3:`.
    """
    text = os.fsdecode(path)
    if url_of(text) is not None:
        raise StoreError(
            f"{text} is a URL, and this call needs a local path. Make a local copy with "
            "load_memmap(url).save(path), work on the copy, and upload it with "
            "load_memmap(path).save(url)."
        )
    if text.startswith("file://"):
        from urllib.request import url2pathname  # Slow to import.

        return url2pathname(text.removeprefix("file://").removeprefix("localhost"))
    return text
