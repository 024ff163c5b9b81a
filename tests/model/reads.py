"""The steps that make a container: new ones, views, holders of others, and copies."""

import copy
import pickle

import numpy as np
from model.memory import RAGGED, TEXT, Tree
from model.world import record_class

import tensordict
from tensordict import TensorDict, lazy_stack


def draw_basic_index(world, batch):
    """Return integers, slices and None that select at least one element."""
    index = []
    for size in batch[: world.random.randint(min(1, len(batch)), len(batch))]:
        first = world.random.randrange(size)
        choices = [first, first - size, slice(first, None), slice(None, first + 1), slice(None)]
        index.append(world.random.choice([*choices, slice(None, None, 2), slice(first, None, -1)]))
    if len(batch) < 3 and world.chance(0.1):
        index.insert(world.random.randint(0, len(index)), None)
    return tuple(index)


def draw_array_index(world, batch):
    """Return an index for the model and the same for a container. Rows often repeat."""
    dim = world.random.randrange(len(batch))
    size = batch[dim]
    if world.chance(0.3):
        chosen = np.array([world.chance(0.6) for _ in range(size)])
        chosen[world.random.randrange(size)] = True
    else:
        count = world.random.choice([world.size, size, size + 1])
        chosen = np.array(world.random.choices(range(-size, size), k=count), "int32")
    given = world.random.choice([np.ndarray.tolist, np.array, world.lib.array])(chosen)
    before = (slice(None),) * dim
    return (*before, chosen), (*before, given)


def is_reversed(index):
    return any(isinstance(part, slice) and part.step == -1 for part in index)


def view_cells(world, cells, index):
    """Return the cells of the view at a basic index."""
    is_copy = world.memory.is_linked(cells) or (world.lib.name == "torch" and is_reversed(index))
    shares = world.lib.mutable and not is_copy
    return cells.at(index) if shares else world.memory.link(cells.at(index))


def create(world, _):
    batch = world.draw_batch()
    values = world.draw_tree(batch)
    real, kind = world.build(values), world.random.choice(["dense", "record", "mapped", "lazy"])
    text = f"{kind} {values.layout()}"
    if kind == "record":
        record = record_class(tuple(values.entries)).from_tensordict(real)
        world.add_independent(text, record, values, {kind})
    elif kind == "mapped" and world.lib.can_map:
        path = world.folder / f"store{world.count}"
        world.add_independent(text, real.memmap(path), values, {kind}, path)
    elif kind == "lazy" and batch:
        dim = world.random.randrange(len(batch))
        members = [world.build(values.at((*[slice(None)] * dim, i))) for i in range(batch[dim])]
        world.add_independent(f"{text} along {dim}", lazy_stack(members, dim), values, {kind})
    else:
        world.add_independent(f"dense {values.layout()}", real, values)


def view(world, live):
    """Index once or twice. Nothing keeps the view in between alive."""
    real, cells, text = live.real, live.cells, live.name
    for _ in range(world.random.choice([1, 1, 2])):
        if cells.batch:
            index = draw_basic_index(world, cells.batch)
            real, cells, text = real[index], view_cells(world, cells, index), f"{text}[{index}]"
    if real is not live.real:
        world.add(text, real, cells, live.traits)


def piece(world, live):
    if not live.batch:
        return
    dim = world.random.randrange(len(live.batch))
    place = world.random.randrange(live.batch[dim])
    if world.chance(0.5):
        real, last, text = live.real.unbind(dim)[place], place, f"unbind({dim})[{place}]"
    else:
        place //= 2
        real, text = live.real.split(2, dim)[place], f"split(2, {dim})[{place}]"
        last = slice(2 * place, 2 * place + 2)
    cells = view_cells(world, live.cells, (*[slice(None)] * dim, last))
    world.add(f"{live.name}.{text}", real, cells, live.traits)


def stack_of_views(world, live):
    if live.batch and "record" not in live.traits:
        dim = world.random.randrange(len(live.batch))
        cells, traits = view_cells(world, live.cells, ()), live.traits | {"lazy"}
        world.add(f"{live.name}.to_lazystack({dim})", live.real.to_lazystack(dim), cells, traits)


def _with_like_layout(world, live):
    layout = live.cells.layout()
    return [
        other
        for other in world.pool
        if (other.cells.layout(), other.real.device) == (layout, live.real.device)
        and ("record" in other.traits) == ("record" in live.traits)
    ]


def stack_lazily(world, live):
    like = _with_like_layout(world, live)
    if len(live.batch) > 2:
        return
    members = world.random.sample(like, min(len(like), world.size))
    dim = world.random.randint(0, len(live.batch))
    first, *rest = [member.cells for member in members]
    world.add(
        f"lazy_stack([{', '.join(member.name for member in members)}], {dim})",
        lazy_stack([member.real for member in members], dim),
        first.moved(lambda *arrays: np.stack(arrays, dim), *rest),
        frozenset({"lazy"}).union(*[member.traits for member in members]),
    )


def nest(world, live):
    """Put two containers under a new one, which may have fewer batch dimensions."""
    other = world.random.choice(world.pool)
    if len(live.cells.leaves()) + len(other.cells.leaves()) > 12:
        return
    rank = world.random.choice([len(live.batch), world.random.randint(0, len(live.batch))])
    while live.batch[:rank] != other.batch[:rank]:
        rank -= 1
    batch = live.batch[:rank]
    world.add(
        f"TensorDict(left={live.name}, right={other.name})",
        TensorDict(left=live.real, right=other.real, batch_size=batch),
        Tree(batch, {"left": live.cells, "right": other.cells}),
        live.traits | other.traits,
    )


def child(world, live):
    keys = [key for key, entry in live.cells.entries.items() if isinstance(entry, Tree)]
    if keys:
        key = world.random.choice(keys)
        world.add(f"{live.name}[{key!r}]", live.real.get(key), live.cells.entries[key], live.traits)


def _add_copy(world, text, real, values, traits):
    """Add a result that has memory of its own. A lazy stack may hand on its members."""
    if "lazy" in traits:
        real, text = real.clone(), f"{text}.clone()"
    world.add_independent(text, real, values, traits - {"mapped"})


def _add_alias(world, text, real, cells, traits):
    """Add a result that writes to its source only by sharing memory with it."""
    if world.lib.mutable and not world.memory.is_linked(cells):
        world.add(text, real, cells, traits)
    else:
        values = world.memory.read(cells)
        world.add_independent(f"{text}.clone()", real.clone(), values, traits - {"mapped"})


def reshape(world, live):
    rank = len(live.batch)
    if rank >= 2 and world.chance(0.7):
        dims = world.random.sample(range(rank), 2)
        real, text = live.real.transpose(*dims), f"{live.name}.transpose(*{dims})"
        cells = live.cells.moved(lambda array: array.swapaxes(*dims))
    elif rank < 3:
        dim = world.random.randint(0, rank)
        real, text = live.real.unsqueeze(dim), f"{live.name}.unsqueeze({dim})"
        cells = live.cells.moved(lambda array: np.expand_dims(array, dim))
    else:
        return
    _add_alias(world, text, real, cells, live.traits)


def select_keys(world, live):
    if len(live.cells.entries) > 1 and "record" not in live.traits:
        key = world.random.choice([*live.cells.entries])
        cells = live.cells.at(())
        del cells.entries[key]
        if cells.without(TEXT, RAGGED).leaves():
            text = f"{live.name}.exclude({key!r})"
            _add_alias(world, text, live.real.exclude(key), cells, live.traits)


def select_rows(world, live):
    if live.batch:
        index, given = draw_array_index(world, live.batch)
        values = world.memory.read(live.cells).at(index)
        _add_copy(world, f"{live.name}[{index}]", live.real[given], values, live.traits)


def duplicate(world, live):
    ways = {"clone": lambda td: td.clone(), "deepcopy": copy.deepcopy}
    if world.memory.overlaps_itself(live.cells):
        del ways["deepcopy"]  # It keeps what is one object one.
    elif not live.traits & {"record", "mapped"}:
        ways["pickled"] = lambda td: pickle.loads(pickle.dumps(td))
    way = world.random.choice([*ways])
    values, traits = world.memory.read(live.cells), live.traits - {"mapped"}
    world.add_independent(f"{way}({live.name})", ways[way](live.real), values, traits)


def join(world, live):
    other = world.random.choice(_with_like_layout(world, live))
    if not live.batch or np.prod(live.batch) > 9:
        return
    dim = world.random.randrange(len(live.batch))
    first, second = world.memory.read(live.cells), world.memory.read(other.cells)
    _add_copy(
        world,
        f"cat([{live.name}, {other.name}], {dim})",
        tensordict.cat([live.real, other.real], dim),
        first.moved(lambda *arrays: np.concatenate(arrays, dim), second),
        live.traits | other.traits,
    )


def reopen(world, _):
    """Check that every write to a mapped container has reached its files."""
    for live in world.pool:
        if live.path is not None:
            world.log.append(f"load_memmap({live.name})")
            world.check(f"{live.name} on disk", TensorDict.load_memmap(live.path), live.cells)


READS = {
    create: 2,
    view: 8,
    piece: 2,
    stack_of_views: 2,
    stack_lazily: 3,
    nest: 2,
    child: 2,
    reshape: 2,
    select_keys: 1,
    select_rows: 1,
    duplicate: 1,
    join: 1,
    reopen: 1,
}
"""Each step, and how often it is drawn."""
