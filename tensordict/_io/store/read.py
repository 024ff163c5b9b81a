"""Reading and checking a store's metadata, which may be damaged or hostile."""

import re
from typing import Any

from tensordict._errors import StoreError
from tensordict._io.store.directory import parsed
from tensordict._io.store.index import Item, Level, Objects, Stack
from tensordict._io.store.leaves import MAX_RANK, LeafReader
from tensordict._io.store.names import (
    CONTENT,
    FORMAT,
    META,
    OURS,
    escaped,
    is_component,
    joined,
)
from tensordict._keys import MAX_DEPTH
from tensordict._plan.dims import common_sizes, compact
from tensordict._typing import Path, Shape

_CLASS = re.compile(r"<class '(.*)'>", re.DOTALL)


class Reader(LeafReader):
    """One pass over a store's metadata. See `LeafReader` for the arguments."""

    def item(
        self, folder: str = "", batch: Shape | None = None, depth: int = 0, only: Path = ()
    ) -> Level | Stack | Objects:
        """Read a directory whose parent has the batch size `batch`, or just one path in it."""
        name = joined(folder, META)
        if depth > MAX_DEPTH or folder.count("/") > 3 * MAX_DEPTH:
            raise StoreError(f"{self.files.where(name)} lies more than {MAX_DEPTH} levels deep.")
        if folder:  # The root's may be some other program's file.
            self._claim(name)
        meta = parsed(self.files, name)
        found = _CLASS.fullmatch(meta["_type"]) if isinstance(meta.get("_type"), str) else None
        if found is None:
            raise self._damaged(name, "has no _type, so it does not describe a container")
        self._check_version(meta.get("_format_version"), FORMAT, name)
        ours = self._ours(meta, name) or self._ours(meta.get("_metadata"), name)
        self.names[name] = None
        given = meta.get("_class")
        module, _, kind = found[1].partition("[")[0].rpartition(".")
        if isinstance(given, str) and given.startswith("tensordict:"):
            module, _, kind = given.partition(":")
        is_builtin = module.partition(".")[0] == "tensordict"
        if is_builtin and kind in ("NonTensorData", "MetaData", "NonTensorStack"):
            return self._objects(folder, meta, ours, kind, batch)
        item: Level | Stack
        if is_builtin and kind == "LazyStackedTensorDict":
            item = self._stack(folder, meta, ours, depth)
        elif is_builtin or isinstance(meta.get("shape"), list):
            item = self._level(folder, meta, ours, depth, only)
        else:
            item = self._record(folder, meta, found[1], depth, only)
        self._check_batch(name, item.shape, batch)
        return item

    def _container(self, folder: str, depth: int, only: Path) -> Level | Stack:
        item = self.item(folder, None, depth, only)
        if isinstance(item, Objects):
            raise self._damaged(joined(folder, META), "should describe a container")
        return item

    def _record(
        self, folder: str, meta: dict[str, Any], cls: str, depth: int, only: Path
    ) -> Level | Stack:
        content = self._container(joined(folder, CONTENT), depth, only)
        pending = [content]
        for item in pending:
            if isinstance(item, Stack):
                pending += item.members
            else:
                item.record = cls
                item.fields = {key: value for key, value in meta.items() if key[:1] != "_"}
        return content

    def _stack(self, folder: str, meta: dict[str, Any], ours: dict[str, Any], depth: int) -> Stack:
        name, count = joined(folder, META), ours.get("count")
        dim, dim_name = meta.get("stack_dim"), meta.get("stack_dim_name")
        if count is None:
            count = self.files.count(folder)
        if type(count) is not int or type(dim) is not int or not isinstance(dim_name, str | None):
            raise self._damaged(name, "does not describe a lazy stack")
        if count <= 0:
            shape = self._shape(ours.get("shape", [0]), name)
            if shape[dim : dim + 1] != (0,) or dim < 0:
                raise self._damaged(name, "describes a lazy stack without members")
            return Stack(folder, shape, dim, dim_name, [])
        members = []
        for place in range(count):
            member = self._attempt(self._container, joined(folder, str(place)), depth + 1, ())
            if member is not None:
                members.append(member)
            elif len(self.problems) > 10_000:
                break
        shapes = [member.shape for member in members] or [(0,) * min(dim, MAX_RANK)]
        first = shapes[0]
        if not 0 <= dim <= len(first) or any(
            len(shape) != len(first) or shape[:dim] != first[:dim] for shape in shapes
        ):
            raise self._damaged(name, "has members whose batch sizes do not stack")
        shape = common_sizes(shapes)
        return Stack(folder, (*shape[:dim], count, *shape[dim:]), dim, dim_name, members)

    def _level(
        self, folder: str, meta: dict[str, Any], ours: dict[str, Any], depth: int, only: Path
    ) -> Level:
        name = joined(folder, META)
        shape = self._shape(meta.get("shape", []), name)
        names = meta.get("_names") if isinstance(meta.get("_names"), list) else ours.get("names")
        if names is not None:
            named = [n for n in names if n is not None] if isinstance(names, list) else [0]
            is_valid = all(isinstance(n, str) for n in named) and len(set(named)) == len(named)
            if not is_valid or len(names) != len(shape):
                raise self._damaged(name, "has names that do not fit its batch size")
        found = {
            key: value
            for key, value in meta.items()
            if key != OURS and isinstance(value, dict) and ("type" in value or "dtype" in value)
        }
        more, order = ours.get("entries", {}), ours.get("order", [])
        if not isinstance(more, dict) or not isinstance(order, list):
            raise self._damaged(name, f"has an invalid {OURS} field")
        found.update(more)
        ordered = [key for key in order if isinstance(key, str) and key in found]
        entries = {}
        for key in dict.fromkeys([*ordered, *found]):
            if not only or key == only[0]:
                item = self._attempt(self._entry, folder, key, found[key], shape, depth, only[1:])
                if item is not None:
                    entries[key] = item
        record = ours.get("record") if isinstance(ours.get("record"), str) else None
        return Level(folder, meta, shape, names and compact(names), entries, record)

    def _entry(
        self, folder: str, key: str, about: Any, batch: Shape, depth: int, only: Path
    ) -> Item:
        name = joined(folder, META)
        if not isinstance(about, dict):
            raise self._damaged(name, f"does not describe its entry {key!r}")
        ours = self._ours(about, name)
        stem = ours.get("file", escaped(key) if self.escapes or not is_component(key) else key)
        if stem != key and "file" not in ours and is_component(key):
            suffix = f"/{META}" if "type" in about else ".memmap"
            here = joined(folder, stem) + suffix
            if not self.files.has(here) and self.files.has(joined(folder, key) + suffix):
                stem = key  # Stores from before names were escaped.
        if not is_component(stem):
            raise self._damaged(name, f"gives {key!r} a file name that leads out of the store")
        stem = joined(folder, stem)
        if "type" in about:
            return self.item(stem, batch, depth + 1, only)
        return self._array(name, stem, key, about, ours, batch)
