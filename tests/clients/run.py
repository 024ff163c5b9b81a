"""Run the programs of one file of `programs/`, on whichever `tensordict` this Python has.

    python run.py torchrl_jobs results.json [PROGRAM ...]

A program is a function in the file's `PROGRAMS`. It starts with fixed seeds in an empty folder, and
returns a dict of what it computed.
"""

import contextlib
import importlib
import json
import random
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch

import tensordict


def leaves(value, path: str) -> Iterator[tuple[str, object]]:
    """Flatten a result into values for JSON. An array becomes a dict, and nothing else does."""
    if tensordict.is_tensor_collection(value):
        yield f"{path}.class", type(value).__name__
        yield f"{path}.batch_size", list(value.batch_size)
        yield f"{path}.names", list(value.names)
        yield f"{path}.device", str(value.device)
        if isinstance(value, (tensordict.NonTensorData, tensordict.NonTensorStack)):
            yield from leaves(value.tolist(), path)
        elif isinstance(value, tensordict.LazyStackedTensorDict):
            yield from leaves(list(value.tensordicts), path)
        else:
            yield from leaves(dict(value.items()), path)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, f"{path}/{key}")
    elif isinstance(value, (list, tuple)):
        yield f"{path}.length", len(value)
        yield from leaves(dict(enumerate(value)), path)
    elif isinstance(value, torch.Tensor) and value.is_nested:
        yield f"{path}.layout", str(value.layout)
        yield from leaves(value.unbind(), path)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        yield from leaves(value.tolist(), path)
    elif isinstance(value, (torch.Tensor, np.ndarray, np.generic)):
        # The name of a dtype also tells a tensor from a NumPy array.
        kind = f"{value.dtype}{list(value.shape)}"
        yield path, {"kind": kind, "values": value.reshape(-1).tolist()}
    elif isinstance(value, float):
        yield path, {"kind": "float", "values": [value]}
    elif value is None or isinstance(value, (str, int)):
        yield path, value
    else:
        raise TypeError(f"{path} is a {type(value).__name__}, which cannot be compared.")


def outcome(program) -> dict:
    """Run a program, and return its flat result or its traceback."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            return {"result": dict(leaves(program(), ""))}
        except Exception:
            return {"error": traceback.format_exc()}


def main() -> None:
    file, output, *chosen = sys.argv[1:]
    torch.set_num_threads(1)
    programs = importlib.import_module(f"programs.{file}").PROGRAMS
    if chosen:
        programs = [program for program in programs if program.__name__ in chosen]
    outcomes = {program.__name__: outcome(program) for program in programs}
    report = {"library": tensordict.__file__, "outcomes": outcomes}
    Path(output).write_text(json.dumps(report), encoding="utf-8")


if __name__ == "__main__":
    main()
