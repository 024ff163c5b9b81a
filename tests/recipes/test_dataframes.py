"""The recipe that converts tables from and to Arrow, polars and pandas."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest


@pytest.fixture(params=["arrow", "polars", "pandas"])
def reviews(request, recipe):
    if request.param == "pandas":
        return recipe.read_pandas(pd.DataFrame(recipe.REVIEWS))
    make = pa.table if request.param == "arrow" else pl.DataFrame
    return recipe.read_arrow(make(recipe.REVIEWS))


def test_a_round_trip_keeps_values_nulls_and_integers(recipe, reviews):
    table = recipe.to_arrow_with_nulls(reviews)
    assert table.to_pydict() == recipe.REVIEWS
    assert table["stars"].type == pa.int64()


def test_the_scores_are_those_that_polars_computes(recipe, reviews):
    embedding = pl.col("embedding").list
    expected = (
        pl.DataFrame(recipe.REVIEWS)
        .filter(pl.col("stars").is_not_null(), pl.col("user").struct["country"] == "NZ")
        .with_columns(length=pl.col("tokens").list.len(), score=embedding[1] - embedding[0])
    )
    scored = recipe.score(reviews)
    assert pl.DataFrame(recipe.to_arrow(scored)).to_dicts() == expected.to_dicts()
    frame = scored.to_pandas(separator=".")
    assert frame["user.age"].tolist() == [31, 27]
    assert frame["score"].tolist() == expected["score"].to_list()


def test_a_table_without_nulls_works_and_is_not_written_to(recipe):
    table = pa.table(recipe.REVIEWS).take([0, 2])
    reviews = recipe.read_arrow(table)
    assert recipe.score(reviews)["length"].tolist() == [2, 4]
    assert recipe.to_arrow_with_nulls(reviews).to_pydict() == table.to_pydict()
    reviews["stars"] += 1
    assert table["stars"].to_pylist() == [5, 1]


def test_the_program_reports_three_exact_round_trips(recipe, capsys):
    recipe.main()
    assert capsys.readouterr().out.count("round trip is exact: True") == 3
