"""What the released version wrote from torch alone opens whole. The files are in tests/released."""

import pickle

import pytest
import torch
from released.samples import (
    CASES,
    NATIVE_FORMATS,
    PICKLED,
    Pose,
    State,
    Step,
    contents,
    expected,
    parts,
    samples,
    unpack,
)

from tensordict import from_consolidated, from_safetensors, load_memmap


@pytest.mark.parametrize("sample", samples("pt"), ids=str)
def test_a_checkpoint_opens(sample, tmp_path):
    path = unpack(str(sample), tmp_path)
    whole = expected(CASES[sample.case], "torch")
    assert contents(torch.load(path, weights_only=False)) == whole
    if sample.case not in PICKLED:  # torch refuses the classes of their values.
        with torch.serialization.safe_globals([Pose, State, Step]):
            assert contents(torch.load(path, weights_only=True)) == whole


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("format", NATIVE_FORMATS)
def test_native_nested_tensors_keep_their_layout(format, tmp_path):
    read = {
        "save": load_memmap,
        "consolidated": from_consolidated,
        "safetensors": from_safetensors,
        "5.pickle": lambda path: pickle.loads(path.read_bytes()),
        "pt": lambda path: torch.load(path, weights_only=True),
    }[format]
    td = read(unpack(f"torch/native.{format}", tmp_path))
    for key, layout in {"jagged": torch.jagged, "strided": torch.strided}.items():
        assert td[key].layout == layout
        assert [row.tolist() for row in td[key].unbind()] == parts((2, 2), (1, 2), (3, 2)).tolist()
