"""Stores of zarr."""

import os
import shutil
import tempfile
import warnings
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from tensordict._errors import StoreError
from tensordict._io.optional import require
from tensordict._io.persistent.files import File, is_path
from tensordict._io.persistent.remote import current, is_unused
from tensordict._io.persistent.zarr_keys import (
    check_folder,
    delete,
    own_and_foreign,
    place_of,
)
from tensordict._io.replace import replacing_directory
from tensordict._io.store.names import folded
from tensordict._plan.dims import numel
from tensordict._system import system
from tensordict._typing import Shape

_CHUNK = 1 << 20


def _members_of(group: Any) -> list[tuple[str, Any]]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Object at .* is not recognized")  # A user's own file.
        return sorted(group.members(), key=lambda member: member[0])


class ZarrFile(File):
    """A zarr store."""

    kind = "zarr"

    def __init__(
        self, root: Any, path: str | None, writable: bool, options: dict[str, Any]
    ) -> None:
        super().__init__(root, path, writable, options)
        self._status = None
        if path is not None:
            descriptor = system.open_folder(path)  # So that no later directory gets its inode.
            self._status = os.stat(path if descriptor is None else descriptor)
            if descriptor is not None:
                weakref.finalize(self, os.close, descriptor)

    @classmethod
    def library(cls) -> Any:
        return require("zarr", "zarr")

    @staticmethod
    def _root(library: Any, source: Any, mode: str) -> Any:
        place = source if is_path(source) else current(source, mode)
        return library.open_group(place, mode=mode, use_consolidated=False)

    @classmethod
    def _new_root(cls, library: Any, source: Any, attributes: dict[str, Any]) -> Any:
        return library.create_group(place_of(source), attributes=attributes)

    @classmethod
    def is_empty(cls, source: Any) -> bool:
        cls.library()
        return is_unused(source)

    @classmethod
    def _replacing(cls, path: Any) -> Any:
        if os.path.exists(path):
            os.listdir(path)  # This raises for a file.
            check_folder(os.fspath(path))
        return replacing_directory(path)

    def check(self, write: bool = False) -> None:
        super().check(write)
        # Zarr opens a file for each read, and takes one that is missing for zeros.
        if self._status is not None and self.path is not None:
            with suppress(OSError):
                if os.path.samestat(os.stat(self.path), self._status):
                    return
            raise StoreError(f"{self} has been replaced or removed. Open it again.")

    def folded(self, name: str) -> str:
        return folded(name)

    def close(self) -> None:
        if not self.is_closed:
            self.root.store.close()
        super().close()

    def members(self, group: Any) -> list[tuple[str, Any]]:
        return _members_of(group)

    def create(
        self, group: Any, name: str, shape: Shape, dtype: Any, attributes: Any, plain: bool = False
    ) -> Any:
        options = {"compressors": None, **({} if plain else self.options)}
        lead = options.get("chunks")
        if lead is None:  # Whole rows, so that reading a few does not read them all.
            lead, width = [], 256 if dtype is str else np.dtype(dtype).itemsize
            for dim in range(len(shape)):
                rows = _CHUNK // max(numel(shape[dim + 1 :]) * width, 1)
                lead.append(min(shape[dim], rows))
        if not isinstance(lead, str):
            lead = (lead,) if isinstance(lead, int) else tuple(lead)
            options["chunks"] = tuple([max(n, 1) for n in lead[: len(shape)] + shape[len(lead) :]])
        return group.create_array(name, shape=shape, dtype=dtype, attributes=attributes, **options)

    def create_group(self, group: Any, name: str, attributes: dict[str, Any]) -> Any:
        return group.create_group(name, attributes=attributes)

    def rename(self, group: Any, old: str, new: str) -> bool:
        if self.path is not None:
            os.rename(*[os.path.join(self.path, group.path, name) for name in (old, new)])
        return self.path is not None

    def check_removable(self, group: Any, name: str) -> None:
        if self.path is not None:
            check_folder(os.path.join(self.path, group.path, name))

    def remove(self, group: Any, name: str, handles: list[Any]) -> None:
        if self.path is None or not os.access(os.path.dirname(self.path), os.W_OK):
            for handle in handles:
                handle.array = np.asarray(handle.array[...])
            place = group.store_path / name
            delete(place, own_and_foreign(place)[0])
            return
        inner = f"{group.path}/{name}".lstrip("/")
        aside = _Aside(os.path.dirname(self.path))
        shutil.move(f"{self.path}/{inner}", f"{aside.path}/item")
        for handle in handles:
            place = f"{aside.path}/item{handle.array.path.removeprefix(inner)}"
            handle.array, handle.kept = self.library().open_array(place, mode="r+"), aside

    def selector(self, array: Any) -> Any:
        return getattr(array, "oindex", array)


class _Aside:
    """A directory for arrays that have left their store, which lasts while they are in use."""

    def __init__(self, parent: str) -> None:
        self.path = tempfile.mkdtemp(".tmp", ".tensordict-removed-", parent)
        weakref.finalize(self, self._clear, self.path, os.getpid())

    @staticmethod
    def _clear(path: str, owner: int) -> None:
        if os.getpid() == owner:
            shutil.rmtree(path, ignore_errors=True)
