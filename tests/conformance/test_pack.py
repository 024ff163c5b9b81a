"""`pack` and `PackLayout`."""

import dataclasses
import pickle

import numpy as np
import pytest
from conformance.test_random_programs import run
from helpers import device_of, grid, host, snapshot
from hypothesis import strategies as st

from tensordict import PackLayout, TensorDict, UnbatchedTensor
from tensordict.nested import nested_tensor

FLAT = [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]]


@pytest.fixture
def td(lib):
    flat = np.array(FLAT, "int32")
    sub = lib.make({"b": flat[:, 1:3]}, [2, 2])
    return lib.make({"v": flat[:, None, 3:], "sub": sub, "a": flat[:, 0]}, [2])


def contents(td):
    """Return a snapshot that does not depend on the order of the keys."""
    items = td.items(include_nested=True)
    return td.batch_size, {
        k: v.batch_size if isinstance(v, TensorDict) else snapshot(v) for k, v in items
    }


def test_columns_are_in_the_order_of_the_sorted_keys(lib, td):
    flat, layout = td.pack()
    lib.check(flat, FLAT, "int32")
    assert (layout.keys, layout.shapes) == (("a", ("sub", "b"), "v"), ((), (2,), (1, 3)))
    assert (layout.offsets, layout.numel, layout.dim) == ((0, 1, 3), 6, -1)
    assert (layout.nested, layout.cls) == ((("sub", (2,), None),), None)
    assert type(layout.shapes[0]) is type(td.batch_size)
    lib.check(td.to_lazystack().pack()[0], FLAT)


def test_dim_is_stored_from_the_end(lib, td):
    assert td.pack(1)[1] == td.pack(-1)[1] != td.pack(0)[1]
    flat, layout = td.pack(0)
    lib.check(flat, np.transpose(FLAT))
    assert layout.dim == -2
    assert layout.unpack(lib.zeros(4, 6, 3)).batch_size == (4, 3)
    with pytest.raises(IndexError):
        td.pack(2)


@pytest.mark.parametrize("index", [0, np.s_[:1], np.s_[:0], None], ids=str)
def test_the_other_dimensions_become_the_batch_size(td, index):
    flat, layout = td.pack()
    assert contents(layout.unpack(flat[index, ...])) == contents(td[index])


@pytest.mark.parametrize("dim", [0, 1])
def test_pack_copies_and_unpack_gives_views_where_there_are_any(lib, td, dim):
    flat, layout = td.pack(dim)
    layout.unpack(flat).zero_()
    assert host(flat).any() != lib.mutable
    lib.check(td.pack()[0], FLAT)
    flat, layout = td.select("a").pack(dim)
    layout.unpack(flat).zero_()
    lib.check(td["a"], [0, 6])


def test_a_layout_is_a_frozen_value(td):
    layout = td.pack()[1]
    by_hand = PackLayout(
        ["a", ("sub", "b"), ("v",)], [[], [2], (1, 3)], -1, [("sub", [2], None)], layout.device
    )
    assert len({layout, by_hand, td[:1].pack()[1], pickle.loads(pickle.dumps(layout))}) == 1
    assert layout != td.exclude("a").pack()[1]
    with pytest.raises(dataclasses.FrozenInstanceError):
        layout.dim = 0
    with pytest.raises(ValueError, match="each key once"):
        PackLayout(("a", "a"), ((), ()))


def test_a_layout_unpacks_an_array_of_another_backend(lib, td):
    out = td.pack()[1].unpack(np.array(FLAT))
    assert (out.backend, out["sub", "b"].tolist()) == ("numpy", [[1, 2], [7, 8]])
    layout = out.pack()[1]
    lib.check(layout.unpack(lib.array(FLAT))["sub", "b"], [[1, 2], [7, 8]])


def test_the_result_has_a_device_only_if_the_source_had_one(lib):
    # The default device is named, because JAX's uncommitted arrays have none.
    flat = lib.backend.from_numpy(np.zeros((2, 1), "float32"), device_of(lib.zeros(1)))
    assert PackLayout(("a",), ((),)).unpack(flat).device is None
    layout = TensorDict(a=np.zeros(2), batch_size=[2], device="cpu").pack()[1]
    assert layout.unpack(flat).device == device_of(flat)


def test_a_given_layout_sets_the_order(lib, td):
    layout = PackLayout(("v", "a", ("sub", "b")), ((1, 3), (), (2,)))
    flat, same = td.pack(layout=layout)
    assert same is layout
    lib.check(flat, np.array(FLAT)[:, [3, 4, 5, 0, 1, 2]])
    lib.check(layout.unpack(flat)["sub", "b"], [[1, 2], [7, 8]])


def test_what_does_not_match_the_layout_is_refused(lib, td):
    layout = td.pack()[1]
    with pytest.raises(KeyError, match="layout has entry 'a'"):
        td.exclude("a").pack(layout=layout)
    with pytest.raises(KeyError, match="container has entry 'z'"):
        td.copy().set("z", td["a"]).pack(layout=layout)
    with pytest.raises(ValueError, match="'a'"):
        td.copy().set("a", td["v"]).pack(layout=layout)
    with pytest.raises(ValueError, match="dim -1"):
        td.pack(0, layout=layout)
    for shape in [(2, 5), (6, 2), ()]:
        with pytest.raises(ValueError, match="6 columns"):
            layout.unpack(lib.zeros(*shape))


@pytest.mark.parametrize(
    "value",
    [
        lambda lib: lib.zeros(2),
        lambda lib: "text",
        lambda lib: UnbatchedTensor(lib.array([1])),
        lambda lib: nested_tensor([lib.array([1]), lib.array([2, 3])]),
    ],
    ids=["dtype", "non-tensor", "unbatched", "nested"],
)
def test_an_entry_that_cannot_be_packed_is_named(lib, td, value):
    with pytest.raises(TypeError, match="culprit"):
        td.set("culprit", value(lib)).pack()


def test_a_container_without_arrays(lib):
    td = lib.make({"sub": {}}, [2])
    flat, layout = td.pack()
    lib.check(flat, np.zeros((2, 0)))
    assert contents(layout.unpack(flat)) == contents(td)


def test_pack_then_unpack_returns_the_container(lib):
    shapes = st.sampled_from([(), (1,), (0,), (2,), (2, 3)])

    def tree(draw, batch, depth):
        entries = {}
        for key in draw(st.lists(st.sampled_from(["b", "a", "a.b", "c"]), unique=True)):
            shape = batch + draw(shapes)
            nests = depth and draw(st.booleans())
            start = draw(st.integers(0, 99))
            entries[key] = tree(draw, shape, depth - 1) if nests else grid(*shape, start=start)
        return lib.make(entries, batch)

    def check(draw):
        td = tree(draw, draw(shapes), 2)
        dim = draw(st.integers(-td.ndim - 1, td.ndim))
        flat, layout = td.pack(dim)
        assert flat.shape[dim] == layout.numel
        assert contents(layout.unpack(flat)) == contents(td)
        lib.check(layout.unpack(flat).pack(dim, layout=layout)[0], host(flat))

    run(lib, check, 90)
