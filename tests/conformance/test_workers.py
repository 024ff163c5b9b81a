"""Shared and mapped containers in other processes, and the size of pickles."""

import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from unittest import mock

import numpy as np
import pytest
from helpers import STRICT, host, refused
from stores import content, everything, run_python

from tensordict import (
    NonTensorData,
    TensorDict,
    UnbatchedTensor,
    fuse,
    is_fused,
    lazy_stack,
    load_memmap,
)
from tensordict._parallel.handles import Handles

SHARERS = {
    "shared": lambda td, path: td.share_memory_(),
    "unnamed": lambda td, path: td.memmap(),
    "mapped": lambda td, path: td.memmap_(path),
    "loaded": lambda td, path: load_memmap(td.save(path).saved_path),
}


def sent(value):
    """Return what another process would receive."""
    return pickle.loads(ForkingPickler.dumps(value))


@pytest.fixture(params=SHARERS)
def share(request, lib, tmp_path):
    if lib.backend.maps_memory and lib.device is not None:
        pytest.skip("memory on a GPU is not the host's")
    return lambda td: SHARERS[request.param](td, tmp_path)


def test_every_kind_of_entry_is_shared(lib, share):
    expected = content(everything(lib))
    td = share(everything(lib))
    other = sent(td)
    assert content(td) == content(other) == expected
    assert (other.is_shared(), other.is_memmap()) == (td.is_shared(), td.is_memmap())
    other[0] = {"id": 9, "tag": "x", "parts": lib.array([[8, 8]]), "step": {"obs": 7.0}}
    assert (host(td["id"])[0], td["tag"][0], host(td["step"].obs)[0]) == (9, "x", 7)
    assert td["parts"].tolist()[0] == [[8, 8]]


def test_views_are_sent_by_handle(lib, share):
    td = share(lib.make({"x": lib.zeros(4, 50_000), "tag": list("abcd")}, [4]))
    data = ForkingPickler.dumps(td[1::2])
    assert len(data) < 3000
    pickle.loads(data)[1] = {"x": 1, "tag": "z"}
    assert (host(td["x"]).sum(1).tolist(), td["tag"]) == ([0, 0, 0, 50_000], list("abcz"))


def test_an_ordinary_pickle_holds_the_values(lib, share):
    td = share(lib.grid(3))
    data = pickle.dumps(td)
    td[0] = lib.rows(9)
    assert content(pickle.loads(data)) == content(lib.grid(3))


@pytest.mark.needs("replacing")
def test_private_or_replaced_data_is_sent_by_value(lib, tmp_path):
    lib.make({"x": lib.zeros(50_000)}, [50_000]).save(tmp_path)
    private, old = load_memmap(tmp_path, mode="r"), load_memmap(tmp_path)
    assert len(ForkingPickler.dumps(private)) < 3000 or sys.platform != "linux"
    private[0] = {"x": 5}
    assert host(sent(private)["x"]).sum() == 5
    (old + 1).save(tmp_path)
    assert host(sent(old)["x"]).sum() == 0


def test_a_shared_container_is_locked(lib):
    td = lib.make({"val": NonTensorData(0), "x": [1, 2]}, [2])
    assert (td.is_shared(), td.share_memory_() is td, td.is_shared()) == (False, True, True)
    with refused(td, RuntimeError, "locked"):
        td["val"] = 2
    with refused(td, RuntimeError, "shared memory"):
        td.memmap_()
    assert td.update_(TensorDict({"val": NonTensorData({1})}, [2]))["val"] == {1}
    td[0] = {"x": 7, "val": NonTensorData(1)}
    assert td["val"] == [1, {1}]
    assert not td.unlock_().is_shared()


WORKERS = """
import multiprocessing, sys
import numpy as np
from tensordict import TensorDict

def work(td, inbox):
    assert td["tag"] == ["a", "b"]
    td[0] = {"x": 5.0, "tag": "worker"}
    inbox.get()[1] = {"x": 6.0}

if __name__ == "__main__":
    backend, method, folder = sys.argv[1:]
    __import__(backend)
    context = multiprocessing.get_context(method)
    def make():
        return TensorDict(x=np.zeros(2, "float32"), tag=["a", "b"], batch_size=[2], backend=backend)
    tds = [make().share_memory_(), make().memmap_(folder)]
    inboxes = [context.Queue(), context.Queue()]
    workers = [context.Process(target=work, args=pair) for pair in zip(tds, inboxes)]
    for td, inbox, worker in zip(tds, inboxes, workers):
        worker.start()
        inbox.put(td)
    for td, worker in zip(tds, workers):
        worker.join(100)
        print(worker.exitcode, td.to_dict(convert_tensors=True))
"""


@pytest.mark.parametrize("method", [pytest.param("fork", marks=pytest.mark.needs("fork")), "spawn"])
def test_writes_show_on_both_sides(lib, tmp_path, method):
    if method == "fork" and lib.name in ("jax", "cupy"):
        pytest.skip(f"{lib.name} cannot be used after a fork")
    if lib.name == STRICT and method == "spawn":
        pytest.skip("a library without an adapter is known only once it is imported")
    script = tmp_path / "workers.py"
    script.write_text(WORKERS)
    launch = "import os, sys; os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    lines = run_python(launch, script, lib.name, method, tmp_path / "store").splitlines()
    assert lines == ["0 {'x': [5.0, 6.0], 'tag': ['worker', 'b']}"] * 2


def test_pickle_protocol_5_keeps_buffers_out_of_band(lib):
    if not lib.backend.is_plain_memory(lib.zeros(1)):
        pytest.skip("these arrays are not plain host memory")
    td, buffers = lib.make({"x": lib.zeros(100, 1000) + 1, "n": {"y": lib.zeros(100)}}, [100]), []
    data = pickle.dumps(td, 5, buffer_callback=buffers.append)
    assert (len(data) < 2000, len(buffers)) == (True, 2)
    assert content(pickle.loads(data, buffers=buffers)) == content(td)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_row_pickles_at_its_own_size(lib, share, protocol):
    td = lib.make(
        {"x": np.zeros((1000, 100), "float32"), "tag": [f"t{i}" for i in range(1000)]}, [1000]
    )
    # A lazy array pickles with the whole blocks that it is computed from.
    for source in [share(td)] if lib.is_lazy else [td.clone(), share(td)]:
        assert len(pickle.dumps(source[5:6], protocol)) < 2500


def test_one_array_under_two_keys_unpickles_as_one(lib):
    array = lib.zeros(3)
    td = pickle.loads(pickle.dumps(TensorDict(a=array, n={"b": array})))
    assert td["a"] is td["n", "b"]


LEFTOVERS = """
import sys
import numpy as np
from tensordict import TensorDict
__import__(sys.argv[1])
td = TensorDict(x=np.zeros(9, "int32"), tag="t", backend=sys.argv[1]).share_memory_()
with open("/proc/self/maps") as maps:
    print([line for line in maps if "/dev/shm" in line and "(deleted)" not in line], td.is_shared())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_shared_memory_has_no_name_that_could_outlive_the_process(lib):
    assert run_python(LEFTOVERS, lib.name) == "[] True"


def test_a_worker_writes_into_a_stored_unbatched_array(lib, tmp_path):
    if lib.mutable and not lib.backend.maps_memory:
        pytest.skip("a mutable array that cannot view a file is read as a copy")
    td = lib.make({"table": UnbatchedTensor(lib.array([1, 2]))}).memmap(tmp_path)
    sent(td).add_(1)
    assert host(td["table"].data).tolist() == [2, 3]


def wide(lib):
    """Return a container of many small entries, in two dtypes and at two depths."""
    entries = {f"k{n}": lib.zeros(4, 2) + n for n in range(40)}
    return lib.make({**entries, "sub": {"id": [0, 1, 2, 3], "x": lib.zeros(4)}}, [4])


def shares_buffers(lib):
    if not lib.backend.maps_memory or lib.device is not None:
        pytest.skip("its arrays cannot view shared host memory")


def test_a_fused_container_shares_its_buffers(lib):
    shares_buffers(lib)
    td = fuse(wide(lib).set("tag", list("abcd")))
    nested = td["sub"]
    other = sent(td.share_memory_())
    assert (is_fused(td), is_fused(other), td["sub"] is nested) == (True, True, True)
    assert [each.is_shared() for each in (td, nested, other, other["sub"])] == [True] * 4
    other[0] = other[3]
    sent(td[1:3])["k7"][1] = 70
    sent(nested)["x"][0] = 5
    assert (host(td["sub", "id"])[0], td["tag"][0], host(nested["x"])[0]) == (3, "d", 5)
    assert host(td["k7"])[:, 0].tolist() == [7, 7, 70, 7]


@pytest.mark.parametrize("around", ["nothing", "container", "stack"])
def test_a_shared_fused_container_travels_as_one_handle_a_buffer(lib, around):
    shares_buffers(lib)
    td = {
        "nothing": lambda: fuse(wide(lib)),
        "container": lambda: TensorDict(inner=fuse(wide(lib)), batch_size=[4]),
        "stack": lambda: fuse(lazy_stack([wide(lib)])),
    }[around]().share_memory_()
    with mock.patch.object(Handles, "array", autospec=True, side_effect=Handles.array) as spy:
        other = sent(td)
    assert spy.call_count == 2
    other.zero_()
    assert not any(host(x).any() for x in td.values(True, True))


def test_shared_columns_of_torch_keep_their_identity(lib):
    if lib.name != "torch":
        pytest.skip("only torch moves its arrays in place")
    td = fuse(wide(lib))
    held = td["k3"]
    assert td.share_memory_()["k3"] is held
    assert held.is_shared()


def test_a_fused_container_of_any_backend_can_be_shared(lib):
    if not lib.can_map:
        pytest.skip("memory on a GPU is not the host's")
    td = fuse(wide(lib)).share_memory_()
    sent(td)[0] = {"k1": 9}
    assert host(td["k1"])[:, 0].tolist() == [9, 1, 1, 1]
