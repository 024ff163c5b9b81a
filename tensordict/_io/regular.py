"""Lazy stacks in formats that hold them as dense containers."""

from typing import Any

from tensordict._core.node import Node
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.on_disk import ragged_in
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._io.raw import Raw


def _form(entry: Any) -> Any:
    """Return what is equal for entries that stack and come apart again unchanged."""
    if isinstance(entry, NonTensor):
        return entry._shape, entry.role
    if isinstance(entry, UnbatchedTensor) or ragged_in(entry) is not None:
        return object()
    if not isinstance(entry, Node):
        return Raw.of(entry)[1:]
    if entry._members is None:
        return type(entry), entry._shape, {k: _form(v) for k, v in entry._data.items()}
    return (entry._shape, _form(entry._members[0])) if is_regular(entry) else object()


def is_regular(stack: Node) -> bool:
    """Tell whether the members of a lazy stack have the same keys, shapes and dtypes."""
    forms = [_form(member) for member in stack._members or ()]
    return bool(forms) and all(form == forms[0] for form in forms)
