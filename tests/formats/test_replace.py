"""Replacing one file atomically."""

import os
import stat
import subprocess
import sys

import pytest

from tensordict._io.replace import replacing

WRITER = """
import sys
from tensordict._io.replace import replacing
with replacing(sys.argv[1]) as temporary:
    temporary.write_text("theirs")
    print(flush=True)
    input()
"""


def write(path, text):
    with replacing(path) as temporary:
        temporary.write_text(text)


@pytest.mark.needs("symlinks")
def test_a_symlink_is_followed_and_permissions_stay(tmp_path):
    real, link = tmp_path / ("x" * 255), tmp_path / "link"
    link.symlink_to(real)
    write(link, "old")
    real.chmod(0o640)
    write(link, "new")
    assert link.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", 0o640)
    assert set(tmp_path.iterdir()) == {real, link}


def test_data_is_synced_before_it_replaces_the_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    path = tmp_path / "file"
    write(path, "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write(path, "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("killed", [True, False])
def test_only_what_a_dead_writer_left_is_cleared(tmp_path, killed):
    path, pipe = tmp_path / "file", subprocess.PIPE
    write(path, "old")
    with subprocess.Popen([sys.executable, "-c", WRITER, path], stdin=pipe, stdout=pipe) as writer:
        writer.stdout.readline()
        if killed:
            writer.kill()
            writer.wait()
        assert path.read_text() == "old"
        write(path, "ours")
        if not killed:
            writer.communicate(b"\n")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["ours" if killed else "theirs"]


@pytest.mark.needs("pipes")
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with replacing(tmp_path / "pipe") as path:
        assert path.is_fifo()


def test_a_directory_is_not_replaced_or_created(tmp_path):
    with pytest.raises(IsADirectoryError):
        write(tmp_path, "new")
    with pytest.raises(FileNotFoundError, match="Create the folder"):
        write(tmp_path / "absent" / "file", "new")
