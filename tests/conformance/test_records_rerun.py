"""Running `__post_init__` again on the results of operations."""

import os
import subprocess
import sys
from typing import Any

import pytest
from helpers import host

from tensordict import TensorClass, TensorDict, cat, lazy_stack, set_rerun_post_init, stack


def define(**options):
    class Counts(TensorClass, **options):
        x: Any
        total: Any = None

        def __post_init__(self):
            if (host(self.x) < 0).any():
                raise ValueError("x is negative")
            self.total = str(int(host(self.x).sum()))

    return Counts


OPERATIONS = {
    "index": (lambda r: r[1:], 5),
    "split": (lambda r: r.split(2)[1], 3),
    "iterate": (lambda r: list(r)[1], 2),
    "arithmetic": (lambda r: r * 2, 12),
    "apply": (lambda r: r.apply(lambda x: x + 1), 9),
    "stack": (lambda r: stack([r, r]), 12),
    "cat": (lambda r: cat([r, r, r]), 18),
    "nested": (lambda r: TensorDict(r=r, batch_size=[3])[:1]["r"], 1),
    "member": (lambda r: (lazy_stack([r, r]) + 1)[0], 9),
}


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("frozen", [False, True])
def test_a_class_can_ask_for_it(lib, name, frozen):
    operation, total = OPERATIONS[name]
    cls = define(skip_post_init_on_rebuild=False, frozen=frozen)
    assert operation(cls(lib.array([1, 2, 3]), batch_size=[3])).total == str(total)


def test_the_switch_reaches_the_classes_that_have_made_no_choice(lib):
    plain, skipping = (define(**options) for options in ({}, {"skip_post_init_on_rebuild": True}))
    ones = lib.array([1, 1])
    with set_rerun_post_init(True):
        for cls in (plain, define()):
            with pytest.raises(ValueError, match="x is negative"):
                cls(ones).neg()
        assert skipping(ones).neg().total == "2"
    assert plain(ones).neg().total == "2"


@pytest.mark.parametrize(("value", "calls"), [("1", 2), ("0", 1)])
def test_the_environment_variable(value, calls):
    program = (
        "from tensordict import TensorClass\n"
        "class Loud(TensorClass):\n"
        "    x: object\n"
        "    def __post_init__(self): print('checked')\n"
        "Loud([1, 2], batch_size=[2])[0]"
    )
    env = {**os.environ, "TENSORDICT_RERUN_POST_INIT": value}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.stdout.count("checked") == calls, done.stderr


def test_a_late_check_comes_before_an_assignment_and_fails_each_time(lib):
    record = define(skip_post_init_on_rebuild=False)(lib.array([1, 2]), batch_size=[2])
    both = stack([record, record])
    both.total = "mine"
    assert both.total == "mine"
    bad = TensorDict(r=record).neg()["r"]
    for use in (lambda: bad.x, bad.clone, lambda: record // -1):
        with pytest.raises(ValueError, match="x is negative"):
            use()
