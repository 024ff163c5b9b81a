"""Reading and checking a store's metadata, which may be damaged or hostile."""

import re
from typing import Any

from tensordict._errors import StoreError
from tensordict._io import checks, serialize
from tensordict._io.store.columns import START, ColumnFiles, open_json
from tensordict._io.store.directory import parsed
from tensordict._io.store.index import LevelFolder, Listed, ObjectsFolder, StackFolder
from tensordict._io.store.leaves import LeafReader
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
from tensordict._typing import Path, Shape

_CLASS = re.compile(r"<class '(.*)'>", re.DOTALL)


class Reader(LeafReader):
    """One pass over a store's metadata. See `LeafReader` for the arguments."""

    def item(
        self, folder: str = "", batch: Shape | None = None, depth: int = 0, only: Path = ()
    ) -> LevelFolder | StackFolder | ObjectsFolder:
        """Read a directory's metadata. `batch` is the parent's batch size, if it is known.

        With `only`, read just the entry at that key path.
        """
        name = joined(folder, META)
        if depth > MAX_DEPTH or folder.count("/") > 3 * MAX_DEPTH:
            raise StoreError(
                f"{self.files.where(name)} is nested more than {MAX_DEPTH} levels deep, which is "
                "the limit for a store."
            )
        if folder:  # The root's meta.json is claimed later, since it may be an unrelated file.
            self._claim(name)
        meta, column = self._metadata(folder)
        found = _CLASS.fullmatch(meta["_type"]) if isinstance(meta.get("_type"), str) else None
        if found is None:
            raise self._damaged(name, "has no valid _type, so it does not describe a container")
        self._check_version(meta.get("_format_version"), FORMAT, name)
        ours = self._ours(meta, name) or self._ours(meta.get("_metadata"), name)
        self.names[name] = None
        given = meta.get("_class")
        module, _, kind = found[1].partition("[")[0].rpartition(".")
        if isinstance(given, str) and given.startswith("tensordict:"):
            module, _, kind = given.partition(":")
        is_builtin = module.partition(".")[0] == "tensordict"
        if is_builtin and kind in ("NonTensorData", "MetaData", "NonTensorStack"):
            return self._objects(folder, meta, ours, kind, batch, column)
        item: LevelFolder | StackFolder
        if is_builtin and kind == "LazyStackedTensorDict":
            item = self._stack(folder, meta, ours, depth)
        elif is_builtin or isinstance(meta.get("shape"), list):
            item = self._level(folder, meta, ours, depth, only)
        else:
            item = self._record(folder, meta, found[1], depth, only)
        self._check_batch(name, item.shape, batch)
        return item

    def _metadata(self, folder: str) -> tuple[dict[str, Any], ColumnFiles | None]:
        """Return a directory's metadata. The values of an indexed long column stay unread."""
        name = joined(folder, META)
        if self.files.size(name) <= serialize.SHORT_TEXT or not self.files.starts_with(name, START):
            return parsed(self.files, name), None
        return open_json(self.files, folder) or (parsed(self.files, name, None), None)

    def _container(self, folder: str, depth: int, only: Path) -> LevelFolder | StackFolder:
        item = self.item(folder, None, depth, only)
        if isinstance(item, ObjectsFolder):
            raise self._damaged(joined(folder, META), "should describe a container")
        return item

    def _record(
        self, folder: str, meta: dict[str, Any], cls: str, depth: int, only: Path
    ) -> LevelFolder | StackFolder:
        content = self._container(joined(folder, CONTENT), depth, only)
        pending = [content]
        for item in pending:
            if isinstance(item, StackFolder):
                pending += item.members
            else:
                item.record = cls
                item.fields = {key: value for key, value in meta.items() if key[:1] != "_"}
        return content

    def _stack(
        self, folder: str, meta: dict[str, Any], ours: dict[str, Any], depth: int
    ) -> StackFolder:
        name, count = joined(folder, META), ours.get("count")
        dim, dim_name = meta.get("stack_dim"), meta.get("stack_dim_name")
        if count is None:
            count = self.files.count(folder)
        if type(count) is not int or type(dim) is not int or not isinstance(dim_name, str | None):
            raise self._damaged(name, "does not describe a lazy stack")
        if count <= 0:
            shape = self._valid(name, checks.empty_stack_shape, ours.get("shape", [0]), dim)
            return StackFolder(folder, shape, dim, dim_name, [])
        members = []
        for place in range(count):
            member = self._attempt(self._container, joined(folder, str(place)), depth + 1, ())
            if member is not None:
                members.append(member)
            elif len(self.problems) > 10_000:
                break
        shapes = [member.shape for member in members] or [(0,) * min(dim, checks.MAX_RANK)]
        shape = self._valid(name, checks.stack_shape, shapes, dim, count)
        return StackFolder(folder, shape, dim, dim_name, members)

    def _level(
        self, folder: str, meta: dict[str, Any], ours: dict[str, Any], depth: int, only: Path
    ) -> LevelFolder:
        name = joined(folder, META)
        shape = self._shape(meta.get("shape", []), name)
        names = meta.get("_names") if isinstance(meta.get("_names"), list) else ours.get("names")
        names = self._valid(name, checks.valid_names, names, shape)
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
        return LevelFolder(folder, meta, shape, names, entries, record)

    def _entry(
        self, folder: str, key: str, about: Any, batch: Shape, depth: int, only: Path
    ) -> Listed:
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
