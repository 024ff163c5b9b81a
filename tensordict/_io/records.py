"""Typed records in files, which name their class."""

from collections.abc import Iterable
from typing import Any

from tensordict._core.node import Node
from tensordict._errors import StoreError


def class_name(cls: type) -> str:
    """Return the name that a record class is stored under."""
    return f"{cls.__module__}.{cls.__qualname__}"


def _defined(name: str) -> Any:
    # A worker that is spawned knows the main module under another name.
    names = {name, name.replace("__main__.", "__mp_main__."), name.replace("__mp_", "__")}
    pending: list[Any] = [Node]
    seen, found = set(pending), None
    for cls in pending:
        if cls._is_record and class_name(cls) in names:
            found = cls  # The last one, if a notebook has defined it again.
        more = [inner for inner in type.__subclasses__(cls) if inner not in seen]
        seen.update(more)
        pending += more
    return found


def record_class(name: str, keys: Iterable[str], known: Any = None) -> Any:
    """Return the class of a stored record: `known`, or else one that the program has defined.

    Nothing is imported. The message of an error continues one that names the file.
    """
    cls = known or _defined(name)
    if cls is None:
        raise StoreError(
            f"holds a record of the class {name}, which is not defined. Import or define the "
            "class first, or load with records=False."
        )
    extra = [key for key in keys if cls._is_closed and key not in cls._schema.keys]
    if extra:
        raise StoreError(
            f"has the fields {extra}, which {cls.__name__} lacks. Add them to the class, or load "
            "with records=False."
        )
    return cls
