"""An operand with fewer batch dimensions is a set of rows, or else one element."""

import operator

import numpy as np
import pytest
from helpers import refused

from tensordict import lazy_stack

X = np.arange(10, dtype="float32").reshape(5, 2)
SQUARE = np.array([[1, 2], [5, 6]], "float32")


@pytest.fixture(params=["dense", "lazy"])
def make(request, lib):
    def build(x, batch_size):
        td = lib.make({"inner": {"x": x}}, batch_size)
        if request.param == "lazy" and batch_size:
            return lazy_stack([row.clone() for row in td.unbind(0)])
        return td

    return build


BINARY = {
    "subtract": (operator.sub, np.subtract),
    "equal": (operator.eq, np.equal),
    "less": (operator.lt, np.less),
    "maximum": (lambda a, b: a.maximum(b), np.maximum),
    "alpha": (lambda a, b: a.add(b, alpha=2), lambda a, b: a + 2 * b),
    "lerp": (lambda a, b: a.lerp(b, 0.5), lambda a, b: (a + b) / 2),
    "addcmul": (lambda a, b: a.addcmul(b, b), lambda a, b: a + b * b),
}


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("operand", [X[::-1].copy(), X[2]], ids=["rows", "element"])
def test_arithmetic_on_either_side(lib, make, name, operand):
    ours, reference = BINARY[name]
    batched, bare = make(X, [5]), make(operand, [])
    for result, expected in [
        (ours(batched, bare), reference(X, operand)),
        (ours(bare, batched), reference(operand, X)),
    ]:
        assert tuple(result.batch_size) == (5,)
        lib.check(result["inner", "x"], expected)


@pytest.mark.parametrize("operand", [X[::-1].copy(), X[2]], ids=["rows", "element"])
def test_in_place_and_where(lib, make, operand):
    mask = np.array([True, False, True, False, False])
    chosen = make(X, [5]).where(lib.array(mask), make(operand, []))
    lib.check(chosen["inner", "x"], np.where(mask[:, None], X, operand))
    lib.check(make(X, [5]).sub_(make(operand, []))["inner", "x"], X - operand)


WRITES = {
    "setitem": lambda td, value: operator.setitem(td, slice(None), value),
    "update_": lambda td, value: td.update_(value),
    "copy_": lambda td, value: td.copy_(value),
    "update": lambda td, value: td.update(value, inplace=True),
    "update_at_": lambda td, value: td.update_at_(value, [0, 1]),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("value", [[3.0, 4.0], [[3.0, 4.0], [7.0, 8.0]]], ids=["element", "rows"])
def test_every_write_reads_a_value_alike(lib, make, write, value):
    td = make(SQUARE, [2])
    WRITES[write](td, make(np.array(value, "float32"), []))
    lib.check(td["inner", "x"], np.broadcast_to(value, (2, 2)))


def test_a_nested_container_is_lined_up_too(lib, make):
    td = make(SQUARE, [2])
    td.set_("inner", lib.make({"x": SQUARE[0]}))
    lib.check(td["inner", "x"], [[1, 2], [1, 2]])


@pytest.mark.parametrize("write", ["setitem", "update_", "update"])
def test_what_cannot_be_one_element_is_spread_within_each_row(lib, make, write):
    td = make(X, [5])
    WRITES[write](td, make(X[:, 0].copy(), []))
    lib.check(td["inner", "x"], X[:, [0, 0]])


def test_rows_of_two_batch_dimensions(lib):
    x = np.arange(18, dtype="float32").reshape(3, 3, 2)
    td, rows = lib.make({"x": x}, [3, 3]), lib.make({"x": x * 2}, [3])
    lib.check((rows - td)["x"], x)
    td[:] = rows
    lib.check(td["x"], x * 2)


def test_a_mapping_is_always_rows(lib):
    td = lib.make({"x": SQUARE}, [2])
    td.update_({"x": lib.array(np.array([3, 4], "float32"))})
    lib.check(td["x"], [[3, 3], [4, 4]])


def test_a_new_key_of_one_element_can_be_written_afterwards(lib):
    td = lib.make({"x": SQUARE}, [2])
    td.update(lib.make({"x": SQUARE[0], "new": SQUARE[1]}), inplace=True)
    td[0] = 0
    lib.check(td["new"], [[0, 0], [5, 6]])


def test_what_fits_neither_way_is_refused_by_name(lib):
    td = lib.make({"x": X}, [5])
    with refused(td, RuntimeError, "'x'"):
        td.update_(lib.make({"x": np.zeros(3, "float32")}))


def test_two_views_of_one_parent_are_both_updated(lib):
    td = lib.make({"x": X}, [5])
    td.to_lazystack(0).add_(1)
    lib.check(td["x"], X + 1)
    lazy_stack([td[:2], td[3:]]).zero_()
    lib.check(td["x"], (X + 1) * np.array([[0], [0], [1], [0], [0]]))


def test_members_of_different_shapes_take_one_value_each(lib):
    td = lazy_stack([lib.make({"x": np.ones(size, "float32")}) for size in (4, 3)])
    td.update_(lib.make({"x": np.array([5, 6], "float32")}))
    lib.check(td[0]["x"], [5] * 4)
    lib.check(td[1]["x"], [6] * 3)
