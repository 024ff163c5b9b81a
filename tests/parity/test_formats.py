"""Consolidated files, safetensors, HDF5 and zarr, read and written by both libraries."""

import json
import os
import subprocess
import sys

import pytest

# Both libraries run this: it saves each case to one folder, or describes what another holds.
PROGRAM = """
import json, sys, warnings
import torch
import tensordict as t
from tensordict import NonTensorData, NonTensorStack, TensorDict, lazy_stack

warnings.simplefilter("ignore")

@t.tensorclass
class Point:
    x: torch.Tensor
    label: str

def cases():
    count = lambda *shape: torch.arange(torch.Size(shape).numel()).reshape(shape)
    inner = TensorDict(x=count(2, 3).float(), batch_size=[2, 3])
    plain = dict(a=count(2, 3).to(torch.int8), b=count(2) > 0, c=count(2).cfloat(), n=inner)
    words = NonTensorStack(NonTensorStack("a", "é"), NonTensorStack("c", ""))
    parts = torch.nested.nested_tensor([count(1, 2), count(3, 2)], layout=torch.jagged)
    rows = [TensorDict(x=count(2) + n, batch_size=[2]) for n in range(3)]
    one = lambda value: TensorDict(id=count(2), value=value, batch_size=[2])
    yield "plain", "cshz", TensorDict(plain, [2], names=["row"])
    yield "empty", "cshz", TensorDict(none=torch.zeros(2, 0), n={}, batch_size=[2])
    yield "scalar", "cshz", TensorDict(x=torch.tensor(1.5))
    yield "text", "cshz", one("héllo")
    yield "json", "csz", one(NonTensorData({"a": [1, None]}, batch_size=[2]))
    yield "words", "chz", TensorDict(id=count(2, 2), w=words, batch_size=[2, 2])
    yield "turned", "chz", TensorDict(id=count(2, 2), w=words, batch_size=[2, 2]).transpose(0, 1)
    yield "numbers", "chz", one(NonTensorStack(1, 2))
    yield "number", "cshz", one(NonTensorData(2.5, batch_size=[2]))
    yield "mixed", "cz", one(NonTensorStack(1, "b"))
    yield "bfloat16", "cs", one(count(2).bfloat16())
    yield "complex128", "chz", one(count(2).cdouble())
    yield "jagged", "c", one(parts)
    yield "lazy", "cs", lazy_stack(rows, 1)
    yield "uneven", "c", lazy_stack([TensorDict(x=count(1)), TensorDict(y=count(2))])
    yield "record", "cs", one(Point(count(2), "p", batch_size=[2]))
    yield "unbatched", "s", one(t.UnbatchedTensor(count(3)))

def described(value):
    if t.utils.is_non_tensor(value):
        # The other library reads a string in HDF5 as bytes.
        return json.loads(json.dumps(value.tolist(), default=bytes.decode))
    if isinstance(value, t.LazyStackedTensorDict):
        return [value.stack_dim, [described(member) for member in value.tensordicts]]
    if t.is_tensor_collection(value):
        entries = {key: described(inner) for key, inner in value.items()}
        return [isinstance(value, Point), list(value.batch_size), entries]
    if isinstance(value, t.UnbatchedTensor):
        return ["unbatched", value.data.tolist()]
    return [str(value.dtype), repr([part.tolist() for part in value.unbind()] if value.is_nested
                                   else value.tolist())]

action, folder = sys.argv[1:]
found = {}
for name, forms, case in cases():
    for form in forms:
        td, path = case, f"{folder}/{name}.{form}"
        if action == "save":
            save = {"c": td.consolidate, "h": td.to_h5, "z": td.to_zarr}.get(form)
            result = save(path) if save else t.to_safetensors(td, path)
            form in "hz" and result.close()
        elif form == "h":  # The other library infers the batch size.
            td = t.from_h5(path, batch_size=td.batch_size if name != "plain" else None)
        else:
            td = {"c": t.from_consolidated, "s": t.from_safetensors, "z": t.from_zarr}[form](path)
        found[f"{name}.{form}"] = [described(td), list(td.names) if form != "h" else None]
print(json.dumps(found))
"""


def run(python, action, folder):
    env = dict(os.environ)
    if python != sys.executable:
        env.pop("PYTHONPATH", None)
    command = [python, "-c", PROGRAM, action, str(folder)]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("writer", ["we", "they"])
def test_each_library_reads_what_the_other_writes(peer_python, tmp_path, writer):
    pythons = [sys.executable, peer_python][:: 1 if writer == "we" else -1]
    saved = run(pythons[0], "save", tmp_path)
    assert run(pythons[1], "load", tmp_path) == saved
