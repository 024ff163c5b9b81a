"""Containers that live in an HDF5 file or a zarr store."""

from typing import TYPE_CHECKING

from tensordict._lazy_modules import on_first_use

if TYPE_CHECKING:
    from tensordict._io.persistent import access, opening, sizing
else:
    __getattr__ = on_first_use(__name__)

__all__ = ["access", "opening", "sizing"]
