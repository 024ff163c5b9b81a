"""A kind of entry that the core has never heard of, defined here in full."""

import pickle

import numpy as np
import pytest

from tensordict import TensorDict, cat, lazy_stack, stack
from tensordict._entries.base import cannot_write
from tensordict._entries.rows import Rows
from tensordict.backend import get_backend

HOST = get_backend("numpy")


class Labels(Rows):
    """One of a few names for each row, kept as its position among them."""

    _data = {}  # noqa: RUF012 (it holds no array that arithmetic should reach)
    _kind_name = "labels"

    def __init__(self, codes, names):
        self.codes, self.names = np.asarray(codes), names
        self._shape = self.codes.shape

    def tolist(self):
        return np.array(self.names)[self.codes].tolist()

    def copy(self):
        return Labels(self.codes.copy(), self.names)

    def _mapped(self, arrays, share):
        return self if share else self.copy()

    def _planned(self, plan):
        return Labels(plan._run(HOST, [self.codes])[0], self.names)

    def _joined(self, members, dim, stack):
        join = np.stack if stack else np.concatenate
        return Labels(join([member.codes for member in members], dim), self.names)

    def _filled(self, walk, path):
        return Labels(np.zeros(walk.shape_for(self._shape), int), self.names)

    def _receive(self, value, walk, holder, path, aligned):
        if not isinstance(value, Labels) or value.names != self.names:
            raise cannot_write(path, self, value)
        walk.stage_rows(holder, path[-1], value.copy())

    def _write(self, index, value):
        HOST.write([self.codes], index, [value.codes])


def pets(codes):
    codes = np.array(codes)
    source = {"code": codes.copy(), "inner": {"pet": Labels(codes, ("cat", "dog", "eel"))}}
    return TensorDict(source, codes.shape, backend="numpy")


def check(td, codes):
    assert td.batch_size == np.shape(codes)
    assert td["code"].tolist() == codes
    assert td["inner", "pet"].tolist() == np.array(["cat", "dog", "eel"])[codes].tolist()


def test_it_follows_indices_and_shape_operations():
    td = pets([[0, 1, 2], [2, 2, 0]])
    check(td[1], [2, 2, 0])
    check(td[:, ::-2], [[2, 0], [0, 2]])
    check(td[[1, 0, 1], [0, 1, 2]], [2, 1, 0])
    check(td[td["code"] < 2], [0, 1, 0])
    check(td.transpose(0, 1).reshape(6), [0, 2, 1, 2, 2, 0])
    check(td.unbind(1)[2], [2, 0])


def test_it_is_written_with_the_arrays_beside_it():
    td = pets([0, 0, 0, 0])
    td[[3, 1, 3]] = pets([1, 1, 2])
    check(td, [0, 1, 0, 2])
    td[:1].update_(pets([2]))
    check(td, [2, 1, 0, 2])
    td[1:] = td[:-1]
    check(td, [2, 2, 1, 0])


def test_a_value_that_it_refuses_changes_nothing():
    td = pets([0, 1])
    with pytest.raises(RuntimeError, match=r"'pet'.*labels"):
        td.update_({"code": [2, 2], "inner": {"pet": ["eel", "eel"]}})
    check(td, [0, 1])


def test_writing_rows_allocates_it():
    td = TensorDict({}, [3], backend="numpy")
    td[1] = pets(2)
    check(td, [0, 2, 0])


def test_it_is_joined():
    check(cat([pets([0, 1]), pets([2])]), [0, 1, 2])
    check(stack([pets([0, 1]), pets([2, 2])], 1), [[0, 2], [1, 2]])
    check(lazy_stack([pets([0, 1]), pets([2, 2])]), [[0, 1], [2, 2]])


def test_it_is_copied_and_pickled():
    td = pets([0, 1])
    copies = [td.clone(), td + 0, td + td * 0, pickle.loads(pickle.dumps(td))]
    td[:] = pets([2, 2])
    for copy in copies:
        check(copy, [0, 1])


def test_it_is_shown():
    assert "pet: labels[2]" in repr(pets([0, 1]))


def test_it_is_exported_and_shown_in_a_notebook():
    td = pets([0, 1])
    assert td.to_dict()["inner"]["pet"].tolist() == ["cat", "dog"]
    assert td.get_item_shape(("inner", "pet")) == (2,)
    assert "labels" in td._repr_html_()
