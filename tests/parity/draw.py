"""Random arguments that suit a container. A few of them are invalid on purpose."""

import random
from typing import Any

import numpy as np
from parity.program import Call, Container, Objects

Shape = tuple[int, ...]
WORDS = ["ant", "bee", "cat", "dog", "eel"]


class Draw(random.Random):
    """A source of arguments for a step on `td`."""

    td: Container

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def slip(self) -> bool:
        """Tell whether to make this argument invalid."""
        return self.chance(0.04)

    def one(self, *choices: Any) -> Any:
        return self.choice(choices)

    def options(self, **choices: list[Any]) -> dict[str, Any]:
        """Return some of the keywords, each with one of its values."""
        return {name: self.choice(values) for name, values in choices.items() if self.chance(0.35)}

    # Shapes

    def shape(self) -> Shape:
        return tuple(self.one(1, 2, 2, 3, 3, 4) for _ in range(self.one(0, 1, 1, 1, 2, 2, 2, 3)))

    def dim(self, extra: int = 0) -> int:
        ndim = len(self.td.shape) + extra
        if self.slip() or not ndim:
            return self.one(ndim + 3, -ndim - 4)
        return self.randrange(-ndim, ndim)

    def dims(self) -> tuple[int, ...]:
        ndim = len(self.td.shape)
        return tuple(self.sample(range(ndim), self.randint(min(ndim, 1), ndim)))

    def size(self, dim: int) -> int:
        shape = self.td.shape
        return shape[dim] if -len(shape) <= dim < len(shape) else 2

    def factors(self, size: int) -> list[int]:
        first = self.choice([n for n in range(1, size + 1) if size % n == 0] or [1])
        if self.slip():
            return [first, size + 1]
        return self.one([size], [first, size // first], [first, -1], [1, first, size // first])

    def names(self, ndim: int) -> list[str | None]:
        return [name if self.chance(0.8) else None for name in self.sample("pqrstuvw", ndim)]

    # Values

    def array(self, shape: Shape, dtype: Any = "float32") -> np.ndarray:
        """Return small numbers, on which sums and products are exact."""
        values = np.array([self.randint(-6, 9) for _ in range(int(np.prod(shape)))]).reshape(shape)
        kind = np.dtype(dtype).kind
        return np.asarray({"b": values > 0, "f": values / 2}.get(kind, values), dtype)

    def mask(self, shape: Shape) -> np.ndarray:
        return self.array(shape, "bool")

    def positions(self, shape: Shape, size: int) -> np.ndarray:
        return self.array(shape, "int64") % np.array(max(size, 1)) + np.zeros(shape, "int64")

    def words(self, shape: Shape) -> Any:
        if not shape:
            return self.choice(WORDS)
        rows = [self.words(shape[1:]) for _ in range(shape[0])]
        if len(shape) < 3:
            return rows
        # The peer reads lists two levels deep only.
        return Call("tensordict.NonTensorStack", *map(stacked, rows))

    def container(self, shape: Shape, *, floats: bool = False, text: bool = True) -> Call:
        """Return a new container. With `floats`, it has no arrays of another dtype."""
        source: dict[str, Any] = {"a": self.array((*shape, *self.one((), (), (2,), (3,))))}
        if self.chance(0.6):
            source["b"] = self.array(shape, "float32" if floats else self.one("int32", "bool"))
        if text and self.chance(0.3):
            source["tag"] = self.words(shape)
        if text and self.chance(0.2):
            source["note"] = self.words(())
        if self.chance(0.5):
            inner = (*shape, *self.one((), (), (2,)))
            entries: dict[str, Any] = {"x": self.array((*inner, *self.one((), (2,))))}
            if self.chance(0.3):
                entries["deep"] = {"y": self.array(inner, "float32" if floats else "int32")}
            if text and self.chance(0.15):
                entries["tag"] = self.words(inner)
            source["n"] = build(entries, inner)
        names = {"names": self.names(len(shape))} if shape and self.chance(0.35) else {}
        return build(source, shape, **names)

    def like(self, shape: Shape | None = None, entry: Any = None) -> Any:
        """Return new values for `td` or an entry of it, with `shape` in place of its batch size."""
        entry = self.td if entry is None else entry
        shape = self.td.shape if shape is None else shape
        whole = (*shape, *entry.shape[len(self.td.shape) :])
        if isinstance(entry, np.ndarray):
            return self.array(whole, entry.dtype)
        if isinstance(entry, Objects):
            return self.words(whole if entry.kind == "NonTensorStack" and all(whole) else ())
        source = {key: self.like(shape, inner) for key, inner in entry.entries.items()}
        named = entry is self.td and len(whole) == len(entry.shape) and any(entry.names)
        return build(source, whole, **({"names": entry.names} if named else {}))

    def other(self, shape: Shape | None = None) -> Call:
        """Return a second operand, which now and then lacks a key."""
        other = self.like(shape)
        if self.slip() and len(other.args[0]) > 1:
            del other.args[0][self.choice(list(other.args[0]))]
        return other

    # Keys

    def key(self, kind: Any = object) -> Any:
        paths = list(self.td.find(kind))
        if self.slip() or not paths:
            return self.one("absent", ("absent", "x"), ("n", "absent"))
        return spelled(self.choice(paths))

    def keys(self) -> list[Any]:
        """Return keys of which none lies under another."""
        keys = [self.key() for _ in range(self.randint(1, 3))]
        return list({key if isinstance(key, str) else key[0]: key for key in keys}.values())

    def new_key(self) -> Any:
        return self.one("c", "d", ("m", "z"), ("m", "k", "z"), "e.f")

    def entry(self, key: Any) -> Any:
        return self.td.find(object).get((key,) if isinstance(key, str) else key, self.td)

    # Indices

    def index(self, *, write: bool = False) -> Any:
        """Return an index. One for a write names no row twice."""
        shape, parts, advanced = self.td.shape, [], False
        for size in shape[: self.randint(1, 3)]:
            kind = self.one("int", "slice", "slice", "list", "array", "mask")
            if kind == "int" or (advanced and kind != "slice"):
                parts.append(size + 1 if self.slip() or not size else self.randrange(-size, size))
            elif kind == "slice" or not size:
                start, stop = self.one(None, None, 0, 1, -2), self.one(None, None, 2, -1, 9)
                parts.append(slice(start, stop, -1 if self.slip() else self.one(None, None, 2)))
            else:
                advanced = True
                parts.append(self._rows(kind, size, write))
        if len(shape) > 1 and self.chance(0.08):
            return self.mask(shape[:2])
        if self.chance(0.1):
            parts.insert(self.randint(0, len(parts)), None)
        if self.chance(0.15) or not parts:
            parts.insert(0 if len(parts) >= len(shape) else len(parts), ...)
        return parts[0] if len(parts) == 1 else tuple(parts)

    def _rows(self, kind: str, size: int, write: bool) -> Any:
        if kind == "mask":
            return self.mask((size + self.slip(),))
        count = self.randint(1, size)
        rows = self.sample(range(size), count) if write else self.choices(range(-1, size), k=count)
        if self.slip():
            rows[0] = size
        if kind == "list":
            return rows
        return np.array(rows).reshape(self.one((-1,), (-1,), (-1,), (1, -1)))

    def indexed(self, index: Any) -> Shape:
        """Return the batch size of `td[index]`, or any if the index is invalid."""
        try:
            return np.empty(self.td.shape)[index].shape
        except IndexError:
            return (2,)


def build(source: dict[str, Any], shape: Shape, **options: Any) -> Call:
    return Call("tensordict.TensorDict", source, batch_size=list(shape), **options)


def spelled(path: tuple[str, ...]) -> Any:
    return path[0] if len(path) == 1 else path


def stacked(words: Any) -> Any:
    if isinstance(words, list):
        return Call("tensordict.NonTensorStack", *map(stacked, words))
    return Call("tensordict.NonTensorData", words) if isinstance(words, str) else words
