"""Typed records in torch: compiled code, `torch.func`, safe loading and typed modules."""

import dataclasses
import io
import pickle
from typing import Generic, TypeVar

import pytest

import tensordict
from tensordict import TensorClass, TensorDict, TypedTensorDict, lazy_stack, tensorclass

torch = pytest.importorskip("torch")

from torch import Tensor  # noqa: E402
from torch._dynamo.testing import CompileCounter  # noqa: E402

from tensordict.nn import (  # noqa: E402
    TensorClassModuleBase,
    TensorDictModule,
    TensorDictSequential,
    as_tensordict_module,
)


class Pose(TensorClass):
    q: Tensor
    unit: str = "m"


class Step(TensorClass):
    pose: Pose
    reward: Tensor
    bonus: Tensor | None = None
    horizon: int = 5
    tags: tuple = dataclasses.field(default_factory=lambda: ("a", "b"))

    def __post_init__(self):
        if self.bonus is None:
            self.bonus = self.reward * 0

    @property
    def total(self):
        return self.reward + self.bonus


@tensorclass(frozen=True)
class Frozen:
    x: Tensor


class Cast(TensorClass, autocast=True):
    x: Tensor
    count: int


class State(TypedTensorDict):
    x: Tensor
    scale: float = 2.0


class Custom(TensorClass):
    x: Tensor

    def __init__(self, half):
        self.x = half * 2


def step(x):
    return Step(Pose(x + 1, batch_size=x.shape), reward=x, batch_size=x.shape)


def assign(x):
    record = step(x.clone())
    record.bonus = record.pose.q * record.horizon
    record.reward += 1
    record.pose.unit = "cm"
    record.horizon = None
    return record


PROGRAMS = {
    "build": step,
    "assign": assign,
    "property": lambda x: Pose(assign(x)[1:].total),
    "replace": lambda x: step(x).replace(reward=x * 3, bonus=None),
    "stack": lambda x: torch.stack([step(x), step(x + 1)]),
    "from_tensordict": lambda x: Step.from_tensordict(TensorDict(pose={"q": x}, reward=x)),
    "frozen": lambda x: Frozen(x + 1, batch_size=[2]),
    "autocast": lambda x: Cast(x + 1, 2.0),
    "typed": lambda x: State(x=x * State(x=x).scale, batch_size=[2]).set("extra", x),
    "own init": lambda x: Custom(x, batch_size=[2]),
}


def summary(record):
    nested = [type(value) for value in record.values()]
    return type(record), nested, record.batch_size, record.to_dict(convert_tensors=True)


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_records_are_built_and_read_in_compiled_code(program):
    torch.compiler.reset()
    counter = CompileCounter()
    run = torch.compile(program, fullgraph=True, backend=counter)
    for x in (torch.arange(2.0), torch.ones(2)):
        assert summary(run(x)) == summary(program(x))
    assert counter.frame_count <= 1


def test_compiled_code_sees_a_field_that_has_become_none():
    torch.compiler.reset()
    run = torch.compile(
        lambda s: s.reward + (1 if s.bonus is None else s.bonus), fullgraph=True, backend="eager"
    )
    record = step(torch.ones(2))
    assert run(record).tolist() == [1, 1]
    record.bonus = None
    assert run(record).tolist() == [2, 2]


def test_vmap_and_grad_give_records():
    out = torch.vmap(lambda x: Pose(x * 2))(torch.arange(3.0))
    assert (type(out), out.batch_size, out.q.tolist(), out.unit) == (Pose, (3,), [0, 2, 4], "m")
    grads = torch.func.grad(lambda s: (s.total * s.pose.q).sum())(step(torch.arange(2.0)))
    assert (type(grads.pose), grads.reward.tolist()) == (Pose, [1, 2])


def test_autocast_takes_the_annotated_library():
    assert Cast([1, 2], torch.tensor(3)).to_dict(convert_tensors=True) == {"x": [1, 2], "count": 3}
    assert type(Cast(torch.ones(2).numpy(), 1).x) is Tensor


@pytest.mark.parametrize("build", [lambda s: s, lambda s: lazy_stack([s, s])], ids=["one", "lazy"])
def test_safe_loading_needs_the_classes_to_be_allowed(build):
    record, file = build(step(torch.arange(2.0))), io.BytesIO()
    torch.save(record, file)
    with pytest.raises(pickle.UnpicklingError, match=r"Step|Pose"):
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    with torch.serialization.safe_globals([Step, Pose]):
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert summary(loaded) == summary(record)


class Reward(TensorClassModuleBase[Step, Pose]):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, step, shift=0):
        return Pose(step.total * step.pose.q * self.gain + shift, batch_size=step.batch_size)


def test_a_typed_module_takes_and_returns_records():
    module, record = Reward(), step(torch.arange(2.0))
    assert (module.input_type, module.output_type) == (Step, Pose)
    assert module(record).q.tolist() == [0, 4]
    assert module(step=record, shift=1).q.tolist() == [1, 5]


def test_a_typed_module_is_fed_from_keys_and_leaves_its_input_alone():
    wrapper = Reward().as_td_module()
    assert wrapper.in_keys == [
        ("pose", "q"),
        ("pose", "unit"),
        "reward",
        "bonus",
        "horizon",
        "tags",
    ]
    assert wrapper.out_keys == ["q", "unit"]
    td = TensorDict(pose={"q": torch.ones(2)}, reward=torch.ones(2), other=[0, 1], batch_size=[2])
    out = wrapper(td)
    assert (type(out), out.batch_size) == (TensorDict, (2,))
    assert out.to_dict(convert_tensors=True) == {"q": [2, 2], "unit": "m"}
    assert list(td.keys()) == ["pose", "reward", "other"]
    assert [name for name, _ in wrapper.named_parameters()] == ["tc_module.gain"]
    chain = TensorDictSequential(wrapper, TensorDictModule(torch.neg, ["q"], ["minus"]))
    assert chain(td)["minus"].tolist() == [-2, -2]


def test_types_come_through_a_generic_parent():
    T = TypeVar("T")

    class FromStep(TensorClassModuleBase[Step, T], Generic[T]):
        pass

    class Final(FromStep[Pose]):
        pass

    assert (Final.input_type, Final.output_type) == (Step, Pose)


def test_only_records_on_both_sides_can_be_fed_from_keys():
    class Norm(TensorClassModuleBase[Pose, Tensor]):
        def forward(self, pose):
            return pose.q.norm()

    assert Norm()(Pose(torch.tensor([3.0, 4.0]))) == 5
    for module in (Norm(), TensorClassModuleBase()):
        with pytest.raises(ValueError, match="two TensorClass types"):
            module.as_td_module()


def test_a_function_becomes_a_module():
    @as_tensordict_module(in_keys=["a", ("n", "b")], out_keys="total")
    def add(a, b):
        """Add them."""
        return a + b

    td = TensorDict(a=1, n={"b": 2})
    assert add(td) is td
    assert td["total"] == 3
    assert add(a=torch.tensor(4), n_b=torch.tensor(5)) == 9
    assert (add.__name__, add.__doc__) == ("add", "Add them.")


def test_a_method_becomes_a_module_for_each_instance():
    class Scale(torch.nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        @as_tensordict_module(in_keys="q", out_keys="scaled")
        def forward(self, q):
            return q * self.factor

    assert [Scale(n)(TensorDict(q=2))["scaled"] for n in (3, 4)] == [6, 8]
    assert Scale(3)(q=torch.tensor(1)) == 3
    run = torch.compile(Scale(5), fullgraph=True, backend="eager")
    assert run(TensorDict(q=2))["scaled"] == 10


@pytest.mark.parametrize(
    "name",
    [
        "TensorClassModuleBase",
        "TensorClassModuleWrapper",
        "TensorDictParams",
        "as_tensordict_module",
    ],
)
def test_the_top_level_has_some_names_of_nn(name):
    assert getattr(tensordict, name) is getattr(tensordict.nn, name)


def test_a_dict_field_is_a_pytree_and_loads_as_weights(tmp_path):
    class Sample(TensorClass):
        parts: dict

    parts = Sample(parts={"y": torch.ones(2)}, batch_size=[2]).parts
    assert torch.utils._pytree.tree_map(torch.neg, parts)["y"].tolist() == [-1, -1]
    torch.save(parts, tmp_path / "parts.pt")
    assert torch.load(tmp_path / "parts.pt", weights_only=True)["y"].tolist() == [1, 1]
