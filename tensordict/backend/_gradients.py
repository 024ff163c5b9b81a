"""The part of a backend for frameworks whose arrays store their own gradients, as torch's do."""

from typing import Any

from tensordict._errors import BackendError
from tensordict._typing import Array


class GradientSupport:
    """Tape-based differentiation, which most backends lack. See `Backend`."""

    name: str

    def _no_gradients(self) -> BackendError:
        return BackendError(
            f"Arrays of the {self.name} backend do not store gradients. Use the torch backend, or "
            "differentiate a function with a transform such as jax.grad."
        )

    def detach(self, arrays: list[Array]) -> list[Array]:
        """Return arrays with the same memory, through which no gradient flows."""
        return arrays

    def detach_in_place(self, arrays: list[Array]) -> list[Array]:
        """Like `detach`, but detach the given arrays themselves where the library can do that."""
        return self.detach(arrays)

    def untracked(self, arrays: list[Array]) -> list[Array]:
        """Like `detach`, but autograd does not notice writes to the results (torch's `.data`)."""
        return self.detach(arrays)

    def requires_grad(self, array: Array) -> bool:
        """Tell whether operations on `array` are recorded."""
        return False

    def check_requires_grad(self, array: Array, flag: bool) -> None:
        """Raise if `set_requires_grad` would fail."""
        if flag:
            raise self._no_gradients()

    def set_requires_grad(self, array: Array, flag: bool) -> None:
        """Start or stop recording the operations on `array`."""
        self.check_requires_grad(array, flag)

    def grad(self, array: Array) -> Array | None:
        """Return the gradient accumulated for `array`."""
        return None

    def set_grad(self, array: Array, grad: Array | None) -> None:
        """Replace the gradient accumulated for `array`."""
        if grad is not None:
            raise self._no_gradients()

    def backward(self, arrays: list[Array], gradients: list[Array] | None, **options: Any) -> None:
        """Run backpropagation from `arrays`, all of which require gradients."""
        raise self._no_gradients()
