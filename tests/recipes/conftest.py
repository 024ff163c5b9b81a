"""Makes the programs of docs/recipes importable, also in the processes that they start."""

import importlib
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[2] / "docs/recipes"


@pytest.fixture(scope="module")
def recipe(request):
    """The program that the test file is named after."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(RECIPES)
        yield importlib.import_module(request.path.stem.removeprefix("test_"))
