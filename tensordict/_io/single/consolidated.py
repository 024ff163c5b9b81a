"""Consolidated files: the bytes of the arrays, then JSON, then the length of the JSON.

PyTorch's tensordict refuses any field that it does not know. Our additions therefore come first
under a name that is used again, and a JSON parser keeps only the second value.
"""

import json
import os
import struct
from contextlib import ExitStack
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.parts import head_of
from tensordict._errors import ShapeError
from tensordict._io.location import CONSOLIDATED, Location
from tensordict._io.raw import Raw, typed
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
from tensordict._io.store.directory import MAX_METADATA, too_long
from tensordict._io.store.index import ArrayFile, Item, Level, Objects, PartsFile, Stack
from tensordict._io.store.names import OURS, joined
from tensordict._io.store.write import chunks_of
from tensordict._io.target import Target
from tensordict._plan.dims import numel, resized
from tensordict._system import system
from tensordict._threads import in_threads
from tensordict._typing import Array, Names, Shape
from tensordict.backend._dtypes import itemsize

ALIGNMENT = 16

_LENGTH = struct.Struct("<q")
_START = f'{{"cls": {{"{OURS}": '
_FIELDS = ("cls", "non_tensors", "leaves", "cls_metadata")
_VALUES, _LENGTHS, _OFFSETS = "<NJT_VALUES>", "<NJT_LENGTHS>", "<NJT_OFFSETS>"
_MAX_VALUES = 2**25


class _Description:
    """Places the arrays in the file, and describes what PyTorch's tensordict can represent."""

    def __init__(self, bundle: Bundle, node: Node) -> None:
        self.bundle = bundle
        self.device, self.is_locked = node._device and "cpu", node._locked
        self.size = 0
        self.places: dict[str, tuple[int, int]] = {}
        for name in bundle.arrays:
            self._place(name)

    def _place(self, name: str) -> None:
        count = self.bundle.size(name)
        self.places[name] = (self.size, self.size + count)
        self.size += count + -count % ALIGNMENT

    def _leaf(self, name: str, dtype: str, shape: Shape) -> list[Any]:
        start, stop = self.places.get(name, (0, 0))
        return [f"torch.{dtype}", shape, start, stop + -stop % 8, -stop % 8]

    def _jagged(self, key: str, item: PartsFile) -> dict[str, Any]:
        if len(item.shape) > 1 or head_of(item.dims) > 1:
            return {}
        offsets = np.concatenate([[0], item.sizes[:, 0].cumsum()])
        name, shape = f"{item.table.name}/offsets", (int(offsets[-1]), *item.dims[1:])
        self.bundle.arrays[name] = Raw.of(offsets)
        self._place(name)
        return {
            _VALUES + key: self._leaf(item.values.name, item.values.dtype, shape),
            _OFFSETS + key: [*self._leaf(name, "int64", offsets.shape), 1],
        }

    def _blank(self, cls: str, **metadata: Any) -> dict[str, Any]:
        return dict(zip(_FIELDS, (cls, {}, {}, {**metadata, "is_locked": self.is_locked})))

    def _column(self, values: list[Any], shape: Shape, names: Names) -> dict[str, Any]:
        level = self._blank("NonTensorStack", stack_dim=0, stack_dim_name=names[0])
        width = numel(shape[1:])
        for row in range(shape[0]):
            if len(shape) == 1:
                level["non_tensors"][row] = [values[row], [], None]
            else:
                level[str(row)] = self._column(values[row * width :][:width], shape[1:], names[1:])
        return level

    def of(self, item: Item) -> dict[str, Any]:
        """Describe a container."""
        if isinstance(item, Stack):
            level = self._blank(
                "LazyStackedTensorDict", stack_dim=item.dim, stack_dim_name=item.name
            )
            return level | {str(place): self.of(inner) for place, inner in enumerate(item.members)}
        if not isinstance(item, Level):
            return self._blank("TensorDict", device=None, names=None, batch_size=[])
        cls = "TensorDict" if item.record is None else f"<class '{item.record}'>"
        names = resized(item.names, len(item.shape))
        level = self._blank(cls, device=self.device, names=names, batch_size=item.shape)
        for key, inner in item.entries.items():
            if isinstance(inner, PartsFile):
                level["leaves"] |= self._jagged(key, inner)
            elif isinstance(inner, ArrayFile):
                if not inner.is_unbatched and not key.startswith((_VALUES, _LENGTHS, _OFFSETS)):
                    level["leaves"][key] = self._leaf(inner.name, inner.dtype, inner.shape)
            elif isinstance(inner, Objects) and not inner.is_column:
                level["non_tensors"][key] = [self.bundle.values(inner)[0], item.shape, self.device]
            elif key not in _FIELDS and isinstance(inner, Objects):
                shape = inner.shape or ()
                values = self.bundle.values(inner)
                level[key] = self._column(values, shape, resized(names, len(shape)))
            elif key not in _FIELDS:
                level[key] = self.of(inner)
        return level


def save(node: Node, path: str, threads: int, opens: bool) -> Any:
    """Write a file. With `opens`, return a container whose writes reach it."""
    bundle, root = Bundle.of(node, path)
    layout = _Description(bundle, node)
    common = json.dumps(layout.of(root))
    text = f"{_START}{json.dumps(bundle.manifest(layout.places))}}}, {common[1:]}".encode()
    if len(text) > MAX_METADATA:
        raise ShapeError(
            f"The keys and non-tensor values take more than {MAX_METADATA:,} bytes, which is too "
            "much for a consolidated file. Use save()."
        )
    with replacing(path) as temporary, ExitStack() as cleanup:
        temporary.touch()
        file = cleanup.enter_context(open(temporary, "r+b", opener=system.open_movable))

        def write(name: str) -> None:
            with open(temporary, "r+b") as own:
                own.seek(layout.places[name][0])
                own.writelines(chunks_of(bundle.arrays[name], bundle.where(name)))

        in_threads(threads, write, bundle.arrays)
        file.seek(layout.size)
        file.write(text + _LENGTH.pack(len(text)))
        file.flush()
        if not opens:
            return None
        memory, target = mapped(file, path, is_shared=True), Target.like(node)
        bundle.arrays = {name: memory[slice(*place)] for name, place in layout.places.items()}
        result = bundle.build(target, Location(CONSOLIDATED, os.path.realpath(path)))
        if node._device is not None:
            target.settle(result)
        return result


def _column(level: Any) -> Array:
    """Return the values of a stack of non-tensor data as an array of objects."""
    members, constants = [], level["non_tensors"]
    for key in map(str, range(len(constants) + len(level) - len(_FIELDS))):
        if key in constants:
            box = np.empty((), object)
            box[()] = constants[key][0]
            members.append(np.broadcast_to(box, constants[key][1]))
        else:
            members.append(_column(level[key]))
    if sum(member.size for member in members) > _MAX_VALUES:
        raise ValueError("a stack of non-tensor data has too many values")
    return np.stack(members, level["cls_metadata"]["stack_dim"])


def _leaf(memory: Array, leaf: Any, key: str) -> tuple[str, Any, Array]:
    """Return the dtype, the shape and the bytes of an array."""
    dtype, (shape, start, stop, padding) = leaf[0].removeprefix("torch."), leaf[1:5]
    data = span(memory, start, stop - padding, key)
    is_shape = all(type(size) is int for size in shape)
    if (
        not is_shape
        or start % min(itemsize(dtype), 8)
        or data.size != numel(shape) * itemsize(dtype)
    ):
        raise ValueError(f"the data of {key!r} does not match its shape and dtype")
    return dtype, shape, data


def _jagged(bundle: Bundle, stem: str, key: str, leaves: Any, memory: Array) -> About:
    def read(prefix: str) -> Array:
        dtype, shape, data = _leaf(memory, leaves[prefix + key], key)
        return typed(data, dtype, shape)

    values, offsets = read(_VALUES), read(_OFFSETS).astype(np.int64)
    dim = (leaves[_OFFSETS + key][5:] or [1])[0] - 1
    lengths = read(_LENGTHS) if _LENGTHS + key in leaves else np.diff(offsets)
    starts = offsets[:-1]
    if (starts < 0).any() or (lengths < 0).any() or (starts + lengths > values.shape[dim]).any():
        raise ValueError(f"the parts of {key!r} lie outside its data")
    sizes = np.tile(np.array(values.shape, "<i8"), (len(starts), 1))
    sizes[:, dim] = lengths
    if dim or _LENGTHS + key in leaves:  # The parts are not back to back.
        parts = [values.take(range(at, at + n), dim).ravel() for at, n in zip(starts, lengths)]
        data = np.concatenate(parts)
    else:
        data = values[offsets[0] :].reshape(-1)
    bundle.arrays[f"{stem}.shape.memmap"] = sizes
    dims = [-1 if place == dim else size for place, size in enumerate(values.shape)]
    dtype, native = leaves[_VALUES + key][0], "strided" if dim else "jagged"
    about = bundle.add_array(
        stem, dtype, sizes.shape, data.view(np.uint8), dims=dims, native=native
    )
    return about | {"is_nested": True}


def _translate(bundle: Bundle, level: Any, folder: str, memory: Array) -> About:
    """Add a container that PyTorch's tensordict described."""
    cls, about, leaves = level["cls"], level["cls_metadata"], level["leaves"]
    children = {key: inner for key, inner in level.items() if key not in _FIELDS}
    if cls == "NonTensorStack":
        values = _column(level)
        return bundle.add_objects(folder, NonTensor.column(list(values.flat), values.shape))
    if cls == "LazyStackedTensorDict":
        for key in map(str, range(len(children))):
            _translate(bundle, children[key], joined(folder, key), memory)
        name = about.get("stack_dim_name")
        return bundle.add_stack(folder, about["stack_dim"], name, len(children))
    entries: dict[str, About] = {}
    for place, key in enumerate([*level["non_tensors"], *leaves, *children]):
        stem = stem_for(folder, key, place)
        if key in children:
            entries[key] = _translate(bundle, children[key], stem, memory)
        elif key not in leaves:
            entries[key] = bundle.add_objects(
                stem, NonTensor.constant(level["non_tensors"][key][0], ())
            )
        elif key.startswith(_VALUES):
            own = key.removeprefix(_VALUES)
            entries[own] = _jagged(bundle, stem, own, leaves, memory)
        elif not key.startswith((_LENGTHS, _OFFSETS)):
            entries[key] = bundle.add_array(stem, *_leaf(memory, leaves[key], key))
    record = cls if cls.startswith("<class ") else None
    return bundle.add_level(folder, about["batch_size"], about.get("names"), entries, record)


def load(path: str, target: Target, records: bool) -> Any:
    """Map a file privately."""
    with open_file(path) as file:
        memory = mapped(file, path)
    bundle, end = Bundle(path), memory.size - _LENGTH.size
    with interpreting(path, "a consolidated file"):
        (length,) = _LENGTH.unpack(span(memory, end, memory.size, "its length").tobytes())
        text = span(memory, end - length, end, "its metadata")
        if length > MAX_METADATA:
            raise too_long(f"The metadata of {path}", MAX_METADATA)
        text, memory = text.tobytes().decode(), memory[: end - length]
        if text.startswith(_START):
            manifest, at = json.JSONDecoder().raw_decode(text, len(_START))
            root = json.loads("{" + text[at:].removeprefix("}, "))
            for name, (start, stop) in bundle.restore(manifest).items():
                bundle.arrays[name] = span(memory, start, stop, name)
                if start % ALIGNMENT:
                    raise ValueError(f"the data of {name!r} is not aligned")
        else:
            root = json.loads(text)
            _translate(bundle, root, "", memory)
        device, is_locked = root["cls_metadata"].get("device"), root["cls_metadata"]["is_locked"]
    result = bundle.build(target, records=records)
    if device is not None and target.device is None:
        target.settle(result)
    result._location = Location(CONSOLIDATED, os.path.realpath(path))
    return result._lock() if is_locked else result
