"""`CudaGraphModule`, on a GPU if there is one, and otherwise on a stand-in for CUDA's graphs."""

import contextlib

import pytest

from tensordict import TensorDict

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

from tensordict.nn import (  # noqa: E402
    CudaGraphModule,
    ProbabilisticTensorDictModule,
    TensorDictModule,
    set_interaction_type,
)


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it replays kernels on the memory that they had, and runs no Python."""

    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        # Recording computes nothing: it leaves the arguments alone, and its results are not valid.
        result = args[0] if kernel._schema.is_mutable else kernel(*args, **kwargs or {})
        if not kernel._schema.is_mutable and not kernel.is_view:
            result.zero_()
        self.kernels.append((kernel, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for kernel, args, kwargs, result in self.kernels:
            fresh = kernel(*args, **kwargs)
            if not kernel.is_view:
                for old, new in zip(tree_leaves(result), tree_leaves(fresh)):
                    old.copy_(new)


class Stream:
    device = torch.device("cpu")

    def __init__(self, device=None):
        self.waited_for = []

    def wait_stream(self, other):
        self.waited_for.append(other)


@pytest.fixture
def device(monkeypatch):
    if torch.cuda.is_available():
        return "cuda"
    stand_ins = {
        "is_available": lambda: True,
        "Stream": Stream,
        "current_stream": Stream,
        "stream": contextlib.nullcontext,
        "CUDAGraph": Graph,
        "graph": lambda graph, stream: graph,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return "cpu"


def test_without_cuda_the_function_is_called(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    inner = TensorDictModule(torch.nn.Linear(2, 1), "x", "y")
    with pytest.warns(UserWarning, match="CUDA is not available"):
        module, function = CudaGraphModule(inner), CudaGraphModule(abs)
    x = torch.ones(2)
    assert module(x=x) == module(TensorDict(x=x))["y"] == inner(x)
    assert (function(-2), function.state_dict()) == (2, {})
    module.load_state_dict({key: value * 0 for key, value in module.state_dict().items()})
    assert module(x) == 0


def test_each_call_has_its_effect_once_and_its_own_result(device):
    total, calls = torch.zeros(2, device=device), []

    def step(x, *, factor):
        calls.append(factor)
        total.add_(x)
        return {"scaled": x * factor}

    graphed = CudaGraphModule(step, warmup=3)
    results = [graphed(torch.full_like(total, n), factor=2) for n in range(1, 6)]
    assert [result["scaled"][0].item() for result in results] == [2, 4, 6, 8, 10]
    assert (total.tolist(), len(calls)) == ([15, 15], 3)


@pytest.mark.parametrize("inplace", [True, False])
def test_a_module_writes_where_it_would_without_a_graph(device, inplace):
    graphed = CudaGraphModule(TensorDictModule(torch.neg, "x", [("n", "y")], inplace=inplace))
    for n in range(1, 5):
        x = torch.full((2,), n, device=device)
        data = TensorDict(x=x, other=torch.ones(2, n), batch_size=[2])
        out = graphed(data)
        assert (out is data, data["x"] is x, out["n", "y"].tolist()) == (inplace, True, [-n, -n])
    assert graphed(data, tensordict_out=TensorDict(z=x)).sorted_keys == ["n", "z"]
    with pytest.raises(KeyError, match="'x'"):
        graphed(data.exclude("x"))


def test_what_a_replay_cannot_follow_is_refused(device):
    x = torch.ones(2, device=device)
    graphed = CudaGraphModule(torch.mul, warmup=1)
    assert graphed(x, 3).tolist() == [3, 3]
    for arguments in [(x[:1], 3), (x.double(), 3), (x, 4), (x, 3, 5)]:
        with pytest.raises(ValueError, match="when the graph was recorded"):
            graphed(*arguments)
    with pytest.raises(RuntimeError, match="requires a gradient"):
        graphed(x.clone().requires_grad_(), 3)
    with pytest.raises(ValueError, match="on meta"):
        CudaGraphModule(torch.neg, warmup=1)(x.to("meta"))
    with pytest.raises(ValueError, match="warmup is 0"):
        CudaGraphModule(torch.neg, warmup=0)


def test_changed_objects_and_late_inputs_are_refused(device):
    module = TensorDictModule(lambda x, task, mask: -x, ["x", "task", "mask"], "y")
    graphed, x = CudaGraphModule(module, warmup=1), torch.ones(2, device=device)
    assert graphed(x, "walk").tolist() == [-1, -1]
    with pytest.raises(ValueError, match=r"'task'.* was walk"):
        graphed(x, "run")
    with pytest.raises(ValueError, match="'mask' was absent"):
        graphed(x, "walk", x)


def test_another_interaction_type_warns(device):
    graphed = CudaGraphModule(ProbabilisticTensorDictModule("param", "action"), warmup=1)
    x = torch.ones(2, device=device)
    assert graphed(x).tolist() == [1, 1]
    with set_interaction_type("random"), pytest.warns(UserWarning, match="'deterministic'"):
        graphed(x)
