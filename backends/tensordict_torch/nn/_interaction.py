"""The ways to get a value from a distribution."""

import enum
import warnings
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import distributions
from torch.distributions import constraints

from tensordict.routing import Switch
from tensordict_torch.nn._distributions import one_hot_of_largest
from tensordict_torch.nn._truncated_normal import TruncatedNormal, TruncatedStandardNormal


class InteractionType(enum.StrEnum):
    """Which value a probabilistic module takes from its distribution.

    Wherever a member is expected, you can pass its name as a string, in upper or lower case.

    Attributes:
        MODE: The distribution's `mode`.
        MEDIAN: The distribution's `median`.
        MEAN: The distribution's `mean`, or an average of samples if that is not implemented.
        RANDOM: A sample, which is differentiable if the distribution has `rsample`.
        DETERMINISTIC: The distribution's `deterministic_sample`, if it has one. Otherwise the mode
            if its values can be enumerated, as for `Categorical`, and the mean if they cannot.
    """

    MODE = enum.auto()
    MEDIAN = enum.auto()
    MEAN = enum.auto()
    RANDOM = enum.auto()
    DETERMINISTIC = enum.auto()

    @classmethod
    def from_str(cls, type_str: str) -> Self:
        """Return the member with this name, in upper or lower case."""
        return cls(type_str)

    @classmethod
    def _missing_(cls, value: object) -> Self:
        for member in cls:
            if isinstance(value, str) and member.value == value.lower():
                return member
        names = [member.value for member in cls]
        raise ValueError(f"{value!r} is not a valid InteractionType. Use one of {names}.")


class set_interaction_type(Switch, default=None):
    """Choose whether probabilistic modules sample, or use a fixed value such as the mean.

    Use it as a `with` block or as a decorator.

    Args:
        type: An `InteractionType` or its name. With None, each module uses its own
            `default_interaction_type`.
        thread_local: If True, affect the current thread only. By default, every thread sees the
            change.

    Example:
        >>> with set_interaction_type("random"):
        ...     print(interaction_type())
        random
    """

    def __init__(
        self,
        type: InteractionType | str | None = InteractionType.DETERMINISTIC,
        *,
        thread_local: bool = False,
    ) -> None:
        if type is not None and not isinstance(type, InteractionType):
            type = InteractionType(type)
        super().__init__(type, thread_local=thread_local)
        self.type = type


def interaction_type() -> InteractionType | None:
    """Return the type that `set_interaction_type` has set, or None if none is set."""
    return set_interaction_type.current()  # type: ignore[no-any-return]


# Whether the values of each known distribution class can be enumerated.
_IS_ENUMERABLE = {
    kind: kind.has_enumerate_support is True
    for kind in (*vars(distributions).values(), TruncatedNormal, TruncatedStandardNormal)
    if isinstance(kind, type) and issubclass(kind, distributions.Distribution)
}


def deterministic_value(dist: Any, draws_for_mean: int | None = None) -> Any:
    """Return the value for `InteractionType.DETERMINISTIC`. `draws_for_mean` goes to `mean_of`."""
    own = getattr(dist, "deterministic_sample", None)
    if own is not None:
        return own
    if isinstance(dist, distributions.LogisticNormal):
        return dist.transforms[0](dist.loc)
    if isinstance(dist, distributions.RelaxedOneHotCategorical):
        return one_hot_of_largest(dist.logits).to(dist.logits.dtype)
    if isinstance(dist, distributions.RelaxedBernoulli):
        return (dist.logits > 0).to(dist.logits.dtype)
    inner = dist
    while type(inner) is distributions.Independent:
        inner = inner.base_dist
    takes_mode = _IS_ENUMERABLE.get(type(inner))
    if takes_mode is None:
        takes_mode = _guess_takes_mode(inner)
    return dist.mode if takes_mode else mean_of(dist, draws_for_mean)


def _guess_takes_mode(dist: Any) -> bool:
    try:
        takes_mode = dist.support is not constraints.real
    except NotImplementedError:
        takes_mode = False
    if not torch.compiler.is_compiling():
        warnings.warn(
            f"{type(dist).__name__} has no deterministic_sample, so its "
            f"{'mode' if takes_mode else 'mean'} is used. Add a deterministic_sample property to "
            "the class, or choose another type with set_interaction_type.",
            stacklevel=2,
        )
    return takes_mode


def mean_of(dist: Any, draws: int | None) -> Any:
    """Return the mean. If it is not implemented, average `draws` samples, or raise for None."""
    try:
        return dist.mean
    except (AttributeError, NotImplementedError):
        if draws is None:
            raise
    return draw(dist, torch.Size([draws])).mean(0)


def statistic(dist: Any, name: str) -> Any:
    """Return the mode or the median."""
    try:
        return getattr(dist, name)
    except AttributeError as error:
        raise NotImplementedError(
            f"{type(dist).__name__} has no {name}, which the interaction type '{name}' needs. "
            "Choose another type with set_interaction_type or default_interaction_type."
        ) from error


def draw(dist: Any, shape: Sequence[int]) -> Any:
    """Return a sample, which is differentiable if the distribution has `rsample`."""
    return dist.rsample(shape) if dist.has_rsample else dist.sample(shape)


def score(dist: Any, value: Any) -> Any:
    """Return the log-probability of a value, which may have several parts."""
    return dist.log_prob(*value) if isinstance(value, tuple) else dist.log_prob(value)


def draw_and_score(dist: Any, shape: Sequence[int], *, reparameterize: bool) -> tuple[Any, Any]:
    """Return a sample and its log-probability, in one call if the distribution supports that."""
    both = getattr(dist, "rsample_and_log_prob" if reparameterize else "sample_and_log_prob", None)
    if both is not None:
        return both(shape)  # type: ignore[no-any-return]
    value = dist.rsample(shape) if reparameterize else dist.sample(shape)
    return value, score(dist, value)
