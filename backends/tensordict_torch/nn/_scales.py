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
    """Return the input for which softplus gives `bias`. It is finite even if `bias <= 0`."""
    inverse = torch.as_tensor(bias).expm1().clamp_min(1e-6).log()
    return inverse if isinstance(bias, Tensor) else inverse.item()


class biased_softplus(nn.Module):
    """A softplus that is shifted to give `bias` at 0, and that stays above `min_val`."""

    def __init__(self, bias: float, min_val: float = 0.01) -> None:
        super().__init__()
        self.bias = inv_softplus(bias - min_val)
        self.min_val = min_val

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` to values above `min_val`."""
        return functional.softplus(x + self.bias) + self.min_val


def expln(x: Tensor) -> Tensor:
    """Return `exp(x)` up to 0, and `1 + log(1 + x)` above."""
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
    """Make `mappings` know a function by a name, which replaces any other of that name."""
    _MAPPINGS[name] = mapping


def mappings(key: str) -> Callable[[Tensor], Tensor]:
    """Return a function that makes a scale out of any real number.

    Args:
        key: "softplus", "exp", "relu", "expln", "none", a name given to `add_custom_mapping`, or
            "biased_softplus", which may be followed by its arguments: "biased_softplus_2.0_0.1".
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
    """Halves the last dimension of a tensor into a location and a positive scale.

    Args:
        scale_mapping: The function that makes the scale positive. See `mappings`.
        scale_lb: The smallest scale.
    """

    def __init__(self, scale_mapping: str = "biased_softplus_1.0", scale_lb: float = 1e-4) -> None:
        super().__init__()
        self.scale_mapping = mappings(scale_mapping)
        self.scale_lb = scale_lb

    def forward(self, tensor: Tensor, *others: Any) -> tuple[Any, ...]:
        """Return `(loc, scale, *others)`."""
        loc, raw_scale = tensor.chunk(2, -1)
        return (loc, self.scale_mapping(raw_scale).clamp_min(self.scale_lb), *others)


class AddStateIndependentNormalScale(nn.Module):
    """Takes its input as the location, and adds a learned scale that is the same for any input.

    Args:
        scale_shape: The last dimensions of the location. By default there is one scale for all.
        scale_mapping: The function that makes the scale positive. See `mappings`.
        scale_lb: The smallest scale.
        device: Where the tensor `state_independent_scale` is created.
        make_param: If False, that tensor is a buffer, which does not train.
        init_value: Its first value, before the mapping.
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
        mappings(scale_mapping)  # Refuse an unknown name now, and not at the first call.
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
