"""Working out the files of a store from a container's description, without writing them."""

import json
import os
from collections.abc import Callable
from typing import Any

from tensordict._entries.schema import Dense, Item, Level, Nested, Objects, Stack, Unbatched
from tensordict._errors import ShapeError
from tensordict._io import checks
from tensordict._io.raw import Raw
from tensordict._io.serialize import cannot_store
from tensordict._io.store.directory import MAX_METADATA
from tensordict._io.store.names import (
    CONTENT,
    FIELDS,
    FORMAT,
    META,
    OFFSETS,
    OURS,
    VERSION,
    escaped,
    folded,
    is_component,
    joined,
)
from tensordict._io.store.values import encoded, for_layout, has_pickle, kind_of_objects
from tensordict._io.store.write import Content
from tensordict._keys import ENTRY_FAULTS, at_key, show
from tensordict._system import system
from tensordict._typing import Path

_MAX_PATH = 600
"""Past this path length, entries get short file names, so that 100 levels fit a system's limit."""

_SUFFIXES: dict[type, list[str]] = {
    Dense: [".memmap"],
    Unbatched: [".memmap"],
    Nested: [".memmap", ".shape.memmap", OFFSETS],
}


def _header(module: str, cls: str) -> dict[str, Any]:
    return {
        "_type": f"<class 'tensordict.{module}.{cls}'>",
        "_format_version": FORMAT,
        "_class": f"tensordict:{cls}",
    }


class Encoder:
    """Collects the files of a store, from the items of a schema.

    Args:
        buffers: The arrays that the items refer to.
        zeros: Store zeros instead of the arrays' values.
        escapes: Percent-encode keys in file names, even if the plain key is a safe file name.
        layout: The `text_layout` for long columns of non-tensor data.

    Attributes:
        ignores_case: Tells whether the file system is case-insensitive.
        is_kept: Tells whether to skip a non-tensor entry, because it is already in the store.
        files: The content of each file. A directory's metadata comes after the files it describes.
        has_pickle: Whether some value has been pickled.
    """

    def __init__(
        self,
        buffers: list[Any],
        zeros: bool = False,
        escapes: bool = True,
        layout: str | None = None,
    ) -> None:
        self._buffers, self._escapes = buffers, escapes
        self.zeros, self.layout = zeros, layout
        self.ignores_case: Callable[[], bool] = lambda: False
        self.is_kept: Callable[[Objects, str, Path], bool] = lambda item, folder, path: False
        self.files: dict[str, Content] = {}
        self.has_pickle = False
        self._token = os.urandom(8).hex()

    def put_json(self, folder: str, meta: dict[str, Any], path: Path) -> None:
        """Add the metadata of a directory."""
        text = self.files[joined(folder, META)] = json.dumps(meta).encode()
        if len(text) > MAX_METADATA:
            raise ShapeError(
                f"There are too many keys in {show(path)} to store: their metadata would exceed "
                f"{MAX_METADATA:,} bytes. Group the keys into nested containers."
            )

    def directory(self, item: Item, folder: str = "", path: Path = (), wraps: bool = True) -> str:
        """Add a container or non-tensor data, and return the short name of its class.

        With `wraps`, a `TensorClass` has a directory for its class around that of its entries.
        """
        if isinstance(item, Objects):
            item = for_layout(item, self.layout)
            if not self.is_kept(item, folder, path):
                self.files |= self.objects(item, folder, path, self._token, self.layout)
            return kind_of_objects(item)
        if not isinstance(item, Level | Stack):
            raise cannot_store(item, path)
        is_wrapped = wraps and item.cls is not None and item.cls._is_closed
        inner = joined(folder, CONTENT) if is_wrapped else folder
        if isinstance(item, Level):
            kind, meta = "TensorDict", self._level(item, inner, path)
        else:
            kind, meta = "LazyStackedTensorDict", self._stack(item, inner, path)
        self.put_json(inner, meta, path)
        if is_wrapped:
            self.put_json(folder, {"_type": f"<class '{item.record}'>"}, path)
        return item.cls.__name__ if is_wrapped else kind

    def objects(
        self, item: Objects, folder: str, path: Path, token: str | None, layout: str | None
    ) -> dict[str, Content]:
        """Return the files of a non-tensor entry."""
        try:
            files = encoded(item, token, layout)
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error
        self.has_pickle |= has_pickle(files)
        return {joined(folder, name): data for name, data in files.items()}

    def _stack(self, item: Stack, folder: str, path: Path) -> dict[str, Any]:
        """Add the members of a lazy stack, and return its metadata."""
        for place, member in enumerate(item.members):
            self.directory(member, joined(folder, str(place)), path, wraps=item.cls is None)
        meta = _header("_lazy", "LazyStackedTensorDict")
        ours = {"version": VERSION, "count": len(item.members), "shape": item.shape}
        return {**meta, "stack_dim": item.dim, "stack_dim_name": item.name, OURS: ours}

    def _level(self, item: Level, folder: str, path: Path) -> dict[str, Any]:
        """Add the entries of a dense container, and return its metadata."""
        ours: dict[str, Any] = {"version": VERSION}
        if item.record is not None:
            ours["record"] = item.record
        meta = {"shape": item.shape, "device": "cpu", **_header("_td", "TensorDict"), OURS: ours}
        if item.names is not None:
            meta["_names"] = ours["names"] = item.names
        taken = {META: {META}}
        for key, inner in item.entries.items():
            self.entry(meta, taken, folder, (*path, key), inner)
        if "entries" in ours or any(key[:1] == "_" for key in item.entries):
            ours["order"] = list(item.entries)
        return meta

    def _stem(self, taken: dict[str, set[str]], folder: str, key: str, ends: list[str]) -> str:
        """Choose a file name for a key, and add it to `taken` with each of the suffixes `ends`."""
        is_plain = not self._escapes and is_component(key) and key[0] != "%"
        stem, number = key if is_plain else escaped(key), len(taken)
        while True:
            names = [stem + end for end in ends]
            fits = all(is_component(name) and system.can_name(name) for name in names)
            fits = fits and len(folder) + len(stem.encode()) < _MAX_PATH
            others = [(name, taken.get(folded(name), ())) for name in names]
            clash = any(name in near or (near and self.ignores_case()) for name, near in others)
            if not clash and (fits or stem.startswith("%k")):
                break
            stem, number = f"%k{number}", number + 1
        for name in names:
            taken.setdefault(folded(name), set()).add(name)
        return stem

    def entry(
        self, meta: dict[str, Any], taken: dict[str, set[str]], folder: str, path: Path, item: Item
    ) -> None:
        """Add an entry's files, avoiding the names in `taken`, and describe the entry in `meta`."""
        key = path[-1]
        stem = self._stem(taken, folder, key, _SUFFIXES.get(type(item), [""]))
        about: dict[str, Any]
        if isinstance(item, Dense | Unbatched | Nested):
            try:
                about = self._array(item, joined(folder, stem))
            except ENTRY_FAULTS as error:
                raise at_key(error, path) from error
        else:
            about = {"type": self.directory(item, joined(folder, stem), path)}
        # What PyTorch's tensordict cannot read goes in our own field, which that library ignores.
        needs_our_field = isinstance(item, Unbatched) or (
            isinstance(item, Nested) and (len(item.shape) > 1 or 0 in item.shape)
        )
        if needs_our_field or key in FIELDS or stem not in (escaped(key), key):
            about.setdefault(OURS, {})["file"] = stem
            meta.setdefault(OURS, {"version": VERSION}).setdefault("entries", {})[key] = about
        else:
            meta[key] = about

    def _array(self, item: Dense | Unbatched | Nested, stem: str) -> dict[str, Any]:
        raw = Raw.of(self._buffers[item.buffer])
        ours: dict[str, Any] = {"backend": raw.backend.name}
        about = {"device": "cpu", "shape": raw.shape, "dtype": f"torch.{raw.dtype}"}
        if isinstance(item, Unbatched):
            ours["unbatched"] = True
        elif isinstance(item, Nested):
            about["shape"] = item.sizes.shape
            ours |= {"shape": item.shape, "dims": item.dims, "native": item.native}
            if item.sizes.size:
                self.files[f"{stem}.shape.memmap"] = Raw.of(item.sizes.astype("<i8", copy=False))
            if len(item.sizes) > checks.SHORT_TABLE:
                self.files[stem + OFFSETS], ours["indexed"] = Raw.of(item.offsets), True
        if raw.nbytes:
            self.files[f"{stem}.memmap"] = raw._replace(array=None) if self.zeros else raw
        return {**about, "is_nested": isinstance(item, Nested), OURS: ours}
