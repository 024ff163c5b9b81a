"""The variables that the statements of `api.py` use, on torch, for each kind of container."""

import collections
import copy
import dataclasses
import pickle
import shutil
import tempfile
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import tensordict
from tensordict import TensorClass, TensorDict, TensorDictBase
from workloads.api import LARGE_ENTRY_BYTES
from workloads.data import KEYS, ROWS, Flat, nest

Shape = tuple[int, ...]

WIDTH = 4
LAZY_ROWS = 32
MIXED_DTYPES = [torch.float32, torch.float64, torch.int64, torch.uint8]


class Side(TensorClass):
    b0: Tensor
    b1: Tensor
    b2: Tensor
    b3: Tensor


class Record(TensorClass):
    a0: Tensor
    a1: Tensor
    a2: Tensor
    a3: Tensor
    a4: Tensor
    a5: Tensor
    a6: Tensor
    a7: Tensor
    left: Side
    right: Side


def double(x: Tensor) -> Tensor:
    return x * 2


def double_named(key: str, x: Tensor) -> Tensor:
    return x * 2


GLOBALS = {
    "copy": copy,
    "pickle": pickle,
    "torch": torch,
    "tensordict": tensordict,
    "TensorDict": TensorDict,
    "Record": Record,
    "double": double,
    "double_named": double_named,
}


@cache
def draw(shape: Shape, seed: int) -> Tensor:
    """Return values between 0.25 and 0.75, where every unary function is defined."""
    values = np.random.default_rng(seed).random(shape, dtype=np.float32)
    return torch.from_numpy(values / 2 + 0.25)


@cache
def ragged_offsets(rows: int) -> Tensor:
    """Return the offsets of rows of length 1 to 4.

    torch combines two jagged tensors only if their offsets are one object.
    """
    return torch.tensor([0] + [1 + row % 4 for row in range(rows)]).cumsum(0)


class Inputs:
    """The variables of one case on the plain container. Each is made when a case names it."""

    n = ROWS

    def __init__(self) -> None:
        self.files: dict[str, str] = {}

    # How a kind of container is made. The subclasses override these two methods.

    def make_entries(self, shape: Shape, seed: int) -> Flat:
        """Return the entries for a batch size, in memory of their own."""
        values = draw((len(KEYS), *shape, WIDTH), seed)
        return {key: x.clone() for key, x in zip(KEYS, values)}

    def wrap(self, entries: Flat, shape: Shape) -> TensorDictBase:
        """Return a container that shares the memory of the entries."""
        return TensorDict(nest(entries), shape)

    def make(self, *shape: int, seed: int = 1) -> TensorDictBase:
        return self.wrap(self.make_entries(shape, seed), shape)

    # The container under test.

    @cached_property
    def entries(self) -> Flat:
        return self.make_entries((self.n,), seed=0)

    @cached_property
    def td(self) -> TensorDictBase:
        return self.wrap(self.entries, (self.n,))

    @cached_property
    def restore_values(self) -> Callable[[], None]:
        """A function that gives `td` its first values again, without calling the library."""
        pairs = [(x, x.clone()) for x in self.buffers()]

        def restore() -> None:
            for x, original in pairs:
                x.copy_(original)

        return restore

    def buffers(self) -> list[Tensor]:
        """Return the dense tensors that hold the values of `td`."""
        return [self.entries[key] for key in KEYS]

    def new_container(self) -> TensorDictBase:
        return self.make(self.n, seed=0)

    # Other containers of the same kind.

    @cached_property
    def equal(self) -> TensorDictBase:
        return self.new_container()

    @cached_property
    def other(self) -> TensorDictBase:
        return self.make(self.n)

    @cached_property
    def row(self) -> TensorDictBase:
        return self.make()

    @cached_property
    def many_rows(self) -> list[TensorDictBase]:
        return [self.make(seed=seed) for seed in range(32)]

    @cached_property
    def rows(self) -> TensorDictBase:
        """As many rows as `span` and `index` select."""
        return self.make(len(self.index))

    @cached_property
    def masked_rows(self) -> TensorDictBase:
        return self.make(int(self.mask.sum()))

    @cached_property
    def short(self) -> TensorDictBase:
        """A container of 8 rows, for the methods that return an object for each row."""
        return self.make(8)

    @cached_property
    def grid(self) -> TensorDictBase:
        return self.make(4, self.n // 4)

    @cached_property
    def column(self) -> TensorDictBase:
        return self.make(self.n, 1)

    @cached_property
    def pair(self) -> TensorDictBase:
        return self.make(2, self.n)

    @cached_property
    def flags(self) -> TensorDictBase:
        return self.td > 0.5

    @cached_property
    def other_flags(self) -> TensorDictBase:
        return self.other > 0.5

    @cached_property
    def side(self) -> TensorDictBase:
        return self.other.get("left")

    @cached_property
    def flat(self) -> TensorDictBase:
        return self.td.flatten_keys()

    @cached_property
    def with_text(self) -> TensorDictBase:
        return self.new_container().set_non_tensor("text", "reach")

    @cached_property
    def labelled(self) -> TensorDictBase:
        return self.new_container().set("label", torch.arange(self.n) % 4)

    @cached_property
    def padded(self) -> TensorDictBase:
        return tensordict.pad_sequence([self.td, self.rows], return_mask=True)

    @cached_property
    def trained(self) -> TensorDictBase:
        """A container whose entries have gradients."""
        trained = self.new_container().requires_grad_()
        trained.sum().backward()
        return trained

    # Indices and tensors.

    @cached_property
    def index(self) -> Tensor:
        """An eighth as many row numbers as there are rows, with at least one repeat."""
        index = np.random.default_rng(0).integers(self.n, size=self.n // 8)
        index[-1] = index[0]
        return torch.from_numpy(index)

    @cached_property
    def span(self) -> slice:
        return slice(self.n // 8, self.n // 4)

    @cached_property
    def mask(self) -> Tensor:
        return draw((self.n,), seed=2) < 0.5

    @cached_property
    def weights(self) -> Tensor:
        return draw((self.n,), seed=2).clone()

    @cached_property
    def tensor(self) -> Tensor:
        return draw((self.n, WIDTH), seed=2).clone()

    @cached_property
    def tensor_rows(self) -> Tensor:
        return draw((len(self.index), WIDTH), seed=2).clone()

    @cached_property
    def tensor_0d(self) -> Tensor:
        return torch.tensor(0.5)

    # What containers are converted from.

    @cached_property
    def source(self) -> dict[str, Any]:
        return nest(self.make_entries((self.n,), seed=1))

    @cached_property
    def source_rows(self) -> dict[str, Any]:
        return nest(self.make_entries((len(self.index),), seed=1))

    @cached_property
    def fields(self) -> dict[str, Any]:
        return dict(self.other.items())

    @cached_property
    def dataclass(self) -> object:
        # Containers, because the peer would keep a dict as one object.
        fields = dict(self.td.items())
        return dataclasses.make_dataclass("Source", list(fields))(**fields)

    @cached_property
    def namedtuple(self) -> tuple[Any, ...]:
        return collections.namedtuple("Source", list(self.source))(**self.source)

    @cached_property
    def schema(self) -> dict[str, tuple[list[int], torch.dtype]]:
        return {f"a{i}": ([WIDTH], torch.float32) for i in range(8)}

    @cached_property
    def from_pytree(self) -> TensorDictBase:
        return TensorDict.from_pytree(self.source)

    @cached_property
    def state_dict(self) -> dict[str, Any]:
        return self.other.state_dict()

    @cached_property
    def printed(self) -> str:
        return repr(self.td)

    def new_class(self) -> type:
        return type("Fields", (), {"__annotations__": {"a": Tensor, "b": Tensor}})

    # Tables, whose columns have one number in each row.

    @cached_property
    def columns(self) -> dict[str, Tensor]:
        return {f"a{i}": draw((self.n,), seed=i).clone() for i in range(8)}

    @cached_property
    def table(self) -> TensorDictBase:
        return TensorDict(self.columns, [self.n])

    @cached_property
    def struct_array(self) -> np.ndarray:
        return self.table.to_struct_array()

    @cached_property
    def data_frame(self) -> object:
        return self.table.to_pandas()

    @cached_property
    def arrow_table(self) -> object:
        return tensordict.to_arrow(self.table)

    # Modules.

    def make_module(self, seed: int) -> torch.nn.Module:
        torch.manual_seed(seed)
        return torch.nn.Sequential(*[torch.nn.Linear(WIDTH, WIDTH) for _ in range(8)])

    @cached_property
    def module(self) -> torch.nn.Module:
        return self.make_module(seed=0)

    @cached_property
    def other_module(self) -> torch.nn.Module:
        return self.make_module(seed=1)

    @cached_property
    def parameters(self) -> TensorDictBase:
        return TensorDict.from_module(self.other_module)

    # Files.

    @cached_property
    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        """A directory that is removed with this object."""
        return tempfile.TemporaryDirectory()

    def path_of(self, name: str) -> str:
        return str(Path(self.scratch.name, name))

    def new_path(self) -> str:
        """Remove what the last call wrote, and return a path that does not exist."""
        folder = Path(self.path_of("output"))
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir()
        return str(folder / "data")

    def file_from(self, write: Callable[[str], object]) -> str:
        """Return the path of a file that the method `write` makes on the first call."""
        if write.__name__ not in self.files:
            path = self.path_of(write.__name__)
            write(path)
            self.files[write.__name__] = path
        return self.files[write.__name__]

    @cached_property
    def store(self) -> str:
        return self.file_from(self.other.save)

    @cached_property
    def mapped(self) -> TensorDictBase:
        return self.td.memmap(self.path_of("mapped"))

    @cached_property
    def archive(self) -> str:
        tensordict.pack_memmap(self.store, self.path_of("archive.tdz"))
        return self.path_of("archive.tdz")

    @cached_property
    def safetensors_file(self) -> str:
        tensordict.to_safetensors(self.td, self.path_of("data.safetensors"))
        return self.path_of("data.safetensors")

    def new_store(self) -> TensorDictBase:
        return TensorDict(a0=self.tensor, batch_size=[self.n]).memmap_(self.new_path())

    def new_storage(self, store: TensorDictBase) -> torch.UntypedStorage:
        """Return the storage of a file in the store, for the key "new"."""
        path = str(Path(store.saved_path, "new.memmap"))
        return torch.from_file(path, shared=True, size=self.n * WIDTH).untyped_storage()


class NamedInputs(Inputs):
    def wrap(self, entries: Flat, shape: Shape) -> TensorDictBase:
        names = ["row", "column"][: len(shape)]
        return TensorDict(nest(entries), shape, device="cpu", names=names or None)


class MixedDenseInputs(Inputs):
    def make_entries(self, shape: Shape, seed: int) -> Flat:
        return self.make_numbers(shape, seed) | {"text": "reach"}

    def make_numbers(self, shape: Shape, seed: int) -> Flat:
        entries = {}
        for i, (key, x) in enumerate(super().make_entries(shape, seed).items()):
            dtype = MIXED_DTYPES[i % len(MIXED_DTYPES)]
            entries[key] = (x if dtype.is_floating_point else x * 8).to(dtype)
        return entries


class MixedLastInputs(MixedDenseInputs):
    def make_entries(self, shape: Shape, seed: int) -> Flat:
        return self.make_numbers(shape, seed) | self.make_extras(shape, seed)

    def make_extras(self, shape: Shape, seed: int) -> Flat:
        """Return a string and a ragged entry. A jagged tensor needs exactly one batch dimension."""
        if len(shape) != 1:
            return {"text": "reach", "ragged": draw((*shape, 4, WIDTH), seed).clone()}
        offsets = ragged_offsets(shape[0])
        values = draw((int(offsets[-1]), WIDTH), seed).clone()
        if hasattr(tensordict, "nested"):
            ragged = tensordict.nested.nested_tensor(values.split(offsets.diff().tolist()))
        else:
            ragged = torch.nested.nested_tensor_from_jagged(values, offsets)
        return {"text": "reach", "ragged": ragged}

    def buffers(self) -> list[Tensor]:
        return super().buffers() + [self.entries["ragged"].values()]


class MixedFirstInputs(MixedLastInputs):
    def make_entries(self, shape: Shape, seed: int) -> Flat:
        return self.make_extras(shape, seed) | self.make_numbers(shape, seed)


class RecordInputs(Inputs):
    def wrap(self, entries: Flat, shape: Shape) -> TensorDictBase:
        fields = nest(entries)
        for side in ("left", "right"):
            fields[side] = Side(**fields[side], batch_size=shape)
        return Record(**fields, batch_size=shape)


class LazyInputs(Inputs):
    n = LAZY_ROWS

    def wrap(self, entries: Flat, shape: Shape) -> TensorDictBase:
        if not shape:
            return super().wrap(entries, shape)
        members = [{key: x[i] for key, x in entries.items()} for i in range(shape[0])]
        return tensordict.lazy_stack([TensorDict(nest(member), shape[1:]) for member in members])


class LargeInputs(Inputs):
    n = LARGE_ENTRY_BYTES // (WIDTH * torch.float32.itemsize)


INPUTS: dict[str, type[Inputs]] = {
    "plain": Inputs,
    "named": NamedInputs,
    "mixed_first": MixedFirstInputs,
    "mixed_last": MixedLastInputs,
    "mixed_dense": MixedDenseInputs,
    "record": RecordInputs,
    "lazy": LazyInputs,
    "large": LargeInputs,
}


def make_variables(container: str, names: set[str]) -> dict[str, Any]:
    """Return the globals for code that uses `names`."""
    inputs = INPUTS[container]()
    variables = {name: getattr(inputs, name) for name in names if hasattr(type(inputs), name)}
    return GLOBALS | variables | {"inputs": inputs}  # The files last as long as `inputs`.
