"""Gradients, for frameworks whose arrays carry them."""

from collections.abc import Iterable
from typing import Any, Self, TypeVar

from tensordict._core.dispatch import map_arrays, paths_of, run
from tensordict._core.node import Node
from tensordict._core.transform import alias
from tensordict._entries.base import Entry
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import EntryError
from tensordict._keys import missing_key, show
from tensordict._plan.dims import numel
from tensordict._plan.index import whole
from tensordict._typing import Array
from tensordict.backend._base import Backend
from tensordict.backend._registry import backend_of

N = TypeVar("N", bound=Node)


def detached(node: N) -> N:
    """Return `node.detach()` for reading: where arrays are immutable, no write reaches `node`."""
    return map_arrays(node, lambda backend, arrays: backend.detach(arrays), share=True)


def _gradients(node: Node) -> Any:
    """Return the container of the gradients that exist, or None if none does."""
    if node._members is not None:
        grads = [_gradients(member) for member in node._members]
        if all(grad is None for grad in grads):
            return None
        blanks = [member._derive({}, member._shape, member._names) for member in node._members]
        return node._restacked([b if g is None else g for g, b in zip(grads, blanks)])
    data = {}
    for key, entry in node._data.items():
        if isinstance(entry, Node):
            found = _gradients(entry)
        else:
            arrays = entry._arrays([]) if isinstance(entry, Entry) else [entry]
            found = backend_of(arrays[0]).grad(arrays[0]) if arrays else None
            if found is not None and isinstance(entry, Entry):
                found = entry._mapped(iter([found]), False)
        if found is not None:
            data[key] = found
    return node._derive(data, node._shape, node._names) if data else None


class AutogradOps(Node):
    """Torch's autograd methods. Other backends have `detach` and `data`, and no gradients."""

    @property
    def requires_grad(self) -> bool:
        """Whether any array requires a gradient."""
        array_class = None
        for array in self._models([]):
            if type(array) is not array_class:
                array_class, requires_grad = type(array), backend_of(array).requires_grad
            if requires_grad(array):
                return True
        return False

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Make every array require a gradient, or none, and return `self`."""

        def check(backend: Backend, arrays: list[Array]) -> list[Array]:
            for array in arrays:
                backend.check_requires_grad(array, requires_grad)
            return arrays

        for array in run(check, paths_of(self), self._arrays([])):
            backend_of(array).set_requires_grad(array, requires_grad)
        return self

    def detach(self) -> Self:
        """Return a container with the same memory, through which no gradient flows."""
        return alias(self, detached(self))._locked_like(self)

    def detach_(self) -> Self:
        """Replace the arrays by their detached forms, and return `self`."""
        locked = [node for _, node in self._tree() if node._locked]
        for node in locked:  # The values stay as they are, so a lock has nothing to protect.
            node._locked = False
        try:
            return self._become(detached(self))
        finally:
            for node in locked:
                node._locked = True

    @property
    def data(self) -> Any:
        """Like `detach()`, but autograd does not notice writes to the result."""
        return self._untracked()

    def _untracked(self) -> Self:
        return alias(self, map_arrays(self, lambda b, arrays: b.untracked(arrays), share=True))

    @property
    def grad(self) -> Self | None:
        """The accumulated gradients, without the entries that have none. None if none has."""
        gradients: Self | None = _gradients(self)
        return gradients

    def zero_grad(self, set_to_none: bool = True) -> Self:
        """Drop the accumulated gradients, or else fill them with zeros, and return `self`."""
        for array in self._arrays([]):
            backend = backend_of(array)
            grad = backend.grad(array)
            if grad is not None and set_to_none:
                backend.set_grad(array, None)
            elif grad is not None:
                backend.write(backend.detach([grad]), whole(()), [0])
        return self

    def backward(
        self,
        gradient: Any = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: "Node | Iterable[Array] | None" = None,
    ) -> None:
        """Accumulate the gradients of all the arrays that require one, in one backward pass.

        Args:
            gradient: A container with the gradient of each such array. Without it, each must
                have one element, and their sum is differentiated.
            retain_graph: As in torch.
            create_graph: As in torch.
            inputs: A container or sequence of the only arrays that receive gradients.
        """
        arrays, gradients = [], []
        node = self if gradient is None else self._dense()
        for path, holder, key in node._locate((), batched=False):
            array = holder._data[key]
            if not backend_of(array).requires_grad(array):
                continue
            arrays.append(array)
            if gradient is not None:
                given = gradient.get(path, None)
                if given is None:
                    raise missing_key(path, gradient.keys(), "Give gradient an entry for it.")
                gradients.append(given.data if isinstance(given, UnbatchedTensor) else given)
            elif numel(tuple(array.shape)) != 1:
                raise EntryError(
                    f"Cannot differentiate {show(path)}, which has shape {list(array.shape)}. "
                    "Reduce it to one element, or pass gradient."
                )
        if not arrays:
            raise EntryError(
                "No entry requires a gradient. On torch, call requires_grad_() on the inputs; "
                "on JAX, use jax.grad."
            )
        backend_of(arrays[0]).backward(
            arrays,
            None if gradient is None else gradients,
            retain_graph=retain_graph,
            create_graph=create_graph,
            inputs=inputs._arrays([]) if isinstance(inputs, Node) else inputs,
        )
