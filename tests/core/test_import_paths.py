"""The import paths and the settings that programs know from PyTorch's tensordict."""

import importlib
import subprocess
import sys

import pytest

import tensordict
from tensordict import TensorDict, lazy_legacy, list_to_stack, set_lazy_legacy, set_list_to_stack

NAMES = {
    "tensorclass": "tensorclass TensorClass NonTensorData NonTensorStack from_dataclass",
    "tensordict": "TensorDict TensorDictBase LazyStackedTensorDict NestedKey pad_sequence",
    "base": "TensorDictBase is_tensor_collection",
    "utils": "NestedKey is_tensorclass is_non_tensor unravel_key set_list_to_stack",
    "functional": "pad pad_sequence merge_tensordicts make_tensordict dense_stack_tds",
}


@pytest.mark.parametrize("path", NAMES)
def test_a_path_gives_the_objects_of_the_top_level(path):
    module = importlib.import_module(f"tensordict.{path}")
    for name in NAMES[path].split():
        assert getattr(module, name) is getattr(tensordict, name), name
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_the_decorator_outlasts_the_import_of_its_module_and_no_framework_loads():
    program = (
        "import sys, tensordict.tensorclass, tensordict.tensordict\n"
        "from tensordict.tensorclass import TensorClass\n"
        "from tensordict import tensorclass\n"
        "@tensorclass\n"
        "class Pair:\n"
        "    x: int\n"
        "print(isinstance(Pair(1), TensorClass), {'torch', 'jax'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "True set()\n", done.stderr


@pytest.mark.parametrize(("setting", "ours"), [(set_list_to_stack, True), (set_lazy_legacy, False)])
def test_a_setting_takes_the_value_that_names_our_behaviour(setting, ours):
    setting(ours).set()

    @setting(ours)
    def build():
        return TensorDict(tag=["a", "b"], batch_size=[2])

    with setting(ours):
        both = tensordict.stack([build(), build()])
    assert (type(both), both[0, 1]["tag"]) == (TensorDict, "b")
    assert (list_to_stack(), lazy_legacy()) == (True, False)
    with pytest.raises(ValueError, match=f"Only {ours} is supported"):
        setting(not ours)
