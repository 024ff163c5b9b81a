"""The less common methods and keywords, and what gradients mean on each backend."""

import numpy as np
import pytest
from helpers import grid, refused, snapshot

from tensordict import LazyStackedTensorDict, TensorDict, is_tensor_collection
from tensordict.backend import BackendError

IDS = grid(2, 3)


def plain(td):
    return td.to_dict(convert_tensors=True)


def test_joins_as_class_methods(lib):
    rows, out = [lib.rows(ids) for ids in IDS], lib.rows(IDS.T + 9)
    lib.check_rows(TensorDict.cat(rows, dim=0), IDS.ravel())
    assert TensorDict.stack(rows, dim=1, out=out) is out
    lib.check_rows(out, IDS.T)
    for cls in (TensorDict, LazyStackedTensorDict):
        assert cls.lazy_stack(rows, dim=1)[:, 0] is rows[0]
        lib.check_rows(cls.maybe_dense_stack(rows, dim=1), IDS.T)


def test_shapes_by_keyword(lib):
    td = lib.rows(IDS)
    lib.check_rows(td.permute(dims=(1, 0)), IDS.T)
    lib.check_rows(td.reshape(shape=(6,)), IDS.ravel())
    lib.check_rows(td.view(size=(6,)), IDS.ravel())
    lib.check_rows(td[0].expand(shape=(2, 3)), IDS[[0, 0]])


def test_view_as_a_dtype(lib):
    td = lib.make({"x": [-1, 0]}, [2]).view("int16", batch_size=[4])
    assert td.shape == (4,)
    lib.check(td["x"], [-1, -1, 0, 0], "int16")


def test_results_go_into_out_or_in_place(lib):
    td, out, index = lib.grid(3), lib.grid(2), lib.array([2, 0])
    assert td.gather(0, index, out=out) is out
    assert td.gather(0, index, inplace=True) is td.contiguous(inplace=True) is td
    lib.check_rows(out, [2, 0])
    lib.check_rows(td, [2, 0])
    td, out = lib.make({"x": [1, 2]}, [2]), lib.make({"x": [0]}, [1])
    assert td.where(td["x"] > 1, 0, out=out, update_batch_size=True) is out
    assert td.pad([1, 0], value=7, inplace=True) is td
    assert (plain(out), plain(td)) == ({"x": [0, 2]}, {"x": [7, 1, 2]})


def test_scaled_arithmetic(lib):
    td = lib.make({"x": [1, 5]}, [2])
    assert plain(td.mod(3)) == {"x": [1, 2]}
    assert plain(td.rsub(1, alpha=2)) == {"x": [-1, -9]}
    assert plain(td.add(lib.make({"y": [1, 1]}, [2]), default=2)) == {"x": [3, 7], "y": [3, 3]}
    assert plain(td.add_(td, alpha=2)) == {"x": [3, 15]}
    lib.check(td.max(reduce=True), 15)


def test_empty(lib):
    td = lib.make({"inner": {"x": IDS, "tag": "a"}}, [2, 3])
    assert plain(td.empty(recurse=True)) == {"inner": {"tag": "a"}}
    new = td.empty(batch_size=[4], names=["row"], device=None)
    assert (plain(new), new.shape, new.names, new.device) == ({}, (4,), ["row"], None)


def test_compliant_nested_batch_size_is_kept(lib):
    td = lib.make({"inner": lib.make({"x": IDS}, [2, 3])})
    td.auto_batch_size_(1, keep_compliant_size=True)
    assert (td.shape, td["inner"].shape) == ((2,), (2, 3))


def test_is_leaf_keeps_nested_containers_whole(lib):
    td = lib.make({"inner": {"x": [1]}})
    assert [key for key, _ in td.items(True, True, is_leaf=is_tensor_collection)] == ["inner"]
    assert next(iter(td.values(True, True, is_leaf=is_tensor_collection))) is td["inner"]
    assert list(td.flatten_keys(is_leaf=is_tensor_collection).keys()) == ["inner"]
    td.update(lib.make({"inner": {"y": [2]}}), is_leaf=is_tensor_collection)
    assert plain(td) == {"inner": {"y": [2]}}


def test_non_tensor_forms(lib):
    td = lib.make({"tag": "a", "none": None, "inner": lib.make({"x": [1, 2], "n": "b"}, [2])})
    assert {key: value.data for key, value in td.non_tensor_items()} == {"tag": "a", "none": None}
    assert dict(td.non_tensor_items(include_nested=True))["inner", "n"].data == "b"
    assert td.to_dict(retain_none=False, convert_tensors=True, tolist_first=True) == {
        "tag": "a",
        "inner": [{"x": 1, "n": "b"}, {"x": 2, "n": "b"}],
    }


def test_writes_that_may_end_later_give_the_same_values(lib):
    td, rows = lib.make({"x": [0] * 3, "y": [0] * 3}, [3]), lib.make({"x": [1] * 3}, [3])
    assert plain(td.copy_(rows, non_blocking=True))["x"] == [1, 1, 1]
    assert plain(td.update_(rows * 2, clone=True, non_blocking=True))["x"] == [2, 2, 2]
    td.set_("y", rows["x"], non_blocking=True).set_at_("y", 3, 0, non_blocking=True)
    td.copy_at_(rows[0], 1, non_blocking=True)
    td.update_at_({"x": 5, "y": 5}, 2, clone=True, non_blocking=True, keys_to_update=["y"])
    td.set("z", rows["x"], non_blocking=True).setdefault("z", td["y"], inplace=True)
    td.lock_().update({"w": rows["x"]}, non_blocking=True, ignore_lock=True)
    assert plain(td) == {"x": [2, 1, 2], "y": [3, 1, 5], "z": [1] * 3, "w": [1] * 3}
    assert td.is_locked


def test_to_takes_a_model(lib):
    td, model = lib.make({"x": [1.5, 2.0]}), lib.make({"y": np.zeros(1, "int8")})
    lib.check(td.to(other=model, non_blocking=False)["x"], [1, 2], "int8")
    lib.check(td.to(tensor=model["y"])["x"], [1, 2], "int8")
    assert (td.to("int8", batch_size=[2]).shape, td.shape) == ((2,), ())


def test_cuda_moves_the_arrays_or_says_why_it_cannot(lib):
    td = lib.make({"x": [1, 2]})
    try:
        moved = td.cuda()
    except BackendError:
        with refused(td, BackendError, "(?i)cuda|cupy"):
            td.cuda(0, inplace=True)
    else:
        assert (moved.is_cuda, plain(moved.cpu())) == (True, plain(td))


def test_containers_without_gradients(lib):
    td = lib.grid(2).lock_()
    for same in (td.as_tensor(), td.detach(), td.detach_(), td.zero_grad(set_to_none=False)):
        assert snapshot(same) == snapshot(td)
    lib.check_rows(td.data, [0, 1])
    assert (td.requires_grad_(requires_grad=False).requires_grad, td.grad) == (False, None)


def test_new_arrays_require_gradients_where_the_backend_records_them(lib):
    td = lib.make({"x": [1.0]}, [1])
    for make in (td.new_ones, td.new_tensor):
        if hasattr(td["x"], "requires_grad"):
            assert make([1], requires_grad=True).requires_grad
        else:
            with pytest.raises(BackendError, match="grad"):
                make([1], requires_grad=True)


@pytest.mark.in_memory
def test_record_stream_reaches_every_array(lib, monkeypatch):
    td, calls = lib.make({"x": [1], "inner": {"y": [2]}, "tag": "a"}), []
    monkeypatch.setattr(lib.backend, "record_stream", lambda x, on: calls.append((id(x), on)))
    assert td.record_stream("stream") is td
    assert calls == [(id(td["x"]), "stream"), (id(td["inner", "y"]), "stream")]
