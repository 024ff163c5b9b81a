"""Converting the objects that `from_arrow` accepts to a `pyarrow.Table`."""

from typing import Any

from tensordict._io.tables.arrow_write import arrow

_AS_COLUMN = "Name the column, as in from_arrow({'name': column})."


def as_arrow(source: Any) -> Any:
    """Convert a table, a stream, a column or a Hugging Face data set to a `pyarrow.Table`."""
    pa = arrow()
    if isinstance(source, pa.Table):
        return source
    if isinstance(source, pa.RecordBatch):
        return pa.Table.from_batches([source])
    # Compare class names: `datasets` may be missing, or be one of the program's own modules.
    classes = {c.__name__ for c in type(source).__mro__ if c.__module__.startswith("datasets.")}
    if classes & {"DatasetDict", "IterableDatasetDict"}:
        raise TypeError(
            f"A {type(source).__name__} has a table for each of the splits {list(source)}. "
            f"Pass one of them, as in from_arrow(splits[{next(iter(source), 'train')!r}])."
        )
    if "IterableDataset" in classes:
        raise TypeError(
            "from_arrow does not accept an IterableDataset, which may not fit in memory. Call "
            "from_arrow on each table of dataset.with_format('arrow').iter(batch_size=1000)."
        )
    if "Dataset" in classes and hasattr(source, "with_format"):
        return _of_dataset(source)
    has_protocol = hasattr(source, "__arrow_c_stream__") or hasattr(source, "__arrow_c_array__")
    # Check the class, because a data frame with a column called "type" has that attribute too.
    if has_protocol and (hasattr(type(source), "type") or hasattr(type(source), "dtype")):
        return _of_column(source)
    try:
        return pa.table(source)
    except pa.ArrowInvalid as error:
        if "non-struct type" in str(error):
            raise ValueError(f"The Arrow data is one column, not a table. {_AS_COLUMN}") from error
        if "cannot be imported as RecordBatch" in str(error):
            # A stream can be read only once, so a second attempt here could lose rows.
            raise ValueError(
                "The Arrow data is a column of structs that is sliced or has null rows. "
                "Pass pyarrow.chunked_array(data)."
            ) from error
        raise
    except TypeError as error:
        if has_protocol or isinstance(source, dict) or hasattr(source, "to_records"):
            raise  # It is a table, and the error is about one of its columns.
        raise TypeError(
            "from_arrow accepts an Arrow table, a dict of columns, a datasets.Dataset or an object "
            f"with __arrow_c_stream__ or __arrow_c_array__, got {type(source).__name__}."
        ) from error


def _of_dataset(dataset: Any) -> Any:
    """Return the rows and columns that a user sees when indexing a `datasets.Dataset`."""
    shown = dataset.format
    if shown["type"] == "custom":
        raise ValueError(
            "The Dataset has a transform, which from_arrow cannot apply. Apply it with "
            "dataset.map(...), or pass dataset.with_format(None) to read the stored columns."
        )
    columns = None if shown["output_all_columns"] else shown["columns"]
    # `dataset.data` would be the table as it was before any shuffle, select or filter.
    return dataset.with_format("arrow", columns=columns)[:]


def _of_column(source: Any) -> Any:
    """Return a table with the fields of a struct column, or with one named column."""
    pa = arrow()
    column = pa.chunked_array(source)
    if pa.types.is_struct(column.type):
        # Unlike `pyarrow.table`, `flatten` supports slices and null rows.
        return pa.Table.from_arrays(column.flatten(), schema=pa.schema(list(column.type)))
    name = getattr(source, "name", None)
    if not isinstance(name, str) or not name:
        raise ValueError(f"Got one column of {column.type}, not a table. {_AS_COLUMN}")
    return pa.table({name: column})
