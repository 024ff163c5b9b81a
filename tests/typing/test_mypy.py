"""What mypy sees of the library from a user's program."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_mypy_sees_fields_constructors_and_the_class_of_results():
    # The project's settings are strict, so an `ignore` that is not needed is an error too.
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", HERE / "records_program.py"]
    done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)
    assert done.stdout.startswith("Success"), done.stdout + done.stderr
