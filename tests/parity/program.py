"""Programs and their results as plain data, which passes between processes.

A program is a list of steps. The first builds a container, and each later one acts on the current
container, `td`. NumPy arrays in the arguments stand for arrays of the backend under test.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np


class Call:
    """A method of `td`, or a function of the package if the name starts with "tensordict."."""

    def __init__(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        self.name, self.args, self.kwargs = name, args, kwargs

    def __repr__(self) -> str:
        arguments = [*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())]
        owner = "" if "." in self.name else "td."
        return f"{owner}{self.name}({' '.join(', '.join(arguments).split())})"


@dataclass(frozen=True)
class Name:
    """The current container ("td"), a dtype, or one of the interpreter's functions."""

    name: str

    def __repr__(self) -> str:
        return self.name


TD = Name("td")


@dataclass
class Objects:
    """A non-tensor entry."""

    kind: str
    shape: tuple[int, ...]
    values: Any


@dataclass
class Container:
    """All that a user can see of a container."""

    kind: str
    shape: tuple[int, ...]
    names: list[str | None]
    locked: bool
    entries: dict[str, Any]

    def walk(self, prefix: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
        for key, entry in self.entries.items():
            yield (*prefix, key), entry
            if isinstance(entry, Container):
                yield from entry.walk((*prefix, key))

    def find(self, kind: type | tuple[type, ...]) -> dict[tuple[str, ...], Any]:
        """Return the entries of one type, at any depth."""
        return {path: entry for path, entry in self.walk() if isinstance(entry, kind)}

    def at(self, key: str | tuple[str, ...]) -> Any:
        """Return the entry at a key, or None."""
        return self.find(object).get((key,) if isinstance(key, str) else key)

    @property
    def arrays(self) -> dict[tuple[str, ...], np.ndarray]:
        return self.find(np.ndarray)

    @property
    def nodes(self) -> list["Container"]:
        return [self, *self.find(Container).values()]


@dataclass
class Raised:
    """An exception, by the names of its built-in classes from the narrowest on."""

    types: list[str]
    message: str


@dataclass
class Outcome:
    """What a step gave, and the state in which it left the container that it acted on."""

    result: Any
    subject: Any = None
    is_subject: bool = False


@dataclass
class Recording:
    """A program, with the peer's outcome of each step."""

    seed: int
    steps: list[Call] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    # The current container before each step.
    states: list[Container | None] = field(default_factory=list)
