"""Non-tensor values that live outside the process."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensordict._entries.non_tensor import NonTensor, Store
from tensordict._entries.values import LazyItems, same
from tensordict._errors import EntryError
from tensordict._plan.index import Index
from tensordict.backend._mapping import MemoryMap


class SharedStore(Store):
    """A store whose every read and write goes to a file. Subclasses say how."""

    __slots__ = ()

    is_shared = True

    def current(self) -> Store:
        """Return the objects as they are now, in a plain store that nobody may change."""
        raise NotImplementedError

    def snapshot(self) -> Store:
        return self.current()

    def check(self, new: Store, value: NonTensor) -> None:
        """Raise if `new`, which has just had `value` written into it, cannot be published."""
        raise NotImplementedError

    def publish(self, new: Store) -> None:
        """Replace the objects, while `locked`."""
        raise NotImplementedError

    def for_process(self, entry: NonTensor, by_path: bool) -> NonTensor | None:
        """Return what another process gets for a view of this store, or None for a plain copy.

        With `by_path`, that process can be given only what has a name in the file system.
        """
        return None

    def is_sent_unread(self) -> bool:
        """Tell whether `for_process` gives a handle, whose size does not depend on the rows."""
        return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out."""
        yield

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.current().size

    @property
    def value(self) -> Any:
        return self.snapshot().value

    @property
    def items(self) -> list[Any] | LazyItems | None:  # type: ignore[override]
        return self.current().items

    def _changed(self, entry: NonTensor, index: Index, value: NonTensor) -> Store | None:
        """Return the objects after a write, or None if it changes nothing."""
        old = self.current()
        before = NonTensor(old, entry._layout, entry.role)._planned(index)
        if before._holds(value) or same(before.flat(), value.flat()):
            return None
        new = Store(old.size, old.value, None if old.items is None else list(old.items))
        NonTensor(new, entry._layout, entry.role)._write(index, value)
        return new

    def check_write(self, entry: NonTensor, index: Index, value: NonTensor) -> None:
        """Raise if `write` would fail."""
        new = self._changed(entry, index, value)
        if new is not None:
            self.check(new, value)

    def check_same_store(self, mappings: list[MemoryMap]) -> None:
        """Raise if a write into this store and one into `mappings` would reach different stores."""

    def write(self, entry: NonTensor, index: Index, value: NonTensor) -> None:
        """Write through `entry`, which is a view of this store."""
        with self.locked():
            new = self._changed(entry, index, value)
            if new is not None:
                self.publish(new)


class FixedStore(SharedStore):
    """The objects of a single file, whose arrays can be written in place and they cannot."""

    __slots__ = ("_content",)

    def __init__(self, content: Store) -> None:
        self._content = content

    def __reduce__(self) -> tuple[Any, ...]:
        return FixedStore, (self._content,)

    def current(self) -> Store:
        return self._content

    def for_process(self, entry: NonTensor, by_path: bool) -> NonTensor:
        own = entry._apart()
        return NonTensor(FixedStore(own._store), own._layout, own.role)

    def check(self, new: Store, value: NonTensor) -> None:
        raise EntryError(
            "Non-tensor data cannot change inside a single file. Save the container again, or "
            "save it as a store (a directory), whose non-tensor data is writable."
        )
