"""What the adapter relies on in each of torch's private names, so that a change is easy to find."""

import ast
import inspect
import re
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402

from tensordict_torch import _foreach, _private  # noqa: E402


def test_are_functorch_transforms_active_and_is_functorch_wrapped_tensor():
    seen = []

    def look(x):
        seen.append((_private.are_transforms_active(), _private.is_transform_wrapper(x)))
        return x.sum()

    for call in (look, torch.func.vmap(look), torch.func.grad(look)):
        call(torch.ones(2))
    assert seen == [(False, False), (True, True), (True, True)]


def test_current_level_and_maybe_get_level():
    outside = torch.ones(2)

    def look(x):
        assert _private.transform_level_of(x) == _private.current_transform_level()
        assert _private.transform_level_of(outside) != _private.current_transform_level()
        return x.sum()

    assert torch.func.grad(look)(outside).tolist() == [1, 1]


def test_temporarily_pop_interpreter_stack_and_retrieve_current_functorch_interpreter():
    outside = torch.ones(2)

    def look(x):
        with _private.current_transform().lower():
            assert not _private.are_transforms_active()
        with _private.temporarily_pop_interpreter_stack():
            assert not _private.is_transform_wrapper(outside + 1)
        assert _private.is_transform_wrapper(outside + 1)
        return x.sum()

    torch.func.grad(look)(outside)


def test_fake_tensor():
    with torch._subclasses.FakeTensorMode():
        assert isinstance(torch.ones(2), _private.FakeTensor)
    assert not isinstance(torch.ones(2), _private.FakeTensor)


def test_foreach_copy_and_foreach_zero():
    targets = [torch.ones(2), torch.ones(2, 2, dtype=torch.int32)]
    _private.foreach_copy_(targets, [torch.tensor([3.0, 4.0]), torch.tensor([5, 6]).int()])
    assert [x.tolist() for x in targets] == [[3, 4], [[5, 6], [5, 6]]]
    _private.foreach_zero_(targets)
    assert not any(x.any() for x in targets)


def test_foreach_clone():
    if _private.foreach_clone is None:
        assert torch.__version__ < "2.12"
        return
    source = torch.arange(3)
    (clone,) = _private.foreach_clone([source])
    source.zero_()
    assert clone.tolist() == [0, 1, 2]


KERNELS = [(name, 0) for name in _foreach._UNARY.values()]
KERNELS += [(name, 1) for name in (*_foreach._ARITHMETIC.values(), *_foreach._BINARY.values())]
KERNELS += [("addcdiv", 2), ("addcmul", 2), ("lerp", 2)]


@pytest.mark.parametrize(("name", "count"), KERNELS)
def test_foreach_kernels(name, count):
    x, others = torch.tensor([0.25, 0.75]), [torch.tensor([0.5, 2.0])] * count
    expected = getattr(torch, name)(x, *others)
    columns = [[other] for other in others]
    torch.testing.assert_close(_private.foreach(name, in_place=False)([x], *columns)[0], expected)
    _private.foreach(name, in_place=True)([x], *columns)
    torch.testing.assert_close(x, expected)


def test_any_requires_grad():
    plain, leaf = torch.ones(1), torch.ones(1, requires_grad=True)
    assert _private.any_requires_grad([plain, leaf]) is True
    assert _private.any_requires_grad([plain]) is False
    assert _private.any_requires_grad([]) is False


def test_forward_ad_current_level():
    assert not _private.is_forward_ad_active()
    with forward_ad.dual_level():
        assert _private.is_forward_ad_active()


def test_is_view_and_base():
    whole = torch.ones(2, 2)
    assert _private.is_view(whole[0])
    assert not _private.is_view(whole)
    assert _private.base_of(whole[0][0]) is whole
    assert _private.base_of(whole) is whole


def test_get_creation_meta():
    whole = torch.ones(2, requires_grad=True) * 2
    assert not _private.refuses_recorded_writes(whole)
    assert not _private.refuses_recorded_writes(whole[0])
    row = whole.unbind()[0]
    assert _private.refuses_recorded_writes(row)
    with pytest.raises(RuntimeError, match="view"):
        row.add_(1)


def test_set_creation_meta():
    whole, value = torch.zeros(2), torch.ones((), requires_grad=True)
    first, second = whole.unbind()
    _private.allow_recorded_writes([first, second])
    first.add_(value)
    (3 * first + second + whole[0]).backward()
    assert value.grad == 4


def test_len_torch_dispatch_stack_and_disable_current_modes():
    real = torch.ones(2)
    assert not _private.is_intercepted()
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        assert _private.is_intercepted()
        with _private.without_interception():
            assert not _private.is_intercepted()
            assert type(real[0]) is torch.Tensor


def test_disabled_torch_function_impl():
    class Marked(torch.Tensor):
        __torch_function__ = _private.disabled_torch_function

    assert type(torch.ones(2).as_subclass(Marked) + 1) is torch.Tensor


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_view_from_buffer_and_nested_tensor_size():
    buffer = torch.arange(5.0)
    sizes, strides, starts = map(torch.tensor, ([[2], [3]], [[1], [1]], [0, 2]))
    nested = _private.nested_view(buffer, sizes, strides, starts)
    buffer[0] = 9
    assert [part.tolist() for part in nested.unbind()] == [[9, 1], [2, 3, 4]]
    assert _private.nested_sizes(nested).tolist() == [[2], [3]]


def test_assert_async():
    _private.assert_async(torch.tensor(True), "Unseen.")
    with pytest.raises(RuntimeError, match="Seen"):
        _private.assert_async(torch.tensor(False), "Seen.")


def test_module_parameters_buffers_and_modules():
    module, weight, count, child = nn.Module(), nn.Parameter(), torch.ones(1), nn.ReLU()
    _private.parameters_of(module)["weight"] = weight
    _private.buffers_of(module)["count"] = count
    _private.children_of(module)["child"] = child
    assert next(module.parameters()) is weight
    assert next(module.buffers()) is count
    assert next(module.children()) is child


def test_module_forward_hooks_and_load_state_dict_pre_hooks():
    module, state = nn.Module(), {}
    module.register_forward_hook(print)
    assert _private.forward_hooks(module) == [print]
    module.register_load_state_dict_pre_hook(lambda own, state, *_: state.update(owner=own))
    (hook,) = _private.load_state_dict_pre_hooks(module)
    hook(state, "", {}, True, [], [], [])
    assert state == {"owner": module}


class Box:
    def __init__(self, value):
        self.value = value


def test_register_pytree_node_and_register_pytree_flatten_spec():
    _private.register_pytree_node(
        Box,
        lambda box: ([box.value], None),
        lambda values, _: Box(*values),
        serialized_type_name="tests.Box",
        flatten_with_keys_fn=lambda box: ([(_private.MappingKey("value"), box.value)], None),
    )
    _private.register_pytree_flatten_spec(Box, lambda box, spec: [-box.value])
    assert _private.tree_leaves([Box(3)]) == [3]
    ((path, _),), spec = torch.utils._pytree.tree_flatten_with_path(Box(3))
    assert torch.utils._pytree.keystr(path) == "['value']"
    assert torch.fx._pytree.tree_flatten_spec(Box(3), spec) == [-3]


def test_default_collate_fn_map(monkeypatch):
    monkeypatch.setitem(_private.default_collate_fn_map, Box, lambda batch, **_: len(batch))
    assert torch.utils.data.default_collate([Box(1), Box(2)]) == 2


def test_apply():
    class Child(_private.WatchedModule):
        def _tensors_replaced(self):
            seen.append(self.weight.dtype)

    seen, child = [], Child()
    child.weight = nn.Parameter(torch.ones(1))
    nn.Sequential(child).double()
    assert seen == [torch.float64]


def test_pytree_functions_stop_at_chosen_leaves_and_at_unregistered_classes(monkeypatch):
    tree = {"a": [1, 2], "b": (3,)}
    leaves, _ = _private.tree_flatten(tree, is_leaf=lambda value: isinstance(value, list))
    assert leaves == [[1, 2], 3]
    assert _private.tree_map(lambda a, b: a + b, tree, tree) == {"a": [2, 4], "b": (6,)}
    monkeypatch.delitem(_private.SUPPORTED_NODES, list)
    assert _private.tree_leaves(tree) == [[1, 2], 3]


def test_ragged_idx_and_version():
    values, offsets = torch.zeros(2, 5), torch.tensor([0, 2, 5])
    jagged = torch.nested.nested_tensor_from_jagged(values, offsets, jagged_dim=2)
    assert _private.ragged_dim(jagged) == 2
    before = _private.version_of(jagged)
    jagged.values().add_(1)
    assert _private.version_of(jagged) > before


def test_tensor_guards_compare_all_but_values_and_addresses():
    check = _private.geometry_check([torch.ones(2, 2), torch.ones(3, dtype=torch.complex64)])
    square, wave = torch.zeros(2, 2), torch.zeros(3, dtype=torch.complex64)
    assert check(square, wave)
    others = [square.T, square[:1], square.int(), square.to("meta"), square.to_sparse()]
    with torch.inference_mode():
        others.append(square.clone())
    assert not any(check(other, wave) for other in [*others, nn.Parameter(square)])
    assert not check(square, wave.conj())


def test_dict_version_changes_with_the_dict():
    entries = {"a": [], "b": []}
    versions = [_private.dict_version(entries)]
    assert _private.dict_version(entries) == versions[0]
    for change in (lambda: entries.update(a=[]), lambda: entries.pop("b"), entries.clear):
        change()
        versions.append(_private.dict_version(entries))
    assert len({*versions, _private.dict_version({})}) == 5


def test_each_name_has_a_test():
    tests = Path(__file__).read_text(encoding="utf-8")
    assert [name for name in _private.__all__ if not re.search(rf"_private\.{name}\b", tests)] == []


def test_no_other_module_of_the_adapter_uses_a_private_name_of_torch():
    owners = (torch, torch.Tensor, nn.Module(), forward_ad, torch.distributed)
    private = {name for owner in owners for name in dir(owner) if re.match("_[^_]", name)}
    folder, found = Path(inspect.getfile(_private)).parent, []
    for path in set(folder.glob("*.py")) - {folder / "_private.py"}:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            is_attribute = isinstance(node, ast.Attribute) and node.attr in private
            is_import = isinstance(node, (ast.Import, ast.ImportFrom))
            if is_attribute or (is_import and re.search(r" torch\b.*[. ]_", ast.unparse(node))):
                found.append(f"{path.name}: {ast.unparse(node)}")
    assert found == []


def test_add_batch_dim_makes_a_tensor_one_that_vmap_maps():
    rows = torch.arange(6).reshape(3, 2)

    def row(_):
        return _private.add_batch_dim(rows, 0, _private.current_transform_level())

    assert torch.vmap(row, out_dims=1)(torch.ones(3)).equal(rows.T)


def test_the_functions_that_flatten_for_the_transforms_have_their_names():
    steps = [
        _private.VMAP_INPUTS,
        _private.VMAP_OUTPUTS,
        _private.VMAP_CHUNKS,
        _private.SPREAD_DIMS,
    ]
    for module, name in steps:
        assert getattr(sys.modules[module], name).__qualname__ == name
    assert vars(sys.modules[_private.SPREAD_DIMS[0]]) is _private.PYTREE_GLOBALS
    for transform, (module, name) in [
        (torch.func.jacrev, _private.JACREV),
        (torch.func.jacfwd, _private.JACFWD),
    ]:
        made = transform(torch.sin)
        assert (made.__globals__["__name__"], made.__code__.co_qualname) == (module, name)


def test_the_compiler_can_be_given_back_the_attributes_of_an_object_from_a_subgraph():
    class Box:
        pass

    tables = []

    def keep(context):
        tables.append(_private.attribute_table(context)[1])

    def restore(context):
        _private.restore_attributes(_private.attribute_table(context)[1], tables[-1])

    def flatten(box):
        _private.at_compile_time(restore)
        return [box.tensor], None

    def branch(x):
        _private.at_compile_time(keep)
        box = Box()
        box.tensor = x + 1
        return box

    _private.register_pytree_node(Box, flatten, lambda leaves, _: leaves[0])
    x = torch.ones(1)
    assert torch.cond(x > 0, branch, branch, (x,)).tolist() == [2]
    assert _private.tree_flatten({"x": [1, 2]})[0] == [1, 2]
