"""Comparing a record with its annotations, for the classes that have the option `checked`."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensordict._core.near_misses import listed
from tensordict._core.node import Node
from tensordict._entries.outline import OBJECT, Outline
from tensordict._errors import SpecError
from tensordict._keys import to_key, to_path
from tensordict._ops.update import entries_of
from tensordict._records.annotations import Rule
from tensordict._records.classes import allows_value, rules_that_allow
from tensordict._records.jaxtyped import Shaped, jaxtyping_problems
from tensordict._spec.entry import SpecEntry
from tensordict._spec.matching import Match
from tensordict._typing import Path
from tensordict.backend._registry import compiling_backend


def check_record(record: Any, before: Any = None) -> None:
    """Raise if a record does not fit its annotations.

    Args:
        record: A record of a checked class.
        before: If `record` is a trial copy with a change applied, the original. Problems that the
            original has too are ignored, because an operation caused them, not the change. For
            example, `record[0]` lacks a batch dimension that its annotations may mention.
    """
    if compiling_backend() is not None:  # A compiler cannot trace `typing` or jaxtyping.
        return
    problems = _problems(record, record._outline(), (), _readings_of(before))
    if problems and before is not None:
        known = {problem.text for problem in _problems(before, before._outline(), ())}
        problems = [problem for problem in problems if problem.text not in known]
    if problems:
        name, batch = type(record).__name__, list(record._shape)
        title = f"The {name} of batch size {batch} does not fit its annotations"
        lines = list(dict.fromkeys([problem.text + problem.context for problem in problems]))
        raise SpecError(listed(title, lines, "Change these values, or the annotations."))


def _readings_of(before: Any) -> tuple[int, ...]:
    """Return the readings (see `jaxtyping_problems`) that a record fits before a change.

    The changed record must fit one of the same readings.
    """
    if before is None or not before._shape or "jaxtyping" not in sys.modules:
        return ()
    outline = before._outline()
    return tuple([n for n in (0, len(before._shape)) if not _problems(before, outline, (), (n,))])


class Problem(NamedTuple):
    """A line of the message. `context` is about other fields, which may change."""

    text: str
    context: str = ""


def _problems(
    record: Any, outline: Outline, path: Path, readings: tuple[int, ...] = ()
) -> list[Problem]:
    schema, outlines, ndim = record._schema, outline.entries or {}, len(record._shape)
    holders = record._own_holders()
    lines: list[str] = []
    nested: list[Problem] = []
    shaped: list[Shaped] = []
    match = Match({})
    for name in schema.fields:
        rules, here = schema.rules_of(name), (*path, name)
        allowed, wrong = _by_class(record, holders, name, rules)
        expected = " or ".join(dict.fromkeys(map(str, rules))) if wrong else ""
        lines += [f"{to_key(here)!r}: expected {expected}, got {what}." for what in wrong]
        if name not in outlines:
            continue
        found = outlines[name]._replace(is_partial=False)  # `_by_class` reported missing fields.
        if found.entries is not None:
            nested += _nested_problems(record, holders, name, found, here)
        # A value of the wrong class may have the wrong shape too.
        is_array = found.entries is None and found.dtype != OBJECT
        allowed = allowed or [r for r in rules if is_array and (r.entry or r.jaxtyping)]
        if any(rule.entry is None and rule.jaxtyping is None for rule in allowed):
            continue
        annotations = [rule.jaxtyping for rule in allowed if rule.jaxtyping is not None]
        if annotations and len(annotations) == len(allowed):
            shaped += [Shaped(here, annotations, form) for form in (found, *found.others)]
        entries = [rule.entry for rule in allowed if rule.entry is not None]
        if entries and len(entries) == len(allowed):
            match.entry(_best(entries, match, found, ndim), found, ndim, here)
    own = [Problem(line) for line in lines + match.problems()]
    misfits = jaxtyping_problems(shaped, readings or (0, ndim))
    return own + [Problem(*pair) for pair in misfits] + nested


def _by_class(
    record: Any, holders: list[Node], name: str, rules: list[Rule]
) -> tuple[list[Rule], list[str]]:
    """Return the rules that allow a field's class, and descriptions of values that fit no rule."""
    allowed: list[Rule] = []
    wrong = []
    for holder in holders:
        if name in holder._data:
            own, what = rules_that_allow(rules, holder._data[name], holder)
            allowed += [rule for rule in own if rule not in allowed]
            if not own:
                wrong.append(what)
        elif not _may_be_unset(record, name, rules):
            wrong.append("None")
    return allowed, wrong


def _may_be_unset(record: Any, name: str, rules: list[Rule]) -> bool:
    field = record._schema.declared[name]
    # A `TypedTensorDict` has its own check for missing fields.
    if not record._is_closed or field.default is None or not field.init:
        return True
    return any(allows_value(rule, None) for rule in rules)


def _nested_problems(
    record: Any, holders: list[Node], name: str, outline: Outline, path: Path
) -> list[Problem]:
    whole = record._data.get(name)
    if isinstance(whole, Node):
        children = [(whole, outline)]
    else:  # The members of a lazy stack differ in this field.
        entries = [holder._data.get(name) for holder in holders]
        children = [(entry, entry._outline()) for entry in entries if isinstance(entry, Node)]
    return [
        problem
        for child, own in children
        if child._is_record and child._checked  # type: ignore[attr-defined]
        for problem in _problems(child, own, path)
    ]


def _best(entries: list[SpecEntry], match: Match, found: Outline, ndim: int) -> SpecEntry:
    """Return the alternative of a union with the fewest problems."""

    def count(entry: SpecEntry) -> int:
        trial = match.branch()
        trial.entry(entry, found, ndim, ("",))
        return len(trial.problems())

    return entries[0] if len(entries) == 1 else min(entries, key=count)


def new_items(node: Node, source: Any) -> dict[Any, Any]:
    """Return the items of an in-place update that add new entries.

    Only these need a check: an in-place write cannot change an existing entry's shape or dtype.
    """
    items = {}
    for key, value in entries_of(source).items():
        old = node._find(to_path(key))
        if old is None:
            items[key] = value
        elif isinstance(old, Node) and isinstance(value, Mapping):
            items[key] = new_items(old, value)
    return items
