"""Train a flax model on containers, and resume from a checkpoint with identical results."""

import tempfile
from collections.abc import Iterator
from itertools import chain, count, islice
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, serialization
from flax.training.train_state import TrainState

from tensordict import TensorDict

BATCH_SIZE = 16


class Model(linen.Module):
    """A small network with dropout, whose input is a container."""

    @linen.compact
    def __call__(self, inputs: TensorDict) -> jax.Array:
        features = jnp.concatenate([inputs["position"], inputs["velocity"]], axis=-1)
        hidden = linen.Dropout(0.1, deterministic=False)(linen.relu(linen.Dense(32)(features)))
        return linen.Dense(1)(hidden)[..., 0]


class State(TrainState):
    """All that a resumed run needs. `TrainState` has the step, parameters and optimizer state."""

    key: jax.Array
    history: TensorDict  # For each row of the data: its latest loss, and how often it was used.


def make_data(rows: int = 64) -> TensorDict:
    """Return a data set in host memory, as NumPy arrays and strings."""
    position, velocity = np.random.default_rng(0).normal(size=(2, rows, 3)).astype(np.float32)
    return TensorDict(
        inputs={"position": position, "velocity": velocity},
        target=(position + velocity).sum(-1),
        row=np.arange(rows),
        name=[f"sample-{row}" for row in range(rows)],
        batch_size=[rows],
    )


def initial_state(data: TensorDict, seed: int) -> State:
    """Return the state before the first step."""
    init_key, key = jax.random.split(jax.random.PRNGKey(seed))
    model = Model()
    params = model.init(init_key, data[:1]["inputs"].to_backend("jax"))
    rows = len(data)
    history = TensorDict(loss=jnp.zeros(rows), visits=jnp.zeros(rows, int), batch_size=[rows])
    optimizer = optax.adam(0.02)
    return State.create(apply_fn=model.apply, params=params, tx=optimizer, key=key, history=history)


@jax.jit
def train_step(state: State, batch: TensorDict) -> State:
    """Return the state after one step of the optimizer."""

    def loss_of(params: optax.Params) -> tuple[jax.Array, jax.Array]:
        rngs = {"dropout": jax.random.fold_in(state.key, state.step)}
        losses = (state.apply_fn(params, batch["inputs"], rngs=rngs) - batch["target"]) ** 2
        return losses.mean(), losses

    grads, losses = jax.grad(loss_of, has_aux=True)(state.params)
    rows = batch["row"]
    visits = state.history["visits"][rows] + 1
    history = state.history.at[rows].set({"loss": losses, "visits": visits})
    return state.apply_gradients(grads=grads, history=history)


def batches_from(data: TensorDict, step: int) -> Iterator[TensorDict]:
    """Yield shuffled batches without end. The step number alone decides which batch is next."""
    first_epoch, skipped = divmod(step, len(data) // BATCH_SIZE)
    epochs = (
        data.batches(BATCH_SIZE, shuffle=True, seed=epoch, drop_last=True)
        for epoch in count(first_epoch)
    )
    return islice(chain.from_iterable(epochs), skipped, None)


def train(state: State, data: TensorDict, until: int) -> State:
    """Train up to step `until`."""
    for batch in islice(batches_from(data, int(state.step)), until - int(state.step)):
        # Strings are static under jit, so each new batch of names would compile again.
        state = train_step(state, batch.exclude("name").to_backend("jax"))
    return state


def save(state: State, path: Path) -> None:
    """Write a checkpoint. If the process is killed meanwhile, the previous one survives."""
    partial = path.with_suffix(".partial")
    partial.write_bytes(serialization.to_bytes(state))
    partial.replace(path)


def main() -> None:
    """Run the recipe."""
    data = make_data()
    start = initial_state(data, seed=0)
    uninterrupted = train(start, data, until=40)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checkpoint.msgpack")
        save(train(start, data, until=18), path)
        # The template has another seed, so every value must come from the file.
        restored = serialization.from_bytes(initial_state(data, seed=1), path.read_bytes())
    resumed = train(restored, data, until=40)

    losses = resumed.history["loss"]
    print(f"Mean loss: {losses.mean():.3f}. Hardest row: {data[int(losses.argmax())]['name']}.")
    identical = serialization.to_bytes(resumed) == serialization.to_bytes(uninterrupted)
    print(f"The resumed run is identical: {identical}")


if __name__ == "__main__":
    main()
