"""Reading an entry as a list, a padded array or a nested tensor."""

import pytest
from helpers import grid, host

from tensordict import lazy_stack, nested


def parts(lib, *lengths):
    return nested.nested_tensor([lib.array([n] * n) for n in lengths])


def uneven(lib, *lengths):
    return lazy_stack([lib.make({"x": [n] * n, "n": {"y": [n]}, "tag": f"t{n}"}) for n in lengths])


def lists(arrays):
    return [host(array).tolist() for array in arrays]


def test_a_dense_entry(lib):
    td = lib.make({"x": grid(2, 2)}, [2])
    assert lists(td.get("x", as_list=True)) == [[0, 1], [2, 3]]
    assert lists(td.get("x", as_nested_tensor=True).unbind()) == [[0, 1], [2, 3]]
    lib.check(td.get("x", as_padded_tensor=True), grid(2, 2))


def test_nested_containers_as_a_list_are_the_members_own(lib):
    stack = uneven(lib, 1, 2)
    for inner, member in zip(stack.get("n", as_list=True), stack.tensordicts, strict=True):
        assert inner is member["n"]


def test_a_stack_of_nested_tensors_is_padded_as_one(lib):
    stack = lazy_stack([lib.make({"x": parts(lib, *row)}, [2]) for row in ((1, 2), (3, 1))])
    expected = [[[1, 0, 0], [2, 2, 0]], [[3, 3, 3], [1, 0, 0]]]
    lib.check(stack.get("x", as_padded_tensor=True), expected)


def test_stacks_of_different_lengths_are_only_a_list(lib):
    stack = lazy_stack([uneven(lib, 1), uneven(lib, 2, 1)])
    assert [lists(row) for row in stack.get("x", as_list=True)] == [[[1]], [[2, 2], [1]]]
    with pytest.raises(RuntimeError, match=r"'x'.*different lengths.*as_list"):
        stack.get("x", as_padded_tensor=True)


def test_padding_value_may_be_an_array_without_dimensions(lib):
    padded = uneven(lib, 1, 2).get("x", as_padded_tensor=True, padding_value=lib.array(9))
    lib.check(padded, [[1, 9], [2, 2]])


def test_what_has_no_such_form_is_refused(lib):
    td = lib.make({"flat": [1, 2], "scalar": lib.array(1)})
    with pytest.raises(RuntimeError, match=r"'flat'.*rows of an array .* have no dimensions"):
        td.get("flat", as_nested_tensor=True)
    with pytest.raises(RuntimeError, match=r"'scalar'.*no dimensions"):
        td.get("scalar", as_list=True)
    with pytest.raises(RuntimeError, match=r"'tag'.*need arrays, but"):
        uneven(lib, 1, 2).get("tag", as_padded_tensor=True)
    with pytest.raises(TypeError, match="layout can only be used with as_nested_tensor"):
        td.get("flat", as_list=True, layout="jagged")


def test_a_layout_needs_a_backend_that_has_it(lib):
    stack = uneven(lib, 1, 2)
    if lib.name == "torch":
        found = stack.get("x", as_nested_tensor=True, layout="jagged")
        assert (str(found.layout), lists(found.unbind())) == ("torch.jagged", [[1], [2, 2]])
    else:
        with pytest.raises(RuntimeError, match=r"'x'.*Omit layout"):
            stack.get("x", as_nested_tensor=True, layout="jagged")
