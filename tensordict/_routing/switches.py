"""Settings that change what keyed callables do, inside a block or a decorated function."""

import functools
import threading
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar, cast

from tensordict._keys import to_key, to_path

Function = TypeVar("Function", bound=Callable[..., Any])


class _ThreadState(threading.local):
    def __init__(self) -> None:
        # The thread's own value as a 1-tuple, which is empty while it follows the process.
        self.own: tuple[Any, ...] = ()


class _State:
    """The value of one switch: the process's, unless the thread has its own."""

    def __init__(self, default: Any) -> None:
        self.shared = default
        self.thread = _ThreadState()


class Switch:
    """A setting that holds in a `with` block, in a decorated function, or after `set()`.

    Each subclass that gives a `default` is one setting: `class verbose(Switch, default=False)`.

    Args:
        mode: The value.
        thread_local: Change the value for this thread only. Blocks that the thread enters
            meanwhile stay in the thread too. By default the whole process sees the change.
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
        """Return the value in force."""
        state = cls._state
        own = state.thread.own
        return own[0] if own else state.shared

    def set(self) -> None:
        """Make the change until `unset` is called."""
        self._replaced.append(self._replace())

    def unset(self) -> None:
        """Restore the value that `set` replaced."""
        if not self._replaced:
            raise RuntimeError(f"{type(self).__name__} has nothing to undo. Call set() first.")
        self._restore(*self._replaced.pop())

    def clone(self) -> Self:
        """Return a switch with the same arguments, which has not been entered."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _replaced=[])
        return twin

    def _replace(self) -> tuple[bool, Any]:
        """Make the change, and return the arguments of `_restore`."""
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
        """Make the change during each call of `function`."""

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            replaced = self._replace()
            try:
                return function(*args, **kwargs)
            finally:
                self._restore(*replaced)

        return cast(Function, call)


class set_dispatch(Switch, default=True):
    """With False, functions under `dispatch` get their arguments as given, even bare arrays."""


class set_skip_existing(Switch, default=False):
    """Make keyed callables return their input untouched if it has all of their out keys.

    A callable that rewrites one of its in keys, or has no out keys, always runs. As a decorator,
    it gives the same rule to a method `forward(self, tensordict)` of your own.

    Args:
        mode: True, False, or a list of the only keys that need not be computed again. A decorator
            also takes None, which follows the enclosing block.
        in_key_attr: For a decorator, the attribute that holds the in keys.
        out_key_attr: For a decorator, the attribute that holds the out keys.
        thread_local: See `Switch`.

    Example:
        >>> from tensordict.routing import KeyedFunction, set_skip_existing
        >>> with set_skip_existing():
        ...     KeyedFunction(np.exp, "x", "y")(TensorDict(x=np.ones(1), y=np.zeros(1)))["y"]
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
                "set_skip_existing(None) is only a decorator. Give True, False or a list of keys."
            )
        super().set()

    def __call__(self, function: Function) -> Function:
        """Skip the calls of a method whose results are there already."""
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
    """Return the mode of `set_skip_existing`: False, True or a list of keys."""
    return set_skip_existing.current()


def has_results(tensordict: Any, in_keys: list[Any], out_keys: list[Any]) -> bool:
    """Tell whether a call can be skipped, given that `skip_existing` is on."""
    mode = skip_existing()
    if isinstance(mode, list) and not all(key in mode for key in out_keys):
        return False
    return bool(out_keys) and all(key in tensordict and key not in in_keys for key in out_keys)
