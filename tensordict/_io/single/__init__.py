"""Formats that keep a container in one file, which is mapped."""

from typing import TYPE_CHECKING

from tensordict._lazy_modules import on_first_use

if TYPE_CHECKING:
    from tensordict._io.single import block, consolidated, safetensors
else:
    __getattr__ = on_first_use(__name__)

__all__ = ["block", "consolidated", "safetensors"]
