"""The `show` and `verify` commands, which describe and check a store without loading it."""

from collections.abc import Iterator
from typing import Any

from tensordict._entries.stored_parts import check_rows
from tensordict._errors import StoreError
from tensordict._io.store.directory import Files
from tensordict._io.store.index import (
    ArrayFile,
    LevelFolder,
    Listed,
    ObjectsFolder,
    PartsFile,
    StackFolder,
    walk,
)
from tensordict._io.store.load import check_sums, opened
from tensordict._io.store.names import META, joined
from tensordict._io.store.read import Reader
from tensordict._io.store.values import decoded

_MOST_MEMBERS = 5
_BLOCK = 4096


def _size(files: Files, item: Listed) -> int:
    total = 0
    for inner in walk(item):
        if isinstance(inner, ArrayFile):
            total += inner.nbytes
        elif isinstance(inner, PartsFile):
            total += inner.table.nbytes + inner.values.nbytes
        elif isinstance(inner, ObjectsFolder):
            names = inner.files if inner.pickle else [joined(inner.folder, META), *inner.files]
            total += sum(map(files.size, names))
    return total


def _readable(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def _printable(text: str) -> str:
    return text if text and text.isprintable() and text == text.strip() else repr(text)


def _kind(item: Listed) -> str:
    if isinstance(item, ArrayFile):
        what = f"{item.dtype}{list(item.shape)}"
        return f"unbatched {what}" if item.is_unbatched else what
    if isinstance(item, PartsFile):
        return f"nested {item.values.dtype}{[*item.nested.shape, *item.nested.dims]}"
    if isinstance(item, ObjectsFolder):
        what = f"objects{list(item.shape or ())}" if item.is_column else "one object"
        return f"pickled {what}" if item.pickle else what
    if isinstance(item, StackFolder):
        return f"lazy stack{list(item.shape)} along {item.dim}"
    names = f" names={list(item.names)}" if item.names else ""
    return f"{_printable(item.record or 'TensorDict')}{list(item.shape)}{names}"


def _rows(files: Files, label: str, item: Listed, depth: int) -> Iterator[tuple[str, str, str]]:
    yield "  " * depth + label, _kind(item), _readable(_size(files, item))
    if isinstance(item, LevelFolder):
        for key, inner in item.entries.items():
            yield from _rows(files, _printable(key), inner, depth + 1)
    elif isinstance(item, StackFolder):
        for place, member in enumerate(item.members[:_MOST_MEMBERS]):
            yield from _rows(files, f"[{place}]", member, depth + 1)
        if len(item.members) > _MOST_MEMBERS:
            yield "  " * (depth + 1) + "...", f"{len(item.members) - _MOST_MEMBERS} more", ""


def describe(path: Any) -> str:
    """Return a store's tree, with shapes, dtypes and sizes."""
    with opened(path) as files:
        rows = list(_rows(files, ".", Reader(files).item(), 0))
    left, middle = (min(max(len(row[column]) for row in rows), 50) for column in (0, 1))
    return "\n".join(f"{a:<{left}}  {b:<{middle}}  {c:>8}".rstrip() for a, b, c in rows)


def _read_all(files: Files, item: Listed) -> None:
    """Check every row of an entry whose rows are otherwise checked only when they are read."""
    if isinstance(item, ObjectsFolder) and item.pickle is None:
        items = decoded(files, item, allow_pickle=False)[0].items or []
        for start in range(0, len(items), _BLOCK):
            items[start : start + _BLOCK]
    elif isinstance(item, PartsFile) and item.nested.unchecked is not None:
        nested, file = item.nested, item.nested.unchecked
        for start in range(0, len(nested.sizes), _BLOCK):
            sizes = nested.sizes[start : start + _BLOCK]
            offsets = nested.offsets[start : start + _BLOCK + 1]
            check_rows(sizes, offsets[:-1], offsets[1:], nested.dims, nested.offsets[-1], file)


def verify(path: Any) -> tuple[list[str], str]:
    """Return a message for each problem in a store, and a description of what was checked."""
    with opened(path) as files:
        reader = Reader(files, tolerant=True)
        for item in walk(reader.item()):
            try:
                _read_all(files, item)
            except StoreError as error:
                reader.problems.append(error)
        sums = check_sums(files)
    errors, busy = sums or ([], [])
    extent = "structure, sizes and checksums"
    if sums is None:
        extent = "structure and sizes (it has no checksums, or has been written in place)"
    elif busy:
        extent += f", except for {busy}, which have changed but are mapped for writing"
    return list(dict.fromkeys(map(str, [*reader.problems, *errors]))), extent
