"""Files of h5py."""

import json
from typing import Any

from tensordict._errors import StoreError
from tensordict._io.optional import require
from tensordict._io.persistent.files import File
from tensordict._typing import Shape


class H5File(File):
    """An HDF5 file."""

    kind = "h5"

    @classmethod
    def library(cls) -> Any:
        return require("h5py", "hdf5")

    @staticmethod
    def _root(library: Any, source: Any, mode: str) -> Any:
        return library.File(source, mode)

    def close(self) -> None:
        if not self.is_closed and self.root:
            self.root.file.close()
        super().close()

    def flush(self) -> None:
        self.root.file.flush()

    def members(self, group: Any) -> list[tuple[str, Any]]:
        h5py, found = self.library(), []
        for name in group:
            is_outside = isinstance(group.get(name, getlink=True), h5py.ExternalLink)
            item = None if is_outside else group[name]
            if item is None or (isinstance(item, h5py.Dataset) and item.external):
                raise StoreError(
                    f"{group.name.rstrip('/')}/{name} in {self} leads to another file. Open that "
                    "one, or pass a group without such links to PersistentTensorDict."
                )
            if not isinstance(item, h5py.Datatype):
                found.append((name, item))
        return found

    def attribute(self, item: Any, name: str) -> Any:
        return json.loads(item.attrs.get(name, "{}"))

    @staticmethod
    def annotate(item: Any, attributes: dict[str, Any]) -> None:
        for name, value in attributes.items():
            item.attrs[name] = json.dumps(value) if isinstance(value, dict) else value

    def create(
        self, group: Any, name: str, shape: Shape, dtype: Any, attributes: Any, plain: bool = False
    ) -> Any:
        # HDF5 cannot cut a scalar or an empty array into chunks.
        options = {} if plain or not shape or 0 in shape else self.options
        if plain:
            h5py = self.library()
            dtype = h5py.string_dtype() if dtype is str else h5py.opaque_dtype(dtype)
        array = group.create_dataset(name, shape, dtype, **options)
        self.annotate(array, attributes)
        return array

    def create_group(self, group: Any, name: str, attributes: dict[str, Any]) -> Any:
        inner = group.create_group(name)
        self.annotate(inner, attributes)
        return inner

    def rename(self, group: Any, old: str, new: str) -> bool:
        group.move(old, new)
        return True

    def remove(self, group: Any, name: str, handles: list[Any]) -> None:
        del group[name]  # HDF5 keeps a dataset for as long as it is open.
