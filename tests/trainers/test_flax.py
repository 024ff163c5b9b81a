"""Containers in `flax.serialization` and in orbax."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from batches import KINDS, assert_like
from flax import serialization
from stores import run_python

from tensordict import MetaData, NonTensorStack, TensorDict, UnbatchedTensor, lazy_stack, nested


def restored(target, saved):
    return serialization.from_bytes(target, serialization.to_bytes(saved))


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("abstract", [False, True])
def test_bytes_give_back_every_kind(make, abstract):
    x = jnp.arange(8.0).reshape(4, 2)
    target = make(x * 0, x[:, 0] * 0)
    target = jax.eval_shape(lambda td: td, target) if abstract else target
    batch = restored({"all": [target]}, {"all": [make(x, x[:, 0])]})["all"][0]
    assert_like(batch, make)
    assert (batch["x"].tolist(), batch["n", "y"].tolist()) == (x.tolist(), [0, 2, 4, 6])
    assert (batch.backend, batch.is_locked) == ("jax", target.is_locked)


def test_the_state_is_that_of_a_dict_with_the_same_entries():
    entries = {"x": jnp.arange(2), "n": {"task": "reach"}}
    td = TensorDict(entries, [2])
    assert jax.tree.structure(serialization.to_state_dict(td)) == jax.tree.structure(entries)
    assert restored(td, {"x": np.int32([5, 6]), "n": {"task": "go"}})[1].to_dict() == {
        "x": 6,
        "n": {"task": "go"},
    }


def test_non_tensor_values_come_from_the_bytes():
    def batch(word, size):
        tags = NonTensorStack.from_list([[word + row + step for step in "xy"] for row in "ab"])
        config = MetaData({"size": (size, None), "rates": [0.5]})
        return TensorDict(x=jnp.ones((2, 2)), tag=tags, task=word, config=config, batch_size=[2, 2])

    td = restored(batch("old", 1), batch("new", 2))
    assert (td["tag"], td["task"]) == ([["newax", "neway"], ["newbx", "newby"]], "new")
    assert (type(td.get("config")), td["config"]) == (MetaData, {"size": (2, None), "rates": [0.5]})


def test_another_object_comes_from_the_target_unless_each_row_has_one():
    saved, target = (TensorDict(x=jnp.ones(2), f=f, batch_size=[2]) for f in (min, max))
    assert restored(target, saved)["f"] is max
    with pytest.raises(TypeError, match=r"rows of 'f'.*Exclude"):
        serialization.to_bytes(saved.set("f", NonTensorStack(min, max)))


def test_nested_and_unbatched_entries_and_members_that_differ():
    def batch(*lengths):
        parts = nested.nested_tensor([jnp.arange(n) for n in lengths])
        table = UnbatchedTensor(jnp.full(3, lengths[0]))
        return TensorDict(parts=parts, table=table, batch_size=[2])

    td = restored(batch(2, 1), batch(1, 2))
    assert (td["parts"].tolist(), td[0]["table"].tolist()) == ([[0], [0, 1]], [1, 1, 1])

    def uneven(word, value):
        return lazy_stack([TensorDict(a=jnp.full(1, value), s=word), TensorDict(b=jnp.ones(2))])

    stack = restored(uneven("old", 0), uneven("new", 7))
    assert (stack[0]["a"].tolist(), stack[0]["s"], stack[1]["b"].shape) == ([7], "new", (2,))


@pytest.mark.parametrize("xp", [np, jnp])
def test_the_result_has_the_saved_rows_and_can_be_written(xp):
    td = restored(*[TensorDict(x=xp.ones(rows), batch_size=[rows]) for rows in (1, 3)])
    td[0] = 5
    assert (td.batch_size, td["x"].tolist()) == ((3,), [5, 1, 1])


def test_other_keys_are_refused():
    with pytest.raises(ValueError, match=r"'./n'.*target has \['a'\].*state has \['b'\]"):
        restored(TensorDict(n={"a": jnp.ones(1)}), TensorDict(n={"b": jnp.ones(1)}))


@pytest.mark.parametrize(
    "imports", ["flax, tensordict", "tensordict, flax", "jax, tensordict, flax"]
)
def test_any_order_of_imports(imports):
    program = f"""
        import {imports}
        print(flax.serialization.to_state_dict(tensordict.TensorDict(x=[1])))
    """
    assert run_python(program) == "{'x': array([1])}"


def test_flax_is_not_imported_for_us():
    assert run_python("import sys, jax, tensordict; print('flax' in sys.modules)") == "False"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_orbax_stores_the_arrays_and_takes_the_rest_from_the_target(tmp_path):
    from orbax.checkpoint import StandardCheckpointer

    def batch(value, tags):
        return TensorDict(x=jnp.full(2, value), tag=tags, batch_size=[2])

    with StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "step", {"batch": batch(1.0, ["a", "b"])})
        checkpointer.wait_until_finished()
        td = checkpointer.restore(tmp_path / "step", {"batch": batch(0.0, ["c", "d"])})["batch"]
    assert (td.batch_size, td["x"].tolist(), td["tag"]) == ((2,), [1, 1], ["c", "d"])
