"""HDF5 files and zarr stores as h5py, zarr and xarray write them."""

import datetime
import pickle
import warnings
from contextlib import suppress

import h5py
import numpy as np
import pytest
import zarr
from disks import Disk
from helpers import host

import tensordict
from tensordict import NestedTensor
from tensordict._io.persistent.arrays import Handle

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

WORDS, BYTES = ["a", "é", ""], [b"a", b"\xff", b""]
DAYS = np.array(["2020-01-01", "2021-06-30", "NaT"], "M8[s]")
SPANS = np.array([1, 2, 3], "m8[h]")
X = np.arange(3, dtype="int32")


@pytest.fixture(params=["h5", "zarr2", "zarr"])
def disk(request, tmp_path, lib):
    return Disk(request.param, tmp_path, lib)


@pytest.fixture
def h5(tmp_path, lib):
    return Disk("h5", tmp_path, lib)


def write(disk, **arrays):
    """Write each array as its library does by default. A list holds strings of any width."""
    root = disk.raw("w")
    for name, data in arrays.items():
        if disk.kind == "h5":
            is_time = getattr(data, "dtype", X.dtype).kind in "Mm"
            root[name] = data.astype(h5py.opaque_dtype(data.dtype)) if is_time else data
        elif isinstance(data, np.ndarray):
            root.create_array(name, data=data)
        else:
            data = np.array(data, object)
            dtype = str if isinstance(data.flat[0], str) else zarr.dtype.VariableLengthBytes()
            root.create_array(name, shape=data.shape, dtype=dtype)[...] = data
    if disk.kind == "h5":
        root.close()


def columns(disk):
    """Return each kind of column as it is written, as it is read, and another value for it."""
    fixed = np.array(WORDS, "U2")
    if disk.kind == "h5":
        fixed = np.array([word.encode() for word in WORDS], h5py.string_dtype("utf-8", 2))
    return {
        "text": (WORDS, WORDS, "longer ü"),
        "fixed_text": (fixed, WORDS, "ü"),
        "bytes": (BYTES, BYTES, b"\xfe more"),
        "fixed_bytes": (np.array(BYTES, "S2"), BYTES, b"zz"),
        "days": (DAYS, list(DAYS), np.datetime64("1999-01-01T00:00:00")),
        "spans": (SPANS, list(SPANS), np.timedelta64(48, "h")),
    }


def test_each_row_has_its_own_value(lib, disk):
    known = columns(disk)
    write(disk, x=X, **{key: case[0] for key, case in known.items()})
    opened = disk.load(mode="r+")
    dtypes = [opened.file[key].dtype for key in known]
    for key, (_, values, _) in known.items():
        assert repr([row[key] for row in opened]) == repr(values)
        assert repr(list(opened[[2, 0, 2]][key])) == repr([values[2], values[0], values[2]])
    opened[1] = {key: case[2] for key, case in known.items()}
    opened.close()
    opened = disk.load()
    for key, (_, values, new) in known.items():
        assert repr(list(opened[key])) == repr([values[0], new, values[2]])
    assert [opened.file[key].dtype for key in known] == dtypes


def test_a_value_that_the_dtype_cannot_hold_is_never_cut(lib, disk):
    write(disk, x=X, **{key: case[0] for key, case in columns(disk).items()})
    opened = disk.load(mode="r+")
    opened[0] = {"fixed_text": "much longer", "days": datetime.date(2000, 1, 2)}
    for key, value in [("fixed_bytes", b"abc"), ("spans", np.timedelta64(1, "s")), ("days", 1)]:
        with pytest.raises(TypeError, match=key):
            opened[0] = {"x": 9, key: value}
    opened.close()
    row = disk.load()[0]
    assert (row["fixed_text"], row["days"]) == ("much longer", np.datetime64("2000-01-02"))
    assert (int(row["x"]), row["fixed_bytes"]) == (0, b"a")


def test_columns_give_the_batch_size_that_no_numbers_give(lib, disk):
    write(disk, **{"s": WORDS, "g/grid": [["a", "b"]] * 3, "title": "t"})
    opened = disk.load()
    assert tuple(opened.batch_size) == (3,)
    assert opened[1].to_dict() == {"s": "é", "g": {"grid": ["a", "b"]}, "title": "t"}
    assert tuple(disk.load(non_tensor_as_stack=False).batch_size) == ()
    assert tuple(disk.load(batch_dims=0).batch_size) == ()


def test_a_pickle_keeps_the_batch_sizes_that_were_inferred(lib, disk):
    write(disk, **{"a/s": WORDS, "b/s": ["x", "y"]})
    for opened in (disk.load(), pickle.loads(pickle.dumps(disk.load()))):
        assert (tuple(opened.batch_size), opened["a"][1]["s"], opened["b"][1]["s"]) == (
            (),
            "é",
            "y",
        )


def test_what_does_not_start_with_the_batch_size_stays_whole(lib, disk):
    write(disk, x=X, classes=["cat", "dog"], title="é")
    opened = disk.load()
    assert tuple(opened.batch_size) == (3,)
    assert (opened[2]["classes"].tolist(), opened[2]["title"]) == (["cat", "dog"], "é")


def test_strings_count_when_the_batch_size_is_inferred(lib, disk):
    write(disk, x=np.zeros((3, 2), "f4"), s=WORDS)
    opened = disk.load()
    assert (tuple(opened.batch_size), opened[1]["s"]) == ((3,), "é")
    assert disk.load(batch_dims=1)[1]["s"] == disk.load(batch_size=[3])[1]["s"] == "é"
    whole = disk.load(non_tensor_as_stack=False)
    assert (tuple(whole.batch_size), whole[1]["s"].tolist()) == ((3, 2), WORDS)


def test_strings_in_a_group_count_for_the_groups_above(lib, disk):
    write(disk, **{"x": np.zeros((3, 2), "f4"), "n/y": np.zeros((3, 2), "f4"), "n/s": WORDS})
    opened = disk.load()
    assert (tuple(opened.batch_size), opened[1]["n", "s"]) == ((3,), "é")


def test_a_scalar_leaves_a_column_its_rows(lib, disk):
    write(disk, x=X, s=WORDS, classes=["cat", "dog"], step=np.array(0.5, "f4"))
    rows = disk.load().exclude("step").auto_batch_size_(1)
    assert (rows[1]["s"], rows[1]["classes"].tolist()) == ("é", ["cat", "dog"])


def test_adding_to_a_key_writes_into_its_array(lib, disk):
    write(disk, x=np.zeros(3, "f4"), wide=np.full(3, 1e9 + 0.1))
    opened = disk.load(mode="r+")
    opened.file["x"].attrs["units"] = "m"
    opened["x"] += 1
    assert (opened.file["x"][:].tolist(), opened.file["x"].attrs["units"]) == ([1, 1, 1], "m")
    with suppress(OverflowError):  # JAX reads it as float32.
        opened["wide"] += 0
    assert opened.file["wide"][:].tolist() == [1e9 + 0.1] * 3


def test_only_the_strings_that_are_used_are_read(lib, disk, monkeypatch):
    write(disk, s=list(map(str, range(3000))), other=["a"] * 5, x=np.zeros(3000, "f4"))
    counts, read = [], Handle.read

    def counted(self, items):
        counts.append((found := read(self, items)).size)
        return found

    monkeypatch.setattr(Handle, "read", counted)
    opened = disk.load().select("s")
    assert (opened[[2999, 5, 900]]["s"], opened[7]["s"]) == (["2999", "5", "900"], "7")
    assert opened[::1000]["s"] == ["0", "1000", "2000"]
    assert counts == [3, 1, 3]


def test_fields_are_nested_keys(lib, disk):
    table = np.array([(1, 0.5, b"a"), (2, 1.5, b"b"), (3, 2.5, b"c")], "i4,f4,S2")
    write(disk, t=table)
    opened = disk.load(mode="r+")
    assert list(opened.keys(True, True, is_leaf=tensordict.is_leaf_nontensor))[2] == ("t", "f2")
    lib.check(opened[[2, 0]]["t", "f1"], [2.5, 0.5])
    opened[1] = {"t": {"f0": 7, "f2": b"zz"}}
    opened["t", "f1"] += 1
    opened["t"].select("f0").mul_(2)
    for change in (
        lambda: opened.set(("t", "new"), lib.zeros(3)),
        lambda: opened.set(("t", "f0"), lib.zeros(3, 2)),
        lambda: opened["t"].pop("f0"),
        lambda: opened.update({"t": {"f1": lib.zeros(3), "new": lib.zeros(3)}}),
        lambda: opened.set_at_(("t", "f2"), b"long", 0),
    ):
        with pytest.raises(TypeError, match=r"'t'.*compound"):
            change()
    opened.close()
    assert disk.raw("r")["t"][...].tolist() == [(2, 1.5, b"a"), (14, 2.5, b"zz"), (6, 3.5, b"c")]
    assert pickle.loads(pickle.dumps(disk.load()["t"]))[1]["f2"] == b"zz"


def test_a_compound_array_is_replaced_by_a_group(lib, disk):
    write(disk, t=np.array([(1, 0.5), (2, 1.5)], "i4,f4"))
    opened = disk.load(mode="r+")
    old = opened["t"]
    opened["t"] = old.clone()
    opened["t", "new"] = old["f0"]
    opened.close()
    lib.check(disk.load()["t", "new"], [1, 2])


def test_fields_may_be_arrays_compounds_text_and_vectors(lib, h5):
    inner = [("xy", ">f4", (2,)), ("name", h5py.string_dtype())]
    dtype = [("grid", "i4", (2, 2)), ("in", inner), ("v", h5py.vlen_dtype("i4"))]
    rows = [([[n, 1], [2, 3]], ([n, 0], f"é{n}"), np.arange(n, dtype="i4")) for n in range(3)]
    with h5.raw("w") as root:
        root["t"] = np.array(rows, dtype)
        root.create_dataset("pairs", (3,), np.dtype("(2,)i4"))
    opened = h5.load(mode="r+")
    assert tuple(opened.batch_size) == (3,)
    opened[2] = {"t": {"in": {"name": "new", "xy": [8, 9]}, "v": [5, 6]}, "pairs": [1, 2]}
    opened.set_at_(("t", "grid"), 7, ([0, 2], 1, 0))
    opened.set_at_("pairs", 4, (0, 1))
    opened.close()
    table = h5.load()["t"]
    lib.check(table[[2, 1]]["grid"], [[[2, 1], [7, 3]], [[1, 1], [2, 3]]])
    lib.check(table["in", "xy"], [[0, 0], [1, 0], [8, 9]])
    lib.check(h5.load()["pairs"], [[0, 4], [0, 0], [1, 2]])
    assert (table["in", "name"], table["v"].tolist()) == (["é0", "é1", "new"], [[], [0], [5, 6]])


def test_vectors_of_any_length_are_a_nested_tensor(lib, h5):
    with h5.raw("w") as root:
        vectors = root.create_dataset("v", (2, 2), h5py.vlen_dtype("f4"))
        vectors[0, 0], vectors[1, 0], vectors[1, 1] = [1], [2, 3], [4, 5]
    opened = h5.load(mode="r+")
    assert isinstance(opened["v"], NestedTensor)
    assert opened[:, [1, 0]]["v"].tolist() == [[[], [1]], [[4, 5], [2, 3]]]
    lib.check(opened[1, 1]["v"], [4, 5])
    opened[1].add_(10)
    opened[0, 0].mul_(7)
    with pytest.raises(ValueError, match=r"'v'.*cannot change shape"):
        opened[0, 0] = {"v": [1.0, 2.0]}
    opened.close()
    copy = h5.load().to_zarr(h5.path.parent / "copy")
    assert copy["v"].tolist() == [[[7], []], [[12, 13], [14, 15]]]


@pytest.mark.parametrize("version", [2, 3])
def test_what_xarray_writes_opens(lib, tmp_path, version):
    xarray = pytest.importorskip("xarray")
    data = {"v": ("t", X), "fixed": ("t", WORDS), "objects": ("t", np.array(WORDS, object))}
    with warnings.catch_warnings(action="ignore"):
        xarray.Dataset(data, {"t": ["p", "q", "r"]}).to_zarr(tmp_path / "z", zarr_format=version)
    opened = tensordict.from_zarr(tmp_path / "z", mode="r+")
    assert opened[1].exclude("v").to_dict() == {"fixed": "é", "objects": "é", "t": "q"}
    opened[0] = {"fixed": "z", "objects": "longer"}
    found = xarray.open_zarr(tmp_path / "z", chunks=None)
    assert (found["fixed"].values[0], found["objects"].values[0]) == ("z", "longer")


FAULTS = {
    "link": "link into .*other.h5",
    "through": "link into .*other.h5",
    "missing": "link into",
    "dangling": "leads nowhere",
    "loop": "leads nowhere",
    "raw": "data in another file",
    "empty": "empty dataspace",
}


def test_the_rest_opens_beside_keys_that_cannot_be_read(lib, h5, monkeypatch):
    other = h5.path.parent / "other.h5"
    with h5py.File(other, "w") as root:
        root["g/y"] = X
    with h5.raw("w") as root:
        root["x"], root["soft"] = X, h5py.SoftLink("/x")
        root["link"], root["through"] = h5py.ExternalLink(other, "/g"), h5py.SoftLink("link/y")
        root["missing"] = h5py.ExternalLink("none.h5", "/")
        root["dangling"], root["loop"] = h5py.SoftLink("/x/none"), h5py.SoftLink("/loop")
        root.create_dataset("raw", (3,), "i4", external=[(str(other), 0, 12)])
        root["empty"] = h5py.Empty("f4")
    get = h5py.Group.__getitem__

    def only_here(group, name):
        found = get(group, name)
        assert found.file.filename == str(h5.path)
        return found

    monkeypatch.setattr(h5py.Group, "__getitem__", only_here)
    opened = h5.load(mode="r+")
    assert set(opened.keys()) == {"x", "soft", *FAULTS}
    assert "link: unreadable" in repr(opened)
    opened[0] = opened[2]
    opened.add_(1)
    assert "link" in opened._repr_html_()
    assert (opened.to_backend("numpy") == opened.contiguous().to_backend("numpy")).all()
    rows = pickle.loads(pickle.dumps(tensordict.stack([opened[1], opened[[0]][0]]).clone()))
    assert host(rows["x"]).tolist() == host(opened[[1, 0]]["soft"]).tolist()
    for key, message in FAULTS.items():
        for read in (opened.get, rows.__getitem__, lambda key: opened.select(key).to_dict()):
            with pytest.raises(OSError, match=f"/{key} in .*data.h5.*{message}"):
                read(key)
    with pytest.raises(OSError, match="link into"):
        opened[0] = {"link": 1}
    with pytest.raises(TypeError, match="'dangling'"):
        opened.save(h5.path.parent / "store")
    opened["link"] = lib.array([4, 5, 6])
    del opened["raw"]
    opened.close()
    lib.check(h5.load()["link"], [4, 5, 6])
