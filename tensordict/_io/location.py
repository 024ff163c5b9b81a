"""What a container remembers of the place that its entries were put in."""

import os
from typing import NamedTuple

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
    """

    kind: str
    root: str | None = None
    folder: str = ""
    follows: bool = True
    allow_pickle: bool = False
    writes: bool = True
    records: bool = True

    @property
    def directory(self) -> str | None:
        """The container's own directory, if the store is one."""
        if self.root is None or not os.path.isdir(self.root):
            return None
        return f"{self.root}/{self.folder}" if self.folder else self.root
