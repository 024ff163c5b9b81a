"""A store that is used wrongly says how to go on, and stays as it was."""

import numpy as np
import pytest
from helpers import grid
from stores import content, everything, files_in

from tensordict import (
    TensorDict,
    UnbatchedTensor,
    append_memmap,
    from_consolidated,
    load_memmap,
    memmap,
    nested,
    pack_memmap,
    refresh_archive_checksums,
    stack,
    unpack_memmap,
)


@pytest.fixture
def td(host_lib):
    return everything(host_lib).exclude("lazy")


@pytest.fixture
def store(td, tmp_path):
    td.save(tmp_path / "store")
    return tmp_path / "store"


def flat_parts():
    return nested.nested_tensor([grid(n) for n in (1, 2, 3)])


CALLS = {
    "rows must be a container": lambda td, path: append_memmap(path, {"id": grid(1)}),
    "not a store in a directory": lambda td, path: append_memmap(path / "meta.json", td),
    "'table'.*unbatched array.*different value": lambda td, path: append_memmap(
        path, td.set("table", UnbatchedTensor(np.zeros((1, 2), "float32")))
    ),
    "'parts'.*Reshape the new rows": lambda td, path: append_memmap(
        path, td.set("parts", flat_parts())
    ),
    "is a file": lambda td, path: td.save(path / "meta.json"),
    "already exists": lambda td, path: td.save(path / "meta.json", archive=True, existsok=False),
    "compression must be": lambda td, path: td.save(path / "a.tdz", compression="zstd"),
    "is inside the store": lambda td, path: pack_memmap(path, path / "a.tdz"),
    "is a directory, not an archive": lambda td, path: unpack_memmap(path, path.parent / "new"),
    "is not an archive": lambda td, path: refresh_archive_checksums(path),
    "holds no store": lambda td, path: load_memmap(path.parent),
    "mode must be": lambda td, path: load_memmap(path, mode="w"),
    "Pass copy_existing=True": lambda td, path: load_memmap(path).save(
        path.parent / "a.tdz", copy_existing=False
    ),
    "'id'.*not a container": lambda td, path: load_memmap(path).make_memmap(("id", "x"), (3,)),
}


@pytest.mark.parametrize("message", CALLS)
def test_it_is_refused(td, store, message):
    before = files_in(store.parent)
    with pytest.raises((TypeError, ValueError, KeyError, OSError, RuntimeError), match=message):
        CALLS[message](td, store)
    assert files_in(store.parent) == before


def test_a_stored_lazy_stack_cannot_grow(host_lib, tmp_path):
    td = everything(host_lib).select("lazy")
    disk = memmap(td, tmp_path)
    with pytest.raises(RuntimeError, match=r"'lazy'.*contiguous"):
        append_memmap(tmp_path, td)
    with pytest.raises(RuntimeError, match="only to a container that is mapped from a directory"):
        disk.make_memmap(("lazy", "new"), (3,))
    assert content(load_memmap(tmp_path)) == content(td)


def test_a_container_that_is_behind_its_store_cannot_add_to_it(td, store):
    first, second = load_memmap(store), load_memmap(store)
    first.make_memmap_from_tensor("new", grid(3))
    with pytest.raises(RuntimeError, match=r"already has entry 'new'.*memmap_refresh_"):
        second.make_memmap("new", (3,))
    append_memmap(store, td.set("new", grid(3)))
    with pytest.raises(RuntimeError, match=r"has changed.*memmap_refresh_"):
        first.make_memmap("other", (3,))
    assert load_memmap(store)["new"].tolist() == [0, 1, 2] * 2


def test_a_mapped_container_is_shared_already(td, tmp_path):
    with pytest.raises(RuntimeError, match="shared already"):
        td.memmap_(tmp_path).share_memory_()


def test_a_mapped_container_can_open_another_store(host_lib, store, tmp_path):
    disk = host_lib.grid(2).memmap_(tmp_path / "other")
    disk.load_memmap_(store)["id"][0] = 7
    assert (disk.is_locked, load_memmap(store)["id"].tolist()) == (True, [7, 1, 2])


def test_a_store_may_be_copied_onto_itself(td, store):
    load_memmap(store).save(store, copy_existing=False)
    assert content(load_memmap(store)) == content(td)


@pytest.mark.parametrize("index", [slice(None), 0, (0, 0)])
def test_a_consolidated_file_holds_strings_and_parts_of_any_rank(host_lib, tmp_path, index):
    parts = nested.nested_tensor([grid(1, 2), grid(2, 1)])
    td = stack([TensorDict(tags=list(tags), parts=parts, batch_size=[2]) for tags in ("ab", "cd")])
    td[index].consolidate(tmp_path / "file")
    assert content(from_consolidated(tmp_path / "file")) == content(td[index])
