"""Errors from packing and appending say what was wrong."""

import numpy as np
import pytest

from tensordict import TensorDict, append_memmap, load_memmap, nested, pack_memmap


@pytest.fixture
def store(tmp_path):
    TensorDict(x=np.arange(3), batch_size=[3]).save(tmp_path / "store")
    return tmp_path / "store"


@pytest.mark.parametrize(("compression", "level"), [("deflate", 10), ("bzip2", 0)])
def test_an_invalid_compresslevel_is_named(store, compression, level):
    archive = store.with_suffix(".tdz")
    with pytest.raises(ValueError, match=f"compresslevel must be from .* to 9.*got {level}"):
        pack_memmap(store, archive, compression=compression, compresslevel=level)
    assert not archive.exists()


@pytest.mark.parametrize(("compression", "level"), [("deflate", -1), ("deflate", 9), ("bzip2", 1)])
def test_the_extreme_compresslevels_work(store, compression, level):
    archive = store.with_suffix(".tdz")
    pack_memmap(store, archive, compression=compression, compresslevel=level)
    assert load_memmap(archive, backend="numpy")["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("non-tensor data", lambda: ["a", "b"]),
        ("a container", lambda: {"y": np.arange(2)}),
        ("a nested tensor", lambda: nested.nested_tensor([np.arange(1), np.arange(2)])),
    ],
)
def test_appending_another_kind_of_entry_names_both_kinds(store, kind, make):
    with pytest.raises(RuntimeError, match=f"'x'.*rows have {kind}, but the store has an array"):
        append_memmap(store, TensorDict(x=make(), batch_size=[2]))
