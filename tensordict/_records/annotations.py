"""Reading the annotation of a checked record's field as the alternatives that it allows."""

import sys
import types
import typing
from typing import Any, NamedTuple

import numpy as np

from tensordict._errors import SpecError
from tensordict._spec.entry import SpecEntry
from tensordict._spec.spec import Spec

_WRAPPERS = (typing.Union, types.UnionType, typing.NotRequired, typing.Required, typing.Final)


class Rule(NamedTuple):
    """One alternative of an annotation.

    Attributes:
        cls: The class of the value, or of its arrays. `object` allows any value.
        entry: The feature shape and the dtype that it must have.
        jaxtyping: The jaxtyping annotation that it must fit.
        literals: The only values that it may have.
    """

    cls: Any
    entry: SpecEntry | None = None
    jaxtyping: Any = None
    literals: tuple[Any, ...] | None = None

    def __str__(self) -> str:
        if self.literals is not None:
            return " or ".join(map(repr, self.literals))
        if self.cls is object and self.entry is not None:
            return f"a value that fits {self.entry}"
        if self.cls is object and self.jaxtyping is not None:
            return "an array"
        return class_name(self.cls)


def class_name(cls: type) -> str:
    """Name a class in a message. Array classes get their library too, as many are `Array`."""
    name = cls.__name__.rpartition(".")[2]
    if cls is type(None):
        return "None"
    return f"{cls.__module__.partition('.')[0]}.{name}" if hasattr(cls, "dtype") else name


def rules_for(annotation: Any) -> list[Rule]:
    """Return the alternatives of an annotation. An uncheckable annotation allows anything."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in _WRAPPERS:
        return [rule for inner in args for rule in rules_for(inner)]
    if origin is typing.Annotated:
        return _annotated(rules_for(args[0]), args[1:])
    if origin is typing.Literal:
        return [Rule(object, literals=args)]
    if origin is np.ndarray:
        return [Rule(np.ndarray, _numpy_entry(args))]
    if isinstance(annotation, typing.NewType):
        return rules_for(annotation.__supertype__)
    cls: Any = type(None) if annotation is None else origin or annotation
    if type(cls).__name__ == "TypeAliasType":
        return rules_for(cls.__value__[args] if args else cls.__value__)
    if _is_jaxtyping(cls):
        return [rule._replace(jaxtyping=cls) for rule in rules_for(cls.array_type)]
    if typing.is_typeddict(cls):
        return [Rule(dict)]
    return [Rule(cls if _can_test_for(cls) else object)]


def _annotated(rules: list[Rule], notes: tuple[Any, ...]) -> list[Rule]:
    for note in notes:
        entry = SpecEntry((), note) if isinstance(note, Spec) else note
        if isinstance(entry, SpecEntry):
            rules = [r if r.cls is type(None) else r._replace(entry=entry) for r in rules]
            if entry.optional:
                rules.append(Rule(type(None)))
    return rules


def _numpy_entry(args: tuple[Any, ...]) -> SpecEntry | None:
    """Return what `NDArray[scalar]` asks for, or None if `scalar` is not a dtype or family."""
    scalars = typing.get_args(args[1]) if len(args) == 2 else ()
    if not scalars:
        return None
    try:
        return SpecEntry(None, typing.get_origin(scalars[0]) or scalars[0])
    except SpecError:
        return None


def _is_jaxtyping(cls: Any) -> bool:
    library = sys.modules.get("jaxtyping")  # If it is not imported, no annotation comes from it.
    return library is not None and isinstance(cls, type) and issubclass(cls, library.AbstractArray)


def _can_test_for(cls: Any) -> bool:
    try:
        isinstance(None, cls)
    except TypeError:  # `Any`, a type variable, or a protocol that is only for type checkers.
        return False
    return isinstance(cls, type)
