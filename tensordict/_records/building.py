"""Building a record: from its fields, from a container or from dicts."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import MISSING
from typing import Any, Self

from tensordict._containers.base import TensorDictBase
from tensordict._containers.dense import TensorDict
from tensordict._containers.rebuilders import IMPORTED_REBUILDERS, take_rebuilt
from tensordict._containers.walkers import FLATTENED, take_flattened
from tensordict._core.node import Node
from tensordict._core.resize import resize
from tensordict._core.transform import alias
from tensordict._entries.base import content
from tensordict._entries.non_tensor import NonTensor
from tensordict._errors import BadKeyError, FieldError
from tensordict._plan.dims import to_names, to_shape
from tensordict._records.checking import check_record
from tensordict._records.fields import Fields
from tensordict._records.values import admitted, as_container
from tensordict.backend._devices import to_device
from tensordict.backend._registry import BY_TYPE, get_backend


def with_options(init: Callable[..., None]) -> Callable[..., None]:
    """Let a user's `__init__` assign fields, and its callers pass `batch_size` and the like."""
    own = tuple(inspect.signature(init).parameters)

    @functools.wraps(init)
    def wrapper(self: Building, *args: Any, **kwargs: Any) -> None:
        if FLATTENED in kwargs:
            return take_flattened(self, kwargs)
        if IMPORTED_REBUILDERS and len(args) == 1 and take_rebuilt(self, args[0]):
            return None
        if "_data" in self.__dict__:  # A subclass has called it.
            return init(self, *args, **kwargs)
        options = self._options_in(kwargs)
        kwargs.update({name: value for name, value in options.items() if name in own})
        self._start(options)
        self._is_starting = True
        init(self, *args, **kwargs)
        self._is_starting = False
        return self._finish(options)

    wrapper.takes_options = True  # type: ignore[attr-defined]
    return wrapper


class Building(Fields):
    """The constructors of a record."""

    _takes_flattened = True

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        if FLATTENED in kwargs:
            take_flattened(self, kwargs)
            return
        if IMPORTED_REBUILDERS and len(args) == 1 and take_rebuilt(self, args[0]):
            return
        if not self._is_record:
            raise FieldError(f"{type(self).__name__} has no fields. Subclass it to declare them.")
        options = self._options_in(kwargs)
        is_new = "_data" not in self.__dict__  # A user's `__init__` may have called this one.
        if is_new:
            self._start(options)
        else:
            if options.get("batch_size") is not None:
                resize(self, to_shape(options["batch_size"]))
            self._place(options)
        values, extra = self._arguments(args, kwargs)
        if type(self).__setattr__ is not Fields.__setattr__:
            values = self._through_setattr(values)
        self._fill(values, options.get("non_blocking"))
        self._after_init(extra)
        if is_new or options.get("lock"):
            self._finish(options)

    def _options_in(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Remove `batch_size` and the other constructor options from `kwargs`, and return them."""
        return {name: kwargs.pop(name) for name in self._schema.options if name in kwargs}

    def _start(self, options: dict[str, Any]) -> None:
        object.__setattr__(self, "_data", {})
        object.__setattr__(self, "_shape", to_shape(options.get("batch_size")))
        self._place(options)

    def _place(self, options: dict[str, Any]) -> None:
        if options.get("names") is not None:
            self._rename(to_names(options["names"], self._shape))
        if options.get("backend") is not None:
            self._backend = get_backend(options["backend"])
        if options.get("device") is not None:
            self._device = to_device(options["device"])

    def _finish(self, options: dict[str, Any]) -> None:
        if self._device is not None:
            self._device.on(self._home())  # Refuse an unknown device even if nothing has moved.
        if self._checked and not self._is_starting:
            check_record(self)
        if self._frozen or options.get("lock"):
            self._lock()

    def _arguments(self, args: tuple[Any, ...], given: dict[str, Any]) -> tuple[Any, list[Any]]:
        """Return the values of the fields, and the arguments for `__post_init__`."""
        schema, title = self._schema, type(self).__name__
        if len(args) > len(schema.positional):
            raise FieldError(
                f"{title} takes {list(schema.positional)} by position, and got {len(args)} values. "
                "Give the others by keyword."
            )
        for name, value in zip(schema.positional, args):
            if name in given:
                raise FieldError(f"{title} got the field {name!r} twice. Give it once.")
            given[name] = value
        values, extra, lacking = {}, [], []
        for name, default, factory, is_field, is_given in schema.parameters:
            if is_given and name in given:
                value = given.pop(name)
            elif factory is not MISSING:
                value = factory()
            elif default is not MISSING and (self._is_closed or not is_field):
                value = default
            else:
                if default is MISSING and is_given and name not in schema.optional:
                    lacking.append(name)
                continue
            if is_field:
                values[name] = value
            else:
                extra.append(value)
        if given:  # Checked first, because a misspelt field is also a missing one.
            raise self._no_field(next(iter(given)))
        if lacking:
            raise FieldError(f"{title} is missing the required fields {lacking}. Pass them.")
        return values, extra

    def _through_setattr(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return what the user's `__setattr__` assigns for the values, to be stored together."""
        gathered: dict[str, Any] = {}
        object.__setattr__(self, "_gathered", gathered)
        try:
            for name, value in values.items():
                setattr(self, name, value)
        finally:
            object.__delattr__(self, "_gathered")
        return gathered

    def _fill(self, values: Mapping[str, Any], non_blocking: bool | None) -> None:
        entries, casts = {}, self._casting == "autocast"
        for name in list(self._data):  # A user's `__init__` has set it.
            if name in values:
                self._unbind(name)
        for name, value in values.items():
            if type(value) in BY_TYPE and not casts:
                entries[name] = value
            elif value is not None or not self._is_closed:
                entries[name] = admitted(self, name, value)
        self._edit(entries, non_blocking).fill(self, entries, ())

    def _after_init(self, extra: list[Any] | None = None) -> None:
        """Run `__post_init__`, with `extra` or else the defaults for the `InitVar`s."""
        post_init = getattr(type(self), "__post_init__", None)
        if post_init is not None:
            if extra is None:
                variables = [p for p in self._schema.parameters if not p.is_field]
                extra = [None if p.default is MISSING else p.default for p in variables]
            was_starting, self._is_starting = self._is_starting, True
            try:
                post_init(self, *extra)
            finally:
                self._is_starting = was_starting

    @classmethod
    def from_tensordict(
        cls,
        tensordict: TensorDictBase,
        non_tensordict: Mapping[str, Any] | None = None,
        safe: bool | None = None,
        *,
        check: bool = True,
    ) -> Self:
        """Build a record from the entries of a container, without copying the arrays.

        Assigning a field of the record does not change the container. A nested container is
        converted to the record class that its field is annotated with, unless it has keys that are
        not fields of that class. `__post_init__` runs on the result.

        Args:
            tensordict: The container.
            non_tensordict: Further fields, each stored as one value for the whole batch.
            safe: If False, also accept any mapping, as a container without batch dimensions.
            check: For a `TypedTensorDict`, raise an error if a field without a default is missing.
                In a `TensorClass`, a missing field is always None.

        Example:
            >>> class Step(TensorClass):
            ...     obs: np.ndarray
            >>> td = TensorDict(obs=np.zeros(3), batch_size=[3])
            >>> Step.from_tensordict(td).obs is td["obs"]
            True
        """
        if safe is False and not isinstance(tensordict, Node):
            tensordict = TensorDict(tensordict)
        if not isinstance(tensordict, Node) or tensordict._is_non_tensor:
            raise FieldError(
                f"Expected a container, got {type(tensordict).__name__}. Use from_dict."
            )
        record = cls._from_container(tensordict, non_tensordict, check=check)
        if cls._checked:
            check_record(record)
        return record

    @classmethod
    def _from_container(
        cls, source: Any, non_tensordict: Mapping[str, Any] | None = None, *, check: bool = True
    ) -> Self:
        """Implement `from_tensordict`, except for the check of the annotations."""
        if source._members:
            build = cls._from_container if cls._checked else cls.from_tensordict
            members = [build(member, non_tensordict, check=check) for member in source._members]
            return source._restacked(members)._locked_like(source)  # type: ignore[no-any-return]
        copy = alias(source, source._shallow())
        record: Self = copy._derive(
            dict(copy._data), copy._shape, copy._names, cls._dense_class or cls
        )
        if copy._origin is not None:
            record._origin, record._links = copy._origin, copy._links
        record._drop_nones()
        for name, value in (non_tensordict or {}).items():
            if name in record._data and value is not None:
                raise BadKeyError(
                    f"Both arguments have the field {name!r}. Give it in either tensordict or "
                    "non_tensordict."
                )
            if value is not None:
                TensorDictBase.set_non_tensor(record, name, value)
        record._check_entries()
        if check and not cls._is_closed:
            record._check_required()
        record._after_init()
        return record._lock() if cls._frozen or source._locked else record

    def _check_entries(self) -> None:
        schema = self._schema
        for name, entry in list(self._data.items()):
            if name not in schema.keys:
                if self._is_closed:
                    raise self._no_field(name)
            elif isinstance(entry, Node) and schema.container_for(name) is not None:
                self._data[name] = as_container(schema.container_for(name), entry, self)

    def _check_required(self) -> None:
        for name, default, factory, is_field, _ in self._schema.parameters:
            is_needed = is_field and default is factory is MISSING
            if is_needed and name not in self._data and name not in self._schema.optional:
                raise FieldError(
                    f"{type(self).__name__} is missing the required field {name!r}. "
                    "Add it, or pass check=False."
                )

    @classmethod
    def from_dict(cls, input_dict: Any, **options: Any) -> Self:
        """Build a record from nested dicts.

        A nested dict is converted to the record class that its field is annotated with. The
        options are the same as in `TensorDict.from_dict`.

        Example:
            >>> class Step(TensorClass):
            ...     obs: np.ndarray
            >>> Step.from_dict({"obs": np.zeros(3)}, auto_batch_size=True).batch_size
            (3,)
        """
        return cls.from_tensordict(cls._entries_in(input_dict, **options))

    @classmethod
    def _entries_in(cls, input_dict: Any, **options: Any) -> TensorDict:
        entries = TensorDict.from_dict(cls._marked(input_dict), **options)
        cls._admit_dicts(entries)
        return entries

    @classmethod
    def _admit_dicts(cls, entries: TensorDictBase) -> None:
        """Convert the dicts of arrays that `_marked` wrapped, now that the batch size is known."""
        if not cls._is_closed:
            return
        for name, entry in list(entries._data.items()):
            inner = cls._schema.container_for(name)
            if inner is not None and inner._is_record and isinstance(entry, TensorDictBase):
                inner._admit_dicts(entry)
            elif cls._schema.holds_dicts(name) and type(value := content(entry)) is dict:
                holder = entries._derive(
                    {}, entries._shape, entries._names, cls._dense_class or cls
                )
                entries.set(name, admitted(holder, name, value))

    @classmethod
    def _marked(cls, source: Any) -> Any:
        """Wrap the dicts and tuples that are values of fields, so that they are not nested."""
        if type(source) is not dict or not cls._is_closed:
            return source
        marked = {}
        for name, value in source.items():
            inner = cls._schema.container_for(name)
            if inner is not None:
                value = inner._marked(value) if inner._is_record else value
            elif type(value) is tuple or (type(value) is dict and cls._schema.holds_dicts(name)):
                value = NonTensor.constant(value, ())
            marked[name] = value
        return marked
