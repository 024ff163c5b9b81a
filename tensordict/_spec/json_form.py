"""A spec as JSON text."""

import json
from collections.abc import Mapping
from typing import Any

from tensordict._errors import SpecError
from tensordict._keys import MAX_DEPTH, show
from tensordict._spec.entry import SpecEntry
from tensordict._typing import Path

_VERSION = 1
_FIX = "Pass the text that Spec.to_json gave."


def dumps(entries: Mapping[str, SpecEntry]) -> str:
    """Return the text for the entries of a spec."""
    return json.dumps({"version": _VERSION, "entries": _encoded(entries)})


def _encoded(entries: Mapping[str, SpecEntry]) -> dict[str, Any]:
    items = {}
    for key, entry in entries.items():
        nested = entry._nested
        rest = {"dtype": entry.dtype} if nested is None else {"entries": _encoded(nested._entries)}
        items[key] = {"shape": entry.shape, **rest, **entry._flags}
    return items


def loads(text: str | bytes) -> dict[str, SpecEntry]:
    """Return the entries in a text, or raise."""
    try:
        document = json.loads(text)
    except (RecursionError, TypeError, ValueError) as error:
        raise SpecError(f"The spec is not JSON text: {error}. {_FIX}") from None
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) is int and version > _VERSION:
        raise SpecError(
            f"The spec has version {version}, and this release reads {_VERSION}. "
            "Upgrade tensordict."
        )
    if version != _VERSION or document.keys() != {"version", "entries"}:
        raise SpecError(f"A spec is an object with 'version': {_VERSION} and 'entries'. {_FIX}")
    return _decoded(document["entries"], ())


def _decoded(items: Any, path: Path) -> dict[str, SpecEntry]:
    if not isinstance(items, dict) or len(path) > MAX_DEPTH:
        raise SpecError(
            f"The entries of {show(path)} must be an object, at most {MAX_DEPTH} levels deep. "
            + _FIX
        )
    return {key: _entry(item, (*path, key)) for key, item in items.items()}


def _entry(item: Any, path: Path) -> SpecEntry:
    fields = dict(item) if isinstance(item, dict) else {}
    flags = {name: fields.pop(name) for name in ("optional", "unbatched") if name in fields}
    if fields.keys() == {"shape", "entries"}:
        dtype: Any = _decoded(fields["entries"], path)
    elif fields.keys() == {"shape", "dtype"} and isinstance(fields["dtype"], str | None):
        dtype = fields["dtype"]
    else:
        raise SpecError(
            f"In {show(path)}: expected an object with 'shape', and 'dtype' or 'entries', "
            f"got {item!r}. {_FIX}"
        )
    try:
        return SpecEntry(fields["shape"], dtype, **flags)
    except SpecError as error:
        raise SpecError(f"In {show(path)}: {error}") from None
