"""Random nested tensors, and random operations on a ragged entry against a model of lists."""

import numpy as np
from conformance.test_random_programs import (
    SHAPES,
    draw_views,
    run,
    steps_for,
)
from helpers import grid, host
from hypothesis import strategies as st

from tensordict.nested import nested_tensor, to_padded_tensor


def tokens(ids):
    """Return the list that each id stands for. Adding 100 to an id keeps its length."""
    return [tokens(i) for i in ids] if np.ndim(ids) else [int(ids) + i for i in range(ids % 4)]


class RaggedRows:
    """Stands in for a library, with containers whose ragged entry spells the ids."""

    def __init__(self, lib):
        self.lib, self.array = lib, lib.array

    def rows(self, ids):
        ids = np.asarray(ids, "int32")
        parts = [np.array(tokens(i), "int32") for i in [*ids.flat, 0]]
        entry = nested_tensor(parts)[: ids.size].to_backend(self.lib.name, self.lib.device)
        flat = self.lib.make({"id": ids.ravel(), "sub": {"tokens": entry}}, [ids.size])
        return flat.reshape(ids.shape) if ids.ndim else flat[0]

    def check_rows(self, td, ids):
        entry = td["sub", "tokens"]
        assert tuple(td.batch_size) == ids.shape
        assert (entry if ids.ndim else host(entry)).tolist() == tokens(ids)
        assert host(td["id"]).tolist() == ids.tolist()


def test_nested_then_padded_returns_the_parts(lib):
    def check(draw):
        sizes = st.tuples(*[st.integers(0, 3)] * draw(st.integers(1, 3)))
        shapes = draw(st.lists(sizes, min_size=1, max_size=4))
        parts = [grid(*shape, start=10 * i) for i, shape in enumerate(shapes)]
        nt = nested_tensor([lib.array(part) for part in parts])
        expected = np.full((len(parts), *np.max(shapes, 0)), -1)
        for row, part, got in zip(expected, parts, nt.unbind(), strict=True):
            row[tuple(map(slice, part.shape))] = part
            lib.check(got, part, "int32")
        lib.check(to_padded_tensor(nt, -1), expected, "int32")
        lib.check(nt.sum(), [part.sum() for part in parts])

    run(lib, check, 70)


def test_any_chain_of_operations_keeps_the_lists_of_the_model(lib):
    maker = RaggedRows(lib)

    def check(draw):
        ids = grid(*draw(SHAPES))
        td = maker.rows(ids)
        for _ in range(draw(st.integers(2, 5))):
            if not ids.ndim:
                break  # One row holds a plain array, whose length is fixed.
            td, ids = draw(st.sampled_from(steps_for(ids)))(draw, maker, td, ids)
            maker.check_rows(td, ids)

    run(lib, check, 60 if lib.is_slow else 200)


def test_a_write_through_any_chain_of_views_reaches_every_link(lib):
    maker = RaggedRows(lib)

    def check(draw):
        chain = draw_views(draw, lib, maker.rows)
        view, chosen = chain[-1]
        shift = draw(st.sampled_from([100, 101])) if all(i.ndim for _, i in chain) else 100
        view.copy_(maker.rows(chosen + shift))
        for td, ids in chain:
            maker.check_rows(td, np.where(np.isin(ids, chosen), ids + shift, ids))

    run(lib, check, 50 if lib.is_slow else 120)
