"""Calls that programs written for PyTorch's tensordict make, in spellings of its own."""

import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import pytest
from helpers import refused

from tensordict import TensorClass, TensorDict, pad, set_printoptions


class Sample(TensorClass):
    x: Any
    note: Any = None


def test_keywords(lib):
    td = lib.grid(4)
    lib.check_rows(td.reshape(size=(2, 2)), [[0, 1], [2, 3]])
    with pytest.raises(TypeError, match="not both"):
        td.reshape(shape=(4,), size=(4,))
    for safe in (True, False):
        lib.check(pad(td, [1, 0], safe=safe)["id"], [0, 0, 1, 2, 3])
        lib.check(td.pad([0, 1], safe=safe)["id"], [0, 1, 2, 3, 0])


def test_a_record_equals_its_dict_when_a_field_is_none(lib):
    sample = Sample(lib.array([1, 2]), batch_size=[2])
    holder = TensorDict(sample=sample, batch_size=[2])
    for td in (sample, holder):
        assert bool((td == td.to_dict()).all())
        assert bool((td.to_tensordict(retain_none=True) == td).all())
        assert not bool((td != td.to_dict()).any())
    with pytest.raises(KeyError, match="'note'"):
        sample == {**sample.to_dict(), "note": "text"}  # noqa: B015


def test_a_state_dict_may_hold_its_batch_size_as_an_item(lib):
    td = lib.make({"x": [0, 0], "n": {"y": [0, 0]}})
    settings = {"__batch_size": (2,), "__device": None}
    td.load_state_dict(
        {"x": lib.array([1, 2]), "n": {"y": lib.array([3, 4]), **settings}, **settings}
    )
    assert (tuple(td.batch_size), list(td.keys(True, True))) == ((2,), ["x", ("n", "y")])
    lib.check(td["n", "y"], [3, 4])


def test_print_options_may_hide_what_is_never_shown():
    td = TensorDict(x=np.zeros(2))
    hidden = dict.fromkeys(
        ["show_is_shared", "show_field_is_shared", "show_is_view", "plain"], False
    )
    usual = repr(td)
    with set_printoptions(html=False, **hidden):
        assert (repr(td), td._repr_html_()) == (usual, None)
    with set_printoptions(show_is_shared=True):
        assert "is_shared=True" in repr(td.share_memory_())
    with pytest.raises(TypeError, match="plain=True"):
        set_printoptions(plain=True)


def test_a_list_of_one_value_broadcasts_in_set_at(lib):
    td = lib.grid(3)
    td.set_at_("tag", ["same"], slice(1, None))
    assert td["tag"][1:] == ["same", "same"]
    with refused(td, RuntimeError, "'tag'"):
        td.set_at_("tag", ["a", "b"], slice(None))


def test_errors_have_the_types_of_both_libraries(lib):
    for kind in (TypeError, IndexError):
        with pytest.raises(kind, match="Set batch_size first"):
            lib.rows(0).gather(0, lib.array(0))
    for kind in (IndexError, RuntimeError):
        with pytest.raises(kind, match=r"'x'.*no elements"):
            lib.make({"x": lib.zeros(0)}, [0]).max(0)


def test_a_container_that_was_mapped_without_a_path_has_none():
    assert TensorDict(x=np.zeros(2)).memmap().saved_path is None


@pytest.mark.parametrize("pickler", [pickle, ForkingPickler])
@pytest.mark.parametrize("was_locked", [False, True])
def test_a_pickle_has_the_lock_from_before_consolidating(pickler, was_locked):
    td = TensorDict(n={"x": np.arange(2)}, lock=was_locked).consolidate()
    copy = pickle.loads(pickler.dumps(td))
    assert (copy.is_locked, copy["n"].is_locked) == (was_locked, was_locked)
    assert copy["n", "x"].tolist() == [0, 1]


def test_a_locked_container_can_exclude_nothing_in_place(lib):
    td = lib.grid(2).lock_()
    assert td.exclude("absent", ("inner", "absent"), inplace=True) is td
    with refused(td, RuntimeError, "locked"):
        td.exclude(("inner", "odd"), inplace=True)


def test_arithmetic_in_place_takes_an_operand_with_more_batch_dimensions(lib):
    td = lib.make({"x": [[1.0], [2.0]]})
    td.add_(lib.make({"x": [[10.0], [20.0]]}, [2]))
    assert tuple(td.batch_size) == ()
    lib.check(td["x"], [[11], [22]])
    with refused(td, RuntimeError, "cannot become"):
        td.add_(lib.make({"x": lib.zeros(3, 2, 1)}, [3]))
