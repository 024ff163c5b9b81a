"""What `from_arrow` takes besides a table."""

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import grid

from tensordict import TensorDict, from_arrow, set_default_backend, to_arrow

COLUMNS = {"n": [0, 1, 2, 3], "ids": [[1], [], [2, 3], [4]], "text": list("abcd")}
TABLE = pa.table(COLUMNS)
STRUCTS = pa.array(TABLE.to_pylist())


@pytest.fixture(autouse=True)
def _numpy():
    with set_default_backend("numpy"):
        yield


class Stream:
    def __init__(self, source):
        self.source = source

    def __arrow_c_stream__(self, requested_schema=None):
        return self.source.__arrow_c_stream__(requested_schema)


class Array:
    def __init__(self, source):
        self.source = source

    def __arrow_c_array__(self, requested_schema=None):
        return self.source.__arrow_c_array__(requested_schema)


def as_lists(td):
    return {key: td.get(key).tolist() for key in td.keys()}  # noqa: SIM118


SOURCES = {
    "stream": lambda: Stream(TABLE),
    "array": lambda: Array(STRUCTS),
    "reader": lambda: TABLE.to_reader(3),
    "stream that reads once": lambda: Stream(TABLE.to_reader(1)),
    "structs": lambda: STRUCTS,
    "sliced chunks": lambda: pa.chunked_array([STRUCTS[:1], STRUCTS[1:]]),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars structs": lambda: pl.DataFrame(COLUMNS).to_struct(),
    "pandas": lambda: pd.DataFrame(COLUMNS),
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_anything_with_an_arrow_protocol_is_read(make):
    assert as_lists(from_arrow(make())) == COLUMNS


def test_a_stream_keeps_the_batch_size():
    td = TensorDict(x=grid(2, 3), batch_size=[2, 3], names=["a", "b"])
    back = from_arrow(Stream(to_arrow(td)))
    assert (back.batch_size, back.names) == ((2, 3), ["a", "b"])


def test_a_null_struct_is_a_row_of_missing_values():
    structs = pa.chunked_array([[{"n": 1}, None]])
    assert from_arrow(structs, nulls="mask")["_mask", "n"].tolist() == [True, False]
    with pytest.raises(ValueError, match="'n'"):
        from_arrow(structs)
    with pytest.raises(ValueError, match="chunked_array"):
        from_arrow(Stream(structs))


def test_one_column_needs_a_name():
    for column in (pl.Series("n", [1, 2]), pd.Series([1, 2], name="n")):
        assert as_lists(from_arrow(column)) == {"n": [1, 2]}
    for column in (pl.Series([1]), pa.array([1]), Stream(pa.chunked_array([[1]]))):
        with pytest.raises(ValueError, match=r"from_arrow\(\{'name': column\}\)"):
            from_arrow(column)


def test_what_is_no_table_is_refused():
    with pytest.raises(TypeError, match=r"__arrow_c_stream__.*got LazyFrame"):
        from_arrow(pl.LazyFrame(COLUMNS))


VIEWS = {
    "plain": lambda data: data,
    "shuffled": lambda data: data.shuffle(seed=1),
    "repeated rows": lambda data: data.select([3, 0, 3]),
    "a range": lambda data: data.select(range(1, 3)),
    "filtered": lambda data: data.filter(lambda row: row["n"] % 2),
    "no rows": lambda data: data.filter(lambda row: False),
    "chained": lambda data: data.shuffle(seed=2).select([0, 2]).remove_columns("text"),
    "joined": lambda data: datasets.concatenate_datasets([data.select([2, 1]), data]),
    "some columns": lambda data: data.select([2, 0]).with_format(columns=["ids"]),
    "all columns": lambda data: data.with_format(columns=["ids"], output_all_columns=True),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_dataset_gives_what_indexing_it_gives(view):
    data = view(datasets.Dataset.from_dict(COLUMNS))
    before = data.format
    td = from_arrow(data)
    assert (as_lists(td), td.batch_size, data.format) == (data[:], (len(data),), before)


def test_a_dataset_on_disk_takes_the_options_whatever_its_format(tmp_path):
    features = datasets.Features(image=datasets.Array2D((2, 2), "int32"), n=datasets.Value("int8"))
    data = datasets.Dataset.from_dict({"image": grid(3, 2, 2), "n": [0, 1, 2]}, features)
    data.save_to_disk(tmp_path)
    data = datasets.load_from_disk(tmp_path).select([2, 0]).with_format("pandas")
    td = from_arrow(data, dense=True)
    np.testing.assert_array_equal(td["image"], grid(3, 2, 2)[[2, 0]], strict=True)
    td["n"] += 1
    assert (td["n"].tolist(), data.with_format(None)[:]["n"]) == ([3, 1], [2, 0])


def test_a_transform_is_not_dropped_in_silence():
    data = datasets.Dataset.from_dict(COLUMNS).with_transform(lambda rows: {"n": rows["text"]})
    with pytest.raises(ValueError, match=r"transform.*with_format\(None\)"):
        from_arrow(data)
    assert as_lists(from_arrow(data.with_format(None))) == COLUMNS


def test_splits_and_iterable_datasets_are_told_what_to_pass():
    data = datasets.Dataset.from_dict(COLUMNS)
    stream = data.to_iterable_dataset()
    for splits in (datasets.DatasetDict(dev=data), datasets.IterableDatasetDict(dev=stream)):
        with pytest.raises(TypeError, match=r"from_arrow\(splits\['dev'\]\)"):
            from_arrow(splits)
    with pytest.raises(TypeError, match=r"with_format\('arrow'\).iter"):
        from_arrow(stream)
    tables = stream.with_format("arrow").iter(batch_size=3)
    assert [from_arrow(table)["n"].tolist() for table in tables] == [[0, 1, 2], [3]]
