"""Which entry of a fused container lies where."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar

from tensordict._core.node import Node
from tensordict._plan.dims import numel
from tensordict._typing import Array, Path, Shape
from tensordict.backend._columns import Groups
from tensordict.backend._registry import backend_of

LevelDescription = tuple[tuple[str, ...], Shape, bool, tuple[tuple[str, Any], ...]]
"""A container's keys, `extra`, `keeps_riders`, and the key and description of each nested one."""
BufferDescription = tuple[tuple[Path, Shape], ...]
"""The key path of each array in a buffer, and its shape beyond the batch."""
Description = tuple[LevelDescription, tuple[BufferDescription, ...], bool]
"""The root, the buffers, and whether those are the leaves of a pytree. Pickles store this."""


class Level:
    """One container in the tree of a fused one.

    Attributes:
        keys: All its keys, in order.
        extra: Its batch size beyond its parent's.
        keeps_riders: Whether it needs a container of riders. Otherwise it holds only columns and
            other such levels, and if it is nested it is plain and takes all else from its parent.
        template: A dict of its keys.
        columns: The keys whose arrays lie in a buffer.
        places: For each of those, its place among the columns of all the buffers.
        children: The nested containers, by key.
        riders: The keys of the other entries, which are kept as they are.
        has_columns: Whether it has any, at any depth.
        numbers: For each of `columns`, the number of its buffer.
        firsts: The same for only the first column of each buffer.
    """

    def __init__(
        self, description: LevelDescription, path: Path, places: dict[Path, tuple[int, int]]
    ) -> None:
        self.keys, self.extra, self.keeps_riders, nested = description
        self.template: dict[str, Any] = dict.fromkeys(self.keys)
        self.children = {key: Level(inner, (*path, key), places) for key, inner in nested}
        own = {key: places[*path, key] for key in self.keys if (*path, key) in places}
        self.columns = tuple(own)
        self.places = {key: place for key, (_, place) in own.items()}
        self.riders = tuple([k for k in self.keys if k not in own and k not in self.children])
        self.has_columns: bool = bool(own) or any(x.has_columns for x in self.children.values())
        self.numbers = {key: number for key, (number, _) in own.items()}
        firsts = {number: key for key, number in reversed(self.numbers.items())}
        self.firsts = {key: number for key, number in self.numbers.items() if key == firsts[number]}

    def tree(self) -> Iterator["Level"]:
        """Yield this level and all those in it, parents first."""
        yield self
        for child in self.children.values():
            yield from child.tree()


class BufferLayout:
    """The arrays that one buffer holds.

    Attributes:
        key: Its key in the stored form.
        paths: The key path of each array.
        shapes: The shape of each beyond the batch.
        groups: The same shapes, as backends take them.
        width: The size of the buffer's last dimension.
    """

    def __init__(self, description: BufferDescription, key: str) -> None:
        self.key = key
        self.paths = [path for path, _ in description]
        self.shapes = [shape for _, shape in description]
        self.groups: Groups = tuple([(shape, len([*run])) for shape, run in groupby(self.shapes)])
        self.width = sum(map(numel, self.shapes))

    def groups_around_each(self) -> Iterator[Groups]:
        """Yield for each array the groups that have it, and one vector on either side of it."""
        before = 0
        for shape in self.shapes:
            after = self.width - before - numel(shape)
            yield tuple([(each, 1) for each in ((before,), shape, (after,)) if each != (0,)])
            before += numel(shape)


class Layout:
    """All that a fused container has in common with its rows and its clones.

    It is the `Arrangement` of their stored form, a plain container of the buffers and the riders.

    Attributes:
        root: The container itself.
        buffers: What each buffer holds.
        keys: The key of each buffer in the stored form.
        groups: The `groups` of each buffer.
        spots: For each column, the number of its buffer, its position among the arrays of that,
            and the groups that single it out.
        tree_positions: For each buffer, where its columns come in the order of `root.tree()`.
        paths: The `paths` of each buffer, by its key.
        has_riders: Whether an entry at any depth is neither a column nor a level.
        assembler: Does `assemble`. The module that can sets it.
    """

    if TYPE_CHECKING:
        assembler: ClassVar[Callable[["Layout", Node, Node], Any]]

    def __init__(self, description: Description) -> None:
        self.description = description
        root, buffers, self.is_for_pytrees = description
        (keys, *_), prefix = root, "buffer "
        while any(key.startswith(prefix) for key in keys):
            prefix = "_" + prefix
        self.buffers = [
            BufferLayout(each, f"{prefix}{number}") for number, each in enumerate(buffers)
        ]
        self.keys = [buffer.key for buffer in self.buffers]
        self.groups = [buffer.groups for buffer in self.buffers]
        self.paths = {buffer.key: buffer.paths for buffer in self.buffers}
        owners = [(path, n) for n, buffer in enumerate(self.buffers) for path in buffer.paths]
        places = {path: (number, place) for place, (path, number) in enumerate(owners)}
        self.root = Level(root, (), places)
        self.spots = [
            (number, position, groups)
            for number, buffer in enumerate(self.buffers)
            for position, groups in enumerate(buffer.groups_around_each())
        ]
        in_tree = [place for level in self.root.tree() for place in level.places.values()]
        position = {place: at for at, place in enumerate(in_tree)}
        self.tree_positions = [
            [position[places[path][1]] for path in buffer.paths] for buffer in self.buffers
        ]
        self.has_riders = any(level.riders for level in self.root.tree())
        self._hash = hash(description)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Layout) and self.description == other.description
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return layout_for, (self.description,)

    def __repr__(self) -> str:
        return f"Layout({[buffer.paths for buffer in self.buffers]})"

    def sorted(self) -> "Layout":
        return self._sorted

    def assemble(self, blank: Node, stored: Node) -> Any:
        return self.assembler(blank, stored)

    def entries_of(self, stored: Mapping[str, Array]) -> dict[Path, Array]:
        entries: dict[Path, Array] = {}
        for buffer in self.buffers:
            array = stored[buffer.key]
            (columns,) = backend_of(array).split_columns([array], [buffer.groups])
            entries.update(zip(buffer.paths, columns))
        return entries

    def is_like(self, other: "Layout") -> bool:
        """Tell whether two stored forms match key by key exactly when their containers do."""
        return self is other or self._likeness == other._likeness

    @cached_property
    def _sorted(self) -> "Layout":
        root, buffers, is_for_pytrees = self.description
        return layout_for((_sorted_level(root), buffers, is_for_pytrees))

    @cached_property
    def _likeness(self) -> "Layout":
        return layout_for((*self._sorted.description[:2], False))


def _sorted_level(description: LevelDescription) -> LevelDescription:
    keys, extra, keeps_riders, nested = description
    children = sorted([(key, _sorted_level(inner)) for key, inner in nested])
    return tuple(sorted(keys)), extra, keeps_riders, tuple(children)


@lru_cache(256)
def layout_for(description: Description) -> Layout:
    """Return the layout that has a description. Equal ones are mostly one object."""
    return Layout(description)
