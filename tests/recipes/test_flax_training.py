"""The recipe that trains with flax and optax, and resumes from a checkpoint."""

from itertools import islice

import jax
import numpy as np
from flax import serialization


def test_the_program_learns_and_resumes_identically(recipe, capsys):
    recipe.main()
    output = capsys.readouterr().out
    assert float(output.split()[2].rstrip(".")) < recipe.make_data()["target"].var() / 10
    assert output.endswith("identical: True\n")


def test_each_epoch_has_every_row_in_a_new_order_and_any_step_can_be_the_first(recipe):
    def rows(first, stop):
        batches = islice(recipe.batches_from(recipe.make_data(), first), stop - first)
        return [batch["row"].tolist() for batch in batches]

    epochs = np.reshape(rows(0, 12), (3, 64))
    assert (np.sort(epochs) == np.arange(64)).all()
    assert len(np.unique(epochs, axis=0)) == 3
    for first in range(12):
        assert rows(first, 12) == rows(0, 12)[first:]


def test_a_restored_state_steps_like_the_saved_one_does_on_dicts(recipe, tmp_path):
    data = recipe.make_data()
    saved = recipe.train(recipe.initial_state(data, seed=0), data, until=6)
    recipe.save(saved, tmp_path / "checkpoint")
    template = recipe.initial_state(data, seed=1)
    restored = serialization.from_bytes(template, (tmp_path / "checkpoint").read_bytes())
    found = recipe.train(restored, data, until=7)

    batch = next(recipe.batches_from(data, 6)).to_dict()
    rngs = {"dropout": jax.random.fold_in(saved.key, 6)}

    def losses_of(params):
        return (saved.apply_fn(params, batch["inputs"], rngs=rngs) - batch["target"]) ** 2

    @jax.jit
    def step(state):
        grads = jax.grad(lambda params: losses_of(params).mean())(state.params)
        return state.apply_gradients(grads=grads).params, losses_of(state.params)

    params, losses = step(saved)
    for ours, expected in zip(jax.tree.leaves(found.params), jax.tree.leaves(params), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-6)
    np.testing.assert_allclose(found.history["loss"][batch["row"]], losses, atol=1e-5)
    assert np.bincount(found.history["visits"]).tolist() == [0, 16, 48]
