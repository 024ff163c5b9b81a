"""The files of a store, held in memory or found within a single file.

A single file carries the metadata that a directory would have, so one encoder and one reader
serve both. Another library's description of its file is translated to such metadata.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import EntryError, MissingFileError, StoreError
from tensordict._io.location import Location
from tensordict._io.raw import Raw
from tensordict._io.store.build import Builder
from tensordict._io.store.directory import RESTORE
from tensordict._io.store.encode import Encoder
from tensordict._io.store.index import Item, Level, Objects, Stack, walk
from tensordict._io.store.names import META, OURS, VERSION, check_version, escaped, joined
from tensordict._io.store.read import Reader
from tensordict._io.store.values import decoded, encoded
from tensordict._io.target import Target
from tensordict._keys import show
from tensordict._typing import Array
from tensordict.backend._mapping import MemoryMap

About = dict[str, Any]
"""What the metadata of a container says of one entry."""


class Bundle:
    """The `Files` of a store, which are all in the file at `path`.

    Attributes:
        texts: The content of each metadata file.
        arrays: For each other file a vector of bytes, or a `Raw` that is yet to be written.
        classes: The record classes that are known, by their stored names.
    """

    def __init__(self, path: str) -> None:
        self.root = path
        self.texts: dict[str, bytes] = {}
        self.arrays: dict[str, Any] = {}
        self.classes: dict[str, type] = {}

    def where(self, name: str) -> str:
        return f"{self.root} (at {name})"

    def has(self, name: str) -> bool:
        return name in self.texts or name in self.arrays

    def count(self, folder: str) -> int:
        raise StoreError(f"{self.where(folder)} does not count its members. {RESTORE}")

    def _lookup(self, name: str, among: dict[str, Any]) -> Any:
        if name not in among:
            raise StoreError(f"{self.where(name)} is incomplete. {RESTORE}")
        return among[name]

    def size(self, name: str) -> int:
        if name in self.texts:
            return len(self.texts[name])
        return int(self._lookup(name, self.arrays).nbytes)

    def read(self, name: str, limit: int | None = None) -> bytes:
        if name in self.texts:
            return self.texts[name]
        array = self._lookup(name, self.arrays)
        return bytes((array.array if isinstance(array, Raw) else array).tobytes())

    def map(self, name: str, size: int) -> Array:
        return self._lookup(name, self.arrays)[:size]

    # Saving.

    @classmethod
    def of(cls, node: Node, path: str) -> tuple["Bundle", Item]:
        """Lay a container out, and return that with its index."""
        bundle, encoder = cls(path), Encoder()
        encoder.token = ""  # Equal containers give equal files.
        encoder.node(node)
        bundle.classes = encoder.classes
        for name, content in encoder.files.items():
            if isinstance(content, Raw):
                bundle.arrays[name] = content
            elif name.endswith(".memmap"):
                bundle.arrays[name] = Raw.of(np.frombuffer(content, "<i8"))
            else:
                bundle.texts[name] = content
        root = Reader(bundle).item()
        for key, item in walk(root):
            if isinstance(item, Objects) and item.pickle is not None:
                raise EntryError(
                    f"Cannot write {show(key)} to {path}: its value is not JSON (str, int, float, "
                    "bool, None, list, tuple or dict). Exclude it, or use save()."
                )
        return bundle, root

    def manifest(self, places: dict[str, Any]) -> dict[str, Any]:
        """Return our additions to a file, given where it keeps each array."""
        texts = {name: text.decode() for name, text in self.texts.items()}
        return {"version": VERSION, "texts": texts, "arrays": places}

    def values(self, item: Objects) -> list[Any]:
        """Return the values of a column in row-major order, or else the one value."""
        store, _ = decoded(self, item, False)
        return [store.value] if store.items is None else store.items

    # Loading.

    def restore(self, manifest: Any) -> dict[str, Any]:
        """Take the metadata from a `manifest`, and return where each array is."""
        check_version(manifest["version"], self.root)
        self.texts = {name: text.encode() for name, text in manifest["texts"].items()}
        return dict(manifest["arrays"])

    def _put(self, folder: str, kind: str, meta: dict[str, Any]) -> About:
        text = json.dumps({"_type": f"<class 'tensordict.{kind}'>", **meta})
        self.texts[joined(folder, META)] = text.encode()
        return {"type": kind, OURS: {"file": folder.rpartition("/")[2]}}

    def add_level(
        self, folder: str, shape: Any, names: Any, entries: dict[str, About], cls: str | None
    ) -> About:
        """Add a container. `cls` is the `repr` of a record's class."""
        record = cls and cls.removeprefix("<class '").removesuffix("'>")
        ours = {"entries": entries, "names": names, "record": record}
        return self._put(folder, "TensorDict", {"shape": shape, OURS: ours})

    def add_stack(self, folder: str, dim: Any, name: Any, count: int) -> About:
        """Add a lazy stack, whose members are in the folders "0", "1" and so on."""
        meta = {"stack_dim": dim, "stack_dim_name": name, OURS: {"count": count}}
        return self._put(folder, "LazyStackedTensorDict", meta)

    def add_objects(self, folder: str, entry: NonTensor) -> About:
        """Add a non-tensor entry."""
        self.texts |= {joined(folder, name): text for name, text in encoded(entry, None).items()}
        return {"type": "NonTensorData", OURS: {"file": folder.rpartition("/")[2]}}

    def add_array(self, stem: str, dtype: str, shape: Any, memory: Array, /, **ours: Any) -> About:
        """Add an array, given its bytes."""
        self.arrays[f"{stem}.memmap"] = memory
        return {"dtype": dtype, "shape": shape, OURS: {"file": stem.rpartition("/")[2], **ours}}

    def build(self, target: Target, location: Location | None = None, records: bool = True) -> Any:
        """Check the metadata and return the container. It has no device unless `target` does."""
        item = Reader(self).item()
        for _, level in () if records else walk(item):
            if isinstance(level, Level):
                level.record = None
        result = Builder(self, target, location, False, self.classes).result(item)
        if target.device is None and isinstance(item, Level | Stack):
            for _, node in result._tree():
                node._device = None
        return result


def stem_for(folder: str, key: str, place: int) -> str:
    """Return a name for an entry that no other has, and that shows its key in a message."""
    return joined(folder, f"{escaped(key)[:40].encode(errors='replace').decode()}#{place}")


@contextmanager
def interpreting(path: str, kind: str) -> Iterator[None]:
    """Report what goes wrong while metadata is taken apart as damage to the file."""
    try:
        yield
    except StoreError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        reason = f"{type(error).__name__}: {str(error)[:200]}"
        raise StoreError(f"{path} is damaged, or is not {kind} ({reason}). {RESTORE}") from None


def open_file(path: str) -> IO[bytes]:
    """Open a file for reading."""
    if not os.path.isfile(path):
        raise MissingFileError(f"There is no file at {path}. Check the path.")
    return open(path, "rb")


def mapped(file: IO[bytes], path: str, is_shared: bool = False) -> Array:
    """Return all of an open file as a vector of bytes. Unless shared, writes do not reach it."""
    size = os.fstat(file.fileno()).st_size
    if not size:
        return np.zeros(0, np.uint8)
    return MemoryMap.of_file(file.fileno(), size, os.path.realpath(path), is_shared).bytes()


def span(memory: Array, start: Any, stop: Any, what: str) -> Array:
    """Return some of the bytes of a file, for `interpreting`."""
    if type(start) is not int or type(stop) is not int or not 0 <= start <= stop <= memory.size:
        raise ValueError(f"the data of {what!r} lies outside the file")
    return memory[start:stop]
