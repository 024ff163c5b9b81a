"""`from_pytree`, `to_pytree` and state dicts."""

from collections import OrderedDict, defaultdict, namedtuple

import pytest
from helpers import grid, host, refused, snapshot

from tensordict import MetaData, TensorDict, UnbatchedTensor, from_pytree

Pair = namedtuple("Pair", ["right", "left"])


def plain(tree):
    if isinstance(tree, dict):
        return type(tree), [(key, plain(value)) for key, value in tree.items()]
    if isinstance(tree, (list, tuple)):
        return type(tree), [plain(value) for value in tree]
    return host(tree).tolist() if hasattr(tree, "shape") else tree


def nested(leaf):
    return {
        "list": [leaf(n) for n in range(12)],
        "pair": Pair(leaf(1), (leaf(2), None, "text")),
        "odd keys": OrderedDict([(3, leaf(3)), ("_pytree_type", leaf(4)), (("a", "b"), [])]),
        "counts": defaultdict(int, a=leaf(5)),
    }


def test_a_pytree_comes_back_after_a_batch_operation(lib):
    td = from_pytree(nested(lambda n: lib.array([n, -n])), batch_size=[2])
    lib.check(td["list", "11"], [11, -11])
    lib.check(td["pair", "right"], [1, -1])
    assert plain(td[1].to_pytree()) == plain(nested(lambda n: -n))


def test_from_pytree_can_find_the_batch_size(lib):
    tree = [lib.zeros(2, 3), (lib.zeros(2, 3, 4),)]
    assert from_pytree(tree).batch_size == ()
    assert TensorDict.from_pytree(tree, auto_batch_size=True).batch_size == (2, 3)
    assert from_pytree(tree, batch_dims=1).batch_size == (2,)


def test_what_is_no_pytree_passes_through(lib):
    td = lib.grid(2)
    assert from_pytree(td) is td.to_pytree() is from_pytree([td]).to_pytree()[0] is td


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("flatten", [False, True])
def test_a_state_dict_restores_arrays_and_strings(lib, flatten, assign):
    state = lib.grid(2, 3, start=10).state_dict(flatten=flatten)
    assert ("inner.deep.z" in state) == flatten
    td = lib.grid(2, 3)
    before = td["id"]
    lib.check_rows(td.load_state_dict(state, assign=assign), grid(2, 3, start=10))
    assert (td["id"] is before) == (lib.mutable and not assign)
    assert (td["id"] is state["id"]) == assign


def test_a_state_dict_fills_an_empty_container_and_sets_its_batch_size(lib):
    source = lib.make({"n": {"x": [1, 2]}, "tag": ["a", "b"], "cfg": MetaData({"k": 1})}, [2])
    td = lib.make().load_state_dict(source.state_dict(), strict=False)
    assert sorted(snapshot(td)[3]) == sorted(snapshot(source)[3])
    assert isinstance(td.get("cfg"), MetaData)


def test_assign_takes_another_batch_size(lib):
    td = lib.make({"n": {"x": [1, 2]}}, [2])
    td.load_state_dict(lib.make({"n": {"x": [1, 2, 3]}}, [3]).state_dict(), assign=True)
    assert td.batch_size == td["n"].batch_size == (3,)


def test_dotted_keys_and_unbatched_arrays_round_trip(lib):
    def build(value):
        return lib.make({"a.b": [value], "table": UnbatchedTensor(lib.array([value] * 3))}, [1])

    td = build(0).load_state_dict(build(7).state_dict())
    lib.check(td["a.b"], [7])
    lib.check(td["table"].data, [7, 7, 7])


def test_prefix_and_destination(lib):
    state = OrderedDict(other=1)
    assert lib.make({"x": [1]}).state_dict(state, "model.") is state
    assert list(state) == ["other", "model.x"]


def test_keys_that_join_to_one_name_are_refused(lib):
    with pytest.raises(KeyError, match="flatten=False"):
        lib.make({"m.w": [1], "m": {"w": [2]}}).state_dict()


def test_a_state_dict_that_does_not_fit_changes_nothing(lib):
    td = lib.make({"a": [1], "b": [2]}, [1])
    with refused(td, RuntimeError, "'b'.*strict=False"):
        td.load_state_dict({"a": lib.array([9])})
    with refused(td, RuntimeError, "'c'.*strict=False"):
        td.load_state_dict({key: lib.array([9]) for key in "abc"})
    with refused(td, RuntimeError, "'b'"):
        td.load_state_dict({"a": lib.array([9]), "b": lib.array([[9, 9]])})


def test_a_name_that_continues_an_array_is_refused(lib):
    td = lib.make({"a": [1]}, [1])
    with refused(td, KeyError, "leads through entry 'a'"):
        td.load_state_dict({"a": lib.array([2]), "a.b": lib.array([3])}, strict=False)
