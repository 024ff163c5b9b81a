"""The switch for the checks that make the host wait for an accelerator."""

import threading
from contextlib import ContextDecorator
from typing import Self

from tensordict._typing import Array
from tensordict.backend._registry import backend_of


class _Setting(threading.local):
    """Each thread has the modes of its own open blocks, the innermost last."""

    default = True
    blocks: tuple[bool, ...] = ()


_SETTING = _Setting()


class set_device_checks(ContextDecorator):
    """Turn off, or on, the checks that read values from a GPU and so make the program wait.

    With the checks off:

    - An index on a GPU is not checked for being in range.
    - A value on a GPU is not checked for fitting the dtype that it is cast to.
    - A function that is compiled at that time does not check the traced lengths of nested tensors.

    Invalid values then behave as they do in the framework itself. Data on the CPU is always
    checked. The checks are always off while a CUDA graph is being captured.

    As a `with` block or a decorator, this affects only the current thread. To change the default
    for the whole program, call `set_device_checks(False).set()`.

    Args:
        mode: Whether to run the checks.

    Example:
        >>> from tensordict import TensorDict, set_device_checks
        >>> td = TensorDict(x=np.arange(4), batch_size=[4])
        >>> with set_device_checks(False):
        ...     td[np.array([3, 0])]["x"]
        array([3, 0])
    """

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_device_checks takes True or False, got {mode!r}.")
        self._mode = mode

    def set(self) -> None:
        """Make this mode the default of every thread."""
        _Setting.default = self._mode

    def __enter__(self) -> Self:
        _SETTING.blocks += (self._mode,)
        return self

    def __exit__(self, *error: object) -> None:
        _SETTING.blocks = _SETTING.blocks[:-1]


def wants_checks() -> bool:
    """Return the mode that `set_device_checks` has set."""
    return _SETTING.blocks[-1] if _SETTING.blocks else _SETTING.default


def skips_checks(array: Array) -> bool:
    """Tell whether the values of an array go unchecked, so that nothing waits for its device."""
    backend = backend_of(array)
    if not backend.is_on_accelerator(array):
        return False
    return not wants_checks() or backend.is_capturing()
