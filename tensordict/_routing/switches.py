"""Settings for `Keyed` callables, which apply inside a `with` block or a decorated function."""

import functools
import threading
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar, cast

from tensordict._keys import to_key, to_path

Function = TypeVar("Function", bound=Callable[..., Any])


class _ThreadState(threading.local):
    def __init__(self) -> None:
        # The thread's own value as a 1-tuple. It is empty while the thread uses the shared value.
        self.own: tuple[Any, ...] = ()


class _State:
    """The value of one switch. All threads share a value, and each thread can override it."""

    def __init__(self, default: Any) -> None:
        self.shared = default
        self.thread = _ThreadState()


class Switch:
    """The base class for a global setting that you can change temporarily.

    To define a setting, subclass `Switch` with a `default`. To change the setting, use an instance
    as a `with` block or as a decorator, or call its `set()` and `unset()`.

    Args:
        mode: The new value of the setting.
        thread_local: If True, change the value for the current thread only. Blocks of the same
            setting that are nested in this one then also affect only this thread. By default,
            every thread sees the change.

    Example:
        >>> from tensordict.routing import Switch
        >>> class verbose(Switch, default=False):
        ...     pass
        >>> with verbose(True):
        ...     verbose.current()
        True
    """

    _state: ClassVar[_State]

    def __init_subclass__(cls, **options: Any) -> None:
        if "default" in options:
            cls._state = _State(options.pop("default"))
        super().__init_subclass__(**options)

    def __init__(self, mode: Any = True, *, thread_local: bool = False) -> None:
        self.mode = mode
        self.thread_local = thread_local
        self._replaced: list[tuple[bool, Any]] = []

    @classmethod
    def current(cls) -> Any:
        """Return the current value of the setting, as this thread sees it."""
        state = cls._state
        own = state.thread.own
        return own[0] if own else state.shared

    def set(self) -> None:
        """Change the setting until you call `unset`."""
        self._replaced.append(self._replace())

    def unset(self) -> None:
        """Restore the value that `set` replaced."""
        if not self._replaced:
            raise RuntimeError(f"{type(self).__name__} has nothing to undo. Call set() first.")
        self._restore(*self._replaced.pop())

    def clone(self) -> Self:
        """Return a new switch with the same arguments, which you can set and unset separately."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _replaced=[])
        return twin

    def _replace(self) -> tuple[bool, Any]:
        """Change the setting, and return the arguments for `_restore`."""
        state = self._state
        own = state.thread.own
        if self.thread_local or own:
            state.thread.own = (self.mode,)
            return True, own
        previous, state.shared = state.shared, self.mode
        return False, previous

    def _restore(self, in_thread: bool, previous: Any) -> None:
        if in_thread:
            self._state.thread.own = previous
        else:
            self._state.shared = previous

    def __enter__(self) -> None:
        self.set()

    def __exit__(self, *error: object) -> None:
        self.unset()

    def __call__(self, function: Function) -> Function:
        """Decorate `function`, so that the setting is changed during each call."""

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            replaced = self._replace()
            try:
                return function(*args, **kwargs)
            finally:
                self._restore(*replaced)

        return cast(Function, call)


class set_dispatch(Switch, default=True):
    """Turn the `dispatch` decorator on or off.

    Inside `set_dispatch(False)`, a decorated function receives its arguments unchanged: arrays are
    not collected into a container. See `Switch` for the arguments.
    """


class set_skip_existing(Switch, default=False):
    """Skip a function or module if the container already has all of its `out_keys`.

    A skipped call returns its input unchanged. A function always runs if it overwrites one of its
    `in_keys`, or if it has no `out_keys`.

    To make your own `forward(self, tensordict)` method skippable, decorate it with
    `@set_skip_existing(None)`.

    Args:
        mode: True to skip, or False not to. With a list of keys, a call is skipped only if all of
            its `out_keys` are in the list. A decorator also accepts None, which uses the mode of
            the caller's `with` block.
        in_key_attr: For a decorator, the name of the attribute of `self` with the input keys.
        out_key_attr: For a decorator, the name of the attribute of `self` with the output keys.
        thread_local: See `Switch`.

    Example:
        >>> from tensordict.routing import KeyedFunction, set_skip_existing
        >>> exp = KeyedFunction(np.exp, in_keys=["x"], out_keys=["y"])
        >>> td = TensorDict(x=np.ones(1), y=np.zeros(1))
        >>> with set_skip_existing():
        ...     exp(td)["y"]
        array([0.])
    """

    def __init__(
        self,
        mode: bool | list[Any] | None = True,
        in_key_attr: str = "in_keys",
        out_key_attr: str = "out_keys",
        *,
        thread_local: bool = False,
    ) -> None:
        if isinstance(mode, list):
            mode = [to_key(to_path(key)) for key in mode]
        super().__init__(mode, thread_local=thread_local)
        self.in_key_attr = in_key_attr
        self.out_key_attr = out_key_attr

    def set(self) -> None:
        if self.mode is None:
            raise RuntimeError(
                "set_skip_existing(None) is only a decorator. For a with block or set(), pass "
                "True, False or a list of keys."
            )
        super().set()

    def __call__(self, function: Function) -> Function:
        """Decorate a method, so that it is skipped if the container already has its results."""
        in_key_attr, out_key_attr = self.in_key_attr, self.out_key_attr

        @functools.wraps(function)
        def call(owner: Any, tensordict: Any, *args: Any, **kwargs: Any) -> Any:
            if skip_existing() and has_results(
                tensordict, getattr(owner, in_key_attr), getattr(owner, out_key_attr)
            ):
                return tensordict
            return function(owner, tensordict, *args, **kwargs)

        return cast(Function, call if self.mode is None else super().__call__(call))


def skip_existing() -> Any:
    """Return the current mode of `set_skip_existing`: False, True or a list of keys."""
    return set_skip_existing.current()


def has_results(tensordict: Any, in_keys: list[Any], out_keys: list[Any]) -> bool:
    """Tell whether a call can be skipped, given that `skip_existing` is on."""
    mode = skip_existing()
    if isinstance(mode, list) and not all(key in mode for key in out_keys):
        return False
    return bool(out_keys) and all(key in tensordict and key not in in_keys for key in out_keys)
