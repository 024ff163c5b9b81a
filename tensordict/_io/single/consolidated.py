"""Consolidated files: the bytes of the arrays, then JSON, then the length of the JSON.

PyTorch's tensordict refuses any field that it does not know. Our manifest is therefore hidden under
a duplicate key: the JSON has "cls" twice, and an ordinary parser keeps only the second value. A
line break follows the manifest, so that we can read the manifest without parsing the rest.
"""

import json
import os
import struct
from contextlib import ExitStack
from typing import Any

from tensordict._core.node import Node
from tensordict._core.schema import Description, describe
from tensordict._entries.schema import Level, Nested, Objects, Stack, items_in
from tensordict._entries.shared import FixedStore
from tensordict._errors import ShapeError
from tensordict._io.location import CONSOLIDATED, Location
from tensordict._io.records import classes_in, find_classes
from tensordict._io.replace import replacing
from tensordict._io.single.consolidated_common import CommonWriter, read_common
from tensordict._io.single.manifest import Manifest, read_manifest
from tensordict._io.single.mapped import container, interpreting, mapped, open_file, span
from tensordict._io.store.directory import MAX_METADATA, too_long
from tensordict._io.store.names import OURS
from tensordict._io.store.write import chunks_of
from tensordict._io.target import Target
from tensordict._keys import show
from tensordict._system import system
from tensordict._threads import in_threads
from tensordict._typing import Array
from tensordict.backend._blocks import MemoryBlock

ALIGNMENT = 16

_LENGTH = struct.Struct("<q")
_START = f'{{"cls": {{"{OURS}": '
_STEP = 1 << 16


class _Layout:
    """Places the arrays of a manifest one after another, including arrays that are added later."""

    def __init__(self, manifest: Manifest) -> None:
        self._arrays = manifest.arrays
        self._places: list[tuple[int, int]] = []
        self.size = 0

    def place(self, number: int) -> tuple[int, int]:
        """Return where an array starts and stops."""
        for array in self._arrays[len(self._places) : number + 1]:
            self._places.append((self.size, self.size + array.nbytes))
            self.size += array.nbytes + -array.nbytes % ALIGNMENT
        return self._places[number]


def save(node: Node, path: str, threads: int, opens: bool) -> Any:
    """Write a file. With `opens`, return a container that is mapped from the file for writing."""
    description = describe(node._stored())
    manifest, device = Manifest(description, path), None if node._device is None else "cpu"
    layout = _Layout(manifest)
    common = CommonWriter(manifest, layout.place, device, node._locked).level(description.schema)
    places = [layout.place(number) for number in range(len(manifest.arrays))]
    ours = json.dumps(manifest.to_json(places) | {"device": device, "is_locked": node._locked})
    if len(ours) > MAX_METADATA:
        raise ShapeError(
            f"The keys and non-tensor values take more than {MAX_METADATA:,} bytes, which is too "
            "much for a consolidated file. Write a store with save() instead."
        )
    text = f"{_START}{ours}}},\n{json.dumps(common)[1:]}".encode()
    with replacing(path) as temporary, ExitStack() as cleanup:
        temporary.touch()
        file = cleanup.enter_context(open(temporary, "r+b", opener=system.open_movable))

        def write(number: int) -> None:
            with open(temporary, "r+b") as own:
                own.seek(places[number][0])
                own.writelines(chunks_of(manifest.arrays[number], show(manifest.keys[number])))

        in_threads(threads, write, range(len(places)))
        file.seek(layout.size)
        file.writelines([text, _LENGTH.pack(len(text))])
        file.flush()
        if not opens:
            return None
        memory = mapped(file, path, is_shared=True)
        saved = _read_ours(json.loads(ours), memory, layout.size, path)
        find_classes(saved.schema, path, True, classes_in(description.schema))
        return _writable(saved, node, path)


def _writable(saved: Description, node: Node, path: str) -> Any:
    """Return the copy of a container whose arrays are mapped from its file."""
    for _, item in items_in(saved.schema):
        if isinstance(item, Level | Stack):
            item.location = Location(CONSOLIDATED, os.path.realpath(path))
        elif isinstance(item, Nested):
            item.is_fixed = True
        elif isinstance(item, Objects):
            item.store = FixedStore(item.store)
    target = Target.like(node)
    result = container(saved, path, target, records=True)
    if node._device is not None:
        target.settle(result)
    return result


def _read_ours(manifest: Any, file: Array, size: int, path: str) -> Description:
    """Read the arrays that lie in the first `size` bytes of a mapped file."""
    memory, spans = file[:size], []

    def memory_at(place: Any) -> Array:
        start, stop = place
        if start % ALIGNMENT:
            raise ValueError("the data of an array is not aligned")
        spans.append((start, stop))
        return span(memory, start, stop, "an array")

    description = read_manifest(manifest, memory_at, path)
    MemoryBlock(file, file.ctypes.data, spans)
    return description


def _first_line(text: Array, path: str) -> str:
    """Return the JSON up to the end of our manifest, or all of it if there is no manifest."""
    end = text.size
    if text[: len(_START)].tobytes() == _START.encode():
        for at in range(0, min(text.size, MAX_METADATA), _STEP):
            found = text[at : at + _STEP].tobytes().find(b"\n")
            if found >= 0:
                end = at + found
                break
    if end > MAX_METADATA + _STEP:
        raise too_long(f"The metadata of {path}", MAX_METADATA)
    return str(text[:end], "utf-8")


def load(path: str, target: Target, records: bool) -> Any:
    """Load a file by mapping it copy-on-write, so that writes do not change the file."""
    with open_file(path) as file:
        memory = mapped(file, path)
    with interpreting(path, "a consolidated file"):
        end = memory.size - _LENGTH.size
        (length,) = _LENGTH.unpack(
            span(memory, end, memory.size, "the metadata's length").tobytes()
        )
        text = _first_line(span(memory, end - length, end, "the metadata"), path)
        if text.startswith(_START):
            about, at = json.JSONDecoder().raw_decode(text, len(_START))
            description = _read_ours(about, memory, end - length, path)
            if about["version"] == 1:
                about = json.loads("{" + text[at:].removeprefix("}, "))["cls_metadata"]
        else:
            root = json.loads(text)
            description = read_common(root, memory[: end - length], path)
            about = root["cls_metadata"]
        device, is_locked = about.get("device"), about["is_locked"]
    result = container(description, path, target, records)
    if device is not None and target.device is None:
        target.settle(result)
    result._location = Location(CONSOLIDATED, os.path.realpath(path))
    return result._lock() if is_locked else result
