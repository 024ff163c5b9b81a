"""Gives the tests the clients' files, and a Python that has the peer, PyTorch's tensordict."""

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--clients",
        metavar="FOLDER",
        help="Holds a `pip install --target` of each file of requirements/, under the file's stem.",
    )
    parser.addoption("--clients-peer", metavar="PATH", help="A Python with PyTorch's tensordict.")


@pytest.fixture(scope="session")
def clients(request: pytest.FixtureRequest) -> tuple[Path, str]:
    """The folder of the clients, and the peer's interpreter."""
    folder = request.config.getoption("--clients", None)
    peer_python = request.config.getoption("--clients-peer", None)
    if folder is None or peer_python is None:
        pytest.skip("needs the clients and PyTorch's tensordict: run nox -s clients")
    return Path(folder).absolute(), peer_python
