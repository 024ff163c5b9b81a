"""Finding the classes of typed records, which a file refers to by name."""

from typing import Any

from tensordict._core.node import Node
from tensordict._entries.schema import Item, Level, class_name, items_in
from tensordict._errors import StoreError
from tensordict._keys import show


def record_name(cls: Any) -> str | None:
    """Return "a.B" for the text "<class 'a.B'>", which is how files name a class, or else None."""
    if isinstance(cls, str) and cls.startswith("<class '"):
        return cls.removeprefix("<class '").removesuffix("'>")
    return None


def classes_in(schema: Item) -> dict[str, type]:
    """Return the record classes in the schema of a live container, keyed by their names."""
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
    """Set the class of each record in a schema that was read from a file. Nothing is imported.

    Args:
        schema: The schema, which is modified in place.
        file: The path of the file, for error messages.
        records: True looks each class up by its name. False sets no class, so that records load as
            `TensorDict`s. A class is used for the outermost container, and otherwise acts as True.
        known: Classes by name. They take priority over other classes with the same name.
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
            "define the class before loading, or pass records=False to load it as a TensorDict."
        )
    extra = [key for key in item.entries if cls._is_closed and key not in cls._schema.keys]
    if extra:
        raise StoreError(
            f"{where} has the fields {extra}, which {cls.__name__} lacks. Add them to the class, "
            "or pass records=False to load the record as a TensorDict."
        )
