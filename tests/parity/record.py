"""Draws programs and records what the peer does: `python -m parity.record COUNT FILE`.

This runs in the peer's environment. Each step is drawn for the container that the peer has at
that point, so most steps are valid, and a seed always gives the same program.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from parity.compare import differences
from parity.draw import Draw
from parity.interpreter import Interpreter, snapshot
from parity.program import Container, Raised, Recording
from parity.steps import first_step, next_step

STEPS = 6


def is_tame(td: Container) -> bool:
    """Tell whether the container is small, and holds numbers that every backend has exactly."""
    with np.errstate(all="ignore"):
        exact = all(
            array.size <= 200 and np.all((np.abs(array) < 1000) & (array * 64.0 % 1 == 0))
            for array in td.arrays.values()
        )
    return exact and bool(td.arrays) and len(td.shape) <= 4


def record(seed: int) -> Recording:
    draw, peer, recording = Draw(seed), Interpreter(torch), Recording(seed)
    state = None
    for _ in range(STEPS):
        step = first_step(draw) if state is None else next_step(draw)
        outcome = peer.run(step)
        recording.steps.append(step)
        recording.states.append(state)
        recording.outcomes.append(outcome)
        if isinstance(outcome.result, Raised) and (
            state is None or any(differences(state, outcome.subject))
        ):
            break
        try:
            state = draw.td = snapshot(peer.td)
        except Exception:
            break
        if not is_tame(state):
            break
    return recording


if __name__ == "__main__":
    torch.set_num_threads(1)
    recordings = [record(seed) for seed in range(int(sys.argv[1]))]
    Path(sys.argv[2]).write_bytes(pickle.dumps(recordings))
