"""Turning a network's output into the location and the positive scale of a distribution."""

from collections.abc import Callable, Sequence
from typing import Any, overload

import torch
from torch import Tensor, nn
from torch.nn import functional


@overload
def inv_softplus(bias: float) -> float: ...
@overload
def inv_softplus(bias: Tensor) -> Tensor: ...
def inv_softplus(bias: float | Tensor) -> float | Tensor:
    """Return the `x` for which `softplus(x)` equals `bias`. The result is finite for `bias <= 0`.

    Example:
        >>> round(inv_softplus(1.0), 4)
        0.5413
    """
    inverse = torch.as_tensor(bias).expm1().clamp_min(1e-6).log()
    return inverse if isinstance(bias, Tensor) else inverse.item()


class biased_softplus(nn.Module):
    """A softplus function that is shifted, so that you can choose its value at 0 and its minimum.

    Args:
        bias: The output for an input of 0.
        min_val: The lower bound of the output.

    Example:
        >>> import torch
        >>> biased_softplus(2.0)(torch.tensor([-100.0, 0.0]))
        tensor([0.0100, 2.0000])
    """

    def __init__(self, bias: float, min_val: float = 0.01) -> None:
        super().__init__()
        self.bias = inv_softplus(bias - min_val)
        self.min_val = min_val

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` to values above `min_val`."""
        return functional.softplus(x + self.bias) + self.min_val


def expln(x: Tensor) -> Tensor:
    """Return `exp(x)` where `x <= 0`, and `1 + log(1 + x)` elsewhere."""
    # `where` alone would let the overflow or NaN of the unused branch into the gradient.
    is_low = x <= 0
    return torch.where(is_low, x, 0).exp() + torch.where(is_low, 0, x).log1p()


def _identity(x: Tensor) -> Tensor:
    return x


_MAPPINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "softplus": functional.softplus,
    "exp": torch.exp,
    "relu": torch.relu,
    "expln": expln,
    "none": _identity,
}


def add_custom_mapping(name: str, mapping: Callable[[Tensor], Tensor]) -> None:
    """Register a function under a name that you can pass to `mappings`, or as `scale_mapping`.

    If the name is already in use, the new function replaces the old one.
    """
    _MAPPINGS[name] = mapping


def mappings(key: str) -> Callable[[Tensor], Tensor]:
    """Look up, by name, a function that turns a network's output into a distribution's scale.

    Args:
        key: "softplus", "exp", "relu", "expln", "none" (the identity), "biased_softplus", or a name
            that you registered with `add_custom_mapping`. You can append the arguments of
            `biased_softplus`: "biased_softplus_2.0_0.1" means `bias=2.0, min_val=0.1`.

    Example:
        >>> import torch
        >>> mappings("exp")(torch.zeros(2))
        tensor([1., 1.])
    """
    if key in _MAPPINGS:
        return _MAPPINGS[key]
    if not key.startswith("biased_softplus"):
        raise NotImplementedError(
            f"There is no mapping {key!r}. Use one of {[*_MAPPINGS, 'biased_softplus']}, or "
            "register it with add_custom_mapping."
        )
    rest, *numbers = key.removeprefix("biased_softplus").split("_")
    if rest or len(numbers) > 2:
        raise ValueError(
            f"Cannot read {key!r}. Write 'biased_softplus_{{bias}}' or "
            "'biased_softplus_{bias}_{min_val}'."
        )
    return biased_softplus(*[float(number) for number in numbers or ["1"]])


class NormalParamExtractor(nn.Module):
    """Splits a network's output into the `loc` and `scale` of a normal distribution.

    The first half of the last dimension is `loc`. The second half is made positive, and is `scale`.

    Args:
        scale_mapping: The name of the function that makes the scale positive. See `mappings`.
        scale_lb: The lower bound of the scale.

    Example:
        >>> import torch
        >>> loc, scale = NormalParamExtractor()(torch.zeros(4))
        >>> scale
        tensor([1., 1.])
    """

    def __init__(self, scale_mapping: str = "biased_softplus_1.0", scale_lb: float = 1e-4) -> None:
        super().__init__()
        self.scale_mapping = mappings(scale_mapping)
        self.scale_lb = scale_lb

    def forward(self, tensor: Tensor, *others: Any) -> tuple[Any, ...]:
        """Return `(loc, scale, *others)`."""
        if tensor.shape[-1] % 2:
            raise ValueError(
                f"The last dimension of the input has the odd size {tensor.shape[-1]}, so it "
                "cannot be split into loc and scale. Output two values for each variable."
            )
        loc, raw_scale = tensor.chunk(2, -1)
        return (loc, self.scale_mapping(raw_scale).clamp_min(self.scale_lb), *others)


class AddStateIndependentNormalScale(nn.Module):
    """Returns its input as `loc`, together with a learned `scale` that does not depend on it.

    The learned values are in the attribute `state_independent_scale`.

    Args:
        scale_shape: The shape of the learned values, which must match the last dimensions of the
            input. By default, all elements share one value.
        scale_mapping: The name of the function that makes the scale positive. See `mappings`.
        scale_lb: The lower bound of the scale.
        device: The device of the learned values.
        make_param: If False, the values are a buffer instead of a parameter, and are not trained.
        init_value: The initial value, before `scale_mapping` is applied.

    Example:
        >>> import torch
        >>> loc, scale = AddStateIndependentNormalScale(2)(torch.zeros(5, 2))
        >>> scale.shape
        torch.Size([5, 2])
    """

    state_independent_scale: Tensor

    def __init__(
        self,
        scale_shape: int | Sequence[int] | None = None,
        *,
        scale_mapping: str = "exp",
        scale_lb: float = 1e-4,
        device: torch.device | str | None = None,
        make_param: bool = True,
        init_value: float = 0.0,
    ) -> None:
        super().__init__()
        mappings(scale_mapping)  # Raise for an unknown name now, instead of at the first call.
        if isinstance(scale_shape, int):
            scale_shape = [scale_shape]
        self.scale_shape = torch.Size(scale_shape or ())
        self.scale_mapping = scale_mapping
        self.scale_lb = scale_lb
        scale = torch.full(self.scale_shape, float(init_value), device=device)
        self.state_independent_scale = nn.Parameter(scale) if make_param else nn.Buffer(scale)

    def forward(self, loc: Tensor, *others: Any) -> tuple[Any, ...]:
        """Return `(loc, scale, *others)`, where the scale has the shape of `loc`."""
        if loc.shape[loc.ndim - len(self.scale_shape) :] != self.scale_shape:
            raise RuntimeError(
                f"The last dimensions of loc, whose shape is {list(loc.shape)}, do not match "
                f"scale_shape={list(self.scale_shape)}. Change scale_shape."
            )
        scale = mappings(self.scale_mapping)(self.state_independent_scale.expand_as(loc))
        return (loc, scale.clamp_min(self.scale_lb), *others)
