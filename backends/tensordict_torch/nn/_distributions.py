"""A point mass, and a categorical distribution with one-hot values."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributions
from torch.nn import functional

SampleShape = Sequence[int] | None


class Delta(distributions.Distribution):
    """All the mass on one value.

    Args:
        param: The value.
        atol: The absolute tolerance within which `log_prob` takes a value for `param`.
        rtol: The relative tolerance.
        batch_shape: The batch shape. If neither shape is given, the last dimension is the event.
        event_shape: The shape of one value.
    """

    arg_constraints: dict[str, Any] = {}  # noqa: RUF012

    def __init__(
        self,
        param: Tensor,
        atol: float = 1e-6,
        rtol: float = 1e-6,
        batch_shape: SampleShape = None,
        event_shape: SampleShape = None,
    ) -> None:
        self.param = param
        self.atol = atol
        self.rtol = rtol
        if not batch_shape and not event_shape:
            batch_shape, event_shape = param.shape[:-1], param.shape[-1:]
        super().__init__(torch.Size(batch_shape or ()), torch.Size(event_shape or ()))

    def update(self, param: Tensor) -> None:
        """Move the mass to another value of the same shape."""
        self.param = param

    def log_prob(self, value: Tensor) -> Tensor:
        """Return infinity where the whole event is `param`, and minus infinity elsewhere."""
        is_close = (value - self.param).abs() < self.atol + self.rtol * self.param.abs()
        for _ in self.event_shape:
            is_close = is_close.all(-1)
        return torch.where(is_close, torch.inf, -torch.inf).to(
            value.dtype if value.is_floating_point() else torch.get_default_dtype()
        )

    def sample(self, sample_shape: SampleShape = None) -> Tensor:
        """Return `param`, expanded. Like `rsample`, it keeps the gradient."""
        return self.rsample(sample_shape)

    def rsample(self, sample_shape: SampleShape = None) -> Tensor:
        """Return `param`, expanded."""
        return self.param.expand((*(sample_shape or ()), *self.param.shape))

    @property
    def mode(self) -> Tensor:
        """The value."""
        return self.param

    mean = deterministic_sample = mode


def one_hot_of_largest(scores: Tensor) -> Tensor:
    """Return integers that mark the first largest score along the last dimension."""
    return functional.one_hot(scores.argmax(-1), scores.shape[-1])


def rand_one_hot(values: Tensor, do_softmax: bool = True) -> Tensor:
    """Draw one-hot integers along the last dimension of logits, or else of probabilities."""
    probs = values.softmax(-1) if do_softmax else values
    is_below = probs.cumsum(-1) <= torch.rand_like(probs[..., :1])
    count = values.shape[-1]
    # The sum of the probabilities may be rounded to just under the draw.
    return functional.one_hot(is_below.sum(-1).clamp_max(count - 1), count)


def _without_unit_dim(params: Tensor | None) -> Tensor | None:
    if params is not None and params.shape[-1] == 1:
        return params[..., 0]
    return params


class OneHotCategorical(distributions.Categorical):
    """A `Categorical` whose values are one-hot integers.

    Args:
        logits: Unnormalised log-probabilities, along the last dimension. A last dimension of
            size 1 is dropped first.
        probs: The probabilities, in place of `logits`.
        **kwargs: Passed to `Categorical`.
    """

    num_params = 1

    def __init__(
        self, logits: Tensor | None = None, probs: Tensor | None = None, **kwargs: Any
    ) -> None:
        super().__init__(probs=_without_unit_dim(probs), logits=_without_unit_dim(logits), **kwargs)

    def log_prob(self, value: Tensor) -> Any:
        """Return the log-probability of the category that `value` marks."""
        return super().log_prob(value.argmax(-1))  # type: ignore[no-untyped-call]

    @property
    def mode(self) -> Tensor:
        """The likeliest category, or the first of several."""
        return one_hot_of_largest(self.logits)

    deterministic_sample = mode

    def sample(self, sample_shape: SampleShape = None) -> Tensor:
        """Draw one-hot integers."""
        index = super().sample(torch.Size(sample_shape or ()))  # type: ignore[no-untyped-call]
        return functional.one_hot(index, self.param_shape[-1])

    def rsample(self, sample_shape: SampleShape = None) -> Tensor:
        """Draw one-hot floats. Each 1 has the gradient of the logarithm of a relaxed draw."""
        logits = self.logits
        relaxed = distributions.RelaxedOneHotCategorical(logits.new_ones(()), logits=logits)
        soft = relaxed.rsample(torch.Size(sample_shape or ()))
        largest = soft.amax(-1, keepdim=True)
        return one_hot_of_largest(soft) * (largest / largest.detach())
