"""What mypy and pyright see of the library from a user's program."""

import runpy
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PROGRAMS = sorted(HERE.glob("*_program.py"))


def run(*command):
    return subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)


def test_mypy_sees_fields_constructors_and_the_class_of_results():
    # The project's settings are strict, so an `ignore` that is not needed is an error too.
    done = run(sys.executable, "-m", "mypy", "--follow-imports=silent", *PROGRAMS)
    assert done.stdout.startswith("Success"), done.stdout + done.stderr


def test_pyright_sees_fields_constructors_and_the_class_of_results():
    pyright = shutil.which("pyright")
    if pyright is None:
        pytest.skip("pyright is not on the PATH. `nox -s types` installs it, which needs npm.")
    # pyrightconfig.json makes an `ignore` that is not needed an error too.
    done = run(pyright, "--project", HERE, "--pythonpath", sys.executable, "--warnings", *PROGRAMS)
    assert done.returncode == 0, done.stdout + done.stderr


def test_results_have_the_classes_that_the_checkers_see(monkeypatch, tmp_path):
    checked = []

    def assert_instance(value, annotation):
        if annotation is not typing.Any:
            cls = annotation
            while typing.get_origin(cls) or hasattr(cls, "__value__"):  # Unwrap aliases.
                cls = typing.get_origin(cls) or cls.__value__
            assert isinstance(value, cls)
            checked.append(cls)
        return value

    monkeypatch.setattr(typing, "assert_type", assert_instance)
    runpy.run_path(str(HERE / "containers_program.py"))["main"](tmp_path)
    assert checked
