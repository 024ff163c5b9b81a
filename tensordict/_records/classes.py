"""Whether a stored entry has a class that an annotation allows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.base import Entry, holds_objects, outline_of
from tensordict._entries.outline import OBJECT, Outline
from tensordict._entries.values import LazyItems, brief
from tensordict._records.annotations import Rule, class_name
from tensordict._spec.dtypes import dtype_fits

# A record stores numbers as an array if they come in a list, or if it has no batch dimensions.
_DTYPES_OF_NUMBERS: dict[type, tuple[str, ...]] = {
    bool: ("bool",),
    int: ("integer", "bool"),
    float: ("floating", "integer", "bool"),
    complex: ("numeric", "bool"),
}
_CLASSES_OF_NUMBERS: dict[type, tuple[type, ...]] = {
    bool: (bool, np.bool_),
    int: (int, np.integer),
    float: (float, int, np.floating, np.integer),
    complex: (complex, float, int, np.number),
}


def rules_that_allow(rules: list[Rule], entry: Any, holder: Node) -> tuple[list[Rule], str]:
    """Return the rules that allow an entry's class, and a description of the entry if none does."""
    if holds_objects(entry):
        return _for_objects(rules, entry, holder)
    outline = outline_of(entry)
    allowed = [rule for rule in rules if _allows_entry(rule, entry, outline, holder)]
    if allowed:
        return allowed, ""
    if isinstance(entry, Node):
        return [], class_name(type(entry))
    library = type(_model(entry)).__module__.partition(".")[0].removesuffix("lib")
    features = outline.features(len(holder._shape))
    return [], f"a {library} array of {outline.dtype} and feature shape {features}"


def allows_value(rule: Rule, value: Any) -> bool:
    """Tell whether a rule allows one Python object."""
    if rule.literals is not None:
        return any(type(value) is type(each) and value == each for each in rule.literals)
    if rule.entry is not None and rule.entry.dtype == OBJECT and rule.cls is np.ndarray:
        return True  # A NumPy array of strings is stored as its items.
    if rule.jaxtyping is not None or (value is None and rule.entry is not None):
        return False
    return isinstance(value, _CLASSES_OF_NUMBERS.get(rule.cls, rule.cls))


def _model(entry: Any) -> Any:
    return entry._first_model() if isinstance(entry, Entry) else entry


def _allows_entry(rule: Rule, entry: Any, outline: Outline, holder: Node) -> bool:
    cls = rule.cls
    if rule.literals is not None:  # An array's values are not read, so only their class counts.
        kinds = [Rule(type(value)) for value in rule.literals]
        return any(_allows_entry(kind, entry, outline, holder) for kind in kinds)
    if isinstance(entry, Node):
        is_dict = issubclass(cls, Mapping) and not issubclass(cls, Node)
        return rule.jaxtyping is None and (is_dict or isinstance(entry, cls))
    if cls in _DTYPES_OF_NUMBERS:
        is_scalar = not outline.features(len(holder._shape))
        return is_scalar and any(dtype_fits(outline.dtype, d) for d in _DTYPES_OF_NUMBERS[cls])
    if cls in (list, tuple, Sequence):  # A list of numbers was stored as an array.
        return len(outline.shape) > 0
    if issubclass(cls, Entry):
        return issubclass(holder._class_of(entry), cls)
    return isinstance(_model(entry), cls)


def _for_objects(rules: list[Rule], entry: Any, holder: Node) -> tuple[list[Rule], str]:
    """Implement `rules_that_allow` for non-tensor data, where rows may fit different rules."""
    entry = entry.snapshot()
    # The field reads as one value, or as a list of them. `NonTensorData` stands for either.
    for rule in rules:
        is_list = rule.cls in (list, Sequence) and not entry.is_single
        if is_list or rule == Rule(object) or getattr(rule.cls, "_is_non_tensor", False):
            return [rule], ""
    if 0 in entry._shape and not entry.is_single:
        return [Rule(object)], ""
    values = [entry.first()] if entry.is_single else entry.unread()
    if isinstance(values, LazyItems):  # The values are in a file, so check only the first.
        values = [entry.first()]
    for value in values:
        if not any(allows_value(rule, value) for rule in rules):
            is_shown = isinstance(value, (str, int, float))
            return [], class_name(type(value)) + (f" {brief(value)}" if is_shown else "")
    return [rule for rule in rules if allows_value(rule, values[0])], ""
