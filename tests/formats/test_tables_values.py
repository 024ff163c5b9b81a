"""Unusual columns, and what tables refuse."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import grid

import tensordict
from tensordict import NonTensorData, NonTensorStack, TensorDict, from_arrow, nested, to_arrow


@pytest.fixture(autouse=True)
def _numpy():
    with tensordict.set_default_backend("numpy"):
        yield


def column(*values, **options):
    """Return the entry that a pandas column of these objects becomes."""
    frame = pd.DataFrame({"x": pd.Series(list(values), dtype=object)})
    return tensordict.from_pandas(frame, **options).get("x")


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ((np.int8(1), np.int8(2)), "int8"),
        ((np.float32(0.5), 2), "float64"),
        ((np.True_, False), "bool"),
        ((np.array([1, 2]), np.array([0.5, 1.5])), "float64"),
        ((np.array([1, 2]), [3, 4]), "int64"),
    ],
)
def test_numpy_values_in_a_column_of_objects(values, dtype):
    found = column(*values)
    assert (found.dtype, found.tolist()) == (dtype, [np.asarray(x).tolist() for x in values])


@pytest.mark.parametrize(
    "values",
    [
        (np.timedelta64(1, "s"), np.timedelta64(2, "s")),
        ({1: "a"}, {2: "b"}),
        (np.array(["a"]), np.array(["b"])),
        ([1], [[2]]),
    ],
)
def test_what_no_array_holds_stays_as_it_is(values):
    assert repr(column(*values).tolist()) == repr(list(values))


def test_a_missing_list_becomes_an_empty_one_that_is_masked():
    frame = pd.DataFrame({"x": [[1, 2], None, [3, 4]]})
    td = tensordict.from_pandas(frame, nulls="mask")
    assert [part.tolist() for part in td["x"].unbind()] == [[1, 2], [], [3, 4]]


def test_a_sparse_column_is_read_whole():
    frame = pd.DataFrame({"x": pd.arrays.SparseArray([0, 3, 0])})
    assert tensordict.from_pandas(frame)["x"].tolist() == [0, 3, 0]


def test_a_record_batch_with_fixed_lists_of_text():
    pairs = pa.array([["a", "b"], ["c", "d"]], pa.list_(pa.string(), 2))
    td = from_arrow(pa.record_batch({"pairs": pairs}))
    assert td.get("pairs").tolist() == [["a", "b"], ["c", "d"]]


def test_a_null_deep_in_a_column_is_found():
    table = pa.table({"x": [[{"a": "text"}], [{"a": None}]]})
    with pytest.raises(ValueError, match="'x'"):
        from_arrow(table)


def test_numpy_scalars_are_written_as_their_values():
    td = TensorDict(x=NonTensorStack(np.int64(1), np.int64(2)), batch_size=[2])
    assert to_arrow(td)["x"].to_pylist() == [1, 2]


@pytest.mark.parametrize(
    ("key", "change"),
    [("tags", {"inner": [3]}), ("inner", {"inner": [3]}), ("parts", {"dims": [-1, -1]})],
)
def test_a_column_that_contradicts_its_metadata_is_refused(key, change):
    td = TensorDict(batch_size=[2])
    td["tags"] = NonTensorStack.from_list([["a", "b"], ["c", "d"]])
    td["inner"] = TensorDict(x=grid(2, 2), batch_size=[2, 2])
    td["parts"] = nested.nested_tensor([grid(1, 2), grid(2, 1)])
    table = to_arrow(td.select(key))
    field, values = table.schema.field(key), table[key]
    if key == "parts":
        rows = values.to_pylist()
        first, second = rows[0]
        values = pa.array(
            [{first: row[first][1:], second: row[second]} for row in rows], field.type
        )
    ((name, note),) = field.metadata.items()
    field = field.with_metadata({name: json.dumps(json.loads(note) | change)})
    with pytest.raises(ValueError, match=f"'{key}' contradicts its"):
        from_arrow(table.set_column(0, field, values))


def deep(levels):
    return {"a": deep(levels - 1)} if levels else 1


def test_nesting_has_a_limit(tmp_path):
    (tmp_path / "deep.json").write_text(json.dumps([deep(150)]))
    with pytest.raises(ValueError, match="100 levels"):
        tensordict.from_json(tmp_path / "deep.json")
    with pytest.raises(ValueError, match="100 levels"):
        tensordict.from_pandas(pd.DataFrame({".".join("a" * 150): [1]}), separator=".")
    with pytest.raises(ValueError, match="100 levels"):
        TensorDict(x=NonTensorData(deep(150)), batch_size=[1]).to_json(tmp_path / "out.json")


@pytest.mark.parametrize(
    ("reader", "text", "options", "message"),
    [
        ("csv", "a\n1\n", {"sep": "::"}, "sep must be one character"),
        ("csv", "a\n1\n", {"skiprows": -1}, "skiprows must be a number of lines"),
        ("csv", "a\n1\n", {"text": {"a": str}}, "Expected a list"),
        ("csv", "a\n1\n", {"decimal": ",", "thousands": ","}, "decimal"),
        ("csv", "a\n1\n", {"nulls": "drop"}, "nulls must be one of"),
        ("csv", "a\n1\n", {"separator": ""}, "separator must be a string"),
        ("csv", "a;b\n1.5;0\n2,5;0\n", {"decimal": "."}, "Line 3.*one decimal mark"),
        ("json", " \n", {}, "is empty"),
        ("json", '[{"a": 1}] // a note', {}, "no comments"),
        ("json", "[]", {"orient": "split"}, "orient must be 'records'"),
    ],
)
def test_reading_is_refused(tmp_path, reader, text, options, message):
    (tmp_path / "table").write_text(text)
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(tensordict, f"from_{reader}")(tmp_path / "table", **options)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda td, path: td.to_csv(path, sep=",", decimal=","), "sep"),
        (lambda td, path: td.to_csv(path, header=["y"]), "header must be True or False"),
        (lambda td, path: td.empty().to_csv(path), "rows without columns"),
        (lambda td, path: td.to_json(path, lines=True, indent=2), "indent cannot be combined"),
    ],
)
def test_writing_is_refused_and_keeps_the_old_file(tmp_path, write, message):
    (tmp_path / "table").write_text("old")
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        write(TensorDict(x=grid(2), batch_size=[2]), tmp_path / "table")
    assert (tmp_path / "table").read_text() == "old"


def test_converters_name_what_they_take():
    with pytest.raises(TypeError, match="Expected a container, got dict"):
        to_arrow({"x": [1]})
    with pytest.raises(TypeError, match="Expected a pandas DataFrame, got dict"):
        tensordict.from_pandas({"x": [1]})
