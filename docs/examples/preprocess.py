"""Preprocess a store that is larger than the memory allowed, locally and on a Dask cluster.

It makes a store of noise images, shrinks and standardises each into a second store, and prints a
digest of the result for each engine. The limit on memory needs Linux.
"""

import argparse
import hashlib
import os
import resource
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

from tensordict import TensorDict

SIDE = 128
CHUNK = 256
WORKERS = 2
MIB = 2**20


def limit_memory(mib: int) -> None:
    """Limit the memory that this process, and each that it starts, can allocate.

    Pages of a file that is mapped for writing belong to the system, which evicts them as it
    needs. So they count towards `RLIMIT_AS`, but not towards `RLIMIT_DATA`.
    """
    resource.setrlimit(resource.RLIMIT_DATA, (mib * MIB, mib * MIB))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each of its threads reserves a large buffer.


def fill(chunk: TensorDict) -> None:
    """Write noise into a chunk of a store."""
    rng = np.random.default_rng(int(chunk["id"][0]))
    chunk.set_("image", rng.integers(256, size=chunk["image"].shape, dtype=np.uint8))


def make_store(path: Path, mib: int) -> TensorDict:
    """Make a store of about this size, without ever holding it in memory."""
    rows = mib * MIB // SIDE**2
    row = TensorDict(id=np.int64(0), image=np.zeros((SIDE, SIDE), np.uint8))
    store = row.expand(rows).memmap_like(path)
    store.set_("id", np.arange(rows))
    store.map(fill, num_workers=WORKERS, chunksize=CHUNK)
    return store


def preprocess(chunk: TensorDict) -> TensorDict:
    """Shrink each image to a quarter of its side, and give it mean 0 and deviation 1."""
    small = chunk["image"][:, ::4, ::4].astype(np.float32)
    mean, std = small.mean((1, 2), keepdims=True), small.std((1, 2), keepdims=True)
    stats = {"mean": mean.ravel(), "std": std.ravel()}
    return TensorDict(
        id=chunk["id"], image=(small - mean) / std, stats=stats, batch_size=len(chunk)
    )


@contextmanager
def dask_cluster() -> Iterator[Executor]:
    """Start a cluster on this machine. `Client(address)` would use one that is running."""
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        memory_limit=0,  # Dask would count the mapped pages, and pause its workers.
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        yield client.get_executor()


def digest(store: TensorDict) -> str:
    """Return a hash of all the values."""
    total = hashlib.sha256()
    for array in store.values(include_nested=True, leaves_only=True):
        total.update(array)
    return total.hexdigest()[:16]


def main() -> None:
    """Run the program."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=int, default=2048, help="its size in MiB")
    parser.add_argument("--memory", type=int, default=512, help="MiB allowed to each process")
    parser.add_argument("--folder", help="where to keep the stores while it runs")
    args = parser.parse_args()

    limit_memory(args.memory)
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        store = make_store(Path(folder, "raw"), args.store)
        print(f"{len(store)} images, {args.store} MiB, in {args.memory} MiB for each process")
        try:
            store.clone()
        except MemoryError:
            print("The store does not fit in memory.")
        digests = set()
        for name, engine in {"local": nullcontext, "dask": dask_cluster}.items():
            out = preprocess(store[:1]).expand(len(store)).memmap_like(Path(folder, name))
            with engine() as executor:
                store.map(preprocess, 0, WORKERS, out=out, chunksize=CHUNK, executor=executor)
            digests.add(result := digest(out))
            print(f"{name}: {result}")
    if len(digests) > 1:
        sys.exit("The results differ.")


if __name__ == "__main__":
    main()
