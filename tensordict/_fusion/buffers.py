"""The buffers of a fused container, and the columns that are made from them on first use."""

from itertools import chain

from tensordict._errors import EntryError
from tensordict._fusion.layout import Layout
from tensordict._keys import show
from tensordict._typing import Array
from tensordict.backend._base import Backend
from tensordict.backend._registry import find_backend, host_backend


class Buffers:
    """The arrays of a `Layout`. Containers that share them share their columns too.

    Attributes:
        backend: The backend of all the buffers.
        columns: For each buffer, the arrays that users get. None until one is needed.
        offsets: Where the buffers lie, if they are runs of one memory and a compiler has to know.
    """

    __slots__ = ("arrays", "backend", "columns", "layout", "offsets")

    def __init__(self, layout: Layout, backend: Backend, arrays: list[Array]) -> None:
        self.layout = layout
        self.backend = backend
        self.arrays = arrays
        self.columns: list[list[Array]] | None = None
        self.offsets = ""

    def made(self) -> list[Array]:
        """Return the columns of all the buffers, and make them if they are not there yet."""
        columns = self.columns
        if columns is None:
            columns = self.columns = self.backend.split_columns(self.arrays, self.layout.groups)
        return columns[0] if len(columns) == 1 else list(chain(*columns))

    def column(self, place: int) -> Array:
        """Return a new view of one of the columns, for compiled code."""
        number, position, groups = self.layout.spots[place]
        # One that requires a gradient may be a leaf, which no other view can stand for.
        if self.columns is not None and self.backend.requires_grad(self.columns[number][position]):
            return self.columns[number][position]
        (views,) = self.backend.split_columns([self.arrays[number]], [groups])
        return views[min(position, 1)]

    def column_for(self, entry: Array, place: int) -> Array:
        """Return `column(place)` if the entry is that column, and otherwise the entry."""
        number, position, _ = self.layout.spots[place]
        is_column = self.columns is not None and entry is self.columns[number][position]
        return self.column(place) if is_column else entry

    def note_offsets(self) -> None:
        """Set `offsets`, for buffers that may be runs of one memory."""
        if len(self.arrays) > 1 and not self.are_traced():
            self.offsets = self.backend.place_for_compiler(self.arrays)

    def are_traced(self) -> bool:
        """Tell whether a transform is tracing one of the buffers."""
        return not all(map(self.backend.is_concrete, self.arrays))


class _Unreadable(Buffers):
    """What a function of a pytree's leaves gave in the place of buffers: norms, or placeholders."""

    __slots__ = ()

    def made(self) -> list[Array]:
        raise EntryError(
            f"Cannot read {show(self.layout.buffers[0].paths[0])}: a function such as "
            "jax.tree.map replaced the buffers of this fused container with values that are not "
            "arrays with the same last dimension. To map that function over the entries, fuse "
            "without leaves='buffers'."
        )

    def are_traced(self) -> bool:
        return False


def _backend_if_array(leaf: object) -> Backend | None:
    try:
        return find_backend(leaf)
    except TypeError:  # JAX puts abstract values there, which only look like arrays.
        return None


def buffers_of(layout: Layout, leaves: list[Array]) -> Buffers:
    """Return the `Buffers` for values that came from outside, and may not fit the layout."""
    backends = list(map(_backend_if_array, leaves))
    backend = backends[0] if backends and backends[0] is not None else host_backend()
    for leaf, own, buffer in zip(leaves, backends, layout.buffers):
        if own is not backend or leaf.shape[-1:] != (buffer.width,):
            return _Unreadable(layout, backend, leaves)
    return Buffers(layout, backend, leaves)
