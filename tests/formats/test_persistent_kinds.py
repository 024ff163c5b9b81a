"""Nested tensors, unbatched arrays, lazy stacks and records in HDF5 and zarr."""

import pickle

import numpy as np
import pytest
from disks import Disk, same
from helpers import host
from released.samples import CASES, REFUSED, contents, expected
from stores import Step, content, everything

import tensordict
from tensordict import (
    LazyStackedTensorDict,
    PersistentTensorDict,
    TensorClass,
    TensorDict,
    TypedTensorDict,
    UnbatchedTensor,
    lazy_stack,
    nested,
    pytree,
)
from tensordict._io import checks
from tensordict._io.persistent.arrays import Handle


@pytest.fixture(params=["h5", "zarr"])
def disk(request, tmp_path, lib):
    return Disk(request.param, tmp_path, lib)


@pytest.fixture(params=["short", "long"])
def tables(request, monkeypatch):
    """Tables that are read when the file is opened, and those that stay in it."""
    if request.param == "long":
        monkeypatch.setattr(checks, "SHORT_TABLE", 0)


def parts(lib, *shapes, start=0):
    arrays = [np.arange(np.prod(s)).reshape(s) + start + 100 * n for n, s in enumerate(shapes)]
    return nested.nested_tensor([lib.array(array, "int32") for array in arrays])


def ragged(lib, start=0):
    """Return a batch of 2 by 3 with parts that are ragged in several ways, some of them empty."""
    lengths = [2, 0, 3, 1, 4, 2]
    entries = {
        "first": parts(lib, *[(n, 2) for n in lengths], start=start),
        "last": parts(lib, *[(2, n) for n in lengths], start=start),
        "both": parts(lib, *[(n, 5 - n, 2) for n in lengths], start=start),
        "none": parts(lib, *[(0,)] * 6),
    }
    return lib.make(entries, [6]).reshape(2, 3)


def rebuilt(td):
    children, structure = pytree.flatten(td)
    return pytree.unflatten(type(td), structure, children)


def reopened(disk, written):
    written.close()
    return disk.load()


@pytest.mark.parametrize("case", [*REFUSED["h5"], "record"])
def test_every_kind_comes_back(lib, disk, case):
    td = CASES[case]().to_backend(lib.name, device=lib.device)
    found = reopened(disk, disk.save(td)).clone()
    assert contents(found) == expected(CASES[case], lib.name)


INDICES = [
    (1, 2),
    (0, 1),
    1,
    (slice(None), slice(None, None, -2)),
    ([1, 0, 1], [2, 0, 2]),
    (slice(None), [2, 0]),
    (None, slice(1, 2)),
    np.array([[True, False, True], [False, True, True]]),
    slice(0, 0),
]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_any_index_reads_and_writes_parts(lib, disk, tables, index):
    td, new = ragged(lib), ragged(lib, start=7)
    written = disk.save(td)
    same(written[index], td[index])
    written[index], td[index] = new[index], new[index]
    same(written, td)
    written[index], td[index] = 5, 5
    same(reopened(disk, written), td)


def test_views_and_operations_reach_the_parts(lib, disk, tables):
    td = ragged(lib)
    written = disk.save(td)
    for one in (td, written):
        one[1][2].update_(ragged(lib, start=9)[1, 2])
        one.transpose(0, 1)[0].add_(3)
        one[0, 2].mul_(2)
        one.set_at_("first", 77, (1, 1, slice(0, 2)))
        one.masked_fill_(lib.array([[True, False, False]] * 2), -1)
    for operation in (
        lambda x: x.transpose(0, 1).reshape(6),
        lambda x: x * 2 + x,
        lambda x: x.float(),
        lambda x: x[1:] + lib.array([[1, 2, 3]], "int32"),
        lambda x: x.flip(1),
        lambda x: x.where(lib.array([[True, False, False]] * 2), x + 1),
        lambda x: x.new_zeros(4),
        lambda x: tensordict.cat([x, x[:1]]),
        lambda x: tensordict.stack(x.unbind(1)),
        lambda x: pickle.loads(pickle.dumps(x[:, 1:])),
        lambda x: x[1].consolidate(),
        lambda x: x[:, 1].save(disk.path.parent / "store"),
    ):
        same(operation(written), operation(td).clone())
    assert content(written.get_at("last", (0, slice(None), 1))) == content(
        td.get_at("last", (0, slice(None), 1))
    )
    assert "nested int32[2, 3, -1, 2] on disk" in repr(written)
    assert "nested int32" in written._repr_html_()


def test_a_write_of_other_shapes_raises_and_changes_nothing(lib, disk):
    td = lib.make({"id": [0, 1], "parts": parts(lib, (1,), (2,))}, [2])
    written = disk.save(td)
    with pytest.raises(ValueError, match=r"'parts'.*cannot change shape"):
        written[0] = td[1]
    with pytest.raises(TypeError, match="through its container"):
        written["parts"][0] = 3
    opened = reopened(disk, written)
    with pytest.raises(RuntimeError, match=r"'parts'.*read-only"):
        opened[0] = {"parts": td[0]["parts"]}
    same(opened, td)


@pytest.mark.parametrize("key", ["parts", "table", "lazy", "step"])
def test_each_kind_is_set_replaced_and_removed(lib, disk, tables, key):
    td, source = lib.grid(3), everything(lib).rename(None)
    written = disk.save(td)
    for one in (td, written):
        one["new"] = one["id"] = one["gone"] = source.get(key)
    kept = written.select("new", "gone")
    for one in (td, written):
        one["new"] = parts(lib, (4,), (0,), (1,))
        one.rename_key_("id", "moved")
        del one["gone"]
    same(kept, lib.make({"new": source.get(key), "gone": source.get(key)}, [3]))
    same(reopened(disk, written), td)


def test_rows_of_a_long_nested_tensor_cost_what_they_hold(lib, disk, monkeypatch):
    count = 3 * checks.SHORT_TABLE
    rows = [np.full(n % 4, n, "int32") for n in range(count)]
    td = TensorDict(x=nested.nested_tensor(rows), batch_size=[count], backend="numpy")
    disk.save(td).close()
    counts, read = [], Handle.read

    def counted(self, items):
        counts.append((found := read(self, items)).size)
        return found

    monkeypatch.setattr(Handle, "read", counted)
    opened = disk.load(mode="r+")
    assert opened[[9001, 2]]["x"].tolist() == [[9001], [2, 2]]
    opened[7] = {"x": lib.array([1, 2, 3])}
    assert opened[6:8]["x"].tolist() == [[6, 6], [1, 2, 3]]
    assert sum(counts) < 100


def test_other_tools_can_read_a_nested_tensor(lib, disk):
    options = {"compression": "gzip"} if disk.kind == "h5" else {}
    disk.save(lib.make({"x": parts(lib, (1, 2), (2, 2))}, [2]), chunks=(1,), **options).close()
    group = disk.raw("r")["x"]
    assert group["values"][...].tolist() == [[0, 1], [100, 101], [102, 103]]
    assert group["offsets"][...].tolist() == [0, 1, 3]
    assert group["shapes"][...].tolist() == [[1, 2], [2, 2]]


def test_damaged_tables_are_named(lib, disk, tables):
    written = disk.save(lib.make({"x": parts(lib, (1,), (2,), (3,))}, [3]))
    written.file["x"]["shapes"][0] = [2]
    with pytest.raises(OSError, match=f"/x.* in .*{disk.path.name}"):
        reopened(disk, written)[0]["x"]


@pytest.mark.parametrize("layout", ["jagged", "strided"])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_torchs_layouts_come_back(tmp_path, layout):
    torch = pytest.importorskip("torch")
    rows = [torch.ones(n, 2, dtype=torch.bfloat16) * n for n in (1, 3)]
    given = torch.nested.nested_tensor(rows, layout=getattr(torch, layout))
    td = TensorDict(x=given, batch_size=[2])
    for written in (td.to_h5(tmp_path / "h"), td.to_zarr(tmp_path / "z")):
        written[:] = written * 2
        found = written[[1, 0]]["x"]
        assert (found.layout, found.dtype) == (given.layout, given.dtype)
        assert [part.tolist() for part in found.unbind()] == [[[6, 6]] * 3, [[2, 2]]]


def test_only_new_layouts_have_version_2(lib, disk):
    written = disk.save(everything(lib))
    versions = {key: disk.attribute(written.file[key], "%xp")["version"] for key in written.file}
    assert {key for key, version in versions.items() if version != 1} == {"parts", "table", "lazy"}
    assert list(written.file.attrs) == ["__tensordict__"]
    written.close()
    written = disk.save(everything(lib)["lazy"])
    written.names = ["other"]
    assert disk.attribute(written.file, "__tensordict__")["version"] == 2


def test_writes_reach_an_unbatched_array(lib, disk):
    td = lib.make({"x": [1.0, 2.0], "table": UnbatchedTensor(lib.array([1.0, 2.0, 3.0]))}, [2])
    written = disk.save(td)
    for change in (
        lambda x: x.add_(1),
        lambda x: x[0].mul_(2),
        lambda x: x.select("table").add_(1),
        lambda x: x.set_at_("table", 9.0, 1),
        lambda x: x.apply_(lambda array: array + 1),
        lambda x: x.set_("table", lib.array([4.0, 5.0, 6.0])),
        lambda x: x.update_(x.clone() * 3),
        lambda x: x.__setitem__(0, x[1]),
        lambda x: x.masked_fill_(lib.array([True, False]), 0.5),
        lambda x: x.fill_("table", 7.0),
        lambda x: setattr(x, "batch_size", []),
        lambda x: x.zero_(),
    ):
        if lib.name != "jax" or "select" not in change.__code__.co_names:
            change(td), change(written)
        same(written, td)
    same(reopened(disk, written), td)


def uneven(lib, dim=0):
    members = [lib.make({"x": lib.zeros(2, n), f"only{n}": [n, n]}, [2]) for n in (1, 2, 3)]
    return lazy_stack(members, dim, stack_dim_name="member")


@pytest.mark.parametrize("dim", [0, 1])
def test_an_uneven_stack_is_written_through_its_members(lib, disk, dim):
    td = uneven(lib, dim)
    written = disk.save(td)
    assert isinstance(written, PersistentTensorDict)
    assert isinstance(written, LazyStackedTensorDict)
    for one in (td, written):
        one.add_(1)
        one[(slice(None),) * dim + (1,)] = {"x": lib.array([[5.0, 6.0]] * 2)}
        one["new"] = lib.zeros(*one.batch_size)
        del one.tensordicts[0]["only1"]
        one.names = ["a", "b"]
    with pytest.raises(TypeError, match="cannot be added to"):
        written.append(td.tensordicts[0])
    same(written[1:], td[1:])
    same(rebuilt(written), td)
    opened = reopened(disk, written)
    same(opened, td)
    same(pickle.loads(pickle.dumps(opened)), td)
    with pytest.raises(OSError, match="holds a lazy stack"):
        PersistentTensorDict(filename=disk.path, backend=disk.kind)


def test_a_stacks_name_is_removed_from_the_file(lib, disk):
    written = disk.save(uneven(lib))
    written.names = None
    assert reopened(disk, written).names == [None, None]


def test_stacks_of_any_form_come_back(lib, disk):
    steps = [Step(lib.zeros(n), batch_size=[n], device=lib.device) for n in (1, 2)]
    empty = LazyStackedTensorDict(batch_size=[2], stack_dim=1)
    for td in (lazy_stack(steps), empty, lazy_stack([uneven(lib), uneven(lib)])):
        opened = reopened(disk, disk.save(td))
        same(opened, td)
        same(pickle.loads(pickle.dumps(opened)), td)
        assert isinstance(opened, Step) == isinstance(td, Step)
        opened.close()


class Episode(TensorClass, frozen=True):
    step: Step
    filename: str

    def total(self):
        return float(host(self.step.obs).sum())


class Open(TypedTensorDict):
    x: np.ndarray


def test_a_record_is_its_class_and_a_container_in_a_file(lib, disk):
    step = Step(lib.array([1.0, 2.0]), batch_size=[2], device=lib.device)
    written = disk.save(Episode(step, "a.png", batch_size=[2], device=lib.device))
    written[0] = {"step": {"obs": 5.0}}
    opened = reopened(disk, written)
    for one, cls in ((opened, Episode), (opened.step, Step), (opened["step"], Step)):
        assert isinstance(one, cls)
        assert isinstance(one, PersistentTensorDict)
    assert (opened.total(), opened.step.task, opened.step.note) == (7, "walk", None)
    assert (opened.filename, opened["filename"]) == (str(disk.path), "a.png")
    assert opened.file["step"]["obs"][...].tolist() == [5, 2]
    assert type(opened[0]) is type(rebuilt(opened)) is Episode
    assert (opened[0].filename, type(opened[[1]].step)) == ("a.png", Step)
    assert type(pickle.loads(pickle.dumps(opened))) is type(opened)
    plain = disk.load(records=False)
    assert type(plain) is type(plain["step"]) is PersistentTensorDict
    assert type(pickle.loads(pickle.dumps(plain))["step"]) is PersistentTensorDict


def test_a_record_in_a_file_takes_fields_and_other_keys(lib, disk):
    written = disk.save(Step(lib.array([1.0, 2.0]), batch_size=[2], device=lib.device))
    written.obs, written.note = lib.array([3.0, 4.0]), "new"
    assert isinstance(disk.load(), Step)
    written["extra"] = lib.array([5, 6])
    assert type(written[0]) is TensorDict
    opened = reopened(disk, written)
    assert type(opened) is PersistentTensorDict
    assert (host(opened["obs"]).tolist(), opened["note"]) == ([3, 4], "new")
    lib.check(opened["extra"], [5, 6])
    opened.close()
    written = disk.save(Open(x=lib.zeros(2), batch_size=[2]))
    written["extra"] = lib.array([5, 6])
    assert type(reopened(disk, written)[0]) is Open


def test_a_record_whose_class_is_not_defined_is_a_plain_container(lib, disk):
    written = disk.save(Step(lib.array([1.0, 2.0]), batch_size=[2], device=lib.device))
    written._data.file.annotate(written.file, {"%xp": {"record": "this.Step"}})
    opened = reopened(disk, written)
    assert (type(opened), opened["task"]) == (PersistentTensorDict, "walk")
