"""Batch size, dimension names and locking."""

from collections.abc import Callable, Iterable
from types import EllipsisType, TracebackType
from typing import Any, Self

from tensordict._core.lazy import element_count
from tensordict._core.node import Node
from tensordict._core.resize import auto_resize, resize
from tensordict._errors import ShapeError
from tensordict._ops.blocks import WriteBack
from tensordict._plan.dims import resized, to_dim, to_names, to_shape
from tensordict.backend._arrays import Size
from tensordict.backend._registry import BY_TYPE


class BatchOps(Node):
    """The description of the batch, and the lock on the structure."""

    _exits: tuple[Callable[[Any], object], ...] = ()

    @property
    def batch_size(self) -> Size:
        """The leading dimensions that all entries share.

        It is a `torch.Size` if the container holds torch tensors, and otherwise a tuple with
        `numel()`. It can be set to any shape that the entries start with.
        """
        first = BY_TYPE.get(type(self._first_model()))
        if first is not None and first.size_type is not Size:  # The other arrays have no say.
            return first.size_type(self._shape)  # type: ignore[return-value]
        for backend in self._backends() or [self._home()]:
            if backend.size_type is not Size:
                return backend.size_type(self._shape)  # type: ignore[return-value]
        return Size(self._shape)

    @batch_size.setter
    def batch_size(self, value: Iterable[int] | int) -> None:
        resize(self, to_shape(value))

    @property
    def shape(self) -> Size:
        """The same as `batch_size`."""
        return self.batch_size

    @property
    def batch_dims(self) -> int:
        """The number of batch dimensions."""
        return len(self._shape)

    ndim = batch_dims

    def dim(self) -> int:
        """Return the number of batch dimensions."""
        return len(self._shape)

    ndimension = dim

    def size(self, dim: int | None = None) -> Any:
        """Return the batch size, or the size of one batch dimension."""
        return self.batch_size if dim is None else self._shape[to_dim(dim, self._shape)]

    def numel(self) -> int:
        """Return the number of elements in the batch."""
        return element_count(self)

    def __len__(self) -> int:
        return self._shape[0] if self._shape else 0

    def __bool__(self) -> bool:
        raise RuntimeError(
            "A container has no truth value. Use all(), any(), is_empty() or `is not None`."
        )

    def auto_batch_size_(
        self, batch_dims: int | None = None, keep_compliant_size: bool = False
    ) -> Self:
        """Set the batch size, here and in nested containers, to the longest that fits.

        Args:
            batch_dims: The most dimensions to take.
            keep_compliant_size: Leave alone the nested containers that already have
                `batch_dims` dimensions or more.

        Example:
            >>> td = TensorDict(a=np.zeros((3, 4)), b=np.zeros((3, 5)))
            >>> td.auto_batch_size_().batch_size
            (3,)
        """
        if batch_dims is not None and batch_dims < 0:
            raise ShapeError(f"batch_dims cannot be negative, got {batch_dims}.")
        auto_resize(self, batch_dims, keep_compliant_size)
        return self

    @property
    def names(self) -> list[str | None]:
        """The name of each batch dimension, or None. Nested containers share them."""
        return list(resized(self._names, len(self._shape)))

    @names.setter
    def names(self, value: Iterable[str | None] | None) -> None:
        self._rename(to_names(value, self._shape))

    def rename_(self, *names: str | None, **rename_map: str | None) -> Self:
        """Name the batch dimensions in order or as `old="new"`. A lone None drops all names."""
        if (names and rename_map) or (self._shape and not names and not rename_map):
            raise ValueError("Give the new names either in order, or as old='new' keywords.")
        unknown = [name for name in rename_map if name not in self.names]
        if unknown:
            raise ValueError(f"No dimension is named {unknown[0]!r}. The names are {self.names}.")
        if rename_map:
            self.names = [name and rename_map.get(name, name) for name in self.names]
        else:
            self.names = None if names == (None,) else names
        return self

    def rename(self, *names: str | None, **rename_map: str | None) -> Self:
        """Return a shallow copy with other dimension names. See `rename_`."""
        return self._shallow().rename_(*names, **rename_map)

    def refine_names(self, *names: str | EllipsisType | None) -> Self:
        """Name unnamed dimensions, in place. An ellipsis stands for those that stay as they are."""
        current = self.names
        wanted: list[Any] = list(names)
        if Ellipsis in wanted:
            at = wanted.index(Ellipsis)
            wanted[at : at + 1] = current[at : at + max(len(current) - len(wanted) + 1, 0)]
        if any(old is not None and old != new for old, new in zip(current, wanted)):
            raise ShapeError(f"Cannot refine the names {current} to {wanted}. Use rename_.")
        self.names = wanted
        return self

    @property
    def is_locked(self) -> bool:
        """Whether entries cannot be added, removed or replaced. They can still be written."""
        return self._locked

    @is_locked.setter
    def is_locked(self, value: bool) -> None:
        if value:
            self._lock()
        else:
            self._unlock()

    def lock_(self) -> Self:
        """Lock this container and the nested ones. In a `with` statement, for the block only.

        Example:
            >>> td = TensorDict(a=np.zeros(3), batch_size=[3])
            >>> with td.lock_():
            ...     td.is_locked
            True
            >>> td.is_locked
            False
        """
        self._on_exit = Node._lock if self._locked else Node._unlock
        return self._lock()

    def unlock_(self) -> Self:
        """Unlock this container and the nested ones. In a `with` statement, for the block only."""
        restore = Node._lock if self._locked else Node._unlock
        self._unlock()
        self._on_exit = restore
        return self

    def __enter__(self) -> Self:
        if self._on_exit is None:
            raise RuntimeError(
                "This container has nothing to undo after a `with` block. "
                "Use the result of lock_(), to_module(), to() or a reversible shape method."
            )
        self._exits, self._on_exit = (*self._exits, self._on_exit), None
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        undo, self._exits = self._exits[-1], self._exits[:-1]
        if kind is None or not isinstance(undo, WriteBack):
            undo(self)
