"""Typed records in files, which name their class."""

from typing import Any

from tensordict._core.node import Node
from tensordict._entries.schema import Item, Level, class_name, items_in
from tensordict._errors import StoreError
from tensordict._keys import show


def record_name(cls: Any) -> str | None:
    """Return the name in the `repr` of a class, which is how PyTorch's tensordict stores it."""
    if isinstance(cls, str) and cls.startswith("<class '"):
        return cls.removeprefix("<class '").removesuffix("'>")
    return None


def classes_in(schema: Item) -> dict[str, type]:
    """Return the record classes of a container that has been described, by their names."""
    levels = [item for _, item in items_in(schema) if isinstance(item, Level)]
    return {level.record: level.cls for level in levels if level.record is not None}


def defined_class(name: str) -> Any:
    """Return the record class that the program has defined under a name, or None."""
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


def find_classes(
    schema: Item, file: str, records: bool | type, known: dict[str, type] | None = None
) -> None:
    """Give the records in a schema their classes. Nothing is imported.

    Args:
        schema: What has been read.
        file: Where it was read from.
        records: False makes a plain container of each. A class is that of the outermost one.
        known: Classes by their names, which go before those that the program has defined.
    """
    classes = dict(known or {})
    for path, item in items_in(schema):
        if not isinstance(item, Level):
            continue
        if isinstance(records, type) and not path:
            item.record = class_name(records)
            classes[item.record] = records
        if not records or item.record is None or item.cls is not None:
            continue
        if item.record not in classes:
            classes[item.record] = defined_class(item.record)
        item.cls = classes[item.record]
        _check_fields(item, f"{show(path)} in {file}" if path else file)


def _check_fields(item: Level, where: str) -> None:
    cls = item.cls
    if cls is None:
        raise StoreError(
            f"{where} holds a record of the class {item.record}, which is not defined. Import or "
            "define the class first, or load with records=False."
        )
    extra = [key for key in item.entries if cls._is_closed and key not in cls._schema.keys]
    if extra:
        raise StoreError(
            f"{where} has the fields {extra}, which {cls.__name__} lacks. Add them to the class, "
            "or load with records=False."
        )
