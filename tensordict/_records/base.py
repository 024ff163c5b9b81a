"""The one mechanism behind `TensorClass`, `@tensorclass` and `TypedTensorDict`.

A record is an ordinary container. Its class adds a property for each field, which reads the entry
of that name, and a constructor that takes the fields.
"""

import inspect
from typing import Any, ClassVar

from tensordict._containers.base import TensorDictBase
from tensordict._containers.lazy import LazyStackedTensorDict
from tensordict._containers.walkers import DataclassFields
from tensordict._core.node import Node
from tensordict._core.properties import use_settable_properties
from tensordict._records.building import Building, with_options
from tensordict._records.fields import accessor
from tensordict._records.rerun import watch_if_asked
from tensordict._records.schema import Schema

_CASTINGS = ("autocast", "nocast", "tensor_only")
_FLAGS = (*_CASTINGS, "checked", "frozen", "kw_only", "shadow", "skip_post_init_on_rebuild")


def configure(cls: Any, flags: dict[str, Any]) -> None:
    """Apply the options of a class definition."""
    known = (*_FLAGS, "cast_filter")
    for name in flags:
        if name not in known:
            raise TypeError(f"{name!r} is not an option of a record class. Use one of {known}.")
    castings = [name for name in _CASTINGS if flags.get(name)]
    if len({*castings, cls._casting} - {None}) > 1:
        raise TypeError(
            f"A class can have only one of {_CASTINGS}, including the options that it inherits. "
            "Drop the others."
        )
    if castings and not cls._is_closed:
        raise TypeError(
            f"{castings[0]} is an option of TensorClass, which TypedTensorDict does not have. "
            "Drop the option, or subclass TensorClass."
        )
    # Set only the options that were given. A default would hide the option of a second base class.
    if castings:
        cls._casting = castings[0]
    for name in ("checked", "frozen", "shadow", "kw_only"):
        if flags.get(name):
            setattr(cls, f"_{name}", True)
    if flags.get("skip_post_init_on_rebuild") is not None:
        cls._skips_post_init = bool(flags["skip_post_init_on_rebuild"])
    if flags.get("cast_filter") is not None:
        cls._cast_filter = staticmethod(flags["cast_filter"])


def _is_generated(function: Any) -> bool:
    """Tell whether `dataclasses` wrote a method."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and code.co_qualname.startswith("__create_fn__")


def _method(cls: Any, name: str) -> Any:
    """Return the method that the user wrote for a class or a parent, or else the container's."""
    ours = getattr(cls._base, name)
    for owner in cls.__mro__[: cls.__mro__.index(cls._base)]:
        found = vars(owner).get(name)
        if found is not None and found is not ours and not _is_generated(found):
            return found
    return ours


def define(cls: Any) -> None:
    """Give a class its schema, its accessors and its constructor."""
    cls._schema = schema = Schema(cls)
    cls.__dataclass_fields__ = DataclassFields(schema.declared)
    cls._is_record, cls._lazy_class = True, None
    # Set on the class itself, because an additional `@dataclass` does not replace those it finds.
    for name in ("__init__", "__eq__", "__repr__", "__setattr__", "__delattr__", "__hash__"):
        setattr(cls, name, _method(cls, name))
    if cls._frozen and cls._is_closed and cls.__hash__ is None:
        cls.__hash__ = object.__hash__
    for name in schema.fields:
        setattr(cls, name, accessor(name))
    use_settable_properties(cls)
    watch_if_asked(cls)
    if cls.__init__ is Building.__init__:
        cls.__signature__ = schema.signature()
    elif not hasattr(cls.__init__, "takes_options"):
        cls.__init__, cls.__signature__ = with_options(cls.__init__), None


class Record(Building):
    """A container whose subclasses declare fields.

    Attributes:
        _base: `TensorClass` or `TypedTensorDict`.
        _lazy_class: The class of the lazy stacks of these records, once one has been made.
        _skips_post_init: The option `skip_post_init_on_rebuild`, or None if it is not given.
    """

    _base: ClassVar[Any]
    _lazy_class: ClassVar[Any] = None
    _shadow: ClassVar[bool] = False
    _skips_post_init: ClassVar[bool | None] = None

    def __init_subclass__(cls, _has_fields: bool = True, **flags: Any) -> None:
        super().__init_subclass__()
        configure(cls, flags)
        if _has_fields:
            define(cls)

    def __class_getitem__(cls, flags: Any) -> Any:
        names = flags if isinstance(flags, tuple) else (flags,)
        if not all(isinstance(name, str) for name in names):
            inherited = getattr(super(), "__class_getitem__", None)  # From `Generic`.
            return cls if inherited is None else inherited(flags)
        if "kw_only" in names:
            raise TypeError("kw_only is not inherited. Write kw_only=True in the class statement.")
        options = {"_has_fields": cls._is_record, **dict.fromkeys(names, True)}
        return type("_".join([cls.__name__, *names]), (cls,), {}, **options)

    def _class_of_stack(self, members: list[Node]) -> type[LazyStackedTensorDict]:
        """Return the class for a lazy stack: a subclass of the record class, if all share one."""
        cls = self._dense_class or type(self)
        if not cls._is_record or any((m._dense_class or type(m)) is not cls for m in members):
            return LazyStackedTensorDict
        if cls._lazy_class is None:
            cls._variant("_lazy_class", (), (LazyStackedTensorDict,))
        return cls._lazy_class  # type: ignore[no-any-return]

    @classmethod
    def _variant(cls, name: str, before: tuple[type, ...], after: tuple[type, ...]) -> type:
        """Return a subclass that is also a lazy stack or a file, cached as the attribute `name`.

        `before` and `after` are the bases to put before and after this class.
        """
        if vars(cls).get(name) is None:
            scope = {
                "_dense_class": cls,
                "__dataclass_fields__": DataclassFields(cls._schema.declared),
                "__module__": cls.__module__,
                "__qualname__": f"{cls.__qualname__}.{name}",
            }
            setattr(cls, name, type(cls.__name__, (_Stack, *before, cls, *after), scope))
        return vars(cls)[name]  # type: ignore[no-any-return]


class _Stack(Node):
    """The first base of a lazy stack's class, and of any other `_variant`.

    A stack gets its class by assignment to `__class__`. That needs the memory layout of `Node`,
    which a record whose first base is the user's own class does not have.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # For `type(self)(...)` in the user's methods, and for `dataclasses.replace`.
        return cls._dense_class(*args, **kwargs)

    def __init_subclass__(cls) -> None:
        # Skip the hooks of the user's classes, which may keep a registry of their subclasses.
        hook: Any = TensorDictBase.__init_subclass__
        hook.__func__(cls)
