"""Runs pytest, and fails unless its tests call every method that the coverage page lists.

A call counts if a test makes it, in any process, and it returns. The library's own calls do not.
"""

import functools
import inspect
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
FOLDER_VARIABLE = "TENSORDICT_TEST_CALLS"
"""Names a folder, which gets an empty file for each method that has been called."""

NEED_A_GPU = {"TensorDict.cuda"}


def listed_methods():
    """Return each method's class and name by its label, such as "TensorDict.add"."""
    from api.render import LEFT_OUT, MODULES, peer_names

    return {
        f"{name.owner}.{name.name}": (name.holder, name.name)
        for name in peer_names()
        if name.owner not in MODULES and name.is_present and name.mark not in LEFT_OUT
    }


def watch(cls, name, on_call):
    """Wrap a method or a property until a test has used it once."""
    original, is_own = inspect.getattr_static(cls, name), name in vars(cls)

    def restore():
        if vars(cls).get(name) is watcher:
            setattr(cls, name, original) if is_own else delattr(cls, name)

    def wrapped(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            result = function(*args, **kwargs)
            if sys._getframe(1).f_code.co_filename.startswith(str(TESTS)):
                restore()
                on_call()
            return result

        return wrapper

    if isinstance(original, property):
        watcher = original.getter(wrapped(original.fget))
    elif isinstance(original, (classmethod, staticmethod)):
        watcher = type(original)(wrapped(original.__func__))
    else:
        watcher = wrapped(original)
    setattr(cls, name, watcher)


def record_calls():
    """Start recording in this process, if it runs under this program."""
    if FOLDER_VARIABLE in os.environ:
        for label, (cls, name) in listed_methods().items():
            watch(cls, name, Path(os.environ[FOLDER_VARIABLE], label).touch)


def main():
    sys.path.insert(0, str(TESTS))
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pytest", *sys.argv[1:]]
        status = subprocess.run(command, env=os.environ | {FOLDER_VARIABLE: folder}).returncode
        uncalled = sorted(set(listed_methods()) - set(os.listdir(folder)) - NEED_A_GPU)
    sys.exit(f"No test calls {', '.join(uncalled)}." if uncalled else status)


if __name__ == "__main__":
    main()
