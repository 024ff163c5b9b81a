"""The implementation of `File` for HDF5, with h5py."""

import json
from typing import Any

from tensordict._io.optional import require
from tensordict._io.persistent.files import File, Options
from tensordict._typing import Path, Shape

_MAX_LINKS = 16  # HDF5's own limit for a chain of soft links.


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
        found = [(name, self._member(group, name)) for name in group]
        return [pair for pair in found if not isinstance(pair[1], self.library().Datatype)]

    def _member(self, group: Any, name: str) -> Any:
        fault = self._fault_of_link(group, name)
        if fault is not None:
            return fault
        item = group[name]
        if isinstance(item, self.library().Dataset):
            if item.external:
                return "keeps its data in another file, which is not opened. Read it with h5py."
            if item.shape is None:
                return "has an empty dataspace, and so no values. Exclude it."
        return item

    def _fault_of_link(self, group: Any, name: str) -> str | None:
        """Return why a link cannot be followed, or None if it can.

        The link is resolved one step at a time, because HDF5 itself would open any external file on
        the way.
        """
        h5py, steps, followed = self.library(), [name], 0
        while steps:
            step = steps.pop(0)
            link = group.get(step, getlink=True) if isinstance(group, h5py.Group) else None
            if isinstance(link, h5py.ExternalLink):
                return f"is a link into {link.filename!r}, which is not opened. Open that file."
            if link is None or followed > _MAX_LINKS:
                return "is a link that leads nowhere. Exclude it."
            if isinstance(link, h5py.SoftLink):
                group = group.file if link.path.startswith("/") else group
                steps[:0] = [part for part in link.path.split("/") if part not in ("", ".")]
                followed += 1
            elif steps:
                group = group[step]
        return None

    def attribute(self, item: Any, name: str) -> Any:
        return json.loads(item.attrs.get(name, "{}"))

    @staticmethod
    def annotate(item: Any, attributes: dict[str, Any]) -> None:
        for name, value in attributes.items():
            item.attrs[name] = json.dumps(value) if isinstance(value, dict) else value

    def create(
        self, group: Any, name: str, shape: Shape, dtype: Any, attributes: Any, options: Options
    ) -> Any:
        if options is None:
            h5py = self.library()
            dtype = h5py.string_dtype() if dtype is str else h5py.opaque_dtype(dtype)
        # HDF5 cannot chunk, and so cannot compress, a scalar or an empty array.
        if options is None or not shape or 0 in shape:
            options = {}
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
        del group[name]  # The handles still work: HDF5 keeps a dataset while it is open.

    def selector(self, array: Any, fields: Path = ()) -> Any:
        return array.fields(list(fields)) if fields else array
