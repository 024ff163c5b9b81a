"""A pytest plugin for the examples in docstrings and Markdown pages: `-p doctest_setup`."""

import tempfile

import numpy as np
import pytest

import tensordict

DOCSTRING_NAMES = {"np": np, "tempfile": tempfile} | {
    name: getattr(tensordict, name) for name in tensordict.__all__
}


def pytest_collection_modifyitems(items):
    for item in items:
        if not isinstance(item, pytest.DoctestItem):
            continue
        if item.path.suffix == ".py":
            item.dtest.globs.update(DOCSTRING_NAMES)
            continue
        # A page imports what it needs. doctest would take a closing fence for expected output.
        for example in item.dtest.examples:
            example.want = example.want.partition("```")[0]
            if example.exc_msg is not None:
                example.exc_msg = example.exc_msg.partition("```")[0]
