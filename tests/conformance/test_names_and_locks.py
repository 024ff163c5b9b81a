"""Dimension names and locking."""

import pytest
from helpers import grid, refused

import tensordict


@pytest.fixture
def named(lib):
    return lib.make({"x": grid(2, 3), "sub": {"y": grid(2, 3)}}, [2, 3], names=["env", "time"])


NAMED_RESULTS = {
    "int": (lambda td: td[0], ["time"]),
    "last int": (lambda td: td[..., 0], ["env"]),
    "slice": (lambda td: td[:, 1:], ["env", "time"]),
    "none": (lambda td: td[:, None], ["env", None, "time"]),
    "list": (lambda td: td[[1, 0]], ["env", "time"]),
    "mask": (lambda td: td[td["x"] > 2], [None]),
    "unsqueeze": (lambda td: td.unsqueeze(-1), ["env", "time", None]),
    "squeeze": (lambda td: td[:1].squeeze(0), ["time"]),
    "permute": (lambda td: td.permute(1, 0), ["time", "env"]),
    "transpose": (lambda td: td.transpose(0, 1), ["time", "env"]),
    "expand": (lambda td: td.expand(2, 2, 3), [None, "env", "time"]),
    "reshape": (lambda td: td.reshape(3, 2), [None, None]),
    "unbind": (lambda td: td.unbind(1)[0], ["env"]),
    "split": (lambda td: td.split(1)[0], ["env", "time"]),
    "gather": (lambda td: td.gather(1, [[0], [1]]), ["env", "time"]),
    "stack": (lambda td: tensordict.stack([td, td], 1), ["env", None, "time"]),
    "cat": (lambda td: tensordict.cat([td, td]), ["env", "time"]),
    "sum": (lambda td: td.sum(0), ["time"]),
    "add": (lambda td: td + 1, ["env", "time"]),
    "apply": (lambda td: td.apply(abs), ["env", "time"]),
    "clone": (lambda td: td.clone(), ["env", "time"]),
    "to": (lambda td: td.to("float32"), ["env", "time"]),
    "select": (lambda td: td.select("sub"), ["env", "time"]),
    "at": (lambda td: td.at[0].set(0), ["env", "time"]),
}


@pytest.mark.parametrize("name", NAMED_RESULTS)
def test_names_follow_their_dimensions(named, name):
    operation, names = NAMED_RESULTS[name]
    result = operation(named)
    assert result.names == result["sub"].names == names


def test_nested_container_takes_the_names_of_its_parent(lib, named):
    named["wide"] = lib.make({}, [2, 3, 4])
    assert named["wide"].names == ["env", "time", None]
    named.names = ["a", "b"]
    assert named["wide"].names == ["a", "b", None]
    named.names = None
    assert named.names == named["sub"].names == [None, None]


@pytest.mark.parametrize("names", [["a"], ["a", "b", "c"], ["a", "a"]], ids=str)
def test_names_must_be_one_for_each_dimension_and_distinct(lib, named, names):
    with pytest.raises(ValueError, match="name"):
        lib.make({}, [2, 3], names=names)
    with refused(named, ValueError):
        named.names = names


def test_rename_takes_no_names_only_for_no_dimensions(named):
    assert named[0, 0].rename().names == []
    with refused(named, ValueError):
        named.rename_()


def test_rename_copies_and_rename_in_place_does_not(named):
    assert named.rename(time="step").names == ["env", "step"]
    assert named.names == named["sub"].names == ["env", "time"]
    assert named.rename_("a", None).names == ["a", None]
    assert named.refine_names(..., "b").names == ["a", "b"]
    with refused(named, RuntimeError):
        named.refine_names("c", "b")
    with refused(named, ValueError, "absent"):
        named.rename_(absent="c")


CHANGES = {
    "add": lambda td: td.set("new", td["id"]),
    "replace": lambda td: td.set("id", td["obs"]),
    "string": lambda td: td.set("split", "val"),
    "nested": lambda td: td.set(("inner", "deep", "new"), td["obs"]),
    "child": lambda td: td["inner"].set("new", td["id"]),
    "pop": lambda td: td.pop(("inner", "odd")),
    "del": lambda td: td.del_("id"),
    "clear": lambda td: td.clear(),
    "rename": lambda td: td.rename_key_("id", "new"),
    "update": lambda td: td.update({"id": td["obs"]}),
    "select": lambda td: td.select("id", inplace=True),
    "exclude": lambda td: td.exclude("id", inplace=True),
    "flatten_keys": lambda td: td.flatten_keys(inplace=True),
    "to": lambda td: td.to("float32", inplace=True),
    "unlock child": lambda td: td["inner"].unlock_(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_lock_refuses_changes_of_structure(lib, change):
    td = lib.grid(4).lock_()
    with refused(td, RuntimeError, "lock"):
        CHANGES[change](td)


def test_lock_permits_writing_values(lib):
    td = lib.make({"x": [1, 2], "sub": {"tag": ["a", "b"]}}, [2], lock=True)
    td.set_("x", [3, 4]).add_(1).update({"sub": {"tag": ["c", "d"]}}, inplace=True)
    lib.check(td["x"], [4, 5])
    assert (td["sub", "tag"], td.is_locked) == (["c", "d"], True)


def test_locked_child_stops_an_update_of_its_parent(lib):
    td = lib.grid(4)
    td["inner"].lock_()
    with refused(td, RuntimeError, "lock"):
        td.update({"new": td["id"], "inner": {"new": td["id"]}})
    with refused(td, RuntimeError, "lock"):
        td.exclude("id", ("inner", "odd"), inplace=True)


def test_unlock_reaches_nested_containers(lib):
    td = lib.grid(4).lock_()
    assert td["inner", "deep"].is_locked
    assert not td.unlock_()["inner", "deep"].is_locked


def test_child_of_two_locked_parents_stays_locked(lib):
    child = lib.make({"x": [1]}, [1])
    first, second = (lib.make({}, [1]).set("child", child).lock_() for _ in range(2))
    with refused(first, RuntimeError, "lock"):
        first.unlock_()
    assert second["child"].is_locked


def test_lock_as_a_context_restores_the_previous_state(lib):
    td = lib.grid(4)
    with td.lock_():
        with td.unlock_():
            td["inner", "new"] = td["id"]
        assert td["inner"].is_locked
        with td.lock_():
            pass
        assert td.is_locked
    assert not td["inner"].is_locked


def test_lock_context_restores_after_an_error(lib):
    td = lib.grid(4).lock_()
    with pytest.raises(KeyError), td.unlock_():
        td["absent"]
    assert td.is_locked


def test_other_results_are_not_contexts(lib):
    with pytest.raises(RuntimeError), lib.grid(2, 3).clone():
        pass


def test_copies_of_a_locked_container_are_unlocked(lib):
    td = lib.grid(4).lock_()
    for result in (td.clone(), td.copy(), td.select("inner")):
        result["inner", "new"] = td["id"]
    assert ("inner", "new") not in td


@pytest.mark.parametrize("key", ["x", ("sub", "x")])
@pytest.mark.in_memory
def test_augmented_assignment_under_a_lock_either_writes_or_raises(lib, key):
    td = lib.make({"x": [1.0], "sub": {"x": [1.0]}}, [1]).lock_()
    entry = probe = lib.array([0.0])
    probe += 1
    if probe is entry:
        td[key] += 1
        lib.check(td[key], [2.0])
    else:
        with pytest.raises(RuntimeError, match="locked"):
            td[key] += 1
        lib.check(td[key], [1.0])
    with pytest.raises(RuntimeError, match="locked"):
        td[key] = td[key] + 1
