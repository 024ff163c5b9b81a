"""Turning ordinary classes and dataclasses into record classes."""

import dataclasses
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar, dataclass_transform, overload

from tensordict._errors import warn_user
from tensordict._methods.convert import ConversionMethods
from tensordict._records.base import Record, configure, define
from tensordict._records.public import TensorClass

T = TypeVar("T")


def _record_class(cls: Any, name: str, flags: dict[str, Any]) -> Any:
    """Return a `TensorClass` that inherits the methods and the fields of an ordinary class."""
    if issubclass(cls, Record):  # A subclass of a record, which has been defined already.
        if flags.get("kw_only"):
            raise TypeError("Give a subclass kw_only=True in its class statement.")
        configure(cls, flags)
        define(cls)
        return cls
    qualname = cls.__qualname__.removesuffix(cls.__name__) + name
    scope = {"__module__": cls.__module__, "__qualname__": qualname, "__doc__": cls.__doc__}
    if "__dataclass_fields__" in vars(cls):
        flags = {**flags, "frozen": flags.get("frozen") or cls.__dataclass_params__.frozen}
    else:
        scope["__annotations__"] = annotations = inspect.get_annotations(cls)
        scope |= {name: vars(cls)[name] for name in annotations if name in vars(cls)}
    record: Any = type(name, (cls, TensorClass), scope, **flags)
    if issubclass(cls, Generic):
        record.__parameters__ = cls.__parameters__
    return record


@overload
def tensorclass(cls: type[T], /) -> type[T]: ...
@overload
def tensorclass(**flags: Any) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
def tensorclass(cls: Any = None, /, **flags: Any) -> Any:
    """Turn a class with annotated fields into a `TensorClass`.

    Pass the options of `TensorClass` as keywords, as in `@tensorclass(frozen=True)`. Type checkers
    see only the fields of a decorated class. To let them see `batch_size` and the container
    methods too, subclass `TensorClass` instead.

    Example:
        >>> @tensorclass
        ... class Step:
        ...     obs: np.ndarray
        >>> Step(np.zeros((3, 4)), batch_size=[3])[0].obs.shape
        (4,)
    """
    if cls is None:
        return lambda cls: _record_class(cls, cls.__name__, flags)
    return _record_class(cls, cls.__name__, flags)


@overload
def from_dataclass(obj: Any, *, dest_cls: type[T], **options: Any) -> T: ...
# The class is created when the program runs, so no annotation can name it.
@overload
def from_dataclass(obj: Any, *, dest_cls: None = None, **options: Any) -> Any: ...
def from_dataclass(
    obj: Any,
    *,
    dest_cls: Any = None,
    auto_batch_size: bool = False,
    batch_dims: int | None = None,
    batch_size: Iterable[int] | int | None = None,
    device: Any = None,
    backend: str | None = None,
    inplace: bool = False,
    **flags: Any,
) -> Any:
    """Convert a dataclass to a `TensorClass`, or a dataclass instance to a record.

    The new class is named `<name>_tc`. Converting the same dataclass with the same options again
    returns the same class, so the records can be stacked.

    Args:
        obj: A dataclass, or an instance of one.
        dest_cls: For an instance, the record class to convert it to.
        auto_batch_size: Infer the batch size from the data.
        batch_dims: Infer the batch size from the data, with at most this many dimensions.
        batch_size: The batch size of the result.
        device: The device of the result.
        backend: The backend of the result.
        inplace: Must be False. To replace a class, use `@tensorclass`.
        **flags: The options of the new class. See `TensorClass`.

    Example:
        >>> import dataclasses
        >>> @dataclasses.dataclass
        ... class Step:
        ...     obs: np.ndarray
        >>> from_dataclass(Step(np.zeros((3, 4))), batch_size=[3])[0].obs.shape
        (4,)
    """
    if not dataclasses.is_dataclass(obj):
        raise TypeError(f"Expected a dataclass or an instance of one, got {obj!r}.")
    if inplace:
        raise TypeError("A class cannot be converted in place. Use the result, or @tensorclass.")
    # False is the default of all options but one. Dropping defaults lets equal calls share a class.
    flags = {
        name: value
        for name, value in flags.items()
        if value is not False or name == "skip_post_init_on_rebuild"
    }
    automatic = auto_batch_size or batch_dims is not None
    if automatic and batch_size is not None:
        raise TypeError("Give batch_size or auto_batch_size=True, not both.")
    if isinstance(obj, type):
        if automatic or not (dest_cls is batch_size is device is backend is None):
            raise TypeError(
                "A class takes only class options, such as frozen=True. To pass dest_cls, a batch "
                "size, a device or a backend, convert an instance instead."
            )
        return _converted(obj, flags)
    if dest_cls is not None and flags:
        raise TypeError(f"dest_cls has its own options. Leave out {list(flags)}.")
    cls = dest_cls or _converted(type(obj), flags)
    values = {field.name: getattr(obj, field.name) for field in dataclasses.fields(obj)}
    for name in values:
        if name not in cls._schema.keys:
            raise cls._no_field(name)
    record = object.__new__(cls._dense_class or cls)
    record._start({"batch_size": batch_size, "device": device, "backend": backend})
    # Not through the constructor: `__post_init__` has run on these values.
    record._fill(values, None)
    if automatic:
        TensorClass.auto_batch_size_(record, batch_dims)
    record._finish({})
    return record


def _converted(cls: Any, flags: dict[str, Any]) -> Any:
    """Return the record class for a dataclass: the same one each time, so that records stack."""
    if issubclass(cls, Record):
        if flags:
            warn_user(
                f"{list(flags)} are not used, because {cls.__name__} is already a record class. "
                "Give the options where the class is defined."
            )
        return cls
    if "_record_classes" not in vars(cls):
        cls._record_classes = {}
    key = tuple(sorted(flags.items()))
    if key not in cls._record_classes:
        record = cls._record_classes[key] = _record_class(cls, f"{cls.__name__}_tc", flags)
        record._recipe, record.__reduce__ = _Recipe(cls, flags), _reduce
    return cls._record_classes[key]


class _Recipe:
    """Replaces a converted class in a pickle, because the class cannot be imported by name."""

    def __init__(self, source: type, flags: dict[str, Any]) -> None:
        self._convert = functools.partial(from_dataclass, source, **flags)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.call, (self._convert,)


def _reduce(record: Any) -> tuple[Any, ...]:
    rebuild, (state,) = TensorClass.__reduce__(record)
    cls = type(record)
    if "_recipe" in vars(cls) and getattr(sys.modules[cls.__module__], cls.__name__, 0) is not cls:
        state["class"] = cls._recipe
    return rebuild, (state,)


ConversionMethods._record_from_dataclass = from_dataclass
