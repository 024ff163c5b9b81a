"""Checking the fields of a store's metadata, and reading those that describe its leaves."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensordict._entries.non_tensor import DATA, STACK
from tensordict._entries.non_tensor import META as METADATA
from tensordict._entries.parts import ragged_dims
from tensordict._errors import StoreError
from tensordict._io.raw import DTYPE_NAME
from tensordict._io.store.directory import RESTORE, Files
from tensordict._io.store.index import ArrayFile, Objects, PartsFile
from tensordict._io.store.names import (
    META,
    OURS,
    VERSION,
    joined,
    too_new,
)
from tensordict._plan.dims import numel
from tensordict._typing import Shape
from tensordict.backend._builtin import REFERENCE
from tensordict.backend._mapping import check_length

T = TypeVar("T")

MAX_RANK = 64
_MAX_ELEMENTS = 2**57


class LeafReader:
    """The part of a `Reader` that needs no container.

    Args:
        files: The store.
        tolerant: Leave out an entry that is damaged, and note the error in `problems`.
        escapes: Expect the file names of keys to be escaped, unless only the plain one exists.
        will_map: Leave it to `Directory.map` to check the files of plain arrays.

    Attributes:
        names: Every file that the metadata has named so far.
    """

    def __init__(
        self, files: Files, tolerant: bool = False, escapes: bool = True, will_map: bool = False
    ) -> None:
        self.will_map = will_map
        self.files = files
        self.tolerant = tolerant
        self.escapes = escapes
        self.names: dict[str, None] = {}
        self.problems: list[StoreError] = []

    def _damaged(self, name: str, what: str) -> StoreError:
        return StoreError(f"{self.files.where(name)} {what}. {RESTORE}")

    def _claim(self, name: str) -> str:
        if name in self.names:
            raise self._damaged(name, "is named by two entries")
        self.names[name] = None
        return name

    def _attempt(self, read: Callable[..., T], *args: Any) -> T | None:
        try:
            return read(*args)
        except StoreError as error:
            if not self.tolerant:
                raise
            self.problems.append(error)
            return None

    def _shape(self, value: Any, name: str, lowest: int = 0) -> Shape:
        if isinstance(value, list) and len(value) <= MAX_RANK:
            count = 1
            for size in value:
                if type(size) is not int or size < lowest:
                    break
                count *= size if size > 0 else 1
            else:
                if count < _MAX_ELEMENTS:
                    return tuple(value)
        raise self._damaged(name, f"has the invalid shape {str(value)[:80]}")

    def _ours(self, holder: Any, name: str) -> dict[str, Any]:
        ours = holder.get(OURS, {}) if isinstance(holder, dict) else {}
        if not isinstance(ours, dict):
            raise self._damaged(name, f"has an invalid {OURS} field")
        if "version" in ours:
            self._check_version(ours["version"], VERSION, name)
        return ours

    def _check_version(self, found: Any, known: int, name: str) -> None:
        if found is not None and not isinstance(found, dict) and found not in range(known + 1):
            raise too_new(self.files.where(name), found, known)

    def _check_batch(self, name: str, shape: Shape, batch: Shape | None) -> None:
        if batch is not None and shape[: len(batch)] != batch:
            what = f"has shape {list(shape)}, which contradicts the batch size {list(batch)}"
            raise self._damaged(name, what)

    def _array(
        self, name: str, stem: str, key: str, about: Any, ours: dict[str, Any], batch: Shape
    ) -> ArrayFile | PartsFile:
        file = self._claim(f"{stem}.memmap")
        dtype = str(about.get("dtype")).removeprefix("torch.")
        backend = ours.get("backend", REFERENCE)
        if not DTYPE_NAME.fullmatch(dtype) or not isinstance(backend, str):
            raise self._damaged(name, f"gives {key!r} the unknown dtype {dtype[:40]!r}")
        shape = self._shape(about.get("shape"), name)
        array = ArrayFile(file, dtype, shape, backend, about)
        array.is_unbatched = ours.get("unbatched") is True
        if about.get("is_nested"):
            return self._parts(name, array, ours, batch)
        self._check_batch(file, shape, None if array.is_unbatched else batch)
        return array if self.will_map and 0 not in shape else self._checked(array)

    def _checked(self, array: ArrayFile) -> ArrayFile:
        if not array.nbytes:
            del self.names[array.name]
        else:
            check_length(self.files.where(array.name), self.files.size(array.name), array.nbytes)
        return array

    def _parts(self, meta: str, array: ArrayFile, ours: dict[str, Any], batch: Shape) -> PartsFile:
        name = self._claim(array.name.removesuffix(".memmap") + ".shape.memmap")
        if len(array.shape) != 2 or not 0 < array.shape[1] <= MAX_RANK:
            raise self._damaged(meta, f"gives a nested tensor the shape {list(array.shape)}")
        table = self._checked(ArrayFile(name, "int64", array.shape, array.backend, {}))
        data = self.files.read(name, None) if table.nbytes else b""
        sizes = np.frombuffer(data, "<i8", numel(table.shape)).reshape(table.shape).copy()
        if (sizes < 0).any() or np.prod(sizes.clip(1), 1, float).sum() > _MAX_ELEMENTS:
            raise self._damaged(name, "holds invalid shapes")
        shape = self._shape(ours.get("shape", [len(sizes)]), meta)
        extra = batch[1:] if "shape" not in ours else ()
        if extra and len(extra) < sizes.shape[1] and (sizes[:, : len(extra)] == extra).all():
            if numel(extra) * len(sizes) > self.files.size(array.name):
                raise self._damaged(name, "holds invalid shapes")
            # Each row is one component there, and has a part for each batch element here.
            shape, sizes = shape + extra, np.repeat(sizes[:, len(extra) :], numel(extra), 0)
        dims = self._shape(ours.get("dims", list(ragged_dims(sizes))), meta, lowest=-1)
        fits = len(dims) == sizes.shape[1] and -1 in dims and numel(shape) == len(sizes)
        if not fits or not shape or not ((sizes == dims) | (np.array(dims) < 0)).all():
            raise self._damaged(name, "does not match its metadata")
        self._check_batch(name, shape, batch)
        array.shape = (int(sizes.prod(1).sum()),)
        native = ours.get("native", "strided")
        native = native if native in ("strided", "jagged") else None
        return PartsFile(table, self._checked(array), sizes, shape, dims, native)

    def _objects(
        self,
        folder: str,
        meta: dict[str, Any],
        ours: dict[str, Any],
        kind: str,
        batch: Shape | None,
    ) -> Objects:
        name, is_column = joined(folder, META), kind == "NonTensorStack"
        pickle = None
        if ours.get("apart"):
            self.files.size(self._claim(joined(folder, "%values.json")))
        elif (is_column and isinstance(meta.get("data"), str)) or "data" not in meta:
            pickle = self._claim(joined(folder, "pickle.pkl" if is_column else "other.pickle"))
            self.files.size(pickle)
            if self.files.has(joined(folder, "json_types.json")):
                self._claim(joined(folder, "json_types.json"))
        shape = self._shape(ours["shape"], name) if "shape" in ours else None
        if shape is not None and is_column:
            self._check_batch(name, shape, batch)
        elif batch is not None:
            shape = batch
        role = STACK if is_column or ours.get("role") == STACK else DATA
        role = METADATA if kind == "MetaData" else role
        return Objects(folder, meta, ours, is_column, shape, role, pickle)
