"""The choices that a file is opened with."""

from dataclasses import dataclass, field, replace
from typing import Any

from tensordict._entries.schema import Item, Level
from tensordict._io.records import classes_in, defined_class
from tensordict._io.target import Target


@dataclass
class Opening:
    """How the items of a file become entries.

    Attributes:
        target: Where arrays go when they are read.
        records: Whether typed records get their classes.
        as_stack: Whether another tool's arrays of objects have a value for each row, if they fit.
        classes: Record classes by their names, which go before those that the program has defined.
    """

    target: Target
    records: bool = True
    as_stack: bool = True
    classes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, backend: Any, device: Any, records: bool, as_stack: bool | None) -> "Opening":
        """Take the arguments of `from_h5`."""
        return cls(Target(backend, device), records, as_stack is None or bool(as_stack))

    def class_of(self, item: Level) -> Any:
        """Return the class of a record, or None if the program has none that fits."""
        if not self.records or item.record is None:
            return None
        if item.record not in self.classes:
            self.classes[item.record] = defined_class(item.record)
        cls = self.classes[item.record]
        if cls is None or (cls._is_closed and not cls._schema.keys.issuperset(item.location.slots)):
            return None
        return cls

    def for_new(self, item: Item) -> "Opening":
        """Return the same for a new entry, which its container has converted if it had to."""
        target = Target(None, None, as_saved=True)
        target.device, target.pinned, target.chosen = self.target.device, self.target.pinned, None
        return replace(self, target=target, classes=self.classes | classes_in(item))
