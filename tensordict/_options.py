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
"""Options of PyTorch's tensordict for details that this `repr` never shows. Only False works."""


class Setting(ContextDecorator):
    """A setting that applies in a `with` block, in a decorated function, or after `set()`."""

    def set(self) -> None:
        """Make the change for the rest of the program."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        return None


class set_printoptions(Setting):
    """Choose what the `repr` of a container shows.

    Use it in a `with` block, or call `.set()` to change the options permanently. The options are:

    - `show_batch_size`, `show_device`, `show_shape` and `show_dtype`, which are on by default.
    - `show_field_device`, `show_grad`, `show_is_contiguous`, `show_is_shared` and
      `show_storage_size`, which are off by default.
    - `sort_keys`: "insertion" (the default), "alphabetical", or a function to sort the keys by.
    - `compact=False`: print each entry on its own line.
    - `html=False`: show text instead of HTML in a notebook.

    Args:
        verbose: If False, hide devices and dtypes, unless another option turns them on.
        **options: The options to change.

    Example:
        >>> with set_printoptions(show_dtype=False):
        ...     print(TensorDict(x=np.zeros(3)))
        TensorDict(batch_size=[], backend='numpy', fields={x: [3]})
    """

    def __init__(self, *, verbose: bool = True, **options: Any) -> None:
        for name in _NEVER_SHOWN:
            if options.pop(name, False):
                raise TypeError(f"The print option {name}=True is not supported. Leave it out.")
        for name in options:
            if name not in PRINT_OPTIONS:
                raise TypeError(f"There is no print option {name!r}. Use {list(PRINT_OPTIONS)}.")
        order = options.get("sort_keys", "insertion")
        if order not in ("insertion", "alphabetical") and not callable(order):
            raise ValueError(
                f"sort_keys is {order!r}. Use 'insertion', 'alphabetical' or a function."
            )
        if not verbose:
            options = {
                "show_device": False,
                "show_dtype": False,
                "show_field_device": False,
            } | options
        self._options = options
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
    """Return the current value of each option of `set_printoptions`, in a new dict."""
    return dict(PRINT_OPTIONS)


def _require(mode: bool, ours: bool, behaviour: str) -> None:
    if bool(mode) != ours:
        raise ValueError(f"Only {ours} is supported: {behaviour}")


class set_list_to_stack(Setting):
    """A setting for compatibility with PyTorch's tensordict. Only True is supported.

    A list that you assign always provides one value for each row.
    """

    def __init__(self, mode: bool) -> None:
        _require(
            mode,
            True,
            "a list always gives one value for each row. To store a list as one value, use "
            "set_non_tensor.",
        )


class set_lazy_legacy(Setting):
    """A setting for compatibility with PyTorch's tensordict. Only False is supported.

    `stack` and the shape methods are never lazy. For a lazy stack, call `lazy_stack`.
    """

    def __init__(self, mode: bool) -> None:
        _require(mode, False, "stack and the shape methods are never lazy. Use lazy_stack.")


class set_capture_non_tensor_stack(Setting):
    """A setting for compatibility with PyTorch's tensordict. Only False is supported.

    Stacking non-tensor data always returns a `NonTensorStack`, even if the values are equal. To
    keep a single value, wrap it in `MetaData`.
    """

    def __init__(self, mode: bool) -> None:
        _require(
            mode,
            False,
            "stacking gives a value for each row. To keep a single value, use MetaData.",
        )


def list_to_stack(allow_none: bool = False) -> bool | None:
    """Return True, the value of `set_list_to_stack`. With `allow_none`, return None for "unset"."""
    return None if allow_none else True


def lazy_legacy(allow_none: bool = False) -> bool | None:
    """Return False, the value of `set_lazy_legacy`. With `allow_none`, return None for "unset"."""
    return None if allow_none else False


def capture_non_tensor_stack(allow_none: bool = False) -> bool | None:
    """Return False, the value of `set_capture_non_tensor_stack`. With `allow_none`, return None."""
    return None if allow_none else False
