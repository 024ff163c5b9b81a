"""Reading and writing Arrow, Parquet, pandas, CSV and JSON.

Each format converts to and from a *table*: a container of NumPy data with exactly one batch
dimension, the rows. `_ops/tabulate.py` handles backends, other batch sizes and dtypes for all the
formats.
"""

from tensordict._io.tables.arrow_dense import Dense
from tensordict._io.tables.arrow_read import batch_of, from_arrow, read_parquet
from tensordict._io.tables.arrow_sources import as_arrow
from tensordict._io.tables.arrow_write import to_arrow, write_parquet
from tensordict._io.tables.csv_read import read_csv
from tensordict._io.tables.csv_write import write_csv
from tensordict._io.tables.frames import from_frame, to_frame
from tensordict._io.tables.json_file import read_json, write_json
from tensordict._io.tables.nulls import Nulls
from tensordict._io.tables.table import assembled, joined, leaves, split, table_of

__all__ = [
    "Dense",
    "Nulls",
    "as_arrow",
    "assembled",
    "batch_of",
    "from_arrow",
    "from_frame",
    "joined",
    "leaves",
    "read_csv",
    "read_json",
    "read_parquet",
    "split",
    "table_of",
    "to_arrow",
    "to_frame",
    "write_csv",
    "write_json",
    "write_parquet",
]
