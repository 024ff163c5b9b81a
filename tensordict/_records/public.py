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
        def __getitem__(self, index: NestedKey) -> Any: ...
        @overload
        def __getitem__(self, index: object) -> Self: ...
        def __getitem__(self, index: Any) -> Any: ...

else:
    _Declared, _Typed = type, Record


class TensorClass(_Typed, metaclass=_Declared, _has_fields=False):
    """A container whose keys are the annotated fields of a subclass, as in a dataclass.

    An instance is called a record. It has every method of `TensorDict`, and the results are records
    of the same class. The constructor accepts the fields, and the keywords `batch_size`, `device`,
    `names`, `lock`, `non_blocking` and `backend`.

    A field that is None is not stored. A tuple is stored as one non-tensor value, and so is a
    number if the record has batch dimensions. A dict is too, unless it holds only arrays that start
    with the batch size, or the field is annotated as a container. `__post_init__` runs in the
    constructor, `from_tensordict` and `from_dict`, but not on the results of operations.

    Pass options in the class statement, as in `class Step(TensorClass, frozen=True)` or
    `class Step(TensorClass["frozen"])`. Subclasses inherit all options except `kw_only`.

    - `autocast`: convert values to the annotated class.
    - `nocast`: keep numbers and NumPy arrays as they are.
    - `tensor_only`: allow only fields that are annotated as arrays or containers.
    - `checked`: check new values against the annotations, including jaxtyping's, and raise one
      `SpecError` that lists every mismatch. The results of operations are not checked.
    - `frozen`: raise an error when a field is assigned.
    - `shadow`: allow a field to have the name of a method.
    - `kw_only`: make the fields that this class declares keyword-only.
    - `skip_post_init_on_rebuild=False`: run `__post_init__` on the results of operations too.
      `set_rerun_post_init` does that for all classes.
    - `cast_filter=function`: the default `cast_filter` of `to`.

    Example:
        >>> class Step(TensorClass):
        ...     obs: np.ndarray
        ...     task: str = "walk"
        >>> steps = Step(np.zeros((3, 4)), batch_size=[3])
        >>> steps[0].obs.shape
        (4,)
        >>> steps[0].task
        'walk'
    """

    def get(self, key: NestedKey, default: Any = MISSING, **options: Any) -> Any:
        """Like `TensorDict.get`, but return the value of non-tensor data, not its wrapper."""
        entry = super().get(key, default, **options)
        is_data = getattr(entry, "_is_non_tensor", False) and entry is not default
        return IndexMethods.__getitem__(self, key) if is_data else entry

    def get_at(self, key: NestedKey, index: Any, default: Any = None) -> Any:
        """Return the rows of one entry at an index. See `TensorDict.get_at`."""
        entry = super().get(key, None)
        if getattr(entry, "_is_non_tensor", False):
            return entry[index]
        return super().get_at(key, index, default)

    @classmethod
    def fields(cls) -> tuple["dataclasses.Field[Any]", ...]:
        """Return the fields of the class, as `dataclasses.fields(cls)` does."""
        return dataclasses.fields(cls)


class TypedTensorDict(_Typed, metaclass=_Declared, _has_fields=False):
    """A container with declared fields that may also have other keys.

    Unlike a `TensorClass`, it accepts fields only by keyword, and stores values as a `TensorDict`
    does. Defaults are not stored: reading a field that was not set returns its default. You can
    leave out a field that is annotated `NotRequired`.

    It has the options of `TensorClass`, except for `autocast`, `nocast` and `tensor_only`. The
    option `frozen` locks the container.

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
    """Return whether `obj` is a subclass of `TensorClass`, or an instance of such a subclass.

    As in PyTorch's tensordict, `NonTensorData` and the other non-tensor classes count too.
    """
    cls: Any = obj if isinstance(obj, type) else type(obj)
    if issubclass(cls, TensorClass):
        return bool(cls._is_record)
    return getattr(cls, "_is_non_tensor", False) is True


class TensorAttrs(TensorClass, nocast=True):
    """The device, dtype and shape of one array, as `TensorDict.attrs` returns them."""

    _is_attrs = True

    tgt_device: Any = None
    tgt_dtype: Any = None
    tgt_shape: Any = None


InspectionMethods._attrs_class = TensorAttrs
