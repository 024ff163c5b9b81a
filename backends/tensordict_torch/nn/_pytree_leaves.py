"""Hiding containers from torch's pytrees for a while."""

from typing import Any

from tensordict import TensorDictBase
from tensordict_torch._private import SUPPORTED_NODES


class containers_as_leaves:
    """A block in which torch's pytree functions do not look inside containers, in any thread."""

    def __init__(self) -> None:
        self._hidden: dict[Any, Any] = {}

    def set(self) -> None:
        """Treat containers as leaves until `unset` is called."""
        for kind in list(SUPPORTED_NODES):
            if isinstance(kind, type) and issubclass(kind, TensorDictBase):
                self._hidden[kind] = SUPPORTED_NODES.pop(kind)

    def unset(self) -> None:
        """Undo `set`."""
        SUPPORTED_NODES.update(self._hidden)
        self._hidden = {}

    def __enter__(self) -> None:
        self.set()

    def __exit__(self, *error: object) -> None:
        self.unset()
