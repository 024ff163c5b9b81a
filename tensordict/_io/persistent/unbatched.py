"""Unbatched arrays that stay in HDF5 or zarr."""

from typing import Any

from tensordict._core.node import Node
from tensordict._entries.base import Targets
from tensordict._entries.on_disk import UnbatchedOnDisk
from tensordict._entries.unbatched import UnbatchedTensor, unwrapped
from tensordict._entries.walks import WriteWalk
from tensordict._plan.index import whole
from tensordict._typing import Path


class UnbatchedDataset(UnbatchedOnDisk):
    """An unbatched array in a file. Reading it returns a copy, so writes are sent to the file."""

    __slots__ = ()

    def is_same_as(self, other: Any) -> bool:
        """Tell whether another entry refers to the same stored array, whatever its batch size."""
        return isinstance(other, UnbatchedDataset) and other.stored is self.stored

    def _as_value(self, holder: Node) -> UnbatchedTensor:
        return UnbatchedTensor(self.data, self._shape)

    def _value_class(self, holder: Node) -> type:
        return UnbatchedTensor

    def _exported(self, walk: Any, path: Path) -> Any:
        return UnbatchedTensor(self.data, self._shape)._exported(walk, path)

    def _has_arrays(self) -> bool:
        return True

    def _follow_views(self, views: list[dict[str, Any]], key: str) -> bool:
        return False

    def _collect_targets(self, targets: Targets) -> None:
        super()._collect_targets(targets)
        targets.has_copies = True

    def _receive(
        self, value: Any, walk: WriteWalk, holder: Node, path: Path, aligned: bool
    ) -> None:
        if walk.add or not self.is_same_as(value):
            self._receive_inside(value, walk.at_index(whole(())), path)

    def _receive_inside(self, value: Any, walk: WriteWalk, path: Path) -> None:
        holder = object.__new__(Node._plain_class)
        holder._data, holder._shape = {path[-1]: self.stored}, ()
        self.stored._receive(unwrapped(value), walk, holder, path, aligned=False)
