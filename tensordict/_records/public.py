"""The ways to declare a record class."""

import dataclasses
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, dataclass_transform, overload

from tensordict._methods.indexing import IndexMethods
from tensordict._methods.inspection import InspectionMethods
from tensordict._records.base import Record
from tensordict._typing import MISSING, NestedKey
from tensordict.backend._arrays import Size

T = TypeVar("T")

if TYPE_CHECKING:
    # Type checkers see a dataclass whose keyword-only fields are the constructor's options.

    @dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
    class _Declared(type): ...

    class _Option(Generic[T]):
        def __get__(self, record: object, owner: object) -> T: ...
        def __set__(self, record: object, value: Any) -> None: ...

    class _Typed(Record, metaclass=_Declared):
        _: dataclasses.KW_ONLY
        batch_size: _Option[Size] = _Option()  # type: ignore[override]
        names: _Option[list[str | None]] = _Option()  # type: ignore[override]
        device: Any = None
        backend: Any = None
        lock: bool = False
        non_blocking: bool | None = None

        @overload
        def __getitem__(self, index: str | tuple[str, ...]) -> Any: ...
        @overload
        def __getitem__(self, index: object) -> Self: ...
        def __getitem__(self, index: Any) -> Any: ...

else:
    _Declared, _Typed = type, Record


class TensorClass(_Typed, metaclass=_Declared, _has_fields=False):
    """A container whose keys are the annotated fields of a subclass, as in a dataclass.

    It has every method of `TensorDict`, and their results keep the class. The constructor takes the
    fields, and `batch_size`, `device`, `names`, `lock`, `non_blocking` and `backend`. A field that
    is None has no entry. A dict, a tuple, and a number in a batch that has dimensions, is one
    non-tensor value. `__post_init__` runs when data comes in, and not on the results of operations.

    Options go in the class statement, as `TensorClass, frozen=True` or `TensorClass["frozen"]`,
    and are inherited:

    - `autocast`: convert values to the annotated class.
    - `nocast`: keep numbers and NumPy arrays as they are.
    - `tensor_only`: refuse fields that are not annotated as arrays or containers.
    - `checked`: compare the data that comes in with the annotations, jaxtyping's among them, and
      raise one `SpecError` for all that differs. The results of operations are not checked.
    - `frozen`: refuse assignments to fields.
    - `shadow`: let a field hide a method.
    - `kw_only`: take this class's own fields by keyword only.
    - `skip_post_init_on_rebuild=False`: run `__post_init__` on the results of operations too.
      `set_rerun_post_init` does that for all classes.
    - `cast_filter=function`: the default `cast_filter` of `to`.

    Example:
        >>> class Step(TensorClass):
        ...     obs: np.ndarray
        ...     task: str = "walk"
        >>> step = Step(np.zeros((3, 4)), batch_size=[3])[0]
        >>> type(step).__name__, step.obs.shape, step.task
        ('Step', (4,), 'walk')
    """

    def get(self, key: NestedKey, default: Any = MISSING, **options: Any) -> Any:
        """Like `TensorDict.get`, but non-tensor data comes as its value, as from the field."""
        entry = super().get(key, default, **options)
        is_data = getattr(entry, "_is_non_tensor", False) and entry is not default
        return IndexMethods.__getitem__(self, key) if is_data else entry

    def get_at(self, key: NestedKey, index: Any, default: Any = None) -> Any:
        entry = super().get(key, None)
        if getattr(entry, "_is_non_tensor", False):
            return entry[index]
        return super().get_at(key, index, default)

    @classmethod
    def fields(cls) -> tuple["dataclasses.Field[Any]", ...]:
        """The same as `dataclasses.fields(cls)`."""
        return dataclasses.fields(cls)


class TypedTensorDict(_Typed, metaclass=_Declared, _has_fields=False):
    """A container with declared fields that may also have other keys.

    Unlike in a `TensorClass`, fields are given by keyword, values are stored as in a `TensorDict`,
    and a default is not stored: it is what a missing field reads as. A field annotated
    `NotRequired` may be left out. The options are `frozen`, which locks it, `checked` and
    `shadow`.

    Example:
        >>> class State(TypedTensorDict):
        ...     x: np.ndarray
        >>> state = State(x=np.zeros(2), batch_size=[2]).set("extra", np.ones(2))
        >>> state.x, state["extra"]
        (array([0., 0.]), array([1., 1.]))
    """

    _is_closed = False


TensorClass._base, TypedTensorDict._base = TensorClass, TypedTensorDict


def is_tensorclass(obj: object) -> bool:
    """Tell whether a value or a class is a `TensorClass` with fields, or non-tensor data."""
    cls: Any = obj if isinstance(obj, type) else type(obj)
    return (
        cls._is_record
        if issubclass(cls, TensorClass)
        else getattr(cls, "_is_non_tensor", False) is True
    )


class TensorAttrs(TensorClass, nocast=True):
    """The device, dtype and shape of one array, as `attrs` gives them."""

    _is_attrs = True

    tgt_device: Any = None
    tgt_dtype: Any = None
    tgt_shape: Any = None


InspectionMethods._attrs_class = TensorAttrs
