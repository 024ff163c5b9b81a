"""Laying a container out as the files of a store, without writing any."""

import json
import os
from collections.abc import Callable
from typing import Any

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import ragged_in
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import ShapeError
from tensordict._io.raw import Raw, parts_of
from tensordict._io.records import class_name
from tensordict._io.store.directory import MAX_METADATA
from tensordict._io.store.names import (
    CONTENT,
    FIELDS,
    FORMAT,
    META,
    OURS,
    VERSION,
    escaped,
    folded,
    is_component,
    joined,
)
from tensordict._io.store.values import encoded, kind_of_objects
from tensordict._keys import ENTRY_FAULTS, MAX_DEPTH, at_key, show, too_deep
from tensordict._plan.dims import resized
from tensordict._system import system
from tensordict._typing import Path

_MAX_PATH = 600
"""Past this, entries get short file names, so that 100 levels stay within a system's limit."""


def _header(module: str, cls: str) -> dict[str, Any]:
    return {
        "_type": f"<class 'tensordict.{module}.{cls}'>",
        "_format_version": FORMAT,
        "_class": f"tensordict:{cls}",
    }


class Encoder:
    """Collects the files of a store.

    Args:
        zeros: Lay the arrays out without their values.
        escapes: Escape keys in file names, also where they are safe as they are.
        ignores_case: Tells whether the file system takes "a" and "A" for one name.

    Attributes:
        files: The content of each file, a directory's metadata after what it describes.
        classes: The record classes met, by their stored names.
        objects_in: The non-tensor entry in each directory that holds one.
        has_pickle: Whether some value has been pickled.
    """

    def __init__(
        self, zeros: bool = False, escapes: bool = True, ignores_case: Callable[[], bool] = bool
    ) -> None:
        self.zeros = zeros
        self.escapes = escapes
        self.ignores_case = ignores_case
        self.files: dict[str, bytes | Raw] = {}
        self.classes: dict[str, type] = {}
        self.objects_in: dict[str, NonTensor] = {}
        self.has_pickle = False
        self.token = os.urandom(8).hex()

    def put_json(self, folder: str, meta: dict[str, Any], path: Path) -> None:
        """Add the metadata of a directory."""
        text = self.files[joined(folder, META)] = json.dumps(meta).encode()
        if len(text) > MAX_METADATA:
            raise ShapeError(f"There are too many keys in {show(path)} to store. Nest them.")

    def node(
        self, node: Node, folder: str = "", path: Path = (), depth: int = 0, wraps: bool = True
    ) -> str:
        """Add a container, and return the short name of its class.

        With `wraps`, a `TensorClass` has a directory for its class around that of its entries.
        """
        if depth > MAX_DEPTH:
            raise too_deep(path)
        if node._is_non_tensor:
            return self.objects(node._stored(), folder, path)
        cls: Any = node._dense_class or type(node)
        is_wrapped = wraps and cls._is_record and cls._is_closed
        inner = joined(folder, CONTENT) if is_wrapped else folder
        if node._members is None:
            kind, meta = "TensorDict", self._level(node, inner, path, depth)
        else:
            for place, member in enumerate(node._members):
                self.node(member, joined(inner, str(place)), path, depth + 1, not cls._is_record)
            kind, names = "LazyStackedTensorDict", resized(node._names, len(node._shape))
            meta = _header("_lazy", kind)
            meta |= {"stack_dim": node._stack_dim, "stack_dim_name": names[node._stack_dim]}
            meta[OURS] = {"version": VERSION, "count": len(node._members), "shape": node._shape}
        self.put_json(inner, meta, path)
        if is_wrapped:
            self.put_json(folder, {"_type": f"<class '{class_name(cls)}'>"}, path)
        return cls.__name__ if is_wrapped else kind

    def _level(self, node: Node, folder: str, path: Path, depth: int) -> dict[str, Any]:
        """Add the entries of a dense container, and return its metadata."""
        ours: dict[str, Any] = {"version": VERSION}
        if node._is_record:
            ours["record"] = class_name(type(node))
            self.classes[ours["record"]] = type(node)
        meta = {"shape": node._shape, "device": "cpu", **_header("_td", "TensorDict"), OURS: ours}
        if node._names is not None:
            meta["_names"] = ours["names"] = node._names
        taken = {META: {META}}
        for key, entry in node._data.items():
            if isinstance(entry, Node):
                node._check_child((*path, key), entry)
            self.entry(meta, taken, folder, (*path, key), entry, depth)
        if "entries" in ours or any(key[:1] == "_" for key in node._data):
            ours["order"] = list(node._data)
        return meta

    def _stem(self, taken: dict[str, set[str]], folder: str, key: str, ends: list[str]) -> str:
        """Choose a file name for a key, and take it with each of the suffixes `ends`."""
        is_plain = not self.escapes and is_component(key) and key[0] != "%"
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
        self,
        meta: dict[str, Any],
        taken: dict[str, set[str]],
        folder: str,
        path: Path,
        entry: Any,
        depth: int,
    ) -> None:
        """Add an entry to the metadata of its container, beside the file names `taken`."""
        key, ragged = path[-1], ragged_in(entry)
        is_folder = isinstance(entry, (Node, NonTensor))
        ends = [""] if is_folder else [".memmap", ".shape.memmap"][: 1 + (ragged is not None)]
        stem = self._stem(taken, folder, key, ends)
        about: dict[str, Any]
        if isinstance(entry, Node):
            about = {"type": self.node(entry, joined(folder, stem), path, depth + 1)}
        elif isinstance(entry, NonTensor):
            about = {"type": self.objects(entry, joined(folder, stem), path)}
        else:
            try:
                about = self._array(entry, joined(folder, stem))
            except ENTRY_FAULTS as error:
                raise at_key(error, path) from error
        is_foreign = isinstance(entry, UnbatchedTensor) or (
            ragged is not None and (len(ragged._shape) > 1 or 0 in ragged._shape)
        )
        if is_foreign or key in FIELDS or stem not in (escaped(key), key):
            about.setdefault(OURS, {})["file"] = stem
            meta.setdefault(OURS, {"version": VERSION}).setdefault("entries", {})[key] = about
        else:
            meta[key] = about

    def objects(self, entry: NonTensor, folder: str, path: Path) -> str:
        """Add a non-tensor entry, and return the short name of its class."""
        try:
            files = encoded(entry, self.token)
        except ENTRY_FAULTS as error:
            raise at_key(error, path) from error
        self.objects_in[folder] = entry
        self.has_pickle |= "pickle.pkl" in files or "other.pickle" in files
        self.files.update({joined(folder, name): data for name, data in files.items()})
        return kind_of_objects(entry)

    def _array(self, entry: Any, stem: str) -> dict[str, Any]:
        is_unbatched = isinstance(entry, UnbatchedTensor)
        raw = entry if isinstance(entry, Raw) else Raw.of(entry.data if is_unbatched else entry)
        ours: dict[str, Any] = {"backend": raw.backend.name}
        about = {"device": "cpu", "shape": raw.shape, "dtype": f"torch.{raw.dtype}"}
        ragged, parts = ragged_in(entry), parts_of(entry)
        if is_unbatched:
            ours["unbatched"] = True
        elif ragged is not None and parts is not None:
            about["shape"] = parts.sizes.shape
            ours |= {"shape": ragged._shape, "dims": parts.dims, "native": ragged._native}
            if parts.sizes.size:
                self.files[f"{stem}.shape.memmap"] = parts.sizes.astype("<i8").tobytes()
        if raw.nbytes:
            self.files[f"{stem}.memmap"] = raw._replace(array=None) if self.zeros else raw
        return {**about, "is_nested": ragged is not None, OURS: ours}
