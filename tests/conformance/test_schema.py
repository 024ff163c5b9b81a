"""`describe` and `build`, which every format is a codec of."""

import pytest
from stores import content, everything

from tensordict import TensorDict, load_memmap
from tensordict._core.schema import build, describe
from tensordict._entries.base import Entry
from tensordict._entries.on_disk import OnDisk
from tensordict._entries.schema import items_in


def test_build_reverses_describe_for_every_kind(lib):
    td = everything(lib)
    description = describe(td)
    kinds = {type(item).__name__ for _, item in items_in(description.schema)}
    assert kinds == {"Dense", "Unbatched", "Nested", "Objects", "Level", "Stack"}
    assert content(build(description)) == content(td)
    assert content(build(describe(td[::-2]))) == content(td[::-2])


def test_describing_a_store_reads_no_array(lib, tmp_path, monkeypatch):
    everything(lib).save(tmp_path)
    disk = load_memmap(tmp_path, backend=lib.name)
    with monkeypatch.context() as patch:
        patch.delattr(OnDisk, "read")
        description = describe(disk)
    assert content(build(description)) == content(disk)


class Unknown(Entry):
    _kind_name = "a new kind"
    _data, _shape = {}, ()


@pytest.mark.parametrize("method", ["save", "consolidate"])
def test_a_kind_without_a_description_is_refused_by_name(tmp_path, method):
    with pytest.raises(TypeError, match=r"\('n', 'odd'\), which is a new kind"):
        getattr(TensorDict(n={"odd": Unknown()}), method)(tmp_path / "data")
    assert not list(tmp_path.iterdir())
