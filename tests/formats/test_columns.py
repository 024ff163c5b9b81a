"""Columns and tables of pandas, polars, Arrow, xarray and awkward as values."""

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
import zarr

from tensordict import TensorDict, from_any

WITH_LISTS = [pd.Series, pl.Series, pa.array, lambda items: pa.chunked_array([items]), ak.Array]
TABLES = [pd.DataFrame, pl.DataFrame, pa.table, ak.Array]


@pytest.mark.parametrize("column", [*WITH_LISTS, xr.DataArray, pd.Index])
def test_numbers_and_strings(lib, column):
    td = lib.make({"y": column([7, 8, 9]), "tag": column(["a", "b", "c"])}, [3])
    td[2] = {"y": 0}
    lib.check(td[[1, 2]]["y"], [8, 0])
    assert td[[1, 0]]["tag"] == ["b", "a"]


@pytest.mark.parametrize("column", WITH_LISTS)
def test_lists_of_numbers_and_of_structs(lib, column):
    td = lib.make({"ids": column([[1], [2, 3], []])}, [3])
    assert (td[[1, 2]]["ids"].tolist(), td.backend) == ([[2, 3], []], lib.name)
    structs = TensorDict(s=column([{"a": 1}, {"a": 2}]), batch_size=[2])
    assert structs[1]["s"]["a"] == 2


@pytest.mark.parametrize("column", WITH_LISTS[1:])
def test_a_missing_value_rounds_no_integer(column):
    items = [2**60 + 1, None, 3]
    assert TensorDict(y=column(items), batch_size=[3])["y"] == items


def test_a_time_zone_is_kept():
    times = pd.Series(pd.date_range("2020", periods=2, tz="CET"))
    assert TensorDict(t=times, batch_size=[2])[1]["t"] == times[1]


@pytest.mark.parametrize("table", TABLES)
def test_a_table_is_a_container(table):
    columns = {"x": [1, 2], "tag": ["a", "b"]}
    for td in (from_any(table(columns)), TensorDict(n=table(columns), batch_size=[2])["n"]):
        assert td[[1, 0]].to_dict(convert_tensors=True) == {"x": [2, 1], "tag": ["b", "a"]}


def test_row_labels_are_kept():
    assert from_any(pd.DataFrame({"x": [1, 2]}, index=["p", "q"]))["index"] == ["p", "q"]


def test_columns_give_the_batch_size():
    assert TensorDict.from_dict({"y": pl.Series([1, 2])}, auto_batch_size=True).batch_size == (2,)


def test_an_hdf5_group_is_a_container(tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["g/x"], file["g/rate"] = np.arange(3), 0.5
        td = from_any(file["g"])
    assert td.to_dict(convert_tensors=True) == {"rate": 0.5, "x": [0, 1, 2]}


@pytest.mark.parametrize("value", [scipy.sparse.csr_array(np.eye(3)), pd.Series([1, 2])])
def test_what_cannot_be_rows_gives_a_warning(value):
    with pytest.warns(UserWarning, match="from_any.*NonTensorData"):
        assert TensorDict(y=value, batch_size=[3])[0]["y"] is value


def test_a_write_does_not_reach_the_column():
    frame = pd.DataFrame({"a": [1, 2]}, index=[10, 20])
    TensorDict(id=frame.index, batch_size=[2], backend="numpy")[0] = {"id": 99}
    assert frame.index.to_numpy().tolist() == [10, 20]


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical([2**60 + 1, None]),
        pd.Series([2**60 + 1, None], dtype="Int64"),
        pd.Series([2**60 + 1, None], dtype="int64[pyarrow]"),
    ],
)
def test_a_missing_integer_of_pandas_is_none(column):
    assert TensorDict(y=column, batch_size=[2])["y"] == [2**60 + 1, None]


def test_integers_that_numpy_lacks_are_python_integers():
    column = pl.Series([2**100, 1], dtype=pl.Int128)
    assert TensorDict(y=column, batch_size=[2])["y"] == [2**100, 1]


def test_lists_of_integers_and_of_floats_round_no_integer():
    with pytest.raises(OverflowError, match="'y'"):
        TensorDict(y=pd.Series([[2**60 + 1], [1.5]]), batch_size=[2])


def test_columns_of_several_dimensions():
    values = np.arange(12).reshape(3, 2, 2)
    for column in (pa.FixedShapeTensorArray.from_numpy_ndarray(values), zarr.array(values)):
        assert TensorDict(y=column, batch_size=[3, 2])[2]["y"].tolist() == values[2].tolist()


def test_names_of_columns_and_of_row_labels():
    frame = pd.DataFrame([[1, 2]], columns=pd.MultiIndex.from_tuples([("a", "b"), ("c", "")]))
    assert list(from_any(frame).keys(True, True)) == [("a", "b"), "c"]
    assert list(from_any(pd.DataFrame({"a": [1]}).set_index("a", drop=False)).keys()) == ["a"]


def test_strings_of_an_hdf5_dataset_are_text(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["any"], file["fixed"] = ["a", "é"], np.array([b"c", b"d"])
        td = TensorDict(dict(file), [2])
    assert (td["any"], td["fixed"]) == (["a", "é"], ["c", "d"])


def test_a_table_is_written_into_rows():
    td = TensorDict(y=np.zeros(3, int), batch_size=[3])
    td[1:] = pd.DataFrame({"y": [7, 8]})
    assert td["y"].tolist() == [0, 7, 8]


@pytest.mark.parametrize(
    "value",
    [pd.Series([1, 2]), pl.LazyFrame({"a": [1, 2]}), ((np.zeros((2, 3)), np.zeros((2, 3, 4))),)],
)
def test_what_does_not_fit_two_batch_dimensions_is_one_object(value):
    with pytest.warns(UserWarning, match="NonTensorData"):
        assert TensorDict(y=value, batch_size=[2, 3])[0]["y"] is value
