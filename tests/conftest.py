"""Runs each test that takes the `lib` fixture once for every backend and device."""

import gc
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress

import pytest
from api.calls import record_calls
from helpers import (
    Library,
    gpu_libraries,
    installed_backends,
    libraries,
    pretend_to_be_on_gpu,
    simulated_libraries,
)

from tensordict import set_default_backend
from tensordict._system import system


def _makes_symlinks() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        with suppress(OSError):
            os.symlink("target", f"{folder}/link")
        return os.path.islink(f"{folder}/link")


CAPABILITIES = {
    "fork": (lambda: hasattr(os, "fork"), "the system cannot fork"),
    "pipes": (lambda: hasattr(os, "mkfifo"), "the system has no named pipes among its files"),
    "replacing": (lambda: system.REPLACES_OPEN_FILES, "the system cannot replace a mapped file"),
    "symlinks": (_makes_symlinks, "the system makes no symlinks for this user"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--backend",
        action="append",
        metavar="NAME",
        help="Test this backend: numpy, torch, jax, cupy, array_api_strict or any registered "
        "name. Repeatable. By default, every installed backend.",
    )
    parser.addoption(
        "--on-disk",
        action="store_true",
        help="Hold each container's arrays as a store's are held on a backend that cannot map "
        "them, so that every operation is tested on that kind of entry.",
    )
    parser.addoption(
        "--fused",
        action="store_true",
        help="Fuse each container, so that every operation is tested on columns of buffers.",
    )
    parser.addoption(
        "--gpu-only",
        action="store_true",
        help="Leave out the backends' CPU devices, and fail if a backend finds no GPU.",
    )
    parser.addoption(
        "--simulated-gpu",
        action="store_true",
        help="Test torch or JAX on a device that is not the host's, and stands in for a GPU.",
    )
    parser.addoption(
        "--unread-indices",
        action="store_true",
        help="Leave every index array of torch, JAX or CuPy on its device, as a long one on a GPU "
        "is left. On the CPU, the arrays pass for being on a GPU.",
    )
    parser.addoption(
        "--model-minutes",
        type=float,
        default=0,
        help="Run new random programs of the model test for this long on each backend.",
    )


def pytest_configure(config: pytest.Config) -> None:
    record_calls()
    gc.set_threshold(20_000)  # The default of 700 new objects starts a collection too often.
    Library.on_disk = config.getoption("--on-disk")
    Library.fused = config.getoption("--fused")
    config.addinivalue_line("markers", "in_memory: needs the stored arrays themselves, not copies")
    config.addinivalue_line("markers", "needs(name): needs one of the system's CAPABILITIES")


def pytest_collection_finish() -> None:
    # The frameworks' modules and the collected tests live to the end. Without this, every full
    # collection walks their millions of objects, and so does each `gc.collect()` in a test.
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item: pytest.Item) -> None:
    if Library.on_disk and item.get_closest_marker("in_memory"):
        pytest.skip("an entry on disk is read as a copy, and shows as being on disk")
    for mark in item.iter_markers("needs"):
        has, reason = CAPABILITIES[mark.args[0]]
        if not has():
            pytest.skip(reason)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "lib" in metafunc.fixturenames:
        names = dict.fromkeys(metafunc.config.getoption("--backend") or installed_backends())
        devices_of = gpu_libraries if metafunc.config.getoption("--gpu-only") else libraries
        if metafunc.config.getoption("--simulated-gpu"):
            devices_of = simulated_libraries
        params = [param for name in names for param in devices_of(name)]
        metafunc.parametrize("lib", params, indirect=True, scope="module")


@pytest.fixture(scope="module")
def lib(request: pytest.FixtureRequest) -> Library:
    """One backend on one device."""
    return request.param


@pytest.fixture(autouse=True)
def _default_backend(request: pytest.FixtureRequest) -> Iterator[None]:
    """Give numbers the backend under test, whatever else the process has imported."""
    if "lib" not in request.fixturenames:
        yield
        return
    with set_default_backend(request.getfixturevalue("lib").name):
        yield


@pytest.fixture(autouse=True)
def _unread_indices(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    if "lib" in request.fixturenames and request.config.getoption("--unread-indices"):
        pretend_to_be_on_gpu(request.getfixturevalue("lib"), monkeypatch)
        monkeypatch.setattr("tensordict._core.indices._FEWEST_UNREAD", 1)
