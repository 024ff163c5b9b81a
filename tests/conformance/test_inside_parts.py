"""Indexing inside the parts of a nested tensor, checked against each part on its own."""

import numpy as np
import pytest
from helpers import host

from tensordict import NestedTensor, nested

SHAPES = {
    "tokens": [(3,), (2,), (4,)],
    "points": [(3, 2), (2, 2), (4, 2)],
    "channels": [(2, 3), (2, 2), (2, 4)],
    "images": [(2, 3, 2), (3, 2, 2), (4, 4, 2)],
}
S = np.s_
INDICES = [S[..., 1:], S[..., 0], S[:, -1], S[:, ::-2], S[1:, :1], S[[2, 0], 1], S[..., 5:]]
INDICES += [S[:, 0, ..., None], S[1, ::-1], S[:, -1, ...]]


def parts_of(kind):
    return [
        np.arange(np.prod(s), dtype="int32").reshape(s) + 100 * n
        for n, s in enumerate(SHAPES[kind])
    ]


def chosen(parts, index):
    """Return the rows that an index takes, and what it takes from each."""
    rows, *inside = (slice(None), *index) if index[0] is Ellipsis else index
    return np.arange(len(parts))[rows], tuple(inside)


def as_lists(value):
    return value.tolist() if isinstance(value, NestedTensor) else host(value).tolist()


@pytest.mark.parametrize("kind", SHAPES)
def test_reading(lib, kind):
    parts = parts_of(kind)
    nt = nested.nested_tensor([lib.array(part) for part in parts])
    td = lib.make({"ids": nt}, [3])
    for index in INDICES:
        rows, inside = chosen(parts, index)
        expected = [parts[row][inside].tolist() for row in rows.flat]
        expected = expected if rows.ndim else expected[0]
        assert as_lists(nt[index]) == as_lists(td.get_at("ids", index)) == expected, index


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize("takes_a_number", [True, False])
def test_writing(lib, kind, takes_a_number):
    for index in INDICES:
        parts = parts_of(kind)
        nt = nested.nested_tensor([lib.array(part) for part in parts])
        td = lib.make({"ids": nt.clone()}, [3])
        value = -1 if takes_a_number else -nt[index]
        nt[index] = value
        td.set_at_("ids", value, index)
        rows, inside = chosen(parts, index)
        for row in rows.flat:
            parts[row][inside] = -1 if takes_a_number else -parts[row][inside]
        assert nt.tolist() == td["ids"].tolist() == [part.tolist() for part in parts], index


def test_an_array_broadcasts_from_the_right(lib):
    nt = nested.nested_tensor([lib.array([1, 2, 3]), lib.array([4, 5])])
    nt[:, 1:] = lib.array([[7], [8]])
    assert nt.tolist() == [[1, 7, 7], [4, 8]]
    with pytest.raises(RuntimeError, match="lengths of the selection"):
        nt[:, 1:] = lib.array([0, 0])
    with pytest.raises(RuntimeError, match="lengths of the selection"):
        nt[:, 1:] = nt
    assert nt.tolist() == [[1, 7, 7], [4, 8]]


def test_a_position_that_a_row_lacks_is_refused(lib):
    nt = nested.nested_tensor([lib.array([1, 2, 3]), lib.array([4, 5])])
    with pytest.raises(IndexError, match="row 1, which has size 2"):
        nt[:, 2]
    with pytest.raises(IndexError, match="Only integers and slices"):
        nt[:, [0, 1]]
    with pytest.raises(IndexError, match="Too many indices"):
        nt[:, 0, 0]


def test_a_product_goes_part_by_part(lib):
    points = nested.nested_tensor([lib.array([[1.0, 2], [3, 4]]), lib.array([[5.0, 6]])])
    assert (points @ lib.array([1.0, 10])).tolist() == [[21, 43], [65]]
    assert np.matmul(points, np.ones((2, 1), "float32")).tolist() == [[[3], [7]], [[11]]]


def test_a_product_cannot_mix_the_parts(lib):
    nt = nested.nested_tensor([lib.array([1.0, 2, 3]), lib.array([4.0, 5])])
    with pytest.raises(RuntimeError, match="must not be ragged"):
        nt @ lib.array([1.0] * 5)
    with pytest.raises(RuntimeError, match="along a ragged dimension"):
        np.matmul(np.ones(5), nt)
    with pytest.raises(RuntimeError, match="along a ragged dimension"):
        np.vecdot(nt, nt)


def test_a_ufunc_may_work_along_the_dimensions_that_are_not_ragged():
    parts = [np.arange(6).reshape(2, 3), np.ones((1, 3), int)]
    product = np.vecdot(nested.nested_tensor(parts).to_backend("numpy"), np.array([1, 2, 3]))
    assert product.tolist() == [[8, 26], [6]]
    stacks = nested.nested_tensor([part[:, :2, None] for part in parts]).to_backend("numpy")
    assert np.matmul(np.ones((1, 2), int), stacks + np.zeros(3, int)).shape == (2, -1, 1, 3)
