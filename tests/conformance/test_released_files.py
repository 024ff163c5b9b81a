"""Whatever the released version wrote opens whole. The files are in tests/released."""

import pickle

import pytest
from released.samples import (
    CASES,
    LOGS,
    PICKLED,
    PICKLES,
    STORES,
    contents,
    expected,
    log,
    loose_entries,
    placement,
    samples,
    unpack,
)

from tensordict import (
    append_memmap,
    from_consolidated,
    from_safetensors,
    load_memmap,
    pack_memmap,
    set_default_backend,
    unpack_memmap,
)
from tensordict.__main__ import main


def load(path, lib, **options):
    return load_memmap(path, backend=lib.name, device=lib.device, **options)


@pytest.mark.parametrize("sample", samples(*STORES), ids=str)
def test_a_store_opens(lib, sample, tmp_path):
    path, options = unpack(str(sample), tmp_path), placement(lib, sample.case)
    td = load_memmap(path, verify=True, allow_pickle=sample.case in PICKLED, **options)
    assert contents(td) == expected(CASES[sample.case], options["backend"])
    assert main(["verify", str(path)]) == 0


@pytest.mark.parametrize("sample", samples("consolidated", "safetensors"), ids=str)
def test_a_single_file_opens(lib, sample, tmp_path):
    read = from_consolidated
    if sample.format == "safetensors":
        pytest.importorskip("safetensors")
        read = from_safetensors
    options = placement(lib, sample.case)
    td = read(unpack(str(sample), tmp_path), **options)
    assert contents(td) == expected(CASES[sample.case], options["backend"])


@pytest.mark.parametrize("format", PICKLES)
@pytest.mark.parametrize("case", CASES)
def test_a_pickle_opens(lib, case, format, tmp_path):
    for sample in samples(format):
        if sample.case == case and sample.backend in ("numpy", lib.name):
            td = pickle.loads(unpack(str(sample), tmp_path).read_bytes())
            assert contents(td) == expected(CASES[case], sample.backend)


def test_pickled_entries_open(tmp_path):
    found = pickle.loads(unpack("numpy/loose_entries.4.pickle", tmp_path).read_bytes())
    with set_default_backend("numpy"):
        assert list(map(contents, found)) == list(map(contents, loose_entries()))


def check_log(path, lib, make):
    assert contents(load(path, lib, mode="r", verify=True)) == expected(make, lib.name)
    assert main(["verify", str(path)]) == 0


@pytest.mark.parametrize("history", LOGS)
def test_loading_changes_no_file(lib, history, tmp_path):
    def files():
        return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}

    path = unpack(f"logs/{history}", tmp_path)
    before = files()
    check_log(path, lib, lambda: log(0, 5))
    assert files() == before


EDIT = {"text": 'a "longer" text,\nin 日本語'}


def edit(path, lib):
    device = lib.device if lib.can_map else None  # On a GPU, torch would load a copy.
    load_memmap(path, backend=lib.name, device=device, mode="r+")[1] = EDIT


def edited(stop):
    td = log(0, stop)
    td[1] = EDIT
    return td


@pytest.mark.parametrize("history", LOGS)
def test_rows_are_appended_and_then_written(lib, history, tmp_path):
    path = unpack(f"logs/{history}", tmp_path)
    append_memmap(path, log(5, 8))
    check_log(path, lib, lambda: log(0, 8))
    edit(path, lib)
    check_log(path, lib, lambda: edited(8))


# Loading maps the staged files of an unfinished commit, which a write then has to move.
WHILE_OPEN = [
    pytest.param(name, marks=pytest.mark.needs("replacing")) if name == "committed" else name
    for name in LOGS
]


@pytest.mark.parametrize("history", WHILE_OPEN)
def test_rows_are_written_and_then_appended(lib, history, tmp_path):
    path = unpack(f"logs/{history}", tmp_path)
    edit(path, lib)
    check_log(path, lib, lambda: edited(5))
    append_memmap(path, log(5, 8))
    check_log(path, lib, lambda: edited(8))


@pytest.mark.parametrize("history", WHILE_OPEN)
def test_a_store_is_saved_over_itself(lib, history, tmp_path):
    path = unpack(f"logs/{history}", tmp_path)
    load(path, lib).save(path)
    check_log(path, lib, lambda: log(0, 5))


@pytest.mark.parametrize("history", LOGS)
def test_a_store_is_packed_and_unpacked(lib, history, tmp_path):
    archive = pack_memmap(unpack(f"logs/{history}", tmp_path), tmp_path / "log.tdz")
    check_log(archive, lib, lambda: log(0, 5))
    check_log(unpack_memmap(archive, tmp_path / "again"), lib, lambda: log(0, 5))
