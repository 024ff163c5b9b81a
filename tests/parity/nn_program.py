"""Seeded cases for `tensordict.nn`, which run on whichever library is importable.

`python nn_program.py FILE` pickles each case's result, or the name of its exception, into FILE.
"""

import functools
import itertools
import pickle
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import distributions as d
from torch import nn

import tensordict.nn as tdnn
from tensordict import TensorDict, is_tensor_collection, lazy_stack
from tensordict.nn import (
    CompositeDistribution,
    TensorDictModule,
    TensorDictSequential,
    set_composite_lp_aggregate,
    set_interaction_type,
)
from tensordict.nn import ProbabilisticTensorDictModule as Draw
from tensordict.nn import ProbabilisticTensorDictSequential as Chain
from tensordict.nn.distributions import Delta
from tensordict.nn.distributions.truncated_normal import TruncatedStandardNormal

CASES = {}
KINDS = ["random", "deterministic", "mode", "mean"]


def cases(**choices):
    """Register a function once for each combination of its arguments."""

    def register(function):
        for values in itertools.product(*choices.values()):
            name = "-".join([function.__name__, *map(str, values)])
            CASES[name] = functools.partial(function, **dict(zip(choices, values)))

    return register


def batch():
    loc, scale = torch.randn(4, 3), torch.rand(4, 3) + 0.5
    return TensorDict(loc=loc.requires_grad_(), scale=scale, batch_size=[4])


class Squashed(d.TransformedDistribution):
    """It scores its own draws, with an offset that shows when it has done so."""

    def __init__(self, loc, scale):
        super().__init__(d.Normal(loc, scale), [d.TanhTransform()])

    def rsample_and_log_prob(self, sample_shape):
        value = self.rsample(sample_shape)
        return value, self.log_prob(value) + 100


FAMILIES = {
    "normal": d.Normal,
    "log_normal": d.LogNormal,
    "logistic_normal": d.LogisticNormal,
    "squashed": Squashed,
    "independent": lambda loc, scale: d.Independent(d.Normal(loc, scale), 1),
    "beta": lambda loc, scale: d.Beta(loc.exp() + 1, scale + 1),
    "poisson": lambda loc, scale: d.Poisson(scale, validate_args=False),
    "categorical": lambda loc, scale: d.Categorical(logits=loc),
    "bernoulli": lambda loc, scale: d.Independent(d.Bernoulli(logits=loc), 1),
    "torch_one_hot": lambda loc, scale: d.OneHotCategorical(logits=loc, validate_args=False),
    "one_hot": lambda loc, scale: tdnn.OneHotCategorical(loc),
    "truncated": lambda loc, scale: tdnn.TruncatedNormal(loc, scale, -1.0, 2.0),
    "delta": lambda loc, scale: Delta(loc),
}


def normal(out_key="action", loc="loc", **options):
    keys = {"loc": loc, "scale": "scale"}
    return Draw(keys, [out_key], distribution_class=d.Normal, **options)


@cases(family=FAMILIES, kind=KINDS, num_samples=[None, 2])
def module(family, kind, num_samples):
    step = Draw(
        ["loc", "scale"],
        [("agent", "action")],
        distribution_class=FAMILIES[family],
        default_interaction_type=kind,
        return_log_prob=(family, kind) not in [("categorical", "mean"), ("bernoulli", "mean")],
        num_samples=num_samples,
        n_empirical_estimate=20,
    )
    if (family, kind) == ("one_hot", "mean"):
        step.return_log_prob = False
    out = step(batch())
    return step.in_keys, step.out_keys, out, step.return_log_prob and step.log_prob(out)


@cases(family=["RelaxedBernoulli", "RelaxedOneHotCategorical"])
def relaxed(family):
    make = functools.partial(getattr(d, family), torch.tensor(0.5))
    return Draw({"logits": "loc"}, "action", distribution_class=make)(batch())


@cases(source=["object", "seed", "entry", "tensor_entry", "no_entry"], scored=[False, True])
def generator(source, scored):
    data = TensorDict(batch().to_dict())
    given = {"object": torch.Generator().manual_seed(5), "seed": 5}.get(source, ("rng", "state"))
    if source == "entry":
        data["rng", "state"] = torch.Generator().manual_seed(5)
    if source == "tensor_entry":
        data["rng", "state"] = torch.tensor(5)
    step = normal(generator=given, default_interaction_type="random", return_log_prob=scored)
    return [step(data).exclude("rng") for _ in range(3)]


PARTS = {"move": d.Normal, ("arm", "grip"): d.Categorical}


def composite_batch():
    move = {"loc": torch.randn(4, 2).requires_grad_(), "scale": torch.rand(4, 2) + 0.5}
    return TensorDict(
        params={"move": move, "arm": {"grip": {"logits": torch.randn(4, 5)}}}, batch_size=[4]
    )


def composite(**options):
    kwargs = {"distribution_map": PARTS}
    return Draw(
        "params", distribution_class=CompositeDistribution, distribution_kwargs=kwargs, **options
    )


@cases(aggregate=[False, True], shape=[(), (2,)], include_sum=[None, False, True])
def composite_distribution(aggregate, shape, include_sum):
    names = {"move": ("body", "speed")}
    with set_composite_lp_aggregate(aggregate):
        dist = CompositeDistribution(composite_batch()["params"], PARTS, name_map=names)
        sample = dist.sample(shape)
        return [
            list(dist),
            sample.copy(),
            dist.log_prob(sample.copy()),
            dist.log_prob_composite(sample.copy(), include_sum=include_sum),
            dist.entropy(),
            dist.entropy_composite(include_sum=include_sum),
            dist.sample_and_log_prob(shape),
            dist.mode,
            dist.deterministic_sample,
        ]


@cases(aggregate=[False, True])
def continuous_composite(aggregate):
    params = TensorDict(a=batch(), b=batch().exclude("scale"), batch_size=[4])
    extra = {"b": {"scale": 0.5}}
    with set_composite_lp_aggregate(aggregate):
        dist = CompositeDistribution(params, {"a": d.Normal, "b": Squashed}, extra_kwargs=extra)
        sample = dist.rsample()
        both = [dist.icdf(dist.cdf(sample.copy())), dist.icdf(sample.copy())]
        return both, dist.entropy(7), dist.rsample_and_log_prob((2,))


@cases(aggregate=[False, True], kind=KINDS[:3], renamed=[False, True], num_samples=[None, 2])
def composite_module(aggregate, kind, renamed, num_samples):
    options = {"return_log_prob": True, "num_samples": num_samples}
    if renamed:
        options |= {"log_prob_key": "lp"} if aggregate else {"log_prob_keys": ["a", ("b", "c")]}
    with set_composite_lp_aggregate(aggregate), set_interaction_type(kind):
        step = composite(**options)
        out = step(composite_batch())
        stored = out.select("params", *step.dist_sample_keys)
        return step.out_keys, step.log_prob_keys, out, step.log_prob(stored), stored


def network(source="loc", target="loc"):
    return TensorDictModule(nn.Linear(3, 3), [source], [target])


def scored(*args, **options):
    return normal(*args, return_log_prob=True, **options)


CHAINS = {
    "policy": lambda: Chain(network(target="mean"), scored(loc="mean")),
    "named": lambda: Chain({"net": network(target="mean"), "draw": scored(loc="mean")}),
    "only": lambda: Chain(scored()),
    "given": lambda: Chain(network(target="action"), scored()),
    "two": lambda: Chain(scored("z"), network("z", "mean"), scored(loc="mean")),
    "two_last": lambda: Chain(
        scored("z"), scored(loc="z", default_interaction_type="random"), return_composite=False
    ),
    "forced": lambda: Chain(network(target="mean"), scored(loc="mean"), return_composite=True),
    "tail": lambda: Chain(scored(default_interaction_type="random"), network("action", "y")),
    "renamed": lambda: Chain(scored("z", log_prob_key="lp"), scored(loc="z")),
    "nested": lambda: Chain(Chain(scored("z")), Chain(scored(loc="z"))),
    "selected": lambda: Chain(network(target="m"), scored(loc="m"), selected_out_keys=["action"]),
    "empty": lambda: Chain(network(target="m"), scored(loc="m"), inplace="empty"),
}


@cases(name=CHAINS, kind=[None, "random"], aggregate=[False, True])
def chain(name, kind, aggregate):
    with set_composite_lp_aggregate(aggregate), set_interaction_type(kind):
        steps, data = CHAINS[name](), batch()
        keys = [steps.in_keys, steps.out_keys, steps.log_prob_keys, steps.dist_sample_keys]
        out = steps(data.copy())
        for_dist = data.copy()
        dist = steps.get_dist(for_dist)
        for_score = data.copy().update(out.select(*steps.dist_sample_keys))
        score = steps.log_prob(for_score)
        return keys, steps.return_composite, out, for_dist, dist.sample(), score, for_score


@cases(aggregate=[False, True], kind=KINDS[:2])
def chain_with_a_composite(aggregate, kind):
    with set_composite_lp_aggregate(aggregate), set_interaction_type(kind):
        spread = TensorDictModule(lambda move: move.abs() + 1, "move", "scale")
        steps = Chain(composite(return_log_prob=True), spread, scored(loc="move"))
        out = steps(composite_batch())
        return out, steps.log_prob_keys


@cases()
def calls_with_tensors():
    data = batch()
    with set_interaction_type("random"):
        return scored()(data["loc"], scale=data["scale"]), CHAINS["policy"]()(**data)


# Further out the peer is wrong, and test_torch_probabilistic.py compares with integrals instead.
@cases(bounds=[(-1.0, 2.0), (0.5, 0.6), (-30.0, 30.0), (2.0, 3.5)], standard=[False, True])
def truncated_normal(bounds, standard):
    loc, scale = torch.randn(5, dtype=torch.double) / 2, torch.rand(5, dtype=torch.double) + 1
    low, high = torch.tensor(bounds, dtype=torch.double)
    loc.requires_grad_()
    if standard:
        dist = TruncatedStandardNormal(low + loc, high + loc)
    else:
        dist = tdnn.TruncatedNormal(loc, scale, low, high)
    value = dist.rsample((2,))
    (slope,) = torch.autograd.grad((value + dist.log_prob(value)).sum(), loc)
    return (
        value,
        dist.log_prob(value),
        dist.cdf(value),
        dist.mean,
        dist.variance,
        dist.entropy(),
        slope,
    )


@cases(given=["logits", "probs"])
def one_hot(given):
    weights = torch.rand(4, 3).requires_grad_()
    dist = tdnn.OneHotCategorical(**{given: weights})
    relaxed = dist.rsample((2,))
    (slope,) = torch.autograd.grad((relaxed * torch.arange(3)).sum(), weights)
    drawn = tdnn.rand_one_hot(dist.probs, do_softmax=given == "logits")
    return dist.sample((2,)), relaxed, slope, dist.mode, dist.entropy(), drawn


@cases(
    name=["softplus", "exp", "relu", "expln", "none", "biased_softplus", "biased_softplus_2_0.1"]
)
def scales(name):
    x = torch.randn(4, 6) * 3
    learned = tdnn.AddStateIndependentNormalScale(6, scale_mapping=name, init_value=0.3)
    return tdnn.NormalParamExtractor(name, 0.1)(x, 7), learned(x), learned.state_dict()


@cases(expand=[False, True])
def ensemble(expand):
    models = tdnn.EnsembleModule(network(target="y"), 4, expand_input=expand)
    first = models(batch())
    models.reset_parameters_recursive(models.params_td)
    return first, models(batch()), models.state_dict()["params_td.module.weight"]


@cases(shape=[(6,), (2, 3)], loop=[False, True], keyed=[False, True])
def vmap_over_parameters(shape, loop, keyed):
    models = [network(target="y") if keyed else nn.Linear(3, 2) for _ in range(6)]
    params = TensorDict.from_modules(*models).reshape(shape)
    call = functools.partial(tdnn.functional_vmap, models[0], params=params, loop=loop)
    if keyed:
        return call(args=(batch(),))
    rows = torch.randn(5, *shape, 3)
    return call(args=(torch.randn(4, 3),)), call(kwargs={"input": rows}, in_dims={"input": 1})


@cases(mode=[False, True, ["y"], ["action"]])
def skip_existing(mode):
    data = batch().update({"y": torch.zeros(4, 3), "action": torch.zeros(4, 3)})
    steps = [network(target="y"), network(), normal(), TensorDictSequential(network(target="y"))]
    with tdnn.set_skip_existing(mode):
        return [step(data.copy()) for step in [*steps, Chain(network(target="y"), normal())]]


@cases()
def partial_tolerant_on_a_lazy_stack():
    members = [batch(), batch().rename_key_("loc", "other")]
    steps = [network(target="y"), network("other", "z")]
    return TensorDictSequential(*steps, partial_tolerant=True)(lazy_stack(members)).unbind(0)


def plain(value):
    """Return a result as data that loads without torch."""
    if is_tensor_collection(value):
        return {"batch_size": tuple(value.batch_size), **plain(dict(value.items()))}
    if isinstance(value, torch.Tensor):
        return {"values": value.detach().numpy().copy(), "requires_grad": value.requires_grad}
    if isinstance(value, Mapping):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(inner) for inner in value]
    return value


def run(case):
    torch.manual_seed(0)
    try:
        # The last draw shows that both libraries have used up the same random numbers.
        return plain([case(), torch.rand(1)])
    except NotImplementedError:  # The distribution has no such statistic.
        return "NotImplementedError"
    except Exception as error:
        return repr(error)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    Path(sys.argv[1]).write_bytes(pickle.dumps({name: run(case) for name, case in CASES.items()}))
