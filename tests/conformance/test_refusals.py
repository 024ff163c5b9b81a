"""Bad arguments raise an error that gives the fix, and change nothing."""

import numpy as np
import pytest
from helpers import refused

import tensordict
from tensordict import LazyStackedTensorDict, NonTensorData, TensorDict, nested
from tensordict.utils import isin


def endless():
    loop = {}
    loop["again"] = loop
    return loop


MASK = [True, False]

# By a part of the message, the type of the error and a call on `lib.grid(2)`.
CALLS = {
    "source must be a mapping": (ValueError, lambda td: TensorDict([td])),
    "Drop auto_batch_size": (
        ValueError,
        lambda td: TensorDict.from_dict(td, batch_dims=1, auto_batch_size=False),
    ),
    "batch_size or auto_batch_size": (
        TypeError,
        lambda td: TensorDict.from_any((td["id"],), batch_size=[2], auto_batch_size=True),
    ),
    "100 levels": (ValueError, lambda td: TensorDict.from_any(endless())),
    "100 levels.*again": (ValueError, lambda td: td.update(endless())),
    "batch_dims cannot be negative": (RuntimeError, lambda td: td.auto_batch_size_(-1)),
    "must be strings or None": (TypeError, lambda td: setattr(td, "names", [1])),
    "'masked'.*lose its mask": (TypeError, lambda td: td.set("masked", np.ma.masked_all(2))),
    "Two values would be stored": (KeyError, lambda td: TensorDict({"a": 1, ("a",): 2})),
    "'id'.*not a container": (ValueError, lambda td: td["id", "below"]),
    "`in` looks for a key": (RuntimeError, lambda td: 0 in td),
    "from an empty container": (KeyError, lambda td: td.empty().popitem()),
    "separator must be a non-empty": (ValueError, lambda td: td.flatten_keys("")),
    "combine it with inplace=True": (
        ValueError,
        lambda td: td.select(as_tensordict=True, inplace=True),
    ),
    # Shapes.
    "at least one size": (RuntimeError, lambda td: td[:1].unflatten(0, ())),
    "Cannot move dimensions": (ValueError, lambda td: td[None].movedim((0, 1), (0, 0))),
    "by position or by keyword": (TypeError, lambda td: td.view(2, size=(2,))),
    "batch_size only together with a dtype": (TypeError, lambda td: td.view(2, batch_size=[2])),
    "Give the other container that key": (KeyError, lambda td: td.expand_as(td.exclude("obs"))),
    "start=1 and length=2": (IndexError, lambda td: td.narrow(0, 1, 2)),
    "sections must be positive": (RuntimeError, lambda td: td.tensor_split(0)),
    "Pass dim": (ValueError, lambda td: tensordict.dense_stack_tds([td, td])),
    "out must be a container": (TypeError, lambda td: tensordict.stack([td], out=td["id"])),
    "Leave batch_size out": (RuntimeError, lambda td: LazyStackedTensorDict(td, batch_size=[2])),
    "Member 0 cannot be in": (TypeError, lambda td: LazyStackedTensorDict(NonTensorData("a"))),
    "a list or a tuple of arrays": (TypeError, lambda td: nested.nested_tensor(td["obs"])),
    "at least one nested tensor": (RuntimeError, lambda td: nested.cat([])),
    # Writes.
    "an array into entry 'inner'": (RuntimeError, lambda td: td.set_("inner", td["obs"])),
    "an array into entry 'tag'": (RuntimeError, lambda td: td.set_("tag", td["id"])),
    r"\('id', 'below'\)": (KeyError, lambda td: td.__setitem__(0, {("id", "below"): 1})),
    # Maths.
    "disagree on entry 'id'": (RuntimeError, lambda td: td == td.copy().set("id", ["a", "b"])),
    "'intersection', an array or a number": (ValueError, lambda td: td.add(td, default="union")),
    "key_transform cannot be combined": (
        TypeError,
        lambda td: td.sum(reduce=True, key_transform=str.upper),
    ),
    "give distinct keys": (
        KeyError,
        lambda td: td.select("id", "obs").sum(key_transform=lambda key: "same"),
    ),
    "other must be a container": (TypeError, lambda td: td.where(MASK, "text")),
    "'id'.*condition must be boolean": (TypeError, lambda td: np.where(td, td, td)),
    "'id'.*would become": (
        RuntimeError,
        lambda td: td.select("id").where(MASK, np.zeros((2, 2), "int32")),
    ),
    "number of batch dimensions": (RuntimeError, lambda td: isin(td, td[None], "id")),
    "inplace=True cannot be combined with": (
        ValueError,
        lambda td: td.apply(abs, inplace=True, out=td),
    ),
    "needs at least one array": (RuntimeError, lambda td: td.empty().cat_from_tensordict()),
    "out has shape": (RuntimeError, lambda td: td.select("id").cat_from_tensordict(out=td["obs"])),
    # Conversions.
    "got dtype twice": (TypeError, lambda td: td.to("int32", dtype="int32")),
    "is not a dtype": (RuntimeError, lambda td: td.new_zeros([2], dtype=object())),
    "True, False or 'numpy'": (ValueError, lambda td: td.to_dict(convert_tensors="list")),
    "need convert_nodes": (TypeError, lambda td: td.tolist(convert_nodes=False, tolist_first=True)),
    "fields must be among": (ValueError, lambda td: td.attrs(fields=["size"])),
    "no entry needs padding": (RuntimeError, lambda td: td.to_padded_tensor(mask_key="mask")),
    "both rtol and atol": (ValueError, lambda td: tensordict.assert_close(td, td, rtol=0.1)),
    # Storage and workers.
    "path is empty": (ValueError, lambda td: td.save("")),
    "cannot be pinned": (ValueError, lambda td: td.consolidate(pin_memory=True, share_memory=True)),
    "not mapped from a directory": (RuntimeError, lambda td: td.memmap_refresh_()),
    "fn must be a function": (TypeError, lambda td: td.map("abs")),
    "either pool or executor": (TypeError, lambda td: td.map(abs, pool=1, executor=1)),
    "must be a multiprocessing pool": (TypeError, lambda td: td.map(abs, pool=1)),
    "out must be a container, got a": (TypeError, lambda td: td.map(abs, out=[])),
    "out has batch size": (RuntimeError, lambda td: td.map(abs, out=td[:1])),
}


@pytest.mark.parametrize("message", CALLS)
def test_bad_arguments(lib, message):
    td, (error, call) = lib.grid(2), CALLS[message]
    with refused(td, error, message):
        call(td)


NESTED_CALLS = {
    "needs an array with the same shape in every row": lambda td: td.to_struct_array(),
    "new_tensor supports only ordinary arrays": lambda td: td.new_tensor([1]),
    "with a dim does not support .* a nested tensor": lambda td: td.sum(0, reduce=True),
    "Cannot add at an index": lambda td: td.at[0].add(1),
    "give an array for each row": lambda td: td.set_at_("parts", "text", slice(None)),
}


@pytest.mark.parametrize("message", NESTED_CALLS)
def test_what_a_nested_tensor_cannot_do(lib, message):
    td = lib.make({"parts": nested.nested_tensor([lib.array([1]), lib.array([2, 3])])}, [2])
    with pytest.raises(RuntimeError, match=message) as caught:
        NESTED_CALLS[message](td)
    assert "'parts'" in str(caught.value)
    assert td["parts"].tolist() == [[1], [2, 3]]


def test_names_that_conflict_are_refused(lib):
    td = lib.grid(2).refine_names("row")
    with refused(td, RuntimeError, r"names \['time'\] of entry 'child' conflict"):
        td["child"] = lib.grid(2).refine_names("time")


def test_a_failed_update_takes_back_the_names_that_it_shared(lib):
    td = lib.grid(2)
    with refused(td, RuntimeError, "'long'"):
        td.update({"child": lib.grid(2).refine_names("row"), "long": lib.zeros(3)})


def test_a_failed_update_leaves_a_view_writing_to_its_parent(lib):
    td = lib.make({"x": [1, 2, 3]}, [3])
    view = td[:2]
    with refused(view, RuntimeError, "'long'"):
        view.update({"x": lib.array([5, 5]), "long": lib.zeros(3)})
    view.set_("x", lib.array([7, 8]))
    lib.check(td["x"], [7, 8, 3])
