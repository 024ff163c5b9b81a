"""Read a table from Arrow, polars and pandas, work on it as a container, and convert it back."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from tensordict import TensorDict, from_arrow, from_pandas, to_arrow

REVIEWS = {
    "text": ["Great value", None, "Broke in a day", "Fine"],
    "stars": [5, 4, 1, None],
    "tokens": [[11, 12], [], [13, 14, 15, 16], [17]],
    "embedding": [[0.1, 0.9], [0.3, 0.7], [0.8, 0.2], [0.5, 0.5]],
    "user": [
        {"country": "NZ", "age": 31},
        {"country": "FR", "age": 45},
        {"country": "NZ", "age": 27},
        {"country": "NZ", "age": 52},
    ],
}


def read_arrow(table: pa.Table | pl.DataFrame) -> TensorDict:
    """Copy an Arrow table or a polars frame into a container."""
    return from_arrow(table, nulls="mask", dense=["embedding"], copy=True, backend="numpy")


def read_pandas(frame: pd.DataFrame) -> TensorDict:
    """Copy a pandas frame into a container."""
    # pandas stores integers with gaps as floats, unless the dtype is the nullable "Int64".
    return from_pandas(frame.astype({"stars": "Int64"}), nulls="mask", backend="numpy")


def has_stars(reviews: TensorDict) -> np.ndarray:
    """Return which rows have stars. A column with no nulls has no mask."""
    return reviews.get(("_mask", "stars"), np.ones(len(reviews), bool))


def score(reviews: TensorDict) -> TensorDict:
    """Return the reviews from New Zealand that have stars, with two new entries."""
    is_local = np.array(reviews["user", "country"]) == "NZ"
    chosen = reviews[has_stars(reviews) & is_local].exclude("_mask")
    chosen["length"] = chosen["tokens"].lengths()
    chosen["score"] = chosen["embedding"] @ np.array([-1.0, 1.0])
    return chosen


def to_arrow_with_nulls(reviews: TensorDict) -> pa.Table:
    """Return a table in which the missing stars are nulls again, instead of zeros."""
    table = to_arrow(reviews.exclude("_mask"))
    stars = pa.array(reviews["stars"], mask=~has_stars(reviews))
    return table.set_column(table.column_names.index("stars"), "stars", stars)


def main() -> None:
    """Run the recipe."""
    sources = {
        "Arrow": read_arrow(pa.table(REVIEWS)),
        "polars": read_arrow(pl.DataFrame(REVIEWS)),
        "pandas": read_pandas(pd.DataFrame(REVIEWS)),
    }
    print(sources["Arrow"])
    for name, reviews in sources.items():
        print(f"{name} round trip is exact: {to_arrow_with_nulls(reviews).to_pydict() == REVIEWS}")

    scored = score(sources["Arrow"])
    polars_frame = pl.DataFrame(to_arrow(scored))
    pandas_frame = scored.to_pandas(separator=".")
    print(polars_frame.select("text", "user", "length", "score"))
    print(pandas_frame[["text", "user.country", "length", "score"]])


if __name__ == "__main__":
    main()
