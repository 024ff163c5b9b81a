"""What `torch.vmap` and the Jacobians do with a container, beyond mapping its tensors."""

import pytest

from tensordict import TensorDict, UnbatchedTensor

torch = pytest.importorskip("torch")

from torch.utils._pytree import tree_leaves, tree_map  # noqa: E402

from tensordict.nn import TensorDictParams  # noqa: E402

# Forward-mode differentiation loads code that torch has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

CHUNKS = pytest.mark.parametrize("chunk_size", [None, 2])


def grid(make, **entries):
    x = torch.arange(24.0).reshape(3, 4, 2)
    return make({"x": x, "n": {"y": x[..., 0]}, **entries}, [3, 4])


@CHUNKS
@pytest.mark.parametrize("dim", [0, 1])
def test_out_dims_may_be_a_tuple_of_one_for_one_container(make, dim, chunk_size):
    td = grid(make)
    out = torch.vmap(lambda row: row * 2, (dim,), (dim,), chunk_size=chunk_size)(td)
    assert (type(out), out.batch_size) == (type(td), (3, 4))
    assert (out == td * 2).all()


def test_out_dims_must_still_match_the_outputs():
    td = grid(TensorDict)
    (out,) = torch.vmap(lambda row: (row,), 0, (1,))(td)
    assert out.batch_size == (4, 3)
    with pytest.raises(ValueError, match="out_dims is not compatible"):
        torch.vmap(lambda row: row, 0, (0, 0))(td)
    with pytest.raises(ValueError, match="out_dims is not compatible"):
        torch.vmap(lambda row: [row], 0, (0,))(td)


def test_a_container_of_dims_gives_each_entry_its_own():
    td = TensorDict(a=torch.ones(3, 2), b=torch.arange(2.0))
    dims = tree_map(lambda x: 0 if x.ndim == 2 else None, td)
    assert torch.vmap(lambda row: row["a"] @ row["b"], (dims,))(td).tolist() == [1, 1, 1]
    assert torch.vmap(lambda row: row, (dims,), dims)(td)["b"].shape == (2,)


@CHUNKS
@pytest.mark.parametrize(("dim", "inside"), [(0, (4,)), (1, (3,))])
def test_a_container_without_tensors_is_mapped(make, dim, inside, chunk_size):
    td, seen = make({"n": TensorDict(batch_size=[3, 4, 5])}, [3, 4]), set()

    def look(row):
        seen.add((row.batch_size, row["n"].batch_size))
        return row

    out = torch.vmap(look, dim, dim, chunk_size=chunk_size)(td)
    assert seen == {(inside, (*inside, 5))}
    assert (type(out), out.batch_size, out["n"].batch_size) == (type(td), (3, 4), (3, 4, 5))


def test_parameters_without_tensors_give_the_size_of_the_map():
    module, params = torch.nn.Tanh(), TensorDictParams(TensorDict(batch_size=[2]))

    def call(td, params):
        with params.to_module(module):
            return td.set("out", module(td["x"]))

    out = torch.vmap(call, (None, 0))(grid(TensorDict), params)
    assert out.batch_size == (2, 3, 4)
    assert out["out"][1].equal(grid(TensorDict)["x"].tanh())
    with pytest.raises(ValueError, match="same size"):
        torch.vmap(call)(grid(TensorDict), params)
    assert tree_leaves(params) == []


def test_an_output_without_tensors_gains_the_mapped_dimension():
    out = torch.vmap(lambda x: TensorDict(task="reach"))(torch.ones(5))
    assert (out.batch_size, out[4]["task"]) == ((5,), "reach")
    assert torch.vmap(lambda x: TensorDict(batch_size=[2]), 0, None)(torch.ones(5)).shape == (2,)


@CHUNKS
def test_an_unbatched_tensor_passes_vmap_whole(make, chunk_size):
    table = torch.arange(7.0, requires_grad=True)
    td = grid(make, table=UnbatchedTensor(table), head={"w": UnbatchedTensor(table * 2)})

    def look_up(row):
        return row.set("total", row["n", "y"] + row["table"].data.sum() + row["head", "w"][1])

    out = torch.vmap(look_up, chunk_size=chunk_size)(td)
    assert (out.batch_size, out["head"].batch_size) == ((3, 4), (3, 4))
    assert out["table"].tolist() == table.tolist()
    assert out["total"].equal(td["n", "y"] + 23)
    out["total"].sum().backward()
    assert table.grad.tolist() == [12, 36, 12, 12, 12, 12, 12]


def test_an_unbatched_tensor_passes_nested_maps_and_an_unmapped_argument():
    td = grid(TensorDict, table=UnbatchedTensor(torch.ones(7)))
    assert torch.vmap(torch.vmap(lambda row: row))(td)["table"].shape == (7,)
    out = torch.vmap(lambda td, x: td, (None, 0))(td, torch.ones(5))
    assert (out.batch_size, out["table"].shape) == ((5, 3, 4), (7,))


def test_an_unbatched_tensor_cannot_depend_on_the_row():
    with pytest.raises(RuntimeError, match=r"'table'.*ordinary tensor"):
        torch.vmap(lambda x: TensorDict(table=UnbatchedTensor(x * 2)))(torch.ones(5, 2))


JACOBIANS = pytest.mark.parametrize("name", ["jacrev", "jacfwd", "hessian"])


@JACOBIANS
@pytest.mark.parametrize("shape", [(3,), (3, 3), (3, 2)])
def test_a_jacobian_keeps_the_batch_size_of_the_output(make, name, shape):
    def entries(x):
        return {"a": x**3, "n": {"b": x.sin()}}

    transform, x = getattr(torch.func, name), torch.rand(shape)
    out = transform(lambda x: make(entries(x), [3]))(x)
    assert (type(out), out.batch_size, out["n"].batch_size) == (type(make({}, [3])), (3,), (3,))
    torch.testing.assert_close(
        out.to_tensordict().to_dict(retain_none=False), transform(entries)(x)
    )


@pytest.mark.parametrize("name", ["jacrev", "jacfwd"])
def test_a_jacobian_between_containers_with_names_and_aux(name):
    def function(td):
        return TensorDict(y=td["x"].sum(1) ** 2, batch_size=[3], names=["row"]), td

    td = grid(TensorDict)
    out, aux = getattr(torch.func, name)(function, has_aux=True)(td)
    assert (out.batch_size, out.names, aux.batch_size) == ((3,), ["row"], (3, 4))
    assert out["y"].batch_size == (3, 2, 3, 4)
    assert out["y", "x"].equal(torch.func.jacrev(lambda x: x.sum(1) ** 2)(td["x"]))


def test_compiled_code_can_leave_such_a_map_to_eager():
    td = grid(TensorDict, table=UnbatchedTensor(torch.ones(7)))
    double = torch.compiler.disable(torch.vmap(lambda row: row * 2, (0,), (0,)))
    run = torch.compile(lambda td: double(td) + 1, backend="eager")
    assert run(td)["x"].equal(td["x"] * 2 + 1)
