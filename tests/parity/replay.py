"""Runs a recorded program on this library."""

from importlib import import_module
from typing import Any, NamedTuple

from parity.case import Case
from parity.compare import compare, differences
from parity.interpreter import Interpreter, snapshot
from parity.program import Container, Recording

from tensordict import set_default_backend

MODULES = {"numpy": "numpy", "torch": "torch", "jax": "jax.numpy"}


class Replay(NamedTuple):
    """The differences that a program met, and how many of its steps ran."""

    recording: Recording
    cases: list[Case]
    steps: int


def replay(recording: Recording, backend: str) -> Replay:
    """Run the steps for as long as both libraries have the same current container."""
    here = Interpreter(import_module(MODULES[backend]))
    # Promotion is each backend's own, so only torch's dtypes are the peer's.
    dtypes = backend == "torch"
    cases, states = [], recording.states
    with set_default_backend(backend):
        for done, (step, theirs) in enumerate(zip(recording.steps, recording.outcomes), 1):
            subject, before = here.td, states[done - 1]
            ours = here.run(step)
            found = compare(theirs, ours, before, dtypes)
            earlier = recording.steps[: done - 1]
            cases += [Case(backend, earlier, step, before, theirs, ours, d) for d in found]
            if found and done < len(states):
                # If only the peer raised, its container is still the one from before the step.
                fits = (td for td in (here.td, subject) if _rejoins(td, states[done], dtypes))
                here.td = next(fits, None)
                if here.td is None:
                    break
    return Replay(recording, cases, done)


def _rejoins(td: Any, state: Container, dtypes: bool) -> bool:
    """Tell whether a container equals the peer's, once it has been given the peer's names."""
    if td is None:
        return False
    if {found.aspect for found in differences(state, snapshot(td), dtypes)} == {"names"}:
        td.names = state.names[: td.ndim] + [None] * (td.ndim - len(state.names))
    return not any(differences(state, snapshot(td), dtypes))
