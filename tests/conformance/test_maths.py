"""Functions of each element, bounds, interpolation and fused products."""

import math

import numpy as np
import pytest
from helpers import host, refused, snapshot

from tensordict import UnbatchedTensor, lazy_stack, nested

X = np.array([[0.25, 0.5], [0.75, 0.125]], "float32")
WIDE = np.array([[-2.5, -0.75], [1.5, 2.5]], "float32")
SPECIAL = np.array([[np.nan, np.inf], [-np.inf, 1]], "float32")

FUNCTIONS = [
    ("abs", "abs_", np.abs, WIDE),
    ("acos", "acos_", np.arccos, X),
    ("asin", "asin_", np.arcsin, X),
    ("atan", "atan_", np.arctan, WIDE),
    ("ceil", "ceil_", np.ceil, WIDE),
    ("cos", "cos_", np.cos, WIDE),
    ("cosh", "cosh_", np.cosh, WIDE),
    ("erf", "erf_", np.vectorize(math.erf), WIDE),
    ("erfc", "erfc_", np.vectorize(math.erfc), WIDE),
    ("exp", "exp_", np.exp, WIDE),
    ("expm1", "expm1_", np.expm1, WIDE),
    ("floor", "floor_", np.floor, WIDE),
    ("frac", "frac_", lambda x: np.modf(x)[0], WIDE),
    ("lgamma", "lgamma_", np.vectorize(math.lgamma), X),
    ("log", "log_", np.log, X),
    ("log10", "log10_", np.log10, X),
    ("log1p", "log1p_", np.log1p, X),
    ("log2", "log2_", np.log2, X),
    ("neg", "neg_", np.negative, WIDE),
    ("reciprocal", "reciprocal_", np.reciprocal, WIDE),
    ("round", "round_", np.rint, WIDE),
    ("sigmoid", "sigmoid_", lambda x: 1 / (1 + np.exp(-x)), WIDE),
    ("sign", "sign_", np.sign, SPECIAL),
    ("sin", "sin_", np.sin, WIDE),
    ("sinh", "sinh_", np.sinh, WIDE),
    ("sqrt", "sqrt_", np.sqrt, X),
    ("tan", "tan_", np.tan, X),
    ("tanh", "tanh_", np.tanh, WIDE),
    ("trunc", "trunc_", np.trunc, WIDE),
]
TESTS = ["isfinite", "isnan", "isneginf", "isposinf", "isreal"]


def holding(lib, values):
    return lib.make({"inner": {"x": values}, "tag": ["a", "b"]}, [2], names=["row"])


def check(lib, td, expected):
    assert (td.names, td["tag"], td.backend) == (["row"], ["a", "b"], lib.name)
    assert td["inner", "x"].dtype == lib.backend.dtype("float32")
    np.testing.assert_allclose(host(td["inner", "x"]), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "in_place", "function", "x"), FUNCTIONS, ids=[f[0] for f in FUNCTIONS]
)
@pytest.mark.in_memory
def test_function_and_its_in_place_form(lib, name, in_place, function, x):
    td = holding(lib, x).lock_()
    check(lib, getattr(td, name)(), function(x))
    check(lib, td, x)
    array = td["inner", "x"]
    assert getattr(td, in_place)() is td
    check(lib, td, function(x))
    assert (td["inner", "x"] is array) == lib.mutable


@pytest.mark.parametrize("name", TESTS)
def test_tests_take_every_kind_of_dtype(lib, name):
    arrays = {"x": SPECIAL, "n": np.array([0, -1], "int32"), "done": np.array([True, False])}
    result = getattr(lib.make(arrays, [2]), name)()
    for key, array in arrays.items():
        lib.check(result[key], getattr(np, name)(array), "bool")


def test_integers_give_floats_but_not_in_place(lib):
    td = lib.make({"x": [1.0, 1.0], "n": [4, 9]}, [2])
    lib.check(td.sqrt()["n"], [2, 3])
    lib.check(td.reciprocal()["n"], [1 / 4, 1 / 9])
    with refused(td, RuntimeError, "'n'"):
        td.exp_()


def test_extreme_values_do_not_overflow(lib):
    lib.check(lib.make({"x": [-200.0, 0.0, 200.0]}).sigmoid()["x"], [0, 0.5, 1])
    lib.check(lib.make({"x": [-np.inf, 0.0, np.inf]}).lgamma()["x"], [np.inf] * 3)


def test_rows_of_different_lengths(lib):
    parts = [[1.0, 4.0], [9.0]]
    lazy = lazy_stack([lib.make({"x": part}) for part in parts])
    ragged = lib.make({"x": nested.nested_tensor([lib.array(part) for part in parts])}, [2])
    for td in (lazy, ragged):
        for result in (td.sqrt().clamp(max=2.5), td.sqrt_().clamp_max_(2.5)):
            lib.check(result[0]["x"], [1, 2])
            lib.check(result[1]["x"], [2.5])


BLENDS = {
    "maximum": (lambda a, b: a.maximum(b), lambda a, b: a.maximum_(b), np.maximum(WIDE, X)),
    "minimum": (lambda a, b: a.minimum(b), lambda a, b: a.minimum_(b), np.minimum(WIDE, X)),
    "floor": (lambda a, b: a.clamp_min(0), lambda a, b: a.clamp_min_(0), WIDE.clip(0)),
    "cap": (lambda a, b: a.clamp_max(b), lambda a, b: a.clamp_max_(b), np.minimum(WIDE, X)),
    "lerp": (lambda a, b: a.lerp(b, 0.25), lambda a, b: a.lerp_(b, 0.25), 0.75 * WIDE + X / 4),
    "weights": (lambda a, b: a.lerp(1, b), lambda a, b: a.lerp_(1, b), WIDE + X * (1 - WIDE)),
    "product": (
        lambda a, b: a.addcmul(b, b, value=2),
        lambda a, b: a.addcmul_(b, b, value=2),
        WIDE + 2 * X * X,
    ),
    "quotient": (
        lambda a, b: a.addcdiv(3, b, value=2),
        lambda a, b: a.addcdiv_(3, b, value=2),
        WIDE + 6 / X,
    ),
    "difference": (lambda a, b: a.sub(b, alpha=2), lambda a, b: a.sub_(b, 2), WIDE - 2 * X),
}


@pytest.mark.parametrize("name", BLENDS)
def test_blend_and_its_in_place_form(lib, name):
    (call, in_place, expected), td, other = BLENDS[name], holding(lib, WIDE), holding(lib, X)
    check(lib, call(td, other), expected)
    assert in_place(td, other) is td
    check(lib, td, expected)
    check(lib, other, X)


def test_clamp(lib):
    td, out = holding(lib, WIDE), holding(lib, X)
    check(lib, td.clamp(min=lib.array([-1.0, 2.0])), [[-1, -0.75], [2, 2.5]])
    check(lib, td.clamp(2, 1), np.ones((2, 2)))
    check(lib, holding(lib, SPECIAL).clamp(0, 2), [[np.nan, 2], [0, 1]])
    assert td.clamp(-1, 2, out=out) is out
    check(lib, out, WIDE.clip(-1, 2))
    with pytest.raises(TypeError, match="bound"):
        td.clamp()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("maximum", 5),
        ("clamp_min", 5),
        ("minimum", 2),
        ("clamp_max", 2),
        ("mul", 10),
        ("div", 0.4),
        ("pow", 32),
        ("rsub", 3),
    ],
)
def test_default_stands_in_for_a_missing_key(lib, name, expected):
    td, other = lib.make({"a": [1.0], "b": [2.0]}), lib.make({"a": [1.0]})
    lib.check(getattr(td, name)(other, default=5.0)["b"], [expected])
    assert list(getattr(td, name)(other, default="intersection").keys()) == ["a"]


def test_logic(lib):
    td, other = lib.make({"a": [True, True], "b": [True, False]}), lib.make({"a": [True, False]})
    for result in (td.logical_and(other, default=True), td.bitwise_and(other, default=True)):
        assert result.to_dict(convert_tensors=True) == {"a": [True, False], "b": [True, False]}


def test_lerp_refuses_integers_whose_difference_could_wrap(lib):
    td = lib.make({"pixel": np.array([200], "uint8")})
    with refused(td, RuntimeError, "'pixel' has uint8"):
        td.lerp(lib.make({"pixel": np.array([100], "uint8")}), 0.5)


def test_integer_operand_must_fit_the_dtype(lib):
    td = lib.make({"pixel": np.array([200], "uint8")})
    for call in (td.add, td.maximum, td.clamp_max_):
        with refused(td, RuntimeError, "pixel"):
            call(300)


def test_masked_methods(lib):
    td, mask = lib.grid(3).exclude(("inner", "odd")), lib.array([True, False, True])
    filled = td.masked_fill(mask, 7)
    lib.check(filled["obs"], [[7, 7], [1.25, 1.5], [7, 7]])
    lib.check(td["id"], [0, 1, 2])
    assert td.masked_fill_(mask, 7) is td
    assert snapshot(td) == snapshot(filled)
    assert td["tag"] == ["t0", "t1", "t2"]
    with refused(td, RuntimeError, "'id'"):
        td.masked_fill_(mask, 0.5)
    td = lib.grid(3)
    lib.check_rows(td.masked_select(mask), [0, 2])
    assert td.masked_select(mask, inplace=True) is td
    lib.check_rows(td, [0, 2])


def test_a_factor_must_fit_the_operand_that_it_multiplies(lib):
    floats, bytes_ = (lib.make({"x": np.array([3], dtype)}) for dtype in ("float32", "uint8"))
    for scaled in (floats.add, floats.add_):
        with refused(floats, OverflowError, "'x'"):
            scaled(bytes_, alpha=-1)
    with refused(floats, OverflowError, "'x'"):
        floats.addcmul(bytes_, 300)
    lib.check(floats.add(floats, alpha=-2)["x"], [-3])


def test_masked_fill_in_place_reaches_every_kind_that_has_rows(lib):
    td = lib.make(
        {
            "x": lib.array([[1, 2], [3, 4]]),
            "parts": nested.nested_tensor([lib.array([1, 2]), lib.array([3])]),
            "table": UnbatchedTensor(lib.array([5, 6, 7], "uint8")),
            "tag": ["a", "b"],
        },
        [2],
    )
    td.masked_fill_(lib.array([False, True]), -1)
    found = td.to_dict(convert_tensors=True)
    assert found == {
        "x": [[1, 2], [-1, -1]],
        "parts": [[1, 2], [-1]],
        "table": [5, 6, 7],
        "tag": ["a", "b"],
    }


def test_masked_fill_in_place_by_one_of_its_own_entries(lib):
    td = lib.make({"done": lib.array([True, False]), "x": lib.array([1, 2])}, [2])
    td.masked_fill_(td["done"], 0)
    assert td.to_dict(convert_tensors=True) == {"done": [False, False], "x": [0, 2]}


def test_masked_fill_in_place_changes_nothing_if_an_entry_cannot_hold_the_number(lib):
    td = lib.make({"x": lib.array([1, 2]), "small": lib.array([1, 2], "uint8")}, [2])
    with pytest.raises(RuntimeError, match="'small'"):
        td.masked_fill_(lib.array([True, False]), 300)
    assert td.to_dict(convert_tensors=True) == {"x": [1, 2], "small": [1, 2]}
