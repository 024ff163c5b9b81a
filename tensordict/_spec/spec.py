"""The public `Spec` class."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn, Self

from tensordict._containers.base import TensorDictBase
from tensordict._containers.dense import TensorDict
from tensordict._core.near_misses import listed
from tensordict._core.node import Node
from tensordict._entries.outline import Outline
from tensordict._errors import FrozenError, SpecError
from tensordict._keys import as_path, missing_key, through_leaf, to_path
from tensordict._spec import json_form
from tensordict._spec.allocating import fill_with_zeros
from tensordict._spec.entry import SpecEntry, is_whole_number
from tensordict._spec.inferring import entries_for
from tensordict._spec.matching import Match
from tensordict._spec.parsing import has_items, parse, shortest, written
from tensordict._typing import NestedKey


class Spec:
    """A description of a container's keys, shapes and dtypes, for checking and allocating data.

    The shapes leave out the batch dimensions, so one spec matches any batch size and any backend.
    A spec is immutable and hashable, and `==` ignores the order of the keys.

    Args:
        source: For each key, a pair `(shape, dtype)`, a `Spec.Entry`, or a dict or a `Spec` for a
            nested container. Keys are strings or tuples of strings. `Spec.Entry` says what a
            shape and a dtype can be.
        **entries: More entries, as keywords.

    Example:
        >>> spec = Spec(obs=(("d",), "float32"), next={"obs": (("d",), "float32")})
        >>> td = spec.zeros([8], backend="numpy", sizes={"d": 3})
        >>> td["next", "obs"].shape
        (8, 3)
        >>> spec.check(td)
        {'d': 3}
    """

    Entry = SpecEntry

    _entries: dict[str, SpecEntry]

    def __init__(self, source: "Mapping[Any, Any] | Spec | None" = None, /, **entries: Any) -> None:
        if source is not None and not has_items(source):
            raise SpecError(
                f"A spec is made of a dict, got {type(source).__name__}. "
                "To describe a container, use Spec.of."
            )
        items = [] if source is None else list(source.items())
        object.__setattr__(self, "_entries", parse([*items, *entries.items()], ()))

    @classmethod
    def of(cls, td: TensorDictBase) -> Self:
        """Return the spec that describes a container. No array values are read.

        For a lazy stack, the spec matches all the members. A size in which they differ becomes -1,
        and a dtype in which they differ becomes None. If they differ in the number of dimensions,
        the shape becomes None. A key that only some members have becomes optional.

        Example:
            >>> Spec.of(TensorDict(x=np.zeros((3, 4)), tag="a", batch_size=[3]))
            Spec({'x': ((4,), 'float64'), 'tag': ((), 'object')})
        """
        return cls(entries_for(_outlines(td), len(td._shape), ()))

    def check(
        self,
        td: TensorDictBase,
        *,
        allow_extra: bool = False,
        sizes: Mapping[str, int] | None = None,
    ) -> dict[str, int]:
        """Check that a container matches the spec, and return the value of each named size.

        Args:
            td: The container. No array values are read.
            allow_extra: Allow keys that are not in the spec.
            sizes: Values that some of the named sizes must have.

        Raises:
            SpecError: If the container does not match. The message lists every missing key, extra
                key, wrong shape and wrong dtype.

        Example:
            >>> Spec(x=(("d",), "floating")).check(TensorDict(x=np.zeros((8, 3)), batch_size=[8]))
            {'d': 3}
        """
        match = Match(_to_values(sizes), allow_extra)
        if sizes:
            names = self._size_names()
            for name in sizes:
                if name not in names:
                    raise SpecError(f"The spec has no size {name!r}. Use one of {sorted(names)}.")
        match.level(self._entries, _outlines(td), len(td._shape), ())
        problems = match.problems()
        if problems:
            title = f"The container of batch size {list(td._shape)} does not fit the spec"
            raise SpecError(listed(title, problems, "Change these entries, or the spec."))
        return match.sizes

    def zeros(
        self,
        batch_size: Iterable[int] | int | None,
        *,
        backend: str | None = None,
        device: Any = None,
        sizes: Mapping[str, int] | None = None,
    ) -> TensorDict:
        """Allocate a container with every entry of the spec, including the optional entries.

        Arrays hold zeros, non-tensor entries hold None, and ragged entries have empty rows.

        Args:
            batch_size: As in `TensorDict`.
            backend: As in `TensorDict`. The default is the backend that a `TensorDict` converts
                Python numbers to.
            device: As in `TensorDict`.
            sizes: The value of each named size.

        Example:
            >>> Spec(x=(("d",), "float32")).zeros([8], backend="numpy", sizes={"d": 3})["x"].shape
            (8, 3)
        """
        td = TensorDict({}, batch_size, device, backend=backend)
        fill_with_zeros(td, self._entries, _to_values(sizes))
        return td

    def to_json(self) -> str:
        """Return the spec as JSON text."""
        return json_form.dumps(self._entries)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Build a spec from the text that `to_json` returned."""
        return cls(json_form.loads(text))

    def keys(self) -> list[str]:
        """Return the top-level keys."""
        return list(self._entries)

    def items(self) -> list[tuple[str, Any]]:
        """Return a pair `(key, spec[key])` for each top-level key."""
        return [(key, shortest(entry)) for key, entry in self._entries.items()]

    def __getitem__(self, key: NestedKey) -> Any:
        """Return the `Spec.Entry` at a key, or the `Spec` of a nested container.

        If the nested container is optional or has extra batch dimensions, the result is a
        `Spec.Entry` whose `dtype` is the container's `Spec`.
        """
        path = to_path(key)
        level: Spec | None = self
        for depth, part in enumerate(path):
            if level is None:
                raise through_leaf(path[:depth], path)
            if part not in level._entries:
                raise missing_key(path[: depth + 1], level._entries, "Use one of them.")
            entry = level._entries[part]
            level = entry._nested
        return shortest(entry)

    def __contains__(self, key: object) -> bool:
        path = as_path(key)
        level: Spec | None = self
        for part in path or ():
            if level is None or part not in level._entries:
                return False
            level = level._entries[part]._nested
        return path is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __eq__(self, other: object) -> bool:
        return self._entries == other._entries if isinstance(other, Spec) else NotImplemented

    def __hash__(self) -> int:
        return hash(frozenset(self._entries.items()))

    def __repr__(self) -> str:
        return f"Spec({written(self._entries)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_json, (self.to_json(),)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise FrozenError("A spec is immutable. Make another: Spec({**spec, key: entry}).")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def _size_names(self) -> set[str]:
        names: set[str] = set()
        for entry in self._entries.values():
            names.update([size for size in entry.shape or () if isinstance(size, str)])
            if entry._nested is not None:
                names.update(entry._nested._size_names())
        return names


SpecEntry._spec_class = Spec


def _outlines(td: Any) -> dict[str, Outline]:
    if not isinstance(td, Node) or td._is_non_tensor:
        raise SpecError(
            f"Expected a container, got {type(td).__name__}. "
            "Make one with TensorDict(entries, batch_size)."
        )
    return td._outline().entries or {}


def _to_values(sizes: Mapping[str, int] | None) -> dict[str, int]:
    """Return a user's named sizes as ints, or raise."""
    if sizes is None:
        return {}
    if not isinstance(sizes, Mapping):
        raise SpecError(f"sizes must be a dict such as {{'d': 3}}, got {sizes!r}.")
    for name, size in sizes.items():
        if not is_whole_number(size) or size < 0:
            raise SpecError(f"The size {name!r} must be an int that is not negative, got {size!r}.")
    return {name: size if isinstance(size, int) else int(size) for name, size in sizes.items()}
