"""Options of the CSV and JSON readers that must not silently drop rows or be ignored."""

import io

import numpy as np
import pytest

from tensordict import from_csv, from_json


def read_csv(**options):
    td = from_csv(io.StringIO("a,b\n1,2\n3,4\n"), backend="numpy", **options)
    return {key: column.tolist() for key, column in td.items()}


@pytest.mark.parametrize("header", [True, False, np.True_])
def test_a_boolean_is_not_the_row_of_the_header(header):
    with pytest.raises(ValueError, match=r"header must be a row number.*header=0.*header=None"):
        read_csv(header=header)


def test_sep_and_delimiter_must_agree():
    assert read_csv(sep=",", delimiter=",") == {"a": [1, 3], "b": [2, 4]}
    with pytest.raises(ValueError, match="sep=',' and delimiter=';'"):
        read_csv(sep=",", delimiter=";")


def test_positions_in_usecols():
    assert read_csv(usecols=[-1]) == {"b": [2, 4]}
    assert read_csv(usecols=np.array([0])) == {"a": [1, 3]}
    with pytest.raises(ValueError, match=r"usecols names -3, but .* \['a', 'b'\]"):
        read_csv(usecols=[-3])


@pytest.mark.parametrize(("text", "lines"), [('[{"a": 1}, {"a": 2}]', False), ('{"a": 1}', True)])
def test_json_refuses_a_negative_number_of_rows(text, lines):
    assert from_json(io.StringIO(text), lines=lines, nrows=1)["a"].tolist() == [1]
    with pytest.raises(ValueError, match="nrows must be at least 0, got -1"):
        from_json(io.StringIO(text), lines=lines, nrows=-1)
