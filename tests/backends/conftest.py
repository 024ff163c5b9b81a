from typing import Any

import pytest

from tensordict import TensorClass, TensorDict, lazy_stack


class Subclass(TensorDict):
    pass


# The keys that the tests use.
FIELDS = """a agents allocated b bare cfg flag halved head hidden host id ids info key masks n new
next obs other renamed scale sizes table tag task total value w x y""".split()  # noqa: SIM905


class Record(TensorClass):
    __annotations__ = dict.fromkeys(FIELDS, Any)


def record(entries, batch_size, **options):
    return Record.from_tensordict(TensorDict(entries, batch_size, **options))


def lazy(entries, batch_size, **options):
    """Stack along the last batch dimension, so that the number of rows can change."""
    dense = TensorDict(entries, batch_size, **options)
    if not dense.ndim:
        return dense
    members = [dense[..., place] for place in range(dense.shape[-1])]
    return lazy_stack(members, -1, stack_dim_name=dense.names[-1])


DENSE_KINDS = {"dense": TensorDict, "subclass": Subclass, "record": record}
KINDS = {**DENSE_KINDS, "lazy": lazy}


@pytest.fixture(params=KINDS.values(), ids=KINDS)
def make(request):
    """Build each kind of container from `(entries, batch_size, **options)`."""
    return request.param


@pytest.fixture(params=DENSE_KINDS.values(), ids=DENSE_KINDS)
def make_dense(request):
    """Like `make`, for the kinds that hold each entry as one array. A lazy stack has none."""
    return request.param
