"""Inputs for which the easy answer is a wrong one: each gets the right value, or an error."""

import gc
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from helpers import host

from tensordict import (
    LazyStackedTensorDict,
    MetaData,
    NonTensorData,
    TensorClass,
    TensorDict,
    UnbatchedTensor,
    cat,
    collate,
    lazy_stack,
    nested,
    pad_sequence,
    stack,
)
from tensordict._core.views import Origin


class Column:
    """Another library's column, as its protocols show it."""

    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __array__(self, dtype=None, copy=None):
        return np.array(self.items, dtype)

    def __iter__(self):
        return iter(self.items)


def test_a_column_follows_the_rows(lib):
    columns = {"y": [7, 8, 9], "tag": ["a", "b", "c"], "ids": [[1], [2, 3], []]}
    td = lib.make({"x": [0, 1, 2], **{k: Column(v) for k, v in columns.items()}}, [3])
    lib.check(td[[1, 0]]["y"], [8, 7])
    assert (td[[1, 0]]["tag"], td[[1, 0]]["ids"].tolist()) == (["b", "a"], [[2, 3], [1]])
    td[1:] = {"y": Column([0, 1]), "tag": Column(["p", "q"])}
    lib.check(td["y"], [7, 0, 1])
    assert td["tag"] == ["a", "p", "q"]


@dataclass
class Pair:
    first: Any


def test_what_seems_to_have_rows_and_stays_one_object_gives_a_warning(lib):
    rows = lib.zeros(3)
    for value in (Column([1, 2]), (rows, lib.zeros(3, 2)), Pair(rows), range(3)):
        with pytest.warns(UserWarning, match=r"'y'.*from_any.*NonTensorData") as caught:
            assert TensorDict(y=value, batch_size=[3])["y"] is value
        assert caught[0].filename == __file__
        for wrapper in (NonTensorData, MetaData):
            assert TensorDict(y=wrapper(value), batch_size=[3])["y"] is value


def test_a_pair_in_a_batch_of_two_is_rows_with_a_warning(lib):
    pair = (lib.zeros(2, 4), lib.zeros(2, 4))
    with pytest.warns(UserWarning, match="could be 2 entries"):
        assert tuple(lib.make({"state": pair}, [2])["state"].shape) == (2, 2, 4)
    assert tuple(lib.make({"state": list(pair)}, [2])["state"].shape) == (2, 2, 4)


class Step(TensorClass):
    info: dict[str, Any]


def test_a_dict_field_follows_the_rows(lib):
    step = Step(info={"x": lib.array([1, 2, 3]), "n": {"y": lib.array([4, 5, 6])}}, batch_size=[3])
    assert isinstance(step.info, dict)
    assert list(step.info) == ["x", "n"]
    lib.check(step[[2, 0]].info["n"]["y"], [6, 4])
    lib.check(cat([step, step[:1]]).info["x"], [1, 2, 3, 1])
    step.info["z"] = lib.array([7, 8, 9])
    del step.info["n"]
    step[0] = Step(info={"x": lib.array(0), "z": lib.array(0)})
    for copy in (pickle.loads(pickle.dumps(step)), Step.from_dict(step.to_dict(), batch_size=[3])):
        assert {k: host(v).tolist() for k, v in copy[:2].info.items()} == {"x": [0, 2], "z": [0, 8]}


def test_a_dict_field_without_rows_stays_one_object(lib):
    settings = {"rate": 0.1, "table": lib.zeros(5)}
    assert Step(info=settings, batch_size=[3])[0].info is settings
    with pytest.warns(UserWarning, match="'info'"):
        Step(info={"rate": 0.1, "x": lib.zeros(3)}, batch_size=[3])


def test_the_constructor_calls_a_records_own_setattr(lib):
    class Doubled(TensorClass):
        count: Any
        x: Any

        def __setattr__(self, name, value):
            super().__setattr__(name, value * self.count if name == "x" else value)

    record = Doubled(count=2, x=lib.array([1, 2]), batch_size=[2])
    lib.check(record.x, [2, 4])
    lib.check(record[1:].x, [4])


JOINS = {
    "stack": stack,
    "cat": cat,
    "pad_sequence": pad_sequence,
    "a lazy stack": lambda parts: lazy_stack(parts)["x"],
}


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize(("number", "dtype"), [(100_000, "float16"), (2**24 + 1, "float32")])
def test_a_join_keeps_an_integer_or_refuses(lib, join, number, dtype):
    if lib.name == "array_api_strict" and dtype == "float16":
        pytest.skip("the standard has no float16")
    parts = [lib.make({"x": np.array(x, t)}, [1]) for x, t in (([number], "int32"), ([1], dtype))]
    if lib.name in ("numpy", "cupy", "dask"):  # They promote to float64.
        joined = JOINS[join](parts)
        values = joined["x"] if isinstance(joined, TensorDict) else joined
        assert np.ravel(host(values))[0] == number
    else:
        with pytest.raises(OverflowError, match=f"would change {number}"):
            JOINS[join](parts)


@pytest.mark.parametrize("source", ["float32", "int32"])
@pytest.mark.parametrize(("dtype", "largest"), [("float8_e4m3fn", 448), ("float8_e5m2", 57344)])
def test_a_write_into_8_bit_floats_does_not_overflow(lib, source, dtype, largest):
    if lib.name in ("array_api_strict", "cupy"):
        pytest.skip(f"{lib.name} has no 8-bit floats")
    td = lib.make({"x": [1.0, 2.0]}, [2]).to(dtype)
    td.set_("x", lib.array([-largest, largest], source))
    for write in (
        lambda: td.fill_("x", 2 * largest),
        lambda: td.clone().set_("x", lib.array([1, 2 * largest], source)).to_backend("numpy"),
    ):
        with pytest.raises(OverflowError, match=f"{dtype} cannot hold"):
            write()
    lib.check(td.to("float32")["x"], [-largest, largest], "float32")


def test_parts_take_the_first_dtype_or_refuse(lib):
    large, one = lib.array([2**24 + 1]), lib.array([1.0])
    assert nested.nested_tensor([large, one]).tolist() == [[2**24 + 1], [1]]
    if not lib.is_lazy:  # Its values are not known yet.
        with pytest.raises(OverflowError, match=f"part 1.*would change {2**24 + 1}"):
            nested.nested_tensor([one, large])


def test_a_join_takes_large_integers_that_it_can_keep(lib):
    parts = [
        lib.make({"x": np.array(x, t)}, [1]) for x, t in (([-(2**31)], "int32"), ([1], "float32"))
    ]
    lib.check(cat(parts)["x"], [-(2**31), 1])


def test_a_state_dict_is_copied_into_new_keys(lib):
    source, td = lib.make({"x": [1, 2], "n": {"y": [3, 4]}}, [2]), lib.make({"x": [0, 0]}, [2])
    td.load_state_dict(source.state_dict(), strict=False)
    td.zero_()
    lib.check(source["n", "y"], [3, 4])


def test_zeroing_reaches_an_unbatched_array_and_writing_rows_does_not(lib):
    td = lib.make({"x": [1, 2], "n": {"table": UnbatchedTensor(lib.array([5, 6, 7]))}}, [2])
    td[0] = 9
    lib.check(td["n", "table"].data, [5, 6, 7])
    lib.check(td.fill_("n", 1)["n", "table"].data, [1, 1, 1])
    lib.check(td.zero_()["n", "table"].data, [0, 0, 0])


def test_non_tensor_flags_are_combined(lib):
    first, second = (lib.make({"x": [True, False], "tag": "a"}, [2]) for _ in range(2))
    first["flag"] = NonTensorData(True)
    second["flag"] = NonTensorData(True)
    second[1] = {"flag": False}
    lib.check((first ^ second)["flag"], [False, True])
    lib.check((second | first)["flag"], [True, True])
    assert ((first & second)["flag"], (first ^ second)["tag"]) == ([True, False], "a")
    first ^= second
    assert first["flag"] == [False, True]
    stacked = lazy_stack([first, second.clone()])
    stacked |= second
    assert (first["flag"], stacked[1]["flag"]) == ([True, True], [True, False])
    first[1:] &= second[1:]
    assert first["flag"] == [True, False]


def test_slicing_in_a_loop_keeps_no_chain_of_ancestors(lib):
    def origins():
        return sum(type(each) is Origin for each in gc.get_objects())

    root = view = lib.make({"x": np.zeros(12, "int32")}, [12])
    before = origins()
    for step in range(1, 11):
        view = view[1:]
        view[0] = {"x": step}
    assert origins() - before <= 2
    lib.check(root["x"], [*range(11), 0])


def test_a_row_of_a_lazy_stack_is_written_without_a_look_at_the_others(lib):
    class Watched(TensorDict):
        def __getattribute__(self, name):
            looks.append(name)
            return super().__getattribute__(name)

    looks = []
    rows = [lib.make({"n": {"x": [0, 0]}, "tag": "a"}) for _ in range(2)]
    stacked = LazyStackedTensorDict(*rows, Watched(rows[0].clone().to_dict(), device=lib.device))
    looks.clear()
    stacked.append(rows[0].clone())
    stacked.set_at_(("n", "x"), np.ones((1, 2), "int32"), [1])
    stacked.set_at_("tag", "b", 1)
    stacked[0] = rows[1]
    assert not looks
    assert rows[0].to_dict(convert_tensors=True) == {"n": {"x": [1, 1]}, "tag": "b"}


def test_endless_nesting_names_the_limit(lib):
    cyclic, deep, stacked = [1], 1, lib.make({"x": [1]})
    cyclic.append(cyclic)
    for _ in range(5000):
        deep = [deep]
    for value in (cyclic, deep):
        with pytest.raises(ValueError, match=r"'x'.*at most 100 levels"):
            TensorDict(x=value)
        with pytest.raises(ValueError, match="at most 100 levels"):
            collate([value, value])
    for _ in range(100):
        stacked = lazy_stack([stacked])
    with pytest.raises(ValueError, match="at most 100 levels"):
        lazy_stack([stacked])


def test_collate_names_the_key_to_pad(lib):
    for make in (lib.array, list):
        samples = [{"tokens": make([1, 2])}, {"tokens": make([1, 2, 3])}]
        with pytest.raises(ValueError, match=r"'tokens' has .* sample 1.*pad_keys=\['tokens'\]"):
            collate(samples)


@pytest.mark.parametrize("method", ["save", "memmap_", "consolidate", "to_safetensors"])
def test_a_url_does_not_become_a_folder(lib, method, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OSError, match="is a URL"):
        getattr(lib.make({"x": [1, 2]}, [2]), method)(Path("memory://runs/1"))
    assert not list(tmp_path.iterdir())


def test_a_file_url_is_a_path(lib, tmp_path):
    lib.make({"x": [1, 2]}, [2]).save((tmp_path / "a store").as_uri())
    assert host(TensorDict.load(tmp_path / "a store")["x"]).tolist() == [1, 2]


@pytest.mark.parametrize("take", [lambda td: td, lambda td: td[::-1][::-1]])
def test_a_masked_fill_reaches_overlapping_views(lib, take):
    td = lib.make({"x": [[1, 2], [3, 4]]}, [2, 2])
    mask = lib.array([[[True, False], [False, False]], [[False, False], [False, True]]])
    lazy_stack([take(td), td]).masked_fill_(mask, 0)
    lib.check(td["x"], [[0, 2], [3, 0]])


def test_a_view_and_its_parent_are_updated_in_one_call(lib):
    root = lib.make({"x": [1, 2, 3]}, [3])
    parent = root[::-1]
    TensorDict(view=parent[:2], parent=parent).zero_()
    lib.check(parent["x"], [0, 0, 0])
    lib.check(root["x"], [0, 0, 0])


def test_arithmetic_through_a_ragged_view_keeps_an_earlier_write(lib):
    ids = nested.nested_tensor([lib.array([1]), lib.array([2, 3])])
    td = lib.make({"x": [1, 2], "ids": ids}, [2])
    view = td[::-1]
    td.add_(10)
    view.add_(100)
    lib.check(td["x"], [111, 112])
    assert td["ids"].tolist() == [[111], [112, 113]]


def ragged_rows(lib):
    return lib.make(
        {"ids": nested.nested_tensor([lib.array([0]), lib.array([0])]), "x": [0, 0]}, [2]
    )


@pytest.mark.in_memory
@pytest.mark.parametrize(
    "take", [lambda td: td[1], lambda td: td.unbind(0)[1], lambda td: td[1:][0][None].detach()]
)
def test_a_row_is_written_after_another_has_changed_its_length(lib, take):
    td = ragged_rows(lib)
    row = take(td)
    td[0] = {"ids": lib.array([7, 7])}
    row.add_(1)
    assert td["ids"].tolist() == [[7, 7], [1]]
    row.fill_("ids", 5)
    assert td["ids"].tolist() == [[7, 7], [5]]
    lib.check(td["x"], [0, 1])


@pytest.mark.in_memory
def test_a_row_whose_own_length_has_changed_refuses_a_write(lib):
    td = ragged_rows(lib)
    row = td[0]
    td[0] = {"ids": lib.array([7, 7])}
    with pytest.raises(RuntimeError, match="'ids' of this row: the row has changed shape"):
        row.update_({"x": 3, "ids": lib.array([4])})
    assert (td["ids"].tolist(), host(td["x"]).tolist()) == ([[7, 7], [0]], [0, 0])


@pytest.mark.parametrize("double", [lambda td: td.apply_(lambda x: x * 2), lambda td: td.add_(td)])
def test_an_older_view_is_updated_from_its_parents_values(lib, double):
    td = lib.make({"x": [1, 2]}, [2])
    view = td[::-1][1]
    td += 10
    double(view)
    lib.check(td["x"], [22, 12])


@pytest.mark.parametrize("method", ["set", "set_"])
def test_a_lazy_stack_reads_lists_by_the_batch_size_of_the_nested_container(lib, method):
    inner = {"tag": [["a", "b"], ["c", "d"]], "x": lib.zeros(2, 2)}
    stacked = lib.make({"inner": TensorDict(inner, [2, 2])}, [2]).to_lazystack(0)
    getattr(stacked, method)(("inner", "tag"), [["e", "f"], ["g", "h"]])
    assert stacked["inner"][1, 0]["tag"] == "g"


def test_where_keeps_the_integers_that_it_chooses(lib):
    if lib.name not in ("torch", "jax"):
        pytest.skip(f"{lib.name} has no promotion of int32 to float32")
    whole, real = lib.make({"x": [2**24 + 1, 1]}, [2]), lib.make({"x": [0.5, 0.5]}, [2])
    first, second = lib.array([True, False]), lib.array([False, True])
    lib.check(whole.where(second, real)["x"], [0.5, 1])
    for choose in (lambda: whole.where(first, real), lambda: real.where(second, whole)):
        with pytest.raises(OverflowError, match=f"'x'.*would change {2**24 + 1}"):
            choose()
    mixed = lib.make({"a": [100_000], "b": np.ones(1, "float16")}, [1])
    with pytest.raises(OverflowError, match="would change 100000"):
        mixed.amax(reduce=True)


def test_a_container_as_the_condition_cannot_choose_among_strings(lib):
    first, second = (lib.make({"x": [1, 2], "tag": tag}, [2]) for tag in "ab")
    where = first.__array_namespace__().where
    assert where(first > 1, first, first * 0)["tag"] == "a"
    with pytest.raises(TypeError, match=r"'tag'.*cannot choose"):
        where(first > 1, first, second)


def test_a_masked_fill_leaves_an_unbatched_array_that_cannot_be_written(lib):
    (fixed,) = lib.backend.broadcast([lib.zeros(1)], 1, (3,))
    td = lib.make({"x": [1.0, 2.0], "table": UnbatchedTensor(fixed)}, [2])
    lib.check(td.masked_fill_(lib.array([True, False]), 7)["x"], [7, 2])


def test_an_unbatched_array_stays_so_under_a_new_key_of_a_state_dict(lib):
    source = lib.make({"inner": {"table": UnbatchedTensor(lib.array([0, 1]))}}, [2])
    td = lib.make({}, [2]).load_state_dict(source.state_dict(), strict=False)
    lib.check(td[[1, 0]]["inner", "table"].data, [0, 1])


def test_a_dict_field_is_a_dict_to_other_code(lib):
    step = Step(info={"x": lib.array([1, 2])}, batch_size=[2])
    assert type(type(step.info)(step.info.items())) is dict
    step.info["count"] = 3
    assert step[1].info["count"] == 3
    with pytest.raises(TypeError, match="keys are strings"):
        step.info[0] = "first"
    step.update(Step(info={"y": lib.array([3, 4])}, batch_size=[2]))
    assert list(step.info) == ["y"]
    lib.check(stack([step[0], Step(info={"y": lib.array(9)})]).info["y"], [3, 9])


def test_a_dict_field_follows_the_rows_of_a_later_batch_size(lib):
    class Sample(TensorClass):
        parts: dict
        x: Any

    sample = Sample(parts={"y": lib.array([1, 2])}, x=lib.array([3, 4])).auto_batch_size_()
    lib.check(sample[[1, 0]].parts["y"], [2, 1])


def test_a_long_chain_of_views_needs_no_recursion(lib):
    view = lib.make({"x": [1, 2]}, [2])[::-1][:0]
    for _ in range(1500):
        view = view[1:]
    assert view.batch_size == (0,)


@pytest.mark.parametrize("shape", [(3, 2), (3, 3)])
def test_a_tuple_that_can_only_be_entries_says_so(lib, shape):
    with pytest.raises(RuntimeError, match=r"'state'.*from_any"):
        TensorDict(state=(lib.zeros(*shape), lib.zeros(*shape)), batch_size=[3])


def test_the_rows_of_a_store_are_read_before_they_are_written(lib, tmp_path):
    disk = lib.make({"x": [[1], [2]]}, [2]).memmap(tmp_path)
    rows = disk.to_lazystack(0)
    rows[[1, 0]] = rows
    assert host(disk["x"]).tolist() == [[2], [1]]


def test_a_row_is_written_into_a_container_and_a_view_of_it(lib):
    td = lib.make({"x": [1, 2]}, [2])
    TensorDict(whole=td, backwards=td[::-1], batch_size=[2])[0] = 7
    lib.check(td["x"], [7, 7])


@pytest.mark.parametrize("how", ["row", "row of a row", "zero_", "add_"])
def test_a_reversed_view_of_two_entries_that_share_memory_keeps_both_writes(lib, how):
    square = lib.make({"x": [[1, 2], [3, 4]]}, [2, 2])
    backwards = TensorDict(left=square, right=square.transpose(0, 1), batch_size=[2, 2])[::-1]
    if how == "row":
        backwards[0, 0] = 0
    elif how == "row of a row":
        backwards[0][0] = 0
    elif how == "zero_":
        backwards[0, 0].zero_()
    else:
        backwards[0, 0].add_(lib.make({"left": {"x": -3}, "right": {"x": -2}}))
    # A transpose writes to its source only where it shares memory.
    lib.check(square["x"], [[1, 0 if lib.mutable and not lib.is_lazy else 2], [0, 4]])


@pytest.mark.parametrize("how", ["zero_", "fill_", "masked_fill_", "index"])
def test_filling_a_view_keeps_the_lengths_that_its_source_has_now(lib, how):
    def ragged(*rows):
        parts = nested.nested_tensor([lib.array(row) for row in rows])
        return lib.make({"ids": parts, "x": [1] * len(rows)}, [len(rows)])

    td = ragged([1, 2, 3], [4, 5])
    backwards = td[::-1]
    td[:1] = ragged([9])
    if how == "zero_":
        backwards.zero_()
    elif how == "fill_":
        backwards.fill_("ids", 0)
    elif how == "masked_fill_":
        backwards.masked_fill_(lib.array([True, True]), 0)
    else:
        backwards[[0, 1]] = 0
    assert td["ids"].tolist() == [[0], [0, 0]]
