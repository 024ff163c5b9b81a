"""A step on which the libraries differ, and the facts about it that rules ask for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from parity.compare import Difference
from parity.program import Call, Container, Outcome, Raised


@dataclass
class Case:
    """One difference in the outcomes of `step`. `td` is the container before it."""

    backend: str
    earlier: list[Call]
    step: Call
    td: Container
    their_outcome: Outcome
    our_outcome: Outcome
    difference: Difference

    @property
    def name(self) -> str:
        return self.step.name.removeprefix("tensordict.")

    @property
    def theirs(self) -> Any:
        return self.difference.theirs

    @property
    def ours(self) -> Any:
        return self.difference.ours

    @property
    def our_result(self) -> Any:
        return self.our_outcome.result

    def option(self, name: str) -> Any:
        return self.step.kwargs.get(name)

    def they_say(self, *texts: str) -> bool:
        return _says(self.theirs, texts)

    def we_say(self, *texts: str) -> bool:
        return _says(self.ours, texts)

    def arguments(self, kind: type) -> list[Any]:
        """Return the arguments of a type, those inside lists and tuples included."""
        return [value for value in _flat(self.step.args) if isinstance(value, kind)]

    @property
    def their_entry(self) -> Any:
        """What the peer has at the place of the difference."""
        return self._entry_of(self.their_outcome)

    @property
    def our_entry(self) -> Any:
        """What we have at the place of the difference."""
        return self._entry_of(self.our_outcome)

    @property
    def only_ours(self) -> list[Any]:
        """For a difference in keys, the entries that the peer lacks."""
        return [_follow(self.our_entry, (key,)) for key in self.ours - self.theirs]

    @property
    def only_theirs(self) -> list[Any]:
        return [_follow(self.their_entry, (key,)) for key in self.theirs - self.ours]

    def _entry_of(self, outcome: Outcome) -> Any:
        path = self.difference.path
        if path[:1] == ("td",):
            return _follow(outcome.subject, path[1:])
        return _follow(outcome.result, path)

    def __str__(self) -> str:
        aspect, path, theirs, ours = self.difference
        return f"{self.step} differs in {aspect} at {path}\n    peer: {theirs}\n    here: {ours}"


class Rule:
    """A known difference.

    Args:
        row: The first cell of its row in docs/migration.md.
        steps: The names of the steps that it covers, or "*" if the conditions identify it alone.
        aspects: The aspects in which it lets the results differ, separated by commas.
        *conditions: What else must hold.
    """

    def __init__(self, row: str, steps: str, aspects: str, *conditions: Callable[[Case], Any]):
        self.row, self.conditions = row, conditions
        self.steps, self.aspects = steps.split(), aspects.split(", ")

    def covers(self, case: Case) -> bool:
        return (
            case.difference.aspect in self.aspects
            and ("*" in self.steps or case.name in self.steps)
            and all(condition(case) for condition in self.conditions)
        )


def _follow(result: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        result = result.entries[key] if isinstance(result, Container) else result[key]
    return result


def _says(result: Any, texts: tuple[str, ...]) -> bool:
    return isinstance(result, Raised) and any(text in result.message for text in texts)


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for inner in value:
            yield from _flat(inner)
    else:
        yield value
