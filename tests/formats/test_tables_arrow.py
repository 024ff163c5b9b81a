"""Arrow, Parquet and pandas."""

import datetime as dt
import decimal
import json
import uuid

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import STRICT, dtype_name, grid, host, snapshot

from tensordict import (
    MetaData,
    NonTensorStack,
    TensorDict,
    from_arrow,
    from_pandas,
    from_parquet,
    nested,
    set_default_backend,
    to_arrow,
)


@pytest.fixture(autouse=True)
def _numpy(request):
    has_lib = "lib" in request.fixturenames
    with set_default_backend(request.getfixturevalue("lib").name if has_lib else "numpy"):
        yield


@pytest.fixture(params=["arrow", "parquet"])
def trip(request, tmp_path):
    def run(td, **options):
        if request.param == "arrow":
            return from_arrow(to_arrow(td), **options)
        td.to_parquet(tmp_path / "table")
        return from_parquet(tmp_path / "table", **options)

    return run


def objects(items):
    column = np.fromiter(items, object, len(items))
    return TensorDict(x=column, batch_size=[len(items)])


@pytest.mark.parametrize("shape", [(3,), (2, 3), (0,), (2, 0), ()])
def test_batch_size_and_names_read_back(lib, trip, shape):
    td = lib.grid(*shape)
    td.names = ["env", "time"][: len(shape)] or None
    td["inner", "deep"].names = [*td.names, "pair"]
    read = trip(td, device=lib.device)
    lib.check_rows(read, grid(*shape))
    assert snapshot(read) == snapshot(td)
    assert 0 in shape or read["split"] == "train"


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16", "bfloat16", "complex64"])
def test_dtypes_read_back(lib, trip, dtype):
    if lib.name == STRICT and dtype.endswith("float16"):
        pytest.skip("The array API has no 16-bit floats")
    values = np.arange(6) * (1 + 2j if dtype == "complex64" else 1)
    values = values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype).reshape(2, 3)
    td = lib.make({"a": lib.array(values[:, 1]), "b": lib.array(values)}, [2])
    td["empty"] = lib.array(values[:, :0])
    assert snapshot(trip(td, device=lib.device)) == snapshot(td)
    td["parts"] = nested.nested_tensor([lib.array(values[0]), lib.array(values[1, :1])])
    part = trip(td)[1]["parts"]
    assert (dtype_name(part), host(part).tolist()) == (dtype, values[1, :1].tolist())


@pytest.mark.parametrize(
    "shapes",
    [[(2,), (0,)], [(1, 2, 3), (2, 2, 3)], [(2, 1), (2, 3)], [(0, 5), (2, 3)], [(1, 0), (2, 0)]],
)
def test_nested_tensors_keep_their_shapes(lib, trip, shapes):
    td = lib.make({"x": nested.nested_tensor([lib.array(grid(*s)) for s in shapes * 2])}, [4])
    for source in (td, td.reshape(2, 2), lib.make({"in": td.reshape(2, 2)}, [2])):
        read = trip(source, device=lib.device)
        read = read.get("in", read)
        assert type(read["x"]) is type(td["x"])
        assert read["x"].shape[-len(shapes[0]) :] == td["x"].shape[1:]
        for row, shape in zip(read.reshape(4), shapes * 2, strict=True):
            lib.check(row["x"], grid(*shape), "int32")


@pytest.mark.parametrize(
    "items",
    [
        [1, None],
        [1, 2.5],
        [True, 1],
        ["a", 2**70],
        [b"\0", None],
        [None, None],
        [{"a": 1}, {"b": [2]}],
        [{}, {}],
        [["a"], []],
        [dt.date(2020, 1, 2), None],
        [dt.timedelta(1), None],
        [decimal.Decimal("1.10"), None],
        [np.datetime64("2020-01-02"), np.datetime64("NaT", "D")],
        [np.datetime64("12000-01-02T03", "us"), None],
        [None, np.timedelta64(2**40, "D")],
        [np.datetime64(1, "ns"), np.datetime64(2, "ns")],
        [np.timedelta64(1, "h"), np.timedelta64(2, "h")],
    ],
    ids=repr,
)
def test_objects_read_back_as_they_were(trip, items):
    assert repr(trip(objects(items)).get("x").tolist()) == repr(items)


def test_times_keep_their_zone_and_nanoseconds(trip):
    items = [pd.Timestamp("2020-01-02 03:04:05.000000006", tz="Europe/Paris"), None]
    read = trip(objects(items))["x"]
    assert read == items
    assert str(read[0].tz) == "Europe/Paris"


@pytest.mark.parametrize("items", [[(1, 2)], [{1: 2}], ["a", b"b"], [{1}], [print]], ids=repr)
def test_objects_that_would_change_are_refused(trip, items):
    with pytest.raises(ValueError, match="unchanged, in entry 'x'"):
        trip(objects(items))


def test_single_values_and_empty_containers(trip):
    td = TensorDict(meta=MetaData({"lr": 1}), same=["a"] * 6, none={}, batch_size=[6]).reshape(2, 3)
    read = trip(td)
    assert type(read.get("meta")) is MetaData
    assert type(read.get("same")) is NonTensorStack
    assert snapshot(read) == snapshot(td)
    assert tuple(trip(TensorDict(batch_size=[2, 3])).batch_size) == (2, 3)


def test_columns_of_other_programs(lib):
    image = grid(3, 2, 3, 4).transpose(0, 3, 1, 2)
    tensors = pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.int32(), [2, 3, 4], permutation=[2, 0, 1]),
        pa.FixedSizeListArray.from_arrays(grid(72), 24),
    )
    table = pa.table(
        {
            "x": pa.chunked_array([[0.5], [1.5, 2.5]]),
            "ids": [[1], [2, 3], []],
            "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2)),
            "image": tensors,
            "obs": [{"y": True, "s": "a"}, {"y": False, "s": "b"}, {"y": True, "s": "c"}],
            "kind": pa.array(["u", "v", "u"]).dictionary_encode(),
            "words": [["a"], [], ["b", "c"]],
        }
    )
    read = from_arrow(table.slice(1), device=lib.device)
    lib.check(read["x"], [1.5, 2.5])
    assert read["ids"].is_nested
    lib.check(read[0]["ids"], [2, 3])
    lib.check(read["pair"], [[3, 4], [5, 6]], "int8")
    lib.check(read["image"], image[1:])
    lib.check(read["obs", "y"], [False, True], "bool")
    assert (read["obs", "s"], read["kind"]) == (["b", "c"], ["v", "u"])
    assert read["words"] == [[], ["b", "c"]]
    for empty in (table.slice(0, 0), pa.Table.from_batches([], table.schema)):
        assert tuple(from_arrow(empty)["image"].shape) == (0, 4, 2, 3)
    assert to_arrow(read)["ids"].to_pylist() == [[2, 3], []]


def test_nulls_in_lists_and_structs():
    table = pa.table(
        {
            "row": [[1], None],
            "item": [[1, None], [2]],
            "pair": pa.array([[1, 2], None], pa.list_(pa.int64(), 2)),
            "struct": [{"a": 1}, None],
            "words": [["a", None], []],
        }
    )
    for name in table.column_names:
        with pytest.raises(ValueError, match=f"'{name}'.*null"):
            from_arrow(table.select([name]))
    kept = from_arrow(table, nulls="keep")
    assert kept["row"] == [[1], None]
    np.testing.assert_array_equal(kept[0]["item"], [1, np.nan])
    masked = from_arrow(table, nulls="mask")
    assert masked["row"].tolist() == [[1], []]
    assert masked["item"].tolist() == [[1, 0], [2]]
    assert masked["pair"].tolist() == [[1, 2], [0, 0]]
    assert masked["_mask", "item"].tolist() == [[True, False], [True]]
    for key in ("row", "pair", ("struct", "a")):
        assert masked["_mask", key].tolist() == [True, False]


@pytest.fixture(params=["arrow", "parquet"])
def load(request, tmp_path):
    """Read a table of another program, directly or from a file that pyarrow wrote."""

    def run(columns, **options):
        if request.param == "arrow":
            return from_arrow(pa.table(columns), **{"nulls": "keep", **options})
        pq.write_table(pa.table(columns), tmp_path / "table", row_group_size=2)
        return from_parquet(tmp_path / "table", **options)

    return run


@pytest.mark.parametrize(
    ("kind", "number", "dtype"),
    [
        (pa.timestamp("us"), 2**60, "datetime64[us]"),
        (pa.timestamp("ms"), -(2**50), "datetime64[ms]"),
        (pa.timestamp("us", "Europe/Paris"), 2**63 - 1, "datetime64[us]"),
        (pa.date32(), 2**30, "datetime64[D]"),
        (pa.date32(), -800_000, "datetime64[D]"),
        (pa.duration("s"), 2**60, "timedelta64[s]"),
    ],
    ids=str,
)
def test_times_beyond_the_range_of_python(lib, load, kind, number, dtype):
    far, near = np.array([number, 1]).astype(dtype)
    times = pa.array([number, None, 1], kind)
    null = pa.array([False, True, False])
    lists = pa.ListArray.from_arrays([0, 2, 2, 3], times, mask=null)
    columns = {
        "flat": times,
        "list": lists,
        "struct": pa.StructArray.from_arrays([times], ["t"]),
        "records": pa.ListArray.from_arrays([0, 1, 1, 1], pa.StructArray.from_arrays([lists], "t")),
        "map": pa.MapArray.from_arrays([0, 2, 2, 3], ["a", "b", "c"], times, mask=null),
        "fixed": pa.FixedSizeListArray.from_arrays(times, 1),
    }
    read = load(columns, device=lib.device)
    for key in ("flat", ("struct", "t")):
        assert repr(list(read[key])) == repr([far, None, near])
    assert read["list"] == [[far, None], None, [near]]
    assert read["records"] == [[{"t": [far, None]}], [], []]
    assert read["map"] == [[("a", far), ("b", None)], None, [("c", near)]]
    assert read["fixed"] == [[far], [None], [near]]
    assert from_arrow({"x": times.dictionary_encode()}, nulls="keep")["x"] == [far, None, near]


def test_a_time_that_is_beyond_the_range_only_in_its_zone(load):
    last = np.array(["9999-12-31T23"], "datetime64[ms]")
    read = load({"x": pa.array(last, pa.timestamp("ms", "Asia/Tokyo"))})
    assert repr(list(read["x"])) == repr(list(last))


def test_far_times_from_pandas(tmp_path):
    times = np.array(["12000-01-02", "2020-01-02"], "datetime64[ms]")
    frame = pd.DataFrame({"far": times, "near": times[[1, 1]]})
    frame.to_parquet(tmp_path / "table")
    read = from_parquet(tmp_path / "table")
    assert repr(list(read["far"])) == repr(list(times))
    assert read["near"] == [dt.datetime(2020, 1, 2)] * 2
    assert from_pandas(frame)["far"] == frame["far"].tolist()
    assert from_pandas(pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype))["far"] == list(times)


class Wrapper(pa.ExtensionType):
    """Wraps any type without changing what it means, as awkward does at every depth."""

    def __init__(self, storage):
        super().__init__(storage, "tests.wrapper")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls(storage)


def wrapped(values):
    storage = values if isinstance(values, pa.Array) else pa.array(values)
    return pa.ExtensionArray.from_storage(Wrapper(storage.type), storage)


@pytest.fixture
def registered():
    pa.register_extension_type(Wrapper(pa.null()))
    yield
    pa.unregister_extension_type("tests.wrapper")


def test_extension_types_are_read_as_what_they_wrap(lib, load, registered):
    numbers = wrapped(grid(6))
    columns = {
        "x": wrapped([0.5, None, 2.5]),
        "done": wrapped([True, False, True]),
        "flag": pa.ExtensionArray.from_storage(pa.bool8(), pa.array([2, 0, 1], pa.int8())),
        "ids": wrapped(pa.LargeListArray.from_arrays([0, 1, 3, 6], numbers)),
        "even": wrapped(pa.LargeListArray.from_arrays([0, 2, 4, 6], numbers)),
        "pair": wrapped(pa.FixedSizeListArray.from_arrays(numbers, 2)),
        "obs": wrapped(pa.StructArray.from_arrays([numbers[:3], wrapped(list("abc"))], "ns")),
        "image": pa.FixedShapeTensorArray.from_numpy_ndarray(grid(3, 2, 2)),
        "id": pa.array([uuid.UUID(int=1).bytes] * 3, pa.uuid()),
    }
    read = load(columns, device=lib.device, dense=["even"])
    lib.check(read["x"], [0.5, np.nan, 2.5])
    for key in ("done", "flag"):
        lib.check(read[key], [True, False, True], "bool")
    lib.check(read[2]["ids"], [3, 4, 5], "int32")
    for key in ("even", "pair"):
        lib.check(read[key], grid(3, 2), "int32")
    lib.check(read["obs", "n"], [0, 1, 2], "int32")
    lib.check(read["image"], grid(3, 2, 2), "int32")
    assert (read["obs", "s"], read["id"]) == (["a", "b", "c"], [uuid.UUID(int=1)] * 3)
    with pytest.raises(ValueError, match="'words' has null"):
        load({"words": wrapped([["a", None]])}, nulls="raise")


def test_dense_lists(lib, load):
    columns = {
        "observation.state": pa.array(grid(3, 2).tolist(), pa.list_(pa.float32())),
        "depth": pa.array(grid(3, 2, 4).tolist(), pa.large_list(pa.list_(pa.int16()))),
        "mixed": pa.array(grid(3, 2, 4).tolist(), pa.list_(pa.list_(pa.int16()), 2)),
        "obs": [{"hit": [True, False]}] * 3,
        "none": pa.array([[]] * 3, pa.list_(pa.int8())),
        "ids": [[1], [2], [3, 4]],
        "uneven": [[[1], [2]], [[3], [4]], [[5], [6, 7]]],
        "words": [["a"]] * 3,
    }
    named = ["observation.state", "depth", "mixed", ("obs", "hit"), "none"]
    for dense in (True, named):
        read = load(columns, dense=dense, separator=".", device=lib.device)
        lib.check(read["observation", "state"], grid(3, 2), "float32")
        lib.check(read["depth"], grid(3, 2, 4), "int16")
        lib.check(read["mixed"], grid(3, 2, 4), "int16")
        lib.check(read["obs", "hit"], [[True, False]] * 3, "bool")
        assert tuple(read["none"].shape) == (3, 0)
        assert read["ids"].is_nested
        assert (read["uneven"], read["words"]) == (columns["uneven"], columns["words"])
    for options in ({}, {"dense": "depth"}):
        assert load(columns, **options)["observation.state"].is_nested
    for key in ("ids", "uneven"):
        with pytest.raises(RuntimeError, match=f"'{key}'.* 1 in row 0 and 2 in row 2.*dense=True"):
            load(columns, dense=[key])
    for key in ("words", "obs"):
        with pytest.raises(ValueError, match=f"dense names '{key}', which cannot"):
            load(columns, dense=[key])
    with pytest.raises(ValueError, match=r"dense names 'state', but.*'observation\.state'"):
        load(columns, dense=["state"])
    with pytest.raises(TypeError, match="dense must be"):
        load(columns, dense=1)


def test_dense_lists_from_pandas_and_without_rows(tmp_path):
    pd.DataFrame({"action": list(grid(3, 2))}).to_parquet(tmp_path / "table")
    action = from_parquet(tmp_path / "table", dense=True)["action"]
    np.testing.assert_array_equal(action, grid(3, 2), strict=True)
    empty = from_parquet(tmp_path / "table", dense=["action"], filters=pc.scalar(False))
    assert empty["action"].shape == (0, 0)


def test_dense_lists_with_nulls(load):
    columns = {"x": [None, [[1, 2], None], [[3, None], [5, 6]]]}
    nan = np.nan
    expected = np.array([[[nan, nan]] * 2, [[1, 2], [nan, nan]], [[3, nan], [5, 6]]])
    np.testing.assert_array_equal(load(columns, dense=True)["x"], expected)
    masked = load(columns, dense=["x"], nulls="mask")
    np.testing.assert_array_equal(masked["x"], np.nan_to_num(expected))
    np.testing.assert_array_equal(masked["_mask", "x"], ~np.isnan(expected))
    with pytest.raises(ValueError, match="'x' has null values, first in row 0"):
        load(columns, dense=True, nulls="raise")
    with pytest.raises(RuntimeError, match="1 in row 1 and 2 in row 3"):
        load({"x": [None, [1], None, [1, 2]]}, dense=["x"])
    assert load({"x": pa.array([[], None], pa.list_(pa.int8()))}, dense=True)["x"] == [[], None]


def test_dense_lists_share_memory():
    values = grid(4, 2, 3)
    flat = pa.Array.from_buffers(pa.int32(), 24, [None, pa.py_buffer(values)])
    lists = pa.ListArray.from_arrays(
        range(0, 9, 2), pa.ListArray.from_arrays(range(0, 25, 3), flat)
    )
    table = pa.table({"x": lists}).slice(1, 2)
    shared = from_arrow(table, dense=True)["x"]
    np.testing.assert_array_equal(shared, values[1:3])
    assert np.shares_memory(shared, values)
    assert not np.shares_memory(from_arrow(table, dense=True, copy=True)["x"], values)


@pytest.mark.parametrize("other", [(1, 3), (2, 1)])
def test_dense_reads_nested_tensors_with_one_shape(lib, trip, other):
    parts = [lib.array(grid(*shape)) for shape in [(2, 3)] * 4 + [other] * 2]
    td = lib.make({"x": nested.nested_tensor(parts)}, [6])
    lib.check(trip(td[:4], dense=True, device=lib.device)["x"], [grid(2, 3)] * 4)
    inner = lib.make({"in": td[:4].reshape(2, 2)}, [2])
    lib.check(trip(inner, dense=True, device=lib.device)["in", "x"], [[grid(2, 3)] * 2] * 2)
    assert type(trip(td, dense=True, device=lib.device)["x"]) is type(td["x"])
    with pytest.raises(RuntimeError, match=r"'x'.*\[2, 3\] in row 0 and .* in row 4"):
        trip(td, dense=["x"])


def test_copy():
    values = np.arange(3)
    table = pa.table({"x": pa.Array.from_buffers(pa.int64(), 3, [None, pa.py_buffer(values)])})
    assert np.shares_memory(from_arrow(table)["x"], values)
    assert not np.shares_memory(from_arrow(table, copy=True)["x"], values)
    frozen = pa.Array.from_buffers(pa.int64(), 3, [None, pa.py_buffer(values.tobytes())])
    assert from_arrow({"x": frozen})["x"].flags.writeable
    assert not from_arrow({"x": frozen}, copy=False)["x"].flags.writeable


def test_metadata_that_no_longer_fits_or_is_newer():
    table = to_arrow(TensorDict(x=grid(2, 3), batch_size=[2, 3], names=["a", "b"]))
    part = from_arrow(table.slice(2))
    assert (part.batch_size, part.names, part["x"].tolist()) == ((4,), [None], [2, 3, 4, 5])
    with pytest.raises(ValueError, match="version 2"):
        from_arrow(table.replace_schema_metadata({"tensordict": json.dumps({"version": 2})}))
    with pytest.raises(ValueError, match="damaged"):
        from_arrow(table.replace_schema_metadata({"tensordict": "{"}))
    with pytest.raises(ValueError, match="Two columns need the key 'x'"):
        from_arrow(table.append_column("x", table["x"]))


def test_parquet_options_and_damage(tmp_path):
    path = tmp_path / "table.parquet"
    td = TensorDict(x=grid(2, 3), y={"z": grid(2, 3)}, batch_size=[2, 3])
    td.to_parquet(path, compression="gzip", row_group_size=2)
    assert pq.read_metadata(path).num_row_groups == 3
    assert snapshot(from_parquet(path, columns=["y"])) == snapshot(td.select("y"))
    assert from_parquet(path, filters=[("x", ">", 3)])["x"].tolist() == [4, 5]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"table\.parquet as Parquet"):
        from_parquet(path)


def test_pandas_columns_keep_their_values():
    times = pd.to_datetime(["2020-01-02", None], utc=True)
    frame = pd.DataFrame(
        {
            "label": pd.Categorical(["b", "a"]),
            "level": pd.Categorical([10, 5]),
            "time": times,
            "small": pd.array([1, 2], "Int8"),
            "mixed": ["a", 1],
            "images": [np.ones((2, 2), "uint8")] * 2,
            "ids": pd.array([[1], [2, 3]], pd.ArrowDtype(pa.list_(pa.int16()))),
            7: [1.5, 2.5],
        }
    )
    read = from_pandas(frame)
    assert (read["label"], read["mixed"], read["time"]) == (["b", "a"], ["a", 1], [times[0], None])
    assert (read["level"].tolist(), read["7"].tolist()) == ([10, 5], [1.5, 2.5])
    assert (read["small"].dtype, read["images"].dtype, read["ids"].dtype) == ("i1", "u1", "i2")
    pd.testing.assert_series_equal(read.to_pandas()["time"], frame["time"])


def test_pandas_index_and_column_names():
    frame = pd.DataFrame({"x": [1, 2]}, index=["a", "b"])
    assert from_pandas(frame)["index"] == ["a", "b"]
    assert "index" not in from_pandas(frame, index=False)
    numbered = frame.set_axis([5, 3])
    assert "index" not in from_pandas(numbered)
    assert from_pandas(numbered, index=True)["index"].tolist() == [5, 3]
    assert from_pandas(numbered.rename_axis("id"))["id"].tolist() == [5, 3]
    assert list(from_pandas(frame.set_index("x", drop=False)).keys()) == ["x"]
    assert list(from_pandas(frame.set_index("x", append=True)).keys()) == ["level_0", "x"]
    with pytest.raises(ValueError, match="index=False"):
        from_pandas(frame.rename_axis("x"))
    with pytest.raises(ValueError, match="Two columns need the key '1'"):
        from_pandas(pd.DataFrame([[1, 2]], columns=[1, "1"]))
    levels = pd.MultiIndex.from_tuples([("a", "x"), ("b", "")])
    assert list(from_pandas(pd.DataFrame([[1, 2]], columns=levels)).keys(True, True)) == [
        ("a", "x"),
        "b",
    ]
    with pytest.raises(ValueError, match="separator"):
        TensorDict(a={"b": np.ones(1)}, batch_size=[1]).to_pandas()
