"""`unpad_sequence`, and that it reverses `pad_sequence`."""

import numpy as np
import pytest
from conformance.test_random_programs import run
from helpers import grid, host, snapshot
from hypothesis import strategies as st

from tensordict import LazyStackedTensorDict, collate, pad_sequence, unpad_sequence

T, F = True, False


def rows(td, key="x"):
    return [host(sample[key]).tolist() for sample in td]


def draw_options(draw):
    fixed = draw(st.sampled_from([{}, {"length": 4}, {"pad_to_multiple_of": 2}]))
    return {"padding_side": draw(st.sampled_from(["left", "right"])), **fixed}


def check_round_trip(samples, pad_dim, options):
    padded = pad_sequence(samples, pad_dim, return_mask=True, **options)
    found = unpad_sequence(padded, pad_dim=pad_dim)
    assert isinstance(found, LazyStackedTensorDict)
    assert list(map(snapshot, found.tensordicts)) == list(map(snapshot, samples))


def test_pad_then_unpad_returns_samples_whose_entries_have_their_own_lengths(lib):
    def check(draw):
        dim, batch = draw(st.sampled_from([(0, ()), (1, ()), (-1, ()), (-2, ()), (1, (2,))]))

        def array(start):
            shape = [2, 2]
            shape[dim] = draw(st.integers(0, 3))
            return grid(*shape, start=start)

        samples = [
            lib.make({"x": array(place), "sub": {"y": array(9) % 2 == 0}, "s": f"s{place}"}, batch)
            for place in range(draw(st.integers(1, 3)))
        ]
        check_round_trip(samples, dim, draw_options(draw))

    run(lib, check, 90)


def test_pad_then_unpad_returns_samples_whose_batch_is_the_length(lib):
    def check(draw):
        before, after = draw(st.sampled_from([((), ()), ((2,), ()), ((), (2,))]))
        lengths = draw(st.lists(st.integers(0, 3), min_size=1, max_size=3))
        samples = [lib.grid(*before, n, *after, start=i) for i, n in enumerate(lengths)]
        if not before and draw(st.booleans()):
            samples = [lib.make({"steps": sample, "task": "reach"}) for sample in samples]
        check_round_trip(samples, len(before), draw_options(draw))

    run(lib, check, 60)


@pytest.mark.parametrize("dtype", ["bool", "int32"])
def test_one_mask_serves_every_entry(lib, dtype):
    padded = lib.make({"x": grid(3, 3), "y": grid(3, 3, 1), "label": [7, 8, 9]}, [3])
    td = unpad_sequence(padded, lib.array([[0, 1, 0], [1, 1, 1], [0, 0, 0]], dtype))
    assert (rows(td), rows(td, "y")[0]) == ([[1], [3, 4, 5], []], [[1]])
    lib.check(td["label"], [7, 8, 9])


def test_the_masks_of_collate_can_be_named(lib):
    samples = [lib.make({"x": [1] * n, "label": n}) for n in (2, 1)]
    td = unpad_sequence(collate(samples, pad_keys=["x"], mask_key="valid"), "valid")
    assert (rows(td), rows(td, "label"), "valid" in td) == ([[1, 1], [1]], [2, 1], F)


@pytest.mark.in_memory
def test_the_samples_are_views_where_there_are_any(lib):
    padded = lib.make({"x": [[1, 2], [3, 4]]}, [2], names=["sample"])
    td = unpad_sequence(padded, lib.array([[T, F], [T, T]])).zero_()
    lib.check(padded["x"], [[0, 2], [0, 0]] if lib.mutable else [[1, 2], [3, 4]])
    assert td.names == ["sample"]


def test_a_batch_without_samples(lib):
    padded = lib.make({"x": lib.zeros(0, 2)}, [0])
    assert unpad_sequence(padded, lib.zeros(0, 2, dtype="bool")).batch_size == (0,)


@pytest.mark.parametrize(
    ("mask", "options", "error", "match"),
    [
        (None, {}, ValueError, "return_mask"),
        ("absent", {}, ValueError, "absent"),
        ([[T, F, T]], {}, ValueError, "Row 0.*gap"),
        ([[T, T]], {}, ValueError, "'x'.*length 3"),
        ([[1, 2, 0]], {}, ValueError, "0 and 1"),
        ([[T, T, F]], {"pad_dim": 1}, IndexError, "'x'"),
        ({"other": [[T, T, F]]}, {}, KeyError, "'x'"),
    ],
    ids=str,
)
def test_a_mask_that_does_not_fit_is_refused(lib, mask, options, error, match):
    if isinstance(mask, (list, dict)):
        mask = lib.make({"mask": mask}, [1])["mask"]
    with pytest.raises(error, match=match):
        unpad_sequence(lib.make({"x": grid(1, 3)}, [1]), mask, **options)


def test_the_batch_needs_a_dimension(lib):
    with pytest.raises(ValueError, match="batch_size"):
        unpad_sequence(lib.make({"x": grid(1, 3)}), np.ones((1, 3), bool))
