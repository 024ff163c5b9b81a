"""Arrow, Parquet, pandas, CSV and JSON."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from tensordict import _io
from tensordict._core.node import Node
from tensordict._ops.tables import check_options, check_records, of_arrow
from tensordict._ops.tabulate import SHARED, Read, as_table, loaded, parted
from tensordict._typing import NestedKey


class TableMethods(Node):
    """The methods that read and write tables."""

    # Section: Tables.

    @classmethod
    def from_pandas(cls, dataframe: Any, *, index: bool | None = None, **options: Any) -> Self:
        """Copy a data frame, with an entry for each column.

        Args:
            dataframe: The data frame.
            index: Make entries of the index. By default yes, unless it is unnamed integers.
            **options: The following, which every loader of tables takes.

        Keyword Args:
            backend: The backend of the result. By default, the one that numbers take.
            device: The device of the result.
            dtype: Cast every array to this dtype.
            separator: Split the names of columns at this string, into nested keys.
            nulls: What becomes of missing values. "keep" gives NaN, or None in a non-tensor
                entry where floats would change the other values. "raise" refuses them. "fill"
                gives NaN, 0, False, an empty list or None. "mask" fills, and adds entries that
                are True where there was a value.
            mask_key: Where those entries go. By default "_mask".
            batch_size: The batch size, instead of the number of rows.
            auto_batch_size: Take the longest batch size that the entries allow.
            batch_dims: The same, up to this many dimensions.
        """
        check_options(options, SHARED)

        def read(nulls: _io.tables.Nulls) -> Read:
            return _io.tables.from_frame(dataframe, index, nulls), None, None

        return loaded(cls, read, **options)  # type: ignore[no-any-return]

    def to_pandas(self, *, separator: str | None = None) -> Any:
        """Copy the entries into a data frame. Those with feature dimensions give cells of arrays.

        Args:
            separator: Join nested keys with this string. Nested containers need it.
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
        """Read a Parquet file, or only some of its `columns`. See `tensordict.from_arrow`.

        `dense=True`, or a list of columns, reads lists that have one length as arrays. The other
        options are those of `from_pandas`, and of `pyarrow.parquet.read_table`.
        """
        shared, own = parted(options)
        lists = _io.tables.Dense(dense)

        def read(nulls: _io.tables.Nulls) -> Read:
            return of_arrow(_io.tables.read_parquet(path, columns, own), nulls, None, lists)

        return loaded(cls, read, **shared)  # type: ignore[no-any-return]

    def to_parquet(self, path: Any, *, separator: str | None = None, **options: Any) -> None:
        """Write a Parquet file, atomically. See `tensordict.to_arrow`.

        Args:
            path: A path or a binary file.
            separator: Join nested keys with this string, instead of making struct columns.
            **options: Those of `pyarrow.parquet.write_table`.
        """
        table, shape, names = as_table(self, any_batch=True)
        columns = table._data if separator is None else _io.tables.joined(table, separator)
        _io.tables.write_parquet(_io.tables.to_arrow(columns, shape, names), path, options)

    @classmethod
    def from_csv(cls, path: Any, **options: Any) -> Self:
        """Read a CSV file. A column is numbers only if all its cells are, so "007" stays text.

        Columns that repeat a name are numbered as in pandas: "a", "a.1", "a.2".

        Args:
            path: A path or a file. The suffixes .gz, .bz2 and .xz are decompressed.
            **options: Those of `from_pandas`, and the following.

        Keyword Args:
            sep: The character between cells, also called `delimiter`. By default a comma,
                semicolon, tab or bar, as the file shows.
            decimal: "." or ",". By default as the file shows.
            thousands: The character that groups digits.
            encoding: By default UTF-8, or what a byte-order mark says.
            skiprows: The number of lines above the header.
            nrows: Read at most this many rows.
            header: The row of the header, or None if there is none.
            names: The names of the columns. With `header=0` they replace the file's.
            usecols: The names or positions of the columns to read.
            text: The names of columns to keep as text.
            na_values: Further cells that stand for a missing value.
            skip_blank_lines: False reads a blank row as missing values.
        """
        shared, own = parted(options)
        known = [*(_io.tables.read_csv.__kwdefaults__ or ()), *SHARED]
        check_options(own, known, "from_pandas(pandas.read_csv(...))")
        return loaded(cls, lambda n: (_io.tables.read_csv(path, n, **own), None, None), **shared)  # type: ignore[no-any-return]

    def to_csv(self, path: Any, *, separator: str | None = None, **options: Any) -> None:
        """Write a CSV file, atomically. A row with feature dimensions is one cell, "[1, 2]".

        Args:
            path: A path or a file. The suffixes .gz, .bz2 and .xz compress.
            separator: Join nested keys with this string. Nested containers need it.
            **options: The following.

        Keyword Args:
            escape: By default, text that would be taken for a formula or a number gets a leading
                apostrophe, which `from_csv` removes. False writes it as it is.
            sep: The character between cells.
            decimal: "." or ",".
            encoding: By default UTF-8. Excel recognises "utf-8-sig".
            header: False leaves out the names.
            index: True adds a first column of row numbers.
            float_format: A format such as "%.3f", instead of the exact value.
            na_rep: The cell for None and NaN, instead of "" and "nan".
            lineterminator: What ends a row.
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
        """Read an array of JSON records, in which an absent key is a missing value.

        Args:
            path: A path or a file. The suffixes .gz, .bz2 and .xz are decompressed.
            lines: Read JSON Lines, with one record a line.
            encoding: By default UTF-8, or what a byte-order mark says.
            nrows: Read at most this many records.
            orient: Only "records".
            **options: Those of `from_pandas`.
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
        """Write an array of JSON records, atomically. NaN is written null, and infinity 1e999.

        Args:
            path: A path or a file. The suffixes .gz, .bz2 and .xz compress.
            separator: Join nested keys with this string, instead of nesting objects.
            lines: Write JSON Lines, with one record a line.
            indent: Spread the array over lines, indented by this many spaces.
            force_ascii: Escape every other character.
            orient: Only "records".
        """
        check_records(orient)
        table = as_table(self)[0]
        if separator is not None:
            table = _io.tables.table_of(_io.tables.joined(table, separator), table._shape[0])
        _io.tables.write_json(table, path, lines, indent, force_ascii)
