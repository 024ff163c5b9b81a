"""A plain model of what containers hold, and of which of them share it.

Every element of every entry is a numbered *cell*. A container is modelled by arrays of cell
numbers, so NumPy's own indexing tells which cells a view or a write touches. Containers that
share memory have the same cells.

A view that cannot share memory (on JAX, or after a negative step on torch) has cells of its own,
each with a *source* cell. A write to a cell reaches its chain of sources. A write to a source
need not reach the view, so such a cell may show its old value or its source's present one.
"""

from dataclasses import dataclass, replace

import numpy as np

TEXT, RAGGED = "tag", "ids"
"""The keys of the entries that have one object for each row: a string, or a tuple of numbers."""


@dataclass
class Tree:
    """A batch size and nested entries, each a NumPy array of cell numbers or of values."""

    batch: tuple
    entries: dict

    def leaves(self, prefix=()):
        """Return the arrays by their paths."""
        found = {}
        for key, entry in self.entries.items():
            if isinstance(entry, Tree):
                found |= entry.leaves((*prefix, key))
            else:
                found[*prefix, key] = entry
        return found

    def map(self, function, *others):
        """Call `function(key, array, *arrays of the others)`, which keeps the shape."""
        entries = {}
        for key, entry in self.entries.items():
            matches = [other.entries[key] for other in others]
            if isinstance(entry, Tree):
                entries[key] = entry.map(function, *matches)
            else:
                entries[key] = function(key, entry, *matches)
        return Tree(self.batch, entries)

    def moved(self, move, *others):
        """Apply `move`, which acts on the leading dimensions of arrays, to the whole tree."""
        entries = {}
        for key, entry in self.entries.items():
            matches = [other.entries[key] for other in others]
            if isinstance(entry, Tree):
                entries[key] = entry.moved(move, *matches)
            else:
                entries[key] = move(entry, *matches)
        return Tree(move(*[np.empty(tree.batch) for tree in (self, *others)]).shape, entries)

    def at(self, index):
        return self.moved(lambda array: array[*index, ...])

    def without(self, *keys):
        entries = {
            key: entry.without(*keys) if isinstance(entry, Tree) else entry
            for key, entry in self.entries.items()
            if key not in keys
        }
        return replace(self, entries=entries)

    def layout(self):
        """Return what two trees must have in common to be written into each other or joined."""
        return self.batch, {
            key: entry.layout() if isinstance(entry, Tree) else entry.shape
            for key, entry in self.entries.items()
        }


def each(function, *arrays, dtype=object):
    """Call a function on the matching elements of arrays of one shape."""
    results = np.empty(arrays[0].shape, dtype)
    for place in np.ndindex(results.shape):
        results[place] = function(*[array[place] for array in arrays])
    return results


class Memory:
    """The values of all the cells."""

    def __init__(self):
        self.values = []
        self.sources = []
        self.overwritten = {}  # What the cells that the present step has written held before.

    def _new_cell(self, value, source=None):
        self.values.append(value)
        self.sources.append(source)
        return len(self.values) - 1

    def _chain(self, cell):
        chain = [cell]
        while self.sources[chain[-1]] is not None:
            chain.append(self.sources[chain[-1]])
        return chain

    def _root(self, cell):
        return self._chain(cell)[-1]

    def allocate(self, values):
        """Return new cells that hold a tree of values."""
        return values.map(lambda _, array: each(self._new_cell, array, dtype=int))

    def link(self, cells):
        """Return new cells whose sources are `cells`."""

        def linked(cell):
            return self._new_cell(self.values[cell], cell)

        return cells.map(lambda _, array: each(linked, array, dtype=int))

    def read(self, cells):
        return cells.map(lambda _, array: each(self.values.__getitem__, array))

    def roots(self, cells):
        """Return the cells at the ends of the chains of sources."""
        return cells.map(lambda _, array: each(self._root, array, dtype=int))

    def write(self, cells, values):
        """Write a tree of values in order, so the last value for a cell wins."""
        targets = cells.leaves()
        for path, array in values.leaves().items():
            for cell, value in zip(
                targets[path].flat, np.broadcast_to(array, targets[path].shape).flat
            ):
                for reached in self._chain(cell):
                    self.overwritten.setdefault(reached, self.values[reached])
                    self.values[reached] = value

    def has_resized_a_row(self):
        """Tell whether the present step has given a ragged row another length."""
        return any(
            isinstance(old, tuple) and len(old) != len(self.values[cell])
            for cell, old in self.overwritten.items()
        )

    def overlaps_itself(self, cells):
        roots = [cell for array in self.roots(cells).leaves().values() for cell in array.flat]
        return len(set(roots)) < len(roots)

    def is_linked(self, cells):
        """Tell whether any of these cells has a source."""
        arrays = cells.leaves().values()
        return any(self.sources[cell] is not None for array in arrays for cell in array.flat)

    def is_current(self, cells):
        """Tell whether no source has been written without these cells seeing it."""
        return all(
            self.values[cell] == self.values[self._root(cell)]
            for array in cells.leaves().values()
            for cell in array.flat
        )

    def accepts(self, cell, shown):
        """Tell whether a cell may show a value. If that is its source's, it is the cell's now."""
        root = self._root(cell)
        # One step may write a view, which then reads its source, and write the source afterwards.
        is_earlier = cell not in self.overwritten and shown == self.overwritten.get(root)
        if shown == self.values[root] or is_earlier:
            self.values[cell] = shown
        return shown == self.values[cell]
