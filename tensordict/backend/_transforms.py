"""The part of a backend that loops over, maps, compiles and differentiates functions."""

from collections.abc import Callable, Mapping
from typing import Any

from tensordict._errors import BackendError
from tensordict._typing import Array
from tensordict.backend._primitives import Primitives

Arrays = list[Array]
Step = Callable[[Arrays, Arrays], tuple[Arrays, Arrays]]


class TransformSupport(Primitives):
    """The methods that `tensordict.func` calls. See `Backend`.

    Except in `compile`, the function that a method receives takes and returns flat lists of this
    backend's arrays. Its results have the same shapes and dtypes on every call.
    """

    flattens_arguments = False
    """Whether the compiler flattens its arguments as pytrees, as `jax.jit` does.

    If so, the function that `compile` receives takes lists of arrays in place of containers.
    """

    def scan(
        self, step: Step, carry: Arrays, xs: Arrays, length: int, reverse: bool
    ) -> tuple[Arrays, Arrays]:
        """Run `carry, y = step(carry, x)` for each of the `length` rows `x` of `xs`.

        `step` may write into both of its arguments, so the arrays that you pass to it must not
        share memory with anything else.

        Returns:
            The last carry, and the stacked `y`. Each `y` has the same position as its `x`, even
            with `reverse`.
        """
        if not length:  # Only a call can tell what the results look like.
            blank = self.full(xs, [tuple(x.shape[1:]) for x in xs], [0] * len(xs))
            _, y = step(self._writable(carry), blank)
            return self._writable(carry), self.full(y, [(0, *x.shape) for x in y], [0] * len(y))
        carry = self._writable(carry)
        readers = [self.row_reader(x) for x in xs]
        columns: list[_Column] = []
        for row in range(length - 1, -1, -1) if reverse else range(length):
            returned, y = step(carry, self._writable([read(row) for read in readers]))
            carry = [
                new if new is old else self._writable([new])[0] for new, old in zip(returned, carry)
            ]
            columns = columns or [_Column(self, length) for _ in y]
            for column, array in zip(columns, y):
                column.put(row, array)
        return carry, [column.finished() for column in columns]

    def _writable(self, arrays: Arrays) -> Arrays:
        return self.copy(arrays) if self.mutable else arrays

    def row_reader(self, array: Array) -> Callable[[int], Array]:
        """Return a function that reads a row of `array` by its index, for `scan` to call."""
        return lambda row: array[row, ...]

    def fills_in_place(self, row: Array) -> bool:
        """Tell whether `scan` may write `row` into a preallocated result.

        If not, `scan` collects the rows and stacks them at the end.
        """
        return self.mutable

    def vmap(self, function: Callable[[Arrays], Arrays], xs: Arrays, length: int) -> Arrays:
        """Return the stacked results of `function` for each of the `length` rows of `xs`."""
        return self.scan(lambda carry, x: (carry, function(x)), [], xs, length, False)[1]

    def compile(
        self, function: Callable[..., Any], donated: tuple[int, ...], options: Mapping[str, Any]
    ) -> Callable[..., Any]:
        """Compile a user's function. A library without a compiler returns the function unchanged.

        Args:
            function: It takes and returns containers, arrays and any other values.
            donated: The positions of the arguments whose memory may be reused for the results.
            options: The user's keyword arguments for the compiler.
        """
        if options:
            raise BackendError(
                f"The {self.name} backend has no compiler, so jit cannot use the options "
                f"{list(options)}. Remove {self.name!r} from options."
            )
        return function

    def fused(
        self, function: Callable[..., Any], constants: tuple[Any, ...], *operands: Any
    ) -> Any:
        """Return `function(self, *constants, *operands)`, compiled if that is faster.

        Args:
            function: One of this package's own formulas. It never reads array values on the host.
            constants: Hashable values that the compiled code may depend on.
            *operands: The first is an array. The others are arrays on the same device, lists of
                such arrays, or numbers.
        """
        with self.on_device(self.device_of(operands[0])):
            return function(self, *constants, *operands)

    def value_and_grad(
        self, function: Callable[[Arrays], tuple[Array, Arrays]], arrays: Arrays
    ) -> tuple[Array, Arrays, Arrays]:
        """Call `value, aux = function(arrays)`, and return `(value, aux, gradients)`.

        `value` is a real scalar, and `gradients` has its gradient with respect to each array. For a
        complex array, the gradient is the direction of steepest ascent.
        """
        raise BackendError(
            f"The {self.name} backend has no automatic differentiation. "
            "Convert the arguments with to_backend('torch') or to_backend('jax')."
        )


class _Column:
    """Collects the rows of one result of `scan`, step by step."""

    def __init__(self, backend: TransformSupport, length: int) -> None:
        self._backend, self._length = backend, length
        self._filled: Array | None = None
        self._kept: dict[int, Array] = {}

    def put(self, row: int, array: Array) -> None:
        """Copy a row immediately, because the next step may write into the array."""
        backend = self._backend
        if not backend.fills_in_place(array):
            self._kept[row] = backend._writable([array])[0]
            return
        if self._filled is None:
            self._filled = backend.full([array], [(self._length, *array.shape)], [0])[0]
        self._filled[row, ...] = array

    def finished(self) -> Array:
        """Return all the rows as one array."""
        filled, kept = self._filled, self._kept
        if not kept:
            return filled
        if filled is not None:
            kept = {row: filled[row, ...] for row in range(self._length)} | kept
        return self._backend.stack([[kept[row] for row in range(self._length)]], 0)[0]
