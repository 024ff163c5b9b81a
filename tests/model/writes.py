"""The steps that write: rows, whole containers, single entries, and arithmetic in place."""

import operator
from dataclasses import replace

import numpy as np
import pytest
from model.memory import RAGGED, TEXT, Tree, each
from model.reads import draw_array_index, draw_basic_index

LARGEST = 2**20
"""Sums stay below this, where float32 is exact."""


def _ragged_lengths(values):
    ragged = {path: rows for path, rows in values.leaves().items() if path[-1] == RAGGED}
    return {path: each(len, rows).tolist() for path, rows in ragged.items()}


def _shortened(values, rank):
    """Return the same arrays under fewer batch dimensions."""
    return replace(values, batch=values.batch[:rank])


def _find_live_operand(world, held):
    """Return a live container, or a view of one, with the shapes of `held`. Or None."""
    form = (held.layout(), _ragged_lengths(held))
    for other in world.random.sample(world.pool, len(world.pool)):
        for index in [(), *[draw_basic_index(world, other.batch) for _ in range(4)]]:
            values = world.memory.read(other.cells.at(index))
            if (values.layout(), _ragged_lengths(values)) == form:
                return other.real[index] if index else other.real, values, f"{other.name}[{index}]"
    return None


def draw_operand(world, held, whole=False, may_be_live=True):
    """Return a container that lines up with the values `held`, its values, and its description.

    With `whole`, it has all their arrays.
    """
    rank, form = len(held.batch), world.random.choice(["same", "live", "live", "rows", "element"])
    if form == "live" and may_be_live and (found := _find_live_operand(world, held)):
        return found
    values = world.draw_values(held)
    if form in ("rows", "element") and rank and not (whole and _ragged_lengths(held)):
        values, fewer = values.without(TEXT, RAGGED), world.random.randrange(rank)
        if form == "rows":
            return world.build(_shortened(values, fewer)), values, f"rows with {fewer} dimensions"
        values = values.at((0,) * (rank - fewer))
        return world.build(values), values, f"an element with {fewer} dimensions"
    return world.build(values), values, "new values"


def _draw_index(world, live):
    if world.chance(0.5):
        return draw_array_index(world, live.batch)
    index = draw_basic_index(world, live.batch)
    return index, index


def write_rows(world, live):
    if not live.batch:
        return
    index, given = _draw_index(world, live)
    cells = live.cells.at(index)
    operand, values, text = draw_operand(world, world.memory.read(cells))
    if world.chance(0.7):
        world.log.append(f"{live.name}[{index}] = {text}")
        live.real[given] = operand
    else:
        world.log.append(f"{live.name}.update_at_({text}, {index})")
        live.real.update_at_(operand, given)
    world.memory.write(cells, values)


def resize_rows(world, live):
    """Write ragged rows of other lengths."""
    if RAGGED not in world.keys or live.traits & {"mapped", "parts"}:
        return
    index, given = _draw_index(world, live) if live.batch else ((), ())
    cells = live.cells.at(index)
    values = world.draw_values(cells, keep_lengths=False)
    world.log.append(f"{live.name}[{index}] = rows of new lengths")
    live.real[given] = world.build(values)
    world.memory.write(cells, values)


def write_all(world, live):
    operand, values, text = draw_operand(world, world.memory.read(live.cells))
    method = world.random.choice(["update_", "copy_"])
    world.log.append(f"{live.name}.{method}({text})")
    getattr(live.real, method)(operand)
    world.memory.write(live.cells, values)


def _only(tree, path):
    entry = tree.entries[path[0]]
    return Tree(tree.batch, {path[0]: _only(entry, path[1:]) if path[1:] else entry})


def write_entry(world, live):
    path = world.random.choice([*live.cells.without(RAGGED).leaves()])
    cells = _only(live.cells, path)
    index, given = _draw_index(world, live) if live.batch and world.chance(0.6) else ((), ())
    cells = cells.at(index)
    values = world.draw_values(cells)
    value = world.build_entry(path[-1], values.leaves()[path])
    if index:
        world.log.append(f"{live.name}.set_at_({path}, new values, {index})")
        live.real.set_at_(path, value, given)
    else:
        world.log.append(f"{live.name}.set_({path}, new values)")
        live.real.set_(path, value)
    world.memory.write(cells, values)


def replace_entry(world, live):
    """Bind a key to a new array, which parts it from the container's views and sources."""
    keys = [key for key in ("a", "b", "c") if key in live.cells.entries]
    # The model has no members of lazy stacks, and needs the ends of chains of sources to stay.
    if not keys or "mapped" in live.traits or any("lazy" in other.traits for other in world.pool):
        return
    key = world.random.choice(keys)
    cells = _only(live.cells, (key,))
    is_linked = world.memory.is_linked
    if is_linked(cells) or not any(is_linked(other.cells) for other in world.pool):
        values = world.draw_values(cells)
        world.log.append(f"{live.name}.set({key!r}, new values)")
        live.real.set(key, world.build_entry(key, values.entries[key]))
        world.sources.append(live.real)
        live.cells.entries |= world.memory.allocate(values).entries


def _computed(function, *trees):
    """Apply a function of numbers to the arrays and the ragged rows of trees."""

    def on_entry(key, *arrays):
        arrays = np.broadcast_arrays(*arrays)
        if key == RAGGED:
            return each(lambda *rows: tuple(map(function, *rows)), *arrays)
        return each(function, *arrays)

    first, *rest = trees
    return first.without(TEXT).map(on_entry, *rest)


def fill(world, live):
    number = world.random.randrange(100)
    if live.batch and world.chance(0.6):
        index, given = _draw_index(world, live)
        world.log.append(f"{live.name}[{index}] = {number}")
        live.real[given] = number
    elif live.batch and world.chance(0.5):
        mask = np.array([world.chance(0.5) for _ in range(np.prod(live.batch))]).reshape(live.batch)
        world.log.append(f"{live.name}.masked_fill_({mask.tolist()}, {number})")
        live.real.masked_fill_(world.lib.array(mask), number)
        index = (mask,)
    else:
        world.log.append(f"{live.name}.zero_()")
        live.real.zero_()
        index, number = (), 0
    cells = live.cells.at(index)
    present = world.memory.read(world.memory.roots(cells))  # A fill changes no row's length.
    world.memory.write(cells, _computed(lambda _: number, present))


IN_PLACE = {"add_": operator.add, "sub_": operator.sub, "maximum_": max, "minimum_": min}


def _is_small(values):
    arrays = values.without(TEXT).leaves().values()
    return all(np.max(np.abs(value)) < LARGEST for array in arrays for value in array.flat)


def compute_in_place(world, live):
    # A view that has not seen a write to its source starts from the source's values.
    before = world.memory.read(world.memory.roots(live.cells))
    if not _is_small(before):
        return
    method = world.random.choice([*IN_PLACE])
    if world.chance(0.3):
        operand = world.random.randrange(100)
        values, text = _computed(lambda _: operand, before), str(operand)
    else:
        is_current = world.memory.is_current(live.cells)
        operand, values, text = draw_operand(world, before, whole=True, may_be_live=is_current)
    world.log.append(f"{live.name}.{method}({text})")
    getattr(live.real, method)(operand)
    world.memory.write(live.cells, _computed(IN_PLACE[method], before, values))


def compute(world, live):
    held = world.memory.read(live.cells)
    operand, values, text = draw_operand(world, held, whole=True)
    expected = _computed(operator.sub, held, values)
    world.log.append(f"{live.name} - {text}")
    result = live.real - operand
    for path, array in held.leaves().items():
        if path[-1] == TEXT:
            expected = _with(expected, path, array)
    world.check("The difference", result, world.memory.allocate(expected))


def _with(tree, path, array):
    entry = _with(tree.entries[path[0]], path[1:], array) if path[1:] else array
    return Tree(tree.batch, {**tree.entries, path[0]: entry})


def read_and_write_back(world, live):
    if not (live.batch and world.memory.is_current(live.cells)):
        return
    if world.chance(0.3):
        world.log.append(f"{live.name}.apply_(lambda x: x + 1)")
        live.real.apply_(lambda x: x + 1)
        index = ()
    else:
        index, given = _draw_index(world, live)
        world.log.append(f"{live.name}[{index}] += 1")
        live.real[given] += 1
    cells = live.cells.at(index)
    world.memory.write(cells, _computed(lambda x: x + 1, world.memory.read(cells)))


def write_wrongly(world, live):
    """Make a write whose last array has a wrong shape. It must raise, and change nothing."""
    values = world.draw_values(world.memory.read(live.cells))
    path, array = [*values.without(TEXT, RAGGED).leaves().items()][-1]
    operand = world.build(_with(values, path, np.zeros((*array.shape, 5, 7))))
    method = world.random.choice(["update_", "add_"])
    world.log.append(f"{live.name}.{method}(a wrong shape under {path})")
    with pytest.raises((ValueError, RuntimeError)):
        getattr(live.real, method)(operand)


WRITES = {
    write_rows: 8,
    resize_rows: 2,
    write_all: 4,
    write_entry: 3,
    replace_entry: 2,
    fill: 3,
    compute_in_place: 6,
    compute: 2,
    read_and_write_back: 3,
    write_wrongly: 1,
}
"""Each step, and how often it is drawn."""

ORDER_FREE = (fill, compute, write_wrongly)
"""The steps whose result is defined for a container that holds one cell twice."""
