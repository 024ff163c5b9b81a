"""Encoding and decoding the files of a non-tensor entry, which has its own directory in a store."""

import json
import pickle
from collections import OrderedDict
from typing import Any

from tensordict._entries.non_tensor import META as METADATA
from tensordict._entries.non_tensor import STACK, Store
from tensordict._entries.schema import Objects
from tensordict._entries.values import list_shape, nest, unnest
from tensordict._errors import RESTORE, StoreError
from tensordict._io.serialize import is_json, json_column, long_column, pickled, with_tuples
from tensordict._io.store.columns import LOG, column_files, file_names
from tensordict._io.store.directory import MAX_METADATA, Files, parsed
from tensordict._io.store.index import ObjectsFolder
from tensordict._io.store.names import FORMAT, META, OURS, VERSION, joined
from tensordict._io.store.write import Content
from tensordict._plan.dims import numel
from tensordict._typing import Shape

_PICKLES = ("pickle.pkl", "other.pickle")
FILES = ("%values.json", *_PICKLES, "json_types.json", *file_names(0), *file_names(1))
"""The files that an entry may have in addition to its metadata."""

_CLASSES = {"dict": dict, "list": list, "tuple": tuple, "OrderedDict": OrderedDict}
"""Classes that, stored as values, are also named in JSON and so load without unpickling."""


def needs_pickle(value: Any) -> bool:
    """Tell whether a stored value could be loaded only by unpickling it."""
    return not is_json(value, (), []) and not any(value is cls for cls in _CLASSES.values())


def has_pickle(files: dict[str, Content]) -> bool:
    """Tell whether the files of an entry can be loaded only by unpickling."""
    return not files.keys().isdisjoint(_PICKLES) and "json_types.json" not in files


def kind_of_objects(item: Objects) -> str:
    """Return the name of the class that an entry is stored as."""
    if item.is_column:
        return "NonTensorStack"
    return "MetaData" if item.role == METADATA else "NonTensorData"


def for_layout(item: Objects, layout: str | None) -> Objects:
    """For the log layout, expand a repeated value into rows, so that the first write is fast."""
    store = item.store
    if layout != LOG or item.role != STACK or store.items is not None or not item.shape:
        return item
    return Objects(
        item.shape, Store(store.size, None, [store.value] * store.size), STACK, item.like
    )


def encoded(
    item: Objects, token: str | None, layout: str | None = None, slot: int = 0
) -> dict[str, Content]:
    """Return the files of an entry, its metadata last.

    Args:
        item: The entry.
        token: A random identifier of this save.
        layout: The `text_layout`. It is recorded even if the entry is not a long column yet.
        slot: The number in the names of a long column's files. See `columns.py`.
    """
    kind, items = kind_of_objects(item), item.store.items or []
    is_column = kind == "NonTensorStack"
    ours: dict[str, Any] = {"version": VERSION, "id": token, "shape": item.shape}
    if layout == LOG:
        ours["layout"] = LOG
    meta: dict[str, Any] = {"_type": f"<class 'tensordict.tensorclass.{kind}'>"}
    if is_column:
        meta |= {"_format_version": FORMAT, "_class": f"tensordict:{kind}", "stack_dim": 0}
        meta |= {"device": None, OURS: ours}
    else:
        ours["role"] = item.role
        meta |= {"_metadata": {OURS: ours}, "_is_non_tensor": True}
    as_column = json_column if layout == LOG else long_column
    if is_column and (column := as_column(items)) is not None:
        return column_files(column, item.shape, meta, layout, slot)
    data = nest(list(items), item.shape) if is_column else item.store.value
    tuples: list[Any] = []
    if not is_json(data, (), tuples):
        files = _pickle_files(data, is_column)
        return {**files, META: _text({**meta, "data": "pickle.pkl"} if is_column else meta)}
    ours["tuples"] = tuples
    text = _text({**meta, "data": data})
    if len(text) <= MAX_METADATA:
        return {META: text}
    ours |= {"tuples": [], "apart": True}
    return {"%values.json": _text({"data": data, "tuples": tuples}), META: _text(meta)}


def _text(value: Any) -> bytes:
    return json.dumps(value).encode()


def _digest(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()


def _pickle_files(data: Any, is_column: bool) -> dict[str, bytes]:
    payload = pickled(data if is_column else {"data": data})
    files = {"pickle.pkl" if is_column else "other.pickle": payload}
    for name, cls in _CLASSES.items():
        if data is cls:
            about = {"types": {"data": name}, "pickle_sha256": _digest(payload)}
            files["json_types.json"] = _text(about)
    return files


def _unpickled(files: Files, item: ObjectsFolder, name: str, allow_pickle: bool) -> Any:
    types = joined(item.folder, "json_types.json")
    if files.has(types):
        about = parsed(files, types)
        named = about.get("types")
        cls = _CLASSES.get(str(named.get("data"))) if isinstance(named, dict) else None
        if cls is not None and about.get("pickle_sha256") == _digest(files.read(name, None)):
            return cls
    if not allow_pickle:
        raise StoreError(
            f"{files.where(name)} is a pickle, and loading a pickle can run arbitrary code. "
            "If you trust the store, pass allow_pickle=True."
        )
    try:
        data = pickle.loads(files.read(name, None))
        return data if item.is_column else data["data"]
    except Exception as error:
        raise StoreError(f"{files.where(name)} cannot be unpickled: {error!r}") from error


def decoded(files: Files, item: ObjectsFolder, allow_pickle: bool) -> tuple[Store, Shape]:
    """Return the values of an entry, and its shape."""
    where = files.where(joined(item.folder, META))
    if item.column is not None and len(item.column.values) == numel(item.shape or ()):
        return Store(len(item.column.values), None, item.column.values), item.shape or ()
    if item.pickle is not None:
        data = _unpickled(files, item, item.pickle, allow_pickle)
    else:
        holder = {"data": item.meta.get("data"), "tuples": item.ours.get("tuples", [])}
        if item.ours.get("apart"):
            holder = parsed(files, joined(item.folder, "%values.json"), None)
        try:
            data = with_tuples(holder["data"], holder["tuples"])
        except (LookupError, TypeError):
            raise StoreError(
                f"{where} marks values as tuples that are not in its data. {RESTORE}"
            ) from None
    if not item.is_column:
        shape = item.shape or ()
        return Store(numel(shape), data, None), shape
    # A column in a container without batch dimensions has as many as its lists show.
    shape = item.shape or list_shape([data])
    items = unnest([data], shape)
    if items is None or not shape:
        raise StoreError(f"{where} lacks a value for each row of {list(shape)}. {RESTORE}")
    return Store(len(items), None, items), shape
