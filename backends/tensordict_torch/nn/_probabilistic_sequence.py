"""A sequence that can return the distribution of its probabilistic steps."""

from typing import Any

import torch

from tensordict import NestedKey, TensorDictBase
from tensordict.routing import dispatch
from tensordict_torch.nn._composite import CompositeDistribution
from tensordict_torch.nn._interaction import InteractionType, interaction_type, set_interaction_type
from tensordict_torch.nn._modules import TensorDictSequential
from tensordict_torch.nn._probabilistic import ProbabilisticTensorDictModule, rename_entries

_NO_DISTRIBUTION = "No step has a distribution. Add a ProbabilisticTensorDictModule as a step."


def _is_probabilistic(step: Any) -> bool:
    return isinstance(step, (ProbabilisticTensorDictModule, ProbabilisticTensorDictSequential))


class ProbabilisticTensorDictSequential(TensorDictSequential):
    """A sequence with probabilistic steps, which also has `get_dist` and `log_prob`.

    If the earlier steps write the values of the last one, it scores them and does not draw.

    Args:
        *modules: The steps. Usually the last is a `ProbabilisticTensorDictModule`.
        partial_tolerant: See `TensorDictSequential`.
        return_composite: Whether the distribution is a `CompositeDistribution` of all the
            probabilistic steps, or that of the last step. The default is True if several steps
            are `ProbabilisticTensorDictModule`s, or if the last is not probabilistic.
        selected_out_keys: See `TensorDictSequential`.
        inplace: See `TensorDictSequential`.
    """

    _composite_choice: bool | None = None

    def __init__(
        self,
        *modules: Any,
        partial_tolerant: bool = False,
        return_composite: bool | None = None,
        selected_out_keys: list[NestedKey] | None = None,
        inplace: Any = None,
    ) -> None:
        # The next class in line may be a subclass's, which takes no more than these options.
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
        """Check new steps, and note what depends on them."""
        if not steps:
            raise ValueError(f"{type(self).__name__} has no steps. Give it at least one module.")
        *earlier, last = steps
        if self._composite_choice is False and not _is_probabilistic(last):
            raise TypeError(
                f"With return_composite=False the last step must be probabilistic, and it is a "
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
        kinds = [_is_probabilistic(step) for _, step in items]
        if not any(kinds if self.return_composite else kinds[-1:]):
            return self._new_sequence(TensorDictSequential, items)
        sequence = super()._with_steps(items)
        sequence._composite_choice = sequence.return_composite = self.return_composite
        return sequence

    def _probabilistic_steps(self) -> list[Any]:
        """Return them, and wrappers around them, with the last one first."""
        return [step for step in self._steps()[::-1] if hasattr(step, "dist_sample_keys")]

    def _last_probabilistic(self) -> ProbabilisticTensorDictModule:
        found = [step for step in self.modules() if isinstance(step, ProbabilisticTensorDictModule)]
        if not found:
            raise RuntimeError(_NO_DISTRIBUTION)
        return found[-1]

    @property
    def log_prob_keys(self) -> list[Any]:
        """The keys of all the log-probabilities, with those of the last step first."""
        return [key for step in self._probabilistic_steps() for key in step.log_prob_keys]

    @property
    def log_prob_key(self) -> Any:
        """The only one of `log_prob_keys`."""
        keys = self.log_prob_keys
        if len(keys) != 1:
            raise AttributeError(f"The log-probabilities are at {keys}. Use log_prob_keys.")
        return keys[0]

    @property
    def dist_params_keys(self) -> list[Any]:
        """The keys of all the distributions' arguments, with those of the last step first."""
        return [key for step in self._probabilistic_steps() for key in step.dist_params_keys]

    @property
    def dist_sample_keys(self) -> list[Any]:
        """The keys of all the values, with those of the last step first."""
        return [key for step in self._probabilistic_steps() for key in step.dist_sample_keys]

    @property
    def num_samples(self) -> tuple[int, ...]:
        """The batch dimensions that the steps add in front."""
        steps = self._probabilistic_steps()
        return torch.Size([size for step in steps for size in step.num_samples or ()])

    @property
    def default_interaction_type(self) -> InteractionType | None:
        """That of the last step that has one, or else `interaction_type()`."""
        for step in self._steps()[::-1]:
            kind: InteractionType | None = getattr(step, "default_interaction_type", None)
            if kind is not None:
                return kind
        return interaction_type()

    @property
    def det_part(self) -> TensorDictSequential:
        """A sequence of all the steps but the last."""
        return TensorDictSequential(self._collected(self._items()[:-1]))

    @dispatch(auto_batch_size=False)
    def forward(
        self,
        tensordict: TensorDictBase,
        tensordict_out: TensorDictBase | None = None,
        _requires_sample: bool | None = None,
        **kwargs: Any,
    ) -> TensorDictBase:
        """Run the steps. `kwargs` go to all but the `ProbabilisticTensorDictModule`s."""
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
            takes_none = kwargs and isinstance(step, ProbabilisticTensorDictModule)
            tensordict = self._run_step(step, tensordict, {} if takes_none else kwargs)
        return tensordict

    def _run_earlier(self, steps: list[Any], tensordict: Any, kwargs: dict[str, Any]) -> Any:
        """Run the steps before the last, with its interaction type unless one is set."""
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
        """Run all the steps but the last. They write into `tensordict_out` if it is given."""
        earlier = self._steps()[:-1]
        if tensordict_out is None:
            return self._run_earlier(earlier, tensordict, kwargs)
        result = self._run_earlier(earlier, tensordict.copy(), kwargs)
        return tensordict_out.update(result.select(*self.keys_of(earlier)[1], strict=False))

    def build_dist_from_params(self, tensordict: TensorDictBase) -> Any:
        """Return the distribution of the last probabilistic module, and run no other step."""
        return self._last_probabilistic().get_dist(tensordict)

    def get_dist(
        self,
        tensordict: TensorDictBase,
        tensordict_out: TensorDictBase | None = None,
        **kwargs: Any,
    ) -> Any:
        """Run the steps that the distribution depends on, and return it.

        They write as in `get_dist_params`. With `return_composite` they run on a shallow copy, and
        each distribution is conditional on the values that the earlier ones gave.
        """
        if self.return_composite:
            return self._composite(tensordict, kwargs, keep_values=False)
        params = self.get_dist_params(tensordict, tensordict_out, **kwargs)
        if tensordict_out is not None:  # Some arguments may come straight from the input.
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
            dists: The distributions by the keys of their values.
            given: A container whose values are used in place of new ones, or None.
            kwargs: For the steps that are not probabilistic.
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
        """Return the log-probability of the values in `tensordict`, under `dist` if it is given.

        With `return_composite`, each value is scored given the stored values before it. The result
        is then a container, or under `set_composite_lp_aggregate` the sum. With `tensordict_out`,
        the input gets no new entries.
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
