"""Containers in torch's data loading and checkpoints."""

import io
import subprocess
import sys

import pytest

from tensordict import MetaData, TensorDict, UnbatchedTensor

torch = pytest.importorskip("torch")
DataLoader = torch.utils.data.DataLoader


def dataset(make):
    tags = [f"t{row}" for row in range(5)]
    return make({"id": torch.arange(5), "n": {"x": torch.ones(5, 2), "tag": tags}}, [5])


def check_batches(batches, kind):
    assert [(type(batch), batch.batch_size) for batch in batches] == [
        (kind, (size,)) for size in (2, 2, 1)
    ]
    ids = [row for batch in batches for row in batch["id"].tolist()]
    assert sorted(ids) == [0, 1, 2, 3, 4]
    assert [tag for batch in batches for tag in batch["n", "tag"]] == [f"t{row}" for row in ids]


@pytest.mark.parametrize("as_dataset", [lambda td: td, list], ids=["container", "list"])
def test_a_stock_loader(make, as_dataset):
    data = as_dataset(dataset(make))
    kind = type(data[0] if as_dataset is list else data)  # A lazy stack's rows are dense.
    check_batches(list(DataLoader(data, batch_size=2, shuffle=True)), kind)


# Forking is unsafe in general once another test has started JAX's threads, but not for this data.
@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("as_dataset", [lambda td: td, list], ids=["container", "list"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_stock_loader_with_workers(method, as_dataset):
    data = as_dataset(dataset(TensorDict))
    loader = DataLoader(data, 2, num_workers=1, multiprocessing_context=method, timeout=120)
    check_batches(list(loader), TensorDict)


def test_a_loader_over_a_subset_and_over_tuples(make):
    td = dataset(make)
    (batch,) = DataLoader(torch.utils.data.Subset(td, [4, 1]), batch_size=2)
    assert batch["n", "tag"] == ["t4", "t1"]
    ((rows, labels),) = DataLoader([(td[0], 7), (td[3], 8)], batch_size=2)
    assert (rows["id"].tolist(), labels.tolist()) == ([0, 3], [7, 8])


def test_the_loader_pins_every_tensor(make, monkeypatch):
    # Real pinning needs an accelerator, so a copy that is marked stands in for it.
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor + 100)
    pinned = torch.utils.data._utils.pin_memory.pin_memory(dataset(make)[:2])
    assert pinned.to_dict(convert_tensors=True, retain_none=False) == {
        "id": [100, 101],
        "n": {"x": [[101, 101]] * 2, "tag": ["t0", "t1"]},
    }


@pytest.mark.skipif(not torch.cuda.is_available(), reason="pinning needs a CUDA device")
@pytest.mark.parametrize("non_blocking", [None, False, True])
def test_pinned_batches_go_to_the_gpu_and_back(make, non_blocking):
    (batch,) = DataLoader(dataset(make), batch_size=5, pin_memory=True)
    assert batch["n", "x"].is_pinned()
    assert batch.to("cuda", non_blocking=non_blocking).cpu()["id"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("given", "used"), [(None, True), (True, True), (False, False)])
def test_non_blocking_reaches_each_copy(make, monkeypatch, given, used):
    calls, move = [], torch.Tensor.to

    def spy(tensor, device, non_blocking):
        calls.append(non_blocking)
        return move(tensor, device)

    td = dataset(make)
    monkeypatch.setattr(torch.Tensor, "to", spy)
    assert td.to("meta", non_blocking=given)["id"].is_meta
    assert make(td, [5], device="meta", non_blocking=given)["n", "x"].is_meta
    assert set(calls) == {used}


@pytest.mark.parametrize(("given", "waits"), [(None, 1), (True, 0), (False, 0)])
def test_only_the_default_waits_after_copies_from_an_accelerator(monkeypatch, given, waits):
    from torch._subclasses import FakeTensorMode

    synchronized = []
    monkeypatch.setattr(torch.accelerator, "synchronize", synchronized.append)
    with FakeTensorMode():
        td = TensorDict({key: torch.empty(2, device="cuda:0") for key in "ab"}, [2])
        assert td.to("cpu", non_blocking=given)["a"].is_cpu
    assert synchronized == [torch.device("cuda:0")] * waits


def checkpoint():
    td = dataset(TensorDict).to("cpu").set("table", UnbatchedTensor(torch.eye(2)))
    return td.set("config", MetaData({"lr": 0.1})).refine_names("row").lock_()


def test_save_and_load_with_weights_only():
    file = io.BytesIO()
    torch.save({"data": checkpoint()}, file)
    file.seek(0)
    loaded = torch.load(file, weights_only=True)["data"]
    assert (loaded == checkpoint()).all()
    assert (loaded.names, loaded.device, loaded.is_locked) == (["row"], torch.device("cpu"), True)
    assert isinstance(loaded.get("config"), MetaData)


def test_map_location_changes_the_device_of_the_container():
    file = io.BytesIO()
    torch.save(checkpoint(), file)
    file.seek(0)
    loaded = torch.load(file, map_location="meta", weights_only=True)
    assert loaded.device == loaded["n"].device == torch.device("meta")


@pytest.mark.parametrize("imports", ["tensordict, torch", "torch, tensordict"])
def test_a_new_process_loads_whichever_is_imported_first(tmp_path, imports):
    torch.save(checkpoint(), tmp_path / "data.pt")
    program = f"import {imports}; print(torch.load('data.pt', weights_only=True)[4]['n', 'tag'])"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "t4\n", done.stderr
