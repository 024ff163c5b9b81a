"""What holds for every table format."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import dtype_name, host, snapshot

import tensordict
from tensordict import (
    TensorClass,
    TensorDict,
    UnbatchedTensor,
    from_arrow,
    lazy_stack,
    nested,
    set_default_backend,
    to_arrow,
)

FILES = ["csv", "json", "parquet"]
TEXTS = ["007", "NA", "", None, "=1+1", "12", "'12", "'tis", " a ", 'a,"b"\r\n;c', "é\u2028", "NaN"]


@pytest.fixture(params=[*FILES, "jsonl", "pandas"])
def trip(request, tmp_path):
    """Write a container in one format, and read it with some options."""
    form, path = request.param.replace("jsonl", "json"), tmp_path / "table"
    own = {"separator": ".", **({"lines": True} if request.param == "jsonl" else {})}

    def run(td, cls=TensorDict, **options):
        if form == "pandas":
            return cls.from_pandas(td.to_pandas(**own), **own, **options)
        getattr(td, f"to_{form}")(path, **own)
        return getattr(cls, f"from_{form}")(path, **own, **options)

    return run


def test_every_kind_of_entry_reads_back(lib, trip):
    parts = [np.ones((n, 2), "float32") / 4 for n in (2, 0, 1)]
    td = lib.make(
        {
            "id": [1, -2, 3],
            "done": [True, False, True],
            "obs": {"x": [[0.1, 2.0], [3.0, 4.0], [5.0, 6.0]], "tag": ["a", "b", "c"]},
            "steps": nested.nested_tensor([lib.array(part) for part in parts]),
            "split": "train",
        },
        [3],
    )
    read = trip(td, device=lib.device)
    assert tuple(read.batch_size) == (3,)
    assert list(read.keys(True, True)) == list(td.keys(True, True))
    lib.check(read["id"], [1, -2, 3])
    assert dtype_name(read["id"]).startswith("int")
    lib.check(read["done"], [True, False, True], "bool")
    assert host(read["obs", "x"]).tolist() == host(td["obs", "x"]).tolist()
    assert read[1]["obs", "tag"] == "b"
    assert read.get("split").tolist() == ["train"] * 3
    for row, part in enumerate(parts):
        lib.check(read[row]["steps"], part)


def test_text_stays_as_it_was(trip):
    td = TensorDict(text=TEXTS, digits=[str(n) for n in range(len(TEXTS))], batch_size=len(TEXTS))
    assert snapshot(trip(td)) == snapshot(td)


def test_numbers_keep_every_digit(trip):
    columns = {
        "float": np.array([0.1 + 0.2, 5e-324, -0.0, 1e22, np.nan, np.inf, -np.inf]),
        "whole": np.arange(7.0),
        "nan": np.full(7, np.nan),
        "int": np.array([2**53 + 1, -(2**63), 2**63 - 1, 0, 1, 2, 3]),
        "uint": np.array([2**64 - 1, 0, 1, 2, 3, 4, 5], "uint64"),
        "rows": np.array([[np.nan, np.inf]] * 7),
    }
    td = TensorDict(columns, [7], backend="numpy")
    td.set_non_tensor("huge", None)
    td[0] = {"huge": tensordict.NonTensorData(2**70)}
    read = trip(td, backend="numpy")
    for key, expected in columns.items():
        np.testing.assert_array_equal(read[key], expected, strict=True)
    assert np.signbit(read["float"][2])
    assert read["huge"] == [2**70] + [None] * 6


def test_an_integer_that_the_backend_lacks_is_refused(lib, trip):
    td = TensorDict(id=np.array([2**40 + 1]), batch_size=[1], backend="numpy")
    if dtype_name(lib.array([1], "int64")) == "int64":
        assert host(trip(td)["id"]).tolist() == [2**40 + 1]
    else:
        with pytest.raises(OverflowError, match="'id'"):
            trip(td)
    lib.check(trip(td, dtype="float32", device=lib.device)["id"], [2**40], "float32")


def test_no_rows(lib, trip):
    read = trip(lib.make({"x": lib.zeros(0)}, [0]))
    assert tuple(read.batch_size) == (0,)


def test_backend_is_pinned_only_when_given(lib, trip):
    td = lib.make({"x": [1, 2]}, [2])
    assert trip(td).backend == lib.name
    with set_default_backend("numpy"):
        assert trip(td).backend == "numpy"
        pinned = trip(td, backend=lib.name)
        assert pinned.set("y", np.ones(2, "float32")).backend == lib.name
    assert trip(td, backend="numpy").set("y", td["x"]).backend == "numpy"


def test_the_result_can_be_written_and_is_a_copy(lib, trip):
    td = lib.make({"x": [1, 2], "y": [[1], [2]]}, [2])
    read = trip(td, device=lib.device)
    read[0] = {"x": 9, "y": [9]}
    lib.check(read["y"], [[9], [2]])
    lib.check(td["x"], [1, 2])
    lib.check(td["y"], [[1], [2]])


def test_a_cast_that_would_change_a_value_is_refused(lib, trip):
    with pytest.raises(OverflowError, match=r"'x'.*1\.5"):
        trip(lib.make({"x": [1.5]}, [1]), dtype="int32")


def test_batch_size_options(lib, trip):
    td = lib.make({"x": [[1, 2], [3, 4], [5, 6]]}, [3])
    assert tuple(trip(td, auto_batch_size=True).batch_size) == (3, 2)
    assert tuple(trip(td, batch_dims=1).batch_size) == (3,)
    assert tuple(trip(td, batch_size=[]).batch_size) == ()
    with pytest.raises(RuntimeError, match="'x'"):
        trip(td, batch_size=[2])
    with pytest.raises(ValueError, match="not both"):
        trip(td, batch_size=[3], auto_batch_size=True)


def test_without_a_batch_size_the_first_dimension_is_the_rows(lib, trip):
    td = lib.make({"x": [1, 2], "tag": "a"})
    read = trip(td, device=lib.device)
    lib.check(read["x"], [1, 2])
    assert read.get("tag").tolist() == ["a", "a"]
    assert tuple(td.batch_size) == ()
    assert host(trip(lib.make({"x": 5}))["x"]).ravel().tolist() == [5]


def test_records_subclasses_and_lazy_stacks(lib, trip):
    class Point(TensorClass):
        x: object
        tag: str

    class Mine(TensorDict):
        pass

    rows = [Point(x=lib.array(n), tag=f"t{n}", batch_size=[]) for n in (1, 2)]
    read = trip(lazy_stack(rows), Point, device=lib.device)
    assert type(read) is Point
    lib.check(read.x, [1, 2])
    assert read[1].tag == "t2"
    assert type(trip(read.lock_(), Mine)) is Mine


def test_keys_that_clash_when_joined_or_split(trip):
    td = TensorDict({"a.b": np.ones(1), ("a", "b"): np.ones(1)}, [1])
    with pytest.raises(ValueError, match=r"'a\.b'.*another separator"):
        trip(td)
    with pytest.raises(ValueError, match="Two columns need the key 'a'"):
        trip(TensorDict({"a.b": np.ones(1), "a": np.ones(1)}, [1]))


def test_an_unbatched_entry_is_refused(trip):
    with pytest.raises(ValueError, match="'table' is unbatched"):
        trip(TensorDict(table=UnbatchedTensor(np.ones(2)), batch_size=[2]))


@pytest.mark.parametrize("form", ["csv", "json"])
def test_flat_formats_refuse_several_batch_dimensions(form):
    with pytest.raises(ValueError, match=r"\[2, 3\].*reshape"):
        getattr(TensorDict(x=np.ones((2, 3)), batch_size=[2, 3]), f"to_{form}")(io.StringIO())


@pytest.mark.parametrize("form", FILES)
def test_a_failed_write_keeps_the_old_file(form, tmp_path):
    path = tmp_path / "table"
    path.write_text("old")
    with pytest.raises(ValueError, match="'bad'"):
        getattr(TensorDict(bad=[object()], batch_size=[1]), f"to_{form}")(path)
    with pytest.raises(UnicodeEncodeError):
        TensorDict(text=["a", "é"], batch_size=[2]).to_csv(path, encoding="ascii")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("table", "old")]


@pytest.mark.parametrize("form", FILES)
def test_file_objects_and_compression(form, tmp_path):
    td = TensorDict(text=["é"], batch_size=[1])
    write, read = getattr(td, f"to_{form}"), getattr(tensordict, f"from_{form}")
    for file in [io.BytesIO()] if form == "parquet" else [io.BytesIO(), io.StringIO()]:
        write(file)
        file.seek(0)
        assert read(file)["text"] == ["é"]
    for suffix in ("gz", "bz2", "xz"):
        path = tmp_path / f"table.{suffix}"
        write(path)
        assert read(path)["text"] == getattr(pd, f"read_{form}")(path)["text"].tolist() == ["é"]
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "absent")


GAPS = {"int": [1, None], "big": [2**53 + 1, None], "bool": [True, None], "text": ["a", None]}


@pytest.fixture(params=["arrow", "pandas", "json", "csv"])
def gaps(request):
    return {
        "arrow": lambda **options: from_arrow(pa.table(GAPS), **{"nulls": "keep", **options}),
        "pandas": lambda **options: tensordict.from_pandas(
            pd.DataFrame({key: pd.array(values) for key, values in GAPS.items()}), **options
        ),
        "json": lambda **options: tensordict.from_json(
            io.StringIO(json.dumps([{key: v[0] for key, v in GAPS.items()}, {}])), **options
        ),
        "csv": lambda **options: tensordict.from_csv(
            io.StringIO(f'int,big,bool,text\n1,{2**53 + 1},true,a\n"",,,\n'), **options
        ),
    }[request.param]


def test_missing_values_stay_missing(lib, gaps):
    read = gaps(device=lib.device)
    lib.check(read["int"], [1, np.nan])
    for key in ("big", "bool", "text"):
        assert read[key] == GAPS[key]


def test_missing_values_are_refused_filled_or_masked(gaps):
    with pytest.raises(ValueError, match=r"'int'.*row 1.*nulls='fill'"):
        gaps(nulls="raise")
    filled = gaps(nulls="fill", backend="numpy")
    assert {key: list(filled[key]) for key in filled.keys()} == {  # noqa: SIM118
        "int": [1, 0],
        "big": [2**53 + 1, 0],
        "bool": [True, False],
        "text": ["a", None],
    }
    masks = gaps(nulls="mask", mask_key="valid", dtype="float64", backend="numpy")["valid"]
    for key in GAPS:
        np.testing.assert_array_equal(masks[key], np.array([True, False]), strict=True)
    with pytest.raises(ValueError, match="Pass another key as mask_key"):
        gaps(nulls="mask", mask_key="int")
    with pytest.raises(ValueError, match="needs nulls='mask'"):
        gaps(mask_key="valid")


def test_a_missing_library_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.setitem(sys.modules, "pandas", None)
    td = TensorDict(x=np.ones(2), batch_size=[2])
    for call in (td.to_pandas, lambda: to_arrow(td), lambda: td.from_parquet("x")):
        with pytest.raises(ImportError, match=r"pip install 'tensordict-xp\[tables\]'"):
            call()


def test_text_formats_import_no_library(tmp_path):
    program = """
import sys, tensordict
td = tensordict.TensorDict(x=[1, 2], batch_size=[2])
td.to_csv("a"), td.to_json("b")
print(tensordict.from_csv("a").backend, tensordict.from_json("b").backend)
print({"torch", "jax", "pandas", "pyarrow"} & set(sys.modules))
"""
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert run.stdout.split() == [b"numpy", b"numpy", b"set()"], run.stderr


def test_json_lines_have_one_row_each(lib, tmp_path):
    lib.make({"x": [1, 2], "tag": ["a", "b"]}, [2]).to_json(tmp_path / "rows", lines=True)
    rows = [json.loads(line) for line in (tmp_path / "rows").read_text().splitlines()]
    assert rows == [{"x": 1, "tag": "a"}, {"x": 2, "tag": "b"}]
