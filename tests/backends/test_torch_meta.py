"""Operations on tensors that have a device and no values: reading one would raise."""

import numpy as np
import pytest

from tensordict import TensorDict, assert_close, cat, nested, pad_sequence, stack

torch = pytest.importorskip("torch")


def put(td, index, value):
    td[index] = value
    return td


def ragged(td):
    return TensorDict(x=nested.nested_tensor([td["x"][:1], td["x"]]), batch_size=[2])


OPERATIONS = {
    "index": lambda td, index, mask: td[index],
    "list": lambda td, index, mask: td[[1, 0]],
    "gather": lambda td, index, mask: td.gather(0, index),
    "write": lambda td, index, mask: put(td, index, td[:2].clone()),
    "write at a list": lambda td, index, mask: put(td, [0, 0], td[:2].clone()),
    "write host data": lambda td, index, mask: put(td, 1, {"x": np.ones(3, "float32")}),
    "where": lambda td, index, mask: td.where(mask, td * 2),
    "masked_fill_": lambda td, index, mask: td.masked_fill_(mask, 1),
    "narrow": lambda td, index, mask: td.to("int8"),
    "repeat_interleave": lambda td, index, mask: td.repeat_interleave(2),
    "repeat by counts": lambda td, index, mask: td.repeat_interleave(
        index.repeat(2), output_size=4
    ),
    "join": lambda td, index, mask: cat([stack([td, td])] * 2),
    "list operand": lambda td, index, mask: td + [1, 2, 3, 4],
    "pad": lambda td, index, mask: pad_sequence([td, td[:1]], return_mask=True),
    "ragged": lambda td, index, mask: ragged(td)[[1, 0]].to_padded_tensor(),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_results_are_on_the_device_of_the_data(name):
    def run(device):
        td = TensorDict(x=torch.ones(4, 3), n={"id": torch.arange(4)}, batch_size=[4])
        index, mask = torch.tensor([0, 2]), torch.arange(4) > 1
        counts = torch.tensor([1, 1]) if name == "repeat by counts" else index
        return OPERATIONS[name](td.to(device).clear_device_(), counts.to(device), mask.to(device))

    expected, result = run("cpu"), run("meta")
    assert result.batch_size == expected.batch_size
    for key, value in expected.items(True, True):
        assert (result[key].shape, result[key].dtype) == (value.shape, value.dtype)
        assert result[key].is_meta


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_assert_close_says_that_it_has_no_values(dtype):
    td = TensorDict(x=torch.zeros(2, dtype=dtype, device="meta"), batch_size=[2])
    with pytest.raises(TypeError, match="cannot read entry 'x'"):
        assert_close(td, td)
