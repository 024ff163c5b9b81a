"""Work that must not grow with the number of entries, samples or lengths."""

import numpy as np
import pytest
from helpers import grid

from tensordict import cat, pad_sequence, stack


@pytest.fixture
def compilations():
    """A list that grows whenever JAX compiles."""
    monitoring, events = pytest.importorskip("jax.monitoring"), []

    def listener(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    monitoring.register_event_duration_secs_listener(listener)
    yield events
    monitoring.unregister_event_duration_listener(listener)


OPERATIONS = {
    "int": lambda td, i: td[i],
    "slice": lambda td, i: td[i : i + 2],
    "list": lambda td, i: td[[i, 0]],
    "write": lambda td, i: td.at[i].set(i),
    "add": lambda td, i: td + i,
    "reshape": lambda td, i: td.reshape(1, -1),
    "stack": lambda td, i: stack([td, td]),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_jax_compiles_once_for_all_entries_and_positions(on_jax, compilations, name):
    td = on_jax.make({f"x{width}": grid(7, width) for width in range(11, 16)}, [7])
    compilations.clear()
    for position in [0, 1, 2, 3] * 3:
        OPERATIONS[name](td, position)
    assert len(compilations) == 1


def test_jax_batches_of_ever_new_lengths_compile_nothing(on_jax, compilations):
    td = on_jax.grid(61)
    compilations.clear()
    for length in range(17, 40):
        rows = np.arange(length)[::-1]
        batch = (
            cat([td[rows], td[:length].clone()]).reshape(2, -1).transpose(0, 1).expand(1, -1, -1)
        )
        on_jax.check_rows(batch, np.stack([rows, rows[::-1]], 1)[None])
    assert compilations == []


def test_jax_padding_compiles_nothing_for_new_lengths(on_jax, compilations):
    samples = [on_jax.make({"x": grid(n), "y": np.ones(n, bool)}, [n]) for n in range(17, 40)]
    pad_sequence(samples[:2], return_mask=True)
    compilations.clear()
    pad_sequence(samples, return_mask=True)
    assert compilations == []


def test_torch_pads_many_samples_in_as_few_calls_as_some(on_torch):
    torch = pytest.importorskip("torch")

    def calls(count):
        seen = []

        class Recorder(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                result = func(*args, **(kwargs or {}))
                seen.extend([func] * (isinstance(result, torch.Tensor) or result is None))
                return result

        samples = [on_torch.make({"x": grid(1 + n % 9)}) for n in range(count)]
        with Recorder():
            pad_sequence(samples, return_mask=True)
        return len(seen)

    assert calls(400) == calls(100)


def test_torch_moves_small_tensors_in_one_transfer_for_each_dtype():
    torch = pytest.importorskip("torch")
    from tensordict_torch._transfers import moved_in_bulk

    transfers = []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            transfers.extend([args[0].numel()] if func is torch.Tensor.to else [])
            return func(*args, **(kwargs or {}))

    small = [torch.rand(shape) for shape in ((), (2, 3), (0, 2), (4,))]
    small += [torch.tensor([n % 2 == 0]) for n in range(5)]
    others = [torch.ones(100_000), torch.ones(2, requires_grad=True), torch.ones(2, 3).T]
    with Recorder():
        moved = moved_in_bulk(small + others, torch.device("cpu"), False)
    assert transfers == [11, 5, 100_000, 2, 6]
    assert all(a.dtype == b.dtype and a.equal(b) for a, b in zip(small + others, moved))
    assert not any(x._is_view() for x in moved[: len(small)])
