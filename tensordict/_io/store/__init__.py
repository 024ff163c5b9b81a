"""The memmap format: a directory of raw arrays and JSON, or a zip archive of one."""

from typing import TYPE_CHECKING

from tensordict._lazy_modules import on_first_use

if TYPE_CHECKING:
    from tensordict._io.store import (
        append,
        archive,
        convert,
        directory,
        extend,
        kept,
        load,
        names,
        remote,
        save,
    )
else:
    __getattr__ = on_first_use(__name__)

__all__ = [
    "append",
    "archive",
    "convert",
    "directory",
    "extend",
    "kept",
    "load",
    "names",
    "remote",
    "save",
]
