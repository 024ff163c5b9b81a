"""The coverage page is current, and the tests use every method that it lists."""

import ast
from pathlib import Path

from api.render import COMMAND, LEFT_OUT, PAGE, keywords_of, peer_names, render

from tensordict import TensorDict

TESTS = Path(__file__).parents[1]
LIBRARIES = ("jax", "jnp", "math", "np", "torch", "xp")


def names_used(*folders):
    """Return the attributes that tests read, and the strings of those that call `getattr`."""
    names = set()
    for path in [path for folder in folders for path in (TESTS / folder).rglob("*.py")]:
        source = path.read_text()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") not in LIBRARIES:
                names.add(node.attr)
            elif isinstance(node, ast.Constant) and "getattr(" in source:
                names.add(node.value)
    return names


def test_page_is_current():
    assert PAGE.read_text() == render(), f"docs/coverage.md is stale. Run `{COMMAND}`."


def test_every_method_that_is_present_is_tested():
    portable, anywhere = names_used("conformance", "formats"), names_used(".")
    untested = [
        f"{name.owner}.{name.name}"
        for name in peer_names()
        if name.owner != "tensordict"
        and name.is_present
        and name.mark not in LEFT_OUT
        and name.name not in (anywhere if name.mark in ("torch", "transport") else portable)
    ]
    assert not untested, f"Call these in tests/conformance or tests/formats: {untested}"


def test_keywords_are_followed_through_options():
    assert {"dtype", "empty_lazy"} <= keywords_of(TensorDict.new_zeros)
    assert "dim" not in keywords_of(TensorDict.new_zeros)
