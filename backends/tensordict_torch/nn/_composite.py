"""A distribution that combines one distribution for each key. Its samples are containers."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, distributions

from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensordict.routing import Switch
from tensordict_torch.nn._distributions import SampleShape
from tensordict_torch.nn._interaction import deterministic_value, draw_and_score

Container = TypeVar("Container", bound=TensorDictBase)

SUMMED_LOG_PROB_KEY = "sample_log_prob"
_TRUE_WORDS = ("1", "true", "t", "yes", "y", "on")
_AGGREGATES = os.environ.get("COMPOSITE_LP_AGGREGATE", "").lower() in _TRUE_WORDS


class set_composite_lp_aggregate(Switch, default=_AGGREGATES):
    """Choose whether a `CompositeDistribution` sums its log-probabilities and its entropies.

    With True, `log_prob` and `entropy` return one tensor. With False, they return a container with
    a tensor for each key. The setting starts as False, unless you set the environment variable
    `COMPOSITE_LP_AGGREGATE=1`.

    The setting also decides under which keys probabilistic modules store log-probabilities, so
    change it before you create them. Use it as a `with` block or as a decorator, or call `set()`
    and `unset()`.

    Example:
        >>> with set_composite_lp_aggregate(True):
        ...     composite_lp_aggregate()
        True
    """


def composite_lp_aggregate(nowarn: bool = False) -> bool:
    """Return the current setting of `set_composite_lp_aggregate`.

    Args:
        nowarn: Has no effect, because this function never warns. PyTorch's tensordict accepts it.
    """
    return bool(set_composite_lp_aggregate.current())


def with_suffix(key: NestedKey, suffix: str) -> Any:
    """Return a key whose last part ends in `suffix`."""
    flat: Any = key if isinstance(key, str) else unravel_key(key)
    return flat + suffix if isinstance(flat, str) else (*flat[:-1], flat[-1] + suffix)


def by_flat_key(mapping: Mapping[Any, Any] | None) -> dict[Any, Any]:
    """Return a dict with normalised keys, such as `"a"` for `("a",)`."""
    return {unravel_key(key): value for key, value in (mapping or {}).items()}


def sample_keys(names: Iterable[NestedKey], name_map: Mapping[Any, Any] | None) -> list[Any]:
    """Return the key that the value of each component is stored under."""
    renamed = by_flat_key(name_map)
    return [unravel_key(renamed.get(unravel_key(name), name)) for name in names]


def summed(values: Iterable[Any], batch_dims: int) -> Any:
    """Add up tensors, and the entries of containers, over all but the batch dimensions."""
    total = None
    for value in values:
        if isinstance(value, TensorDictBase):
            value = summed([entry for _, entry in value.items()], batch_dims)
        elif value.ndim > batch_dims:
            value = value.flatten(batch_dims).sum(-1)
        total = value if total is None else total + value
    return total


class CompositeDistribution(distributions.Distribution, Mapping[Any, Any]):
    """Combines several named distributions into one, whose samples are containers.

    It is also a mapping from the keys of a sample to the distributions, as in `dist["move"]`.

    Args:
        params: A container with a nested container for each name, which holds the keyword
            arguments of that distribution. The batch size of `params` becomes the `batch_shape`.
        distribution_map: For each name, a distribution class or a function that returns a
            distribution.
        name_map: A dict from name to key, for samples that you want to store under a key other
            than their name.
        extra_kwargs: A dict from name to more keyword arguments for that distribution.
        log_prob_key: The key of the sum in `log_prob_composite`. The default is "sample_log_prob".
        entropy_key: The key of the sum in `entropy_composite`. The default is "entropy".

    Example:
        >>> import torch
        >>> from torch.distributions import Categorical, Normal
        >>> params = TensorDict(
        ...     move={"loc": torch.zeros(5, 2), "scale": torch.ones(5, 2)},
        ...     grip={"logits": torch.zeros(5, 3)},
        ...     batch_size=[5],
        ... )
        >>> dist = CompositeDistribution(params, {"move": Normal, "grip": Categorical})
        >>> dist.sample()["move"].shape
        torch.Size([5, 2])
    """

    def __init__(
        self,
        params: TensorDictBase,
        distribution_map: Mapping[Any, Callable[..., Any]],
        *,
        name_map: Mapping[Any, Any] | None = None,
        extra_kwargs: Mapping[Any, Any] | None = None,
        log_prob_key: NestedKey | None = None,
        entropy_key: NestedKey | None = None,
    ) -> None:
        extras = by_flat_key(extra_kwargs)
        built = {
            name: make(**params[name], **extras.get(name, {}))
            for name, make in by_flat_key(distribution_map).items()
        }
        self._set_up(params, built, name_map, log_prob_key, entropy_key)

    @classmethod
    def from_distributions(
        cls,
        params: TensorDictBase,
        distributions: Mapping[Any, Any],
        *,
        name_map: Mapping[Any, Any] | None = None,
        log_prob_key: NestedKey | None = None,
        entropy_key: NestedKey | None = None,
    ) -> Self:
        """Combine distributions that you have already created.

        Args:
            params: A container whose batch size becomes the `batch_shape`. Its entries are unused.
            distributions: A dict from name to distribution.
            name_map: As for the constructor.
            log_prob_key: As for the constructor.
            entropy_key: As for the constructor.
        """
        composite = cls.__new__(cls)
        composite._set_up(params, distributions, name_map, log_prob_key, entropy_key)
        return composite

    def _set_up(
        self,
        params: TensorDictBase,
        dists: Mapping[Any, Any],
        name_map: Mapping[Any, Any] | None,
        log_prob_key: NestedKey | None,
        entropy_key: NestedKey | None,
    ) -> None:
        keys = sample_keys(dists, name_map)
        self.dists = dict(zip(keys, dists.values()))
        if len(self.dists) < len(keys):
            raise ValueError(
                f"The samples of two distributions would share a key: the keys are {keys}. "
                "Use name_map to give each distribution a different key."
            )
        self._log_prob_key = log_prob_key
        self._entropy_key = entropy_key
        # Each component has checked its own arguments.
        super().__init__(torch.Size(params.batch_size), validate_args=False)

    @property
    def log_prob_key(self) -> Any:
        """The key of the summed log-probability."""
        return self._log_prob_key or SUMMED_LOG_PROB_KEY

    @log_prob_key.setter
    def log_prob_key(self, key: NestedKey | None) -> None:
        self._log_prob_key = key

    @property
    def entropy_key(self) -> Any:
        """The key of the summed entropy."""
        return self._entropy_key or "entropy"

    @entropy_key.setter
    def entropy_key(self, key: NestedKey | None) -> None:
        self._entropy_key = key

    def __getitem__(self, key: NestedKey) -> Any:
        return self.dists[unravel_key(key)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.dists)

    def __len__(self) -> int:
        return len(self.dists)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dists})"

    def _gather(self, value_of: Callable[[Any], Any], shape: Iterable[int] = ()) -> TensorDict:
        values = {key: value_of(dist) for key, dist in self.dists.items()}
        return TensorDict(values, (*shape, *self.batch_shape))

    @property
    def mode(self) -> TensorDict:  # type: ignore[override]
        """A container of the modes."""
        return self._gather(lambda dist: dist.mode)

    @property
    def mean(self) -> TensorDict:  # type: ignore[override]
        """A container of the means."""
        return self._gather(lambda dist: dist.mean)

    @property
    def deterministic_sample(self) -> TensorDict:
        """A container of the values for `InteractionType.DETERMINISTIC`."""
        return self._gather(deterministic_value)

    def sample(self, shape: SampleShape = None) -> TensorDict:  # type: ignore[override]
        """Return a container of samples. Its batch size is `shape` followed by `batch_shape`."""
        size = torch.Size(shape or ())
        return self._gather(lambda dist: dist.sample(size), size)

    def rsample(self, shape: SampleShape = None) -> TensorDict:  # type: ignore[override]
        """Like `sample`, but differentiable. Every distribution must support `rsample`."""
        size = torch.Size(shape or ())
        return self._gather(lambda dist: dist.rsample(size), size)

    def sample_and_log_prob(self, shape: SampleShape = None) -> tuple[TensorDict, Any]:
        """Return a sample and its `log_prob`.

        If one of the distributions has a method of this name, that method computes both for it.
        """
        return self._draw_and_score(torch.Size(shape or ()), reparameterize=False)

    def rsample_and_log_prob(self, shape: SampleShape = None) -> tuple[TensorDict, Any]:
        """Like `sample_and_log_prob`, but the sample is differentiable."""
        return self._draw_and_score(torch.Size(shape or ()), reparameterize=True)

    def _draw_and_score(self, shape: torch.Size, *, reparameterize: bool) -> tuple[Any, Any]:
        values, scores = {}, {}
        for key, dist in self.dists.items():
            values[key], scores[with_suffix(key, "_log_prob")] = draw_and_score(
                dist, shape, reparameterize=reparameterize
            )
        batch_size = shape + self.batch_shape
        sample = TensorDict(values, batch_size)
        if composite_lp_aggregate():
            return sample, summed(scores.values(), len(batch_size))
        return sample, TensorDict(scores, batch_size)

    def _log_probs(self, sample: TensorDictBase) -> dict[Any, Any]:
        return {
            with_suffix(key, "_log_prob"): dist.log_prob(sample[key])
            for key, dist in self.dists.items()
        }

    def log_prob(self, sample: Any) -> Any:
        """Return a container with `<key>_log_prob` for each key.

        With `set_composite_lp_aggregate(True)`, return their sum instead, as a tensor with one
        number for each row.
        """
        if composite_lp_aggregate():
            return summed(self._log_probs(sample).values(), sample.ndim)
        return self.log_prob_composite(sample)

    def log_prob_composite(
        self, sample: Container, *, include_sum: bool | None = None
    ) -> Container:
        """Return a container with `<key>_log_prob` for each key.

        Args:
            sample: The values. With `set_composite_lp_aggregate(True)`, the log-probabilities are
                stored in `sample`, which is returned. Otherwise the result is a new container.
            include_sum: Whether to also store the sum, under `log_prob_key`. The default is
                `composite_lp_aggregate()`.
        """
        aggregates = composite_lp_aggregate()
        scores = self._log_probs(sample)
        if include_sum or (include_sum is None and aggregates):
            scores[self.log_prob_key] = summed(scores.values(), sample.ndim)
        return (sample if aggregates else sample.empty()).update(scores)

    def _entropies(self, samples_mc: int) -> dict[Any, Any]:
        return {
            with_suffix(key, "_entropy"): _entropy_of(dist, samples_mc)
            for key, dist in self.dists.items()
        }

    def entropy(self, samples_mc: int = 1, *, include_sum: bool | None = None) -> Any:
        """Return `entropy_composite(...)`, or with `set_composite_lp_aggregate(True)` the sum."""
        if composite_lp_aggregate():
            return summed(self._entropies(samples_mc).values(), len(self.batch_shape))
        return self.entropy_composite(samples_mc, include_sum=include_sum)

    def entropy_composite(
        self, samples_mc: int = 1, *, include_sum: bool | None = None
    ) -> TensorDict:
        """Return a container with `<key>_entropy` for each key.

        Args:
            samples_mc: How many samples to estimate the entropy from, for a distribution that does
                not implement `entropy`.
            include_sum: Whether to also store the sum, under `entropy_key`. The default is
                `composite_lp_aggregate()`.
        """
        entropies = self._entropies(samples_mc)
        if include_sum or (include_sum is None and composite_lp_aggregate()):
            entropies[self.entropy_key] = summed(entropies.values(), len(self.batch_shape))
        return TensorDict(entropies, self.batch_shape)

    def cdf(self, sample: Container) -> Container:  # type: ignore[override]
        """Write `<key>_cdf` for each key into `sample`, and return it."""
        return sample.update(
            {with_suffix(key, "_cdf"): dist.cdf(sample[key]) for key, dist in self.dists.items()}
        )

    def icdf(self, sample: Container) -> Container:  # type: ignore[override]
        """Write `<key>_icdf` for each key into `sample`, and return it.

        The probabilities are read from `<key>_cdf`. If that entry is missing, they are computed
        from the value at `<key>`.
        """
        results = {}
        for key, dist in self.dists.items():
            probability = sample.get(with_suffix(key, "_cdf"))
            if probability is None:
                probability = dist.cdf(sample[key])
            results[with_suffix(key, "_icdf")] = dist.icdf(probability)
        return sample.update(results)


def _entropy_of(dist: Any, draws: int) -> Tensor:
    try:
        return dist.entropy()  # type: ignore[no-any-return]
    except NotImplementedError:
        return -dist.log_prob(dist.rsample((draws,))).mean(0)  # type: ignore[no-any-return]
