"""Row writes with `strict=True`, which refuse a misspelt or a missing key."""

from typing import Any

import pytest
from helpers import refused

from tensordict import Spec, TensorClass, UnbatchedTensor, lazy_stack
from tensordict.nested import nested_tensor

WRITES = {
    "set": lambda td, index, rows: td.at[index].set(rows, strict=True),
    "donate": lambda td, index, rows: td.at[index].set(rows, donate=True, strict=True),
    "update_at_": lambda td, index, rows: td.update_at_(rows, index, strict=True),
}


@pytest.fixture(params=WRITES.values(), ids=WRITES)
def write(request):
    return request.param


def buffer(lib):
    return lib.make({"reward": [0.0, 0.0], "next": {"obs": [0.0, 0.0], "done": [0, 0]}}, [2])


def test_whole_rows_are_written(lib, write):
    lib.check_rows(write(lib.grid(2), 1, lib.rows(7)), [0, 7])


@pytest.mark.parametrize(
    "rows",
    [
        {"reward": 1.0, "next": {"obs": 2.0, "done": 1}},
        {"reward": 1.0, ("next", "obs"): 2.0, ("next", "done"): 1},
        {("reward",): 1.0, "next": {"obs": 2.0}, ("next", "done"): 1},
    ],
)
def test_dicts_may_spell_nested_keys_in_any_way(lib, rows):
    lib.check(buffer(lib).at[0].set(rows, strict=True)["next", "obs"], [2, 0])


def test_one_error_lists_every_key(lib, write):
    td, rows = buffer(lib), {"rewrad": 1.0, "done": 1, "next": {"obs": 1.0, "info": {"x": 1}}}
    with refused(td, RuntimeError, "do not have the keys"):
        write(td, 0, lib.make(rows))
    with pytest.raises(KeyError) as caught:
        write(td, 0, rows)
    assert [line.strip() for line in str(caught.value).splitlines()[1:-1]] == [
        "'reward': missing. Is 'rewrad' meant to be this key?",
        "('next', 'done'): missing. Is 'done' meant to be this key?",
        "('next', 'info', 'x'): unexpected key.",
        "'rewrad': unexpected key.",
        "'done': unexpected key.",
    ]


def test_nothing_is_copied_before_the_check(lib, monkeypatch):
    td = buffer(lib)
    monkeypatch.setattr("tensordict._ops.indexing.map_elements", lambda *_: pytest.fail("copied"))
    with pytest.raises(KeyError, match="'reward': missing"):
        td.at[0].set({}, strict=True)


def test_a_number_has_no_keys(lib, write):
    td = buffer(lib)
    with refused(td, TypeError, "type int has none"):
        write(td, 0, 0)
    with refused(td, KeyError, r"\('next', 'obs'\): missing"):
        write(td, 0, {"reward": 1.0, "next": 0})


def test_what_has_no_rows_of_its_own_may_be_left_out(lib):
    entries = {"x": [0, 0], "split": "train", "table": UnbatchedTensor(lib.zeros(3)), "empty": {}}
    td = lib.make({**entries, "text": ["a", "b"]}, [2])
    result = td.at[0].set({"x": 1, "text": "c"}, strict=True)
    assert (result["text"], result["split"]) == (["c", "b"], "train")
    with refused(td, KeyError, "'text': missing"):
        td.at[0].set({"x": 1}, strict=True)


def test_the_strings_of_zeros_are_required(lib):
    with pytest.raises(KeyError, match="'text': missing"):
        Spec(text=((), "object")).zeros(2).at[0].set({}, strict=True)


def test_a_ragged_entry_is_required(lib):
    td = lib.make({"tokens": nested_tensor([lib.zeros(1), lib.zeros(2)])}, [2])
    lib.check(td.at[0].set({"tokens": lib.zeros(3)}, strict=True)[0]["tokens"], [0, 0, 0])
    with pytest.raises(KeyError, match="'tokens': missing"):
        td.at[0].set({}, strict=True)


@pytest.mark.in_memory
def test_adding_asks_for_the_arrays_only(lib):
    td = lib.make({"x": [1, 1], "y": [0, 0], "text": ["a", "b"]}, [2])
    lib.check(td.at[0].add({"x": 2, "y": 0}, strict=True)["x"], [3, 1])
    with refused(td, KeyError, "'y': missing"):
        td.at[0].add({"x": 2}, strict=True)


def test_records(lib):
    class Step(TensorClass):
        x: Any
        bonus: Any = None

    steps, one = Step(lib.zeros(2), batch_size=[2]), lib.array(1.0)
    lib.check(steps.at[1].set(Step(one), strict=True).x, [0, 1])
    with refused(steps, KeyError, "'bonus': unexpected"):
        steps.at[1].set(Step(one, one), strict=True)


def test_each_member_of_a_lazy_stack_asks_for_its_own_keys(lib, write):
    def stack(*values):
        return lazy_stack([lib.make({"x": 0.0, **each}) for each in values])

    td = stack({"a": 0.0}, {"tag": "old"})
    td = write(td, 0, {"x": 1.0, "a": 1.0})
    td = write(td, slice(None), stack({"a": 2.0}, {"tag": "new"}))
    lib.check(td[0]["a"], 2)
    assert td[1]["tag"] == "new"
    with pytest.raises(KeyError, match=r"'tag': missing.\n  'a': unexpected"):
        write(td, 1, {"x": 1.0, "a": 1.0})
    with pytest.raises(KeyError, match="'a': missing"):
        write(td, slice(None), stack({"tag": "new"}, {"a": 2.0}))


def test_rows_that_are_a_lazy_stack_need_the_keys_in_every_member(lib):
    td = lib.make({"x": [0, 0], "y": [0, 0]}, [2])
    with refused(td, KeyError, "'y': missing"):
        td.at[:].set(lazy_stack([td[0], td[1].exclude("y")]), strict=True)


def test_keys_to_update_contradicts_strict(lib):
    td = buffer(lib)
    with refused(td, ValueError, "drop keys_to_update"):
        td.update_at_(td[0], 1, keys_to_update=["reward"], strict=True)
