"""A pool of live containers beside their model, and the comparison of the two."""

import random
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from helpers import host
from model.memory import RAGGED, TEXT, Memory, Tree, each

from tensordict import (
    NestedTensor,
    TensorDict,
    fuse,
    is_non_tensor,
    nested,
    tensorclass,
)

POOL_SIZE = 7
DTYPES = {"a": "float32", "b": "int32", "c": "float32", RAGGED: "int32"}


@dataclass
class Live:
    """A container and its cells.

    Attributes:
        traits: What it is or holds, of "lazy", "mapped", "record" and "parts". The last means
            that it has rows of a ragged entry as plain arrays.
        path: The store that it was saved to, if it is all of that store.
    """

    name: str
    real: Any
    cells: Tree
    traits: frozenset = field(default_factory=frozenset)
    path: Any = None

    @property
    def batch(self):
        return self.cells.batch


@cache
def record_class(keys):
    return tensorclass(type("Record", (), {"__annotations__": dict.fromkeys(keys, Any)}))


class World:
    """The state of one random program."""

    def __init__(self, lib, seed, folder):
        self.lib, self.folder, self.random = lib, folder, random.Random(seed)
        self.memory, self.pool, self.log = Memory(), [], []
        self.count = 0
        # A view starts a write from its furthest living source, so sources stay alive.
        self.sources = []
        # One size for the batch, the features and often the number of keys.
        self.size = self.random.choice([2, 3])
        self.keys = self.random.sample(["a", "b", "inner"], self.random.choice([1, 2, self.size]))
        self.keys += [key for key in (TEXT, RAGGED) if self.chance(0.4)]

    def chance(self, probability):
        return self.random.random() < probability

    def draw_batch(self):
        sizes = [self.size] * 4 + [1, self.size + 1]
        return tuple(self.random.choices(sizes, k=self.random.choice([0, 1, 1, 1, 2, 2, 2, 3])))

    def draw_values(self, like, keep_lengths=True):
        """Return a tree of new values. `like` gives its layout and the lengths of ragged rows."""

        def draw(key, old):
            if key == TEXT:
                return f"t{self.random.randrange(1000)}"
            if key == RAGGED:
                length = len(old) if keep_lengths else self.random.randint(1, 3)
                return tuple(self.random.choices(range(100), k=length))
            return self.random.randrange(-99, 100)

        return like.map(lambda key, array: each(lambda old: draw(key, old), array))

    def draw_tree(self, batch):
        longer = (*batch, self.size)
        inner = {"c": np.empty((*longer, self.size))}
        shapes = {"a": batch, "b": longer, TEXT: batch, RAGGED: batch}
        entries = {
            key: Tree(self.random.choice([batch, longer]), inner)
            if key == "inner"
            else np.empty(shapes[key])
            for key in self.keys
        }
        return self.draw_values(Tree(batch, entries), keep_lengths=False)

    def build_entry(self, key, values):
        if isinstance(values, Tree):
            return self.build(values)
        if key == TEXT:
            return values.tolist()
        if key != RAGGED:
            return self.lib.array(values.astype(DTYPES[key]))
        parts = [self.lib.array(row, DTYPES[key]) for row in values.flat]
        if not values.ndim:
            return parts[0]
        flat = TensorDict({key: nested.nested_tensor(parts)}, [len(parts)])
        return flat.reshape(values.shape).get(key)

    def build(self, values):
        """Make a real container that holds a tree of values."""
        entries = {key: self.build_entry(key, entry) for key, entry in values.entries.items()}
        real = TensorDict(entries, values.batch, device=self.lib.device)
        return fuse(real) if self.lib.fused and self.chance(0.8) else real

    def add(self, text, real, cells, traits=frozenset(), path=None):
        """Put a container in the pool, in the place of a random one if that is full."""
        self.count += 1
        ranks = [array.ndim for path, array in cells.leaves().items() if path[-1] == RAGGED]
        if ranks and ("lazy" in traits or 0 in ranks):
            traits = {*traits, "parts"}
        live = Live(f"td{self.count}", real, cells, frozenset(traits), path)
        self.log.append(f"{live.name} = {text}  # {list(cells.batch)} {' '.join(sorted(traits))}")
        if len(self.pool) == POOL_SIZE:
            self.pool.pop(self.random.randrange(POOL_SIZE))
        self.pool.append(live)

    def add_independent(self, text, real, values, traits=frozenset(), path=None):
        self.sources.append(real)
        self.add(text, real, self.memory.allocate(values), traits, path)

    def check(self, name, real, cells):
        """Assert that a container shows what its cells hold."""
        assert tuple(real.batch_size) == cells.batch, f"The batch size of {name} is wrong."
        assert set(real.keys()) == set(cells.entries), f"The keys of {name} are wrong."
        for key, entry in cells.entries.items():
            if isinstance(entry, Tree):
                self.check(f"{name}[{key!r}]", real.get(key), entry)
                continue
            shown = _shown(real, key, entry.shape)
            if not each(self.memory.accepts, entry, shown).all():
                expected = each(self.memory.values.__getitem__, entry)
                raise AssertionError(
                    f"{name}[{key!r}] is {shown.tolist()}, not {expected.tolist()}."
                )

    def check_all(self):
        if self.memory.has_resized_a_row():
            # That makes a new buffer, and the arrays that were taken from the old one stay there.
            self.pool = [live for live in self.pool if "parts" not in live.traits]
        for live in self.pool:
            self.check(live.name, live.real, live.cells)
        self.memory.overwritten.clear()


def _shown(real, key, shape):
    """Read an entry as a NumPy array with one element for each cell."""
    if key == RAGGED and hasattr(real, "tensordicts"):
        rows = [_shown(member, key, tuple(member.batch_size)) for member in real.tensordicts]
        return np.stack(rows, real.stack_dim)
    entry = real.get(key)
    if isinstance(entry, str):  # A record gives a value that all its rows share as it is.
        return np.full(shape, entry, object)
    if key == TEXT:
        return np.array(entry.tolist() if is_non_tensor(entry) else entry, object).reshape(shape)
    if key != RAGGED:
        array = host(entry)
        assert (array.shape, array.dtype) == (shape, DTYPES[key]), f"{key!r} has changed its form."
        return array.astype(object)
    lists = entry.tolist() if isinstance(entry, NestedTensor) else host(entry).tolist()
    rows = np.empty(shape, object)
    for place in np.ndindex(shape):
        row = lists
        for step in place:
            row = row[step]
        rows[place] = tuple(row)
    return rows
