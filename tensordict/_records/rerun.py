"""Running `__post_init__` again on the results of operations, for the classes that ask for it.

`__post_init__` cannot run when a result is created, because the core fills in a result afterwards,
and also creates temporary records. So a new record is only marked as unchecked, and `__post_init__`
runs when the method that the user called returns. A record that came from another call, such as
`tensordict.stack`, is checked when it is first used.
"""

import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import Any, Self

from tensordict._core.node import Node
from tensordict._options import Setting

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHERS = """neg pos abs invert getitem getitems setitem delitem iter copy deepcopy torch_function
array_function array_ufunc"""
_OPERATORS = frozenset(
    [f"__{side}{name}__" for name in _BINARY.split() for side in ("", "r", "i")]
    + [f"__{name}__" for name in _OTHERS.split()]
)


class _State(threading.local):
    is_inside = False  # Whether a wrapped method or a `__post_init__` is running.


class _Process:
    reruns = os.environ.get("TENSORDICT_RERUN_POST_INIT", "").lower() in ("1", "true")


_STATE = _State()


def _run_post_init(record: Any) -> None:
    was_locked, record._locked = record._locked, False
    try:
        record._after_init()
    finally:
        if was_locked:
            record._lock()
    del record._is_unchecked  # Not after a failure, so that a bad record fails at every use.


def _check(value: Any) -> None:
    """Run `__post_init__` of the marked records in a result, the nested ones first."""
    if type(value) in (tuple, list):
        for item in value:
            _check(item)
    elif isinstance(value, Node):
        for _, node in reversed(list(value._tree())):
            if "_is_unchecked" in node.__dict__:
                _run_post_init(node)


def _call_and_check(method: Callable[..., Any], owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _STATE.is_inside:
        return method(owner, *args, **kwargs)
    _STATE.is_inside = True
    try:
        if isinstance(owner, Node) and "_is_unchecked" in owner.__dict__:
            _check(owner)
        result = method(owner, *args, **kwargs)
        _check(result)
    finally:
        _STATE.is_inside = False
    return result


def _watched(method: Callable[..., Any]) -> Callable[..., Any]:
    # cloudpickle may send this function by value, so it must not name the thread's state itself.
    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _call_and_check(method, self, *args, **kwargs)

    return call


def _marking(derive: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Any, *args: Any) -> Any:
        result = derive(self, *args)
        if type(result) is type(self) and _reruns(type(self)):
            result._is_unchecked = True
        return result

    return call


def _reruns(cls: Any) -> bool:
    return _Process.reruns if cls._skips_post_init is None else not cls._skips_post_init


def watch_if_asked(cls: Any) -> None:
    """Wrap the methods and fields of a record class, if it reruns `__post_init__` on results."""
    if not hasattr(cls, "__post_init__") or not _reruns(cls) or cls._dense_class is not None:
        return
    for name in cls._schema.fields:
        field = vars(cls)[name]
        read, write, delete = [
            _watched(inspect.unwrap(each)) for each in (field.fget, field.fset, field.fdel)
        ]
        setattr(cls, name, field.getter(read).setter(write).deleter(delete))
    if hasattr(cls, "_is_watched"):
        return
    cls._is_watched, cls._derive = True, _marking(cls._derive)
    for name in dir(cls._base):
        member = inspect.getattr_static(cls, name)
        is_ours = member is inspect.getattr_static(cls._base, name)
        if is_ours and (name in _OPERATORS or not name.startswith("_")):
            if isinstance(member, classmethod):
                setattr(cls, name, classmethod(_watched(member.__func__)))
            elif inspect.isfunction(member):
                setattr(cls, name, _watched(member))


class set_rerun_post_init(Setting):
    """Choose whether `__post_init__` also runs on the records that operations return.

    By default it does not, whereas in PyTorch's tensordict it does. Use this class in a `with`
    block, or call `.set()` to change the setting permanently. The environment variable
    `TENSORDICT_RERUN_POST_INIT=1` also turns it on. The setting does not affect a class that has
    the option `skip_post_init_on_rebuild`.

    Example:
        >>> from tensordict import TensorClass, set_rerun_post_init
        >>> class Positive(TensorClass):
        ...     x: np.ndarray
        ...
        ...     def __post_init__(self):
        ...         if (self.x < 0).any():
        ...             raise ValueError("x is negative")
        >>> with set_rerun_post_init(True):
        ...     -Positive(np.ones(2))
        Traceback (most recent call last):
        ValueError: x is negative
    """

    def __init__(self, mode: bool) -> None:
        self._mode = bool(mode)
        self._previous: list[bool] = []

    def set(self) -> None:
        _Process.reruns = self._mode
        classes: list[Any] = [Node]
        for cls in classes:
            classes += cls.__subclasses__()
            if "_schema" in vars(cls):
                watch_if_asked(cls)

    def __enter__(self) -> Self:
        self._previous.append(_Process.reruns)
        self.set()
        return self

    def __exit__(self, *error: object) -> None:
        _Process.reruns = self._previous.pop()
