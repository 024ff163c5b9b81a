"""`record._tensordict` and `Record._from_tensordict`, which clients use.

In PyTorch's tensordict a record wraps a container, which clients access as `record._tensordict`.
Here a record is a container itself. So these functions return a "twin": a second object of the
other class that shares the same `__dict__`. A change to either object is a change to both.
"""

import weakref
from collections.abc import Mapping
from typing import Any

from tensordict._containers.dense import TensorDict
from tensordict._containers.lazy import LazyStackedTensorDict
from tensordict._core.node import Node
from tensordict._errors import FieldError


def _twin(node: Node, cls: Any) -> Any:
    if type(node.__dict__) is not _WatchedState:
        node.__dict__ = _WatchedState(node.__dict__)
    twin = object.__new__(cls)
    twin.__dict__ = node.__dict__
    return twin


def record_twin(
    cls: Any, tensordict: Any, non_tensordict: Mapping[str, Any] | None = None, safe: bool = True
) -> Any:
    """Return a record that shares its entries with `tensordict`, including those set later."""
    cls = cls._dense_class or cls
    if type(tensordict) is cls and not non_tensordict:
        return tensordict
    if isinstance(tensordict, Node) and tensordict._members:
        members = [record_twin(cls, member, non_tensordict) for member in tensordict._members]
        return tensordict._restacked(members)
    if type(tensordict) is not TensorDict or non_tensordict:
        return cls.from_tensordict(tensordict, non_tensordict, safe)
    for name in tensordict._data:
        if name not in cls._schema.keys:
            raise cls._no_field(name)
    record = _twin(tensordict, cls)
    record.__dict__.record = weakref.ref(record)
    record._after_init()
    return record


class _StackOfRecords(LazyStackedTensorDict):
    """The untyped twin of a lazy stack of records. It converts new members to records."""

    def _add(self, index: int, new: list[Any]) -> None:
        first = self._members[0]
        super()._add(index, [record_twin(type(first), member) for member in new])

    def _restacked(self, members: list[Any]) -> Any:
        return LazyStackedTensorDict._of(members, self._stack_dim, self._stack_name)


class _WatchedState(dict[str, Any]):
    """The `__dict__` of a record, which notices `record.__dict__["_tensordict"] = other`.

    TorchRL replaces a record's content that way. In an ordinary dict the write would be lost.
    Python itself sets attributes without calling `__setitem__`.
    """

    record: "weakref.ref[Node]"

    def __setitem__(self, name: str, value: Any) -> None:
        record = self.record()
        if name != "_tensordict" or record is None:
            super().__setitem__(name, value)
            return
        new = record_twin(type(record), value)
        record._check_unlocked(())
        try:
            record.__class__ = type(new)
        except TypeError as error:
            raise FieldError(
                f"Cannot replace the content of this {type(record).__name__} with a lazy stack. "
                "Create a new stack of records with lazy_stack instead."
            ) from error
        state = dict(new.__dict__)
        self.clear()
        self.update(state)


def plain_twin(record: Node) -> Any:
    """Return an untyped container that shares its entries with `record`."""
    twin = _twin(record, TensorDict if record._members is None else _StackOfRecords)
    twin.__dict__.record = weakref.ref(record)
    return twin
