"""Stores and file formats, one module or package a format.

The layers above reach them as `_io.store.load.load` and so on. That imports each on first use, and
keeps `import tensordict` light.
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
