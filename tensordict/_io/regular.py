"""Deciding whether a file format can store a lazy stack as a dense container without loss."""

from typing import Any

from tensordict._entries.schema import Dense, Item, Level, Objects, Stack
from tensordict._io.raw import Raw


def _form(item: Item, buffers: list[Any]) -> Any:
    """Return a value that is equal for entries that can be stacked and then unbound unchanged."""
    match item:
        case Dense():
            return Raw.of(buffers[item.buffer])[1:]
        case Objects():
            return item.shape, item.role
        case Level():
            return item.cls, item.shape, {k: _form(v, buffers) for k, v in item.entries.items()}
        case Stack() if is_regular(item, buffers):
            return item.shape, _form(item.members[0], buffers)
    return object()  # Equal to nothing else.


def is_regular(stack: Any, buffers: list[Any]) -> bool:
    """Tell whether the members of a lazy stack have the same keys, shapes and dtypes."""
    forms = [_form(member, buffers) for member in stack.members]
    return bool(forms) and all(form == forms[0] for form in forms)
