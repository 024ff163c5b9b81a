"""What a workload is, and the table of them all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from frameworks import Framework


@dataclass(frozen=True)
class Ways:
    """The ways to do one job.

    Attributes:
        container: With `tensordict`, ours or the peer's.
        loop: By hand, over flat dicts and lists.
        tree: With the framework's `tree_map`. It takes the place of `loop` on JAX.
        jax: Takes the place of both on JAX.
        jagged: With `torch.nested` in the jagged layout, for the nested group.
        between_turns: Cleans up, and is not timed.
    """

    container: Callable[[], Any]
    loop: Callable[[], Any] | None = None
    tree: Callable[[], Any] | None = None
    jax: Callable[[], Any] | None = None
    jagged: Callable[[], Any] | None = None
    between_turns: Callable[[], Any] = tuple


@dataclass(frozen=True)
class Workload:
    """A job to time. `on_arrays` is false if it computes no array.

    `in_batch` says that tianshou's `Batch` can do it, with the same code as a container.
    """

    group: str
    on_arrays: bool
    in_batch: bool
    prepare: Callable[[Framework], Ways]


WORKLOADS: dict[str, Workload] = {}


def workload(group: str, *, on_arrays: bool = True, in_batch: bool = False) -> Callable[[Any], Any]:
    """Register a function as a workload, under "group/its_own_name"."""

    def register(prepare: Callable[[Framework], Ways]) -> Callable[[Framework], Ways]:
        WORKLOADS[f"{group}/{prepare.__name__}"] = Workload(group, on_arrays, in_batch, prepare)
        return prepare

    return register
