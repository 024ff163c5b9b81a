"""Safetensors files. Their library writes and checks them, and the arrays are then mapped."""

import json
import struct
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import StoreError
from tensordict._io.optional import require
from tensordict._io.regular import is_regular
from tensordict._io.replace import replacing
from tensordict._io.single.bundle import (
    About,
    Bundle,
    interpreting,
    mapped,
    open_file,
    span,
    stem_for,
)
from tensordict._io.store.directory import RESTORE
from tensordict._io.store.index import ArrayFile, Item, Level, Objects, PartsFile, walk
from tensordict._io.store.names import OURS, VERSION, check_version
from tensordict._io.target import Target
from tensordict._keys import ENTRY_FAULTS, at_key
from tensordict._typing import Array, Path
from tensordict.backend._dtypes import itemsize

_CODES = {
    **{
        f"{name}{bits}": f"{name[0].upper()}{bits}"
        for name in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}
_DTYPES = {code: name for name, code in _CODES.items()}

Stacks = dict[Path, Any]
"""The lazy stacks that are stored as dense containers, and the dimension of each."""


def _stacked(node: Node, path: Path, stacks: Stacks) -> Node:
    """Return a container in which the regular lazy stacks are dense."""
    if node._is_non_tensor:
        return node
    if node._members is None:
        data = {
            key: _stacked(entry, (*path, key), stacks) if isinstance(entry, Node) else entry
            for key, entry in node._data.items()
        }
        return node._derive(data, node._shape, node._names)
    if not is_regular(node):
        return node
    for _, inner in node._members[0]._tree():  # Unbinding would not give these back as they are.
        if inner._members is not None or NonTensor in map(type, inner._data.values()):
            return node
    stacks[path] = node._stack_dim
    return node._dense()


def _unstacked(node: Any, path: Path, stacks: Stacks) -> Any:
    """Undo `_stacked`."""
    if path in stacks:
        dim = stacks[path]
        return (
            Node._stack_class._of(list(node.unbind(dim)), dim, node.names[dim])
            if node.shape[dim]
            else node
        )
    for key, entry in node._data.items() if node._members is None else ():
        if isinstance(entry, Node):
            node._data[key] = _unstacked(entry, (*path, key), stacks)
    return node


def _spec(library: Any, dtype: str, shape: list[int], data: Array) -> Any:
    if not hasattr(library, "TensorSpec"):  # Before safetensors 0.8.
        return {"dtype": dtype, "shape": shape, "data": data.tobytes()}
    return library.TensorSpec(
        dtype=dtype, shape=shape, data_ptr=data.ctypes.data, data_len=data.size
    )


def _described(
    item: Item, path: Path, bundle: Bundle, places: dict[str, Any], stacks: Stacks
) -> dict[str, Any] | None:
    """Describe an item for PyTorch's tensordict, or return None if that cannot represent it."""
    if isinstance(item, ArrayFile) and item.dtype in _CODES:
        return {"tensor": places[item.name][0]} | ({"unbatched": True} if item.is_unbatched else {})
    if isinstance(item, Objects) and not item.is_column:
        return {"non_tensor": bundle.values(item)[0]}
    if not isinstance(item, Level):
        return None
    level: dict[str, Any] = {"batch_size": item.shape, "names": item.names, "keys": {}}
    if item.record is not None:
        level["class"] = f"<class '{item.record}'>"
    if path in stacks:
        level["stack_dim"] = stacks[path]
    for key, inner in item.entries.items():
        about = _described(inner, (*path, key), bundle, places, stacks)
        if about is not None:
            level["keys"][key] = about
    return {"td": level}


def save(node: Node, path: str) -> None:
    """Write a file."""
    library, stacks = require("safetensors", "safetensors"), Stacks()
    bundle, root = Bundle.of(_stacked(node, (), stacks), path)
    tensors: dict[str, Any] = {}
    places: dict[str, Any] = {}
    buffers = []  # The library is given only their addresses.
    for key, item in walk(root):
        files = [item.values, item.table] if isinstance(item, PartsFile) else [item]
        for file in [file for file in files if isinstance(file, ArrayFile)]:
            name = ".".join(key).encode(errors="backslashreplace").decode()
            while name in tensors or name == "__metadata__":
                name += f"#{len(tensors)}"
            try:
                data = bundle.arrays[file.name].read([]) if file.nbytes else np.zeros(0, "u1")
            except ENTRY_FAULTS as error:
                raise at_key(error, key) from error
            buffers.append(data)
            dtype, shape = (
                (file.dtype, file.shape) if file.dtype in _CODES else ("uint8", data.shape)
            )
            places[file.name] = [name, _CODES[dtype], shape]
            tensors[name] = _spec(library, dtype, list(shape), data)
    manifest = bundle.manifest(places) | {"stacks": list(stacks.items())}
    metadata = {OURS: json.dumps(manifest)}
    common = _described(root, (), bundle, places, stacks) or {}
    if "td" in common:
        metadata["tensordict"] = json.dumps({"version": VERSION, "root": common["td"]})
    with replacing(path) as temporary:
        try:
            library.serialize_file(tensors, temporary, metadata)
        except library.SafetensorError as error:
            raise StoreError(f"Cannot write {path}: {error}") from error


def _structure(names: list[str]) -> dict[str, Any]:
    """Return a description for a file that has none, by splitting the names at their dots."""
    root: dict[str, Any] = {"batch_size": [], "keys": {}}
    taken = set(names)
    for name in names:
        level, parts = root, name.split(".")
        at = 0
        # The rest stays one key where a tensor has the name that a container would need.
        while at < len(parts) - 1 and ".".join(parts[: at + 1]) not in taken:
            about = level["keys"].setdefault(parts[at], {"td": {"batch_size": [], "keys": {}}})
            level = about["td"]
            at += 1
        level["keys"][".".join(parts[at:])] = {"tensor": name}
    return root


class _Tensors:
    """The tensors of a mapped file. `unused` has the names of those that nobody has asked for."""

    def __init__(self, memory: Array) -> None:
        (length,) = struct.unpack("<Q", span(memory, 0, 8, "its header").tobytes())
        self.header = json.loads(span(memory, 8, 8 + length, "its header").tobytes())
        self.metadata = self.header.pop("__metadata__", None) or {}
        self.unused = dict.fromkeys(self.header)
        self._memory = memory[8 + length :]

    def take(self, name: str) -> tuple[str, Any, Array]:
        """Return the dtype, the shape and the bytes of a tensor."""
        about = self.header[name]
        self.unused.pop(name, None)
        if about["dtype"] not in _DTYPES:
            raise TypeError(f"{name!r} has the dtype {about['dtype']}, which cannot be read")
        dtype, data = _DTYPES[about["dtype"]], span(self._memory, *about["data_offsets"], name)  # type: ignore[call-arg]
        is_aligned = data.ctypes.data % itemsize(dtype) == 0
        return dtype, about["shape"], data if is_aligned else np.array(data)


def _translate(
    bundle: Bundle, tensors: _Tensors, level: Any, folder: str, path: Path, stacks: Stacks
) -> About:
    """Add a container that PyTorch's tensordict described."""
    entries = {}
    for place, (key, about) in enumerate(level["keys"].items()):
        stem = stem_for(folder, key, place)
        if "td" in about:
            entries[key] = _translate(bundle, tensors, about["td"], stem, (*path, key), stacks)
        elif "tensor" in about:
            unbatched = about.get("unbatched")
            entries[key] = bundle.add_array(
                stem, *tensors.take(about["tensor"]), unbatched=unbatched
            )
        else:
            entries[key] = bundle.add_objects(stem, NonTensor.constant(about["non_tensor"], ()))
    if "stack_dim" in level:
        stacks[path] = level["stack_dim"]
    names, cls = level.get("names"), level.get("class")
    return bundle.add_level(folder, level["batch_size"], names, entries, cls)


def load(path: str, target: Target, records: bool) -> Any:
    """Map a file privately."""
    library, bundle, stacks = require("safetensors", "safetensors"), Bundle(path), Stacks()
    with open_file(path) as file:
        try:
            library.safe_open(path, "numpy")
        except library.SafetensorError as error:
            raise StoreError(
                f"{path} is not a whole safetensors file ({error}). {RESTORE}"
            ) from None
        memory = mapped(file, path)
    with interpreting(path, "a safetensors file that can be read"):
        tensors = _Tensors(memory)
        if OURS in tensors.metadata:
            manifest = json.loads(tensors.metadata[OURS])
            for own, (name, code, shape) in bundle.restore(manifest).items():
                dtype, found, bundle.arrays[own] = tensors.take(name)
                if (_CODES[dtype], found) != (code, shape):
                    raise ValueError(f"{name!r} no longer has the dtype and shape in its metadata")
            stacks = {tuple(key): dim for key, dim in manifest["stacks"]}
        elif "tensordict" in tensors.metadata:
            common = json.loads(tensors.metadata["tensordict"])
            check_version(common["version"], path)
            _translate(bundle, tensors, common["root"], "", (), stacks)
        else:
            _translate(bundle, tensors, _structure(list(tensors.header)), "", (), stacks)
        for name in tensors.unused:
            raise ValueError(f"its metadata has no place for the tensor {name!r}")
    result = bundle.build(target, records=records)
    with interpreting(path, "a safetensors file that can be read"):
        return _unstacked(result, (), stacks) if stacks else result
