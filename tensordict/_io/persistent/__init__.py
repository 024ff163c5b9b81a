"""Containers whose data stays in an HDF5 file or a zarr store.

`access` has the entry points. `read` turns a file into a schema, `groups` turns the schema into
live entries, and `write` stores a schema. `files.File` hides the differences between h5py and zarr.
In this package, "the library" is h5py or zarr, and an "item" is one array or group in the file, or
the part of the schema that describes it.
"""

from typing import TYPE_CHECKING

from tensordict._lazy_modules import on_first_use

if TYPE_CHECKING:
    from tensordict._io.persistent import access, opening, sizing
else:
    __getattr__ = on_first_use(__name__)

__all__ = ["access", "opening", "sizing"]
