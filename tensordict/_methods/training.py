"""Gradients, state dicts and the parameters of modules."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, overload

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

if TYPE_CHECKING:
    from tensordict._containers.dense import TensorDict


class TrainingMethods(DictMethods):
    """The methods for gradients, state dicts and the parameters of modules."""

    # Section: Gradients and modules.

    @property
    def requires_grad(self) -> bool:
        """Whether at least one array requires a gradient."""
        array_class = None
        for array in self._models([]):
            if type(array) is not array_class:
                array_class, requires_grad = type(array), backend_of(array).requires_grad
            if requires_grad(array):
                return True
        return False

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set the `requires_grad` flag of every array in place, and return `self`.

        If one array cannot require a gradient, such as an integer tensor, an error is raised and no
        flag changes.
        """

        def check(backend: Backend, arrays: list[Array]) -> list[Array]:
            for array in arrays:
                backend.check_requires_grad(array, requires_grad)
            return arrays

        for array in run(check, paths_of(self), self._arrays([], spare=True)):
            backend_of(array).set_requires_grad(array, requires_grad)
        return self

    def detach(self) -> Self:
        """Return a container that shares memory with this one, but is detached from autograd."""
        return alias(self, detached(self))._locked_like(self)

    def detach_(self) -> Self:
        """Detach the arrays from autograd in place, and return `self`.

        Torch cannot detach a view in place, so such an entry is replaced with a detached view.
        """
        locked = [node for _, node in self._tree() if node._locked]
        for node in locked:  # The values stay as they are, so a lock has nothing to protect.
            node._locked = False
        try:
            return self._become(map_arrays(self, lambda b, xs: b.detach_in_place(xs), share=True))
        finally:
            for node in locked:
                node._locked = True

    # The type is `Any` because non-tensor containers return their values here, and because a typed
    # record may have a field named `data`.
    @property
    def data(self) -> Any:
        """A detached view of the container, like `torch.Tensor.data`.

        Unlike with `detach()`, autograd does not notice when you write into this view.
        """
        return self._untracked()

    def _untracked(self) -> Self:
        return alias(self, aliased(self, lambda b, arrays: b.untracked(arrays)))

    @property
    def grad(self) -> Self | None:
        """A container of the accumulated gradients, or None if no array has a gradient.

        Entries that have no gradient are left out.
        """
        gradients: Self | None = gradients_of(self)
        return gradients

    def zero_grad(self, set_to_none: bool = True) -> Self:
        """Reset the accumulated gradient of every array, and return `self`.

        The gradients are set to None. With `set_to_none=False`, they are filled with zeros instead.
        """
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
        """Run one backward pass from all the arrays that require a gradient.

        As with `torch.autograd.backward`, the gradients accumulate in the leaves of the graph. On
        JAX, use `jax.grad` instead.

        Args:
            gradient: A container with the incoming gradient for each array that requires one. If
                you omit it, each of those arrays must have one element, and their sum is
                differentiated.
            retain_graph: Keep the graph, so that you can run another backward pass through it.
            create_graph: Record the backward pass itself, for higher-order derivatives.
            inputs: A container or a sequence of arrays. Only these arrays receive gradients.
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
    ) -> OrderedDict[str, Any]:
        """Return the arrays in an `OrderedDict`, as `torch.nn.Module.state_dict` does.

        The batch sizes and the non-tensor data are stored in the `_metadata` attribute of the
        result. `load_state_dict` reads them from there.

        Args:
            destination: An `OrderedDict` to add the arrays to. It is then returned.
            prefix: A string to put in front of every key.
            keep_vars: Leave the arrays attached to autograd. By default they are detached.
            flatten: Join nested keys with dots. With False, each nested container becomes a nested
                state dict.

        Example:
            >>> list(TensorDict(layer={"w": np.zeros(2)}).state_dict())
            ['layer.w']
        """
        state = OrderedDict() if destination is None else destination
        source = self if keep_vars else self.detach()
        result: OrderedDict[str, Any] = save_state(source._dense(), state, prefix, (), flatten)
        return result

    def load_state_dict(
        self,
        state_dict: Mapping[str, Any],
        strict: bool = True,
        assign: bool = False,
        from_flatten: bool | None = None,
    ) -> Self:
        """Copy the values of a state dict into this container, and return `self`.

        Args:
            state_dict: A flat or nested state dict, such as `state_dict()` returns. If it records a
                batch size, this container gets that batch size.
            strict: Raise an error unless the state dict and the container have arrays under exactly
                the same keys.
            assign: Store the arrays of the state dict themselves, instead of copying their values
                into the existing arrays.
            from_flatten: Whether a dot in a key of the state dict separates nested keys. By default
                it does, unless this container has a key with that dot in it.

        Example:
            >>> saved = TensorDict(layer={"w": np.ones(2)}).state_dict()
            >>> td = TensorDict(layer={"w": np.zeros(2)})
            >>> td.load_state_dict(saved)["layer", "w"]
            array([1., 1.])
        """
        own = leaf_paths(self)
        known = {".".join(path): path for path in own}
        leaves = read_state(state_dict, known, split=from_flatten is not False)
        if strict:
            for path in own:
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

    @overload
    def to_module(
        self,
        module: Any,
        *,
        inplace: bool | None = None,
        return_swap: Literal[True] = True,
        swap_dest: None = None,
        use_state_dict: bool = False,
        non_blocking: bool = False,
        preserve_module_state: bool = True,
    ) -> "TensorDict": ...
    @overload
    def to_module(
        self,
        module: Any,
        *,
        inplace: bool | None = None,
        return_swap: Literal[False],
        swap_dest: Any = None,
        use_state_dict: bool = False,
        non_blocking: bool = False,
        preserve_module_state: bool = True,
    ) -> None: ...
    @overload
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
    ) -> Any: ...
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
        """Put the entries into a `torch.nn.Module` as its parameters and buffers.

        Use `with params.to_module(module):` to run the module with other parameters for one block.
        The module gets its own tensors back when the block ends. Weights that are tied in the
        module stay tied, unless the container has different values for them.

        Args:
            module: The module. The keys of the container must name its attributes, as in the result
                of `from_module`.
            inplace: Copy the values into the module's tensors, instead of replacing the tensors.
                Use this if an optimiser already exists, because it keeps training the old tensors.
            return_swap: Pass False to return None instead of the previous tensors.
            swap_dest: A container to store the previous tensors in. It is then returned.
            use_state_dict: First run the module's `load_state_dict` pre-hooks on the entries.
            non_blocking: With `inplace`, allow the call to return before copies between devices
                have finished.
            preserve_module_state: Keep each parameter registered as a parameter. With False, a
                parameter that is replaced by an ordinary tensor becomes an ordinary attribute.

        Returns:
            A container of the tensors that the module held before the call.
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

    # `TensorDictParams` belongs to the torch adapter, so the core cannot name it.
    @overload
    @classmethod
    def from_module(
        cls,
        module: Any,
        as_module: Literal[False] = False,
        lock: bool = False,
        use_state_dict: bool = False,
        filter_empty: bool = True,
    ) -> "TensorDict": ...
    @overload
    @classmethod
    def from_module(
        cls,
        module: Any,
        as_module: bool = False,
        lock: bool = False,
        use_state_dict: bool = False,
        filter_empty: bool = True,
    ) -> Any: ...
    @classmethod
    def from_module(
        cls,
        module: Any,
        as_module: bool = False,
        lock: bool = False,
        use_state_dict: bool = False,
        filter_empty: bool = True,
    ) -> Any:
        """Return the parameters and buffers of a `torch.nn.Module` in a nested container.

        The tensors are not copied. Each submodule becomes a nested container, so
        `module.encoder.weight` is at the key `("encoder", "weight")`.

        Args:
            module: The module.
            as_module: Return a `TensorDictParams`, which you can register in another module.
            lock: Lock the result.
            use_state_dict: Read the entries from `module.state_dict()`, so that its hooks run.
            filter_empty: Leave out the submodules that have no tensors.
        """
        return from_module(module, as_module, lock, use_state_dict, filter_empty)

    @overload
    @classmethod
    def from_modules(
        cls,
        *modules: Any,
        as_module: Literal[False] = False,
        lazy_stack: Literal[False] = False,
        **options: Any,
    ) -> "TensorDict": ...
    @overload
    @classmethod
    def from_modules(cls, *modules: Any, **options: Any) -> Any: ...
    @classmethod
    def from_modules(cls, *modules: Any, **options: Any) -> Any:
        """Stack the parameters of modules of the same structure. See `tensordict.from_modules`."""
        return from_modules(*modules, **options)
