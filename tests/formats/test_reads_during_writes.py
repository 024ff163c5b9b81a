"""Reads of one value for the whole batch, while another writer turns it into a column.

Threads meet at the wrong moment too rarely for a test. So the write comes from a profiler, at
each call that the read makes in turn.
"""

import pickle
import sys
from itertools import count

import numpy as np
import pytest
import zarr

import tensordict
from tensordict import TensorDict
from tensordict._entries import non_tensor

BEFORE, AFTER = ["old"] * 3, ["new", "old", "old"]


def batch():
    return TensorDict(x=np.arange(3), tag="old", batch_size=[3], backend="numpy")


def rows_of(value):
    return list(value) if isinstance(value, list) else [value] * 3


def data_of(td):
    try:
        return [td.get("tag").data] * 3
    except AttributeError:
        return AFTER


def after_writing_none(td):
    td[2] = {"tag": None}
    return td[2]["tag"]


# Each read, and what it may give.
READS = {
    "a row": (lambda td: td[1]["tag"], ["old"]),
    "picked rows": (lambda td: rows_of(td[[2, 1, 1]]["tag"]), [BEFORE]),
    "the key": (lambda td: rows_of(td["tag"]), [BEFORE, AFTER]),
    "tolist": (lambda td: td.get("tag").tolist(), [BEFORE, AFTER]),
    "data": (data_of, [BEFORE, AFTER]),
    "to_dict": (lambda td: rows_of(td.to_dict()["tag"]), [BEFORE, AFTER]),
    "to_tensordict": (lambda td: rows_of(td.to_tensordict()["tag"]), [BEFORE, AFTER]),
    "cat": (lambda td: rows_of(tensordict.cat([td[:1], td[1:]])["tag"]), [BEFORE, AFTER]),
    "pickle": (lambda td: rows_of(pickle.loads(pickle.dumps(td[:]))["tag"]), [BEFORE, AFTER]),
    "comparison": (lambda td: (td == batch())["tag"].tolist()[1:], [[True, True]]),
    "its own write": (after_writing_none, [None]),
}


def in_directory(td, path):
    td.memmap(path)
    return tensordict.load_memmap(path), tensordict.load_memmap(path)


def in_zarr_directory(td, path):
    return td.to_zarr(path), tensordict.from_zarr(path, mode="r+")


# Each gives a container to read, and one that writes to the same place.
PLACES = {
    "memory": lambda td, path: (td, td),
    "directory": in_directory,
    "h5": lambda td, path: (td.to_h5(path),) * 2,
    "zarr in memory": lambda td, path: (td.to_zarr(zarr.storage.MemoryStore()),) * 2,
    "zarr directory": in_zarr_directory,
}


def interrupted(read, reader, writer, moment):
    """Return `read(reader)`, and whether it reached call `moment`, at which row 0 is written."""
    calls = count()

    def profile(frame, event, argument):
        name, module = frame.f_code.co_name, frame.f_globals.get("__name__")
        is_counted = module == non_tensor.__name__ or name in ("items", "value", "snapshot")
        if name == "locked":  # From here on, another writer would wait.
            sys.setprofile(None)
        elif event == "call" and is_counted and next(calls) == moment:
            writer[0] = {"tag": "new"}

    sys.setprofile(profile)
    try:
        found = read(reader)
    finally:
        sys.setprofile(None)
    return found, next(calls) > moment


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", READS)
def test_a_read_gives_the_values_before_or_after_the_write(tmp_path, place, name):
    read, allowed = READS[name]
    for moment in count():
        reader, writer = PLACES[place](batch(), tmp_path / str(moment))
        found, was_written = interrupted(read, reader, writer, moment)
        assert found in allowed, f"written at call {moment}"
        if not was_written:
            break
    assert moment > 0
