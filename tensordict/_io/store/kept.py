"""Saving a container over its own store, so that it stays connected to the store's files."""

import os
import zlib
from contextlib import suppress
from functools import cached_property
from typing import Any

from tensordict._core.schema import describe
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.schema import Objects
from tensordict._errors import StoreError
from tensordict._io.disk import locked
from tensordict._io.raw import Raw
from tensordict._io.store.commit import Staging
from tensordict._io.store.directory import Directory
from tensordict._io.store.encode import Encoder
from tensordict._io.store.live import FileStore
from tensordict._io.store.read import Reader
from tensordict._io.store.write import Content
from tensordict._typing import Path, Shape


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
    """The entries of a save that are already mapped from the files that the save would write.

    These files are kept instead of replaced, so every process that has them open still shares them.

    Args:
        stage: The staging directory, into which the files of kept arrays are linked.
        encoder: The encoder, which this class runs on `schema`.
        schema: The container's schema. If the store has another batch size, nothing is kept.

    Attributes:
        mapped: The files that the container's arrays are mapped from.
        arrays: The mapped files that have been staged without being rewritten.
        others: The files of the entries that are not kept, and the containers' metadata.
    """

    def __init__(self, stage: Staging, encoder: Encoder, schema: Any) -> None:
        self._root, self._encoder, self._shape = stage.root, encoder, schema.shape
        self._objects: dict[str, tuple[NonTensor, Path]] = {}
        encoder.is_kept = self._keep_objects
        encoder.directory(schema)
        root, files = stage.root, encoder.files
        self.mapped = [name for name in files if _is_own(files[name], f"{root}/{name}")]
        self.arrays: dict[str, Raw] = {}
        for name in self.mapped:
            content: Any = files[name]
            if self._can_keep and stage.keep(name, content.mapping()):
                self.arrays[name] = content
        self.others = {name: content for name, content in files.items() if name not in self.arrays}

    @cached_property
    def _can_keep(self) -> bool:
        return not self._encoder.zeros and not is_resized(self._root, self._shape)

    def _keep_objects(self, item: Objects, folder: str, path: Path) -> bool:
        entry = item.like
        if entry is None or not isinstance(entry._store, FileStore):
            return False
        if entry._store.is_at(os.path.join(self._root, folder), entry) and self._can_keep:
            self._objects[folder] = (entry, path)
        return folder in self._objects

    def __bool__(self) -> bool:
        return bool(self.arrays or self._objects)

    def checksums(self) -> dict[str, int]:
        """Return the CRC-32s of the arrays."""
        crcs = dict.fromkeys(self.arrays, 0)
        for name, content in self.arrays.items():
            for chunk in content.chunks():
                crcs[name] = zlib.crc32(chunk, crcs[name])
        return crcs

    def values(self) -> dict[str, Content]:
        """Encode the kept non-tensor entries. Hold the store's lock, so that no write is lost."""
        files: dict[str, Content] = {}
        for folder, (entry, path) in self._objects.items():
            store: Any = entry._store
            item: Any = describe(entry).schema
            layout = self._encoder.layout or store.layout
            files |= self._encoder.objects(item, folder, path, store.token, layout)
        return files
