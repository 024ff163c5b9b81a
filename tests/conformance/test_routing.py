"""Plain functions fed from keys."""

import pytest
from helpers import refused

from tensordict.routing import KeyedFunction, KeyedSequence, dispatch


@pytest.fixture
def td(lib):
    return lib.make({"x": [1, 2], "n": {"y": [10, 20]}, "task": "go"}, [2])


def add(a, b):
    return a + b


def chain(**options):
    return KeyedSequence(
        KeyedFunction(add, ["x", ("n", "y")], "sum"),
        KeyedFunction(lambda x: x * 2, "x", "double"),
        KeyedFunction(add, ["sum", "double"], [("out", "total")]),
        **options,
    )


def test_a_function_reads_and_writes_nested_keys(lib, td):
    function = KeyedFunction(
        lambda y, task: (y * len(task), None, task + "!"),
        [("n", "y"), "task"],
        ["a", "_", ("n", "b")],
    )
    assert function(td) is td
    lib.check(td["a"], [20, 40])
    assert (td["n", "b"], "_" in td) == ("go!", False)


@pytest.mark.parametrize(
    ("in_keys", "options"),
    [({"b": "x", "a": ("n", "y")}, {}), ({"x": "b", ("n", "y"): "a"}, {"out_to_in_map": False})],
)
def test_a_dict_of_in_keys_gives_keyword_arguments(lib, td, in_keys, options):
    lib.check(KeyedFunction(lambda *, a, b: a - b, in_keys, "d", **options)(td)["d"], [9, 18])


def test_a_mapping_result_is_read_by_key(lib, td):
    KeyedFunction(lambda x: {"b": x * 2, "extra": x, "a": x * 3}, "x", ["a", "b"])(td)
    lib.check(td["a"], [3, 6])
    assert "extra" not in td


def test_methods_and_extra_keywords(lib, td):
    class Scaler:
        def run(self, x, factor, shift):
            return x * factor + shift

    function = KeyedFunction(Scaler(), "x", "y", method="run", method_kwargs={"factor": 3})
    lib.check(function(td, shift=1)["y"], [4, 7])


@pytest.mark.parametrize(("inplace", "batch_size"), [(False, ()), ("empty", (2,))])
@pytest.mark.parametrize(
    "build", [chain, lambda **o: KeyedFunction(add, ["x", ("n", "y")], "sum", **o)]
)
def test_results_can_go_to_a_new_container(lib, td, build, inplace, batch_size):
    out = build(inplace=inplace)(td)
    lib.check(out["sum"], [11, 22])
    assert (out.batch_size, "x" in out, "sum" in td) == (batch_size, False, False)
    given = lib.make({}, [2])
    assert build()(td, tensordict_out=given) is given
    assert ("sum" in given, "sum" in td) == (True, False)


def test_a_missing_input_is_none_or_an_error(td):
    assert KeyedFunction(lambda z: str(z), "z", "seen")(td)["seen"] == "None"
    with refused(td, KeyError, "'z'"):
        KeyedFunction(lambda z: z, "z", "out", strict=True)(td)
    with refused(td, KeyError, r"None for the missing keys \['z'\]"):
        KeyedFunction(add, ["z", "z"], "out")(td)


def test_bad_results_change_nothing(lib, td):
    with refused(td, RuntimeError, "2 values"):
        KeyedFunction(lambda x: (x, x), "x", "a")(td)
    with refused(td, RuntimeError, "'b'"):
        KeyedFunction(lambda x: (x, lib.zeros(3)), "x", ["a", "b"])(td)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [((3, "x", "y"), {}), ((add, [1], "y"), {}), ((add, "x", "y"), {"inplace": "yes"})],
)
def test_bad_arguments_are_refused(arguments, options):
    with pytest.raises(ValueError, match=r"Cannot call|must be"):
        KeyedFunction(*arguments, **options)


def test_a_sequence_knows_its_keys_and_runs_on_arrays(lib, td):
    steps = chain()
    assert steps.in_keys == ["x", ("n", "y")]
    assert steps.out_keys == ["sum", "double", ("out", "total")]
    lib.check(steps(td["x"], n_y=td["n", "y"])[2], [13, 26])
    with pytest.raises(RuntimeError, match="both"):
        steps(td["x"], x=td["x"])


def test_selected_out_keys_drop_the_intermediate_results(lib, td):
    steps = chain(selected_out_keys=[("out", "total")])
    assert sorted(steps(td).keys()) == ["n", "out", "task", "x"]
    lib.check(steps(td["x"], td["n", "y"]), [13, 26])
    assert "sum" in steps.reset_out_keys()(td)
    pair = KeyedFunction(lambda x: (x, x), "x", ["a", "b"]).select_out_keys("b")
    assert [key in pair(td) for key in "ab"] == [False, True]
    with pytest.raises(ValueError, match="nonesuch"):
        steps.select_out_keys("nonesuch")


def test_partial_tolerant_skips_what_cannot_run(td):
    assert sorted(chain(partial_tolerant=True)(td.select("x")).keys()) == ["double", "x"]


def test_subsequences():
    steps = KeyedSequence(chain(), KeyedFunction(abs, "double", "size"))
    assert steps.select_subsequence(in_keys=["x"]).out_keys == ["double", "size"]
    assert steps.select_subsequence(out_keys=["sum"]).out_keys == ["sum"]
    assert chain()[1:].in_keys == ["x", "sum"]
    with pytest.raises(ValueError, match="No step"):
        steps.select_subsequence(in_keys=["other"])


def test_editing_a_sequence_updates_its_keys():
    steps = KeyedSequence({"first": KeyedFunction(abs, "a", "b")})
    steps["second"] = KeyedFunction(abs, "b", "c")
    steps[0] = KeyedFunction(abs, "z", "b")
    assert (steps.in_keys, steps.out_keys, len(steps)) == (["z"], ["b", "c"], 2)
    del steps["first"]
    assert (steps.in_keys, [step.out_keys for step in steps]) == (["b"], [["c"]])


def test_dispatch_builds_the_container(lib):
    @dispatch(separator="__", source=[("a", "b")], dest=["rows"])
    def count(tensordict, extra):
        return tensordict.set_non_tensor("rows", len(tensordict) + extra)

    assert count(a__b=lib.zeros(3), extra=1) == count(lib.zeros(3), 1) == 4
    assert count(tensordict=lib.make({}, [5]), extra=0)["rows"] == 5
    with pytest.raises(RuntimeError, match="'tensordict'"):
        dispatch(lambda self, data: data)
