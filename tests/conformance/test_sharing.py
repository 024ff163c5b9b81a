"""Which results share memory differs by backend. A row never changes in part on any of them."""

import numpy as np
import pytest
from helpers import device_of, grid, host

from tensordict import cat, pad

DERIVED = {
    "copy": lambda td: td.copy(),
    "select": lambda td: td.select(*td.keys()),
    "exclude": lambda td: td.exclude("absent"),
    "rename": lambda td: td.rename("a", "b"),
    "replace": lambda td: td.replace(),
    "update": lambda td: td.empty().update(td),
    "reshape": lambda td: td.reshape(3, 2),
    "same shape": lambda td: td.reshape(2, 3),
    "flatten": lambda td: td.flatten(),
    "unsqueeze": lambda td: td.unsqueeze(1),
    "transpose": lambda td: td.transpose(0, 1),
    "flatten transposed": lambda td: td.transpose(0, 1).flatten(),
    "flatten stepped": lambda td: td[:, ::2].flatten(),
    "flatten reversed": lambda td: td[::-1, ::-1].flatten(),
    "transpose reversed": lambda td: td[::-1].transpose(0, 1),
    "row of transposed": lambda td: td.transpose(0, 1)[1],
    "copy of row": lambda td: td[1].copy(),
    "copy of reversed": lambda td: td[::-1].copy(),
    "reversed": lambda td: td[::-1],
    "row": lambda td: td[1],
    "flatten of joined": lambda td: cat([td.transpose(0, 1)] * 2).flatten(),
    "to": lambda td: td.to(device_of(td["id"])),
    "to_backend": lambda td: td.to_backend(td.backend),
    "pad nothing": lambda td: pad(td, [0, 0]),
}


def check_whole(lib, td):
    lib.check_rows(td, host(td["id"]))


@pytest.mark.parametrize("name", DERIVED)
def test_write_into_a_result_reaches_all_entries_of_its_source_or_none(lib, name):
    td = lib.grid(2, 3)
    result = DERIVED[name](td)
    ids = np.full(result.batch_size, 9)
    result.copy_(lib.rows(ids))
    lib.check_rows(result, ids)
    check_whole(lib, td)


@pytest.mark.parametrize("name", DERIVED)
def test_write_into_the_source_reaches_all_entries_of_a_result_or_none(lib, name):
    td = lib.grid(2, 3)
    result = DERIVED[name](td)
    td.copy_(lib.grid(2, 3, start=11))
    lib.check_rows(td, grid(2, 3, start=11))
    check_whole(lib, result)


def test_strings_stored_under_two_keys_behave_as_arrays_do(lib):
    td = lib.make({"id": [0, 1], "tag": ["t0", "t1"]}, [2])
    other = lib.make({}, [2]).update({"id": td["id"], "tag": td.get("tag")})
    other[0] = {"id": 9, "tag": "t9"}
    assert td["tag"] == [f"t{i}" for i in host(td["id"])]


def test_container_under_two_keys_is_changed_once(lib):
    child = lib.make({"x": [1, 2]}, [2])
    td = lib.make({"a": child, "b": child}, [2]).add_(10)
    lib.check(td["b", "x"], [11, 12])
    td[:1].mul_(2)
    lib.check(td["a", "x"], [22, 12])
