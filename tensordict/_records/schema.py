"""The analysis of a record class, which is done once, when the class is defined."""

import copyreg
import dataclasses
import inspect
import sys
import types
import typing
from collections.abc import Mapping, MutableMapping
from typing import Any

from tensordict._containers.walkers import DataclassFields
from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._errors import SpecError
from tensordict._records.annotations import Rule, rules_for
from tensordict.backend._registry import compiling_backend, is_array_class

OPTIONS = ("batch_size", "device", "names", "lock", "non_blocking", "backend")
"""The keywords of a record's constructor that are not fields."""

# Fields may have these names without `shadow=True`, because PyTorch's tensordict allows them.
_MAY_HIDE = frozenset(
    "at backend batches batches_by_length data fields sort_by to_backend xp".split()  # noqa: SIM905
)
# Methods of PyTorch's tensordict that may be added here. Reserving them keeps valid classes valid.
_RESERVED = frozenset(["arecv", "asend", "extend"])
_STATE = ("_data", "_shape", "_schema", "_held", "_twin", "_stack_name")


class Parameter(typing.NamedTuple):
    """An argument of the constructor."""

    name: str
    default: Any
    factory: Any
    is_field: bool  # Otherwise it is an `InitVar`, which goes to `__post_init__`.
    is_given: bool  # Otherwise it has `init=False`.


def _alternatives(annotation: Any) -> list[Any]:
    """Return the classes that an annotation allows, None aside."""
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType, typing.NotRequired, typing.Required):
        return [cls for inner in typing.get_args(annotation) for cls in _alternatives(inner)]
    if origin is typing.Annotated:
        return _alternatives(typing.get_args(annotation)[0])
    return [] if annotation in (None, type(None)) else [origin or annotation]


def holds_arrays(cls: Any) -> bool:
    """Tell whether a class is one of arrays or of containers."""
    return isinstance(cls, type) and (issubclass(cls, Entry) or is_array_class(cls))


def _declare(cls: Any) -> None:
    """Make `cls` a dataclass, without generating `__init__`, `__repr__` or `__eq__`."""
    for base in cls.__mro__[1:]:
        if "_schema" in vars(base):  # A `@dataclass` on top took the accessors for defaults.
            base.__dataclass_fields__ = DataclassFields(base._schema.declared)
    inherited = getattr(cls, "__dataclass_fields__", {})
    for name, annotation in inspect.get_annotations(cls).items():
        if name not in vars(cls) and hasattr(cls, name) and "ClassVar" not in str(annotation):
            # A dataclass would take the parent's accessor, or a method, for the default.
            default = inherited[name].default if name in inherited else dataclasses.MISSING
            setattr(cls, name, dataclasses.field(default=default))
    doc = cls.__doc__
    cls.__doc__ = doc or cls.__name__  # Otherwise `dataclass` builds one from the signature.
    frozen = any(
        getattr(base, "__dataclass_params__", None) and base.__dataclass_params__.frozen
        for base in cls.__mro__[1:]
    )
    kw_only = bool(vars(cls).get("_kw_only")) or not cls._is_closed
    dataclasses.dataclass(cls, init=False, repr=False, eq=False, frozen=frozen, kw_only=kw_only)
    cls.__doc__ = doc


class Schema:
    """The fields of a record class.

    Attributes:
        fields: The names of the fields, in order.
        keys: The same, as a set.
        declared: The `dataclasses.Field` of each.
        options: The keywords of the constructor that are not fields.
        parameters: The arguments of the constructor.
        positional: The names of those that can be given by position.
        hidden: The fields that the `repr` leaves out.
        optional: The fields that are annotated `NotRequired`.
        kinds: The classes that each field's annotation allows.
    """

    def __init__(self, cls: Any) -> None:
        if "__dataclass_fields__" not in vars(cls):
            _declare(cls)
        fields = dataclasses.fields(cls)
        self.fields = tuple([field.name for field in fields])
        self.keys = frozenset(self.fields)
        self.declared: dict[str, Any] = dict(cls.__dataclass_fields__)
        self.options = tuple([name for name in OPTIONS if name not in self.keys])
        self.hidden = frozenset([field.name for field in fields if not field.repr])
        declared = [
            field
            for field in cls.__dataclass_fields__.values()
            if field.name in self.keys or "InitVar" in str(field.type)
        ]
        self.parameters = tuple(
            [
                Parameter(f.name, f.default, f.default_factory, f.name in self.keys, f.init)
                for f in declared
            ]
        )
        self.positional = tuple([f.name for f in declared if f.init and f.kw_only is not True])
        self.optional = frozenset([f.name for f in fields if "NotRequired" in str(f.type)])
        self._cls = cls
        self._unresolved = set(self.fields)
        self.kinds: dict[str, list[Any]] = {}
        self._rules: dict[str, list[Rule]] = {}
        self.resolve()
        self._check()

    def resolve(self) -> None:
        """Read the annotations. One that names a class defined later waits for the next call."""
        for name in list(self._unresolved):
            try:
                hint = self._hint(name, include_extras=False)
            except (AttributeError, NameError, TypeError):
                continue
            self.kinds[name] = _alternatives(hint)
            self._unresolved.discard(name)

    def _hint(self, name: str, include_extras: bool) -> Any:
        owner = next(c for c in self._cls.__mro__ if name in vars(c).get("__annotations__", ()))
        scope = getattr(sys.modules.get(owner.__module__), "__dict__", {})
        holder = types.SimpleNamespace(__annotations__={name: self.declared[name].type})
        own = {self._cls.__name__: self._cls}
        return typing.get_type_hints(holder, scope, own, include_extras)[name]

    def rules_of(self, name: str) -> list[Rule]:
        """Return what a checked class allows in a field, or raise if that cannot be read."""
        if name not in self._rules:
            try:
                hint = self._hint(name, include_extras=True)
            except (AttributeError, NameError, TypeError) as error:
                raise SpecError(
                    f"{self._cls.__name__} is checked, but the annotation of {name!r} cannot be "
                    f"read: {error}. Define its names at the top level of the module, and not "
                    "under TYPE_CHECKING."
                ) from error
            self._rules[name] = rules_for(hint)
        return self._rules[name]

    def kinds_of(self, name: str) -> list[Any]:
        """Return the classes that a field's annotation allows, or none if it cannot be read."""
        if name in self._unresolved and compiling_backend() is None:
            self.resolve()
        return self.kinds.get(name, [])

    def container_for(self, name: str) -> Any:
        """Return the container class that a field is annotated with, or None."""
        found = [c for c in self.kinds_of(name) if isinstance(c, type) and issubclass(c, Node)]
        return found[0] if len(found) == 1 else None

    def holds_dicts(self, name: str) -> bool:
        """Tell whether a field is annotated as a dict, which is then its value."""
        return any(kind in (dict, Mapping, MutableMapping) for kind in self.kinds_of(name))

    def _check(self) -> None:
        cls = self._cls
        for name in self.fields:
            is_member = hasattr(cls._base, name) or name in _RESERVED
            if name.startswith("_") and (is_member or name in _STATE):
                raise AttributeError(
                    f"{cls.__name__} needs the name {name!r} for internal use. Rename the field."
                )
            if is_member and name not in _MAY_HIDE and not cls._shadow:
                raise AttributeError(
                    f"The field {name!r} of {cls.__name__} would hide the container's own {name}. "
                    "Rename it, or define the class with shadow=True."
                )
            if cls._casting == "tensor_only" and not all(
                map(holds_arrays, self.kinds.get(name, ()))
            ):
                raise TypeError(
                    f"{cls.__name__} is tensor_only, so its field {name!r} must be annotated as "
                    "an array or a container. Change the annotation, or drop the option."
                )

    def signature(self) -> inspect.Signature:
        """Return the signature of the constructor, for `help` and notebooks."""
        kinds = inspect.Parameter
        defaults = {p.name: _shown_default(p) for p in self.parameters if p.is_given}
        defaults |= {name: None for name in OPTIONS if name not in defaults}
        listed = [
            kinds(
                name,
                kinds.POSITIONAL_OR_KEYWORD if name in self.positional else kinds.KEYWORD_ONLY,
                default=default,
            )
            for name, default in defaults.items()
        ]
        return inspect.Signature(
            sorted(listed, key=lambda p: p.kind), __validate_parameters__=False
        )


def _shown_default(parameter: Parameter) -> Any:
    """Return the default to show in a signature. A `default_factory` is shown as `...`."""
    if parameter.factory is not dataclasses.MISSING:
        return ...
    if parameter.default is dataclasses.MISSING:
        return inspect.Parameter.empty
    return parameter.default


def _missing() -> Any:
    return dataclasses.MISSING


# cloudpickle sends a class of `__main__` by value, and would copy the sentinel in its fields.
copyreg.pickle(type(dataclasses.MISSING), lambda _: (_missing, ()))
