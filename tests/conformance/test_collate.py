"""`collate` and `merge_tensordicts`."""

import operator
from collections import OrderedDict, UserDict, namedtuple

import pytest
from helpers import host, snapshot
from stores import run_python

from tensordict import (
    LazyStackedTensorDict,
    TensorDict,
    collate,
    lazy_stack,
    merge_tensordicts,
    nested,
    pad_sequence,
)
from tensordict.backend import get_backend

T, F = True, False
Pair = namedtuple("Pair", "data label")


@pytest.fixture
def samples(lib):
    return [
        lib.make({"ids": [1], "sub": {"w": [0.5, 1.5], "n": 1}, "text": "one"}),
        lib.make({"ids": [2, 3], "sub": {"w": [2.5], "n": 2}, "text": "two"}),
    ]


def test_containers_are_stacked_densely_if_they_can_be(lib, samples):
    td = collate([lib.rows(3), lib.rows(1)])
    assert type(td) is TensorDict
    lib.check_rows(td, [3, 1])
    assert type(collate(samples)) is LazyStackedTensorDict


@pytest.mark.parametrize("form", [lambda td: td, TensorDict.to_dict], ids=["container", "dict"])
def test_chosen_keys_are_padded_or_nested(lib, samples, form):
    before = list(map(snapshot, samples))
    td = collate(
        list(map(form, samples)), pad_keys={"ids": -1}, nested_keys=[("sub", "w")], mask_key="valid"
    )
    assert (type(td), td.batch_size, td["text"]) == (TensorDict, (2,), ["one", "two"])
    lib.check(td["ids"], [[1, -1], [2, 3]], "int32")
    lib.check(td["valid", "ids"], [[T, F], [T, T]], "bool")
    lib.check(td["sub", "n"], [1, 2])
    assert td["sub", "w"].tolist() == [[0.5, 1.5], [2.5]]
    td.zero_()
    assert list(map(snapshot, samples)) == before


def test_other_uneven_entries_stay_in_a_lazy_stack(lib, samples):
    td = collate(samples, pad_keys="ids")
    lib.check(td["ids"], [[1, 0], [2, 3]])
    lib.check(td[1]["sub", "w"], [2.5])
    lib.check(samples[0]["ids"], [1])


def test_tuples_dicts_and_lists_are_collated_item_by_item(lib, samples):
    batch = [Pair({"td": td, "both": [lib.array([i, i]), "x"]}, i) for i, td in enumerate(samples)]
    out = collate(batch, pad_keys=["ids", ("sub", "w")])
    assert (type(out), type(out.data), out.data["both"][1]) == (Pair, dict, ["x", "x"])
    lib.check(out.data["td"]["sub", "w"], [[0.5, 1.5], [2.5, 0]])
    lib.check(out.data["both"][0], [[0, 0], [1, 1]])
    assert (get_backend(out.label), host(out.label).tolist()) == (lib.backend, [0, 1])


@pytest.mark.in_memory
def test_a_batch_is_returned_as_it_is(lib):
    td = lib.grid(2)
    assert (collate(td, pad_keys=["obs"]) is td, collate([])) == (T, [])


@pytest.mark.parametrize("held", [lambda td: td, lambda td: td.densify()], ids=["lazy", "nested"])
def test_the_options_apply_to_uneven_rows_that_a_loader_has_indexed(lib, samples, held):
    td = collate(held(lazy_stack(samples))[[1, 0]], pad_keys=["ids"], nested_keys=[("sub", "w")])
    lib.check(td["ids"], [[2, 3], [1, 0]])
    assert td["sub", "w"].tolist() == [[2.5], [0.5, 1.5]]


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"pad_keys": ["absent"]}, KeyError, "absent"),
        ({"nested_keys": ["absent"]}, KeyError, "absent"),
        ({"pad_keys": {"ids": 0.5}}, ValueError, "ids"),
        ({"pad_keys": ["ids"], "nested_keys": ["ids"]}, ValueError, "Choose one"),
        ({"mask_key": "valid"}, ValueError, "pad_keys"),
        ({"pad_keys": ["ids"], "mask_key": "text"}, ValueError, "text"),
        ({"nested_keys": ["ids"]}, ValueError, "neither"),
    ],
    ids=str,
)
def test_a_bad_option_is_named(samples, options, error, match):
    with pytest.raises(error, match=match):
        collate(samples, **options)


def test_samples_that_do_not_match_are_refused(lib):
    with pytest.raises(RuntimeError, match="length 2 in sample 0 and 1 in sample 1"):
        collate([(1, 2), (1,)])
    with pytest.raises(RuntimeError, match=r"keys \['a'\] in sample 0"):
        collate([{"a": 1}, {"b": 1}])
    with pytest.raises(KeyError, match="dicts"):
        collate([1, 2], pad_keys=["ids"])
    with pytest.raises(ValueError, match="pad_sequence"):
        collate([lib.grid(1), lib.grid(2)], pad_keys=["id"])


def test_collate_imports_no_framework(monkeypatch):
    monkeypatch.delenv("TENSORDICT_BACKEND", raising=False)
    program = (
        "import sys; from tensordict import collate\n"
        "td, n = collate([({'x': [1]}, 1), ({'x': [2, 3]}, 2)], pad_keys=['x'])\n"
        "print(td.backend, td['x'].tolist(), n, {'torch', 'jax'} & set(sys.modules))"
    )
    assert run_python(program) == "numpy [[1, 0], [2, 3]] [1 2] set()"


@pytest.fixture
def three(lib):
    return [
        lib.make({"a": [1], "sub": {"b": [2]}, "tag": "first"}, [1]).lock_(),
        lib.make({"a": [10], "sub": {"b": [20], "c": [30]}, "tag": "second"}, [1]),
        lib.make({"a": [100], "sub": {"b": [200], "c": [300]}, "d": {"e": [400]}}, [1]),
    ]


def numbers(td):
    return {key: host(x).item() for key, x in td.flatten_keys().items(leaves_only=True)}


def test_merge_takes_each_key_from_the_first_that_has_it(three):
    before = list(map(snapshot, three))
    merged = merge_tensordicts(*three)
    assert numbers(merged) == {"a": 1, "sub.b": 2, "sub.c": 30, "d.e": 400}
    assert (merged["tag"], merged.batch_size, merged.is_locked) == ("first", (1,), F)
    merged["sub", "new"] = merged["d", "new"] = merged["a"]
    assert list(map(snapshot, three)) == before


def test_a_callback_combines_the_keys_that_all_have(three):
    def total(a, b, c):
        return a + b + c

    merged = merge_tensordicts(*three, callback_exist=total)
    assert numbers(merged) == {"a": 111, "sub.b": 222, "sub.c": 30, "d.e": 400}
    merged = merge_tensordicts(*three, callback_exist={("sub", "b"): total})
    assert numbers(merged) == {"a": 1, "sub.b": 222, "sub.c": 30, "d.e": 400}


def test_lazy_stacks_are_merged_member_by_member(lib, samples):
    td = lazy_stack(samples)
    merged = merge_tensordicts(td.select("ids"), td, callback_exist=operator.add)
    lib.check(merged.get("ids", as_padded_tensor=True), [[2, 0], [4, 6]])
    lib.check(merged[0]["sub", "w"], [0.5, 1.5])
    lib.check(merge_tensordicts(td, lib.make({"z": [7, 8]}, [2]))[1]["z"], 8)
    assert "z" not in samples[1]


def test_merge_refuses_bad_arguments(lib, three):
    with pytest.raises(RuntimeError, match="two"):
        merge_tensordicts(three[0])
    with pytest.raises(KeyError, match="absent"):
        merge_tensordicts(*three, callback_exist={"absent": max})
    with pytest.raises(RuntimeError, match="'z'"):
        merge_tensordicts(three[0], lib.make({"z": [1, 2]}, [2]))


def test_lists_of_different_lengths_are_never_left_unpadded(lib):
    td = TensorDict(ids=[[1], [2, 3]], batch_size=[2])
    for call in (
        lambda: pad_sequence(td),
        lambda: td.to_padded_tensor(),
        lambda: collate(td, pad_keys=["ids"]),
        lambda: collate([td[0], td[0]], pad_keys={"ids": -100}),
        lambda: td.batches_by_length("ids", 8),
    ):
        with pytest.raises(RuntimeError, match=r"'ids'.*nested_tensor"):
            call()
    td["ids"] = nested.nested_tensor([lib.array(ids) for ids in td["ids"]])
    td["spans"] = [(1,), (2, 3)]
    lib.check(pad_sequence(td)["ids"], [[1, 0], [2, 3]])
    assert pad_sequence(td)["spans"] == [(1,), (2, 3)]


@pytest.mark.parametrize("kind", [UserDict, OrderedDict])
def test_any_mapping_is_a_sample(lib, kind):
    samples = [kind(ids=lib.array(ids)) for ids in ([1], [2, 3])]
    lib.check(collate(samples, pad_keys={"ids": -1})["ids"], [[1, -1], [2, 3]])


def test_the_padding_takes_a_side_and_a_length(lib):
    samples = [lib.make({"ids": ids, "label": 7}) for ids in ([1], [2, 3])]
    td = collate(samples, pad_keys=["ids"], mask_key="m", padding_side="left", pad_to_multiple_of=3)
    lib.check(td["ids"], [[0, 0, 1], [0, 2, 3]])
    lib.check(td["m", "ids"], [[F, F, T], [F, T, T]])
    lib.check(td["label"], [7, 7])
    with pytest.raises(ValueError, match="need pad_keys"):
        collate(samples, length=3)


def test_the_options_reach_a_batch_whose_rows_are_even(lib):
    td = lib.make({"ids": [[1], [2]]}, [2])
    lib.check(collate(td, pad_keys=["ids"], length=2)["ids"], [[1, 0], [2, 0]])
    lib.check(collate(td, pad_keys=["ids"], mask_key="m")["m", "ids"], [[T], [T]])


@pytest.mark.parametrize("option", ["pad_keys", "nested_keys"])
def test_a_key_that_a_whole_batch_lacks_raises(lib, option):
    td = lib.make({"ids": [[1], [2]]}, [2])
    for batch in (td, td.to_lazystack()):
        with pytest.raises(KeyError, match="'idz'"):
            collate(batch, **{option: ["idz"]})
