"""The logger of `tensordict.utils`, and what writes to it."""

import logging

import pytest

from tensordict import utils


@pytest.fixture
def lines():
    found = []
    handler = logging.Handler()
    handler.emit = lambda record: found.append(record.getMessage())
    utils.logger.addHandler(handler)
    yield found
    utils.logger.removeHandler(handler)


def test_timeit_keeps_a_total_for_each_name(lines):
    with utils.timeit("block"):
        assert utils.timeit("call")(lambda: 3)() == 3
    utils.timeit.print("run")
    utils.timeit.erase()
    utils.timeit.print()
    assert [line.partition(" took ")[0] for line in lines] == ["run -- block", "run -- call"]


def test_print_directory_tree(tmp_path, lines):
    (tmp_path / "store/inner").mkdir(parents=True)
    (tmp_path / "store/inner/x").write_bytes(b"123")
    text = utils.print_directory_tree(tmp_path / "store")
    assert (
        text.splitlines()
        == lines
        == ["Directory size: 3 bytes", "store/", "    inner/", "        x"]
    )
