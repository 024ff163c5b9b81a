"""Checking the fields of a store's metadata, and reading those that describe its leaves."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensordict._entries.non_tensor import DATA, STACK
from tensordict._entries.non_tensor import META as METADATA
from tensordict._entries.parts import ragged_dims
from tensordict._errors import RESTORE, StoreError
from tensordict._io import checks
from tensordict._io.raw import DTYPE_NAME
from tensordict._io.store.columns import LOG, SHAPE, ColumnFiles, file_names, open_log
from tensordict._io.store.directory import Files
from tensordict._io.store.index import ArrayFile, ObjectsFolder, PartsFile
from tensordict._io.store.names import META, NEXT, OFFSETS, OURS, VERSION, joined, too_new
from tensordict._plan.dims import numel
from tensordict._typing import Array, Shape
from tensordict.backend._builtin import REFERENCE
from tensordict.backend._mapping import check_length

T = TypeVar("T")


class LeafReader:
    """The base class of `Reader`, with the methods that read arrays and non-tensor entries.

    Args:
        files: The store.
        tolerant: Leave out an entry that is damaged, and note the error in `problems`.
        escapes: Expect keys to be percent-encoded in file names, but accept a plain name too.
        will_map: Skip checking the files of dense arrays, because `Directory.map` will check them.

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

    def _valid(self, name: str, check: Callable[..., T], *args: Any) -> T:
        """Call a function of `checks`, and report its error as damage to the file `name`."""
        try:
            return check(*args)
        except ValueError as error:
            raise self._damaged(name, str(error)) from None

    def _shape(self, value: Any, name: str, lowest: int = 0) -> Shape:
        return self._valid(name, checks.valid_shape, value, lowest)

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
        self._valid(name, checks.check_batch, shape, batch)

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

    def _tables(self, table: ArrayFile, ours: dict[str, Any]) -> tuple[Array, Array | None]:
        """Return the shapes of a nested tensor's parts, and their offsets if those are stored."""
        name, count = table.name.removesuffix(".shape.memmap") + OFFSETS, table.shape[0]
        if not count:
            return np.zeros(table.shape, np.int64), None
        # Claim the file even if it is stale, as after another program has saved over the entry.
        size = self.files.size(self._claim(name)) if self.files.has(name) else 0
        if ours.get("indexed") and "dims" in ours and size >= 8 * (count + 1):
            data, offsets = self.files.view(table.name), self.files.view(name)
            offsets = np.frombuffer(offsets, "<i8", count + 1)
        else:
            data, offsets = self.files.read(table.name, None), None
        return np.frombuffer(data, "<i8", numel(table.shape)).reshape(table.shape), offsets

    def _parts(self, meta: str, array: ArrayFile, ours: dict[str, Any], batch: Shape) -> PartsFile:
        name = self._claim(array.name.removesuffix(".memmap") + ".shape.memmap")
        if len(array.shape) != 2 or not 0 < array.shape[1] <= checks.MAX_RANK:
            raise self._damaged(meta, f"gives a nested tensor the shape {list(array.shape)}")
        table = self._checked(ArrayFile(name, "int64", array.shape, array.backend, {}))
        sizes, offsets = self._tables(table, ours)
        shape = self._shape(ours.get("shape", [len(sizes)]), meta)
        extra = batch[1:] if "shape" not in ours else ()
        if extra and len(extra) < sizes.shape[1] and (sizes[:, : len(extra)] == extra).all():
            if numel(extra) * len(sizes) > self.files.size(array.name):
                raise self._damaged(name, "holds invalid shapes")
            # PyTorch's tensordict stores one part for each row of the first dimension. Split each
            # of those into one part for each batch element.
            shape, sizes = shape + extra, np.repeat(sizes[:, len(extra) :], numel(extra), 0)
        dims = self._shape(ours["dims"], meta, lowest=-1) if "dims" in ours else ragged_dims(sizes)
        native, file = ours.get("native", "strided"), self.files.where(name)
        nested = self._valid(name, checks.nested_item, 0, shape, dims, sizes, offsets, native, file)
        self._check_batch(name, shape, batch)
        array.shape = (numel(nested.buffer_shape),)
        return PartsFile(table, self._checked(array), nested)

    def _objects(
        self,
        folder: str,
        meta: dict[str, Any],
        ours: dict[str, Any],
        kind: str,
        batch: Shape | None,
        column: ColumnFiles | None,
    ) -> ObjectsFolder:
        name, is_column = joined(folder, META), kind == "NonTensorStack"
        given = meta.get(SHAPE, ours.get("shape"))
        shape = self._shape(given, name) if SHAPE in meta or "shape" in ours else None
        # Another program's save, or a write that was interrupted, may have left any of these.
        spare = [NEXT, *file_names(0), *file_names(1)]
        own = [file for file in spare if self.files.has(joined(folder, file))]
        is_log = is_column and ours.get("layout") == LOG and "index" in ours
        pickle = None
        if ours.get("apart"):
            own.append("%values.json")
        elif column is None and not is_log and _names_a_pickle(meta, is_column):
            own.append("pickle.pkl" if is_column else "other.pickle")
            pickle = joined(folder, own[-1])
            if self.files.has(joined(folder, "json_types.json")):
                own.append("json_types.json")
        files = [self._claim(joined(folder, file)) for file in own]
        for file in files:
            self.files.size(file)  # Raises if the file is missing.
        if is_log:
            column = open_log(self.files, folder, ours["index"], shape or ())
        if shape is not None and is_column:
            self._check_batch(name, shape, batch)
        elif batch is not None:
            shape = batch
        if kind == "MetaData":
            role = METADATA
        elif is_column or ours.get("role") == STACK:
            role = STACK
        else:
            role = DATA
        return ObjectsFolder(folder, meta, ours, is_column, shape, role, pickle, files, column)


def _names_a_pickle(meta: dict[str, Any], is_column: bool) -> bool:
    return "data" not in meta or (is_column and isinstance(meta["data"], str))
