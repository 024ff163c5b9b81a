"""Saving a container over the store that it is mapped in, without parting it from the store."""

import os
import zlib
from contextlib import suppress
from typing import Any

from tensordict._errors import StoreError
from tensordict._io.disk import locked
from tensordict._io.raw import Raw
from tensordict._io.store.commit import Staging
from tensordict._io.store.directory import Directory
from tensordict._io.store.encode import Encoder
from tensordict._io.store.live import FileStore
from tensordict._io.store.names import joined
from tensordict._io.store.read import Reader
from tensordict._io.store.values import encoded
from tensordict._io.store.write import Content
from tensordict._typing import Shape


def is_resized(root: str, shape: Shape) -> bool:
    """Tell whether a directory holds a store whose batch size is not `shape`."""
    with suppress(StoreError), locked(root, exclusive=False):
        return Reader(Directory(root), tolerant=True).item().shape != shape
    return False


def _is_own(content: Content, path: str) -> bool:
    """Tell whether an array is mapped from the file at `path`, whole and for writing."""
    if not isinstance(content, Raw) or (mapping := content.mapping()) is None:
        return False
    return mapping.is_shared and content.is_all_of(mapping) and mapping.is_at(path)


class Kept:
    """The entries that a save finds in their places. All who have them open go on sharing them.

    Args:
        stage: Takes the files of those that are arrays.
        encoder: Has laid the container out.
        shape: The container's batch size. If the store has grown since, nothing is kept.

    Attributes:
        mapped: The files that the container's arrays are mapped from.
        arrays: Those of them that have been staged as they are.
        others: The files of the entries that are not kept, and the containers' metadata.
    """

    def __init__(self, stage: Staging, encoder: Encoder, shape: Shape) -> None:
        root, files = stage.root, encoder.files
        self._encoder = encoder
        self.mapped = [name for name in files if _is_own(files[name], f"{root}/{name}")]
        self._tokens = {
            folder: entry._store.token
            for folder, entry in encoder.objects_in.items()
            if isinstance(entry._store, FileStore)
            and entry._store.is_at(os.path.join(root, folder), entry)
        }
        keepable = self.mapped
        if encoder.zeros or ((self.mapped or self._tokens) and is_resized(root, shape)):
            self._tokens, keepable = {}, []
        self.arrays: dict[str, Raw] = {}
        for name in keepable:
            content: Any = files[name]
            if stage.keep(name, content.mapping()):
                self.arrays[name] = content
        self.others = {
            name: content
            for name, content in files.items()
            if name not in self.arrays and name.rpartition("/")[0] not in self._tokens
        }

    def __bool__(self) -> bool:
        return bool(self.arrays or self._tokens)

    def checksums(self) -> dict[str, int]:
        """Return the CRC-32s of the arrays."""
        crcs = dict.fromkeys(self.arrays, 0)
        for name, content in self.arrays.items():
            for chunk in content.chunks():
                crcs[name] = zlib.crc32(chunk, crcs[name])
        return crcs

    def values(self) -> dict[str, Content]:
        """Return the files of the non-tensor entries, under the lock, so that no write is lost."""
        files: dict[str, Content] = {}
        for folder, token in self._tokens.items():
            entry = self._encoder.objects_in[folder]
            files |= {joined(folder, name): data for name, data in encoded(entry, token).items()}
        return files
