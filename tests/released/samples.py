"""The containers that the released version wrote to `samples.zip`, and how to compare them.

The files cannot change, so neither can the values here. Both the released version and today's
run this module, so it uses only public names.
"""

import zipfile
from collections.abc import Callable
from datetime import date
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tensordict import (
    LazyStackedTensorDict,
    MetaData,
    NestedTensor,
    NonTensorStack,
    TensorClass,
    TensorDict,
    TypedTensorDict,
    UnbatchedTensor,
    is_non_tensor,
    is_tensor_collection,
    lazy_stack,
    nested,
    set_default_backend,
)
from tensordict.backend import get_backend

ZIP = Path(__file__).with_name("samples.zip")

TEXTS = ["plain", "", "日本語 é 🙂", "\"double\" 'single' \\", "two\nlines\r\n\ttab", " null "]


class Pose(TensorClass):
    q: Any
    unit: str = "m"


class Step(TensorClass):
    pose: Pose
    reward: Any
    task: Any
    bonus: Any = None


class State(TypedTensorDict):
    x: Any


def count(*shape: int, dtype: Any = "int32", start: int = 0) -> np.ndarray:
    return np.arange(start, start + np.prod(shape)).reshape(shape).astype(dtype)


def column(*values: Any) -> Any:
    """Return an entry with one of the values in each row, whatever their types."""
    rows = [TensorDict().set_non_tensor("value", value).get("value") for value in values]
    return NonTensorStack(*rows)


def parts(*shapes: tuple[int, ...], dtype: str = "int32") -> NestedTensor:
    return nested.nested_tensor(
        [count(*shape, dtype=dtype, start=10 * row) for row, shape in enumerate(shapes)]
    )


def arrays() -> TensorDict:
    entries = {name: count(3, dtype=name) for name in ("int8", "uint8", "int16", "int32")}
    entries |= {
        "float32": np.array([[0.1, -1e30], [np.inf, -np.inf], [1.5, 0]], "float32"),
        "bool": np.array([True, False, True]),
        "complex64": np.array([1 + 2j, -0.5j, 3], "complex64"),
        "hollow": np.zeros((3, 0), "float32"),
        "transposed": count(2, 3).T,
    }
    inner = TensorDict(z=count(3, 2, 2), batch_size=[3, 2], names=["row", "side"])
    entries |= {"outer": {"inner": inner, "y": count(3)}, "nothing": {}}
    return TensorDict(entries, [3], names=["row"])


def wide() -> TensorDict:
    return TensorDict(
        int64=np.array([2**40 + 1, -1], "int64"),
        float64=np.array([0.1, 1e300]),
        complex128=np.array([0.1j, 1e300]),
        batch_size=[2],
    )


def halves() -> TensorDict:
    values = np.array([[0.5, -2], [1.25, 96]])
    return TensorDict(
        float16=values.astype("float16"), bfloat16=values.astype(ml_dtypes.bfloat16), batch_size=[2]
    )


def scalar() -> TensorDict:
    return TensorDict(x=np.array(2.5, "float32"), flag=np.array(True), tag="one")


def no_rows() -> TensorDict:
    return TensorDict(x=count(2, 2), tag=["a", "b"], split="train", batch_size=[2])[:0]


def keys() -> TensorDict:
    names = ["shape", "device", "_type", "_x", "a/b", "a.b", "a b", "%xp", "日本", "meta.json"]
    entries: dict[str, Any] = {name: count(2, start=place) for place, name in enumerate(names)}
    entries["c/d"] = {"shape": ["p", "q"], "é/": ["r", "s"], "_y": {"data": count(2)}}
    return TensorDict(entries, [2])


def text() -> TensorDict:
    inner = {"tag": [f"n{row}" for row in range(6)], "same": ["s"] * 6}
    return TensorDict(id=count(6), text=TEXTS, split='tr"ain é', inner=inner, batch_size=[6])


def text_grid() -> TensorDict:
    return text().reshape(2, 3).refine_names("episode", "step")


def values() -> TensorDict:
    return TensorDict(
        numbers=column(1, 2.5, 2**70),
        mixed=column("a", 1, True),
        optional=column("a", None, ""),
        lists=column(["a", "b"], [], ["c"]),
        pairs=column(["a", "b"], ["c", "d"], ["e", "f"]),
        dicts=column({"a": 1}, {}, {"b": [None, "é"]}),
        batch_size=[3],
    )


def tuples() -> TensorDict:
    td = TensorDict(rows=column((1, "a"), (), ([2, (3,)], {"k": (4,)})), batch_size=[3])
    return td.set_non_tensor("constant", (1, ("a", [2])))


def constants() -> TensorDict:
    td = TensorDict(x=count(2), batch_size=[2])
    for key, value in {"none": None, "int": 3, "list": ["a", "b"], "dict": {"a": [1]}}.items():
        td.set_non_tensor(key, value)
    return td


def metadata() -> TensorDict:
    return TensorDict(x=count(2), name=MetaData("run"), about=MetaData({"v": 1}), batch_size=[2])


def objects() -> TensorDict:
    td = TensorDict(rows=column(Fraction(1, 3), {1, 2}, b"\x00\xff"), batch_size=[3])
    return td.set_non_tensor("day", date(2020, 2, 29)).set_non_tensor("class", dict)


def dates() -> TensorDict:
    return TensorDict(day=column(date(2020, 2, 29), date(1969, 1, 1)), batch_size=[2])


def ragged() -> TensorDict:
    return TensorDict(
        ids=parts((2,), (0,), (3,), (0,)),
        frames=parts((1, 2), (3, 2), (0, 2), (2, 2), dtype="float32"),
        late=parts((2, 1), (2, 3), (2, 0), (2, 2)),
        images=parts((1, 2), (3, 1), (0, 4), (2, 2), dtype="uint8"),
        inner={"blank": parts((0,), (0,), (0,), (0,)), "even": parts((2,), (2,), (2,), (2,))},
        batch_size=[4],
    )


def ragged_grid() -> TensorDict:
    return ragged().reshape(2, 2)


def ragged_no_rows() -> TensorDict:
    return ragged().select("ids", "images")[:0]


def unbatched() -> TensorDict:
    scale = UnbatchedTensor(np.array(0.5, "float32"))
    return TensorDict(x=count(2), table=UnbatchedTensor(count(3, 2)), scale=scale, batch_size=[2])


def lazy() -> LazyStackedTensorDict:
    members = [
        TensorDict(x=count(2, 2, start=start), tag=[f"a{start}", "é"], batch_size=[2])
        for start in (0, 10, 20)
    ]
    return lazy_stack(members, 1).refine_names("row", "member")


def lazy_uneven() -> TensorDict:
    short = TensorDict(x=count(1), tag="short", only=count(2))
    long = TensorDict(x=count(3), tag="long")
    return TensorDict(id=count(2), samples=lazy_stack([short, long]), batch_size=[2])


def lazy_lengths() -> LazyStackedTensorDict:
    return lazy_stack([TensorDict(x=count(n), tag=TEXTS[:n], batch_size=[n]) for n in (1, 3)])


def record() -> Step:
    pose = Pose(count(2, 3, dtype="float32"), batch_size=[2])
    return Step(pose, count(2), ["run", "walk"], batch_size=[2])


def records_inside() -> TensorDict:
    state = State(x=count(2), batch_size=[2]).set("extra", count(2, start=5))
    return TensorDict(state=state, steps=lazy_stack(list(record().unbind(0))), batch_size=[2])


def loose_entries() -> list[Any]:
    """Return entries that were pickled outside a container."""
    return [text().get("text"), text().get("split"), ragged()["images"], unbatched()["table"]]


def log(start: int, stop: int) -> TensorDict:
    """Return some rows of a store that grows."""
    rows = range(start, stop)
    return TensorDict(
        id=count(len(rows), start=start),
        text=[f"{row} {TEXTS[row % 6]}" if row != 1 else "" for row in rows],
        split="train",
        ids=nested.nested_tensor([count(row % 3, start=row) for row in rows]),
        images=nested.nested_tensor([count(row % 2, 1 + row % 3, start=row) for row in rows]),
        inner={"pair": column(*[(row, "a") for row in rows])},
        batch_size=[len(rows)],
    )


CASES: dict[str, Callable[[], Any]] = {
    make.__name__: make
    for make in [
        *[arrays, wide, halves, scalar, no_rows, keys],
        *[text, text_grid, values, tuples, constants, metadata, objects, dates],
        *[ragged, ragged_grid, ragged_no_rows, unbatched],
        *[lazy, lazy_uneven, lazy_lengths, record, records_inside],
    ]
}

PICKLED = ["objects", "dates"]
"""The cases with values that JSON cannot hold."""

FROM_EVERY_BACKEND = ["arrays", "halves", "ragged", "unbatched"]
"""The cases that were also written from torch and JAX."""

ARCHIVES = ["stored.tdz", "deflate.tdz", "bzip2.tdz", "lzma.tdz"]
STORES = ["save", "memmap", *ARCHIVES]
PICKLES = ["4.pickle", "5.pickle"]
FORMATS = [*STORES, "consolidated", "safetensors", "h5", "zarr", "parquet", *PICKLES, "pt"]

NATIVE_FORMATS = ["save", "consolidated", "safetensors", "5.pickle", "pt"]
"""The formats in which the nested tensors of `torch.nested` were written."""

_UNEVEN = ["unbatched", "lazy_uneven", "lazy_lengths"]
REFUSED = {
    "consolidated": PICKLED,
    "safetensors": PICKLED,
    "h5": ["ragged", "ragged_grid", "ragged_no_rows", *_UNEVEN],
    "zarr": ["ragged", "ragged_grid", "ragged_no_rows", *_UNEVEN],
    "parquet": ["tuples", "objects", *_UNEVEN],
}
"""The cases that the released version could not write to a format."""

LOGS = ["saved", "mapped", "appended", "written", "committed", "half_moved", "staged"]
"""Stores of `log(0, 5)` with different histories. `write.py` tells each."""


class Sample(NamedTuple):
    """One case, written from one backend in one format."""

    backend: str
    case: str
    format: str

    def __str__(self) -> str:
        return f"{self.backend}/{self.case}.{self.format}"


def samples(*formats: str) -> list[Sample]:
    """Return the samples that were written in some formats."""
    found = []
    for format in formats:
        cases = [case for case in CASES if case not in REFUSED.get(format, ())]
        found += [Sample("torch" if format == "pt" else "numpy", case, format) for case in cases]
        if format not in ("pt", "memmap", *ARCHIVES):  # The other stores are laid out as "save".
            chosen = [case for case in cases if case in FROM_EVERY_BACKEND]
            found += [Sample(name, case, format) for name in ("torch", "jax") for case in chosen]
    return found


def unpack(name: str, folder: Path) -> Path:
    """Copy one file or directory of the samples into a folder, and return its path."""
    with zipfile.ZipFile(ZIP) as file:
        members = [member for member in file.namelist() if f"{member}/".startswith(f"{name}/")]
        assert members, f"{ZIP} lacks {name}"
        file.extractall(folder, members)
    return folder / name


def placement(lib: Any, case: str) -> dict[str, Any]:
    """Return a loader's options for a library, or for NumPy if the library lacks a dtype."""
    lacks_wide = lib.name == "jax" and lib.zeros(1, dtype="float64").dtype != "float64"
    lacks_halves = lib.name not in ("numpy", "torch", "jax", "dask")
    if (case == "wide" and lacks_wide) or (case == "halves" and lacks_halves):
        return {"backend": "numpy"}
    return {"backend": lib.name, "device": lib.device}


def expected(make: Callable[[], Any], backend: str, classes: bool = True) -> Any:
    """Return the `contents` of a new container on a backend."""
    with set_default_backend("numpy"):
        return contents(make().to_backend(backend), classes)


def contents(value: Any, classes: bool = True) -> Any:
    """Return all that a container or an entry holds, as plain values that compare with `==`.

    Without `classes`, records and lazy stacks count as dense containers.
    """
    if is_non_tensor(value):
        kind = type(value).__name__ if 0 not in value.batch_size else "empty"
        # By repr, a tuple differs from a list, and 1 from 1.0 and True.
        return kind, tuple(value.batch_size), repr(value.tolist())
    if isinstance(value, NestedTensor):
        return "ragged", tuple(value.shape), [contents(part) for part in value.unbind()]
    if isinstance(value, UnbatchedTensor):
        return "unbatched", contents(value.data)
    if not is_tensor_collection(value):
        backend = get_backend(value)
        numbers = np.asarray(backend.to_numpy(value)).tolist()
        return backend.name, backend.dtype_name(value.dtype), tuple(value.shape), numbers
    about = type(value).__name__ if classes else "", tuple(value.batch_size), list(value.names)
    if classes and isinstance(value, LazyStackedTensorDict):
        return *about, value.stack_dim, [contents(member) for member in value.tensordicts]
    return *about, [(key, contents(entry, classes)) for key, entry in value.items()]
