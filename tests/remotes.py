"""What the tests of URLs share. Every URL is in fsspec's `memory://`."""

import itertools
import tempfile
from contextlib import contextmanager, suppress

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFile, MemoryFileSystem

from tensordict._system import system

MEMORY = fsspec.filesystem("memory")


@contextmanager
def clean_url(tmp_path, monkeypatch):
    """Yield a URL with nothing at it, and check afterwards that no local file has been left."""
    folders = [tmp_path / "temporary", tmp_path / "working"]
    for folder in folders:
        folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folders[0]))
    monkeypatch.chdir(folders[1])
    yield "memory://runs/1"
    restore({})
    if system.REPLACES_OPEN_FILES:
        assert not list(folders[0].iterdir())
    assert not list(folders[1].iterdir())


def remote_files():
    return {name: file.getvalue() for name, file in MEMORY.store.items()}


def restore(files):
    MEMORY.store.clear()
    MEMORY.pseudo_dirs[:] = [""]
    for name, data in files.items():
        MEMORY.pipe_file(name, data)


class Outage(ConnectionError):
    pass


@contextmanager
def failing(step, lasts):
    """Fail the change number `step`, halfway if it is an upload, and with `lasts` all later ones.

    Yields:
        A list that is empty afterwards if there were not that many changes.
    """
    counter, failed = itertools.count(), []

    def wrapped(method):
        def call(self, *arguments, **options):
            if next(counter) == step or (lasts and failed):
                if method.__name__ == "pipe_file" and not failed:
                    method(self, arguments[0], bytes(arguments[1])[:-1])
                failed.append(method.__name__)
                raise Outage
            return method(self, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("put_file", "pipe_file", "cp_file", "_rm"):
            patch.setattr(MemoryFileSystem, name, wrapped(getattr(MemoryFileSystem, name)))
        patch.setattr(MemoryFile, "write", wrapped(MemoryFile.write))
        yield failed


def interruptions(save, lasts):
    """Run `save` with a failure at each step in turn, from the same files, and yield after each."""
    before = remote_files()
    for step in itertools.count():
        restore(before)
        with failing(step, lasts) as failed, suppress(Outage):
            save()
        if not failed:
            return
        yield
