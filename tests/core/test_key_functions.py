"""The public functions that normalise keys."""

import pytest

from tensordict import unravel_key, unravel_key_list


def test_keys_become_strings_or_flat_tuples():
    keys = ["a", ("a",), (("a",), ("b", ("c",)))]
    assert unravel_key_list(keys) == [unravel_key(key) for key in keys] == ["a", "a", tuple("abc")]


def test_what_is_no_key():
    assert unravel_key(("a", 0)) == ()
    with pytest.raises(RuntimeError, match="0 is not a key"):
        unravel_key(0)
    with pytest.raises(RuntimeError, match=r"\('a', 0\) is not a key"):
        unravel_key_list([("a", 0)])
    with pytest.raises(TypeError, match="a list or a tuple of keys"):
        unravel_key_list("a")
