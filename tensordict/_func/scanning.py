"""A loop with a carry, on trees."""

from collections.abc import Callable
from typing import Any

from tensordict._errors import ShapeError
from tensordict._func.leaves import Home, StartAgain, is_python_number
from tensordict._func.rows import FIRST_REMOVED, Axis
from tensordict._func.trees import RowTree, Tree, changed
from tensordict._plan.dims import to_int
from tensordict._typing import Array
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import kind_of, kind_of_scalar


def _summary(array: Array) -> str:
    return f"{dtype_of(array)} of shape {list(array.shape)}"


class Repeated:
    """A tree that every step returns, and whose shapes and dtypes must stay the same."""

    def __init__(self, tree: Tree, home: Home) -> None:
        self.tree = tree
        self.arrays = home.arrays(tree.leaves)
        self._home = home

    def arrays_of(self, value: Any) -> list[Array]:
        """Return the arrays of what a step has returned, or raise if it is not like the tree."""
        leaves = self.tree.leaves_of(value)
        arrays = self._home.arrays(leaves)
        for at, first in enumerate(self.arrays):
            if arrays[at].shape != first.shape or arrays[at].dtype != first.dtype:
                arrays[at] = self._fitted(at, leaves[at], arrays[at])
        return arrays

    def _fitted(self, at: int, leaf: Any, array: Array) -> Array:
        """Convert a Python number to the expected dtype. Raise for any other mismatch."""
        first = self.arrays[at]
        is_scalar = is_python_number(leaf) and not first.ndim
        if is_scalar and kind_of_scalar(leaf) <= kind_of(dtype_of(first)):
            return self._home.number(leaf, dtype_of(first))
        raise changed(self.tree.places[at], _summary(first), _summary(array))


class _Carry(Repeated):
    """The carry. A Python number in it gets the dtype that the first step returns for it.

    Args:
        tree: The initial carry.
        home: The backend and device of the call.
        dtypes: The dtypes that earlier attempts have found, by the position of the number.
    """

    def __init__(self, tree: Tree, home: Home, dtypes: dict[int, str]) -> None:
        super().__init__(tree, home)
        self._dtypes = dtypes
        for at, dtype in dtypes.items():
            self.arrays[at] = home.number(tree.leaves[at], dtype)

    def _fitted(self, at: int, leaf: Any, array: Array) -> Array:
        number, dtype = self.tree.leaves[at], dtype_of(array)
        is_open = is_python_number(number) and at not in self._dtypes and not array.ndim
        if is_open and kind_of_scalar(number) <= kind_of(dtype):
            self._dtypes[at] = dtype
            raise StartAgain
        return super()._fitted(at, leaf, array)


class _Loop:
    """Wraps a user's step function as a function of flat lists, for `Backend.scan`.

    Attributes:
        ys: The structure of `y`, or None until a step has run.
    """

    def __init__(self, f: Callable[..., Any], carry: _Carry, xs: RowTree, home: Home) -> None:
        self._f, self._carry, self._xs, self._home = f, carry, xs, home
        self.ys: Repeated | None = None

    def step(self, carry: list[Array], x: list[Array]) -> tuple[list[Array], list[Array]]:
        row = self._xs.build(x, FIRST_REMOVED)
        result = self._f(self._carry.tree.build(carry), row)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            got = f" of {len(result)}" if isinstance(result, (tuple, list)) else ""
            raise TypeError(
                f"f must return a pair (carry, y), but returned a {type(result).__name__}{got}. "
                "If you do not need y, return (carry, None)."
            )
        self._home.follow(result)
        carry = self._carry.arrays_of(result[0])
        if self.ys is not None:
            return carry, self.ys.arrays_of(result[1])
        self.ys = Repeated(RowTree(result[1], "y", self._xs), self._home)
        return carry, self.ys.arrays


def scan(
    f: Callable[..., Any], carry: Any, xs: Any, dim: int, reverse: bool, length: int | None
) -> tuple[Any, Any]:
    """See `tensordict.func.scan`."""
    axis = Axis("scan", None if length is None else to_int(length, "length"))
    rows = RowTree(axis.to_front(xs, to_int(dim, "dim"), ("xs",)), "xs")
    if axis.length is None or axis.length < 0:
        raise ShapeError(
            "scan needs a number of steps. Pass xs with at least one array or container, or a "
            "length of 0 or more."
        )
    start = Tree(carry, "carry")
    home = Home([*start.leaves, *rows.leaves], "scan")
    dtypes: dict[int, str] = {}
    while True:
        state, arrays = _Carry(start, home, dtypes), home.arrays(rows.leaves)
        loop = _Loop(f, state, rows, home)
        try:
            last, stacked = home.backend.scan(loop.step, state.arrays, arrays, axis.length, reverse)
        except StartAgain:
            continue
        assert loop.ys is not None
        ys = loop.ys.tree.build(stacked, axis.added())
        return start.build(last), axis.from_front(ys, axis.position or 0, ("y",), clip=True)
