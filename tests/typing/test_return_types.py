"""A public call returns `Any` only for a reason that is listed here."""

import importlib
import inspect
import typing

MODULES = ["", ".func", ".nested", ".pytree", ".routing", ".testing", ".utils"]

# Arrays of different backends share no type, and an entry may be an array or any object.
ARRAYS_OR_ENTRIES = """
    argmax argmin cat_from_tensordict cu_seqlens data expand_as_right expand_right get get_at
    get_nestedtensor get_non_tensor isin lengths logsumexp make_memmap make_memmap_from_storage
    make_memmap_from_tensor mask max mean min offsets pop setdefault sizes stack_from_tensordict sum
    to_dict to_native to_padded_tensor to_pytree tolist values
"""
# Objects of a library that may not be installed.
FOREIGN = "device dtype file tgt_device tgt_dtype tgt_shape to_arrow xp"
# The data or a setting decides the class, which may be a record's.
DECIDED_BY_DATA = """
    current dense_stack_tds from_consolidated from_list from_remote_init from_safetensors lazy_stack
    maybe_dense_stack maybe_to_stack skip_existing unflatten unpack unpack_sequences where
"""
ON_THE_BASE_CLASS = {
    "cat_from_tensordict", "data", "device", "dtype", "from_consolidated", "from_remote_init",
    "from_safetensors", "get", "get_at", "get_non_tensor", "make_memmap",
    "make_memmap_from_storage", "make_memmap_from_tensor", "pop", "setdefault",
    "stack_from_tensordict", "to_pytree", "tolist", "xp",
}  # fmt: skip


def returns_any(member):
    function = getattr(member, "__func__", None) or getattr(member, "fget", None) or member
    if not inspect.isfunction(function) or not function.__module__.startswith("tensordict"):
        return False
    signatures = typing.get_overloads(function) or [function]
    return all(each.__annotations__.get("return") in (typing.Any, "Any") for each in signatures)


def members_that_return_any(cls):
    names = [name for name in dir(cls) if not name.startswith("_")]
    return {name for name in names if returns_any(inspect.getattr_static(cls, name))}


def test_the_methods_of_every_container_have_their_types():
    from tensordict import TensorDictBase

    assert members_that_return_any(TensorDictBase) == ON_THE_BASE_CLASS


def test_the_other_public_calls_have_their_types():
    found = set()
    for suffix in MODULES:
        module = importlib.import_module(f"tensordict{suffix}")
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value):
                found |= members_that_return_any(value)
            elif returns_any(value):
                found.add(name)
    assert found == set(f"{ARRAYS_OR_ENTRIES} {FOREIGN} {DECIDED_BY_DATA}".split())


def test_the_annotations_of_public_calls_can_be_resolved():
    import tensordict

    owners = [tensordict, tensordict.TensorDictBase, tensordict.LazyStackedTensorDict]
    calls = [getattr(x, name) for x in owners for name in dir(x) if not name.startswith("_")]
    calls = [call for call in calls if inspect.isfunction(call) or inspect.ismethod(call)]
    assert len([typing.get_type_hints(call) for call in calls]) > 500
