"""Presenting containers as dataclasses, so that FSDP and DDP find the arrays in them.

FSDP and DDP find the tensors in a module's inputs and outputs by walking dicts, lists and
dataclasses. A tensor that they miss gets no gradient hook, and the model does not train. To them
a container is a dataclass with one field, which holds all its arrays.

Other callers must not see a dataclass, or `dataclasses.asdict`, serializers and validators would
take the container apart. That is why `DataclassFields` inspects its caller.
"""

import dataclasses
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from tensordict._containers.base import TensorDictBase
from tensordict._core.node import Node
from tensordict._entries.base import full_shape
from tensordict._entries.ragged import Ragged, is_native
from tensordict._typing import Array
from tensordict.backend._builtin import DATACLASS_WALKERS, REBUILDERS
from tensordict.backend._registry import compiling_backend, is_array_class

FLATTENED = "_flattened"
"""The name of the field, and so the keyword with which `dataclasses.replace` calls the class."""


@dataclasses.dataclass
class Flattened:
    """The arrays of a container, and a function that rebuilds the container from new arrays."""

    arrays: list[Array]
    rebuild: Callable[[list[Array]], Node]


@dataclasses.dataclass
class _AsDataclass:
    _flattened: Flattened


class _Mirrored(dict[str, Any]):
    """The entries of the copy that FSDP passes to a module instead of the original input.

    A module that writes results into its input expects its caller to see them. So setting or
    removing a key here does the same in the original, unless the original is locked or the entry
    does not fit its batch size.
    """

    def __init__(self, entries: dict[str, Any], original: Node) -> None:
        super().__init__(entries)
        self._original = original

    def __setitem__(self, key: str, entry: Any) -> None:
        super().__setitem__(key, entry)
        batch = self._original._shape
        if not self._original._locked and full_shape(entry)[: len(batch)] == batch:
            self._original._bind(key, entry)

    def pop(self, key: str, *default: Any) -> Any:
        if key in self._original._data and not self._original._locked:
            self._original._unbind(key)
        return super().pop(key, *default)


def flattened_as_stored(container: Node) -> Flattened:
    """Return the arrays that gradients pass through, and a way to rebuild the container.

    For a lazy stack, these are the members' arrays. For a framework's own nested tensor, it is the
    object that was stored, because `get` returns that object.
    """
    own, natives = container._arrays([]), _stored_natives(container)
    shown = [natives.get(id(array), array) for array in own]

    def rebuild(arrays: list[Array]) -> Node:
        arrays = [Ragged._of_native(x)._arrays([])[0] if is_native(x) else x for x in arrays]
        result = container._mapped(iter(arrays), False)
        for name, value in vars(container).items():  # What a subclass's own `__init__` has set.
            if not hasattr(type(container), name):
                vars(result).setdefault(name, value)
        for (_, original), (_, copy) in zip(container._holders(), result._holders()):
            copy._data = _Mirrored(copy._data, original)
        return result._locked_like(container)

    return Flattened(shown, rebuild)


def _stored_natives(container: Node) -> dict[int, Any]:
    """Return the nested tensors that were stored, by the `id` of the values read from them."""
    natives = {}
    for _, holder in container._holders():
        for entry in holder._data.values():
            if isinstance(entry, Ragged) and (given := entry._store.given()) is not None:
                natives[id(entry._store.parts.values)] = given
    return natives


def become(blank: Node, built: Node) -> None:
    """Give `blank`, which is being constructed, the class and state of the temporary `built`."""
    object.__setattr__(blank, "__class__", type(built))
    vars(blank).update(vars(built))
    if blank._locked:
        blank._lock()  # The nested containers must know their new holder.


def take_flattened(blank: Node, options: dict[str, Any]) -> None:
    """Construct a container from the keywords that `dataclasses.replace` gives."""
    flattened = options[FLATTENED]
    become(blank, flattened.rebuild(flattened.arrays))


def let_take_flattened(cls: Any) -> None:
    """Let `dataclasses.replace` call a class whose constructor has parameters of its own."""
    init = vars(cls).get("__init__")
    if init is None:
        return

    @functools.wraps(init)
    def wrapper(self: Node, /, *args: Any, **kwargs: Any) -> None:
        if FLATTENED in kwargs:
            take_flattened(self, kwargs)
        else:
            init(self, *args, **kwargs)

    cls.__init__ = wrapper


def is_in(frame: FrameType, packages: tuple[str, ...]) -> bool:
    """Tell whether a frame runs code from one of the packages."""
    module = frame.f_globals.get("__name__") or ""
    if not module.startswith(packages):  # Constructors call this, so the usual case must be fast.
        return False
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def _seeks_arrays(frame: FrameType | None) -> bool:
    """Tell whether a frame is in Lightning's `apply_to_collection`, looking for arrays."""
    while frame is not None and is_in(frame, REBUILDERS):
        if "dtype" in frame.f_code.co_varnames:
            sought = frame.f_locals.get("dtype")
            return isinstance(sought, type) and is_array_class(sought)
        frame = frame.f_back
    return False


class DataclassFields:
    """The `__dataclass_fields__` of a container class.

    Args:
        declared: The fields of a record, or None for a class that is not a dataclass.
    """

    def __init__(self, declared: dict[str, Any] | None = None) -> None:
        self._declared = declared

    def __get__(self, container: object, cls: Any) -> dict[str, Any]:
        fields = self._declared
        if compiling_backend() is None:  # A compiler has no call stack to look at.
            caller = sys._getframe(1)
            while caller.f_back is not None and caller.f_globals is vars(dataclasses):
                caller = caller.f_back
            if cls._takes_flattened and is_in(caller, DATACLASS_WALKERS):
                fields = _AsDataclass.__dataclass_fields__
            elif fields is not None and _seeks_arrays(caller):
                # Lightning copies a dataclass and assigns each field. That fails if the record is
                # frozen or the batch size changes, and it misses keys that are not fields. If the
                # record is not a dataclass, Lightning rebuilds it as a mapping instead.
                fields = None
        if fields is None:
            raise AttributeError(f"{cls.__name__!r} has no attribute '__dataclass_fields__'")
        return fields


TensorDictBase.__dataclass_fields__ = DataclassFields()  # type: ignore[attr-defined]
setattr(TensorDictBase, FLATTENED, property(flattened_as_stored))
