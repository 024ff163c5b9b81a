"""The part of a backend for frameworks whose arrays carry their own gradients."""

from typing import Any

from tensordict._errors import BackendError
from tensordict._typing import Array


class GradientSupport:
    """Tape-based differentiation, which most backends lack. See `Backend`."""

    name: str

    def _no_gradients(self) -> BackendError:
        return BackendError(
            f"Arrays of the {self.name} backend carry no gradients. "
            "Use the framework's own transform, such as jax.grad, or the torch backend."
        )

    def detach(self, arrays: list[Array]) -> list[Array]:
        """Return arrays with the same memory, through which no gradient flows."""
        return arrays

    def detach_in_place(self, arrays: list[Array]) -> list[Array]:
        """Like `detach`, but change and return the arrays themselves where that is possible."""
        return self.detach(arrays)

    def untracked(self, arrays: list[Array]) -> list[Array]:
        """Like `detach`, but a write to the results goes unnoticed by differentiation."""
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
        """Accumulate the gradients of arrays for which `requires_grad` holds."""
        raise self._no_gradients()
