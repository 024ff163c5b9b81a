"""Conversions between the backends that share a GPU."""

import pytest
from helpers import device_of, grid

from tensordict.backend import get_backend


@pytest.fixture(autouse=True)
def _both_on_gpu(source, target):
    if not (source.is_on_gpu and target.is_on_gpu):
        pytest.skip("needs both backends on a GPU")


def test_arrays_stay_on_the_gpu(source, target, monkeypatch):
    td = source.grid(2, 3)
    with monkeypatch.context() as patch:
        patch.setattr(type(source.backend), "to_numpy", lambda *args: pytest.fail("Was read."))
        result = td.to_backend(target.name)
    assert get_backend(target.name).device_name(device_of(result["id"])) == "cuda:0"
    target.check_rows(result, grid(2, 3))


def test_mutable_arrays_are_shared(source, target):
    td = source.grid(3)
    td.to_backend(target.name).select("id").zero_()
    source.check(td["id"], [0, 0, 0] if source.mutable and target.mutable else [0, 1, 2])


@pytest.mark.parametrize("count", [4, 1 << 15])
def test_an_index_of_one_backend_takes_rows_of_another(source, target, count):
    rows = grid(count) % 3
    td = target.make({"x": [5, 6, 7]}, [3])
    target.check(td[source.array(rows)]["x"], rows + 5)
    td[source.array(rows)] = source.make({"x": rows * 2}, [count])
    target.check(td["x"], [0, 2, 4])
