"""Functions that only torch has, applied to containers through `__torch_function__`."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tensordict import TensorDictBase
from tensordict_torch._subgraphs import OPERATORS


def _loss(function: Callable[..., Tensor], input: Any, target: Any, **options: Any) -> Any:
    """Return the loss of each entry. An operand that is a tensor is used for every entry."""
    operands = {"input": input, "target": target, "weight": options.get("weight")}
    containers = {name: x for name, x in operands.items() if isinstance(x, TensorDictBase)}
    first, *others = containers.values()

    def of_entry(*tensors: Tensor) -> Tensor:
        return function(
            **{"input": input, "target": target, **options, **dict(zip(containers, tensors))}
        )

    # `reduce` is the deprecated spelling of `reduction`, and wins over it.
    is_reduced = options.get("reduction", "mean") != "none"
    if options.get("reduce") is not None or options.get("size_average") is not None:
        is_reduced = options.get("reduce") is not False
    if is_reduced:
        return first.filter_non_tensor_data().apply(of_entry, *others, batch_size=())
    return first.apply(of_entry, *others)


def _items(value: Any) -> list[Any]:
    return [value] if isinstance(value, (Tensor, TensorDictBase)) else list(value)


def _tensors(value: Any, like: Any) -> list[Any]:
    """Return the tensors of `value` in the order of `like`, or `[value]` for a tensor `like`."""
    if not isinstance(like, TensorDictBase):
        return [value]
    found: list[Any] = []
    if value is None:
        like.apply(lambda _: found.append(None))
    else:
        like.apply(lambda _, match: found.append(match), value)
    return found


def _grad(
    function: Callable[..., Any],
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    **options: Any,
) -> Any:
    """Differentiate containers or tensors. The gradient of a container is a container."""
    outputs, inputs = _items(outputs), _items(inputs)
    seeds = [None] * len(outputs) if grad_outputs is None else _items(grad_outputs)
    pairs = [
        (tensor, seed)
        for output, given in zip(outputs, seeds, strict=True)
        for tensor, seed in zip(_tensors(output, output), _tensors(given, output))
        if tensor.requires_grad or isinstance(output, Tensor)
    ]
    if not pairs:
        raise RuntimeError(
            "No entry of the outputs requires a gradient. "
            "Call requires_grad_() on the inputs before you compute the outputs."
        )
    sources = [tensor for each in inputs for tensor in _tensors(each, each)]
    tensors, weights = zip(*pairs)
    gradients = iter(function(tensors, sources, weights, **options))
    # Batched gradients have a new first dimension.
    lead = [len(weights[0])] if options.get("is_grads_batched") else None

    def gradient_of(source: Any) -> Any:
        if not isinstance(source, TensorDictBase):
            return next(gradients)
        shape = None if lead is None else [*lead, *source.batch_size]
        arrays = source.filter_non_tensor_data()
        return arrays.apply(lambda _: next(gradients), batch_size=shape, filter_empty=False)

    results = tuple(map(gradient_of, inputs))
    return results[0] if len(inputs) == 1 and isinstance(inputs[0], TensorDictBase) else results


_LOSSES = (
    functional.mse_loss,
    functional.l1_loss,
    functional.smooth_l1_loss,
    functional.huber_loss,
)


def call_on_containers(function: Any, args: Iterable[Any], options: dict[str, Any]) -> Any:
    """Return the result of one of torch's functions, or `NotImplemented` if it is not known."""
    name = str(function.__name__)
    if torch.compiler.is_dynamo_compiling() and name in OPERATORS:
        return OPERATORS[name](function, *args, **options)
    if function is torch.autograd.grad:
        return _grad(function, *args, **options)
    return _loss(function, *args, **options) if function in _LOSSES else NotImplemented
