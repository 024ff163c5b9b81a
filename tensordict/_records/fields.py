"""Reading and writing the fields of a record."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tensordict._containers.base import TensorDictBase
from tensordict._containers.dense import TensorDict
from tensordict._containers.linked_dict import LinkedDict
from tensordict._core.align import for_writing
from tensordict._core.edit import Edit
from tensordict._core.node import Node
from tensordict._core.placement import goes_as_given
from tensordict._entries.base import Entry
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.ragged import is_native
from tensordict._errors import FieldError, FrozenError
from tensordict._keys import to_path
from tensordict._methods.indexing import IndexMethods
from tensordict._ops.augmented import written_back
from tensordict._ops.update import prepared
from tensordict._plan.index import whole
from tensordict._records.checking import check_record, new_items
from tensordict._records.dicts import DictField
from tensordict._records.schema import Schema
from tensordict._records.values import admitted, as_dict_field
from tensordict._typing import Names, NestedKey, Path, Shape
from tensordict.backend._registry import BY_TYPE, compiling_backend


def accessor(name: str) -> property:
    """Return the property for a field. It calls no method that a user's class may have replaced."""

    def read(self: Fields) -> Any:
        entry = self._data.get(name)
        if entry is None:
            return self._missing(name)
        if not isinstance(entry, Entry):
            return entry
        if type(entry) is DictField:
            return LinkedDict.of(entry)
        return IndexMethods.__getitem__(self, name)

    def write(self: Fields, value: Any) -> None:
        if self._gathered is not None:
            self._gathered[name] = value
            return
        self._check_mutable(name)
        if not written_back(self, (name,), value):
            Fields.set(self, name, value)

    def delete(self: Fields) -> None:
        self._check_mutable(name)
        TensorDictBase.del_(self, name)

    return property(read, write, delete, f"The field {name}.")


class Fields(TensorDictBase):
    """A container whose class declares its keys.

    Attributes:
        _is_closed: True for a `TensorClass`, where only fields can be keys and a missing field
            reads as None. False for a `TypedTensorDict`.
        _checked: Whether new values are checked against the annotations.
        _is_starting: Whether the user's `__init__` or `__post_init__` is running. Those may assign
            fields of a frozen record, and checks wait until they finish.
        _gathered: The values that the user's `__setattr__` has assigned so far, while the
            constructor passes the fields through it. None at other times.
    """

    _schema: ClassVar[Schema]
    _is_closed: ClassVar[bool] = True
    _casting: ClassVar[str | None] = None
    _frozen: ClassVar[bool] = False
    _checked: ClassVar[bool] = False
    _is_starting = False
    _gathered: dict[str, Any] | None = None

    @classmethod
    def _no_field(cls, name: str) -> FieldError:
        fix = "convert it with to_tensordict()" if cls._is_closed else "add a key with set()"
        return FieldError(
            f"{cls.__name__} has no field {name!r}. Use one of {list(cls._schema.fields)}, "
            f"or {fix}."
        )

    def _missing(self, name: str) -> Any:
        """Return what a field without an entry reads as."""
        if self._gathered is not None and name in self._gathered:
            return self._gathered[name]
        if not self._lacks(name):
            raise FieldError(
                f"Only some members have the field {name!r} in this lazy stack. Read it from a "
                f"member that has it, as in stack[i].{name}."
            )
        if self._is_closed:
            return None
        default = self._schema.declared[name].default
        if default is dataclasses.MISSING:
            raise FieldError(f"The field {name!r} of this {type(self).__name__} is not set.")
        return default

    def _unset(self) -> list[str]:
        if not self._is_closed:
            return []
        return [name for name in self._schema.fields if name not in self._data]

    def _drop_nones(self) -> None:
        """Leave no entry for a field that is None, so that all such records stack."""
        if not self._is_closed:
            return
        for name, entry in list(self._data.items()):
            if type(entry) is NonTensor and entry.single(default=entry) is None:
                self._unbind(name)

    def _settle_in_batch(self) -> None:
        if self._members is not None or not self._is_closed:
            return
        for name in self._schema.fields:
            entry = self._data.get(name)
            if type(entry) is NonTensor and self._schema.holds_dicts(name):
                field = as_dict_field(self, name, entry.single(default=None))
                if field is not None:
                    self._data[name] = field

    def _check_mutable(self, name: str) -> None:
        if self._frozen and (self._locked or self._is_closed) and not self._is_starting:
            raise FrozenError(
                f"Cannot assign to field {name!r} of the frozen {type(self).__name__}. "
                "Make a changed copy with replace()."
            )

    def _edit(self, source: Any, non_blocking: bool | None) -> Edit:
        edit = Edit(self, source, non_blocking)
        if self._casting in ("nocast", "autocast"):
            edit.placer.keep_numpy()
        return edit

    def _bind(self, key: str, entry: Any) -> None:
        if self._is_closed and key not in self._schema.keys:
            raise self._no_field(key)
        super()._bind(key, entry)

    def _derive(
        self, data: dict[str, Any], shape: Shape, names: Names | None, cls: Any = None
    ) -> Self:
        if cls is None and self._is_closed and not self._schema.keys.issuperset(data):
            cls = TensorDict
        return super()._derive(data, shape, names, cls or self._dense_class)

    if not TYPE_CHECKING:  # Type checkers would allow any attribute if they saw `__setattr__`.

        def __setattr__(self, name: str, value: Any) -> None:
            if name[0] != "_" and not hasattr(type(self), name):
                raise self._no_field(name)  # Every operation would lose such an attribute.
            object.__setattr__(self, name, value)

    def set(
        self, key: NestedKey, item: Any, inplace: bool = False, *, non_blocking: bool = False
    ) -> Self:
        path = to_path(key)
        name = path[0]
        if len(path) > 1:
            holder = self._find(path[:-1])
            if isinstance(holder, Fields):
                Fields.set(holder, path[-1], item, inplace, non_blocking=non_blocking)
                return self
        if self._checked and self._checks_changes() and name in self._schema.keys:
            item = self._checked_item(path, item, inplace)
        if (
            len(path) > 1
            or name not in self._schema.keys
            or (inplace and name in self._data)
            or (self._casting != "autocast" and goes_as_given(self, item))
        ):
            return super().set(key, item, inplace, non_blocking=non_blocking)
        if item is None and self._is_closed:
            return self if self._lacks(name) else super().del_(name)
        item = admitted(self, name, item)
        with self._edit(item, non_blocking) as edit:
            edit.set(self, path, item)
        return self

    def _checks_changes(self) -> bool:
        """Tell whether to check a change now. The constructor checks only once, at its end."""
        return not self._is_starting and compiling_backend() is None

    def _draft(self) -> Self:
        """Return a copy to try a change on, so that a refused one leaves the record as it was."""
        draft = self._shallow()
        draft._is_starting = True
        return draft

    def _checked_item(self, path: Path, item: Any, inplace: bool) -> Any:
        """Return a value as `set` will store it, or raise if its annotation does not allow it."""
        old = self._find(path)
        if old is not None and (inplace or _have_one_form(old, item)):
            return item
        if len(path) == 1:
            item = admitted(self, path[0], item)  # Once, since it may run a `__post_init__`.
        check_record(Fields.set(self._draft(), path, item), before=self)
        return item

    def _check_update(self, source: Any, inplace: bool, options: dict[str, Any]) -> None:
        """Raise if an update would store what the annotations do not allow."""
        draft = self._draft()
        if inplace:
            more = {key: value for key, value in options.items() if key not in _UPDATE_OPTIONS}
            source = for_writing(source, self, whole(self._shape))
            entries = prepared(source, more, options.get("keys_to_update"), clone=False)
            TensorDictBase.update(draft, new_items(self, entries))
        else:
            TensorDictBase.update(draft, source, **options)
            draft._drop_all_nones()
        check_record(draft, before=self)

    def _lacks(self, name: str) -> bool:
        return not any(name in node._data for node in self._own_holders())

    def update(
        self,
        input_dict_or_td: Any = None,
        clone: bool = False,
        inplace: bool = False,
        **options: Any,
    ) -> Self:
        source = input_dict_or_td
        if not inplace:
            options = self._admitted(options, _UPDATE_OPTIONS)
            if isinstance(source, Mapping) and not isinstance(source, Node):
                source = self._admitted(source, ())
        if self._checked and self._checks_changes():
            if isinstance(options.get("keys_to_update"), Iterator):  # It is read twice.
                options["keys_to_update"] = list(options["keys_to_update"])
            self._check_update(source, inplace, options)
        super().update(source, clone, inplace, **options)
        if not inplace:
            self._drop_all_nones()
        return self

    def _drop_all_nones(self) -> None:
        for _, node in list(self._holders()):
            if isinstance(node, Fields):
                node._drop_nones()

    def _admitted(self, items: Mapping[Any, Any], apart: tuple[str, ...]) -> dict[Any, Any]:
        """Convert the values of an update as assignment would, except for the keys in `apart`."""
        return {
            key: value if key in apart or self._merges(key, value) else admitted(self, key, value)
            for key, value in items.items()
        }

    def _merges(self, key: Any, value: Any) -> bool:
        """Tell whether an update treats an item as a `TensorDict` does: a dict is nested."""
        if key not in self._schema.keys:
            return True
        if not isinstance(value, Mapping):
            return False
        entry = self._data.get(key)
        if type(entry) is DictField and not isinstance(value, Node):
            return False
        if type(entry) is NonTensor and isinstance(entry.single(default=None), Mapping):
            return False
        is_declared = self._schema.holds_dicts(key) or self._schema.container_for(key) is not None
        return isinstance(entry, Node) or not is_declared


def _have_one_form(old: Any, new: Any) -> bool:
    """Tell whether two values are plain arrays of one class, shape and dtype."""
    if type(old) is not type(new) or type(old) not in BY_TYPE or is_native(new):
        return False
    return bool(old.shape == new.shape and old.dtype == new.dtype)


_UPDATE_OPTIONS = tuple(inspect.signature(TensorDictBase.update).parameters)
