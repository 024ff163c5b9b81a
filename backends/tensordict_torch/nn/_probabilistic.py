"""A module that builds a distribution from a container's entries, and samples from it."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self

import torch

from tensordict import NestedKey, TensorDictBase, unravel_key
from tensordict.routing import dispatch, set_skip_existing
from tensordict_torch.nn import _interaction
from tensordict_torch.nn._composite import (
    SUMMED_LOG_PROB_KEY,
    CompositeDistribution,
    composite_lp_aggregate,
    sample_keys,
    set_composite_lp_aggregate,
    summed,
    with_suffix,
)
from tensordict_torch.nn._distributions import Delta
from tensordict_torch.nn._generators import drawing_from, next_seed
from tensordict_torch.nn._interaction import InteractionType
from tensordict_torch.nn._modules import TensorDictModuleBase

AGGREGATE_CHANGED = (
    "This {} was created while composite_lp_aggregate() was {}, but it is now {}. The setting "
    "decides the keys of the log-probabilities, so create and call the module under one setting "
    "of set_composite_lp_aggregate."
)


def _key_list(keys: Any) -> list[Any]:
    return [unravel_key(key) for key in ([keys] if isinstance(keys, (str, tuple)) else keys)]


def _parts(key: Any) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


class ProbabilisticTensorDictModule(TensorDictModuleBase):
    """Builds a distribution from entries of a container, and stores a value from it.

    By default the value is deterministic, such as the mean. To get a random sample, call the module
    inside `set_interaction_type("random")`, or pass `default_interaction_type="random"`.

    Args:
        in_keys: The keys of the distribution's parameters. Each entry is passed as a keyword
            argument whose name is the key, or the last part of a nested key. For other names, pass
            a dict from argument name to key, such as `{"loc": "mu", "scale": "sigma"}`.
        out_keys: The key to store the value under, or one key for each item if the value is a
            tuple. For a `CompositeDistribution`, the default is the distribution's own keys.
        default_interaction_type: Which value to store when `set_interaction_type` has set no type.
            See `InteractionType`.
        distribution_class: The class of the distribution, or a function that returns one.
        distribution_kwargs: More keyword arguments for `distribution_class`. If you pass a
            `TensorDictParams`, its tensors move with the module in calls such as `to`.
        return_log_prob: If True, also store the log-probability of the value.
        log_prob_keys: The key of the log-probability for each of `out_keys`. The default is
            `<key>_log_prob`.
        log_prob_key: The key of the log-probability, if there is one out key. With
            `set_composite_lp_aggregate(True)`, it is the key of the summed log-probability, and the
            default is "sample_log_prob".
        cache_dist: Deprecated. True only gives a warning: every call builds a new distribution.
        n_empirical_estimate: How many samples to average if the distribution does not implement
            `mean`.
        num_samples: How many values to store for each row, as a number or a shape. The module then
            returns a new container whose batch size starts with that shape.
        generator: The source of random numbers: a `torch.Generator`, an integer seed, or the key of
            an entry that holds either. If the entry is a seed, each call replaces it with a new
            seed. Compiled code ignores this argument, and uses torch's global generator.

    Example:
        >>> import torch
        >>> sampler = ProbabilisticTensorDictModule(
        ...     in_keys=["logits"],
        ...     out_keys=["action"],
        ...     distribution_class=torch.distributions.Categorical,
        ... )
        >>> sampler(TensorDict(logits=torch.tensor([[0.0, 2.0, 1.0]]), batch_size=[1]))["action"]
        tensor([1])
    """

    def __init__(
        self,
        in_keys: Any,
        out_keys: Any = None,
        *,
        default_interaction_type: InteractionType | str = InteractionType.DETERMINISTIC,
        distribution_class: Callable[..., Any] = Delta,
        distribution_kwargs: Mapping[str, Any] | None = None,
        return_log_prob: bool = False,
        log_prob_keys: list[NestedKey] | None = None,
        log_prob_key: NestedKey | None = None,
        cache_dist: bool = False,
        n_empirical_estimate: int = 1000,
        num_samples: int | Sequence[int] | None = None,
        generator: torch.Generator | int | NestedKey | None = None,
    ) -> None:
        super().__init__()
        if cache_dist:
            warnings.warn(
                "cache_dist=True has no effect: each call builds a new distribution. Remove it.",
                DeprecationWarning,
                stacklevel=2,
            )
        if isinstance(in_keys, Mapping):
            self.in_keys = _key_list(list(in_keys.values()))
            self.dist_keys = list(in_keys)
        else:
            self.in_keys = _key_list(in_keys)
            self.dist_keys = [_parts(key)[-1] for key in self.in_keys]
        self.default_interaction_type = InteractionType(default_interaction_type)
        self.distribution_class = distribution_class
        self.distribution_kwargs = {} if distribution_kwargs is None else distribution_kwargs
        self.return_log_prob = return_log_prob
        self.n_empirical_estimate = n_empirical_estimate
        if isinstance(num_samples, int):
            num_samples = [num_samples]
        self.num_samples = None if num_samples is None else torch.Size(num_samples)
        self._sample_keys = self._own_keys() if out_keys is None else _key_list(out_keys)
        self._aggregates = composite_lp_aggregate()
        self._log_prob_keys = self._choose_log_prob_keys(log_prob_keys, log_prob_key)
        self._set_generator(generator)

    def _own_keys(self) -> list[Any]:
        names = self.distribution_kwargs.get("distribution_map")
        if names is None:
            return ["_"]
        return sample_keys(names, self.distribution_kwargs.get("name_map"))

    def _choose_log_prob_keys(self, several: Any, one: Any) -> list[Any]:
        disagree = one is not None and several is not None and _key_list(several) != _key_list(one)
        if disagree or (several is not None and self._aggregates):
            raise RuntimeError(
                "log_prob_keys cannot be used together with a different log_prob_key, or while "
                "composite_lp_aggregate() is True. Pass only log_prob_key."
            )
        if several is not None:
            keys = _key_list(several)
        elif one is not None:
            keys = [unravel_key(one)]
        elif self._aggregates:
            return [SUMMED_LOG_PROB_KEY]
        else:
            return [with_suffix(key, "_log_prob") for key in self._sample_keys]
        if not self._aggregates and len(keys) != len(self._sample_keys):
            raise RuntimeError(
                f"The number of log-probability keys, {keys}, does not match out_keys, "
                f"{self._sample_keys}. Pass log_prob_keys, with one key for each out key."
            )
        if self.return_log_prob:
            for key, sample_key in itertools.product(keys, self._sample_keys):
                if all(a == b for a, b in zip(_parts(key), _parts(sample_key))):
                    raise ValueError(
                        f"The log-probability at {key!r} would overwrite the value at "
                        f"{sample_key!r}. Choose another log_prob_key."
                    )
        return keys

    def _set_generator(self, generator: Any) -> None:
        self._generator: torch.Generator | None = None
        self._generator_key: NestedKey | None = None
        if isinstance(generator, (str, tuple)):
            self._generator_key = unravel_key(generator)
        elif isinstance(generator, int) and not isinstance(generator, bool):
            self._generator = torch.Generator().manual_seed(generator)
        elif generator is None or isinstance(generator, torch.Generator):
            self._generator = generator
        else:
            raise TypeError(f"generator is {generator!r}. Pass a torch.Generator, a seed or a key.")

    @property
    def out_keys(self) -> list[Any]:  # type: ignore[override]
        """`dist_sample_keys`, followed by the log-probability keys if `return_log_prob` is True."""
        return self._sample_keys + (self._log_prob_keys if self.return_log_prob else [])

    @property
    def dist_params_keys(self) -> list[Any]:
        """The keys that the distribution's parameters are read from."""
        return list(self.in_keys)

    @property
    def dist_sample_keys(self) -> list[Any]:
        """The keys that the values from the distribution are stored under."""
        return list(self._sample_keys)

    @property
    def log_prob_keys(self) -> list[Any]:
        """The keys that the log-probabilities are stored under.

        With `set_composite_lp_aggregate(True)`, the list holds only the key of their sum.
        """
        self._check_aggregates()
        return list(self._log_prob_keys)

    @property
    def log_prob_key(self) -> Any:
        """The key of the log-probability. Reading it raises an error if there are several."""
        self._check_aggregates()
        if len(self._log_prob_keys) != 1:
            raise RuntimeError(
                f"log_prob_key needs exactly one key, but the module has {self._log_prob_keys}. "
                "Use log_prob_keys."
            )
        return self._log_prob_keys[0]

    def _check_aggregates(self) -> None:
        now = composite_lp_aggregate()
        if now != self._aggregates:
            raise RuntimeError(AGGREGATE_CHANGED.format(type(self).__name__, self._aggregates, now))

    def select_out_keys(self, *out_keys: NestedKey) -> NoReturn:
        """Raise an error, because this module does not support selecting its results."""
        raise RuntimeError(
            f"{type(self).__name__} does not support select_out_keys. To omit the "
            "log-probability, set return_log_prob=False. Otherwise, put the module in a sequence "
            "and call select_out_keys on the sequence."
        )

    def reset_out_keys(self) -> Self:
        """Return `self`. There is nothing to undo, because `select_out_keys` is not supported."""
        return self

    def extra_repr(self) -> str:
        name = getattr(self.distribution_class, "__name__", self.distribution_class)
        return f"{super().extra_repr()}, distribution_class={name}"

    def get_dist(self, tensordict: TensorDictBase) -> Any:
        """Build the distribution from the entries at `in_keys`, passing None for a missing one."""
        params = {name: tensordict.get(key) for name, key in zip(self.dist_keys, self.in_keys)}
        try:
            return self.distribution_class(**params, **self.distribution_kwargs)
        except Exception as error:
            if not torch.compiler.is_compiling():
                error.add_note(self._describe_arguments(tensordict))
            raise

    def _describe_arguments(self, tensordict: TensorDictBase) -> str:
        missing = [key for key in self.in_keys if key not in tensordict]
        if missing:
            return (
                f"The distribution received None for the missing keys {missing}. "
                "Add those keys to the container, or correct in_keys."
            )
        return (
            f"The entries {self.in_keys} were passed to the distribution as the keyword arguments "
            f"{self.dist_keys}. For other names, make in_keys a dict from argument name to key."
        )

    def build_dist_from_params(self, tensordict: TensorDictBase) -> Any:
        """Return `get_dist(tensordict)`. The two methods differ only on a sequence."""
        return self.get_dist(tensordict)

    def log_prob(self, tensordict: TensorDictBase, *, dist: Any = None) -> Any:
        """Return the log-probability of the value that is already stored in `tensordict`.

        Args:
            tensordict: A container with the value at `dist_sample_keys`.
            dist: The distribution to use. The default is `get_dist(tensordict)`.

        Returns:
            A tensor, or for a `CompositeDistribution` a container with a tensor for each key. With
            `set_composite_lp_aggregate(True)`, those tensors are stored in `tensordict` instead,
            and their sum is returned.
        """
        if dist is None:
            dist = self.get_dist(tensordict)
        if not isinstance(dist, CompositeDistribution):
            return _interaction.score(dist, self._stored_value(dist, tensordict))
        self._check_aggregates()
        with _by_component(dist):
            scores = dist.log_prob(tensordict)
        if not self._aggregates:
            return self._rename_log_probs(scores)
        tensordict.update(scores)
        return summed([scores], tensordict.ndim)

    @dispatch(auto_batch_size=False)
    @set_skip_existing(None)
    def forward(
        self,
        tensordict: TensorDictBase,
        tensordict_out: TensorDictBase | None = None,
        _requires_sample: bool = True,
    ) -> TensorDictBase:
        """Store a value from the distribution, and return the container that holds it.

        Args:
            tensordict: The container to read the distribution's parameters from.
            tensordict_out: The container to store the results in. The default is `tensordict`.
            _requires_sample: If False, keep the value that is already in `tensordict`. Only its
                log-probability is stored, if `return_log_prob` is True.
        """
        dist = self.get_dist(tensordict)
        out = tensordict if tensordict_out is None else tensordict_out
        if not _requires_sample:
            if self.return_log_prob:
                self._write_log_prob(out, self._score(dist, self._stored_value(dist, tensordict)))
            return out
        return self._write_new_value(dist, tensordict, out, scored=self.return_log_prob)

    def _write_new_value(
        self, dist: Any, tensordict: TensorDictBase, out: TensorDictBase, *, scored: bool
    ) -> TensorDictBase:
        if self._generator is None and self._generator_key is None:
            value, log_prob = self._value_and_log_prob(dist, scored=scored)
        else:
            generator, store_next_seed = self._generator_for(tensordict)
            with drawing_from(generator):
                value, log_prob = self._value_and_log_prob(dist, scored=scored)
            if store_next_seed is not None:
                store_next_seed(generator)
        if self.num_samples is not None:
            out = out.expand(*self.num_samples, *out.batch_size)
        self._write_value(out, value)
        if scored:
            self._write_log_prob(out, log_prob)
        return out

    def _generator_for(self, tensordict: TensorDictBase) -> tuple[Any, Any]:
        """Return the generator for a call, and a function that stores the next seed.

        The function is None unless the generator was made from a seed in the container.
        """
        key = self._generator_key
        if key is None or torch.compiler.is_compiling() or key not in tensordict:
            return self._generator, None
        source = tensordict[key]
        if isinstance(source, torch.Generator):
            return source, None
        is_tensor = isinstance(source, torch.Tensor)
        if is_tensor and source.numel() == 1 and not source.is_floating_point():
            shape = source.shape
        elif not isinstance(source, int):
            raise TypeError(
                f"The generator entry {key!r} holds {source!r}. "
                "Store a single integer seed or a torch.Generator there."
            )

        def store_next_seed(generator: torch.Generator) -> None:
            seed = next_seed(generator)
            if is_tensor:
                tensordict.set(key, seed.to(source.device).reshape(shape))
            else:
                tensordict.set_non_tensor(key, seed.item())

        params = tensordict.select(*self.in_keys, strict=False).values(True, True)
        device = next((param.device for param in params), "cpu")
        return torch.Generator(device).manual_seed(int(source)), store_next_seed

    def _value_and_log_prob(self, dist: Any, *, scored: bool) -> tuple[Any, Any]:
        kind = _interaction.interaction_type() or self.default_interaction_type
        if not scored:
            return self._value_from(dist, kind), None
        if kind is not InteractionType.RANDOM:
            value = self._value_from(dist, kind)
            return value, self._score(dist, value)
        shape = self.num_samples or torch.Size()
        with _by_component(dist):
            return _interaction.draw_and_score(dist, shape, reparameterize=dist.has_rsample)

    def _score(self, dist: Any, value: Any) -> Any:
        with _by_component(dist):
            return _interaction.score(dist, value)

    def _value_from(self, dist: Any, kind: InteractionType | None = None) -> Any:
        kind = kind or self.default_interaction_type
        if kind is InteractionType.RANDOM:
            return _interaction.draw(dist, self.num_samples or torch.Size())
        if kind is InteractionType.DETERMINISTIC:
            value = _interaction.deterministic_value(dist, self.n_empirical_estimate)
        elif kind is InteractionType.MEAN:
            value = _interaction.mean_of(dist, self.n_empirical_estimate)
        elif isinstance(kind, InteractionType):
            value = _interaction.statistic(dist, kind.value)
        else:
            return self._value_from(dist, InteractionType(kind))
        return value if self.num_samples is None else _repeated(value, self.num_samples)

    def _stored_value(self, dist: Any, tensordict: TensorDictBase) -> Any:
        if isinstance(dist, CompositeDistribution):
            return tensordict
        parts = tuple([tensordict[key] for key in self._sample_keys])
        return parts[0] if len(parts) == 1 else parts

    def _write_value(self, out: TensorDictBase, value: Any) -> None:
        if isinstance(value, TensorDictBase):
            out.update(value)
            return
        parts = value if isinstance(value, (tuple, list)) else (value,)
        if len(parts) != len(self._sample_keys):
            raise RuntimeError(
                f"The distribution gave {len(parts)} values, but out_keys is {self._sample_keys}. "
                "Pass one key for each value."
            )
        for key, part in zip(self._sample_keys, parts):
            out.set(key, part)

    def _write_log_prob(self, out: TensorDictBase, log_prob: Any) -> None:
        if not isinstance(log_prob, TensorDictBase):
            out.set(self.log_prob_key, log_prob)
            return
        self._check_aggregates()
        out.update(self._rename_log_probs(log_prob))
        if self._aggregates:
            out.set(self.log_prob_key, summed([log_prob], log_prob.ndim))

    def _log_prob_renames(self) -> dict[Any, Any]:
        """Map each default key `<key>_log_prob` to the key that the user chose, if it differs."""
        if self._aggregates:
            return {}
        usual = [with_suffix(key, "_log_prob") for key in self._sample_keys]
        return {old: new for old, new in zip(usual, self._log_prob_keys) if old != new}

    def _rename_log_probs(self, scores: TensorDictBase) -> TensorDictBase:
        return rename_entries(scores, self._log_prob_renames())


def rename_entries(tensordict: TensorDictBase, renames: dict[Any, Any]) -> TensorDictBase:
    """Move entries in place and all at once, so that two may swap their keys."""
    moved = {new: tensordict.pop(old) for old, new in renames.items() if old in tensordict}
    for key, value in moved.items():
        tensordict.set(key, value)
    return tensordict


def _by_component(dist: Any) -> Any:
    """Return a block in which a composite distribution does not sum its log-probabilities."""
    if isinstance(dist, CompositeDistribution) and composite_lp_aggregate():
        return set_composite_lp_aggregate(False, thread_local=True)
    return contextlib.nullcontext()


def _repeated(value: Any, shape: torch.Size) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple([_repeated(part, shape) for part in value])
    return value.expand(*shape, *value.shape)
