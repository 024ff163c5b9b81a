"""Probabilistic modules and distributions, checked against torch's own distributions."""

import math
import pickle

import pytest

from tensordict import TensorDict

torch = pytest.importorskip("torch")
nn, d, close = torch.nn, torch.distributions, torch.testing.assert_close

import tensordict.nn as tdnn  # noqa: E402
from tensordict.nn import (  # noqa: E402
    CompositeDistribution,
    TensorDictModule,
    set_composite_lp_aggregate,
    set_interaction_type,
)
from tensordict.nn import ProbabilisticTensorDictModule as Draw  # noqa: E402
from tensordict.nn import ProbabilisticTensorDictSequential as Chain  # noqa: E402
from tensordict.nn.distributions import Delta  # noqa: E402


def batch():
    loc = torch.arange(6.0).reshape(3, 2)
    params = {"move": {"loc": loc, "scale": loc + 1}, "arm": {"grip": {"logits": loc}}}
    return TensorDict(loc=loc, scale=loc + 1, params=params, batch_size=[3])


def normal(out_key="action", loc="loc", **options):
    options = {"distribution_class": d.Normal, "return_log_prob": True} | options
    return Draw({"loc": loc, "scale": "scale"}, [out_key], **options)


PARTS = {"move": d.Normal, ("arm", "grip"): d.Categorical}


def composite(**options):
    options |= {"distribution_kwargs": {"distribution_map": PARTS}, "return_log_prob": True}
    return Draw("params", distribution_class=CompositeDistribution, **options)


def policy(**options):
    return Chain(TensorDictModule(nn.Linear(2, 2), "loc", "mean"), normal(loc="mean"), **options)


def test_a_draw_is_torchs_own_and_has_a_gradient():
    data = batch()
    data["loc"] = data["loc"].clone().requires_grad_()
    dist = d.Normal(data["loc"], data["scale"])
    torch.manual_seed(0)
    expected = dist.rsample()
    torch.manual_seed(0)
    with set_interaction_type("RANDOM"):
        normal(("agent", "action"))(data)
    close(data["agent", "action"], expected)
    close(data["agent", "action_log_prob"], dist.log_prob(expected))
    assert data["agent", "action"].requires_grad
    assert tdnn.interaction_type() is None


@pytest.mark.parametrize(
    ("make", "kind", "expected"),
    [
        (lambda x: d.LogNormal(x * 0, 1), "deterministic", [math.exp(0.5)] * 2),
        (lambda x: d.LogNormal(x * 0, 1), "mode", [math.exp(-1)] * 2),
        (lambda x: d.Independent(d.Bernoulli(logits=x - 0.5), 1), "deterministic", [0, 1]),
        (lambda x: d.Bernoulli(logits=x * 0), "mean", [0.5, 0.5]),
        (lambda x: d.RelaxedBernoulli(1.0, logits=x - 0.5), "deterministic", [0, 1]),
        (lambda x: d.RelaxedOneHotCategorical(1.0, logits=x), "deterministic", [0, 1]),
        (lambda x: d.LogisticNormal(x[:, :1], 1), "deterministic", [0.5, 0.5]),
        (lambda x: d.TransformedDistribution(d.Normal(x, 1e-5), []), "mean", [0, 1]),
        (tdnn.OneHotCategorical, "deterministic", [0, 1]),
        (Delta, "random", [0, 1]),
    ],
)
def test_each_interaction_type_reads_its_statistic(make, kind, expected):
    step = Draw("loc", "a", distribution_class=lambda loc: make(loc), default_interaction_type=kind)
    assert step(batch())["a"][0].tolist() == pytest.approx(expected, abs=1e-4)


def test_an_unknown_distribution_warns_which_statistic_it_gives():
    class Mine(d.Normal):
        pass

    with pytest.warns(UserWarning, match="Mine has no deterministic_sample, so its mean"):
        close(normal(distribution_class=Mine)(batch())["action"], batch()["loc"])


def test_a_distribution_may_score_its_own_draw():
    class Exact(d.Normal):
        def rsample_and_log_prob(self, shape):
            return self.loc, torch.full_like(self.loc, 7.0)

    step = normal(distribution_class=Exact, default_interaction_type="random")
    assert (step(batch())["action_log_prob"] == 7).all()


@pytest.mark.parametrize(("kind", "alike"), [("random", False), ("mean", True)])
def test_num_samples_adds_batch_dimensions(kind, alike):
    data = batch()
    out = normal(num_samples=5, default_interaction_type=kind)(data)
    assert (out.batch_size, out["action_log_prob"].shape) == ((5, 3), (5, 3, 2))
    assert (torch.equal(out["action"][0], out["action"][1]), "action" in data) == (alike, False)


@pytest.mark.parametrize("seed", [None, 3, torch.tensor(3), "generator"])
@set_interaction_type("random")
def test_a_generator_has_its_own_stream(seed):
    data, state = TensorDict(batch().to_dict()), torch.get_rng_state()
    if seed is not None:
        held = torch.Generator().manual_seed(3) if isinstance(seed, str) else seed
        data.set_non_tensor("rng", held) if isinstance(held, int) else data.set("rng", held)
    step = normal(generator=3 if seed is None else "rng")
    first, second = step(data)["action"], step(data)["action"]
    noise = torch.randn(3, 2, generator=torch.Generator().manual_seed(3))
    close(first, data["loc"] + data["scale"] * noise)
    assert not torch.equal(first, second)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("build", "error", "text"),
    [
        (lambda: normal(log_prob_key=("action", "lp")), ValueError, "would overwrite"),
        (lambda: composite(log_prob_key="lp"), RuntimeError, "one key for each"),
        (lambda: normal(log_prob_key="a", log_prob_keys=["b"]), RuntimeError, "only log_prob_key"),
        (lambda: normal(generator=0.5), TypeError, "generator is 0.5"),
        (lambda: normal(generator="loc")(batch()), TypeError, "'loc' holds"),
        (lambda: normal(default_interaction_type="best"), ValueError, "'best' is not"),
        (lambda: normal(default_interaction_type="median")(batch()), NotImplementedError, "median"),
        (lambda: normal(loc="absent")(batch()), ValueError, r"missing keys \['absent'\]"),
        (lambda: Draw("loc", "a")(batch()), TypeError, "dict from argument name to key"),
        (lambda: Draw({"param": "loc"}, ["a", "b"])(batch()), RuntimeError, "gave 1 values"),
        (lambda: normal().select_out_keys("action"), RuntimeError, "in a sequence"),
        (lambda: composite().log_prob_key, RuntimeError, "Use log_prob_keys"),
        (lambda: Chain(composite()).log_prob_key, AttributeError, "Use log_prob_keys"),
        (lambda: Chain(), ValueError, "no steps"),
        (lambda: Chain(lambda td: td, return_composite=False), TypeError, "must be probabilistic"),
        (lambda: Chain(lambda td: td).get_dist(batch()), RuntimeError, "No step has"),
        (lambda: tdnn.mappings("cube"), NotImplementedError, "add_custom_mapping"),
        (lambda: tdnn.mappings("biased_softplus_1_2_3"), ValueError, "Cannot read"),
        (
            lambda: tdnn.AddStateIndependentNormalScale(3)(torch.ones(2)),
            RuntimeError,
            "scale_shape",
        ),
        (lambda: tdnn.TruncatedNormal(0.0, 1.0, 2.0, 1.0), ValueError, "interval is empty"),
    ],
)
def test_mistakes_are_named(build, error, text):
    with pytest.raises(error, match=text):
        build()


def test_a_module_is_called_under_the_setting_that_it_was_built_under():
    step = normal()
    with set_composite_lp_aggregate(True), pytest.raises(RuntimeError, match="one setting"):
        step(batch())


def test_a_composite_scores_each_key_or_sums_them():
    with set_interaction_type("random"):
        out = composite(log_prob_keys=[("arm", "grip_log_prob"), "move_log_prob"])(batch())
    move = d.Normal(out["loc"], out["scale"]).log_prob(out["move"])
    grip = d.Categorical(logits=out["loc"]).log_prob(out["arm", "grip"])
    close((out["arm", "grip_log_prob"], out["move_log_prob"]), (move, grip))  # They are swapped.
    close(composite().log_prob(out)["move_log_prob"], move)
    with set_composite_lp_aggregate(True):
        step = composite()
        close(step.log_prob(out), move.sum(-1) + grip)
        close(step(out, _requires_sample=False)["sample_log_prob"], move.sum(-1) + grip)
        assert step.out_keys == ["move", ("arm", "grip"), "sample_log_prob"]


def test_a_composite_distribution_is_a_mapping_with_statistics():
    dist = CompositeDistribution(batch()["params"], PARTS, name_map={"move": ("body", "v")})
    assert (list(dist), dist.sample((4,)).batch_size) == ([("body", "v"), ("arm", "grip")], (4, 3))
    total = dist["body", "v"].entropy().sum(-1) + dist["arm", "grip"].entropy()
    close(dist.entropy(include_sum=True)["entropy"], total)
    assert dist.deterministic_sample["arm", "grip"].tolist() == [1, 1, 1]
    moves = CompositeDistribution.from_distributions(batch(), {"v": dist["body", "v"]})
    sample = moves.icdf(moves.cdf(moves.mean + 0.5))
    close(sample["v_icdf"], sample["v"])
    with pytest.raises(ValueError, match="share a key"):
        CompositeDistribution(batch()["params"], PARTS, name_map={"move": ("arm", "grip")})


def test_a_sequence_gives_the_distribution_of_its_last_step():
    steps, data, params = policy(), batch(), TensorDict()
    close(steps.get_dist(data, params).loc, steps[0].module(data["loc"]))
    assert ("mean" in data, list(params.keys())) == (False, ["mean"])
    close(steps.log_prob(steps(data).exclude("mean")), data["action_log_prob"])
    close(steps.build_dist_from_params(data).loc, data["mean"])
    close(pickle.loads(pickle.dumps(steps))(data["loc"], data["scale"])[1], data["action"])
    assert (type(steps[:1]), type(steps[1:])) == (tdnn.TensorDictSequential, Chain)
    assert (steps.log_prob_key, steps.det_part.out_keys) == ("action_log_prob", ["mean"])


@pytest.mark.parametrize("nested", [False, True])
@set_interaction_type("random")
def test_a_sequence_scores_each_value_given_the_stored_ones(nested):
    first = [composite(), TensorDictModule(torch.neg, "move", "mean")]
    last = normal(loc="mean", log_prob_key="lp")
    steps = Chain(*([Chain(*first)] if nested else first), last, return_composite=True)
    out = steps(batch())
    scores = steps.log_prob(out.exclude("mean"))
    close(scores["lp"], d.Normal(-out["move"], out["scale"]).log_prob(out["action"]))
    close(scores["move_log_prob"], out["move_log_prob"])
    assert list(steps.get_dist(batch())) == [*PARTS, "action"]


@set_interaction_type("random")
def test_a_value_that_an_earlier_step_writes_is_only_scored():
    steps = Chain(TensorDictModule(torch.neg, "loc", "action"), normal())
    close(steps(batch())["action"], -batch()["loc"])
    steps[0] = TensorDictModule(torch.neg, "loc", "other")
    assert not torch.equal(steps(batch())["action"], -batch()["loc"])


def test_existing_draws_can_be_kept():
    data = normal()(batch())
    with tdnn.set_skip_existing(), set_interaction_type("random"):
        close(normal()(data)["action"], data["loc"])


@pytest.mark.parametrize("aggregate", [False, True])
@pytest.mark.parametrize(
    "build", [normal, composite, policy, lambda: Chain(normal("z"), normal(loc="z"))]
)
def test_modules_compile_whole_and_once_and_can_be_mapped(build, aggregate, monkeypatch):
    monkeypatch.setattr(d.Distribution, "_validate_args", False)
    torch.compiler.reset()
    with set_composite_lp_aggregate(aggregate), torch._dynamo.config.patch(error_on_recompile=True):
        steps = build()
        expected = steps(batch()).to_dict()
        compiled = torch.compile(steps, fullgraph=True, backend="eager")
        for function in (compiled, compiled, torch.vmap(steps)):
            close(function(batch()).to_dict(), expected)


def test_a_truncated_normal_agrees_with_its_density():
    dist = tdnn.TruncatedNormal(torch.tensor(0.5, dtype=torch.double), 2.0, -1.0, 2.5)
    x = torch.linspace(-1, 2.5, 10_001, dtype=torch.double)
    density = dist.log_prob(x).exp()
    moments = [1, x, (x - dist.mean) ** 2, -dist.log_prob(x)]
    integrals = [torch.trapezoid(moment * density, x).item() for moment in moments]
    expected = [1, dist.mean.item(), dist.variance.item(), dist.entropy().item()]
    assert integrals == pytest.approx(expected, abs=1e-6)
    close(dist.icdf(dist.cdf(x)), x)
    assert dist.support.check(dist.rsample((1000,))).all()
    assert tdnn.TruncatedNormal(0.0, 1.0, 0.0, math.inf).variance.item() == pytest.approx(
        1 - 2 / math.pi, 1e-4
    )


@pytest.mark.parametrize("bounds", [(5, 6), (-6, -5), (3, 9), (20, 21), (-61, -60), (-7, 8)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_truncated_normal_is_right_far_from_its_centre(bounds, dtype):
    x = torch.linspace(*bounds, 200_001, dtype=torch.double)
    weights = (-0.5 * x**2).softmax(0)
    weights[[0, -1]] /= 2  # The rule of trapezoids.
    step, weights = x[1] - x[0], weights / weights.sum()
    loc = torch.zeros((), dtype=dtype, requires_grad=True)
    dist = tdnn.TruncatedNormal(loc, 1.0, *map(float, bounds))
    mean = (weights * x).sum()
    variance = (weights * (x - mean) ** 2).sum()
    assert dist.mean.item() == pytest.approx(mean.item(), abs=1e-4)
    assert dist.variance.item() == pytest.approx(variance.item(), abs=1e-3)
    places = torch.searchsorted(weights.cumsum(0), torch.tensor([0.01, 0.5, 0.99]).double())
    points = x[places].to(dtype)
    assert dist.icdf(torch.tensor([0.01, 0.5, 0.99])).tolist() == pytest.approx(points, abs=2e-4)
    assert dist.cdf(points).tolist() == pytest.approx([0.01, 0.5, 0.99], abs=1e-3)
    densities = (weights[places] / step).log()
    assert dist.log_prob(points).tolist() == pytest.approx(densities.tolist(), abs=1e-3)
    # The derivative of the mean by loc is the variance.
    grid = (torch.arange(2000, dtype=dtype) + 0.5) / 2000
    (slope,) = torch.autograd.grad(dist.icdf(grid).mean(), loc)
    assert slope.item() == pytest.approx(variance.item(), abs=2e-3)


def test_a_truncated_normal_of_a_huge_scale_is_uniform():
    dist = tdnn.TruncatedNormal(torch.tensor(0.0), 1e7, -1.0, 1.0)
    found = [dist.log_prob(torch.tensor(0.5)), dist.entropy(), dist.icdf(torch.tensor(0.75))]
    assert [x.item() for x in found] == pytest.approx([-math.log(2), math.log(2), 0.5], abs=1e-4)


def test_a_half_normal_compiles_and_has_a_gradient_for_its_scale():
    def mean(scale):
        dist = tdnn.TruncatedNormal(torch.zeros(()), scale, 0.0, math.inf, validate_args=False)
        return dist.mean, dist.log_prob(dist.rsample())

    scale = torch.tensor(2.0, requires_grad=True)
    value, log_prob = torch.compile(mean, backend="eager", fullgraph=True)(scale)
    (slope,) = torch.autograd.grad(value, scale, retain_graph=True)
    assert slope.item() == pytest.approx(math.sqrt(2 / math.pi))
    assert torch.autograd.grad(log_prob, scale)[0].item() == pytest.approx(-0.5, abs=1e-4)


def test_an_odd_size_cannot_be_split_into_loc_and_scale():
    with pytest.raises(ValueError, match="odd size 3"):
        tdnn.NormalParamExtractor()(torch.zeros(2, 3))


def test_one_hot_draws_and_point_masses():
    logits = torch.tensor([[0.0, 50.0, 0.0]], requires_grad=True)
    dist = tdnn.OneHotCategorical(logits)
    for value in (dist.sample(), dist.rsample(), tdnn.rand_one_hot(logits)):
        assert value.tolist() == [[0, 1, 0]]
    assert (dist.rsample().requires_grad, dist.log_prob(dist.mode).item()) == (True, 0)
    values = torch.tensor([[1.0, 2.0], [1.0, 3.0]])
    assert Delta(values[0]).log_prob(values).tolist() == [math.inf, -math.inf]


def test_scales_are_positive():
    loc, scale, extra = tdnn.NormalParamExtractor()(torch.tensor([3.0, 4.0, 0.0, -99.0]), "extra")
    assert (loc.tolist(), scale.tolist(), extra) == ([3, 4], pytest.approx([1, 0.01]), "extra")
    x = torch.tensor([-2.0, 0.0, 200.0], requires_grad=True)
    y = tdnn.mappings("expln")(x)
    assert y.tolist() == pytest.approx([math.exp(-2), 1, 1 + math.log(201)])
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == pytest.approx([math.exp(-2), 1, 1 / 201])
    tdnn.add_custom_mapping("test_square", torch.square)
    fixed = tdnn.AddStateIndependentNormalScale(
        2, scale_mapping="test_square", init_value=3, make_param=False
    )
    assert (fixed(torch.ones(1, 2))[1].tolist(), list(fixed.parameters())) == ([[9, 9]], [])
