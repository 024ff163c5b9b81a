"""Reading single files of format version 1, whose manifest holds the metadata files of a store."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensordict._core.schema import Description
from tensordict._errors import RESTORE, StoreError
from tensordict._io.store.decode import decode
from tensordict._io.store.read import Reader
from tensordict._typing import Array


class _Embedded:
    """The `Files` of a store that are all in the file at `root`."""

    def __init__(self, root: str, contents: dict[str, Any]) -> None:
        self.root, self._contents = root, contents

    def where(self, name: str) -> str:
        return f"{self.root} (at {name})"

    def has(self, name: str) -> bool:
        return name in self._contents

    def count(self, folder: str) -> int:
        raise StoreError(f"{self.where(folder)} does not count its members. {RESTORE}")

    def view(self, name: str, is_live: bool = False) -> Array:
        if name not in self._contents:
            raise StoreError(f"{self.where(name)} is incomplete. {RESTORE}")
        return self._contents[name]

    def size(self, name: str) -> int:
        return len(self.view(name))

    def read(self, name: str, limit: int | None = None) -> bytes:
        return bytes(self.view(name))

    def starts_with(self, name: str, start: bytes) -> bool:
        return bytes(self.view(name)[: len(start)]) == start

    def map(self, name: str, size: int) -> Array:
        return self.view(name)[:size]


def read_version_1(manifest: Any, memory_at: Callable[[Any], Array], path: str) -> Description:
    """See `read_manifest`."""
    contents = {
        name: np.frombuffer(text.encode(), "u1") for name, text in manifest["texts"].items()
    }
    contents |= {name: memory_at(place) for name, place in manifest["arrays"].items()}
    files = _Embedded(path, contents)
    return decode(files, Reader(files).item())
