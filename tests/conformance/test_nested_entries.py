"""A nested tensor as an entry of a container."""

import copy
import pickle
from contextlib import nullcontext

import numpy as np
import pytest
from helpers import dtype_name, grid, host

import tensordict
from tensordict import NestedTensor
from tensordict.nested import nested_tensor

T, F = True, False
A, B, C = ROWS = [[1], [2, 3, 4], [5, 6]]
KEY = ("text", "tokens")


def ragged(lib, rows, dtype="int32"):
    return nested_tensor([lib.array(row, dtype) for row in rows])


def batch(lib, rows=ROWS, dtype="int32"):
    lengths = np.array([len(row) for row in rows], dtype)
    return lib.make({"n": lengths, "text": {"tokens": ragged(lib, rows, dtype)}}, [len(rows)])


def check(lib, td, rows):
    assert isinstance(td[KEY], NestedTensor)
    assert (td[KEY].backend, td[KEY].tolist()) == (lib.name, rows)


@pytest.fixture
def td(lib):
    return batch(lib)


OPERATIONS = {
    "slice": (lambda td: td[1:], [B, C]),
    "reverse": (lambda td: td[::-1], [C, B, A]),
    "mask": (lambda td: td[td["n"] != 3], [A, C]),
    "repeat": (lambda td: td[np.repeat(np.arange(3), [2, 0, 1])], [A, A, C]),
    "nothing": (lambda td: td[:0], []),
    "chunk": (lambda td: td.chunk(2)[1], [C]),
    "split": (lambda td: td.split([1, 2])[1], [B, C]),
    "batches": (lambda td: next(iter(td.batches(2))), [A, B]),
    "cat": (lambda td: tensordict.cat([td[2:], td]), [C, A, B, C]),
    "stack": (lambda td: tensordict.stack([td, td[::-1]], 1), [[A, C], [B, B], [C, A]]),
    "unsqueeze": (lambda td: td.unsqueeze(1), [[A], [B], [C]]),
    "squeeze": (lambda td: td[None].squeeze(0), ROWS),
    "view": (lambda td: td.view(1, 3), [ROWS]),
    "unflatten": (lambda td: td.unflatten(0, (3, 1)), [[A], [B], [C]]),
    "flatten": (lambda td: td.expand(2, 3).transpose(0, 1).flatten(), [A, A, B, B, C, C]),
    "gather": (lambda td: td.gather(0, td["n"] - 1), [A, C, B]),
    "where": (lambda td: td.where(td["n"] > 1, td[::-1]), [C, B, C]),
    "pad": (lambda td: td.pad([1, -1]), [[], A, B]),
    "sort_by": (lambda td: td.sort_by("n"), [A, C, B]),
    "contiguous": (lambda td: td[::2].contiguous(), [A, C]),
    "to_tensordict": (lambda td: td.to_tensordict(), ROWS),
    "keys": (lambda td: td.flatten_keys().unflatten_keys(), ROWS),
    "at": (lambda td: td.at[:1].set(td[1:2]), [B, B, C]),
    "lazy": (lambda td: td.to_lazystack().densify(), ROWS),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_rows_follow_every_batch_operation(lib, td, name):
    operation, rows = OPERATIONS[name]
    result = operation(td)
    check(lib, result, rows)
    lib.check(result[KEY].lengths(), host(result["n"]))
    check(lib, td, ROWS)


def test_one_row_holds_a_plain_array(lib, td):
    lib.check(td[-1][KEY], C)
    for row, iterated, expected in zip(td.unbind(0), td, ROWS, strict=True):
        lib.check(row[KEY], expected)
        lib.check(iterated[KEY], expected)
    lib.check(td.get_at(KEY, 1), B)


def test_it_is_a_leaf(lib, td):
    assert list(td.keys(True, True)) == ["n", KEY]
    assert td.entry_class(KEY) is NestedTensor
    assert td.to_dict()["text"]["tokens"].tolist() == ROWS
    assert (td.backend, "tokens" in repr(td)) == (lib.name, True)
    assert tuple(lib.make({"x": td[KEY]}).auto_batch_size_().batch_size) == (3,)


def test_the_row_count_must_match_the_batch_size(lib, td):
    with pytest.raises(RuntimeError, match="other"):
        td["other"] = ragged(lib, [A, B])
    with pytest.raises(RuntimeError, match="tokens"):
        td["text"].batch_size = [3, 3]
    assert ("other" in td, tuple(td["text"].batch_size)) == (False, (3,))


def test_a_container_without_batch_dimensions_keeps_it_whole(lib):
    td = lib.make({"text": {"tokens": ragged(lib, ROWS)}})
    check(lib, td[None][0], ROWS)
    check(lib, tensordict.stack([td, td * 2]), [ROWS, [[2], [4, 6, 8], [10, 12]]])


def test_arithmetic_reaches_every_element(lib, td):
    check(lib, td + 10, [[11], [12, 13, 14], [15, 16]])
    check(lib, td * td, [[1], [4, 9, 16], [25, 36]])
    check(lib, -td[::-1], [[-5, -6], [-2, -3, -4], [-1]])
    check(lib, td * lib.array([1, 10, 100]), [[1], [20, 30, 40], [500, 600]])
    check(lib, td.apply(lambda x: x * 2), [[2], [4, 6, 8], [10, 12]])
    check(lib, td.where(lib.array([T, F, T]), 0), [A, [0, 0, 0], C])
    assert (td == td.clone()).all()
    assert not (td != td.clone()).any()
    assert int(td.sum()[KEY]) == 21
    with pytest.raises(RuntimeError, match="tokens"):
        td + td[::-1]


@pytest.mark.parametrize(
    ("write", "row"),
    [
        (lambda td: td.add_(10), lambda row: [x + 10 for x in row]),
        (lambda td: td.mul_(td), lambda row: [x * x for x in row]),
        (lambda td: td.zero_(), lambda row: [0] * len(row)),
        (lambda td: td.fill_(KEY, 7), lambda row: [7] * len(row)),
        (lambda td: td.apply_(lambda x: -x), lambda row: [-x for x in row]),
        (lambda td: td.update_(td * 2), lambda row: [2 * x for x in row]),
    ],
    ids=["add_", "mul_", "zero_", "fill_", "apply_", "update_"],
)
@pytest.mark.parametrize("index", [np.s_[:], np.s_[1:], np.s_[::2], 1], ids=str)
def test_in_place_work_on_a_view_reaches_its_rows_only(lib, td, write, row, index):
    write(td[index])
    chosen = np.arange(3)[index]
    check(lib, td, [row(old) if np.isin(i, chosen) else old for i, old in enumerate(ROWS)])


@pytest.mark.parametrize("new", [[[7], [8, 9]], [[7, 8, 9], []]], ids=["same", "changed"])
@pytest.mark.parametrize("index", [np.s_[::2], [0, -1], [T, F, T]], ids=str)
def test_rows_are_written_whatever_their_lengths(lib, td, index, new):
    view, value = td[1:], batch(lib, new)
    td[index] = value
    value.zero_()
    check(lib, td, [new[0], B, new[1]])
    check(lib, view, [B, new[1] if lib.mutable else ROWS[2]])


@pytest.mark.parametrize("new", [[7, 8, 9], [7], []], ids=str)
@pytest.mark.parametrize(
    "write",
    [
        lambda td, value: td.__setitem__(1, value[0]),
        lambda td, value: td.set_at_(KEY, value[0][KEY], 1),
        lambda td, value: td.update_at_(value, slice(1, 2)),
        lambda td, value: td[1:2].copy_(value),
        lambda td, value: td[::-1][1:2].set_(KEY, value[KEY]),
        lambda td, value: td[1:].__setitem__(0, value[0]),
    ],
    ids=["setitem", "set_at_", "update_at_", "copy_", "set_", "view"],
)
def test_every_way_to_write_a_row_may_change_its_length(lib, td, write, new):
    write(td, batch(lib, [new]))
    check(lib, td, [A, new, C])


@pytest.mark.parametrize("new", [[7, 8, 9], [7], []], ids=str)
def test_a_row_is_written_through_the_entry_unless_that_is_on_disk(lib, td, new):
    row = batch(lib, [new])[0][KEY]
    with pytest.raises(RuntimeError, match="from disk") if lib.on_disk else nullcontext():
        td[KEY][1] = row
    check(lib, td, [A, B if lib.on_disk else new, C])


def test_a_write_through_one_row_reaches_the_parent(lib, td):
    td[1].copy_(batch(lib, [[7, 8, 9]])[0])
    check(lib, td, [A, [7, 8, 9], C])


def test_a_write_may_read_from_its_target(lib):
    td = batch(lib, [[1, 2], [3, 4], [5, 6]])
    td[1:] = td[:-1]
    check(lib, td, [[1, 2], [1, 2], [3, 4]])
    td = batch(lib)
    td[:] = td[::-1]
    check(lib, td, [C, B, A])


def test_a_written_value_takes_the_dtype_of_the_entry(lib):
    td = batch(lib, dtype="float32")
    td.set_at_(KEY, lib.array([7, 8]), 0)
    td.set_at_(KEY, [[9], []], slice(1, 3))
    check(lib, td, [[7, 8], [9], []])
    assert dtype_name(td[KEY].values()) == "float32"


def test_one_row_is_written_to_every_selected_row(lib, td):
    td[1:] = td[0]
    check(lib, td, [A, A, A])


def test_a_number_fills_the_selected_rows(lib, td):
    td[[0, 2]] = 0
    check(lib, td, [[0], B, [0, 0]])


@pytest.mark.parametrize("bad", [[grid(1, 2), grid(2, 2)], [A, B, C]], ids=["rank", "count"])
def test_a_bad_ragged_value_changes_nothing(lib, td, bad):
    with pytest.raises(RuntimeError, match="tokens"):
        td[:2] = {"n": lib.array([8, 9]), "text": {"tokens": ragged(lib, bad)}}
    check(lib, td, ROWS)
    lib.check(td["n"], [1, 3, 2])


def test_a_bad_dense_value_leaves_the_ragged_entry(lib):
    td = lib.make({"text": {"tokens": ragged(lib, ROWS)}, "z": [1, 2, 3]}, [3])
    with pytest.raises(RuntimeError, match="z"):
        td[:2] = {"text": {"tokens": ragged(lib, [C, C])}, "z": lib.array(grid(2, 5))}
    check(lib, td, ROWS)


def test_a_locked_container_takes_row_writes_only(lib, td):
    td.lock_()
    td[0] = td[2]
    with pytest.raises(RuntimeError, match="lock"):
        td[KEY] = ragged(lib, ROWS)
    check(lib, td, [C, B, C])


@pytest.mark.parametrize(
    "duplicate",
    [
        lambda td: td.clone(),
        lambda td: td[[0, 1]],
        lambda td: tensordict.cat([td]),
        lambda td: td + 0,
        copy.deepcopy,
        lambda td: pickle.loads(pickle.dumps(td)),
    ],
    ids=["clone", "index", "cat", "add", "deepcopy", "pickle"],
)
def test_a_duplicate_is_ragged_on_the_same_axis_and_shares_nothing(lib, duplicate):
    parts = [grid(3, 2).tolist(), grid(3, 4).tolist()]
    td = batch(lib, parts)
    other = duplicate(td)
    td.zero_()
    check(lib, other, parts)
    assert other[KEY].shape == (2, 3, -1)


def test_a_pickled_slice_holds_its_own_rows_only(lib):
    if lib.is_lazy:
        pytest.skip("A lazy array pickles with the whole blocks that it is computed from")
    td = batch(lib, [[1], [2] * 5000])
    assert len(pickle.dumps(td[:1])) < 5000


def test_casts_and_backends_convert_the_buffer(lib, td):
    assert dtype_name(td.to("float32")[KEY].values()) == "float32"
    on_host = td[::-1].to_backend("numpy")
    assert (type(on_host[KEY].values()), on_host[KEY].tolist()) == (np.ndarray, [C, B, A])
    back = on_host.to_backend(lib.name, lib.device)
    check(lib, back, [C, B, A])
    back[KEY] = nested_tensor([np.array(row, "int32") for row in ROWS])
    check(lib, back, ROWS)
    lib.check(back[KEY].values(), [1, 2, 3, 4, 5, 6])


def test_a_state_dict_carries_the_rows(lib, td):
    other = batch(lib).zero_()
    other.load_state_dict(td.state_dict())
    check(lib, other, ROWS)


def test_to_padded_tensor_pads_and_stores_a_mask(lib, td):
    dense = td.to_padded_tensor(-1, mask_key="valid")
    lib.check(dense[KEY], [[1, -1, -1], B, [5, 6, -1]], "int32")
    lib.check(dense["valid"], [[T, F, F], [T, T, T], [T, T, F]], "bool")
    lib.check(dense["n"], [1, 3, 2])
    assert "valid" not in td


def test_to_padded_tensor_names_what_it_cannot_do(lib, td):
    with pytest.raises((ValueError, RuntimeError), match="tokens"):
        td.to_padded_tensor(0.5)
    with pytest.raises(ValueError, match="'n'"):
        td.to_padded_tensor(mask_key="n")
    td["other"] = ragged(lib, [C, B, A])
    with pytest.raises(RuntimeError, match="other"):
        td.to_padded_tensor(mask_key="valid")


def test_get_reads_it_as_a_list_or_padded(lib, td):
    assert [host(row).tolist() for row in td.get(KEY, as_list=True)] == ROWS
    padded = td.get(KEY, as_padded_tensor=True, padding_side="left", padding_value=9)
    lib.check(padded, [[9, 9, 1], B, [9, 5, 6]])
