"""Writes `samples.zip` with the released version, which is commit 572e7bf.

    mkdir old && git archive 572e7bf | tar -x -C old
    PYTHONPATH=old:old/backends:tests python tests/released/write.py

Run it only to add samples, and never with a later version: the tests would then prove nothing.
It needs torch, JAX and the libraries of every format.
"""

import os
import pickle
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from released.samples import (
    ARCHIVES,
    CASES,
    FORMATS,
    NATIVE_FORMATS,
    PICKLES,
    ZIP,
    log,
    loose_entries,
    parts,
    samples,
)

from tensordict import TensorDict, append_memmap, load_memmap


def write(td: Any, path: Path, format: str) -> None:
    path.parent.mkdir(exist_ok=True)
    if format in ARCHIVES:
        td.save(path, compression=format.removesuffix(".tdz"))
    elif format in PICKLES:
        path.write_bytes(pickle.dumps(td, int(format[0])))
    elif format == "pt":
        torch.save(td, path)
    elif format == "h5":
        td.to_h5(path).close()
    elif format == "consolidated":
        td.consolidate(path)
    elif format in ("save", "memmap"):
        getattr(td, format)(path)
    else:
        getattr(td, f"to_{format}")(path)


@contextmanager
def killed(function: str, call: int, store: Path, copy: Path) -> Iterator[None]:
    """Copy a store as a kill would leave it, just before one call of a function in `os`."""
    original = getattr(os, function)

    def intercept(*args: Any) -> None:
        if patched.call_count == call:
            shutil.copytree(store, copy)
        original(*args)

    with mock.patch.object(os, function, side_effect=intercept) as patched:
        yield
    assert copy.exists()


def write_logs(folder: Path, scratch: Path) -> None:
    log(0, 5).save(folder / "saved")
    log(0, 5).memmap(folder / "mapped")

    log(0, 2).save(folder / "appended")
    append_memmap(folder / "appended", log(2, 3))
    append_memmap(folder / "appended", log(3, 5))

    wrong = log(0, 5)
    wrong[2] = {"id": -1, "text": "wrong"}
    wrong.save(folder / "written")
    load_memmap(folder / "written", mode="r+")[2] = log(0, 5).select("id", "text")[2]

    # A save that has taken effect, and has moved none of its files into place.
    log(7, 9).set("gone", ["a", "b"]).save(scratch / "a")
    with killed("replace", 1, scratch / "a", folder / "committed"):
        log(0, 5).save(scratch / "a")

    # An append that has taken effect, and has moved some of its files.
    log(0, 2).save(scratch / "b")
    with killed("replace", 3, scratch / "b", folder / "half_moved"):
        append_memmap(scratch / "b", log(2, 5))

    # An append that has not taken effect, and has left its rows past the ends of the files.
    log(0, 5).save(scratch / "c")
    with killed("rename", 1, scratch / "c", folder / "staged"):
        append_memmap(scratch / "c", log(20, 29))


def native() -> TensorDict:
    rows = list(parts((2, 2), (1, 2), (3, 2)).to_backend("torch").unbind())
    return TensorDict(
        jagged=torch.nested.nested_tensor(rows, layout=torch.jagged),
        strided=torch.nested.nested_tensor(rows),
        batch_size=[3],
    )


def main() -> None:
    if find_spec("tensordict._parallel") is not None:
        raise SystemExit("This is not the released version. Put commit 572e7bf on PYTHONPATH.")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scratch:
        root = Path(folder)
        for sample in samples(*FORMATS):
            td = CASES[sample.case]()
            if sample.backend != "numpy":
                td = td.to_backend(sample.backend)
            write(td, root / str(sample), sample.format)
        for format in NATIVE_FORMATS:
            write(native(), root / f"torch/native.{format}", format)
        write(loose_entries(), root / "numpy/loose_entries.4.pickle", "4.pickle")
        write_logs(root / "logs", Path(scratch))
        with zipfile.ZipFile(ZIP, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as file:
            for path in sorted(root.rglob("*")):
                if path.is_file() or not any(path.iterdir()):
                    file.write(path, path.relative_to(root))


if __name__ == "__main__":
    main()
