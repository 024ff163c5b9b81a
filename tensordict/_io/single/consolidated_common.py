"""The JSON of a consolidated file that this library has in common with PyTorch's tensordict."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensordict._core.schema import Description
from tensordict._entries.non_tensor import DATA, STACK, Store
from tensordict._entries.parts import head_of
from tensordict._entries.schema import Dense, Item, Level, Nested, Objects, Stack
from tensordict._io import checks
from tensordict._io.raw import Raw, Stored
from tensordict._io.records import record_name
from tensordict._io.single.manifest import Manifest
from tensordict._io.single.mapped import span, stored
from tensordict._keys import MAX_DEPTH
from tensordict._plan.dims import numel, resized
from tensordict._typing import Array, Names, Shape
from tensordict.backend._dtypes import itemsize

_FIELDS = ("cls", "non_tensors", "leaves", "cls_metadata")
_VALUES, _LENGTHS, _OFFSETS = "<NJT_VALUES>", "<NJT_LENGTHS>", "<NJT_OFFSETS>"
_MAX_VALUES = 2**25


class CommonWriter:
    """Describes those parts of a schema that PyTorch's tensordict can represent.

    Args:
        manifest: Lists the arrays. The offsets of jagged tensors are added to it.
        place: Returns where an array of the manifest starts and stops in the file.
        device: The device to record.
        is_locked: Whether the container is locked.
    """

    def __init__(
        self,
        manifest: Manifest,
        place: Callable[[int], tuple[int, int]],
        device: str | None,
        is_locked: bool,
    ) -> None:
        self._manifest, self._place = manifest, place
        self._device, self._is_locked = device, is_locked

    def _leaf(self, number: int) -> list[Any]:
        array, (start, stop) = self._manifest.arrays[number], self._place(number)
        return [f"torch.{array.dtype}", array.shape, start, stop + -stop % 8, -stop % 8]

    def _jagged(self, key: str, item: Nested) -> dict[str, Any]:
        if len(item.shape) > 1 or head_of(item.dims) > 1:
            return {}
        offsets = self._leaf(self._manifest.add(Raw.of(item.offsets), (key,)))
        return {_VALUES + key: self._leaf(item.buffer), _OFFSETS + key: [*offsets, 1]}

    def _blank(self, cls: str, **metadata: Any) -> dict[str, Any]:
        return dict(zip(_FIELDS, (cls, {}, {}, {**metadata, "is_locked": self._is_locked})))

    def _column(self, values: Any, shape: Shape, names: Names) -> dict[str, Any]:
        level = self._blank("NonTensorStack", stack_dim=0, stack_dim_name=names[0])
        if len(shape) == 1:
            level["non_tensors"] = {row: (value, (), None) for row, value in enumerate(values)}
            return level
        width = numel(shape[1:])
        for row in range(shape[0]):
            own = values[row * width : (row + 1) * width]
            level[str(row)] = self._column(own, shape[1:], names[1:])
        return level

    def level(self, item: Item) -> dict[str, Any]:
        """Describe a container."""
        if isinstance(item, Stack):
            level = self._blank(
                "LazyStackedTensorDict", stack_dim=item.dim, stack_dim_name=item.name
            )
            return level | {str(at): self.level(inner) for at, inner in enumerate(item.members)}
        if not isinstance(item, Level):
            return self._blank("TensorDict", device=None, names=None, batch_size=[])
        cls = "TensorDict" if item.record is None else f"<class '{item.record}'>"
        names = resized(item.names, len(item.shape))
        level = self._blank(cls, device=self._device, names=names, batch_size=item.shape)
        for key, inner in item.entries.items():
            match inner:
                case Dense() if not key.startswith((_VALUES, _LENGTHS, _OFFSETS)):
                    level["leaves"][key] = self._leaf(inner.buffer)
                case Nested():
                    level["leaves"] |= self._jagged(key, inner)
                case Objects() if not inner.is_column:
                    level["non_tensors"][key] = [inner.store.value, item.shape, self._device]
                case Objects() if key not in _FIELDS:
                    own_names = resized(names, len(inner.shape))
                    level[key] = self._column(inner.store.items, inner.shape, own_names)
                case Level() | Stack() if key not in _FIELDS:
                    level[key] = self.level(inner)
        return level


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


class _Reader:
    def __init__(self, memory: Array, path: str) -> None:
        self.buffers: list[Stored] = []
        self._memory, self._path = memory, path

    def _add(self, array: Stored) -> int:
        self.buffers.append(array)
        return len(self.buffers) - 1

    def _leaf(self, leaf: Any, key: str) -> Stored:
        dtype, (shape, start, stop, padding) = leaf[0].removeprefix("torch."), leaf[1:5]
        array = stored(span(self._memory, start, stop - padding, repr(key)), dtype, shape)
        if start % min(itemsize(dtype), 8):
            raise ValueError(f"the data of {key!r} is not aligned")
        return array

    def _jagged(self, leaves: Any, key: str) -> Nested:
        array, has_gaps = self._leaf(leaves[_VALUES + key], key), _LENGTHS + key in leaves
        values, dim = array.host(), (leaves[_OFFSETS + key][5:] or [1])[0] - 1
        offsets = self._leaf(leaves[_OFFSETS + key], key).host().astype(np.int64)
        lengths = self._leaf(leaves[_LENGTHS + key], key).host() if has_gaps else np.diff(offsets)
        starts = offsets[:-1]
        if (
            (starts < 0).any()
            or (lengths < 0).any()
            or (starts + lengths > values.shape[dim]).any()
        ):
            raise ValueError(f"the parts of {key!r} lie outside its data")
        sizes = np.tile(np.array(values.shape, np.int64), (len(starts), 1))
        sizes[:, dim] = lengths
        if dim or has_gaps:  # The parts are not back to back.
            parts = [values.take(range(at, at + n), dim).ravel() for at, n in zip(starts, lengths)]
            data = np.concatenate(parts)
        else:
            data = values[offsets[0] : offsets[-1]].reshape(-1)
        dims = tuple([-1 if place == dim else size for place, size in enumerate(values.shape)])
        native = "strided" if dim else "jagged"
        item = checks.nested_item(0, (len(sizes),), dims, sizes, None, native, self._path)
        shape = list(item.buffer_shape)
        item.buffer = self._add(stored(data.view(np.uint8), array.dtype, shape))
        return item

    def item(self, level: Any, depth: int) -> Item:
        if depth > MAX_DEPTH + 1:
            raise ValueError(f"it has more than {MAX_DEPTH} levels")
        cls, about, leaves = level["cls"], level["cls_metadata"], level["leaves"]
        children = {key: inner for key, inner in level.items() if key not in _FIELDS}
        if cls == "NonTensorStack":
            values = _column(level)
            return Objects(values.shape, Store(values.size, None, list(values.flat)), STACK)
        if cls == "LazyStackedTensorDict":
            members = [self.item(children[str(at)], depth + 1) for at in range(len(children))]
            return checks.stack_item(members, about["stack_dim"], about.get("stack_dim_name"), [0])
        entries: dict[str, Item] = {}
        for key, (value, *_) in level["non_tensors"].items():
            entries[key] = Objects((), Store(1, value, None), DATA)
        for key, leaf in leaves.items():
            if key.startswith(_VALUES):
                own = key.removeprefix(_VALUES)
                entries[own] = self._jagged(leaves, own)
            elif not key.startswith((_LENGTHS, _OFFSETS)):
                entries[key] = Dense(self._add(self._leaf(leaf, key)))
        entries |= {key: self.item(inner, depth + 1) for key, inner in children.items()}
        shape, names = about["batch_size"], about.get("names")
        return checks.level_item(shape, names, entries, self.buffers, record_name(cls))


def read_common(root: Any, memory: Array, path: str) -> Description:
    """Read the metadata that PyTorch's tensordict writes. Call this within `interpreting`."""
    reader = _Reader(memory, path)
    return Description(reader.item(root, 0), reader.buffers)
