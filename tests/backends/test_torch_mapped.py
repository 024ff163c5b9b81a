"""Mapped and shared torch tensors."""

import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest

torch = pytest.importorskip("torch")

from tensordict import MemoryMappedTensor, TensorDict, from_module, load_memmap  # noqa: E402
from tensordict.nn import TensorDictParams  # noqa: E402


def test_entries_are_mapped_tensors(tmp_path):
    td = TensorDict(x=torch.arange(4.0), batch_size=[4]).memmap_(tmp_path)
    x = td["x"]
    assert (type(x), x.filename, td.device) == (
        MemoryMappedTensor,
        str(tmp_path / "x.memmap"),
        torch.device("cpu"),
    )
    assert {type(view) for view in (x[1:], td[0]["x"], *x.split(2), *x.chunk(2), *x.unbind(0))} == {
        type(x)
    }
    assert {type(result) for result in (x + 1, x[[0]], td[[0]]["x"], copy.deepcopy(x))} == {
        torch.Tensor
    }
    pickle.loads(ForkingPickler.dumps(x[1:]))[0] = 9
    pickle.loads(pickle.dumps(x))[0] = 7
    assert load_memmap(tmp_path)["x"].tolist() == [0, 9, 2, 3]


@pytest.mark.parametrize(
    "name", ["bfloat16", "float8_e5m2", "float8_e8m0fnu", "uint16", "bits8", "complex32"]
)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_every_dtype_comes_back(tmp_path, name):
    bits = torch.arange(8, dtype=torch.uint8)
    td = TensorDict(x=bits.view(getattr(torch, name)), one=bits.view(getattr(torch, name))[0])
    for other in (td.save(tmp_path), load_memmap(tmp_path), pickle.loads(pickle.dumps(td))):
        assert (other["x"].dtype, other["one"].shape) == (td["x"].dtype, ())
        assert other["x"].view(torch.uint8).equal(bits)


def test_a_lazy_conjugate_is_saved_by_its_values(tmp_path):
    assert TensorDict(x=torch.tensor([1j]).conj()).save(tmp_path)["x"].tolist() == [-1j]


def test_a_native_nested_tensor_comes_back_native(tmp_path):
    jagged = torch.nested.nested_tensor([torch.ones(1, 2), torch.ones(3, 2)], layout=torch.jagged)
    TensorDict(r=jagged, batch_size=[2]).save(tmp_path)
    back = load_memmap(tmp_path)["r"]
    assert (back.layout, back.offsets().tolist()) == (torch.jagged, [0, 1, 4])


def test_parameters_save_and_share(tmp_path):
    module = torch.nn.Linear(2, 1)
    params = from_module(module)
    assert TensorDictParams(params).save(tmp_path)["weight"].equal(module.weight)
    with pytest.raises(RuntimeError, match=r"'weight'.*gradient"):
        params.memmap_(tmp_path)
    assert params.share_memory_()["weight"] is module.weight
    assert module.weight.is_shared()


def test_the_meta_device_reads_nothing(tmp_path):
    TensorDict(x=torch.ones(2)).save(tmp_path)
    td = load_memmap(tmp_path, "meta")
    assert td["x"].is_meta
    with pytest.raises(RuntimeError, match=r"x\.memmap"):
        td.save(tmp_path)


# Forking is unsafe in general once another test has started JAX's threads, but not for this data.
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_mapped_container_goes_through_torchs_tools(tmp_path):
    td = TensorDict(x=torch.arange(4.0), tag=list("abcd"), batch_size=[4]).memmap_(tmp_path)
    torch.save(td, file := io.BytesIO())
    file.seek(0)
    assert torch.load(file, weights_only=True)["x"].tolist() == [0, 1, 2, 3]
    double = torch.compile(lambda td: td[1:] * 2, backend="eager", fullgraph=True)
    assert double(td.select("x"))["x"].tolist() == [2, 4, 6]
    loader = torch.utils.data.DataLoader(td, batch_size=2, num_workers=1)
    assert [batch["tag"] for batch in loader] == [["a", "b"], ["c", "d"]]


def test_constructors(tmp_path):
    like = torch.ones(2, dtype=torch.int16)
    made = [
        MemoryMappedTensor.zeros(2, dtype=torch.int16),
        MemoryMappedTensor.ones((2,), dtype=torch.int16, filename=tmp_path / "a"),
        MemoryMappedTensor.full(shape=[2], fill_value=2, dtype=torch.int16),
        MemoryMappedTensor.full_like(like, 3),
        MemoryMappedTensor.from_tensor(torch.tensor(4, dtype=torch.int16), shape=(2,)),
        MemoryMappedTensor.zeros_like(like),
        MemoryMappedTensor.ones_like(like),
    ]
    assert [x.tolist() for x in made] == [[n, n] for n in (0, 1, 2, 3, 4, 0, 1)]
    assert {(type(x), x.dtype) for x in made} == {(MemoryMappedTensor, torch.int16)}
    assert MemoryMappedTensor.empty(0, 3).shape == (0, 3)
    with pytest.raises(RuntimeError, match="no file"):
        _ = made[0].filename
    with pytest.raises(RuntimeError, match="CPU"):
        MemoryMappedTensor.zeros(2, device="meta")


def test_files_of_single_tensors(tmp_path):
    path = tmp_path / "x.memmap"
    old = MemoryMappedTensor.from_tensor(torch.arange(3), filename=path)
    assert MemoryMappedTensor.from_tensor(old, filename=path) is old
    assert MemoryMappedTensor.from_storage(old.untyped_storage(), index=1) == 1
    with pytest.raises(RuntimeError, match="existsok"):
        MemoryMappedTensor.zeros(3, filename=path)
    with pytest.raises(RuntimeError, match="copy_existing"):
        MemoryMappedTensor.from_tensor(old, filename=tmp_path / "y")
    with pytest.raises(RuntimeError, match="24 bytes"):
        MemoryMappedTensor.from_filename(path, torch.int64, (4,))
    MemoryMappedTensor.from_filename(path, torch.int64, (3,), mode="r").zero_()
    new = MemoryMappedTensor.from_tensor(old[1:], filename=path, existsok=True, shape=(2,))
    assert (old.tolist(), new.tolist()) == ([0, 1, 2], [1, 2])
    TensorDict(x=new).memmap_(tmp_path)["x"][0] = 5
    assert new.tolist() == [5, 2]


def test_a_module_takes_a_checkpoint_and_does_not_write_into_it(tmp_path):
    trained, module = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)
    from_module(trained).save(tmp_path)
    load_memmap(tmp_path).to_module(module)
    assert type(module.weight) is torch.nn.Parameter
    assert module.weight.equal(trained.weight)
    module.weight.data.zero_()
    assert load_memmap(tmp_path)["weight"].equal(trained.weight)
    assert TensorDictParams(load_memmap(tmp_path))["weight"].requires_grad


def test_a_symbolic_link_is_not_written_through(tmp_path):
    (tmp_path / "data").write_bytes(b"precious")
    (tmp_path / "link").symlink_to(tmp_path / "data")
    with pytest.raises(RuntimeError, match="symbolic link"):
        MemoryMappedTensor.from_tensor(torch.zeros(2), filename=tmp_path / "link", existsok=True)
    assert (tmp_path / "data").read_bytes() == b"precious"


MAKERS = {
    "from_tensor": lambda name: MemoryMappedTensor.from_tensor(torch.ones(2), filename=name),
    "zeros": lambda name: MemoryMappedTensor.zeros(2, filename=name, existsok=True),
    "empty": lambda name: MemoryMappedTensor.empty(2, filename=name, existsok=True),
    "ones": lambda name: MemoryMappedTensor.ones(2, filename=name, existsok=True),
    "full": lambda name: MemoryMappedTensor.full(2, fill_value=3, filename=name, existsok=True),
    "zeros_like": lambda name: MemoryMappedTensor.zeros_like(torch.ones(2), filename=name),
    "ones_like": lambda name: MemoryMappedTensor.ones_like(torch.ones(2), filename=name),
}


@pytest.mark.needs("symlinks")
@pytest.mark.parametrize("maker", MAKERS)
def test_no_new_tensor_goes_through_a_link_or_to_a_url(maker, tmp_path):
    (tmp_path / "data").write_bytes(b"precious")
    (tmp_path / "link").symlink_to(tmp_path / "data")
    for name, reason in [(tmp_path / "link", "symbolic link"), ("memory://x", "is a URL")]:
        with pytest.raises(RuntimeError, match=reason):
            MAKERS[maker](name)
    assert (tmp_path / "data").read_bytes() == b"precious"


@pytest.mark.needs("symlinks")
def test_a_new_entry_is_not_written_through_a_link(tmp_path):
    disk = TensorDict(x=torch.ones(2)).memmap(tmp_path / "store")
    (tmp_path / "data").write_bytes(b"precious")
    (tmp_path / "store" / "y.memmap").symlink_to(tmp_path / "data")
    disk.make_memmap_from_tensor("y", torch.ones(2))
    assert (tmp_path / "data").read_bytes() == b"precious"
