"""Calling one module with many sets of parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from tensordict import TensorDictBase, is_tensor_collection, lazy_stack
from tensordict_torch._params import TensorDictParams
from tensordict_torch._private import tree_map
from tensordict_torch.nn._modules import TensorDictModuleBase


class EnsembleModule(TensorDictModuleBase):
    """Runs copies of a module, each with its own parameters, and stacks their outputs.

    The parameters of all the copies are stacked in the attribute `params_td`. Each copy is
    initialised separately, with the `reset_parameters` methods of the submodules.

    Args:
        module: The module to copy. Its own parameters are not used.
        num_copies: The number of copies, which is the first batch dimension of the output.
        expand_input: If True, every copy receives the entire input. If False, the first batch
            dimension of the input must have size `num_copies`, and each copy receives one row.

    Example:
        >>> import torch
        >>> from tensordict.nn import TensorDictModule
        >>> critic = TensorDictModule(torch.nn.Linear(3, 1), in_keys=["obs"], out_keys=["value"])
        >>> critics = EnsembleModule(critic, num_copies=2)
        >>> critics(TensorDict(obs=torch.ones(5, 3), batch_size=[5]))["value"].shape
        torch.Size([2, 5, 1])
    """

    def __init__(
        self, module: TensorDictModuleBase, num_copies: int, expand_input: bool = True
    ) -> None:
        super().__init__()
        self.in_keys = list(module.in_keys)
        self.out_keys = list(module.out_keys)
        self.module = module
        self.expand_input = expand_input
        params = TensorDictBase.from_module(module).data.expand(num_copies).clone()
        self.reset_parameters_recursive(params)
        self.params_td = TensorDictParams(params)

    def forward(self, tensordict: TensorDictBase) -> Any:
        """Return a new container, with one row for each copy."""

        def call(data: TensorDictBase, params: TensorDictBase) -> Any:
            with params.to_module(self.module):
                return self.module(data.copy())

        in_dims = (None if self.expand_input else 0, 0)
        return torch.vmap(call, in_dims)(tensordict, self.params_td)

    def reset_parameters_recursive(self, parameters: TensorDictBase | None = None) -> Any:
        """Initialise each row of `parameters` again, in place. Usually you pass `params_td`."""
        if parameters is None:
            raise ValueError(
                "An EnsembleModule needs to be told which parameters to reset. "
                "Call ensemble.reset_parameters_recursive(ensemble.params_td)."
            )
        if not parameters.ndim:
            return self.module.reset_parameters_recursive(parameters)
        rows = parameters.data.unbind(0)
        return lazy_stack([self.reset_parameters_recursive(row) for row in rows])


def functional_vmap(
    module: nn.Module,
    *,
    params: TensorDictBase,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    in_dims: Mapping[str, int] | None = None,
    randomness: str = "error",
    chunk_size: int | None = None,
    method: str | None = None,
    loop: bool = False,
) -> Any:
    """Call a module once for each set of stacked parameters, and stack the outputs.

    The shape of each output starts with the batch size of `params`.

    Args:
        module: The module.
        params: The stacked parameters and buffers, as `from_modules` returns them. Each row is one
            set of parameters.
        args: Positional arguments. Every call receives the same values.
        kwargs: Keyword arguments. Every call receives the same values, except for the arguments
            that `in_dims` names.
        in_dims: The keyword arguments to split between the calls, as a dict from name to
            dimension. With `{"x": 0}`, call `i` receives `x[i]`. If `params` has several batch
            dimensions, the argument must have all of them, starting at that dimension.
        randomness: As in `torch.vmap`.
        chunk_size: How many rows to compute at once. The default is all of them.
        method: The name of a method of `module`, to call instead of `module` itself.
        loop: If True, use a Python loop, for a module that `torch.vmap` cannot run. Each call then
            draws its own random numbers.

    Example:
        >>> import torch
        >>> models = [torch.nn.Linear(2, 1) for _ in range(3)]
        >>> params = from_modules(*models)
        >>> functional_vmap(models[0], params=params, args=(torch.ones(5, 2),)).shape
        torch.Size([3, 5, 1])
    """
    if loop and randomness == "same":
        raise ValueError("loop=True does not support randomness='same'. Use loop=False.")
    shared = dict(kwargs or {})
    sliced = {}
    for name, dim in (in_dims or {}).items():
        if name not in shared:
            raise KeyError(f"in_dims names {name!r}, which is not among kwargs {list(shared)}.")
        sliced[name] = _rows_first(name, shared.pop(name), dim, tuple(params.batch_size))
    function: Callable[..., Any] = module if method is None else getattr(module, method)

    def call(row: TensorDictBase, slices: dict[str, Any]) -> Any:
        # A module may write into a container, and the calls must not see each other's writes.
        own_args, own_kwargs = _map_whole(_own_structure, (args, shared))
        with row.to_module(module):
            return function(*own_args, **own_kwargs, **slices)

    if not params.ndim:
        return call(params, {})
    rows = params if params.ndim == 1 else params.reshape(-1)
    if loop:
        outputs = [
            call(row, {name: value[place] for name, value in sliced.items()})
            for place, row in enumerate(rows.unbind(0))
        ]
        stacked = _map_whole(lambda *parts: torch.stack(parts), *outputs)
    else:
        stacked = torch.vmap(call, randomness=randomness, chunk_size=chunk_size)(rows, sliced)
    if params.ndim == 1:
        return stacked
    return _map_whole(lambda output: output.unflatten(0, params.batch_size), stacked)


def _map_whole(function: Callable[..., Any], *trees: Any) -> Any:
    """Map over pytrees, in which containers count as leaves."""
    return tree_map(function, *trees, is_leaf=is_tensor_collection)


def _own_structure(value: Any) -> Any:
    return value.copy() if isinstance(value, TensorDictBase) else value


def _rows_first(name: str, value: Any, dim: int, batch_size: tuple[int, ...]) -> Any:
    """Flatten the dimensions of an argument that match `batch_size`, and move them first."""
    if not batch_size:
        raise ValueError(
            f"in_dims names {name!r}, but params has no batch dimension to split it along. "
            "Stack the parameters with from_modules, or remove in_dims."
        )

    def move(array: Any) -> Any:
        start = dim + array.ndim if dim < 0 else dim
        end = start + len(batch_size)
        if start < 0 or tuple(array.shape[start:end]) != batch_size:
            raise ValueError(
                f"{name!r} has shape {list(array.shape)}, but must have the batch size of params, "
                f"{list(batch_size)}, starting at dimension {dim}. Correct in_dims."
            )
        if end - start > 1:
            array = array.flatten(start, end - 1)
        return array.movedim(start, 0)

    return _map_whole(move, value)
