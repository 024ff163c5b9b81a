"""CSV and JSON, as people and other programs write them."""

import csv
import datetime as dt
import io
import itertools
import json
import random
import re
from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest
from helpers import snapshot

from tensordict import TensorDict, from_csv, from_json, is_leaf_nontensor, set_default_backend
from tensordict._io.tables import csv_column, files

CLEAN = "name,price,count,sold\nZoë,1.5,3,true\nAl,2.25,4,false\n"
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture(autouse=True)
def _numpy():
    with set_default_backend("numpy"):
        yield


@pytest.fixture(params=["whole", "in pieces"])
def pieces(request, monkeypatch):
    """Also read a small file in the many pieces that a large one is read in."""
    if request.param == "in pieces":
        monkeypatch.setattr(files, "_CHUNK", 5)
        monkeypatch.setattr(csv_column, "_FIRST_PIECE", 1)
        monkeypatch.setattr(csv_column, "_PIECE", 4)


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
def test_csv_from_spreadsheets_reads_like_a_clean_file(content, pieces):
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
        ("a,b\n1,2\n3", "Line 3.* 1 cells", {"nrows": 1}, [1]),
        ("a,b\n1,2\na,b\n3,4\n", "Line 3.*repeats the header", {"nrows": 1}, [1]),
        ('a,b\n1,2\n3,"x\n4,y\n', "line 3.*quote", {"nrows": 1}, [1]),
    ],
)
def test_unclear_csv_names_the_cause_and_the_fix(content, message, fix, expected, pieces):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **fix)["a"] == expected


def test_what_cells_mean(pieces):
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


def test_csv_options(pieces):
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


@pytest.mark.parametrize("sep", [",", "§", "\0"])
def test_cells_are_split_as_the_csv_module_splits_them(sep, pieces):
    rng = random.Random(0)
    parts = ['"', '"', '""', sep, "\n", "\r\n", "\r", " ", "a", "é", "\0", "\uffff\ufdd0"]
    for _ in range(400):
        spaced = rng.random() < 0.3
        between = sep + " " * spaced
        cells = ["".join(rng.choices(parts, k=rng.randrange(4))) for _ in range(2)]
        cells = [rng.choice([cell, f'"{cell}"']) for cell in cells]
        content = f"x{between}y\n{between.join(cells)}\r\nlast{between}row"
        lines = io.StringIO(content, newline="")
        try:
            _, *rows = csv.reader(lines, delimiter=sep, strict=True, skipinitialspace=spaced)
        except csv.Error:
            with pytest.raises(ValueError, match=r"closed quote|misplaced quote|the header has"):
                read(content, sep=sep, encoding="utf-8")
            continue
        if all(len(row) == 2 for row in rows):
            found = read(
                content, sep=sep, encoding="utf-8", text=["x", "y"], skip_blank_lines=False
            )
            assert list(zip(*found.values())) == [(x or None, y or None) for x, y in rows]


@pytest.mark.parametrize("mark", ".,")
def test_every_short_spelling_of_a_number(mark):
    cells = ["".join(x) for n in range(1, 5) for x in itertools.product(f"01+-{mark}e", repeat=n)]
    number = re.compile(rf"[+-]?((0|1\d*)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?")
    names = [f"c{place}" for place in range(len(cells))]
    found = read(";".join(cells), sep=";", names=names, decimal=mark)
    for cell, (value,) in zip(cells, found.values(), strict=True):
        parse = int if cell.lstrip("+-").isdigit() else float
        expected = parse(cell.replace(",", ".")) if number.fullmatch(cell) else cell
        assert repr(value) == repr(expected)


def test_floats_are_the_nearest_even_beside_halfway():
    values = np.random.default_rng(0).integers(0, 0x7FE << 52, 3000).view(np.float64).tolist()
    cells = [*map(repr, values), "2.4703282292062328e-324", "-1e-5000", "-NaN", "+Infinity"]
    with localcontext(prec=900):
        for value in [*values[:300], 1.0, 0.1, 5e-324]:
            halfway = (Decimal(value) + Decimal(np.nextafter(value, np.inf))) / 2
            cells += [f"{halfway * (1 + n * Decimal('1e-30')):e}" for n in (-1, 0, 1)]
    found = read("a,b\n" + "".join(f"{cell},x\n,x\n" for cell in cells))["a"]
    assert repr(found[::2]) == repr(list(map(float, cells)))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([2**63 - 2, 1 - 2**63], "int64"),
        ([2**63 - 1, 0], "int64"),
        ([-(2**63), 0], "int64"),
        ([1, 2**63], "uint64"),
        ([1, 2**64 - 1], "uint64"),
        ([1, 2**64], None),
        ([-1, 2**63], None),
        ([1, -(2**63) - 1], None),
        ([0.5, 2**53], "float64"),
        ([0.5, -(2**53) - 1], None),
    ],
)
def test_integers_at_the_limits_are_exact(values, dtype, pieces):
    entry = from_csv(io.StringIO(f"a\n{values[0]:+}\n{values[1]}\n0\n")).get("a")
    assert entry.tolist() == [*values, 0]
    assert (entry.dtype if isinstance(entry, np.ndarray) else None) == dtype


@pytest.mark.parametrize("suffix", ["csv", "csv.gz"])
def test_a_large_file_from_pandas(lib, tmp_path, suffix):
    rows = np.arange(30_000)
    frame = pd.DataFrame(
        {
            "id": rows - 5,
            "x": np.where(rows % 7, rows / 4, np.nan),
            "done": rows % 3 == 0,
            "note": [f'row {row},\r\n"é"' for row in rows],
            "day": pd.to_datetime(rows, unit="D"),
        }
    )
    frame.to_csv(tmp_path / f"table.{suffix}", index=False)
    td = from_csv(tmp_path / f"table.{suffix}", backend=lib.name, device=lib.device)
    for key in ("id", "x", "done"):
        lib.check(td[key], frame[key].to_numpy())
    assert (td["note"], td["day"]) == (frame["note"].tolist(), frame["day"].astype(str).tolist())


def test_messages_count_the_lines_of_a_large_file():
    content = "a,b\n" + '1,"x\ny"\n\n' * 100_000
    with pytest.warns(UserWarning, match="line 300002 has 'z'"):
        read(content + "z,z\n")
    for last in (b"1\n", b'1,"x"y\n', b"1,\xe9\n", b"a,b\n"):
        with pytest.raises(ValueError, match="ine 300002 of"):
            read(content.encode() + last)


@pytest.mark.parametrize("header", ["a,a,a", "a,a,a.1", "a.1,a,a", "a,b,a,b", "a,a,a.1,a.1,a"])
def test_repeated_names_are_numbered_as_in_pandas(header):
    content = header + "\n" + ",".join(map(str, range(header.count(",") + 1)))
    expected = pd.read_csv(io.StringIO(content)).to_dict("list")
    assert list(read(content).items()) == list(expected.items())
    assert read(content, usecols=["a.1"]) == {"a.1": expected["a.1"]}
    with pytest.raises(ValueError, match="names has 'a' twice"):
        read("1,2\n", names=["a", "a"])


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz"])
@pytest.mark.parametrize("form", ["csv", "json", "jsonl"])
def test_a_compressed_file_that_is_cut_short_is_an_error(tmp_path, form, suffix):
    path, frame = tmp_path / f"table.{form}.{suffix}", pd.DataFrame({"a": range(500)})
    options = {"lines": True} if form == "jsonl" else {}
    if form == "csv":
        frame.to_csv(path)
    else:
        frame.to_json(path, orient="records", **options)
    reader, data = from_csv if form == "csv" else from_json, path.read_bytes()
    assert reader(path, **options)["a"].tolist() == list(range(500))
    for size in (0, 1, 10, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:size])
        with pytest.raises(ValueError, match=f"Cannot decompress .*{path.name}.*again"):
            reader(path, **options)


def test_a_compressed_table_without_rows_is_no_error(tmp_path):
    TensorDict(batch_size=[0]).to_json(tmp_path / "rows.gz", lines=True)
    assert from_json(tmp_path / "rows.gz", lines=True).batch_size == (0,)


@pytest.mark.parametrize("lines", [True, False])
@pytest.mark.parametrize(
    ("record", "message"),
    [
        (lambda n: {f"k{n}": n}, "The records have 30,000 different keys"),
        (lambda n: {"a": {"b": {f"k{n}": n}}}, r"under \('a', 'b'\) have 30,000"),
        (lambda n: {f"k{n % 150}": {f"j{n // 150}": n}}, "under 'k.*' have 200"),
    ],
    ids=["top", "nested", "spread"],
)
def test_json_with_ever_new_keys_is_refused(record, message, lines):
    records = [record(n) for n in range(30_000)]
    content = "\n".join(map(json.dumps, records)) if lines else json.dumps(records)
    with pytest.raises(ValueError, match=f"{message}.*limit is 10,000,000 cells.*as values"):
        read(content, from_json, lines=lines)
    assert len(read(content, from_json, lines=lines, nrows=100)) == 100


def test_the_limit_of_cells_spares_tables_that_are_filled(monkeypatch):
    monkeypatch.setattr("tensordict._io.tables.values._MOST_CELLS", 10)
    assert len(read(json.dumps([{f"k{n % 100}": n} for n in range(200)]), from_json)) == 100
    with pytest.raises(ValueError, match="101 different keys"):
        read(json.dumps([{f"k{n % 101}": n} for n in range(200)]), from_json)


def test_no_text_is_written_as_a_formula():
    texts = ["=1+1", "+1+1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1", "007", "1/2"]
    td = TensorDict({"=key": texts, "n": np.full(len(texts), -1.5)}, [len(texts)])
    header, *rows = csv.reader(io.StringIO(written(td), newline=""))
    assert header == ["'=key", "n"]
    assert rows == [["'" + text, "-1.5"] for text in texts]
    assert read(written(td))["=key"] == texts


def test_random_text_and_keys_read_back():
    parts = [
        *"'\",;\t|\n\r =-+.019e[]a\0\x1a\ufeff\u2212\xa0",
        "NA",
        "nan",
        "true",
        "sep=",
        "null",
    ]
    rng = random.Random(0)

    def word():
        return "".join(rng.choices(parts, k=rng.randrange(4)))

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
