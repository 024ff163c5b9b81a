"""Gives the tests a Python that has the peer, PyTorch's tensordict."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--peer-python", metavar="PATH", help="A Python with PyTorch's tensordict.")
    parser.addoption(
        "--programs", type=int, default=4000, help="How many programs. Fewer miss some differences."
    )


@pytest.fixture(scope="session")
def peer_python(request: pytest.FixtureRequest) -> str:
    """The path of the peer's interpreter. Keep this package off its PYTHONPATH."""
    python = request.config.getoption("--peer-python", None)
    if python is None:
        pytest.skip("needs PyTorch's tensordict: pass --peer-python, or run nox -s parity")
    return python
