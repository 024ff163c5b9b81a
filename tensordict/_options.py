"""Settings that hold for the whole process."""

from contextlib import ContextDecorator
from typing import Any, Self

KEY_SEPARATOR = "."

PRINT_OPTIONS: dict[str, Any] = {
    "show_batch_size": True,
    "show_device": True,
    "show_shape": True,
    "show_dtype": True,
    "show_field_device": False,
    "show_grad": False,
    "show_is_contiguous": False,
    "show_storage_size": False,
    "show_is_shared": False,
    "sort_keys": "insertion",
    "compact": True,
    "html": True,
}
_NEVER_SHOWN = ("show_field_is_shared", "show_is_view", "plain")
"""Options of PyTorch's tensordict. False asks for what a `repr` does here in any case."""


class Setting(ContextDecorator):
    """A change that holds in a `with` block, in a decorated function, or after `set()`."""

    def set(self) -> None:
        """Make the change for the rest of the program."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        return None


class set_printoptions(Setting):
    """Choose what the `repr` of a container shows: in a `with` block, or for good with `.set()`.

    Args:
        verbose: False hides devices and dtypes, unless an option shows them.
        **options: `show_batch_size`, `show_device`, `show_shape`, `show_dtype`,
            `show_field_device`, `show_grad`, `show_is_contiguous`, `show_is_shared` and
            `show_storage_size`; `sort_keys`, which is "insertion", "alphabetical" or a key
            function; `compact=False`, which gives each entry a line; and `html=False`, which
            makes a notebook show the text.

    Example:
        >>> with set_printoptions(show_dtype=False):
        ...     print(TensorDict(x=np.zeros(3)))
        TensorDict(batch_size=[], backend='numpy', fields={x: [3]})
    """

    def __init__(self, *, verbose: bool = True, **options: Any) -> None:
        for name in _NEVER_SHOWN:
            if options.pop(name, False):
                raise TypeError(f"A repr cannot show what {name}=True asks for. Leave it out.")
        for name in options:
            if name not in PRINT_OPTIONS:
                raise TypeError(f"There is no print option {name!r}. Use {list(PRINT_OPTIONS)}.")
        order = options.get("sort_keys", "insertion")
        if order not in ("insertion", "alphabetical") and not callable(order):
            raise ValueError(
                f"sort_keys is {order!r}. Use 'insertion', 'alphabetical' or a function."
            )
        hidden = () if verbose else ("show_device", "show_dtype", "show_field_device")
        self._options = dict.fromkeys(hidden, False) | options
        self._previous: list[dict[str, Any]] = []

    def set(self) -> None:
        PRINT_OPTIONS.update(self._options)

    def __enter__(self) -> Self:
        self._previous.append(get_printoptions())
        self.set()
        return self

    def __exit__(self, *error: object) -> None:
        PRINT_OPTIONS.update(self._previous.pop())


def get_printoptions() -> dict[str, Any]:
    """Return the options of `set_printoptions`."""
    return dict(PRINT_OPTIONS)


def _require(mode: bool, ours: bool, behaviour: str) -> None:
    if bool(mode) != ours:
        raise ValueError(f"Only {ours} is supported: {behaviour}")


class set_list_to_stack(Setting):
    """Accepts True, which is how lists are always stored."""

    def __init__(self, mode: bool) -> None:
        _require(
            mode, True, "a list gives one value for each row. Use set_non_tensor for one in all."
        )


class set_lazy_legacy(Setting):
    """Accepts False: no operation is lazy unless its name says so."""

    def __init__(self, mode: bool) -> None:
        _require(mode, False, "stack and the shape methods are never lazy. Use lazy_stack.")


class set_capture_non_tensor_stack(Setting):
    """Accepts False: stacking equal values gives a `NonTensorStack`."""

    def __init__(self, mode: bool) -> None:
        _require(mode, False, "stacking gives a value for each row. Use MetaData to keep one.")


def list_to_stack(allow_none: bool = False) -> bool | None:
    """Return True, or with `allow_none` None, which says that the default holds."""
    return None if allow_none else True


def lazy_legacy(allow_none: bool = False) -> bool | None:
    """Return False, or with `allow_none` None, which says that the default holds."""
    return None if allow_none else False


def capture_non_tensor_stack(allow_none: bool = False) -> bool | None:
    """Return False, or with `allow_none` None: stacking gives a value for each row."""
    return lazy_legacy(allow_none)
