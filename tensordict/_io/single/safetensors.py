"""Safetensors files. The safetensors library writes and validates them, and we map the arrays."""

import json
import struct
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._core.schema import Description, describe
from tensordict._entries.non_tensor import DATA, Store
from tensordict._entries.schema import Dense, Item, Level, Objects, Stack, Unbatched, items_in
from tensordict._errors import RESTORE, StoreError
from tensordict._io.checks import level_item
from tensordict._io.optional import require
from tensordict._io.raw import Raw, Stored, Stream
from tensordict._io.records import record_name
from tensordict._io.regular import is_regular
from tensordict._io.replace import replacing
from tensordict._io.single.manifest import Manifest, read_manifest
from tensordict._io.single.mapped import container, interpreting, mapped, open_file, span, stored
from tensordict._io.store.names import FORMAT, OURS, check_version
from tensordict._io.target import Target
from tensordict._keys import ENTRY_FAULTS, MAX_DEPTH, at_key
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


def _with_dense_stacks(node: Node) -> tuple[Description, Stacks]:
    """Describe a container, making each lazy stack dense if unbinding can restore it exactly."""
    (schema, buffers), stacks = describe(node._stored()), Stacks()

    def replaced(item: Item, path: Path) -> Any:
        """Return the container for an item that changes, or else None."""
        if isinstance(item, Level) and item.like is not None:
            found = {key: replaced(inner, (*path, key)) for key, inner in item.entries.items()}
            changed = {key: entry for key, entry in found.items() if entry is not None}
            data = {**item.like._data, **changed}
            return item.like._derive(data, item.shape, item.names) if changed else None
        if not isinstance(item, Stack) or item.like is None or not is_regular(item, buffers):
            return None
        if any(isinstance(inner, Stack | Objects) for _, inner in items_in(item.members[0])):
            return None
        stacks[path] = item.dim
        return item.like._dense()

    dense = replaced(schema, ())
    return (Description(schema, buffers) if dense is None else describe(dense)), stacks


def _unstacked(node: Any, path: Path, stacks: Stacks) -> Any:
    """Undo `_with_dense_stacks`."""
    if path in stacks:
        dim = stacks[path]
        if not node.shape[dim]:
            return node
        return Node._stack_class._of(list(node.unbind(dim)), dim, node.names[dim])
    if node._members is None:
        for key, entry in node._data.items():
            if isinstance(entry, Node):
                node._data[key] = _unstacked(entry, (*path, key), stacks)
    return node


def _spec(library: Any, dtype: str, shape: list[int], data: Array) -> Any:
    if not hasattr(library, "TensorSpec"):  # Before safetensors 0.8.
        return {"dtype": dtype, "shape": shape, "data": data.tobytes()}
    return library.TensorSpec(
        dtype=dtype, shape=shape, data_ptr=data.ctypes.data, data_len=data.size
    )


def _common(item: Item, path: Path, names: dict[int, str], stacks: Stacks) -> dict[str, Any] | None:
    """Describe an item for PyTorch's tensordict, or return None if that cannot represent it.

    `names` maps a buffer's number to its tensor's name, for the dtypes that safetensors supports.
    """
    if isinstance(item, Dense | Unbatched) and item.buffer in names:
        flag = {"unbatched": True} if isinstance(item, Unbatched) else {}
        return {"tensor": names[item.buffer], **flag}
    if isinstance(item, Objects) and not item.is_column:
        return {"non_tensor": item.store.value}
    if not isinstance(item, Level):
        return None
    level: dict[str, Any] = {"batch_size": item.shape, "names": item.names, "keys": {}}
    if item.record is not None:
        level["class"] = f"<class '{item.record}'>"
    if path in stacks:
        level["stack_dim"] = stacks[path]
    for key, inner in item.entries.items():
        about = _common(inner, (*path, key), names, stacks)
        if about is not None:
            level["keys"][key] = about
    return {"td": level}


def _bytes_of(array: Raw | Stream) -> Array:
    if isinstance(array, Raw) and array.nbytes:
        return array.read([])
    return np.frombuffer(b"".join(array.chunks()), np.uint8)


def save(node: Node, path: str) -> None:
    """Write a file."""
    library = require("safetensors", "safetensors")
    description, stacks = _with_dense_stacks(node)
    manifest = Manifest(description, path)
    tensors: dict[str, Any] = {}
    places, names = [], {}
    buffers = []  # Keeps the bytes alive, because the library is given only their addresses.
    for number, (array, key) in enumerate(zip(manifest.arrays, manifest.keys)):
        name = ".".join(key).encode(errors="backslashreplace").decode()
        while name in tensors or name == "__metadata__":
            name += f"#{len(tensors)}"
        try:
            buffers.append(_bytes_of(array))
        except ENTRY_FAULTS as error:
            raise at_key(error, key) from error
        dtype, shape = "uint8", (array.nbytes,)
        if array.dtype in _CODES:
            dtype, shape, names[number] = array.dtype, array.shape, name
        places.append([name, _CODES[dtype], shape])
        tensors[name] = _spec(library, dtype, list(shape), buffers[-1])
    metadata = {OURS: json.dumps(manifest.to_json(places) | {"stacks": list(stacks.items())})}
    common = _common(description.schema, (), names, stacks) or {}
    if "td" in common:
        metadata["tensordict"] = json.dumps({"version": FORMAT, "root": common["td"]})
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
    """The tensors of a mapped file. `unused` names the tensors that `take` has not returned."""

    def __init__(self, memory: Array) -> None:
        (length,) = struct.unpack("<Q", span(memory, 0, 8, "the header").tobytes())
        self.header = json.loads(span(memory, 8, 8 + length, "the header").tobytes())
        self.metadata = self.header.pop("__metadata__", None) or {}
        self.unused = dict.fromkeys(self.header)
        self._memory = memory[8 + length :]

    def take(self, name: str) -> Stored:
        """Return a tensor."""
        about = self.header[name]
        self.unused.pop(name, None)
        if about["dtype"] not in _DTYPES:
            raise TypeError(f"{name!r} has the dtype {about['dtype']}, which cannot be read")
        dtype, (start, stop) = _DTYPES[about["dtype"]], about["data_offsets"]
        data = span(self._memory, start, stop, repr(name))
        is_aligned = data.ctypes.data % itemsize(dtype) == 0
        return stored(data if is_aligned else np.array(data), dtype, about["shape"])

    def memory_at(self, place: Any) -> Array:
        """Return the bytes of the tensor at a place that our manifest gives."""
        name, code, shape = place
        array = self.take(name)
        if (_CODES[array.dtype], list(array.shape)) != (code, shape):
            raise ValueError(f"{name!r} no longer has the dtype and shape in its metadata")
        return array.memory


def _read_common(root: Any, tensors: _Tensors) -> tuple[Description, Stacks]:
    """Read the metadata that PyTorch's tensordict writes."""
    buffers, stacks = list[Stored](), Stacks()

    def item(about: Any, path: Path) -> Item:
        if len(path) > MAX_DEPTH + 1:
            raise ValueError(f"it has more than {MAX_DEPTH} levels")
        if "tensor" in about:
            number = len(buffers)
            buffers.append(tensors.take(about["tensor"]))
            return Unbatched(number, ()) if about.get("unbatched") else Dense(number)
        if "td" not in about:
            return Objects((), Store(1, about["non_tensor"], None), DATA)
        level = about["td"]
        entries = {key: item(inner, (*path, key)) for key, inner in level["keys"].items()}
        if "stack_dim" in level:
            stacks[path] = level["stack_dim"]
        record = record_name(level.get("class"))
        return level_item(level["batch_size"], level.get("names"), entries, buffers, record)

    return Description(item({"td": root}, ()), buffers), stacks


def _read(tensors: _Tensors, path: str) -> tuple[Description, Stacks]:
    if OURS in tensors.metadata:
        manifest = json.loads(tensors.metadata[OURS])
        description = read_manifest(manifest, tensors.memory_at, path)
        return description, {tuple(key): dim for key, dim in manifest["stacks"]}
    if "tensordict" not in tensors.metadata:
        return _read_common(_structure(list(tensors.header)), tensors)
    common = json.loads(tensors.metadata["tensordict"])
    check_version(common["version"], path, FORMAT)
    return _read_common(common["root"], tensors)


def load(path: str, target: Target, records: bool) -> Any:
    """Load a file by mapping it copy-on-write, so that writes do not change the file."""
    library = require("safetensors", "safetensors")
    with open_file(path) as file:
        try:
            library.safe_open(path, "numpy")
        except library.SafetensorError as error:
            raise StoreError(
                f"{path} is not a valid safetensors file ({error}). {RESTORE}"
            ) from None
        memory = mapped(file, path)
    with interpreting(path, "a safetensors file that can be read"):
        tensors = _Tensors(memory)
        description, stacks = _read(tensors, path)
        if tensors.unused:
            name = next(iter(tensors.unused))
            raise ValueError(f"its metadata does not list the tensor {name!r}")
    result = container(description, path, target, records)
    with interpreting(path, "a safetensors file that can be read"):
        return _unstacked(result, (), stacks) if stacks else result
