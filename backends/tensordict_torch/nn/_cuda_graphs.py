"""Recording a function's CUDA kernels once, and replaying them."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tensordict import (
    NestedKey,
    TensorDictBase,
    is_leaf_nontensor,
    is_tensor_collection,
    unravel_key_list,
)
from tensordict.routing import dispatch
from tensordict_torch._private import tree_flatten, tree_map
from tensordict_torch.nn._interaction import interaction_type
from tensordict_torch.nn._probabilistic import ProbabilisticTensorDictModule


def _cloned(tree: Any) -> Any:
    def clone(value: Any) -> Any:
        return value.detach().clone() if isinstance(value, (Tensor, TensorDictBase)) else value

    return tree_map(clone, tree, is_leaf=is_tensor_collection)


def _describe(value: Any) -> Any:
    """Return what must stay the same about an argument from one replay to the next."""
    if isinstance(value, Tensor):
        return f"a tensor of shape {list(value.shape)} and {value.dtype} on {value.device}"
    return value


def _leaves(arguments: Any) -> dict[str, Any]:
    """Flatten the arguments and their containers. Each key describes its value for errors."""
    leaves: dict[str, Any] = {}
    values, structure = tree_flatten(arguments, is_leaf=is_tensor_collection)
    for place, value in enumerate(values):
        if isinstance(value, TensorDictBase):
            leaves[f"The batch size of argument {place}"] = list(value.batch_size)
            for key in value.keys(True, True, is_leaf=is_leaf_nontensor):
                leaves[f"{key!r} of argument {place}"] = value[key]
        else:
            leaves[f"Argument {place}"] = value
    leaves["The layout of the arguments"] = structure
    return leaves


class _Recording:
    """A graph, with the memory that its kernels read and write."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, stream: Any) -> None:
        own_args, own_kwargs = _cloned((args, kwargs))
        self._inputs = _leaves((own_args, own_kwargs))
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            self._output = function(*own_args, **own_kwargs)
        _refuse_gradients(self._output, "returns", "Call detach() on the result.")

    def replay(self, args: Any, kwargs: Any) -> Any:
        given = _leaves((args, kwargs))
        for name, recorded in self._inputs.items():
            if name not in given:
                raise KeyError(
                    f"{name} was present when the graph was recorded, but is missing now. "
                    "Pass the same inputs in every call."
                )
            if _describe(given[name]) != _describe(recorded):
                raise ValueError(
                    f"{name} was {_describe(recorded)} when the graph was recorded, and now it is "
                    f"{_describe(given[name])}. Use another CudaGraphModule for these inputs."
                )
        for name, recorded in self._inputs.items():
            if isinstance(recorded, Tensor):
                recorded.copy_(given[name], non_blocking=True)
        self._graph.replay()
        return _cloned(self._output)


def _refuse_gradients(tree: Any, verb: str, fix: str) -> None:
    if any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in _leaves(tree).values()):
        raise RuntimeError(
            f"The function {verb} a tensor that requires a gradient, but autograd cannot track "
            f"the replay of a CUDA graph. {fix}"
        )


class CudaGraphModule:
    """Records the CUDA kernels of a function once, and replays them with one launch.

    Without CUDA, it warns and calls the function normally. Recording has not been tested on a GPU.

    The function must run the same kernels on the same shapes in every call. Its tensor arguments
    must be on the GPU and must not require a gradient. Its other arguments must never change.

    After the warm-up, the function works on copies of its arguments, and returns copies of its
    results. An in-place write into an argument then no longer changes your tensor. Entries that a
    module adds to its input container do still appear in your container.

    Args:
        module: A function or a module that accepts tensors or a container.
        warmup: The number of the call that records the graph, counting from 1. Earlier calls run
            the function normally, on a separate CUDA stream.
        in_keys: For a function of a container, the keys that it reads. If `module` has its own
            `in_keys`, those are used instead.
        out_keys: The keys that the function writes, unless `module` has its own `out_keys`.
        device: The GPU. The default is the current one.
    """

    def __init__(
        self,
        module: Callable[..., Any],
        warmup: int = 2,
        in_keys: list[NestedKey] | None = None,
        out_keys: list[NestedKey] | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        if not isinstance(warmup, int) or warmup < 1:
            raise ValueError(f"warmup is {warmup!r}. Pass an integer of at least 1.")
        self.module = module
        self.device = device
        self.in_keys = _keys_of(module, "in_keys", in_keys)
        self.out_keys = _keys_of(module, "out_keys", out_keys)
        if self.in_keys is not None and self.out_keys is None:
            self.out_keys = []
        self.counter = 0
        self._warmup = warmup
        self._recording: _Recording | None = None
        self._returns_input = False
        self._absent_keys: list[NestedKey] = []
        self._interaction_types: list[Any] = []
        self._stream: Any = None
        if torch.cuda.is_available():
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        else:
            warnings.warn(
                "CUDA is not available, so CudaGraphModule calls its function without a graph.",
                stacklevel=2,
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function, or replay it."""
        if self.in_keys is not None:
            return self._call_with_container(*args, **kwargs)
        if self._stream is None:
            return self.module(*args, **kwargs)
        return self._run(self.module, args, kwargs)

    @dispatch(auto_batch_size=False)
    def _call_with_container(self, tensordict: TensorDictBase, *args: Any, **kwargs: Any) -> Any:
        if self._stream is None:
            return self.module(tensordict, *args, **kwargs)
        out = kwargs.pop("tensordict_out", None)
        self._check_absent_keys(tensordict)
        inputs = tensordict.select(*self.in_keys, strict=False) if self.in_keys else tensordict
        result = self._run(self._new_entries, (inputs, *args), kwargs)
        if out is None and self._returns_input:
            out = tensordict
        return result if out is None else out.update(result)

    def _check_absent_keys(self, tensordict: TensorDictBase) -> None:
        """Raise for an optional input that was absent at recording, and so would be ignored."""
        if self._recording is None:
            self._absent_keys = [key for key in self.in_keys or () if key not in tensordict]
        for key in self._absent_keys:
            if key in tensordict:
                raise ValueError(
                    f"{key!r} was absent when the graph was recorded. "
                    "Use another CudaGraphModule for inputs that have it."
                )

    def _new_entries(self, inputs: TensorDictBase, *args: Any, **kwargs: Any) -> Any:
        """Call the function. If it returns its input, return only what it set there."""
        current = inputs.copy()
        result = self.module(current, *args, **kwargs)
        self._returns_input = result is current
        if not self._returns_input:
            return result
        untouched = [
            key
            for key, value in inputs.items(True, True)
            if current.get(key) is value and key not in (self.out_keys or ())
        ]
        return current.exclude(*untouched)

    def _run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        _refuse_gradients(
            (args, kwargs),
            "receives",
            "Detach it, or let the function read it from a module or a closure instead.",
        )
        if self.counter + 1 < self._warmup:
            result = self._warm_up(function, args, kwargs)
        else:
            if self._recording is None:
                self._check_on_gpu((args, kwargs))
                self._recording = _Recording(function, args, kwargs, self._stream)
                self._interaction_types = self._current_interaction_types()
            self._warn_if_interaction_changed()
            result = self._recording.replay(args, kwargs)  # Recording runs no kernel.
        self.counter += 1
        return result

    def _warm_up(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        current = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            result = function(*args, **kwargs)
        current.wait_stream(self._stream)
        return result

    def _check_on_gpu(self, arguments: Any) -> None:
        for name, value in _leaves(arguments).items():
            if isinstance(value, Tensor) and value.device != self._stream.device:
                raise ValueError(
                    f"{name} is on {value.device}, but a CUDA graph needs its inputs on its GPU. "
                    f"Move it to {self._stream.device}."
                )

    def _current_interaction_types(self) -> list[Any]:
        modules = self.module.modules() if isinstance(self.module, nn.Module) else ()
        return [
            (module, interaction_type() or module.default_interaction_type)
            for module in modules
            if isinstance(module, ProbabilisticTensorDictModule)
        ]

    def _warn_if_interaction_changed(self) -> None:
        for module, recorded in self._interaction_types:
            if (interaction_type() or module.default_interaction_type) != recorded:
                warnings.warn(
                    f"The graph was recorded with the interaction type '{recorded}', so it ignores "
                    "the current type. Use one CudaGraphModule for each interaction type.",
                    stacklevel=2,
                )
                return

    def state_dict(self) -> dict[str, Any]:
        """Return the state of the module, or an empty dict for a plain function."""
        return self.module.state_dict() if hasattr(self.module, "state_dict") else {}

    def load_state_dict(self, state_dict: Any) -> Any:
        """Load what `state_dict` returned."""
        if hasattr(self.module, "load_state_dict"):
            return self.module.load_state_dict(state_dict)
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.module!r}, warmup={self._warmup})"


def _keys_of(module: Any, name: str, given: list[NestedKey] | None) -> list[Any] | None:
    """Return the module's own keys if it has them, or else the given ones."""
    listed = None
    if given is not None:
        listed = unravel_key_list([given] if isinstance(given, str) else list(given))
    own = getattr(module, name, None)
    if own is None:
        return listed
    if listed and set(listed) != set(own):
        warnings.warn(
            f"{name}={listed} is ignored, because the module has its own {name}, {own}. "
            "Remove the argument.",
            stacklevel=3,
        )
    return list(own)
