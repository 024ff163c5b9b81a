"""Arrow, Parquet, pandas, CSV and JSON."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from tensordict import _io
from tensordict._core.node import Node
from tensordict._ops.tables import check_options, check_records, of_arrow
from tensordict._ops.tabulate import SHARED, Read, as_table, loaded, parted
from tensordict._typing import NestedKey

if TYPE_CHECKING:
    from pandas import DataFrame
else:  # So that `typing.get_type_hints` can resolve the annotations.
    DataFrame = Any


class TableMethods(Node):
    """The methods that read and write tables."""

    # Section: Tables.

    @classmethod
    def from_pandas(cls, dataframe: Any, *, index: bool | None = None, **options: Any) -> Self:
        """Copy a pandas `DataFrame` into a container, with one entry for each column.

        Numeric columns become arrays, and columns of strings become non-tensor entries. The batch
        size is the number of rows.

        Args:
            dataframe: The data frame.
            index: Whether to store the index of the frame as entries. By default it is stored,
                unless it consists of integers and has no name.
            **options: The keywords below. `from_csv`, `from_json`, `from_parquet` and `from_arrow`
                accept them too.

        Keyword Args:
            backend: The backend of the result. The default is the one from `set_default_backend`.
                If that is not set, it is torch if your program has imported torch, and otherwise
                NumPy.
            device: The device of the result.
            dtype: Cast every array to this dtype.
            separator: Split the column names at this string to make nested keys.
            nulls: How to handle missing values. "keep", the default, stores NaN. If a conversion to
                floats would change the column's other values, "keep" makes a non-tensor entry with
                None instead. "raise" raises an error. "fill" stores NaN, 0, False, an empty list or
                None, depending on the column's type. "mask" is like "fill", and also adds boolean
                entries that are True where a value was present.
            mask_key: The key under which `nulls="mask"` stores its entries. The default is "_mask".
            batch_size: The batch size of the result, instead of the number of rows.
            auto_batch_size: Use the longest shape that all the entries start with as the batch
                size.
            batch_dims: Like `auto_batch_size`, with at most this many batch dimensions.

        Example:
            >>> import pandas as pd
            >>> frame = pd.DataFrame({"age": [31, 45], "name": ["a", "b"]})
            >>> TensorDict.from_pandas(frame, backend="numpy")["age"]
            array([31, 45])
        """
        check_options(options, SHARED)

        def read(nulls: _io.tables.Nulls) -> Read:
            return _io.tables.from_frame(dataframe, index, nulls), None, None

        return loaded(cls, read, **options)  # type: ignore[no-any-return]

    def to_pandas(self, *, separator: str | None = None) -> DataFrame:
        """Copy the entries into a pandas `DataFrame`, with one column for each entry.

        The container can have at most one batch dimension. If an entry has more dimensions, each
        cell of its column holds an array.

        Args:
            separator: The string that joins nested keys into column names. It is required if the
                container has nested containers.
        """
        table = as_table(self)[0]
        return _io.tables.to_frame(_io.tables.joined(table, separator), table._shape[0])

    @classmethod
    def from_parquet(
        cls,
        path: Any,
        *,
        columns: list[str] | None = None,
        dense: bool | str | Iterable[NestedKey] = False,
        **options: Any,
    ) -> Self:
        """Read a Parquet file into a container, with one entry for each column.

        See `tensordict.from_arrow` for how each type of column is converted.

        Args:
            path: A path or a binary file.
            columns: The names of the columns to read. By default all are read.
            dense: By default a column of lists becomes a nested tensor. Pass True to get an
                ordinary array wherever all the lists of a column have the same length, or pass the
                names of the columns to read that way.
            **options: Those of `from_pandas`. Any others are passed to
                `pyarrow.parquet.read_table`.
        """
        shared, own = parted(options)
        lists = _io.tables.Dense(dense)

        def read(nulls: _io.tables.Nulls) -> Read:
            return of_arrow(_io.tables.read_parquet(path, columns, own), nulls, None, lists)

        return loaded(cls, read, **shared)  # type: ignore[no-any-return]

    def to_parquet(self, path: Any, *, separator: str | None = None, **options: Any) -> None:
        """Write the container to a Parquet file. An existing file is replaced atomically.

        The file keeps the dtypes, the batch size and the dimension names. See `tensordict.to_arrow`
        for how each kind of entry is converted.

        Args:
            path: A path or a binary file.
            separator: The string that joins nested keys into column names. By default a nested
                container becomes a struct column.
            **options: Arguments for `pyarrow.parquet.write_table`.
        """
        table, shape, names = as_table(self, any_batch=True)
        columns = table._data if separator is None else _io.tables.joined(table, separator)
        _io.tables.write_parquet(_io.tables.to_arrow(columns, shape, names), path, options)

    @classmethod
    def from_csv(cls, path: Any, **options: Any) -> Self:
        """Read a CSV file into a container, with one entry for each column.

        A column becomes an array only if all its cells are numbers. A cell such as "007" counts as
        text, so that its leading zeros are kept. Repeated column names are numbered as in pandas:
        "a", "a.1", "a.2".

        Args:
            path: A path or an open file. A path that ends in .gz, .bz2 or .xz is decompressed.
            **options: Those of `from_pandas`, and the keywords below.

        Keyword Args:
            sep: The character between cells. You can also pass it as `delimiter`. By default a
                comma, semicolon, tab or vertical bar is detected from the file.
            decimal: The decimal mark, "." or ",". By default it is detected from the file.
            thousands: The character that separates groups of digits.
            encoding: The text encoding. The default is UTF-8, unless a byte-order mark says
                otherwise.
            skiprows: The number of lines to skip before the header.
            nrows: The maximum number of rows to read.
            header: The number of the row that holds the column names, or None if there is no
                header.
            names: The column names. With `header=0`, they replace the names in the file.
            usecols: The names or positions of the columns to read.
            text: The names of columns to keep as text, even if they look like numbers.
            na_values: Additional cell contents to treat as missing values.
            skip_blank_lines: With False, a blank line is read as a row of missing values.

        Example:
            >>> import io
            >>> file = io.StringIO()
            >>> TensorDict(age=np.array([31, 45]), id=["007", "x"], batch_size=[2]).to_csv(file)
            >>> _ = file.seek(0)
            >>> TensorDict.from_csv(file, backend="numpy").to_dict()
            {'age': array([31, 45]), 'id': ['007', 'x']}
        """
        shared, own = parted(options)
        known = [*(_io.tables.read_csv.__kwdefaults__ or ()), *SHARED]
        check_options(own, known, "from_pandas(pandas.read_csv(...))")
        return loaded(cls, lambda n: (_io.tables.read_csv(path, n, **own), None, None), **shared)  # type: ignore[no-any-return]

    def to_csv(self, path: Any, *, separator: str | None = None, **options: Any) -> None:
        """Write the container to a CSV file. An existing file is replaced atomically.

        Each entry becomes one column. If an entry has several values in each row, they are written
        into one cell, such as "[1, 2]".

        Args:
            path: A path or an open file. A path that ends in .gz, .bz2 or .xz is compressed.
            separator: The string that joins nested keys into column names. It is required if the
                container has nested containers.
            **options: The keywords below.

        Keyword Args:
            escape: By default, text that looks like a spreadsheet formula or a number gets a
                leading apostrophe, which `from_csv` removes. Pass False to write text unchanged.
            sep: The character between cells.
            decimal: The decimal mark, "." or ",".
            encoding: The text encoding. The default is UTF-8. Use "utf-8-sig" for Excel.
            header: With False, do not write the column names.
            index: With True, add a first column of row numbers.
            float_format: A format such as "%.3f". By default floats are written exactly.
            na_rep: The text to write for None and NaN. The defaults are "" and "nan".
            lineterminator: The string that ends each row.
        """
        check_options(options, _io.tables.write_csv.__kwdefaults__ or (), "to_pandas().to_csv(...)")
        table = as_table(self)[0]
        _io.tables.write_csv(_io.tables.joined(table, separator), table._shape[0], path, **options)

    @classmethod
    def from_json(
        cls,
        path: Any,
        *,
        lines: bool = False,
        encoding: str | None = None,
        nrows: int | None = None,
        orient: str = "records",
        **options: Any,
    ) -> Self:
        """Read a JSON array of objects into a container, with one row for each object.

        A key that an object lacks counts as a missing value. Nested objects become nested
        containers.

        Args:
            path: A path or an open file. A path that ends in .gz, .bz2 or .xz is decompressed.
            lines: Read the JSON Lines format, which has one object on each line.
            encoding: The text encoding. The default is UTF-8, unless a byte-order mark says
                otherwise.
            nrows: The maximum number of objects to read.
            orient: Accepted for compatibility with pandas. Only "records" is supported.
            **options: Those of `from_pandas`.

        Example:
            >>> import io
            >>> file = io.StringIO('[{"x": 1, "tag": "a"}, {"x": 2, "tag": "b"}]')
            >>> TensorDict.from_json(file, backend="numpy").to_dict()
            {'x': array([1, 2]), 'tag': ['a', 'b']}
        """
        check_records(orient)
        check_options(options, SHARED, "from_pandas(pandas.read_json(...))")

        def read(nulls: _io.tables.Nulls) -> Read:
            return _io.tables.read_json(path, lines, encoding, nrows, nulls), None, None

        return loaded(cls, read, **options)  # type: ignore[no-any-return]

    def to_json(
        self,
        path: Any,
        *,
        separator: str | None = None,
        lines: bool = False,
        indent: int | None = None,
        force_ascii: bool = False,
        orient: str = "records",
    ) -> None:
        """Write the container as a JSON array, with one object for each row.

        An existing file is replaced atomically. JSON has no NaN or infinity, so NaN is written as
        `null` and infinity as `1e999`.

        Args:
            path: A path or an open file. A path that ends in .gz, .bz2 or .xz is compressed.
            separator: The string that joins nested keys into flat names. By default a nested
                container becomes a nested object.
            lines: Write the JSON Lines format, which has one object on each line.
            indent: Write the array on several lines, indented by this many spaces.
            force_ascii: Escape all non-ASCII characters.
            orient: Accepted for compatibility with pandas. Only "records" is supported.
        """
        check_records(orient)
        table = as_table(self)[0]
        if separator is not None:
            table = _io.tables.table_of(_io.tables.joined(table, separator), table._shape[0])
        _io.tables.write_json(table, path, lines, indent, force_ascii)
