"""The coverage page is current, and the count of calls that stands behind it is true."""

import pytest
from api.calls import watch
from api.render import COMMAND, PAGE, keywords_of, render

from tensordict import TensorDict


def test_page_is_current():
    assert PAGE.read_text() == render(), f"docs/coverage.md is stale. Run `{COMMAND}`."


def test_only_a_call_that_a_test_makes_and_that_returns_is_counted():
    class Watched(TensorDict):
        pass

    td, calls = Watched(x=[1, 2], batch_size=[2]), []
    watch(Watched, "reshape", lambda: calls.append("reshape"))
    assert hasattr(td, "reshape")
    td.__array_namespace__().reshape(td, (1, 2))
    with pytest.raises(RuntimeError):
        td.reshape(3)
    assert calls == []
    assert td.reshape(1, 2).batch_size == (1, 2)
    assert (calls, "reshape" in vars(Watched)) == (["reshape"], False)


def test_keywords_are_followed_through_options():
    assert {"dtype", "empty_lazy"} <= keywords_of(TensorDict.new_zeros)
    assert "dim" not in keywords_of(TensorDict.new_zeros)
