"""Random indices and chains of operations, against a NumPy array of row ids."""

import copy
import math
import pickle

import numpy as np
from helpers import grid
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import tensordict

SHAPES = st.sampled_from([(2, 3, 4), (2, 3), (4,), (3, 1, 2), (0, 2)])


def run(lib, check, examples):
    """Call `check` with a `draw` function, on the same examples every time."""
    slow = lib.is_slow

    @settings(
        max_examples=examples // 6 if slow else examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate] if slow else [Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def program(data):
        check(data.draw)

    program()


def array_of(draw, elements, shape, dtype):
    count = math.prod(shape)
    return np.array(draw(st.lists(elements, min_size=count, max_size=count)), dtype).reshape(shape)


def slices(size):
    bound = st.none() | st.integers(-size - 1, size + 1)
    return st.builds(slice, bound, bound, st.sampled_from([None, 1, 2, -1, -2]))


def draw_index(draw, shape, basic=False):
    """Return a valid index, as a tuple whose arrays are NumPy's."""
    items, dim, length = [], 0, None  # `length` is the last size that all index arrays share.
    while dim < len(shape):
        size = shape[dim]
        kinds = ["all", "slice", "none"] + ["int"] * bool(size)
        if not basic:
            kinds += ["array", "array"] * bool(size) + ["mask"] * (length is None)
        kind = draw(st.sampled_from(kinds))
        if kind == "none":
            items += [None] * (sum(item is None for item in items) < 2)
            continue
        if kind == "mask":
            span = draw(st.integers(1, min(2, len(shape) - dim)))
            items.append(array_of(draw, st.booleans(), shape[dim : dim + span], bool))
            length, dim = int(items[-1].sum()), dim + span
            continue
        if kind == "array":
            length = draw(st.sampled_from([2, 3, 1, 0])) if length is None else length
            form = draw(st.sampled_from([(length,), (length,), (2, length), (2, 1), (1,)]))
            items.append(array_of(draw, st.integers(-size, size - 1), form, "int32"))
        elif kind == "int":
            items.append(draw(st.integers(-size, size - 1)))
        else:
            items.append(slice(None) if kind == "all" else draw(slices(size)))
        dim += 1
    start = stop = draw(st.integers(0, len(items)))
    while stop < len(items) and isinstance(items[stop], slice) and items[stop] == slice(None):
        stop += 1
    if draw(st.booleans()):
        items[start:stop] = [...]
    elif stop == len(items):
        del items[start:]
    return tuple(items)


def modelled(ids, index):
    """Index as torch does: the integers first, and then the rest by NumPy's rules."""

    def width(item):
        if item is None or item is ...:
            return 0
        return item.ndim if getattr(item, "dtype", None) == np.bool else 1

    gap = [slice(None)] * (ids.ndim - sum(map(width, index)))
    items = [part for item in index for part in (gap if item is ... else [item])]
    integers = []
    for item in items:
        integers += [item] if type(item) is int else [slice(None)] * width(item)
    rest = [item for item in items if type(item) is not int]
    return np.array(ids[(*integers, ...)][(*rest, ...)])


def spelled(draw, lib, index):
    """Return the index with each array as a list, a NumPy array or an array of the backend."""

    def spell(item):
        if not isinstance(item, np.ndarray):
            return item
        forms = [np.array, lib.array] + [np.ndarray.tolist] * bool(item.size)
        return draw(st.sampled_from(forms))(item)

    note(f"index: {index}")
    items = tuple([spell(item) for item in index])
    return items[0] if len(items) == 1 and draw(st.booleans()) else items


def test_any_index_reads_the_rows_of_the_model(lib):
    def check(draw):
        ids = grid(*draw(SHAPES))
        index = draw_index(draw, ids.shape)
        lib.check_rows(lib.rows(ids)[spelled(draw, lib, index)], modelled(ids, index))

    run(lib, check, 250)


def test_any_index_writes_the_rows_of_the_model(lib):
    def check(draw):
        ids = grid(*draw(SHAPES))
        td, index = lib.rows(ids), draw_index(draw, ids.shape)
        # The value depends only on the row, so the order of repeated writes does not matter.
        chosen = modelled(ids, index)
        expected = np.where(np.isin(ids, chosen), ids + 101, ids)
        where, value = spelled(draw, lib, index), lib.rows(chosen + 101)
        if draw(st.booleans()):
            lib.check_rows(td.at[where].set(value), expected)
            lib.check_rows(td, ids)
        else:
            td[where] = value
            lib.check_rows(td, expected)

    run(lib, check, 200)


def test_any_index_adds_once_for_each_selection(lib):
    def check(draw):
        ids = grid(*draw(SHAPES))
        td, index = lib.make({"x": ids}, ids.shape), draw_index(draw, ids.shape)
        counts = np.bincount(modelled(ids, index).ravel(), minlength=ids.size).reshape(ids.shape)
        lib.check(td.at[spelled(draw, lib, index)].add(100)["x"], ids + 100 * counts)

    run(lib, check, 100)


def draw_views(draw, lib, rows):
    """Return a container and views of views of it, each with its row ids."""
    ids = grid(*draw(SHAPES))
    chain = [(rows(ids), ids)]
    for _ in range(draw(st.integers(1, 3))):
        td, ids = chain[-1]
        index = draw_index(draw, ids.shape, basic=True)
        chain.append((td[spelled(draw, lib, index)], modelled(ids, index)))
    return chain


def test_a_write_through_any_chain_of_views_reaches_every_link(lib):
    def check(draw):
        chain = draw_views(draw, lib, lib.rows)
        if draw(st.booleans()):
            del chain[1:-1]  # As in `td[i][j].copy_(x)`, where nothing keeps `td[i]` alive.
        view, chosen = chain[-1]
        view.copy_(lib.rows(chosen + 101))
        for td, ids in chain:
            lib.check_rows(td, np.where(np.isin(ids, chosen), ids + 101, ids))

    run(lib, check, 100)


def dims(ids, extra=0):
    return st.integers(-ids.ndim - extra, ids.ndim + extra - 1)


def read(draw, lib, td, ids):
    index = draw_index(draw, ids.shape)
    return td[spelled(draw, lib, index)], modelled(ids, index)


def write(draw, lib, td, ids):
    td, index, places = td.clone(), draw_index(draw, ids.shape), grid(*ids.shape)
    chosen = modelled(places, index)
    td[spelled(draw, lib, index)] = lib.rows(chosen + 501)
    return td, np.where(np.isin(places, chosen), places + 501, ids)


def reshape(draw, lib, td, ids):
    shape = draw(st.sampled_from([(ids.size,), (1, ids.size), ids.shape[::-1]]))
    return td.reshape(shape), ids.reshape(shape)


def unsqueeze(draw, lib, td, ids):
    dim = draw(dims(ids, 1))
    return td.unsqueeze(dim), np.expand_dims(ids, dim)


def squeeze(draw, lib, td, ids):
    return td.squeeze(), ids.squeeze()


def expand(draw, lib, td, ids):
    shape = (2, *[2 if size == 1 else size for size in ids.shape])
    return td.expand(shape), np.broadcast_to(ids, shape)


def stack(draw, lib, td, ids):
    dim = draw(dims(ids, 1))
    return tensordict.stack([td, lib.rows(ids + 31)], dim), np.stack([ids, ids + 31], dim)


def where(draw, lib, td, ids):
    mask = array_of(draw, st.booleans(), ids.shape, bool)
    return td.where(lib.array(mask), lib.rows(ids + 71)), np.where(mask, ids, ids + 71)


def duplicate(draw, lib, td, ids):
    how = draw(st.sampled_from([copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]))
    return how(td), ids


def permute(draw, lib, td, ids):
    order = draw(st.permutations(range(ids.ndim)))
    return td.permute(order), ids.transpose(order)


def cat(draw, lib, td, ids):
    dim = draw(dims(ids))
    return tensordict.cat([lib.rows(ids + 51), td], dim), np.concatenate([ids + 51, ids], dim)


def split(draw, lib, td, ids):
    dim = draw(dims(ids))
    cut, side = draw(st.integers(0, ids.shape[dim])), draw(st.integers(0, 1))
    return td.split([cut, ids.shape[dim] - cut], dim)[side], np.split(ids, [cut], dim)[side]


def unbind(draw, lib, td, ids):
    dim = draw(dims(ids))
    return td.unbind(dim)[-1], np.asarray(ids.take(-1, dim))


def gather(draw, lib, td, ids):
    dim = draw(dims(ids))
    index = array_of(draw, st.integers(0, ids.shape[dim] - 1), ids.shape, "int32")
    return td.gather(dim, lib.array(index)), np.take_along_axis(ids, index, dim)


def steps_for(ids):
    steps = [read, write, reshape, squeeze, where, duplicate]
    if ids.ndim < 4 and ids.size < 30:
        steps += [unsqueeze, expand, stack] + [cat] * bool(ids.ndim)
    if ids.ndim:
        steps += [permute, split] + [unbind, gather] * bool(ids.size)
    return steps


def test_any_chain_of_operations_keeps_the_entries_together(lib):
    def check(draw):
        ids = grid(*draw(SHAPES))
        td = lib.rows(ids)
        for _ in range(draw(st.integers(2, 5))):
            td, ids = draw(st.sampled_from(steps_for(ids)))(draw, lib, td, ids)
            lib.check_rows(td, ids)

    run(lib, check, 120)
