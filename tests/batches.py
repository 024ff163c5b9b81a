"""One small batch in every kind of container, for the tests of libraries that take them apart."""

from typing import Any

from tensordict import TensorClass, TensorDict, TypedTensorDict, lazy_stack, tensorclass

OPTIONS = {"names": ["row"]}


class Subclass(TensorDict):
    pass


class OwnInit(TensorDict):
    def __init__(self, entries, rows=None):
        super().__init__(entries, rows)


class Record(TensorClass):
    x: Any
    n: TensorDict
    task: str
    unset: Any = None


@tensorclass(frozen=True)
class Frozen:
    x: Any
    n: dict[str, Any]
    task: str


class OwnRecordInit(TensorClass):
    x: Any
    n: TensorDict
    task: str

    def __init__(self, x, y):
        self.x, self.n, self.task = x, TensorDict(y=y, batch_size=len(y)), "reach"


class Typed(TypedTensorDict):
    task: str


def entries(x, y):
    return {"x": x, "n": {"y": y}, "task": "reach"}


def dense(x, y):
    return TensorDict(entries(x, y), len(x), **OPTIONS)


def record(x, y):
    return Record.from_tensordict(dense(x, y))


def stacked(make):
    def stack(x, y):
        return lazy_stack(make(x, y).unbind(0), stack_dim_name="row")

    return stack


KINDS = {
    "dense": dense,
    "subclass": lambda x, y: Subclass(entries(x, y), len(x), **OPTIONS),
    "subclass with __init__": lambda x, y: OwnInit(entries(x, y), len(x)).refine_names("row"),
    "record": record,
    "frozen record": lambda x, y: Frozen(**entries(x, y), batch_size=len(x), **OPTIONS),
    "record with __init__": lambda x, y: OwnRecordInit(x, y, batch_size=len(x), **OPTIONS),
    "typed, with other keys": lambda x, y: Typed.from_tensordict(dense(x, y)),
    "lazy": stacked(dense),
    "lazy records": stacked(record),
}
"""Each makes a batch of the rows of `x` and `y`."""


def assert_like(batch, make, rows=4):
    """Check everything about a batch but the values of its arrays."""
    model = make(batch["x"], batch["n"]["y"])
    assert (type(batch), type(batch["n"])) == (type(model), type(model["n"]))
    assert (batch.batch_size, batch.names) == ((rows,), ["row"])
    assert batch[rows - 1]["task"] == "reach"
    assert set(batch.keys(True)) == set(model.keys(True))
