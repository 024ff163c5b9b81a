"""torch's and NumPy's own functions, called on containers."""

import numpy as np
import pytest
from helpers import grid

from tensordict import TensorDict

PARTS = [grid(2, 3), grid(2, 3, start=6)]


@pytest.fixture(params=["torch", "numpy"])
def module(request):
    return pytest.importorskip(request.param)


def test_stack_and_concatenate(module, target):
    parts = [target.rows(ids) for ids in PARTS]
    target.check_rows(module.stack(parts), np.stack(PARTS))
    target.check_rows(module.stack(parts, 1), np.stack(PARTS, 1))
    target.check_rows(module.concatenate(parts, axis=-1), np.concatenate(PARTS, -1))


def test_torch_keywords(on_torch):
    torch, out = pytest.importorskip("torch"), on_torch.grid(4)
    parts = (on_torch.rows([9]), on_torch.rows([8, 7, 6]))
    assert torch.cat(tensors=parts, dim=0, out=out) is out
    on_torch.check_rows(out, [9, 8, 7, 6])


def test_where(module, target):
    mask, td = module.asarray([True, False]), target.make({"x": [[1, 2], [3, 4]]}, [2])
    target.check_rows(module.where(mask, target.rows([1, 2]), target.rows([8, 9])), [1, 9])
    target.check(module.where(mask, td, 0)["x"], [[1, 2], [0, 0]])
    target.check(module.where(mask, 0, td)["x"], [[0, 0], [3, 4]])


def test_constant_containers_keep_dtypes_and_strings(module, target):
    td = target.grid(4)
    zeros = module.zeros_like(td)
    target.check(zeros["obs"], np.zeros((4, 2)), "float32")
    target.check(module.ones_like(td)["inner", "odd"], [True] * 4, "bool")
    target.check(module.full_like(td.select("id"), 7)["id"], [7] * 4, "int32")
    target.check(module.zeros_like(td, dtype=module.int8)["id"], [0] * 4, "int8")
    assert zeros["tag"] == td["tag"]
    zeros[0] = target.rows(9)
    target.check_rows(td, grid(4))


def test_array_on_the_left_defers_to_the_container(module):
    td, array = TensorDict({"x": module.asarray([[1, 2], [3, 4]])}, [2]), module.asarray([10, 3])
    assert (array - td)["x"].tolist() == [[9, 8], [0, -1]]
    assert (array < td)["x"].tolist() == [[False, False], [False, True]]


def test_jax_array_on_the_left_defers_to_the_container(on_jax):
    td = on_jax.make({"x": [[1, 2], [3, 4]]}, [2])
    on_jax.check((on_jax.array([10, 3]) - td)["x"], [[9, 8], [0, -1]])


def test_function_without_a_meaning_for_containers_raises(module, on_numpy):
    with pytest.raises(TypeError):
        module.linalg.inv(on_numpy.grid(4))
