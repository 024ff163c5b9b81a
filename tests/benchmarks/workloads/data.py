"""The seeded data that several groups of workloads share."""

from typing import Any

import numpy as np
from frameworks import Array, Framework

from tensordict import TensorDict

Flat = dict[str, Any]

ROWS = 256
# A flat dict joins the parts of a nested key with dots.
KEYS = [f"a{i}" for i in range(8)] + [
    f"{side}.b{i}" for side in ("left", "right") for i in range(4)
]


def make_flat(fw: Framework, rows: int = ROWS, seed: int = 0) -> Flat:
    """Return 16 float32 arrays of shape (rows, 4)."""
    rng = np.random.default_rng(seed)
    return {key: fw.array(rng.random((rows, 4), dtype=np.float32)) for key in KEYS}


def nest(flat: Flat) -> dict[str, Any]:
    """Return a flat dict as nested dicts."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        parent, _, name = key.rpartition(".")
        (nested.setdefault(parent, {}) if parent else nested)[name] = value
    return nested


def make_both(fw: Framework, rows: int = ROWS, seed: int = 0) -> tuple[TensorDict, Flat]:
    """Return a container and a flat dict with equal values, in memory of their own."""
    container = (fw.container or TensorDict)(nest(make_flat(fw, rows, seed)), [rows])
    return container, make_flat(fw, rows, seed)


def some_rows(fw: Framework) -> Array:
    """Return 32 row numbers, drawn with replacement as a replay buffer draws them."""
    rows = np.random.default_rng(0).integers(ROWS, size=32)
    assert len(set(rows)) < len(rows), "The seed must give a repeat."
    return fw.array(rows)


def make_samples(fw: Framework) -> list[Flat]:
    """Return 256 samples of 3 entries, 8 to 128 long."""
    rng = np.random.default_rng(0)
    return [
        {
            "tokens": fw.array(rng.integers(1000, size=length)),
            "labels": fw.array(rng.integers(1000, size=length)),
            "features": fw.array(rng.random((length, 4), dtype=np.float32)),
        }
        for length in rng.integers(8, 129, size=ROWS)
    ]
