"""The options with which a file was opened."""

from dataclasses import dataclass, field, replace
from typing import Any

from tensordict._entries.schema import Item, Level
from tensordict._io.records import classes_in, defined_class
from tensordict._io.target import Target


@dataclass
class Opening:
    """The options that decide how the items of a file become entries.

    Attributes:
        target: The backend and device of the arrays that are read.
        records: Whether typed records are restored with their classes.
        as_stack: Whether another tool's arrays of strings, dates and the like are read as one value
            for each row, where their shapes allow it.
        classes: Record classes by name. They take precedence over the classes that the program has
            defined.
    """

    target: Target
    records: bool = True
    as_stack: bool = True
    classes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, backend: Any, device: Any, records: bool, as_stack: bool | None) -> "Opening":
        """Build the options from the arguments of `from_h5`."""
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
        """Return the options for reading back a newly set entry on the backend that it has."""
        target = Target(None, None, as_saved=True)
        target.device, target.pinned, target.chosen = self.target.device, self.target.pinned, None
        return replace(self, target=target, classes=self.classes | classes_in(item))
