"""CSV and JSON, as people and other programs write them."""

import csv
import datetime as dt
import io
import json
import random

import numpy as np
import pandas as pd
import pytest
from helpers import snapshot

from tensordict import TensorDict, from_csv, from_json, is_leaf_nontensor, set_default_backend

CLEAN = "name,price,count,sold\nZoë,1.5,3,true\nAl,2.25,4,false\n"
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture(autouse=True)
def _numpy():
    with set_default_backend("numpy"):
        yield


def read(content, reader=from_csv, **options):
    data = content.encode() if isinstance(content, str) else content
    td = reader(io.BytesIO(data), **options)
    return {key: td.get(key).tolist() for key in td.keys(True, True, is_leaf_nontensor)}


def written(td, form="csv", **options):
    file = io.StringIO(newline="")
    getattr(td, f"to_{form}")(file, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("true", "TRUE"),
        CLEAN.replace("\n", ",,\n"),
        "\n,,,\n" + CLEAN.replace("\n", "\n,,,\n \n"),
        '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
        SEMICOLONS,
        SEMICOLONS.replace(".", ","),
        "sep=;\n" + SEMICOLONS,
    ],
    ids=repr,
)
def test_csv_from_spreadsheets_reads_like_a_clean_file(content):
    assert repr(read(content)) == repr(
        {"name": ["Zoë", "Al"], "price": [1.5, 2.25], "count": [3, 4], "sold": [True, False]}
    )


@pytest.mark.parametrize(
    ("content", "message", "fix", "expected"),
    [
        ("a\né\n".encode("cp1252"), "Line 2.*cp1252", {"encoding": "cp1252"}, ["é"]),
        ("a\n1\n".encode("utf-16-le"), "utf-16-le", {"encoding": "utf-16-le"}, [1]),
        ("Title\na,b\n1,2\n", "Line 2.*skiprows", {"skiprows": 1}, [1]),
        ("Title,\na,b\n1,2\n", "Column 2.*skiprows", {"skiprows": 1}, [1]),
        ("Title\na;b\n1;2\n", "skiprows", {"skiprows": 1}, [1]),
        ("a;b\n1,234;x\n", "Line 2.*'1,234'.*decimal=','", {"decimal": ","}, [1.234]),
        ("a;b\n1.234;x\n", "thousands='.'", {"thousands": "."}, [1234]),
        ('a,b\n"1,234",x\n', "thousands=','", {"thousands": ","}, [1234]),
        ("a;b\n1.234,5;x\n", "thousands='.'", {"thousands": "."}, [1234.5]),
        ("a;b\n1\xa0234;x\n", "thousands=", {"thousands": " "}, [1234]),
        ('a,b\n"1,2",x\n', r"text=\['a'\]", {"text": ["a"]}, ["1,2"]),
        ("a\n1,5\n", "sep=';'", {"sep": ";"}, [1.5]),
        ("a,b;c\n1,2;3\n", "Both ',' and ';'", {"sep": ","}, [1]),
        ("a,a\n1,2\n", "two columns named 'a'", {"names": ["a", "b"], "header": 0}, [1]),
        ("a,b\n1,2\n3", "Line 3.* 1 cells", {"nrows": 1}, [1]),
        ("a,b\n1,2\na,b\n3,4\n", "Line 3.*repeats the header", {"nrows": 1}, [1]),
        ('a,b\n1,2\n3,"x\n4,y\n', "line 3.*quote", {"nrows": 1}, [1]),
    ],
)
def test_unclear_csv_names_the_cause_and_the_fix(content, message, fix, expected):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **fix)["a"] == expected


def test_what_cells_mean():
    found = read("zip,country,n,tel,day\n007,NA,NA,+4915112345,2020-01-02\n12,US,2,+4915112346,\n")
    np.testing.assert_array_equal(found.pop("n"), [np.nan, 2])
    assert found == {
        "zip": ["007", "12"],
        "country": ["NA", "US"],
        "tel": ["+4915112345", "+4915112346"],
        "day": ["2020-01-02", None],
    }
    assert read(f"a\n{2**53 + 1}\n0.5\n") == {"a": [2**53 + 1, 0.5]}
    assert read("a\n12e456\n") == {"a": ["12e456"]}
    assert read(written(TensorDict(a=["\u22121"], batch_size=[1]))) == {"a": ["\u22121"]}
    assert read('a,"b;c"\n1,"x;y"\n') == {"a": [1], "b;c": ["x;y"]}
    assert read("a;b\n1,234;0,5\n") == {"a": [1.234], "b": [0.5]}
    assert read("a\n" + "x" * 200_000) == {"a": ["x" * 200_000]}
    assert read(pd.DataFrame({"a": [5]}).to_csv()) == {"index": [0], "a": [5]}
    assert (read(""), read("a,b\n")) == ({}, {"a": [], "b": []})


@pytest.mark.parametrize("cell", ["#DIV/0!", "(0.75)", "0.75-", "3 kg", "\uff11"])
def test_a_cell_that_turns_numbers_into_text_is_named(cell):
    content = f"a\n1\n{cell}\n2\n"
    with pytest.warns(UserWarning, match="line 3.*na_values") as caught:
        assert read(content) == {"a": ["1", cell, "2"]}
    assert caught[0].filename == __file__
    assert read(content, text="a") == {"a": ["1", cell, "2"]}
    np.testing.assert_array_equal(read(content, na_values=cell)["a"], [1, np.nan, 2])


def test_a_row_of_totals_is_named():
    content = "name,n\na,1\nb,2\nTotal,3\n"
    with pytest.warns(UserWarning, match="Line 4.*nrows=2"):
        assert read(content)["n"] == [1, 2, 3]
    assert read(content.replace("3", "4"))["n"] == [1, 2, 4]


def test_csv_options():
    assert read("1,2\n", header=None) == {"0": [1], "1": [2]}
    assert read(CLEAN, usecols=["count", 0]) == {"name": ["Zoë", "Al"], "count": [3, 4]}
    assert read("a\nx\n?\n", na_values="?") == {"a": ["x", None]}
    assert read("a,b\nx,y\n,\n\n", skip_blank_lines=False)["b"] == ["y", None, None]
    with pytest.raises(ValueError, match="usecols names 'cost'"):
        read(CLEAN, usecols=["cost"])
    with pytest.raises(TypeError, match=r"'parse_dates'.*pandas\.read_csv"):
        read(CLEAN, parse_dates=True)
    with pytest.raises(ValueError, match="xlsx"):
        read(b"PK\x03\x04...")
    td = TensorDict(x=np.array([1.234, np.nan]), s=["=1", None], batch_size=[2])
    assert written(td) == "x,s\n1.234,'=1\nnan,\n"
    options = {"escape": False, "header": False, "index": True, "na_rep": "NA"}
    assert written(td, **options, float_format="%.1f") == "0,1.2,=1\n1,NA,NA\n"
    for decimal in ".,":
        assert read(written(td, sep=";", decimal=decimal))["x"][0] == 1.234


def test_no_text_is_written_as_a_formula():
    texts = ["=1+1", "+1+1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1", "007", "1/2"]
    td = TensorDict({"=key": texts, "n": np.full(len(texts), -1.5)}, [len(texts)])
    header, *rows = csv.reader(io.StringIO(written(td), newline=""))
    assert header == ["'=key", "n"]
    assert rows == [["'" + text, "-1.5"] for text in texts]
    assert read(written(td))["=key"] == texts


def test_random_text_and_keys_read_back():
    pieces = [
        *"'\",;\t|\n\r =-+.019e[]a\0\x1a\ufeff\u2212\xa0",
        "NA",
        "nan",
        "true",
        "sep=",
        "null",
    ]
    rng = random.Random(0)

    def word():
        return "".join(rng.choices(pieces, k=rng.randrange(4)))

    for _ in range(1500):
        rows = rng.randint(1, 4)
        columns = {
            word(): [word(), *[rng.choice([word(), word(), None]) for _ in range(rows - 1)]]
            for _ in range(rng.randint(1, 3))
        }
        td = TensorDict(columns, [rows])
        assert read(written(td, sep=rng.choice(",,;\t")), encoding="utf-8") == columns
        assert read(written(td, "json", lines=True), from_json, lines=True) == columns


@pytest.mark.parametrize("items", [["a", 1], [{"a": 1}], [["a"]], [b"a"], [1j]], ids=repr)
def test_csv_refuses_what_would_not_read_back(items):
    td = TensorDict(x=np.fromiter(items, object, len(items)), batch_size=[len(items)])
    with pytest.raises(ValueError, match=r"cannot hold.*'x'"):
        written(td)


def test_dates_are_written_in_iso_format():
    td = TensorDict(a=[dt.date(2020, 1, 2)], b=[dt.datetime(2020, 1, 2, 3)], batch_size=[1])
    assert written(td) == "a,b\n2020-01-02,2020-01-02T03:00:00\n"
    assert written(td, "json") == '[{"a":"2020-01-02","b":"2020-01-02T03:00:00"}]\n'


def test_json_is_valid_and_nests():
    x = np.array([np.nan, -np.inf])
    td = TensorDict(obs={"x": x, "s": ['"NaN\\', "Infinity\ud800"]}, batch_size=[2])
    text = written(td, "json", indent=1)
    assert json.loads(text, parse_constant=pytest.fail) == [
        {"obs": {"x": None, "s": '"NaN\\'}},
        {"obs": {"x": -np.inf, "s": "Infinity\ud800"}},
    ]
    assert repr(snapshot(from_json(io.BytesIO(text.encode())))) == repr(snapshot(td))


def test_json_lines_with_different_keys_and_types():
    content = '{"a":"x","ids":[1,2],"m":1}\r\n\r\n{"ids":[],"m":true,"b":{"c":"y"}}\r\n'
    assert repr(read(content.encode("utf-8-sig"), from_json, lines=True)) == repr(
        {"a": ["x", None], "ids": [[1, 2], []], "m": [1, True], ("b", "c"): [None, "y"]}
    )
    assert from_json(io.StringIO("[{},{}]")).batch_size == (2,)
    uneven = [[[1], [2, 3]], [[4]]]
    assert read(json.dumps([{"a": row} for row in uneven]), from_json) == {"a": uneven}


@pytest.mark.parametrize(
    ("content", "lines", "message"),
    [
        ('{"a":1}\n{"a":2}', False, "lines=True"),
        ('{"a":[1,2]}', False, "no array of records"),
        ('[{"a":1}]', True, "lines=False"),
        ('{"a":1}\n{"a":', True, "line 2"),
        ('[{"a":1},2]', False, "Item 2"),
        ('[{"a":1,"a":2}]', False, "'a' twice"),
        ("[" * 100_000, False, "nested too deeply"),
    ],
    ids=range(7),
)
def test_bad_json_names_the_cause(content, lines, message):
    with pytest.raises(ValueError, match=message):
        read(content, from_json, lines=lines)
