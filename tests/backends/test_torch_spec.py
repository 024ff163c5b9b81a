"""Specs, strict writes and checked records in compiled torch code."""

import pytest

from tensordict import Spec, SpecError, TensorClass

jaxtyping = pytest.importorskip("jaxtyping")
Float = jaxtyping.Float

torch = pytest.importorskip("torch")

SPEC = Spec(
    obs=(("d",), torch.float32),
    tag=((), "object"),
    team=((2,), {"obs": (("d",), "float32")}),
)


def compiled(function, **options):
    torch._dynamo.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


@pytest.mark.parametrize("dynamic", [False, True])
def test_check_zeros_and_a_strict_write_compile(dynamic):
    def fill(rows):
        sizes = SPEC.check(rows, sizes={"d": rows["obs"].shape[-1]})
        td = SPEC.zeros([rows.shape[0] + 1], backend="torch", sizes=sizes).exclude("tag")
        return td.at[1:].set(rows.exclude("tag"), strict=True)

    rows = SPEC.zeros(3, backend="torch", sizes={"d": 4}) + 1
    assert compiled(fill, dynamic=dynamic)(rows)["team", "obs"][:, 0, 0].tolist() == [0, 1, 1, 1]


def test_a_lazy_stack_is_checked_and_written_in_compiled_code(make):
    spec = Spec(x=(("d",), "float32"), next={"y": ((), "floating")})

    def write(td):
        row = {"x": torch.ones(spec.check(td)["d"]), ("next", "y"): torch.ones(())}
        return td.update_at_(row, 1, strict=True)["x"]

    td = make({"x": torch.zeros(2, 1), "next": {"y": torch.zeros(2)}}, [2])
    assert compiled(write)(td).tolist() == [[0], [1]]


def test_specs_are_made_in_compiled_code():
    def like(td):
        Spec(obs=((None,), "float32")).check(td, allow_extra=True)
        return Spec.of(td).zeros([5], backend="torch")

    td = SPEC.zeros(3, backend="torch", sizes={"d": 4})
    assert Spec.of(compiled(like)(td)) == Spec.of(td)


def test_vmap_sees_the_same_spec():
    td = SPEC.zeros(3, backend="torch", sizes={"d": 4}).exclude("tag")
    spec = Spec.of(td)
    assert torch.vmap(lambda row: row["obs"] + len(spec.check(row)))(td).shape == (3, 4)


class Inner(TensorClass, checked=True):
    x: Float[torch.Tensor, "*batch d"]  # noqa: F722


class Outer(TensorClass, checked=True):
    inner: Inner
    y: torch.Tensor | None = None


def test_checked_records_compile():
    def step(x):
        record = Outer({"x": x}, batch_size=[2])
        record.y = x.sum(1)
        return record.replace(y=record.y + 1)

    record = compiled(step)(torch.ones(2, 3))
    assert record.y.tolist() == [4, 4]
    with pytest.raises(SpecError, match="expected Float"):
        record.inner.x = record.inner.x.int()
