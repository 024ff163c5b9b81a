"""Writing containers out and reading them back."""

import atexit
import itertools
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
from frameworks import Framework

from tensordict import TensorDict
from workloads.data import KEYS, Flat, make_both
from workloads.registry import Ways, workload

STORED_ROWS = 65_536


@workload("storage")
def pickle_round_trip(fw: Framework) -> Ways:
    td, flat = make_both(fw)
    return Ways(lambda: pickle.loads(pickle.dumps(td)), lambda: pickle.loads(pickle.dumps(flat)))


def scratch() -> Path:
    """Return a directory that is removed when the worker ends."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


def save_by_hand(flat: Flat, folder: Path) -> None:
    """Write each array to a NumPy file."""
    folder.mkdir()
    for key, x in flat.items():
        np.save(folder / f"{key}.npy", np.asarray(x))


def open_by_hand(folder: Path) -> Flat:
    """Map the files of `save_by_hand`."""
    return {key: np.load(folder / f"{key}.npy", mmap_mode="r") for key in KEYS}


def saved(fw: Framework) -> Path:
    """Return a directory with the same 16 MB as a store, and as NumPy files."""
    (td, flat), folder = make_both(fw, STORED_ROWS), scratch()
    td.save(folder / "store")
    save_by_hand(flat, folder / "files")
    return folder


@workload("storage")
def save_16_mb(fw: Framework) -> Ways:
    (td, flat), folder = make_both(fw, STORED_ROWS), scratch()
    paths = (folder / str(number) for number in itertools.count())

    def clear() -> None:
        for path in folder.iterdir():
            shutil.rmtree(path)

    return Ways(
        lambda: td.save(next(paths)).batch_size[0],
        lambda: save_by_hand(flat, next(paths)) or STORED_ROWS,
        between_turns=clear,
    )


@workload("storage", on_arrays=False)
def open_store(fw: Framework) -> Ways:
    folder = saved(fw)
    return Ways(lambda: TensorDict.load(folder / "store"), lambda: open_by_hand(folder / "files"))


@workload("storage")
def sample_256_rows(fw: Framework) -> Ways:
    folder, rows = saved(fw), np.random.default_rng(0).integers(STORED_ROWS, size=256)
    td, flat = TensorDict.load(folder / "store"), open_by_hand(folder / "files")
    index = fw.array(rows)
    return Ways(lambda: td[index], lambda: {key: fw.array(x[rows]) for key, x in flat.items()})
