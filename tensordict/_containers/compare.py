"""Checking that two containers hold the same data."""

from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._core.transform import unbind
from tensordict._entries.base import Entry, kind_name, loaded
from tensordict._entries.ragged import Ragged
from tensordict._entries.values import equal
from tensordict._errors import BadKeyError
from tensordict._keys import show, to_path
from tensordict._typing import Array, NestedKey, Path
from tensordict.backend._casts import dtype_of
from tensordict.backend._registry import backend_of, find_backend
from tensordict.backend._transfer import peek

# torch's defaults, as (rtol, atol). Other dtypes must match exactly.
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}


def _values(array: Array, path: Path) -> Array:
    backend = backend_of(array)
    if not backend.is_concrete(array):
        raise TypeError(
            f"assert_close cannot read {show(path) if path else 'an array'}, which is traced or on "
            "the meta device. Compare the results of a compiled function, on a real device."
        )
    if dtype_of(array).startswith(("bfloat", "float8")):
        (array,) = backend.astype([array], backend.dtype("float32"))
    return peek(array)


class _Comparison:
    """The options of one call of `assert_close`, and the checks that use them."""

    def __init__(self, tolerance: Any, equal_nan: bool, intersection: bool, msg: str) -> None:
        self.tolerance = tolerance
        self.equal_nan = equal_nan
        self.intersection = intersection
        self.msg = msg

    def same(self, what: str, actual: Any, expected: Any, path: Path) -> None:
        if not equal(actual, expected):
            self.fail(f"has {what} {actual!r}, and should have {expected!r}", path)

    def fail(self, problem: str, path: Path) -> None:
        subject = show(path) if path else "the first argument"
        raise AssertionError(f"Mismatch: {subject} {problem}. {self.msg}".rstrip())

    def nodes(self, actual: Node, expected: Node, path: Path) -> None:
        lazy = actual if actual._members is not None else expected
        if lazy._members is not None:
            self.same("batch size", list(actual._shape), list(expected._shape), path)
            for pair in zip(unbind(actual, lazy._stack_dim), unbind(expected, lazy._stack_dim)):
                self.nodes(*pair, path)
            return
        unmatched = actual._data.keys() ^ expected._data.keys()
        if unmatched and not self.intersection:
            key = min(unmatched)
            owner = "actual" if key in actual._data else "expected"
            raise BadKeyError(
                f"Only the {owner} container has {show((*path, key))}. {self.msg}".rstrip()
            )
        for key, entry in actual._data.items():
            if key in expected._data:
                self.entries(loaded(entry), loaded(expected._data[key]), (*path, key))

    def entries(self, actual: Any, expected: Any, path: Path) -> None:
        self.same("the kind", kind_name(actual), kind_name(expected), path)
        if isinstance(actual, Node):
            self.nodes(actual, expected, path)
        elif isinstance(actual, Entry):
            actual._check_same(expected, self, path)
        else:
            self.arrays(actual, expected, path)

    def arrays(self, actual: Array, expected: Array, path: Path) -> None:
        self.same("shape", list(actual.shape), list(expected.shape), path)
        self.same("dtype", dtype_of(actual), dtype_of(expected), path)
        rtol, atol = self.tolerance or _TOLERANCES.get(dtype_of(actual), (0, 0))
        first, second = _values(actual, path), _values(expected, path)
        close = first == second
        if rtol or atol or first.dtype.kind in "fc":
            close = np.isclose(first, second, rtol, atol, self.equal_nan)
        if not close.all():
            place = tuple(np.argwhere(~np.asarray(close))[0].tolist())
            self.fail(
                f"differs in {close.size - close.sum()} of {close.size} elements, first at "
                f"{list(place)}: {first[place]} should be {second[place]}",
                path,
            )


def assert_close(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    intersection: bool = False,
    msg: str = "",
    prefix: NestedKey = (),
) -> bool:
    """Check that two containers have the same keys and nearly equal values, and return True.

    Arrays must have the same shape and dtype, and values within the tolerances. Non-tensor values
    must be equal. The two containers may be on different backends.

    Args:
        actual: A container, an array or a nested tensor.
        expected: The value that `actual` should match.
        rtol: The relative tolerance. The default depends on the dtype, as in `torch.testing`.
        atol: The absolute tolerance. Pass both `rtol` and `atol`, or neither.
        equal_nan: Whether NaN counts as equal to NaN.
        intersection: Compare only the keys that both containers have.
        msg: Text to append to the error message.
        prefix: A key to put in front of the keys in the error message.

    Raises:
        AssertionError: If an entry differs.
        KeyError: If only one container has a key, and `intersection` is False.

    Example:
        >>> assert_close(TensorDict(x=np.ones(2)), TensorDict(x=np.ones(2) + 1e-9))
        True
    """
    for given in (actual, expected):
        if not isinstance(given, (Node, Ragged)) and find_backend(given) is None:
            raise TypeError(
                f"assert_close compares two containers or two arrays, got a {type(given).__name__}."
            )
    if isinstance(actual, Node) != isinstance(expected, Node):
        raise TypeError(
            "assert_close cannot compare a container with an array. To compare one entry of the "
            "container, pass td[key]."
        )
    if (rtol is None) != (atol is None):
        raise ValueError("Give both rtol and atol, or neither.")
    comparison = _Comparison(None if rtol is None else (rtol, atol), equal_nan, intersection, msg)
    compare = comparison.nodes if isinstance(actual, Node) else comparison.entries
    compare(actual, expected, to_path(prefix) if prefix else ())
    return True


assert_allclose_td = assert_close
