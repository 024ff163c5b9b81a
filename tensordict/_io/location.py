"""The place that entries are put in, and what a container remembers of it."""

import os
import re
from typing import NamedTuple

from tensordict._errors import StoreError

_URL = re.compile(r"([a-z][\w+.-]+)(?:::[\w+.:-]+)?:(//?|$)", re.IGNORECASE)

MAPPED, LOADED, SHARED, CONSOLIDATED = "mapped", "loaded", "shared", "consolidated"


class Location(NamedTuple):
    """A store, or shared memory.

    Attributes:
        kind: How the container came to be there.
        root: The path of the store, or None for memory.
        folder: The container's directory in the store.
        follows: Whether non-tensor entries show the writes of others.
        allow_pickle: Whether their values may be pickled.
        writes: Whether writes reach the store. If not, they stay in this process.
        records: Whether typed records were given their classes.
        is_private: Whether it is a block of this process's memory, and the only reason for the
            container's lock. A pickle has neither the block nor the lock.
        is_denied: Whether writes stay in this process only because the store may not be written.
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
        """The container's own directory, if the store is one."""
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
        f"{text} is a URL that has lost a slash, as it does in pathlib.Path. Pass it as a string "
        f"that starts with '{scheme[1]}://'. For a local path of that name, give it in full."
    )


def local_path(path: str | os.PathLike[str]) -> str:
    """Return a path as text, or that of a `file://` URL. Another URL would name a folder `s3:`."""
    text = os.fsdecode(path)
    if url_of(text) is not None:
        raise StoreError(
            f"{text} is a URL, and this call needs a local path. Work on a local copy, which "
            "load_memmap(url).save(path) makes, and upload it with load_memmap(path).save(url)."
        )
    if text.startswith("file://"):
        from urllib.request import url2pathname  # Slow to import.

        return url2pathname(text.removeprefix("file://").removeprefix("localhost"))
    return text
