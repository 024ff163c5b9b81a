"""Several distributions as one, whose values are containers."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import torch
from torch import Tensor, distributions

from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensordict.routing import Switch
from tensordict_torch.nn._distributions import SampleShape
from tensordict_torch.nn._interaction import deterministic_value, draw_and_score

SUMMED_LOG_PROB_KEY = "sample_log_prob"
_AGGREGATES = os.environ.get("COMPOSITE_LP_AGGREGATE", "").lower() in (
    ("1", "true", "t", "yes", "y", "on")
)


class set_composite_lp_aggregate(Switch, default=_AGGREGATES):
    """With True, a `CompositeDistribution` sums its log-probabilities, and its entropies.

    It also decides where probabilistic modules write log-probabilities, so set it before they are
    built. It is a context manager and a decorator, and has `set()` and `unset()`. The default is
    False, unless the environment has `COMPOSITE_LP_AGGREGATE=1`.
    """


def composite_lp_aggregate(nowarn: bool = False) -> bool:
    """Return the choice of `set_composite_lp_aggregate`. It never warns, whatever `nowarn` is."""
    return bool(set_composite_lp_aggregate.current())


def with_suffix(key: NestedKey, suffix: str) -> Any:
    """Return a key whose last part ends in `suffix`."""
    flat: Any = key if isinstance(key, str) else unravel_key(key)
    return flat + suffix if isinstance(flat, str) else (*flat[:-1], flat[-1] + suffix)


def by_flat_key(mapping: Mapping[Any, Any] | None) -> dict[Any, Any]:
    """Return a mapping whose keys are spelled one way, so that they can be compared."""
    return {unravel_key(key): value for key, value in (mapping or {}).items()}


def sample_keys(names: Iterable[NestedKey], name_map: Mapping[Any, Any] | None) -> list[Any]:
    """Return the key at which the value of each component goes."""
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
    """One distribution for each key. It is also a mapping from those keys to the distributions.

    Args:
        params: At each name, a container of that distribution's keyword arguments. Its batch size
            is the `batch_shape`.
        distribution_map: The class, or any function that makes a distribution, for each name.
        name_map: The key of a name's value, where it is not the name itself.
        extra_kwargs: More keyword arguments for some names.
        log_prob_key: Where `log_prob_composite` puts the sum. The default is "sample_log_prob".
        entropy_key: Where `entropy_composite` puts the sum. The default is "entropy".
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
        """Combine distributions that exist already. Only the batch size of `params` is read."""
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
            raise ValueError(f"Two values would share a key in {keys}. Give each its own.")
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

    def _gather(self, value_of: Callable[[Any], Any], shape: Iterable[int] = ()) -> Any:
        values = {key: value_of(dist) for key, dist in self.dists.items()}
        return TensorDict(values, (*shape, *self.batch_shape))

    @property
    def mode(self) -> Any:
        """A container of the modes."""
        return self._gather(lambda dist: dist.mode)

    @property
    def mean(self) -> Any:
        """A container of the means."""
        return self._gather(lambda dist: dist.mean)

    @property
    def deterministic_sample(self) -> Any:
        """A container of the values for `InteractionType.DETERMINISTIC`."""
        return self._gather(deterministic_value)

    def sample(self, shape: SampleShape = None) -> Any:
        """Return a container of draws, with `shape` in front of the batch shape."""
        size = torch.Size(shape or ())
        return self._gather(lambda dist: dist.sample(size), size)

    def rsample(self, shape: SampleShape = None) -> Any:
        """Do `sample` with differentiable draws, which every component must have."""
        size = torch.Size(shape or ())
        return self._gather(lambda dist: dist.rsample(size), size)

    def sample_and_log_prob(self, shape: SampleShape = None) -> tuple[Any, Any]:
        """Return `sample` and its `log_prob`, from one call to each component that has one."""
        return self._draw_and_score(torch.Size(shape or ()), reparameterize=False)

    def rsample_and_log_prob(self, shape: SampleShape = None) -> tuple[Any, Any]:
        """Do `sample_and_log_prob` with differentiable draws."""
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

        Under `set_composite_lp_aggregate`, return their sum: one number for each row.
        """
        if composite_lp_aggregate():
            return summed(self._log_probs(sample).values(), sample.ndim)
        return self.log_prob_composite(sample)

    def log_prob_composite(self, sample: TensorDictBase, *, include_sum: bool | None = None) -> Any:
        """Return a container with `<key>_log_prob` for each key, and if asked, with their sum.

        Under `set_composite_lp_aggregate`, the sum is included by default, and the container is
        `sample` itself.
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
        """Return `entropy_composite`, or under `set_composite_lp_aggregate` only the sum."""
        if composite_lp_aggregate():
            return summed(self._entropies(samples_mc).values(), len(self.batch_shape))
        return self.entropy_composite(samples_mc, include_sum=include_sum)

    def entropy_composite(self, samples_mc: int = 1, *, include_sum: bool | None = None) -> Any:
        """Return a container with `<key>_entropy` for each key.

        Args:
            samples_mc: The number of draws from which an entropy without a formula is estimated.
            include_sum: Add the sum at `entropy_key`. The default is `composite_lp_aggregate()`.
        """
        entropies = self._entropies(samples_mc)
        if include_sum or (include_sum is None and composite_lp_aggregate()):
            entropies[self.entropy_key] = summed(entropies.values(), len(self.batch_shape))
        return TensorDict(entropies, self.batch_shape)

    def cdf(self, sample: Any) -> Any:
        """Write `<key>_cdf` for each key into `sample`, and return it."""
        return sample.update(
            {with_suffix(key, "_cdf"): dist.cdf(sample[key]) for key, dist in self.dists.items()}
        )

    def icdf(self, sample: Any) -> Any:
        """Write `<key>_icdf` into `sample`, from `<key>_cdf` or else from the value at the key."""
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
