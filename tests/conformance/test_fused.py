"""What fused containers have beyond the rest of this suite, which `--fused` runs on them."""

import copy
import gc
import pickle
import random
import weakref

import numpy as np
import pytest
from helpers import grid, host, refused, snapshot

import tensordict
from tensordict import (
    TensorClass,
    TensorDict,
    UnbatchedTensor,
    cat,
    fuse,
    is_fused,
    lazy_stack,
    nested,
    stack,
    unfuse,
)

pytestmark = pytest.mark.in_memory


class Step(TensorClass):
    obs: object
    reward: object
    info: object = None


def plain(lib, *batch, start=0):
    """Return a container of seven arrays in two dtypes, at three depths."""

    def values(offset, *shape, dtype="float32"):
        return lib.array(grid(*batch, *shape, start=start + offset).astype(dtype))

    agents = TensorDict({"at": values(5, 2, 3)}, [*batch, 2])
    source = {
        "obs": values(1, 3),
        "reward": values(2),
        "count": values(3, dtype="int32"),
        "grid": values(4, 2, 2),
        "next": {"obs": values(6, 3), "count": values(7, 2, dtype="int32"), "agents": agents},
    }
    return TensorDict(source, batch, device=lib.device)


def with_riders(lib, *batch, start=0):
    td = plain(lib, *batch, start=start)
    td["next", "tag"] = np.char.mod("t%d", grid(*batch, start=start)).astype(object).tolist()
    td["image"] = lib.array(grid(*batch, 600, start=start).astype("float32"))
    return td.set("scale", UnbatchedTensor(lib.array([2.0, 3.0])))


def written(td, index, value):
    td[index] = value
    return td


READS = {
    "row": lambda td, other: td[1],
    "slice": lambda td, other: td[1:, ::2],
    "backwards": lambda td, other: td[::-1],
    "rows": lambda td, other: td[[2, 0, 2]],
    "mask": lambda td, other: td[np.array([True, False, True])],
    "no rows": lambda td, other: td[:0],
    "reshape": lambda td, other: td.reshape(-1),
    "permute": lambda td, other: td.permute(1, 0),
    "expand": lambda td, other: td.expand(2, 3, 4),
    "unbind": lambda td, other: td.unbind(1)[2],
    "stack": lambda td, other: stack([td, other], 1),
    "cat": lambda td, other: cat([td, other[:1]]),
    "clone": lambda td, other: td.clone(),
    "copy": lambda td, other: td.copy(),
    "deepcopy": lambda td, other: copy.deepcopy(td),
    "cast": lambda td, other: td.to("float32"),
    "to numpy": lambda td, other: td.to_backend("numpy"),
    "detach": lambda td, other: td.detach(),
    "new_zeros": lambda td, other: td.new_zeros(5),
    "negative": lambda td, other: -td,
    "add": lambda td, other: td + other,
    "number": lambda td, other: 2 * td,
    "scaled": lambda td, other: td.sub(other, alpha=2),
    "at": lambda td, other: td.at[1].set(other[0]),
    "pickle": lambda td, other: pickle.loads(pickle.dumps(td)),
}
WRITES = {
    "write a row": lambda td, other: written(td, 1, other[0]),
    "write a slice": lambda td, other: written(td, slice(1, None), other[:2]),
    "write repeats": lambda td, other: written(td, [2, 0, 2], other),
    "write columns": lambda td, other: written(td, (slice(None), [3, 1]), other[:, :2]),
    "write a number": lambda td, other: written(td, 1, 7),
    "donate": lambda td, other: td.at[1].set(other[0], donate=True, strict=True),
    "add at": lambda td, other: td.at[[1, 1]].add(other[:2], donate=True),
    "copy_": lambda td, other: td.copy_(other),
    "update_at_": lambda td, other: td.update_at_(other[0], 2),
    "zero_": lambda td, other: td.zero_(),
    "add_": lambda td, other: td.add_(other),
    "add_ itself": lambda td, other: td.add_(td),
    "neg_": lambda td, other: td.neg_(),
}
OPERATIONS = READS | WRITES


def test_it_is_a_copy_with_the_same_keys_values_and_class(lib):
    source = with_riders(lib, 3)
    source.names = ["time"]
    before, td = snapshot(source), fuse(source)
    assert (type(td), snapshot(td), td.device) == (TensorDict, before, source.device)
    assert (is_fused(td), is_fused(td["next"]), is_fused(source)) == (True, True, False)
    td[0] = td[1]
    assert snapshot(source) == before
    again = unfuse(td)
    assert (is_fused(again), snapshot(again)) == (False, snapshot(td))
    assert all(lib.backend.is_contiguous(again[key]) for key in ("obs", "reward", "grid"))
    again.zero_()
    assert host(td["obs"]).any()


def test_there_is_one_buffer_for_each_dtype_and_wide_entries_stay_out(lib):
    stored, _ = (td := fuse(with_riders(lib, 5)))._holding.stored(td)
    shapes = sorted(tuple(x.shape) for x in stored._batched([]))
    assert shapes == [(5, 1 + 2), (5, 3 + 1 + 4 + 3 + 6), (5, 600)]


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_works_on_the_buffers_and_stays_fused(lib, name, monkeypatch):
    td, other = fuse(plain(lib, 3, 4)), fuse(plain(lib, 3, 4, start=50))
    expected = OPERATIONS[name](plain(lib, 3, 4), plain(lib, 3, 4, start=50))
    with monkeypatch.context() as patch:
        patch.setattr(lib.backend, "split_columns", lambda *_: pytest.fail("made the entries"))
        result = OPERATIONS[name](td, other)
        assert is_fused(result)
        assert result.batch_size == expected.batch_size
    assert snapshot(result) == snapshot(expected)


@pytest.mark.parametrize("name", OPERATIONS)
def test_riders_follow_and_entries_that_were_read_stay_right(lib, name):
    other = with_riders(lib, 3, 4, start=50)
    expected = snapshot(OPERATIONS[name](with_riders(lib, 3, 4), other))
    for operand in (other, fuse(other)):
        td = fuse(with_riders(lib, 3, 4))
        child, _ = td["next"], snapshot(td)
        result = OPERATIONS[name](td, operand)
        assert (is_fused(result), snapshot(result)) == (True, expected)
        assert td["next"] is child


def test_the_order_of_keys_does_not_matter(lib, monkeypatch):
    td, source = fuse(plain(lib, 3)), plain(lib, 3, start=9)
    other = fuse(source.select(*reversed(list(source.keys()))))
    with monkeypatch.context() as patch:
        patch.setattr(lib.backend, "split_columns", lambda *_: pytest.fail("made the entries"))
        total = td + other
    assert snapshot(total) == snapshot(plain(lib, 3) + source)


def test_columns_of_the_same_width_are_matched_by_key(lib):
    td = fuse(lib.make({"a": [[1, 2]], "b": [[3, 4]]}, [1]))
    other = fuse(lib.make({"a": [[30, 40]], "b": [[10, 20]]}, [1]))
    other["a"], other["b"] = other["b"], other["a"]
    lib.check((td + other)["a"], [[11, 22]])
    with refused(td, KeyError, "'c'"):
        td.copy_(other.rename_key_("b", "c"))


@pytest.mark.parametrize("operand", ["row", "kept", "vector", "unbatched"])
def test_operands_broadcast_as_they_do_by_key(lib, operand):
    def operand_for(td):
        return {
            "row": lambda: td[1],
            "kept": lambda: td[:1],
            "vector": lambda: lib.array([1, 2, 3]),
            "unbatched": lambda: UnbatchedTensor(lib.array([1, 2, 3])),
        }[operand]()

    source = lib.make({"a": grid(3, 3), "b": grid(3, 3, 3), "n": {"c": grid(3, 3)}}, [3])
    td = fuse(source)
    assert snapshot(td * operand_for(td)) == snapshot(source * operand_for(source))
    assert is_fused(td * operand_for(td)) == (operand != "unbatched")


def test_rows_that_are_not_fused_are_joined_and_written_once(lib, monkeypatch):
    td, row, calls = fuse(plain(lib, 4)), plain(lib, start=70), []
    write = lib.backend.write
    monkeypatch.setattr(lib.backend, "write", lambda *a, **k: calls.append(a[0]) or write(*a, **k))
    td[1], td[2] = row, row.to_dict()
    assert [len(arrays) for arrays in calls] == [2, 2]
    assert snapshot(td[1]) == snapshot(td[2]) == snapshot(row)


def test_values_of_other_types_and_a_part_of_the_keys(lib):
    td, expected = fuse(plain(lib, 3)), plain(lib, 3)
    for each in (td, expected):
        each[1] = {"reward": 0.5, "obs": np.float64([7, 8, 9]), "next": {"count": [4, 5]}}
        each.at[[0, 0]].add({"count": [1, 2]}, donate=True)
        each[2] = {"new": 1.0, "reward": 3.0}
    assert (snapshot(td), is_fused(td)) == (snapshot(expected), True)


def test_writing_into_an_entry_writes_the_buffer(lib):
    td = fuse(plain(lib, 3))
    td.set_("reward", lib.array([7.0, 8.0, 9.0]))
    td["next"].zero_()
    td[2].set_("count", lib.array(-1))
    rows = td[[2, 0]]
    assert is_fused(td)
    assert len(td._holding.stored(td)[0]._data) == 2
    lib.check(rows["reward"], [9, 7])
    lib.check(rows["count"], [-1, 3])
    assert not host(rows["next", "agents", "at"]).any()


@pytest.mark.parametrize("view", [lambda td: td[...], lambda td: td.detach()])
def test_a_view_of_the_very_same_buffers_writes_back(lib, view):
    td = fuse(lib.grid(3))
    view(td).copy_(lib.grid(3, start=7))
    lib.check_rows(td, [7, 8, 9])


def test_an_entry_that_is_held_sees_writes_to_the_buffer(lib):
    if not lib.mutable:
        pytest.skip("the arrays are immutable")
    td = fuse(plain(lib, 3))
    reward = td["reward"]
    td[0] = td[2]
    reward[1, ...] = 50
    td["extra"] = lib.zeros(3)
    td += 1
    lib.check(reward, [5, 51, 5])
    assert td["reward"] is reward


@pytest.mark.parametrize("change", ["replace", "pop", "exclude", "select", "nested"])
def test_an_entry_that_left_is_not_written_and_the_rest_stay_fused(lib, change):
    td, key = fuse(plain(lib, 3)), ("next", "obs") if change == "nested" else "obs"
    source, old = td, td[key]
    before = host(old)
    if change in ("replace", "nested"):
        td[key] = lib.zeros(3, 5)
    elif change == "pop":
        td.pop(key)
    else:
        td = td.exclude(key) if change == "exclude" else td.select("grid", "reward", "next")
    expected = unfuse(td)
    for each in (td, expected):
        each.add_(1)
        each[0] = each[2]
    assert is_fused(td)
    assert is_fused(td[1:] * 2)
    assert snapshot(td) == snapshot(expected)
    lib.check(old, before)
    assert td is source or host(source[key]).tolist() == before.tolist()


def test_an_entry_under_two_keys_is_updated_once(lib):
    td = fuse(plain(lib, 3))
    td["next", "reward"], td["same"] = td["reward"], td["count"]
    td.add_(1)
    lib.check(td["reward"], [3, 4, 5])
    lib.check(td["same"], [4, 5, 6])


def test_a_nested_container_under_two_keys_takes_a_write_to_either(lib):
    td = fuse(plain(lib, 3))
    td["again"] = td["next"]
    td[0] = {"next": {"count": [70, 71]}}
    td[1] = {"again": {"count": [80, 81]}}
    lib.check(td[:2]["next", "count"], [[70, 71], [80, 81]])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_negating_one_column_in_place(lib, dtype):
    td = fuse(lib.make({"a": grid(5).astype(dtype), "b": np.full((5, 3), 9, dtype)}, [5]))
    td.select("a").neg_()
    lib.check(td["a"], -grid(5) if lib.mutable else grid(5))


@pytest.mark.parametrize("derive", ["copy", "cast", "select", "slice"])
def test_strings_share_rows_with_the_source_exactly_when_arrays_do(lib, derive):
    results = []
    for make in (fuse, unfuse):
        td = make(lib.make({"a": [1, 2], "b": [3, 4], "tag": ["x", "y"]}, [2]))
        other = {
            "copy": td.copy,
            "cast": lambda td=td: td.to("float32"),
            "select": lambda td=td: td.select("a", "tag"),
            "slice": lambda td=td: td[:],
        }[derive]()
        other[0] = other[1]
        results.append((snapshot(td), snapshot(other)))
    assert results[0] == results[1]


def test_a_key_that_is_set_during_a_write_stays(lib, monkeypatch):
    td, write = fuse(plain(lib, 3)), lib.backend.write
    td["first"] = lib.zeros(3)
    held = td._data

    def write_and_set(*args, **options):
        td["during"] = lib.zeros(3)
        return write(*args, **options)

    monkeypatch.setattr(lib.backend, "write", write_and_set)
    td[0] = plain(lib)
    held["after"] = lib.zeros(3)  # As a thread does that has waited for its turn.
    assert list(td.keys())[-3:] == ["first", "during", "after"]


def test_questions_about_keys_make_no_entry(lib, monkeypatch):
    td, expected = fuse(with_riders(lib, 3)), with_riders(lib, 3)
    monkeypatch.setattr(lib.backend, "split_columns", lambda *_: pytest.fail("made the entries"))
    assert list(td.keys(True, True)) == list(expected.keys(True, True))
    assert ("next", "obs") in td.keys(True, True)
    assert ("next", "agents") not in td.keys(True, True)
    assert (td.is_empty(), td.backend, td.dtype) == (False, lib.name, None)


@pytest.mark.parametrize("change", ["clear", "memmap_"])
def test_the_buffers_are_freed_when_all_the_entries_go(lib, change, tmp_path):
    if not lib.can_map:
        pytest.skip("the arrays cannot stay in files")
    td = fuse(plain(lib, 3))
    buffer = weakref.ref(td._holding.buffers.arrays[0])
    td.clear() if change == "clear" else td.memmap_(tmp_path)
    gc.collect()
    assert (buffer(), is_fused(td)) == (None, False)


def test_a_container_without_columns_left_is_not_fused(lib):
    td = fuse(lib.make({"a": [1, 2]}, [2]))
    del td["a"]
    assert not is_fused(td.set("b", lib.zeros(2)))
    td = fuse(plain(lib, 3, 4))
    td.batch_size = [3]
    assert not is_fused(td)
    lib.check(td[1]["reward"], [6, 7, 8, 9])


def test_comparing_strings_gives_flags_beside_the_buffers(lib):
    td = fuse(lib.make({"tag": ["a", "b"], "x": [1, 2]}, [2], device=None))
    with tensordict.set_default_backend("numpy"):
        lib.check((td == td[[0, 0]])["tag"], [True, False])


def test_a_container_without_arrays_can_be_fused(lib):
    td = fuse(lib.make({"tag": ["a", "b"], "empty": {}}, [2]))
    td[0] = td[1]
    assert (is_fused(td[1:]), td["tag"], list(td.keys())) == (True, ["b", "b"], ["tag", "empty"])


def test_names_locks_and_devices_set_later_reach_the_results(lib):
    td = fuse(plain(lib, 3))
    td.names = ["time"]
    td["next", "agents"].names = ["time", "agent"]
    assert td[:2]["next", "agents"].names == ["time", "agent"]
    assert (td.lock_() + 1)["next"].is_locked
    with refused(td, RuntimeError, "locked"):
        td[0] = {"new": 1}
    assert td.unlock_().clear_device_()[0]["next"].device is None
    other = plain(lib, 3)
    other["next", "agents"].names = [None, "agent"]
    assert stack([fuse(plain(lib, 3)), other])["next", "agents"].names == [None, None, "agent"]
    td["next"].lock_()
    assert pickle.loads(pickle.dumps(td))["next"].is_locked


def test_records_keep_their_classes(lib):
    inner = Step(lib.zeros(3, 2), lib.array([1.0, 2.0, 3.0]), batch_size=[3])
    td = fuse(Step(inner, lib.array([4.0, 5.0, 6.0]), batch_size=[3], device=lib.device))
    result = pickle.loads(pickle.dumps(stack([td, td])[1, 1:] * 2))
    assert (type(result), type(result.obs), result.info, is_fused(result)) == (
        Step,
        Step,
        None,
        True,
    )
    lib.check(result.obs.reward, [4, 6])


def test_ragged_entries_ride_beside_the_buffers(lib):
    text = nested.nested_tensor([lib.array([1]), lib.array([2, 3])])
    td = fuse(lib.make({"text": text, "a": [1, 2], "b": [3, 4]}, [2]))
    td[0] = td[1]
    td[1].set_("text", lib.array([8, 9]))
    assert (td["text"].tolist(), is_fused(td)) == ([[2, 3], [8, 9]], True)
    lib.check(td["b"], [4, 4])


def test_a_lazy_stack_has_its_members_fused(lib):
    td = fuse(lazy_stack([plain(lib, 2), plain(lib, 2, start=5)]))
    assert (type(td), is_fused(td), is_fused(td[1])) == (
        tensordict.LazyStackedTensorDict,
        True,
        True,
    )
    lib.check(td["reward"], [[2, 3], [7, 8]])


def test_errors_name_the_entry_and_change_nothing(lib):
    td = fuse(with_riders(lib, 3))
    with refused(td, RuntimeError, "'count'"):
        td.mul_(0.5)
    with refused(td, RuntimeError, "'image'"):
        td[0] = plain(lib).set("image", lib.zeros(7))
    if not lib.is_lazy:
        wide = fuse(lib.make({"a": [1, 2], "b": [3, 1000]}, [2]))
        with pytest.raises(OverflowError, match="'b'"):
            wide.to("int8")


def test_it_saves_as_an_ordinary_store(lib, tmp_path):
    td = fuse(with_riders(lib, 3))
    td.save(tmp_path / "fused")
    unfuse(td).save(tmp_path / "plain")
    files = [sorted(p.relative_to(root) for p in root.rglob("*")) for root in tmp_path.iterdir()]
    assert files[0] == files[1]
    loaded = tensordict.load(tmp_path / "fused", backend="numpy")
    assert not is_fused(loaded)
    tensordict.assert_close(loaded, td)


def test_only_its_pickle_has_the_second_format(lib):
    states = [td.__reduce__()[1][0] for td in (plain(lib, 2), fuse(plain(lib, 2)))]
    assert [state["version"] for state in states] == [1, 2]


def test_nothing_waits_for_the_garbage_collector(lib):
    td = fuse(with_riders(lib, 3))
    snapshot(td)
    gone = [weakref.ref(td), weakref.ref(td["next"]), weakref.ref(td._holding.buffers.arrays[0])]
    gc.disable()
    try:
        del td
        assert [ref() for ref in gone] == [None] * 3
    finally:
        gc.enable()


def test_bad_arguments(lib):
    with pytest.raises(TypeError, match="got dict"):
        fuse({"a": lib.zeros(2)})
    with pytest.raises(TypeError, match="unfuse takes"):
        unfuse(lib.zeros(2))
    with pytest.raises(ValueError, match="'entries' or 'buffers'"):
        fuse(plain(lib), leaves=True)
    assert not is_fused({"a": 1})


def _edits(lib, rng):
    """Return a random step that changes keys or values, for a fused container and for its twin."""
    key = rng.choice(["obs", "reward", "count", "grid", ("next", "obs"), ("next", "count")])
    other, row = rng.choice(["obs", "reward", "x", ("next", "y")]), rng.randrange(3)

    def if_there(change):
        return lambda td: change(td) if key in td.keys(True) else None

    return rng.choice(
        [
            if_there(lambda td: td.del_(key)),
            if_there(lambda td: td.set(key, td[key] * 2)),
            if_there(lambda td: td.set_(key, td[key] + 1)),
            if_there(lambda td: td.set(other, td[key])),
            if_there(lambda td: other in td.keys(True) or td.rename_key_(key, other)),
            if_there(lambda td: td.exclude(key).add_(1)),
            if_there(lambda td: td.exclude(key, inplace=True)),
            lambda td: td["next"].mul_(2),
            lambda td: td[row].add_(3),
            lambda td: td.copy().sub_(1),
            lambda td: td.add_(td.flip(0)),
            lambda td: td.update(td + 1),
            lambda td: written(td, row, td[2 - row] + 5),
            lambda td: written(td, [row, 1], unfuse(td[:2] - 1)),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_edits_leave_it_equal_to_a_container_that_is_not_fused(lib, seed):
    rng = random.Random(seed)
    for _ in range(1 if lib.is_slow else 15):
        td, twin = fuse(plain(lib, 3)), plain(lib, 3)
        for _ in range(10):
            edit = _edits(lib, rng)
            edit(td), edit(twin)
            if rng.random() < 0.5:
                assert snapshot(td[[1, 0, 2]]) == snapshot(twin[[1, 0, 2]])
        assert snapshot(td) == snapshot(twin)
