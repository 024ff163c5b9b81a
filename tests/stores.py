"""What the tests of stores share."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from helpers import dtype_name, host

from tensordict import (
    LazyStackedTensorDict,
    MetaData,
    NestedTensor,
    NonTensorStack,
    TensorClass,
    UnbatchedTensor,
    is_non_tensor,
    is_tensor_collection,
    lazy_stack,
    nested,
)
from tensordict.backend import get_backend

SAMPLES = Path(__file__).parent / "peer-stores"


class Step(TensorClass):
    obs: np.ndarray
    task: str = "walk"
    note: str | None = None


def everything(lib):
    """Return a container with every kind of entry."""
    td = lib.grid(3).refine_names("row")
    td["parts"] = nested.nested_tensor([lib.array([[1, 2]] * n, "int32") for n in (1, 3, 2)])
    td["table"] = UnbatchedTensor(lib.array([[1.5, 2.5]]))
    td["config"] = MetaData({"sizes": (1, (2, [3])), "lr": 0.5})
    td["pairs"] = NonTensorStack([1, 2], [3, 4], [5, 6])
    td["lazy"] = lazy_stack([lib.make({"x": [1.0] * n, f"only{n}": [n]}) for n in (1, 2, 3)])
    td["step"] = Step(lib.array([1.0, 2.0, 3.0]), batch_size=[3])
    td["nothing"] = lib.zeros(3, 0)
    td["empty"] = lib.make({}, [3, 5])
    return td


def content(value):
    """Return what must survive a store, as plain values that compare with `==`."""
    if is_non_tensor(value):
        return type(value).__name__, tuple(value.batch_size), repr(value.tolist())
    if isinstance(value, LazyStackedTensorDict):
        return value.stack_dim, value.names, [content(member) for member in value.tensordicts]
    if is_tensor_collection(value):
        entries = [(key, content(entry)) for key, entry in value.items()]
        return type(value).__name__, tuple(value.batch_size), value.names, entries
    if isinstance(value, NestedTensor):
        return value.backend, tuple(value.shape), value.tolist()
    if isinstance(value, UnbatchedTensor):
        return "unbatched", content(value.data)
    return get_backend(value).name, dtype_name(value), tuple(value.shape), host(value).tolist()


def files_in(folder):
    """Return the content of each file under a directory."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def edit_json(path, change):
    meta = json.loads(path.read_text())
    change(meta)
    path.write_text(json.dumps(meta))


def run_python(code, *arguments, timeout=120):
    """Run a program in a new process, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
