"""A point mass, and a categorical distribution with one-hot values."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributions
from torch.nn import functional

SampleShape = Sequence[int] | None


class Delta(distributions.Distribution):
    """A distribution whose every sample is the same value.

    Args:
        param: The value.
        atol: The absolute tolerance with which `log_prob` compares a value to `param`.
        rtol: The relative tolerance for that comparison.
        batch_shape: The batch shape. If you pass neither shape, the last dimension of `param` is
            the event shape, and the other dimensions are the batch shape.
        event_shape: The shape of one sample.

    Example:
        >>> import torch
        >>> Delta(torch.tensor([1.0, 2.0])).sample()
        tensor([1., 2.])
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
        """Replace the value with another of the same shape."""
        self.param = param

    def log_prob(self, value: Tensor) -> Tensor:
        """Return `inf` for each event whose elements all match `param`, and otherwise `-inf`."""
        is_close = (value - self.param).abs() < self.atol + self.rtol * self.param.abs()
        for _ in self.event_shape:
            is_close = is_close.all(-1)
        return torch.where(is_close, torch.inf, -torch.inf).to(
            value.dtype if value.is_floating_point() else torch.get_default_dtype()
        )

    def sample(self, sample_shape: SampleShape = None) -> Tensor:
        """Return the same as `rsample`. The result is not detached from the autograd graph."""
        return self.rsample(sample_shape)

    def rsample(self, sample_shape: SampleShape = None) -> Tensor:
        """Return `param`, expanded so that its shape starts with `sample_shape`."""
        return self.param.expand((*(sample_shape or ()), *self.param.shape))

    @property
    def mode(self) -> Tensor:
        """The value, `param`."""
        return self.param

    mean = deterministic_sample = mode


def one_hot_of_largest(scores: Tensor) -> Tensor:
    """Return the `argmax` along the last dimension, in one-hot encoding."""
    return functional.one_hot(scores.argmax(-1), scores.shape[-1])


def rand_one_hot(values: Tensor, do_softmax: bool = True) -> Tensor:
    """Sample a category, and return it as a one-hot integer tensor of the shape of `values`.

    Args:
        values: The logits of the categories, along the last dimension.
        do_softmax: Pass False if `values` holds probabilities instead of logits.

    Example:
        >>> import torch
        >>> rand_one_hot(torch.tensor([0.0, 1.0, 0.0]), do_softmax=False)
        tensor([0, 1, 0])
    """
    probs = values.softmax(-1) if do_softmax else values
    is_below = probs.cumsum(-1) <= torch.rand_like(probs[..., :1])
    count = values.shape[-1]
    # Rounding can leave the sum of all the probabilities just below the random number.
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

    Example:
        >>> import torch
        >>> OneHotCategorical(probs=torch.tensor([0.2, 0.7, 0.1])).mode
        tensor([0, 1, 0])
    """

    num_params = 1

    def __init__(
        self, logits: Tensor | None = None, probs: Tensor | None = None, **kwargs: Any
    ) -> None:
        super().__init__(probs=_without_unit_dim(probs), logits=_without_unit_dim(logits), **kwargs)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log-probability of a one-hot `value`."""
        return super().log_prob(value.argmax(-1))  # type: ignore[no-untyped-call, no-any-return]

    @property
    def mode(self) -> Tensor:
        """The most likely category, in one-hot encoding. In a tie, it is the first."""
        return one_hot_of_largest(self.logits)

    deterministic_sample = mode

    def sample(self, sample_shape: SampleShape = None) -> Tensor:
        """Return a sample as one-hot integers."""
        index = super().sample(torch.Size(sample_shape or ()))  # type: ignore[no-untyped-call]
        return functional.one_hot(index, self.param_shape[-1])

    def rsample(self, sample_shape: SampleShape = None) -> Tensor:
        """Return a differentiable sample as one-hot floats.

        The category is the largest element of a Gumbel-softmax sample. The 1 in the result has the
        gradient of that element's logarithm, and the zeros have no gradient.
        """
        logits = self.logits
        relaxed = distributions.RelaxedOneHotCategorical(logits.new_ones(()), logits=logits)
        soft = relaxed.rsample(torch.Size(sample_shape or ()))
        largest = soft.amax(-1, keepdim=True)
        return one_hot_of_largest(soft) * (largest / largest.detach())
