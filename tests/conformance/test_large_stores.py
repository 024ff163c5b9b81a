"""Stores that are larger than memory, or have more files than may be open."""

import sys

import pytest
from stores import run_python

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="reads /proc and needs sparse files"
)

SAMPLE = """
import sys
import numpy as np
backend, folder = sys.argv[1:]
__import__(backend)
from tensordict import TensorDict, load_memmap

def resident():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1000

def sample(size, folder):
    schema = {"obs": ([1000], "float32"), ("next", "id"): ([], "int32")}
    where = {"storage": "memmap", "prefix": folder, "backend": backend}
    TensorDict.from_schema(schema, batch_size=[size], **where)
    disk, random = load_memmap(folder, backend=backend), np.random.default_rng(0)
    disk[[size - 1]] = {"obs": np.ones((1, 1000), "float32")}
    for _ in range(20):
        batch = disk[random.integers(size, size=256)]
    assert (batch["obs"].shape, batch.backend) == ((256, 1000), backend)
    assert float(disk.xp.sum(disk.select("obs")[-2:]["obs"])) == 1000
    repr(disk), list(disk.keys(True, True)), disk.bytes(), disk.dtype, disk.reshape(-1, 2)[3]
    assert load_memmap(folder, backend=backend, mode="r")[-1]["obs"].shape == (1000,)

sample(1000, folder + "/small")
before = resident()
sample(10_000_000, folder + "/large")
print(resident() - before)
"""


def test_sampling_from_40_gb_takes_little_memory(lib, tmp_path):
    assert float(run_python(SAMPLE, lib.name, tmp_path)) < 200


MANY = """
import resource, sys
import numpy as np
backend, folder = sys.argv[1:]
__import__(backend)
from tensordict import TensorDict, load_memmap

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
td = TensorDict({f"k{n}": np.array([n], "int32") for n in range(5000)}, [1])
held = [td.save(folder, atomic=False), load_memmap(folder, backend=backend), td.share_memory_()]
held.append(held[1].save(folder + "/all.tdz"))
print([int(each["k4999"][0]) for each in held])
"""


def test_5000_entries_need_few_open_files(lib, tmp_path):
    assert run_python(MANY, lib.name, tmp_path) == str([4999] * 4)
