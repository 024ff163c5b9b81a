"""The `new_*` methods, and casts by the name of the dtype."""

import numpy as np
import pytest
from helpers import dtype_name, snapshot

from tensordict import is_bool, is_floating, is_inexact, is_integer, lazy_stack
from tensordict.backend import BackendError

DTYPES = [
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("bfloat16", "float16", "float32", "float64", "complex32", "complex64", "complex128"),
]
ALIASES = {"int": "int32", "half": "float16", "float": "float32", "double": "float64"}
MAKERS = {
    "new_zeros": (lambda td, **options: td.new_zeros(1, 2, **options), 0),
    "new_empty": (lambda td, **options: td.new_empty((1, 2), **options), 0),
    "new_ones": (lambda td, **options: td.new_ones([1, 2], **options), 1),
    "new_full": (lambda td, **options: td.new_full((1, 2), fill_value=1, **options), 1),
}


@pytest.mark.parametrize("name", MAKERS)
def test_new_container_has_the_structure_and_one_number(lib, name):
    make, number = MAKERS[name]
    td = make(lib.grid(3).lock_())
    assert (td.shape, td["inner", "deep"].shape, td.is_locked) == ((1, 2), (1, 2, 2), False)
    lib.check(td["obs"], np.full((1, 2, 2), number), "float32")
    lib.check(td["inner", "odd"], np.full((1, 2), number), "bool")
    assert (td["split"], td.get("tag").tolist()) == ("train", [[None, None]])
    lib.check(make(lib.grid(3, start=300), dtype="int8")["id"], [[number] * 2], "int8")


def test_options_of_a_new_container(lib):
    td = lib.make({"x": [1.0], "lazy": lazy_stack([lib.make({"y": [2.0]})])}, [1])
    plain = {"requires_grad": False, "layout": "strided", "pin_memory": False}
    for new in (
        td.new_zeros(2, dtype="int8", device=None, empty_lazy=True, **plain),
        td.new_empty(
            2,
            dtype="int8",
            device=None,
            empty_lazy=True,
            requires_grad=False,
            layout=None,
            pin_memory=None,
        ),
    ):
        assert (new.device, new["lazy"].is_empty()) == (None, True)
    lib.check(td.new_ones(2)["lazy", "y"], [[1], [1]])
    with pytest.raises(BackendError, match="strided"):
        td.new_zeros(2, layout="sparse_coo")
    with pytest.raises(RuntimeError, match="'id'"):
        lib.grid(1).new_full([2], 0.5)


def test_new_tensor_copies_the_data_into_every_entry(lib):
    td, data = lib.grid(3).exclude(("inner", "odd")), lib.array([5, 6])
    new = td.new_tensor(data)
    lib.check(new["obs"], [5, 6], "float32")
    new.zero_()
    lib.check(data, [5, 6])
    lib.check(td.new_tensor([1, 2], dtype="int8")["id"], [1, 2], "int8")
    lib.check(td.new_tensor(lib.grid(1, start=4))["obs"], [[4.25, 4.5]])
    with pytest.raises(KeyError, match="obs"):
        td.new_tensor(td.exclude("obs"))


@pytest.mark.parametrize("name", [*DTYPES, *ALIASES])
@pytest.mark.filterwarnings("ignore:ComplexHalf support")
def test_cast_by_name_gives_that_dtype_or_says_that_the_backend_lacks_it(lib, name):
    td, dtype = lib.make({"x": [0.0, 1.0], "n": [2, 3], "tag": "a"}, [2]), ALIASES.get(name, name)
    try:
        lib.backend.astype([td["x"]], lib.backend.dtype(dtype))
    except (BackendError, TypeError):
        with pytest.raises(RuntimeError, match=dtype):
            getattr(td, name)()
        return
    result = getattr(td, name)(cast_filter=is_floating)
    assert [dtype_name(result[key]) for key in "xn"] == [dtype, "int32"]
    lib.check(result.to("complex64")["x"], [0, 1])
    assert result["tag"] == "a"


def test_type_takes_a_dtype_or_the_name_of_a_tensor_type(lib):
    td = lib.make({"x": [1.5], "n": [2]})
    assert snapshot(td.type("torch.ShortTensor")) == snapshot(td.type(dst_type="int16"))
    lib.check(td.type("int16")["x"], [1], "int16")
    lib.check(td.type("int16", cast_filter=is_integer)["x"], [1.5], "float32")


def test_dtype_predicates(lib):
    arrays = [lib.array([value]) for value in (True, 1, 1.0, 1j)]
    assert [is_bool(x) for x in arrays] == [True, False, False, False]
    assert [is_integer(x) for x in arrays] == [False, True, False, False]
    assert [is_floating(x) for x in arrays] == [False, False, True, False]
    assert [is_inexact(("key",), x) for x in arrays] == [False, False, True, True]
