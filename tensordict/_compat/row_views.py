"""`_get_sub_tensordict`: a view of some rows, where setting a new key adds it to the parent."""

from collections.abc import Iterator, MutableMapping
from typing import Any, Self

from tensordict._containers.external import ExternalTensorDict
from tensordict._containers.lazy import lazy_stack
from tensordict._core.edit import Edit
from tensordict._core.indices import to_index
from tensordict._core.lazy.routes import route
from tensordict._core.node import Node
from tensordict._core.transform import transform
from tensordict._core.write import Writer
from tensordict._errors import BadIndexError
from tensordict._plan.index import Index, select


class _Rows(MutableMapping[str, Any]):
    """The entries of a dense container at a basic index. Each read indexes the parent again."""

    def __init__(self, parent: Node, index: Index) -> None:
        self.parent = parent
        self._index = index

    def __getitem__(self, key: str) -> Any:
        parent, entry = self.parent, self.parent._data[key]
        if isinstance(entry, Node):
            return _view(entry, self._index)
        return transform(parent._plain({key: entry}, parent._shape), self._index)._data[key]

    def __setitem__(self, key: str, entry: Any) -> None:
        with Edit(self.parent, entry) as edit:
            writer = Writer(self.parent, self._index, edit)
            writer.write(self.parent, {key: entry}, ())
            writer.commit()

    def __delitem__(self, key: str) -> None:
        self.parent._check_unlocked((key,))
        self.parent._unbind(key)

    def __contains__(self, key: object) -> bool:
        return key in self.parent._data

    def __iter__(self) -> Iterator[str]:
        return iter(self.parent._data)

    def __len__(self) -> int:
        return len(self.parent._data)


class RowView(ExternalTensorDict):
    """Some rows of a container. Setting a key writes those rows, and adds the key if it is new."""

    def __reduce__(self) -> tuple[Any, ...]:
        return self.copy().__reduce__()  # A pickle has no parent.

    def rename_key_(self, *args: Any, **options: Any) -> Self:
        rows: Any = self._data
        rows.parent.rename_key_(*args, **options)  # The other rows must move too.
        return self


def _view(parent: Node, index: Index) -> Any:
    if parent._members is not None:
        pieces, dims, _ = route(parent, index)
        members = [
            _view(member, inner) if isinstance(inner, Index) else member for member, inner in pieces
        ]
        return lazy_stack(members, dims[0]) if dims else members[0]
    view = parent._derive({}, index._shape_for(parent._shape), None, RowView)
    view._names = parent._names and index._names_for(parent._names)
    view._data = _Rows(parent, index)  # type: ignore[assignment]
    return view


def rows_of(parent: Node, idx: Any) -> Any:
    """Return a `RowView`, or for a vector of positions or a mask a lazy stack of them."""
    index = to_index(parent._shape, idx)
    if not index.arrays and not index.backwards:
        return _view(parent, index)
    if len(index.basic) or len(index.arrays) > 1 or index.arrays[0].ndim != 1:
        raise BadIndexError(
            "_get_sub_tensordict accepts integers and slices with a positive step, or a single "
            "1-D index array. For any other index, write td[index] = value."
        )
    rows = index.arrays[0].tolist()
    return lazy_stack(
        [_view(parent, select(parent._shape, index.at, row)) for row in rows], index.at
    )
