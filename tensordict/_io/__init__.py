"""Stores and file formats, with one module or package for each format.

Higher layers access them as attributes, as in `_io.store.load.load`. Each module is then imported
on first use, which keeps `import tensordict` light.
"""

from typing import TYPE_CHECKING

from tensordict._lazy_modules import on_first_use

if TYPE_CHECKING:
    from tensordict._io import (
        location,
        persistent,
        raw,
        sharing,
        single,
        store,
        tables,
        target,
        urls,
    )
else:
    __getattr__ = on_first_use(__name__)

__all__ = [
    "location",
    "persistent",
    "raw",
    "sharing",
    "single",
    "store",
    "tables",
    "target",
    "urls",
]
