"""A lazy stack against its dense twin, under random indices, shape operations and writes."""

import numpy as np
from conformance.test_random_programs import draw_index, modelled, run, spelled, steps_for
from helpers import grid
from hypothesis import note
from hypothesis import strategies as st

from tensordict import lazy_stack

SHAPES = st.sampled_from([(2, 3), (3,), (2, 3, 2), (3, 1, 2), (1,)])


def stacked(draw, lib, ids, depth=2):
    """Return a lazy stack that equals `lib.rows(ids)`, and its dense members with their ids."""
    dim = draw(st.integers(0, ids.ndim - 1))
    note(f"stack of {ids.shape} along {dim}")
    members, leaves = [], []
    deeper = depth > 1 and ids.ndim > 1 and draw(st.integers(0, 3)) == 3
    for place in range(ids.shape[dim]):
        own = np.asarray(ids.take(place, dim))
        member, found = stacked(draw, lib, own, depth - 1) if deeper else (lib.rows(own), None)
        members.append(member)
        leaves += found or [(member, own)]
    return lazy_stack(members, dim), leaves


def examples(lib, count):
    return count // 3 if lib.is_slow else count


def test_any_index_reads_the_rows_of_the_dense_twin(lib):
    def check(draw):
        ids = grid(*draw(SHAPES))
        (td, _), index = stacked(draw, lib, ids), draw_index(draw, ids.shape)
        lib.check_rows(td[spelled(draw, lib, index)], modelled(ids, index))

    run(lib, check, examples(lib, 150))


def test_a_write_at_any_index_reaches_the_members(lib):
    def check(draw):
        ids = grid(*draw(SHAPES))
        (td, leaves), index = stacked(draw, lib, ids), draw_index(draw, ids.shape)
        chosen = modelled(ids, index)
        if chosen.ndim and chosen.size and draw(st.booleans()):
            value, _ = stacked(draw, lib, chosen + 101)
        else:
            value = lib.rows(chosen + 101)
        td[spelled(draw, lib, index)] = value
        for holder, own in [(td, ids), *leaves]:
            lib.check_rows(holder, np.where(np.isin(own, chosen), own + 101, own))

    run(lib, check, examples(lib, 120))


def test_a_write_through_any_chain_of_views_reaches_the_members(lib):
    def check(draw):
        ids = chosen = grid(*draw(SHAPES))
        td, leaves = stacked(draw, lib, ids)
        view = td
        for _ in range(draw(st.integers(1, 3))):
            index = draw_index(draw, chosen.shape, basic=True)
            view, chosen = view[spelled(draw, lib, index)], modelled(chosen, index)
        view.copy_(lib.rows(chosen + 101))
        for holder, own in [(td, ids), (view, chosen), *leaves]:
            lib.check_rows(holder, np.where(np.isin(own, chosen), own + 101, own))

    run(lib, check, examples(lib, 90))


def test_any_chain_of_operations_gives_the_dense_twin(lib):
    def check(draw):
        ids = grid(*draw(SHAPES))
        td, _ = stacked(draw, lib, ids)
        for _ in range(draw(st.integers(2, 4))):
            td, ids = draw(st.sampled_from(steps_for(ids)))(draw, lib, td, ids)
            lib.check_rows(td, ids)

    run(lib, check, examples(lib, 120))
