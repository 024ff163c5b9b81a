"""Normal distributions that are restricted to an interval."""

import math
from typing import Any

import torch
from torch import Tensor, distributions
from torch.distributions import constraints
from torch.distributions.utils import broadcast_all

from tensordict_torch.nn._distributions import SampleShape

_SQRT_2 = math.sqrt(2)
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_FAR = 40.0
"""This many standard deviations further out, the density is 0 even in double precision."""
_NEAR = 5.0
"""Up to this many standard deviations, the inverse of the cumulative function needs no help."""


class _Interval:
    """An interval of the standard normal distribution, in a form that is precise in the tails.

    A cumulative probability near 1 has few digits, so an interval that is mostly above 0 is
    mirrored. And far below 0 every probability underflows, so densities and masses are divided by
    `exp(-peak**2 / 2)`, where `peak` is the point of the interval that is nearest to 0.

    An interval within one standard deviation of 0 may be very narrow. Its probabilities are counted
    from 0 instead of from minus infinity, so that their difference keeps its digits.
    """

    def __init__(self, a: Tensor, b: Tensor) -> None:
        dtype = torch.promote_types(a.dtype, torch.float32)
        a, b = a.to(dtype), b.to(dtype)
        self.is_mirrored = a > -b
        self.high = torch.where(self.is_mirrored, -a, b).clamp_max(_FAR)
        low = torch.where(self.is_mirrored, -b, a)
        self.is_central = low > -1
        self.peak = torch.where(self.is_central, 0, self.high.detach().clamp_max(0))
        self.low = low.maximum(self.peak - _FAR)
        self.mass_below = self.cumulative(self.low)
        self.mass = (self.cumulative(self.high) - self.mass_below).clamp_min(
            torch.finfo(dtype).tiny
        )

    def mirrored(self, x: Tensor) -> Tensor:
        return torch.where(self.is_mirrored, -x, x)

    def complemented(self, probability: Tensor) -> Tensor:
        return torch.where(self.is_mirrored, 1 - probability, probability)

    def exponent(self, x: Tensor) -> Tensor:
        return -0.5 * (x - self.peak) * (x + self.peak)

    def density(self, x: Tensor) -> Tensor:
        return (self.exponent(x) - _LOG_SQRT_2PI).exp()

    def cumulative(self, x: Tensor) -> Tensor:
        is_above = x > 0  # Then `peak` is 0.
        below = torch.where(is_above, -x, x)
        tail = 0.5 * torch.special.erfcx(-below / _SQRT_2) * self.exponent(below).exp()
        from_zero = 0.5 * (x / _SQRT_2).erf()
        return torch.where(self.is_central, from_zero, torch.where(is_above, 1 - tail, tail))

    def quantile(self, probability: Tensor) -> Tensor:
        wanted = self.mass_below + probability * self.mass
        tiny = torch.finfo(wanted.dtype).tiny
        with torch.no_grad():
            direct = torch.special.ndtri((wanted * (-0.5 * self.peak**2).exp()).clamp(0, 1))
            direct = torch.where(self.is_central, _SQRT_2 * (2 * wanted).erfinv(), direct)
            x = torch.where(self.peak < -_NEAR, self.peak, direct).clamp(self.low, self.high)
            for _ in range(4):  # Newton's method, on the logarithm, which is nearly straight there.
                mass = self.cumulative(x)
                step = (wanted.clamp_min(tiny) / mass).log() * mass / self.density(x)
                x = torch.where(self.peak < -_NEAR, x + step, x).clamp(self.low, self.high)
            slope = 1 / self.density(x).clamp_min(tiny)
        error = wanted - self.cumulative(x)
        return x + (error - error.detach()) * slope  # The same value, with its gradient.

    def mean(self) -> Tensor:
        change = (-0.5 * (self.low - self.high) * (self.low + self.high)).expm1()
        return self.density(self.high) * change / self.mass

    def edge_term(self) -> Tensor:
        """Return what the cut tails add to the second moment."""
        return (self.low * self.density(self.low) - self.high * self.density(self.high)) / self.mass


class TruncatedStandardNormal(distributions.Distribution):
    """The standard normal distribution, restricted to `[a, b]`. It supports `rsample`."""

    arg_constraints = {"a": constraints.real, "b": constraints.real}  # noqa: RUF012
    has_rsample = True
    eps = 1e-6
    """Samples come from the quantiles between `eps` and `1 - eps`, which keeps them finite."""

    def __init__(
        self, a: Tensor | float, b: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.a, self.b = broadcast_all(a, b)
        super().__init__(self.a.shape, validate_args=validate_args)
        if not torch.compiler.is_compiling() and (self.a >= self.b).any():
            raise ValueError("The interval is empty: every element of a must be less than b.")
        self._interval = _Interval(self.a, self.b)

    def _check(self, value: Tensor) -> None:
        if self._validate_args:
            self._validate_sample(value)

    def _standardised(self, value: Tensor) -> Tensor:
        return value

    def _typed(self, result: Tensor, value: Tensor | None = None) -> Tensor:
        """Undo the promotion of half precision."""
        dtype = self.a.dtype if value is None else (self.a + value).dtype
        return result.to(dtype) if dtype.is_floating_point else result

    # Methods, because torch.compile cannot trace a property through `super()`.

    def _standard_mean(self) -> Tensor:
        return self._typed(self._interval.mirrored(self._interval.mean()))

    def _standard_variance(self) -> Tensor:
        interval = self._interval
        return self._typed((1 + interval.edge_term() - interval.mean() ** 2).clamp_min(0))

    @property
    def support(self) -> Any:
        """The interval."""
        return constraints.interval(self.a, self.b)  # type: ignore[no-untyped-call]

    @property
    def auc(self) -> Tensor:
        """The probability of the interval before the truncation."""
        interval = self._interval
        return self._typed(interval.mass * (-0.5 * interval.peak**2).exp())

    @property
    def mean(self) -> Tensor:
        """The mean after the truncation."""
        return self._standard_mean()

    @property
    def variance(self) -> Tensor:
        """The variance after the truncation."""
        return self._standard_variance()

    def entropy(self) -> Tensor:
        interval = self._interval
        moment = 1 + interval.edge_term() - interval.peak**2
        return self._typed(_LOG_SQRT_2PI + interval.mass.log() + 0.5 * moment)

    def cdf(self, value: Tensor) -> Tensor:
        self._check(value)
        interval = self._interval
        x = interval.mirrored(self._standardised(value)).clamp(interval.low, interval.high)
        probability = (interval.cumulative(x) - interval.mass_below) / interval.mass
        return self._typed(interval.complemented(probability), value)

    def icdf(self, value: Tensor) -> Tensor:
        interval, value = self._interval, torch.as_tensor(value)
        probability = interval.complemented(value.to(interval.mass.dtype))
        return self._typed(interval.mirrored(interval.quantile(probability)), value)

    def log_prob(self, value: Tensor) -> Tensor:
        self._check(value)
        interval = self._interval
        exponent = interval.exponent(self._standardised(value))
        return self._typed(exponent - _LOG_SQRT_2PI - interval.mass.log(), value)

    def rsample(self, sample_shape: SampleShape = None) -> Tensor:
        shape = (*(sample_shape or ()), *self.batch_shape)
        # In the default dtype, so that a seed gives the same draws in every precision.
        uniform = torch.empty(shape, device=self.a.device).uniform_(self.eps, 1 - self.eps)
        return self.icdf(uniform.to(self._interval.mass.dtype)).to(self.a.dtype)


class TruncatedNormal(TruncatedStandardNormal):
    """A normal distribution, restricted to the interval `[a, b]`. It supports `rsample`.

    The interval may be far from `loc`. In float32, `variance` and the gradient of `mean` lose
    precision from about 10 standard deviations, and `entropy` from about 100. `variance` also loses
    precision if `scale` is more than about 100 times the width of the interval.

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
        low, high = self._standardised_bound(self._low), self._standardised_bound(self._high)
        super().__init__(low, high, validate_args)

    def _standardised_bound(self, bound: Tensor) -> Tensor:
        """Keep an infinite bound out of the division, whose gradient it would turn into NaN."""
        is_infinite = bound.isinf()
        finite = self._standardised(torch.where(is_infinite, 0, bound))
        return torch.where(is_infinite, bound, finite)

    def _standardised(self, value: Tensor) -> Tensor:
        return (value - self.loc) / self.scale

    @property
    def support(self) -> Any:
        """The interval."""
        return constraints.interval(self._low, self._high)  # type: ignore[no-untyped-call]

    @property
    def mean(self) -> Tensor:
        """The mean after the truncation."""
        return self._standard_mean() * self.scale + self.loc

    @property
    def variance(self) -> Tensor:
        """The variance after the truncation."""
        return self._standard_variance() * self.scale**2

    def entropy(self) -> Tensor:
        return super().entropy() + self.scale.log()

    def icdf(self, value: Tensor) -> Tensor:
        drawn = super().icdf(value) * self.scale + self.loc
        # Rounding can put the value outside the bounds. Clamp it without changing the gradient.
        return drawn + (drawn.clamp(self._low, self._high) - drawn).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        return super().log_prob(value) - self.scale.log()
