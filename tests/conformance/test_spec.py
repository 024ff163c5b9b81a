"""`Spec`: describing, checking and allocating containers."""

import copy
import json
import pickle

import numpy as np
import pytest
from helpers import dtype_name, host

import tensordict
from tensordict import (
    Spec,
    SpecError,
    TensorClass,
    TensorDict,
    UnbatchedTensor,
    lazy_stack,
)
from tensordict._entries.on_disk import OnDisk
from tensordict.nested import nested_tensor

F32, I32, TEXT = ((), "float32"), ((), "int32"), ((), "object")
GRID = Spec(
    id=I32,
    obs=((2,), "float32"),
    tag=TEXT,
    split=TEXT,
    inner={"odd": ((), "bool"), "tag": TEXT, "deep": ((2,), {"z": I32})},
)
EVERYTHING = Spec(
    x=((2, 3), "float32"),
    tokens=((-1, 2), "int32"),
    table=Spec.Entry((5,), "float32", unbatched=True),
    text=TEXT,
    empty={},
    agents=((2,), {"done": ((), "bool"), "name": TEXT}),
)
OPEN = Spec(
    a=(("d", None, -1), "floating"),
    b=Spec.Entry(None, None, optional=True),
    n=Spec.Entry(("k",), {"c": I32}, optional=True),
)


def problems(spec, td, **options):
    with pytest.raises(SpecError) as caught:
        spec.check(td, **options)
    return [line.strip() for line in str(caught.value).splitlines()[1:-1]]


def test_the_spec_has_no_backend_and_no_batch_size(lib):
    td = lib.grid(3)
    for other in (td, td[0], td[:0], lib.grid(2, 2), td.to("cpu").to_backend("numpy")):
        assert Spec.of(other) == GRID
        assert GRID.check(other) == {}
    assert Spec.of(lazy_stack([td, td], 1)) == GRID


def test_spellings_are_equal_and_hash_alike(lib):
    native = lib.zeros(1).dtype
    spellings = [
        Spec({"a": ((2,), "float32"), "n": {"b": I32, "c": TEXT}}),
        Spec(n=Spec(c=((), str), b=([], np.int32)), a=Spec.Entry([np.int64(2)], native)),
        Spec({("n", "b"): I32, "n": {"c": TEXT}}, a=((2,), np.dtype("float32"))),
    ]
    assert len(set(spellings)) == 1
    assert spellings[0] != Spec({**spellings[0], "a": ((3,), "float32")})
    assert Spec(a=F32) != Spec(a=Spec.Entry(*F32, optional=True))


@pytest.mark.parametrize("spec", [GRID, EVERYTHING, OPEN, Spec(), Spec(shape={"dtype": F32})])
def test_round_trips(spec):
    assert json.loads(spec.to_json())["version"] == 1
    for again in (
        Spec.from_json(spec.to_json()),
        pickle.loads(pickle.dumps(spec)),
        copy.deepcopy(spec),
        eval(repr(spec)),
        Spec(dict(spec.items())),
    ):
        assert (again, hash(again), again.keys()) == (spec, hash(spec), spec.keys())


def test_a_spec_reads_like_a_frozen_dict():
    assert GRID["obs"] == Spec.Entry((2,), "float32")
    assert GRID["inner"].keys() == ["odd", "tag", "deep"]
    assert GRID["inner", "deep"].shape == (2,)
    assert GRID["inner", "deep", "z"].dtype == "int32"
    assert ("inner", "odd") in GRID
    assert not any(key in GRID for key in ("odd", ("obs", "x"), 0))
    with pytest.raises(KeyError, match="Did you mean 'obs'"):
        GRID["obss"]
    with pytest.raises(KeyError, match="not a container"):
        GRID["obs", "x"]
    with pytest.raises(AttributeError, match="immutable"):
        GRID.obs = F32
    with pytest.raises(AttributeError, match="shape"):
        GRID["obs"].shape = ()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"n": {"a": ((), "flaot32")}}, r"In \('n', 'a'\).*Did you mean 'float32'"),
        ({"a": ((), 3)}, "3 is not a dtype"),
        ({"a": ("d", "float32")}, "A shape is a tuple"),
        ({"a": ((-2,), "float32")}, "-2 is not a size"),
        ({"a": ((True,), "float32")}, "True is not a size"),
        ({"a": (("b d",), "float32")}, "'b d' is not a size"),
        ({"a": "float32"}, "'a' needs a pair"),
        ({"a": np.zeros(2)}, "use Spec.of"),
        ({"a": (None, {})}, "needs a shape"),
        ({"a": F32, ("a", "b"): F32}, "'a' twice"),
        ({0: F32}, "0 is not a key"),
        (TensorDict(), "use Spec.of"),
    ],
)
def test_a_malformed_spec_is_refused(source, message):
    with pytest.raises(SpecError, match=message):
        Spec(source)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not JSON"),
        (None, "not JSON"),
        ("[]", "'version': 1"),
        ('{"version": 2}', "Upgrade"),
        ('{"version": 1, "entries": []}', "must be an object"),
        ('{"version": 1, "entries": {"a": {"shape": []}}}', "entry 'a'.*'dtype'"),
        ('{"version": 1, "entries": {"a": {"shape": [0.5], "dtype": null}}}', "'a'.*not a size"),
    ],
)
def test_bad_json_is_refused(text, message):
    with pytest.raises(SpecError, match=message):
        Spec.from_json(text)


def test_one_error_lists_every_problem(lib):
    vector = (("d",), "float32")
    spec = Spec(obs=vector, goal=vector, action=I32, reward=F32, info={}, next={"done": F32})
    entries = {"obs": lib.zeros(2, 3), "goal": lib.zeros(2, 4), "action": lib.zeros(2, 1)}
    entries |= {"rewrad": lib.zeros(2), "done": lib.zeros(2), "info": "text", "zzz": {"y": "a"}}
    assert problems(spec, lib.make(entries, [2])) == [
        "'reward': missing. Is 'rewrad' meant to be this key?",
        "('next', 'done'): missing. Is 'done' meant to be this key?",
        "'rewrad': unexpected key.",
        "'done': unexpected key.",
        "('zzz', 'y'): unexpected key.",
        "'goal': expected feature shape ('d',), got (4,), but d=3 in 'obs'.",
        "'action': expected feature shape (), got (1,).",
        "'action': expected dtype int32, got float32.",
        "'info': expected a nested container, got non-tensor data.",
    ]
    assert all(issubclass(SpecError, base) for base in (ValueError, RuntimeError, TypeError))


def test_a_shared_parent_does_not_make_keys_alike():
    td = TensorDict({("observation", "x"): "a", "next.obs": "b"})
    assert problems(Spec(observation={"y": TEXT}, next={"obs": TEXT}), td, allow_extra=True) == [
        "('observation', 'y'): missing.",
        "('next', 'obs'): missing. Is 'next.obs' meant to be this key?",
    ]


def test_options_of_check(lib):
    td = lib.make({"a": lib.zeros(2, 3, 4, 5), "more": "text"}, [2])
    assert OPEN.check(td, allow_extra=True, sizes={"d": 3}) == {"d": 3}
    assert problems(OPEN, td, sizes={"d": 9}) == [
        "'more': unexpected key.",
        "'a': expected feature shape ('d', None, -1), got (3, 4, 5), but d=9 in sizes.",
    ]
    for sizes, message in (({"e": 1}, "no size 'e'"), ({"d": -1}, "negative"), (3, "a dict")):
        with pytest.raises(SpecError, match=message):
            OPEN.check(td, sizes=sizes)
    for call in (OPEN.check, Spec.of):
        with pytest.raises(SpecError, match="Expected a container, got dict"):
            call({})


@pytest.mark.parametrize(
    ("family", "members"),
    [
        ("floating", {"float32"}),
        ("integer", {"int32", "uint8"}),
        ("unsigned integer", {"uint8"}),
        ("numeric", {"float32", "int32", "uint8"}),
    ],
)
def test_dtype_families(lib, family, members):
    names = {"float32", "int32", "uint8", "bool"}
    td = lib.make({name: lib.zeros(dtype=name) for name in names})
    lines = problems(Spec(dict.fromkeys(names, ((), family))), td)
    assert {line.split("'")[1] for line in lines} == names - members


def test_nested_batch_dimensions(lib):
    td = lib.make({"team": lib.make({"x": lib.zeros(2, 3, 4)}, [2, 3])}, [2])
    declared = Spec(team=(("n",), {"x": ((4,), "float32")}))
    assert declared.check(td) == {"n": 3}
    assert Spec(team={"x": (("n", 4), "float32")}).check(td) == {"n": 3}
    assert problems(declared, lib.make({"team": {"x": lib.zeros(2, 3, 4)}}, [2])) == [
        "'team': expected the further batch dimensions ('n',), got ()."
    ]
    lazy = lib.make({"team": lazy_stack(td["team"].unbind(1), 1)}, [2])
    assert Spec.of(lazy) == Spec.of(td)


def test_members_of_a_lazy_stack_may_differ(lib):
    first = {"x": lib.zeros(2), "y": lib.zeros(), "z": lib.zeros(), "n": {"only": lib.zeros()}}
    second = {"x": lib.zeros(3), "y": lib.zeros(dtype="int32"), "z": lib.zeros(1)}
    td = lazy_stack([lib.make(first), lib.make(second)])
    spec = Spec.of(td)
    assert spec.items()[:3] == [
        ("x", Spec.Entry((-1,), "float32")),
        ("y", Spec.Entry((), None)),
        ("z", Spec.Entry(None, "float32")),
    ]
    assert spec["n"].optional
    assert spec.check(td) == spec.check(td[0]) == spec.check(td[1]) == {}
    assert problems(Spec(x=(("d",), "float32"), y=F32, z=F32, n={"only": F32}), td) == [
        "'x': expected feature shape ('d',), got (-1,), but d must be the same in every row.",
        "'y': expected dtype float32, got int32.",
        "'z': expected feature shape (), got (1,).",
        "'n': missing from some members of the lazy stack.",
    ]
    with pytest.raises(SpecError, match="different kinds of entry as entry 'n'"):
        Spec.of(lazy_stack([td[0], lib.make({"n": lib.zeros()})]))


def test_episodes_of_different_lengths_have_the_spec_of_a_step(lib):
    assert Spec.of(lazy_stack([lib.grid(2), lib.grid(3)])) == GRID


def test_records_have_specs_and_may_have_a_field_of_that_name(lib):
    class Sample(TensorClass):
        spec: object
        sample: object = None
        windows: object = None
        check: object = None
        checked: object = None

    assert Spec.of(Sample(lib.zeros(2), batch_size=[2])) == Spec(spec=F32)


def test_ragged_and_unbatched_entries(lib):
    tokens = nested_tensor([lib.zeros(1, 2), lib.zeros(3, 2)])
    td = lib.make({"tokens": tokens, "table": UnbatchedTensor(lib.zeros(2))}, [2])
    spec = Spec(tokens=((-1, 2), "float32"), table=Spec.Entry((2,), "float32", unbatched=True))
    assert Spec.of(td) == spec
    assert spec.check(td[1]) == {}
    assert problems(Spec(tokens=((3, 2), "float32"), table=F32), td) == [
        "'tokens': expected feature shape (3, 2), got (-1, 2).",
        "'table': expected a batched entry ((), 'float32'), got an unbatched array of float32 and "
        "shape (2,).",
    ]


def test_a_store_is_not_read(lib, tmp_path, monkeypatch):
    if not lib.can_map:
        pytest.skip("the device cannot leave arrays in their files")
    EVERYTHING.zeros([2], backend="numpy").save(tmp_path / "store")
    stored = tensordict.load_memmap(tmp_path / "store", backend=lib.name)
    monkeypatch.setattr(OnDisk, "_loaded", lambda self: pytest.fail("read an entry"))
    assert Spec.of(stored) == EVERYTHING
    assert EVERYTHING.check(stored) == {}


@pytest.mark.parametrize("batch_size", [(3,), (2, 1), (0,)])
def test_zeros_has_the_spec(lib, batch_size):
    td = EVERYTHING.zeros(batch_size, backend=lib.name, device=lib.device)
    assert Spec.of(td) == EVERYTHING
    assert td["agents"].batch_size == (*batch_size, 2)
    lib.check(td["x"], np.zeros((*batch_size, 2, 3)), "float32")
    lib.check(td["table"].data, np.zeros(5))


def test_rows_can_be_written_into_zeros(lib):
    spec = Spec(a=(("d",), "float32"), b=(("d",), "float32"), text=TEXT, tokens=((-1,), "int32"))
    td = spec.zeros(2, device=lib.device, sizes={"d": 1})
    td[1] = {"a": lib.array([5.0]), "text": "hi", "tokens": lib.array([1, 2])}
    lib.check(td["a"], [[0], [5]])
    lib.check(td["b"], [[0], [0]])
    assert td["text"] == [None, "hi"]
    assert [host(row["tokens"]).tolist() for row in td] == [[], [1, 2]]
    assert tuple(spec.zeros((), sizes={"d": 1})["tokens"].shape) == (0,)


def test_zeros_pins_only_a_backend_that_is_given(lib):
    spec = Spec(n={"a": I32})
    assert spec.zeros(2).backend == lib.name
    pinned = spec.zeros(2, backend="numpy")
    pinned["n", "b"] = [1.0, 2.0]
    assert (pinned.backend, dtype_name(pinned["n", "a"])) == ("numpy", "int32")


def test_zeros_names_all_that_is_open(lib):
    with pytest.raises(SpecError) as caught:
        OPEN.zeros(2)
    for part in (
        "'a': the size 'd' has no value. Pass sizes={'d': ...}",
        "'a': the shape ('d', None, -1) is not exact",
        "'a': the dtype 'floating' is not exact",
        "'b': the dtype None is not exact",
        "'n': the size 'k'",
    ):
        assert part in str(caught.value)
    with pytest.raises(TypeError, match=r"In entry 'a'.*no dtype 'key<other>'"):
        Spec(a=((), "key<other>")).zeros(2)
    with pytest.raises(ValueError, match="negative"):
        GRID.zeros([-2])
