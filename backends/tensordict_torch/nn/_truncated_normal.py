"""Normal distributions that are restricted to an interval."""

import math
from typing import Any

import torch
from torch import Tensor, distributions
from torch.distributions import constraints
from torch.distributions.utils import broadcast_all

from tensordict_torch.nn._distributions import SampleShape

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def _normal_density(x: Tensor) -> Tensor:
    return (-0.5 * x * x - _LOG_SQRT_2PI).exp()


def _finite(bound: Tensor) -> Tensor:
    """Return a bound with 0 for infinity, for products in which the density there is 0."""
    return torch.where(bound.isinf(), 0, bound)


class TruncatedStandardNormal(distributions.Distribution):
    """The standard normal distribution, restricted to `[a, b]`. It supports `rsample`."""

    arg_constraints = {"a": constraints.real, "b": constraints.real}  # noqa: RUF012
    has_rsample = True
    eps = 1e-6
    """Cumulative probabilities are clamped to `[eps, 1 - eps]`, which keeps samples finite."""

    def __init__(
        self, a: Tensor | float, b: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.a, self.b = broadcast_all(a, b)
        super().__init__(self.a.shape, validate_args=validate_args)
        if not torch.compiler.is_compiling() and (self.a >= self.b).any():
            raise ValueError("The interval is empty: every element of a must be less than b.")
        self._mass_below = self._normal_cdf(self.a)
        self._mass = (self._normal_cdf(self.b) - self._mass_below).clamp(self.eps, 1 - self.eps)

    def _normal_cdf(self, x: Tensor) -> Tensor:
        return (0.5 * (1 + (x / math.sqrt(2)).erf())).clamp(self.eps, 1 - self.eps)

    def _check(self, value: Tensor) -> None:
        if self._validate_args:
            self._validate_sample(value)

    def _standardised(self, value: Tensor) -> Tensor:
        return value

    def _standard_mean(self) -> Tensor:
        return (_normal_density(self.a) - _normal_density(self.b)) / self._mass

    def _edge_term(self) -> Tensor:
        """Return what the cut tails add to the second moment."""
        at_a, at_b = [_finite(bound) * _normal_density(bound) for bound in (self.a, self.b)]
        return (at_a - at_b) / self._mass

    @property
    def support(self) -> Any:
        """The interval."""
        return constraints.interval(self.a, self.b)  # type: ignore[no-untyped-call]

    @property
    def auc(self) -> Tensor:
        """The probability of the interval before the truncation."""
        return self._mass

    @property
    def mean(self) -> Tensor:
        """The mean after the truncation."""
        return self._standard_mean()

    @property
    def variance(self) -> Tensor:
        """The variance after the truncation."""
        return 1 + self._edge_term() - self._standard_mean() ** 2

    def entropy(self) -> Tensor:
        return _LOG_SQRT_2PI + 0.5 + self._mass.log() + 0.5 * self._edge_term()

    def cdf(self, value: Tensor) -> Tensor:
        self._check(value)
        below = self._normal_cdf(self._standardised(value))
        return ((below - self._mass_below) / self._mass).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        below = (self._mass_below + value * self._mass).clamp(self.eps, 1 - self.eps)
        return math.sqrt(2) * (2 * below - 1).erfinv()

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        return -_LOG_SQRT_2PI - self._mass.log() - 0.5 * self._standardised(value) ** 2

    def rsample(self, sample_shape: SampleShape = None) -> Tensor:
        shape = (*(sample_shape or ()), *self.batch_shape)
        # In the default dtype, so that a seed gives the same draws in every precision.
        uniform = torch.empty(shape, device=self.a.device).uniform_(self.eps, 1 - self.eps)
        return self.icdf(uniform).to(self.a.dtype)


class TruncatedNormal(TruncatedStandardNormal):
    """A normal distribution, restricted to the interval `[a, b]`. It supports `rsample`.

    Cumulative probabilities are clamped to `[1e-6, 1 - 1e-6]`. Results are therefore inaccurate if
    the entire interval is more than about four standard deviations from `loc`.

    Args:
        loc: The mean before the truncation.
        scale: The standard deviation before the truncation. The minimum is 1e-6.
        a: The lower bound. The attribute `a` holds `(a - loc) / scale`, not this value.
        b: The upper bound. The attribute `b` holds `(b - loc) / scale`.
        validate_args: As for any torch distribution.

    Example:
        >>> samples = TruncatedNormal(loc=0.0, scale=5.0, a=-1.0, b=1.0).sample((100,))
        >>> bool(samples.abs().max() <= 1)
        True
    """

    def __init__(
        self,
        loc: Tensor | float,
        scale: Tensor | float,
        a: Tensor | float,
        b: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.loc, given_scale, self._low, self._high = broadcast_all(loc, scale, a, b)
        self.scale = given_scale.clamp_min(self.eps)
        super().__init__(
            self._standardised(self._low), self._standardised(self._high), validate_args
        )

    def _standardised(self, value: Tensor) -> Tensor:
        return (value - self.loc) / self.scale

    @property
    def support(self) -> Any:
        """The interval."""
        return constraints.interval(self._low, self._high)  # type: ignore[no-untyped-call]

    @property
    def mean(self) -> Tensor:
        """The mean after the truncation."""
        return super().mean * self.scale + self.loc

    @property
    def variance(self) -> Tensor:
        """The variance after the truncation."""
        return super().variance * self.scale**2

    def entropy(self) -> Tensor:
        return super().entropy() + self.scale.log()

    def icdf(self, value: Tensor) -> Tensor:
        drawn = super().icdf(value) * self.scale + self.loc
        # Rounding can put the value outside the bounds. Clamp it without changing the gradient.
        return drawn + (drawn.clamp(self._low, self._high) - drawn).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        return super().log_prob(value) - self.scale.log()
