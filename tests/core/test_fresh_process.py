"""What depends on the state of the process: imports, the environment and installed plugins."""

import os
import subprocess
import sys
import textwrap
from importlib.util import find_spec

import pytest

FRAMEWORKS = ("torch", "jax", "cupy")
PLUGIN = """
import numpy as np
from tensordict.backend import Backend

class Tagged(np.ndarray):
    pass

class TaggedBackend(Backend):
    array_types = (Tagged,)

    def __init__(self):
        super().__init__("tagged", np)

    def from_numpy(self, array, device=None, copy=None):
        return array.view(Tagged)
"""


@pytest.fixture
def run(tmp_path):
    def run(code, **variables):
        """Run a program in `tmp_path`, which is then on its path, and return its output."""
        environment = {k: v for k, v in os.environ.items() if k != "TENSORDICT_BACKEND"}
        done = subprocess.run(
            [sys.executable, "-W", "error", "-c", textwrap.dedent(code)],
            cwd=tmp_path,
            env={**environment, **variables},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def install(folder, name, module, source):
    """Lay out a distribution whose entry point `name` is `TaggedBackend` of a new module."""
    (folder / f"{module}.py").write_text(source)
    info = folder / f"{module}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        f"[tensordict.backends]\n{name} = {module}:TaggedBackend\n"
    )


def test_using_numpy_imports_no_other_framework(run):
    code = f"""
        import pickle, sys, tensordict
        from tensordict.backend import available_backends
        td = tensordict.TensorDict(x=[1, 2], tag=["a", "b"], batch_size=[2])
        repr(tensordict.pad_sequence([td[[1]] + 1, td.to("cpu", "float32")]))
        pickle.loads(pickle.dumps(td)), available_backends()
        print(td.backend, [name for name in {FRAMEWORKS} if name in sys.modules])
    """
    assert run(code) == "numpy []"


@pytest.mark.parametrize("name", ["numpy", "torch", "jax"])
def test_environment_variable_pins_the_default(run, name):
    if not find_spec(name):
        pytest.skip(f"{name} is not installed")
    code = """
        import numpy as np, tensordict
        print(tensordict.get_default_backend(), tensordict.TensorDict(x=np.zeros(2)).backend)
    """
    assert run(code, TENSORDICT_BACKEND=name) == f"{name} {name}"


def test_misspelled_environment_variable_is_named_at_first_use(run):
    code = """
        import tensordict
        try:
            tensordict.TensorDict(x=1)
        except ValueError as error:
            print(error)
    """
    message = run(code, TENSORDICT_BACKEND="nonesuch")
    assert "nonesuch" in message
    assert "TENSORDICT_BACKEND" in message


def test_framework_that_fails_to_import_is_named(run, tmp_path):
    (tmp_path / "jax.py").write_text("raise ImportError('broken on purpose')")
    code = """
        import tensordict
        try:
            tensordict.TensorDict(backend="jax")
        except RuntimeError as error:
            print(error)
    """
    assert "broken on purpose" in run(code)


def test_entry_point_is_listed_at_once_and_loaded_on_demand(run, tmp_path):
    install(tmp_path, "tagged", "tagged_plugin", PLUGIN)
    code = """
        import sys, numpy as np, tensordict
        from tensordict.backend import available_backends
        print("tagged" in available_backends(), "tagged_plugin" in sys.modules)
        td = tensordict.TensorDict(x=np.arange(3), batch_size=[3], backend="tagged")[1:]
        print(td.backend, type(td["x"]).__name__, td["x"].tolist())
    """
    assert run(code).splitlines() == ["True False", "tagged Tagged [1, 2]"]


def test_entry_point_is_found_from_an_array_of_its_library(run, tmp_path):
    install(tmp_path, "tagged", "tagged", PLUGIN)
    code = """
        import numpy as np, tagged, tensordict
        print(tensordict.TensorDict(x=np.zeros(2).view(tagged.Tagged)).backend)
    """
    assert run(code) == "tagged"


def test_broken_plugin_spares_the_other_backends(run, tmp_path):
    install(tmp_path, "broken", "broken_plugin", "raise ImportError('broken on purpose')")
    code = """
        import numpy as np, tensordict
        print(tensordict.TensorDict(x=np.zeros(2), n=1).backend)
        try:
            tensordict.TensorDict(backend="broken")
        except (ImportError, RuntimeError) as error:
            print("broken on purpose" in str(error))
    """
    assert run(code).splitlines() == ["numpy", "True"]


def test_registered_backend_claims_its_arrays_until_replaced(run, tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    code = """
        import numpy as np, plugin
        from tensordict.backend import get_backend, register_backend
        array = np.zeros(2).view(plugin.Tagged)
        print(get_backend(array).name)
        first = register_backend(plugin.TaggedBackend())
        print(get_backend(array) is get_backend("tagged") is first)
        second = register_backend(plugin.TaggedBackend(), replace=True)
        print(get_backend(array) is second, get_backend(np.zeros(2)).name)
    """
    assert run(code).splitlines() == ["numpy", "True", "True numpy"]


def test_standard_library_without_an_adapter_gets_the_base_class(run):
    if not find_spec("array_api_strict"):
        pytest.skip("array_api_strict is not installed")
    code = """
        import array_api_strict as xp, tensordict
        from tensordict.backend import Backend, get_backend
        td = tensordict.TensorDict(n=1, x=xp.zeros(2))
        print(td.backend, td.xp is xp, type(get_backend(td["x"])) is Backend)
    """
    assert run(code) == "array_api_strict True True"


def test_importing_loads_no_file_format(run):
    code = """
        import sys, tensordict
        print(sorted(n for n in sys.modules if '._io.' in n or '._parallel.' in n))
    """
    assert run(code) == "['tensordict._io.location', 'tensordict._parallel.handles']"


def test_sending_to_a_worker_imports_nothing(run):
    """A queue's thread does it, and a child that is forked during an import waits for ever."""
    code = """
        import sys, tempfile
        from multiprocessing.reduction import ForkingPickler
        from tensordict import TensorDict
        with tempfile.TemporaryDirectory() as folder:
            for share in (TensorDict.copy, TensorDict.share_memory_, lambda td: td.save(folder)):
                td = share(TensorDict(x=[1, 2], tag=["a", "b"], batch_size=[2]))
                before = set(sys.modules)
                ForkingPickler.loads(ForkingPickler.dumps(td))
                print(sorted(set(sys.modules) - before))
            del td
    """
    assert run(code).split() == ["[]"] * 3
