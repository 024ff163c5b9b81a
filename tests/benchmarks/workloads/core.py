"""Everyday operations on 8 entries at the top, and 4 in each of two nested containers."""

from typing import Any

import numpy as np
from frameworks import Array, Framework

from tensordict import TensorDict
from workloads.data import KEYS, ROWS, Flat, make_both, make_flat, nest, some_rows
from workloads.registry import Ways, workload


@workload("core", on_arrays=False, in_batch=True)
def construct(fw: Framework) -> Ways:
    flat = make_flat(fw)
    nested, make = nest(flat), fw.container or TensorDict
    return Ways(
        lambda: make(nested, [ROWS]),
        lambda: {key: x for key, x in flat.items() if x.shape[0] == ROWS},
    )


@workload("core", on_arrays=False, in_batch=True)
def get(fw: Framework) -> Ways:
    td, flat = make_both(fw)
    return Ways(lambda: td["a3"], lambda: flat["a3"])


@workload("core", on_arrays=False)
def get_nested(fw: Framework) -> Ways:
    td, flat = make_both(fw)
    return Ways(lambda: td["left", "b1"], lambda: flat["left.b1"])


@workload("core", on_arrays=False, in_batch=True)
def set_key(fw: Framework) -> Ways:
    td, flat = make_both(fw)
    value = flat["a0"]

    def assign(target: Any) -> Any:
        target["a3"] = value
        return target

    return Ways(lambda: assign(td), lambda: assign(flat))


@workload("core", on_arrays=False)
def select(fw: Framework) -> Ways:
    td, flat = make_both(fw)
    return Ways(
        lambda: td.select("a0", "a1", ("left", "b0")),
        lambda: {key: flat[key] for key in ("a0", "a1", "left.b0")},
    )


@workload("core", on_arrays=False)
def flatten_keys(fw: Framework) -> Ways:
    td, flat = make_both(fw)
    return Ways(lambda: td.flatten_keys(), lambda: {key: x for key, x in flat.items()})  # noqa: C416


def indexing(fw: Framework, index: Any) -> Ways:
    """Return the ways to read the rows at `index`."""
    td, flat = make_both(fw)
    return Ways(
        lambda: td[index],
        lambda: {key: x[index] for key, x in flat.items()},
        lambda: fw.tree_map(lambda x: x[index], flat),
    )


@workload("core", in_batch=True)
def index_int(fw: Framework) -> Ways:
    return indexing(fw, 3)


@workload("core", in_batch=True)
def index_slice(fw: Framework) -> Ways:
    return indexing(fw, slice(32, 64))


@workload("core", in_batch=True)
def index_32_rows(fw: Framework) -> Ways:
    return indexing(fw, some_rows(fw))


@workload("core", in_batch=True)
def index_mask(fw: Framework) -> Ways:
    return indexing(fw, fw.array(np.random.default_rng(0).random(ROWS) < 0.5))


@workload("core", in_batch=True)
def write_32_rows(fw: Framework) -> Ways:
    (td, flat), index = make_both(fw), some_rows(fw)
    # At a repeated row the last value wins here, but a loop on a GPU may keep any of them. Equal
    # values at the repeats make the results comparable.
    new_flat = {key: x[index] for key, x in make_flat(fw, seed=1).items()}
    new_td = (fw.container or TensorDict)(nest(new_flat), [len(index)])

    def container() -> TensorDict:
        td[index] = new_td
        return td

    def loop() -> Flat:
        for key, x in flat.items():
            x[index] = new_flat[key]
        return flat

    return Ways(
        container,
        loop,
        jax=lambda: fw.tree_map(lambda x, new: x.at[index].set(new), flat, new_flat),
    )


@workload("core")
def reshape(fw: Framework) -> Ways:
    td, flat = make_both(fw)
    return Ways(
        lambda: td.reshape(16, 16),
        lambda: {key: x.reshape(16, 16, *x.shape[1:]) for key, x in flat.items()},
        lambda: fw.tree_map(lambda x: x.reshape(16, 16, *x.shape[1:]), flat),
    )


@workload("core")
def clone(fw: Framework) -> Ways:
    td, flat = make_both(fw)
    copy = fw.copy
    return Ways(
        lambda: td.clone(),
        lambda: {key: copy(x) for key, x in flat.items()},
        lambda: fw.tree_map(copy, flat),
    )


@workload("core", in_batch=True)
def add(fw: Framework) -> Ways:
    (td, flat), (other_td, other_flat) = make_both(fw), make_both(fw, seed=1)
    return Ways(
        lambda: td + other_td,
        lambda: {key: x + other_flat[key] for key, x in flat.items()},
        lambda: fw.tree_map(lambda x, y: x + y, flat, other_flat),
    )


@workload("core")
def apply(fw: Framework) -> Ways:
    td, flat = make_both(fw)

    def double(x: Array) -> Array:
        return x * 2

    return Ways(
        lambda: td.apply(double),
        lambda: {key: double(x) for key, x in flat.items()},
        lambda: fw.tree_map(double, flat),
    )


def joining(fw: Framework, count: int, method: str, join_arrays: Any) -> Ways:
    """Return the ways to join `count` containers."""
    tds, flats = map(list, zip(*[make_both(fw, seed=seed) for seed in range(count)]))
    join_containers = getattr(type(tds[0]), method)
    return Ways(
        lambda: join_containers(tds),
        lambda: {key: join_arrays([flat[key] for flat in flats]) for key in KEYS},
        lambda: fw.tree_map(lambda *xs: join_arrays(xs), *flats),
    )


@workload("core", in_batch=True)
def stack_64(fw: Framework) -> Ways:
    return joining(fw, 64, "stack", fw.stack)


@workload("core", in_batch=True)
def cat_2(fw: Framework) -> Ways:
    return joining(fw, 2, "cat", fw.concat)


@workload("core")
def unbind_32(fw: Framework) -> Ways:
    td, flat = make_both(fw, 32)

    # Iterating over an array is each framework's own unbind.
    def loop() -> list[Flat]:
        return [dict(zip(flat, row)) for row in zip(*flat.values())]

    return Ways(lambda: td.unbind(0), loop)
