"""Gradients, state dicts and the parameters of modules."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, Self

from tensordict._core.dispatch import map_arrays, paths_of, run
from tensordict._core.node import Node
from tensordict._core.resize import resize
from tensordict._core.transform import alias
from tensordict._entries.base import holds_objects
from tensordict._entries.unbatched import UnbatchedTensor, unwrapped
from tensordict._errors import EntryError
from tensordict._keys import missing_key, nested_dicts, show
from tensordict._methods.dict_api import DictMethods
from tensordict._ops.autograd import aliased, detached, gradients_of
from tensordict._ops.modules import from_module, from_modules
from tensordict._ops.state_dict import (
    leaf_paths,
    mismatch,
    read_state,
    save_state,
    saved_batch_size,
)
from tensordict._plan.dims import numel
from tensordict._plan.index import whole
from tensordict._typing import Array, Path
from tensordict.backend._base import Backend
from tensordict.backend._builtin import torch_adapter
from tensordict.backend._registry import backend_of


class TrainingMethods(DictMethods):
    """The methods that training a model needs."""

    # Section: Gradients and modules.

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

        for array in run(check, paths_of(self), self._arrays([], spare=True)):
            backend_of(array).set_requires_grad(array, requires_grad)
        return self

    def detach(self) -> Self:
        """Return a container with the same memory, through which no gradient flows."""
        return alias(self, detached(self))._locked_like(self)

    def detach_(self) -> Self:
        """Detach the arrays themselves, and return `self`.

        A view of another array cannot be detached in place, so it is replaced by one that is.
        """
        locked = [node for _, node in self._tree() if node._locked]
        for node in locked:  # The values stay as they are, so a lock has nothing to protect.
            node._locked = False
        try:
            return self._become(map_arrays(self, lambda b, xs: b.detach_in_place(xs), share=True))
        finally:
            for node in locked:
                node._locked = True

    @property
    def data(self) -> Any:
        """Like `detach()`, but autograd does not notice writes to the result."""
        return self._untracked()

    def _untracked(self) -> Self:
        return alias(self, aliased(self, lambda b, arrays: b.untracked(arrays)))

    @property
    def grad(self) -> Self | None:
        """The accumulated gradients, without the entries that have none. None if none has."""
        gradients: Self | None = gradients_of(self)
        return gradients

    def zero_grad(self, set_to_none: bool = True) -> Self:
        """Drop the accumulated gradients, or else fill them with zeros, and return `self`."""
        for array in self._arrays([], spare=True):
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
                gradients.append(unwrapped(given))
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
            inputs=inputs._arrays([], spare=True) if isinstance(inputs, Node) else inputs,
        )

    def state_dict(
        self,
        destination: Any = None,
        prefix: str = "",
        keep_vars: bool = False,
        flatten: bool = True,
    ) -> Any:
        """Return the arrays in an `OrderedDict`, as `torch.nn.Module.state_dict` does.

        Batch sizes and non-tensor data go into its attribute `_metadata`.

        Args:
            destination: An `OrderedDict` to write into.
            prefix: Starts every key.
            keep_vars: Leave the arrays attached to autograd.
            flatten: Join nested keys with dots. Otherwise nest state dicts.

        Example:
            >>> list(TensorDict(layer={"w": np.zeros(2)}).state_dict())
            ['layer.w']
        """
        state = OrderedDict() if destination is None else destination
        return save_state(
            (self if keep_vars else self.detach())._dense(), state, prefix, (), flatten
        )

    def load_state_dict(
        self,
        state_dict: Mapping[str, Any],
        strict: bool = True,
        assign: bool = False,
        from_flatten: bool | None = None,
    ) -> Self:
        """Write the result of `state_dict` into this container, and return `self`.

        Args:
            state_dict: A flat or nested state dict. Its batch size, if it has one, is taken.
            strict: Raise unless it has exactly this container's arrays.
            assign: Store its arrays, instead of copying their values into ours.
            from_flatten: Whether dots in its keys mean nesting. By default they do, except in
                the keys that this container has.
        """
        own = leaf_paths(self)
        known = {".".join(path): path for path in own}
        leaves = read_state(state_dict, known, split=from_flatten is not False)
        for path in own if strict else ():
            if path not in leaves and not holds_objects(self._find(path)):
                raise mismatch(path, "the container")
        old: list[Path] = []
        new: list[Path] = []
        for path, value in leaves.items():
            target = self._find(path)
            if target is None:
                if strict and not holds_objects(value):
                    raise mismatch(path, "the state dict")
                new.append(path)
                continue
            old.append(path)
            value = unwrapped(value)
            leaves[path] = UnbatchedTensor(value) if isinstance(target, UnbatchedTensor) else value
        shape = saved_batch_size(state_dict, self._shape)
        incoming = self._plain({}, shape).update(nested_dicts(leaves))
        # Rehearse on a copy of the structure, so that nothing is written if anything is wrong.
        draft = self._shallow().update(incoming, update_batch_size=assign)
        resize(draft, shape)
        if not assign:
            for path in new:
                self._check_unlocked(path)
            self._untracked().update_(detached(incoming), keys_to_update=old if new else None)
        if assign:
            self.update(incoming, update_batch_size=True)
        elif new:
            self.update(detached(incoming), clone=True, keys_to_update=new)
        resize(self, shape)
        return self

    def to_module(
        self,
        module: Any,
        *,
        inplace: bool | None = None,
        return_swap: bool = True,
        swap_dest: Any = None,
        use_state_dict: bool = False,
        non_blocking: bool = False,
        preserve_module_state: bool = True,
    ) -> Any:
        """Put the entries into a `torch.nn.Module`, and return those that it held.

        In a `with` statement, the module gets its own back at the end of the block. Weights
        that are tied in the module stay tied, unless they are given different values.

        Args:
            module: A module with the structure that `from_module` gives.
            inplace: Copy the values into the module's tensors, instead of replacing those.
            return_swap: If False, return None.
            swap_dest: A container to put the old entries in.
            use_state_dict: Run the module's `load_state_dict` pre-hooks on the entries first.
            non_blocking: With `inplace`, permit copies between devices to end later.
            preserve_module_state: Keep a parameter a parameter. If False, a plain tensor makes
                it a plain attribute.
        """
        if swap_dest is not None and not return_swap:
            raise ValueError("swap_dest receives the old entries, so it needs return_swap=True.")
        swap, undo = torch_adapter().swap_into(
            self,
            module,
            inplace=bool(inplace),
            use_state_dict=use_state_dict,
            non_blocking=non_blocking,
            preserve_module_state=preserve_module_state,
        )
        if not return_swap:
            return None
        if swap_dest is not None:
            try:
                swap = swap_dest.update(swap)
            except Exception:
                undo(swap)
                raise
        swap._on_exit = undo
        return swap

    @classmethod
    def from_module(
        cls,
        module: Any,
        as_module: bool = False,
        lock: bool = False,
        use_state_dict: bool = False,
        filter_empty: bool = True,
    ) -> Any:
        """Return the parameters and buffers of a `torch.nn.Module` themselves, nested as there.

        Args:
            module: The module.
            as_module: Return a `TensorDictParams`, which another module can hold.
            lock: Lock the result.
            use_state_dict: Take the entries from `module.state_dict()`, so that its hooks run.
            filter_empty: Leave out the submodules that have no tensors.
        """
        return from_module(module, as_module, lock, use_state_dict, filter_empty)

    @classmethod
    def from_modules(cls, *modules: Any, **options: Any) -> Any:
        """The same as `tensordict.from_modules`."""
        return from_modules(*modules, **options)
