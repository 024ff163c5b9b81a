"""A sequence that can return the distribution of its probabilistic steps."""

from typing import Any

import torch

from tensordict import NestedKey, TensorDictBase
from tensordict.routing import dispatch
from tensordict_torch.nn._composite import CompositeDistribution
from tensordict_torch.nn._interaction import InteractionType, interaction_type, set_interaction_type
from tensordict_torch.nn._modules import TensorDictSequential
from tensordict_torch.nn._probabilistic import ProbabilisticTensorDictModule, rename_entries

_NO_DISTRIBUTION = (
    "No step has a distribution. Add a ProbabilisticTensorDictModule to the sequence."
)


def _is_probabilistic(step: Any) -> bool:
    return isinstance(step, (ProbabilisticTensorDictModule, ProbabilisticTensorDictSequential))


class ProbabilisticTensorDictSequential(TensorDictSequential):
    """A `TensorDictSequential` with probabilistic steps, which adds `get_dist` and `log_prob`.

    Typically, a network computes the parameters of a distribution, and the last step samples from
    it. If earlier steps already write all of the last step's `dist_sample_keys`, the last step
    keeps those values, and only computes their log-probability.

    Args:
        *modules: The steps. Usually the last is a `ProbabilisticTensorDictModule`.
        partial_tolerant: See `TensorDictSequential`.
        return_composite: If True, `get_dist` returns a `CompositeDistribution` of all the
            probabilistic steps. If False, it returns the distribution of the last step. The
            default is True if several steps are `ProbabilisticTensorDictModule`s, or if the last
            step is not probabilistic.
        selected_out_keys: See `TensorDictSequential`.
        inplace: See `TensorDictSequential`.

    Example:
        >>> import torch
        >>> from tensordict.nn import TensorDictModule
        >>> policy = ProbabilisticTensorDictSequential(
        ...     TensorDictModule(torch.nn.Linear(3, 4), in_keys=["obs"], out_keys=["logits"]),
        ...     ProbabilisticTensorDictModule(
        ...         in_keys=["logits"],
        ...         out_keys=["action"],
        ...         distribution_class=torch.distributions.Categorical,
        ...     ),
        ... )
        >>> steps = policy(TensorDict(obs=torch.ones(5, 3), batch_size=[5]))
        >>> policy.log_prob(steps).shape
        torch.Size([5])
    """

    _composite_choice: bool | None = None

    def __init__(
        self,
        *modules: Any,
        partial_tolerant: bool = False,
        return_composite: bool | None = None,
        selected_out_keys: list[NestedKey] | str | None = None,
        inplace: Any = None,
    ) -> None:
        # With multiple inheritance, the next `__init__` may accept only these options.
        super().__init__(*modules, partial_tolerant=partial_tolerant, inplace=inplace)
        self._composite_choice = return_composite
        self._review_steps(self._steps())
        if isinstance(selected_out_keys, str):
            selected_out_keys = [selected_out_keys]
        if selected_out_keys is not None:
            self.select_out_keys(*selected_out_keys)

    def _hold(self, steps: list[Any] | dict[str, Any]) -> Any:
        self._review_steps(list(steps.values()) if isinstance(steps, dict) else steps)
        return super()._hold(steps)

    def _review_steps(self, steps: list[Any]) -> None:
        """Check new steps, and update `return_composite` and `_requires_sample` for them."""
        if not steps:
            raise ValueError(f"{type(self).__name__} has no steps. Pass at least one module.")
        *earlier, last = steps
        if self._composite_choice is False and not _is_probabilistic(last):
            raise TypeError(
                f"With return_composite=False the last step must be probabilistic, but it is a "
                f"{type(last).__name__}. End with a ProbabilisticTensorDictModule."
            )
        if self._composite_choice is None:
            count = sum(isinstance(step, ProbabilisticTensorDictModule) for step in steps)
            self.return_composite = count > 1 or not _is_probabilistic(last)
        else:
            self.return_composite = self._composite_choice
        _, written = self.keys_of(earlier)
        self._requires_sample = not _is_probabilistic(last) or not all(
            key in written for key in last.dist_sample_keys
        )

    def _with_steps(self, items: list[tuple[Any, Any]]) -> Any:
        candidates = items if self.return_composite else items[-1:]
        if not any(_is_probabilistic(step) for _, step in candidates):
            return self._new_sequence(TensorDictSequential, items)
        sequence = super()._with_steps(items)
        sequence._composite_choice = sequence.return_composite = self.return_composite
        return sequence

    def _probabilistic_steps(self) -> list[Any]:
        """Return the probabilistic steps, including wrapped ones, in reverse order."""
        return [step for step in self._steps()[::-1] if hasattr(step, "dist_sample_keys")]

    def _last_probabilistic(self) -> ProbabilisticTensorDictModule:
        found = [step for step in self.modules() if isinstance(step, ProbabilisticTensorDictModule)]
        if not found:
            raise RuntimeError(_NO_DISTRIBUTION)
        return found[-1]

    @property
    def log_prob_keys(self) -> list[Any]:
        """The log-probability keys of all the steps, starting with the last step."""
        return [key for step in self._probabilistic_steps() for key in step.log_prob_keys]

    @property
    def log_prob_key(self) -> Any:
        """The key of the log-probability. Reading it raises an error if there are several."""
        keys = self.log_prob_keys
        if len(keys) != 1:
            raise AttributeError(
                f"log_prob_key needs exactly one key, but the sequence has {keys}. "
                "Use log_prob_keys."
            )
        return keys[0]

    @property
    def dist_params_keys(self) -> list[Any]:
        """The keys of the parameters of all the distributions, starting with the last step."""
        return [key for step in self._probabilistic_steps() for key in step.dist_params_keys]

    @property
    def dist_sample_keys(self) -> list[Any]:
        """The keys of the values from all the distributions, starting with the last step."""
        return [key for step in self._probabilistic_steps() for key in step.dist_sample_keys]

    @property
    def num_samples(self) -> tuple[int, ...]:
        """The dimensions that the `num_samples` of the steps add in front of the batch size."""
        steps = self._probabilistic_steps()
        return torch.Size([size for step in steps for size in step.num_samples or ()])

    @property
    def default_interaction_type(self) -> InteractionType | None:
        """The default type of the last step that has one, or else `interaction_type()`."""
        for step in self._steps()[::-1]:
            kind: InteractionType | None = getattr(step, "default_interaction_type", None)
            if kind is not None:
                return kind
        return interaction_type()

    @property
    def det_part(self) -> TensorDictSequential:
        """The deterministic part: a `TensorDictSequential` of all the steps except the last."""
        return TensorDictSequential(self._collected(self._items()[:-1]))

    @dispatch(auto_batch_size=False)
    def forward(
        self,
        tensordict: TensorDictBase,
        tensordict_out: TensorDictBase | None = None,
        _requires_sample: bool | None = None,
        **kwargs: Any,
    ) -> TensorDictBase:
        """Run the steps, and return the container that holds their results.

        Args:
            tensordict: The container to read `in_keys` from.
            tensordict_out: A container to store the results in. The input then gets no new keys.
            _requires_sample: If False, the last step keeps the value that is in the container.
            **kwargs: Keyword arguments for every step except a `ProbabilisticTensorDictModule`.
        """
        if _requires_sample is not None:
            kwargs["_requires_sample"] = _requires_sample
        return self._run_and_store(tensordict, tensordict_out, kwargs)

    def _run_steps(self, tensordict: TensorDictBase, kwargs: dict[str, Any]) -> TensorDictBase:
        requires_sample = kwargs.pop("_requires_sample", True) and self._requires_sample
        *earlier, last = self._steps()
        if self.return_composite:
            tensordict = self._run_each(earlier, tensordict, kwargs)
        else:
            tensordict = self._run_earlier(earlier, tensordict, kwargs)
        if isinstance(last, ProbabilisticTensorDictModule):
            kwargs = {}
        if not requires_sample and _is_probabilistic(last):
            kwargs = {**kwargs, "_requires_sample": False}
        return self._run_step(last, tensordict, kwargs)  # type: ignore[no-any-return]

    def _run_each(self, steps: list[Any], tensordict: Any, kwargs: dict[str, Any]) -> Any:
        for step in steps:
            drops_kwargs = kwargs and isinstance(step, ProbabilisticTensorDictModule)
            tensordict = self._run_step(step, tensordict, {} if drops_kwargs else kwargs)
        return tensordict

    def _run_earlier(self, steps: list[Any], tensordict: Any, kwargs: dict[str, Any]) -> Any:
        """Run the earlier steps. Unless an interaction type is set, use the last step's default."""
        if interaction_type() is not None:
            return self._run_each(steps, tensordict, kwargs)
        with set_interaction_type(self.default_interaction_type, thread_local=True):
            return self._run_each(steps, tensordict, kwargs)

    def get_dist_params(
        self,
        tensordict: TensorDictBase,
        tensordict_out: TensorDictBase | None = None,
        **kwargs: Any,
    ) -> Any:
        """Run all the steps except the last, and return the container that holds their results.

        The results are stored in `tensordict_out` if you pass one, and otherwise in `tensordict`.
        """
        earlier = self._steps()[:-1]
        if tensordict_out is None:
            return self._run_earlier(earlier, tensordict, kwargs)
        result = self._run_earlier(earlier, tensordict.copy(), kwargs)
        return tensordict_out.update(result.select(*self.keys_of(earlier)[1], strict=False))

    def build_dist_from_params(self, tensordict: TensorDictBase) -> Any:
        """Build the last probabilistic module's distribution, without running any other step.

        `tensordict` must already hold the parameters of the distribution.
        """
        return self._last_probabilistic().get_dist(tensordict)

    def get_dist(
        self,
        tensordict: TensorDictBase,
        tensordict_out: TensorDictBase | None = None,
        **kwargs: Any,
    ) -> Any:
        """Run the steps that compute the distribution's parameters, and return the distribution.

        The steps store their results in `tensordict_out` if you pass one, and otherwise in
        `tensordict`.

        With `return_composite`, the steps run on a shallow copy, so neither container gets new
        entries. Each distribution is conditioned on new values from the earlier distributions.
        """
        if self.return_composite:
            return self._composite(tensordict, kwargs, keep_values=False)
        params = self.get_dist_params(tensordict, tensordict_out, **kwargs)
        if tensordict_out is not None:  # Some parameters may be entries of the input.
            params = tensordict.copy().update(params)
        return self._steps()[-1].get_dist(params)

    def _composite(
        self, tensordict: TensorDictBase, kwargs: dict[str, Any], *, keep_values: bool
    ) -> CompositeDistribution:
        dists: dict[Any, Any] = {}
        given = tensordict if keep_values else None
        result = self._collect(tensordict.copy(), dists, given, kwargs, is_final=True)
        if not dists:
            raise RuntimeError(_NO_DISTRIBUTION)
        return CompositeDistribution.from_distributions(result, dists)

    def _collect(
        self, current: Any, dists: dict[Any, Any], given: Any, kwargs: Any, *, is_final: bool
    ) -> Any:
        """Run the steps on `current`, and add their distributions to `dists`.

        Args:
            current: The container to run on.
            dists: The distributions found so far, under the keys of their values.
            given: A container whose stored values replace the newly sampled ones, or None.
            kwargs: Keyword arguments for the steps that are not probabilistic.
            is_final: Whether nothing runs afterwards, so that the last step needs no value.
        """
        steps = self._steps()
        if not self.return_composite:
            current, steps = self._run_earlier(steps[:-1], current, kwargs), steps[-1:]
        for place, step in enumerate(steps):
            is_last = is_final and place == len(steps) - 1
            if isinstance(step, ProbabilisticTensorDictSequential):
                current = step._collect(current, dists, given, kwargs, is_final=is_last)
            elif isinstance(step, ProbabilisticTensorDictModule):
                dist = step.get_dist(current)
                is_composite = isinstance(dist, CompositeDistribution)
                parts = dist.dists if is_composite else {step.dist_sample_keys[0]: dist}
                dists.update(parts)
                is_given = given is not None and all(key in given for key in parts)
                # A value is drawn even if one is given, so that a seeded program goes on with the
                # same random numbers as under PyTorch's tensordict.
                if not is_last and not (is_given and step.num_samples is not None):
                    current = step._write_new_value(dist, current, current, scored=False)
                if is_given:
                    current.update({key: given.get(key) for key in parts})
            else:
                current = self._run_step(step, current, kwargs)
        return current

    def log_prob(
        self,
        tensordict: TensorDictBase,
        tensordict_out: TensorDictBase | None = None,
        *,
        dist: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Return the log-probability of the values that are already stored in `tensordict`.

        Args:
            tensordict: A container with the inputs of the sequence and the values. Without
                `return_composite`, the steps that run store their results in it.
            tensordict_out: If you pass a container, the steps run on a shallow copy, so that
                `tensordict` gets no new entries. Nothing is stored in `tensordict_out` itself.
            dist: The distribution to use. By default, the steps are run to build it.
            **kwargs: Keyword arguments for the steps.

        Returns:
            What the last step's `log_prob` returns. With `return_composite`, a container with the
            log-probability of each value, conditioned on the stored values of the earlier steps.
            With `set_composite_lp_aggregate(True)`, the sum replaces that container.
        """
        if tensordict_out is not None:
            tensordict = tensordict.copy()
        if not self.return_composite:
            if dist is None:
                dist, kwargs = self.get_dist(tensordict, **kwargs), {}
            return self._steps()[-1].log_prob(tensordict, dist=dist, **kwargs)
        if dist is None:
            dist, kwargs = self._composite(tensordict, kwargs, keep_values=True), {}
        scores = dist.log_prob(tensordict, **kwargs)
        if isinstance(scores, TensorDictBase):
            return rename_entries(scores, self._log_prob_renames())
        return scores

    def _log_prob_renames(self) -> dict[Any, Any]:
        steps = self._probabilistic_steps()
        return {old: new for step in steps for old, new in step._log_prob_renames().items()}

    def _value_from(self, dist: Any, kind: InteractionType | None = None) -> Any:
        return self._last_probabilistic()._value_from(dist, kind)
