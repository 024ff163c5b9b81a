"""Writes, reads or changes a set of stores with whichever `tensordict` it imports.

It prints what they hold as JSON.
"""

import collections
import json
import sys
import warnings
from fractions import Fraction
from pathlib import Path

import torch

import tensordict as lib
from tensordict import NonTensorData, NonTensorStack, TensorClass, TensorDict

DTYPES = ["bool", "uint8", "int64", "uint32", "float16", "bfloat16", "float8_e5m2", "complex64"]
KEYS = ["a/b", "..", "", "a b", "100%", "A", "a", "meta.json", "_class", "_format_version", "日本"]


class Point(TensorClass):
    x: torch.Tensor
    label: str
    unset: int | None = None


def rows(*ids):
    ids = torch.tensor(ids)
    return TensorDict(id=ids, n={"x": ids[:, None] * 0.5}, split="train", batch_size=[len(ids)])


def corpus(start, stop):
    """Return rows that are enough for an index of offsets."""
    text = [f'é "{n}"\n' + "x" * 260 for n in range(start, stop)]
    parts = torch.nested.nested_tensor([torch.full([n % 3], n) for n in range(start, stop)])
    return TensorDict(text=NonTensorStack(*text), parts=parts, batch_size=[stop - start])


def containers():
    ids, parts = torch.arange(2), [torch.ones(3, 2), torch.ones(3, 4)]
    named = TensorDict(a=torch.ones(2, 3), n=TensorDict({}, [2, 3, 4]), batch_size=[2, 3])
    named.names = ["env", None]
    return {
        "rows": rows(0, 1),
        "corpus": corpus(0, 4100),
        "named": named,
        "dtypes": TensorDict({name: ids.to(getattr(torch, name)) for name in DTYPES}, [2]),
        "keys": TensorDict({**dict.fromkeys(KEYS, ids), "x/y": {"..": ids}}, [2]),
        "sizes": TensorDict(scalar=torch.tensor(1.5), nothing=torch.ones(2, 0)),
        "objects": TensorDict(
            words=NonTensorStack("x", "y"),
            config=NonTensorData({"lr": [0.5, None, "é"]}),
            meta=lib.MetaData("v1"),
            fraction=NonTensorData(Fraction(1, 3)),
            sets=NonTensorStack({1}, {2}),
            batch_size=[2],
        ),
        "pytree": lib.from_pytree(collections.OrderedDict(a=(ids, [ids]))),
        "lazy": lib.lazy_stack([TensorDict(x=torch.ones(2, n), batch_size=[2]) for n in (1, 2)], 1),
        "record": TensorDict(p=Point(ids, "p", batch_size=[2]), batch_size=[2]),
        "records": lib.lazy_stack([Point(ids, "p"), Point(ids, "q")]),
        "ragged": TensorDict(r=torch.nested.nested_tensor(parts), batch_size=[2]),
    }


def summary(value):
    if lib.is_non_tensor(value):
        return type(value).__name__, list(value.batch_size), repr(value.tolist())
    if isinstance(value, Point):
        return "Point", list(value.batch_size), summary(value.x), value.label, value.unset
    if isinstance(value, lib.LazyStackedTensorDict):
        return value.stack_dim, [summary(member) for member in value.tensordicts]
    if lib.is_tensor_collection(value):
        return list(value.batch_size), value.names, {k: summary(v) for k, v in value.items()}
    if value.is_nested:
        return [summary(part) for part in value.unbind(0)]
    return str(value.dtype), list(value.shape), repr(value.tolist())


def read(folder):
    paths = sorted(folder.iterdir())
    found = {path.name: summary(lib.load_memmap(path, allow_pickle=True)) for path in paths}
    # The classes that from_pytree records need no pickle.
    assert isinstance(lib.load_memmap(folder / "pytree", allow_pickle=False).to_pytree(), dict)
    return found


def write(folder):
    expected = {}
    for name, td in containers().items():
        for suffix, compression in (("", None), (".tdz", None), ("-lzma.tdz", "lzma")):
            td.save(folder / f"{name}{suffix}", compression=compression)
            expected[f"{name}{suffix}"] = summary(td)
    if hasattr(lib, "set_default_backend"):  # PyTorch's tensordict cannot change such entries.
        lib.append_memmap(folder / "corpus", corpus(4100, 4103))
        lib.load_memmap(folder / "corpus").set_at_("text", "new", 1)
        expected["corpus"] = summary(corpus(0, 4103).set_at_("text", "new", 1))
    return expected


def change(folder):
    before = read(folder)
    lib.append_memmap(folder / "rows", rows(2, 3, 4))
    lib.load_memmap(folder / "rows")[1] = rows(9)[0]
    lib.load_memmap(folder / "dtypes").memmap_(folder / "dtypes").make_memmap("new", (2, 2))
    rows(5).save(folder / "named")
    assert lib.load_memmap(folder / "rows")["id"].tolist() == [0, 9, 2, 3, 4]
    return before, read(folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    command = {"write": write, "read": read, "change": change}[sys.argv[1]]
    print(json.dumps(command(Path(sys.argv[2]))))
