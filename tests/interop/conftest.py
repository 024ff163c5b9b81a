"""Fixtures for tests that use several backends at once."""

import pytest
from helpers import Library, installed_backends, libraries


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    for name in ("source", "target"):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, [p for b in installed_backends() for p in libraries(b)])


def _library(name: str) -> Library:
    pytest.importorskip(name)
    return libraries(name)[0].values[0]


@pytest.fixture
def on_numpy() -> Library:
    return _library("numpy")


@pytest.fixture
def on_torch() -> Library:
    return _library("torch")


@pytest.fixture
def on_jax() -> Library:
    return _library("jax")
