"""Preprocess a dataset that is larger than the memory limit, locally and on a Dask cluster.

The program fills a store (a directory of memory-mapped files) with random images. It then uses
`map` to shrink and standardise the images into a second store, once with local worker processes and
once with Dask. It prints a hash of each result, and the two hashes must be equal. The memory limit
works only on Linux.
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
    """Limit the memory that this process and each of its child processes can allocate.

    The limit is `RLIMIT_DATA`, which does not count files that are mapped for writing: the
    operating system can evict their pages at any time. `RLIMIT_AS` would count them.
    """
    resource.setrlimit(resource.RLIMIT_DATA, (mib * MIB, mib * MIB))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each OpenBLAS thread reserves a large buffer.


def fill(chunk: TensorDict) -> None:
    """Write random images into a chunk of the store. This runs in a worker."""
    rng = np.random.default_rng(int(chunk["id"][0]))
    chunk.set_("image", rng.integers(256, size=chunk["image"].shape, dtype=np.uint8))


def make_store(path: Path, mib: int) -> TensorDict:
    """Create a store of about `mib` MiB, without ever holding all of it in memory."""
    rows = mib * MIB // SIDE**2
    row = TensorDict(id=np.int64(0), image=np.zeros((SIDE, SIDE), np.uint8))
    store = row.expand(rows).memmap_like(path)
    store.set_("id", np.arange(rows))
    store.map(fill, num_workers=WORKERS, chunksize=CHUNK)
    return store


def preprocess(chunk: TensorDict) -> TensorDict:
    """Shrink each image to a quarter of its side, and scale it to mean 0 and variance 1."""
    small = chunk["image"][:, ::4, ::4].astype(np.float32)
    mean = small.mean((1, 2), keepdims=True)
    std = small.std((1, 2), keepdims=True)
    stats = {"mean": mean.ravel(), "std": std.ravel()}
    return TensorDict(
        id=chunk["id"], image=(small - mean) / std, stats=stats, batch_size=len(chunk)
    )


@contextmanager
def dask_cluster() -> Iterator[Executor]:
    """Start a cluster on this machine. To use an existing cluster, call `Client(address)`."""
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
    """Create the store, preprocess it in both ways, and compare the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=int, default=2048, help="size of the store in MiB")
    parser.add_argument("--memory", type=int, default=512, help="MiB that each process may use")
    parser.add_argument("--folder", help="directory for the temporary stores")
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
            # Processing one row gives the keys, shapes and dtypes of the output store.
            out = preprocess(store[:1]).expand(len(store)).memmap_like(Path(folder, name))
            with engine() as executor:
                store.map(
                    preprocess, num_workers=WORKERS, out=out, chunksize=CHUNK, executor=executor
                )
            result = digest(out)
            digests.add(result)
            print(f"{name}: {result}")
    if len(digests) > 1:
        sys.exit("The results differ.")


if __name__ == "__main__":
    main()
