"""The project's checks. `nox` runs the quicker ones, and `nox --list` describes them.

Arguments after `--` go to pytest or to the benchmark: `nox -s torch -- -k stack`. With `-R`,
a session reuses its environment from the last run.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import nox

nox.needs_version = ">=2026.10.20"
nox.options.default_venv_backend = "virtualenv"
nox.options.download_python = "never"
nox.options.error_on_missing_interpreters = False

ROOT = Path(__file__).parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]

PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
TEST_TOOLS = [
    "pytest>=8.4",
    "pytest-xdist",
    "hypothesis",
    "ml_dtypes",
    "einops",
    "safetensors",
    "jaxtyping",
]
DATA_LIBRARIES = ["pandas", "polars", "xarray", "awkward", "scipy", "fsspec"]
TORCH = "torch==2.13.0"
PEER = "tensordict==0.15.7"
RUFF = "ruff==0.17.8"
MYPY = "mypy==2.5.0"
PYRIGHT = "pyright@1.1.414"  # An npm package.
IMPORT_LINTER = "import-linter==2.18"
SITE_TOOLS = ["zensical==0.1.6", "mkdocstrings-python==2.0.12"]

# What a machine with a GPU adds. torch brings the CUDA 13 toolkit, so the others must use that too.
JAX_ON_GPU, CUPY_ON_GPU = "jax[cuda13]", "cupy-cuda13x[ctk]"
# By default, the first JAX process takes most of a GPU's memory.
SHARE_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def expose_pyenv() -> None:
    """Put pyenv's interpreters at the end of the path: its shims run only the selected ones."""
    pyenv = shutil.which("pyenv")
    if pyenv is not None:
        root = subprocess.run([pyenv, "root"], capture_output=True, text=True).stdout.strip()
        folders = [bin for name in PYTHONS for bin in Path(root).glob(f"versions/{name}.*/bin")]
        os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], *map(str, folders)])


expose_pyenv()


def newest_python() -> str:
    """Return the newest of `PYTHONS` that this machine has."""
    return next((name for name in PYTHONS[::-1] if shutil.which(f"python{name}")), PYTHONS[0])


def has_gpu() -> bool:
    """Tell whether this machine has an NVIDIA GPU with a working driver."""
    tool = shutil.which("nvidia-smi")
    return tool is not None and subprocess.run([tool, "-L"], capture_output=True).returncode == 0


nox.options.allow_parallel = not has_gpu()  # Two frameworks might not fit on one.
nox.options.parallel = "auto"
# Compile the modules that are used, once each, instead of all of them or all of them every time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["PIP_NO_COMPILE"] = "0"  # pip reads this as the value of `compile`.


def skip_on_intel_macs(session: nox.Session) -> None:
    """Skip a session that needs torch or JAX where they cannot be installed."""
    if sys.platform == "darwin" and platform.machine() == "x86_64":
        session.skip("torch and JAX have no wheels for macOS on Intel.")


def files(pattern: str) -> list[str]:
    """Return the project's files that match a glob pattern."""
    return sorted(str(path.relative_to(ROOT)) for path in ROOT.glob(pattern))


def python_in(environment: Path) -> str:
    """Return the interpreter of a virtual environment."""
    return str(environment.absolute() / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))


def python_of(session: nox.Session, name: str) -> str:
    """Return the interpreter of the session `name`, which `session` must require."""
    return python_in(session.cache_dir.parent / name)


def oldest(requirements: list[str]) -> list[str]:
    """Pin requirements to their lower bounds."""
    return [requirement.replace(">=", "==") for requirement in requirements]


def conformance(
    session: nox.Session, backend: str, *extra: str, env: dict[str, str] | None = None
) -> None:
    """Run the conformance tests on one backend, with more paths or options for pytest."""
    arguments = [f"--backend={backend}", "tests/conformance", *extra, *session.posargs]
    session.run("pytest", "-q", *arguments, env=env)


def quick_xla(session: nox.Session) -> dict[str, str]:
    """Return the variables that have XLA compile quickly for the CPU, at the cost of slower code.

    The tests compile thousands of tiny programs and run each once. JAX still traces and compiles
    every one, so tests that count compilations are unaffected. `newest` keeps XLA's defaults.
    """
    flags = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
    program = "from importlib.metadata import version; print(version('jaxlib'))"
    jaxlib = session.run("python", "-c", program, silent=True, log=False) or ""
    if jaxlib.startswith("0.10."):  # Later ones may lack this flag, and XLA then aborts.
        flags.append("--xla_cpu_use_fusion_emitters=false")
    return {} if has_gpu() else {"XLA_FLAGS": " ".join(flags)}


# One framework at a time, so that none can lean on another. The slowest sessions start first.


@nox.session
@nox.parametrize("arrays", ["committed", "uncommitted"], ids=["committed", "uncommitted"])
def jax_devices(session: nox.Session, arrays: str) -> None:
    """Test with JAX on a CPU device that stands in for a GPU."""
    skip_on_intel_macs(session)
    session.install("-e", ".[jax]", *TEST_TOOLS)
    conformance(session, "jax", "--simulated-gpu", "-k", f"jax:{arrays}", env=quick_xla(session))


@nox.session
@nox.parametrize("x64", [1, 0])
def jax(session: nox.Session, x64: int) -> None:
    """Test with JAX's default types, or with 64-bit types and compiling at every first call."""
    skip_on_intel_macs(session)
    on_gpu = [JAX_ON_GPU] if has_gpu() and sys.platform == "linux" else []
    session.install("-e", ".[jax]", *on_gpu, "optax", *TEST_TOOLS)
    env = {"JAX_ENABLE_X64": str(x64), **SHARE_GPU, **quick_xla(session)}
    env |= {"TENSORDICT_JAX_COMPILE_AFTER": "0"} if x64 else {}
    conformance(session, "jax", *files("tests/backends/test_jax*.py"), env=env)


@nox.session(python=newest_python())
def newest(session: nox.Session) -> None:
    """Test with the newest JAX and NumPy as they come. They need a newer Python than the rest."""
    skip_on_intel_macs(session)
    session.install("--upgrade", "-e", ".[jax]", "jax", "numpy", "optax", *TEST_TOOLS)
    conformance(session, "jax", *files("tests/backends/test_jax*.py"))


@nox.session
def torch(session: nox.Session) -> None:
    """Test with torch. Its compiler needs a C++ compiler on the path."""
    skip_on_intel_macs(session)
    session.install("-e", ".", TORCH, "setuptools", *TEST_TOOLS)
    conformance(session, "torch", *files("tests/backends/test_torch*.py"))
    conformance(session, "torch", "--unread-indices", "-k", "index or write or gather")


@nox.session(default=False)
@nox.parametrize("version", [*oldest(EXTRAS["torch"]), "torch"], ids=["oldest", "newest"])
def torch_versions(session: nox.Session, version: str) -> None:
    """Test with the oldest torch that the package declares, or the newest. Each is several GB."""
    skip_on_intel_macs(session)
    session.install("--upgrade", "-e", ".", version, "setuptools", *TEST_TOOLS)
    conformance(session, "torch", *files("tests/backends/test_torch*.py"))


@nox.session(python=PYTHONS)
def numpy(session: nox.Session) -> None:
    """Test with NumPy alone."""
    session.install("-e", ".", *TEST_TOOLS)
    conformance(session, "numpy", "tests/core")


@nox.session(python=PYTHONS[0])
def numpy_oldest(session: nox.Session) -> None:
    """Test with the oldest dependencies that the package declares, and inject faults in stores."""
    session.install("-e", ".", *oldest(PROJECT["dependencies"]), *TEST_TOOLS)
    conformance(session, "numpy", "tests/core", "tests/storage")


@nox.session(default=False)
def windows(session: nox.Session) -> None:
    """Test NumPy and stores on CPython for Windows, under Wine. On Windows, run `numpy_oldest`."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        session.skip("This session runs Wine, on x86-64 Linux.")
    for tool in ("wine", "micromamba"):
        if shutil.which(tool) is None:
            session.skip(f"{tool} is not on the path. This session needs wine and micromamba.")
    folder, version = Path(session.create_tmp()).absolute(), PYTHONS[0]
    python, packages = folder / "python", folder / "packages"
    create = ["create", "-qy", "-p", str(python), "--platform=win-64", "-c", "conda-forge"]
    session.run_install("micromamba", *create, f"python={version}", external=True)
    wheels = ["--platform=win_amd64", f"--python-version={version}", "--only-binary=:all:"]
    # Wine 8 lacks a system library that safetensors needs. pytest needs colorama on Windows.
    tools = [*[tool for tool in TEST_TOOLS if tool != "safetensors"], "colorama"]
    requirements = [*oldest(PROJECT["dependencies"]), *tools]
    session.install("--upgrade", f"--target={packages}", *wheels, *requirements)
    env = {
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        # No prompts to install .NET or a browser, and Python's own C runtime, which is complete.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",
        "PYTHONPATH": ";".join([f"Z:{path}" for path in (ROOT, ROOT / "backends", packages)]),
    }
    tests = ["tests/conformance", "tests/core", "tests/storage", "tests/formats/test_replace.py"]
    pytest = [str(python / "python.exe"), "-m", "pytest", "-q", "-rfEs", "--backend=numpy", *tests]
    # Under Wine, Python starts only if its output is a pipe.
    output = session.run("wine", *pytest, *session.posargs, env=env, external=True, silent=True)
    session.log(output)


@nox.session
def strict(session: nox.Session) -> None:
    """Test with array-api-strict, which has no adapter."""
    session.install("-e", ".", "array-api-strict", *TEST_TOOLS)
    conformance(session, "array_api_strict")
    conformance(session, "array_api_strict", "--on-disk", "-k", "not (device1 or store)")


@nox.session
def cupy(session: nox.Session) -> None:
    """Test with CuPy. Without a GPU, skip the tests that need values."""
    if sys.platform == "darwin":
        session.skip("CuPy has no wheel for macOS.")
    toolkit = [CUPY_ON_GPU] if has_gpu() else []
    session.install("-e", ".[cupy-cuda13]", *toolkit, *TEST_TOOLS)
    # The tests skip themselves if CuPy is missing, which would hide a broken install.
    session.run("python", "-c", "import cupy")
    conformance(session, "cupy", *files("tests/backends/test_cupy*.py"), "-rfEs")


@nox.session
def dask(session: nox.Session) -> None:
    """Test with Dask arrays, whose adapter is found through its entry point."""
    session.install("-e", ".[dask]", *TEST_TOOLS)
    env = {"DASK_SCHEDULER": "synchronous"}  # Threads cost more than these small graphs.
    conformance(session, "dask", *files("tests/backends/test_dask*.py"), env=env)


# All frameworks together. They are slow to install, so these sessions share one environment.


@nox.session(default=False)
def frameworks(session: nox.Session) -> None:
    """Build the environment that interop, scale, types, doctests, parity and bench share."""
    skip_on_intel_macs(session)
    extras = "jax,cupy-cuda13" if has_gpu() else "jax"
    toolkit = [CUPY_ON_GPU] if has_gpu() else []
    libraries = [TORCH, "optax", "array-api-strict", *toolkit, MYPY, *TEST_TOOLS, *DATA_LIBRARIES]
    libraries += ["accelerate", "cloudpickle", "datasets", "flax", "lightning", "transformers"]
    libraries += ["gymnasium"]
    session.install(
        "-e", f".[{extras},tables,safetensors,hdf5,zarr,urls,progress,dask]", *libraries
    )


def run_shared(
    session: nox.Session, *arguments: str, success_codes: tuple[int, ...] = (0,)
) -> None:
    """Run Python in the environment of the `frameworks` session."""
    skip_on_intel_macs(session)
    session.run(python_of(session, "frameworks"), *arguments, success_codes=success_codes)


@nox.session(python=False, requires=["frameworks"])
def interop(session: nox.Session) -> None:
    """Test conversions, mixes of frameworks, file formats and the example programs."""
    folders = ["tests/interop", "tests/formats", "tests/examples"]
    run_shared(session, "-m", "pytest", "-q", *folders, *session.posargs)


@nox.session(python=False, requires=["frameworks"])
def torch_device(session: nox.Session) -> None:
    """Test with torch on a device that is written in Python, and stands in for a GPU."""
    pytest = ["-m", "pytest", "-q", "--backend=torch", "--simulated-gpu", "tests/conformance"]
    run_shared(session, *pytest, *session.posargs)


@nox.session(python=False, requires=["frameworks"])
def trainers(session: nox.Session) -> None:
    """Test with Lightning, accelerate, flax and orbax, and test the manual's recipes."""
    run_shared(session, "-m", "pytest", "-q", "tests/trainers", "tests/recipes", *session.posargs)


@nox.session(python=False, requires=["frameworks"])
def scale(session: nox.Session) -> None:
    """Test work that spans processes, on local pools and clusters."""
    run_shared(session, "-m", "pytest", "-q", "tests/scale", *session.posargs)


@nox.session(python=False, requires=["frameworks"])
def calls(session: nox.Session) -> None:
    """Require that the tests call every method that the page on API coverage lists."""
    topics = ("autograd", "distributed", "modules")
    torch_only = [f"tests/backends/test_torch_{topic}.py" for topic in topics]
    tests = ["tests/conformance", "tests/formats", *torch_only, "--ignore-glob=*_programs.py"]
    run_shared(session, "tests/api/calls.py", "-q", "--backend=numpy", "--fused", *tests)


@nox.session(python=False, default=False, requires=["frameworks"])
def fused(session: nox.Session) -> None:
    """Test fused containers on torch, JAX and array-api-strict. `calls` does that on NumPy."""
    backends = [f"--backend={name}" for name in ("torch", "jax", "array_api_strict")]
    pytest = ["-m", "pytest", "-q", "--numprocesses=2", "--fused", *backends, "tests/conformance"]
    run_shared(session, *pytest, *session.posargs)


@nox.session(python=False, default=False, requires=["frameworks"])
def coverage(session: nox.Session) -> None:
    """Require that the tests take 95% of the core's lines, and 95% of its branches."""
    run_shared(session, "-m", "pip", "install", "-q", "pytest-cov")
    run_shared(session, "-m", "coverage", "erase")
    pytest = ["-m", "pytest", "-q", "--numprocesses=2", "--cov", "--cov-append", "--cov-report="]
    folders = ["conformance", "core", "storage", "formats", "interop", "scale", "backends"]
    backends = [f"--backend={name}" for name in ("numpy", "array_api_strict", "torch", "jax")]
    # torch's compiler runs the code that it rewrote, which counts for nothing.
    chosen = [*[f"tests/{name}" for name in folders], "--ignore-glob=*torch_compile*"]
    run_shared(session, *pytest, *chosen, *backends)
    on_disk = ["--backend=array_api_strict", "--on-disk", "-k", "not (device1 or store)"]
    run_shared(session, *pytest, "tests/conformance", *on_disk)

    report = ROOT / "build/coverage.json"
    run_shared(session, "-m", "coverage", "json", "-o", str(report))
    totals = json.loads(report.read_text(encoding="utf-8"))["totals"]
    lines = totals["covered_lines"] / totals["num_statements"]
    branches = totals["covered_branches"] / totals["num_branches"]
    verdict = session.log if min(lines, branches) >= 0.95 else session.error
    verdict(f"The tests take {lines:.1%} of the lines and {branches:.1%} of the branches.")


def install_pyright(session: nox.Session) -> None:
    """Install pyright into the cache, unless it is there already, and put it on the path."""
    folder = session.cache_dir.absolute() / PYRIGHT
    programs = folder / "node_modules/.bin"
    if not (programs / "pyright").exists():
        if shutil.which("npm") is None:
            session.warn("npm is not on the path, so pyright cannot be installed.")
            return
        options = ["--no-audit", "--no-fund", f"--prefix={folder}"]
        session.run("npm", "install", *options, PYRIGHT, external=True, silent=True)
    session.env["PATH"] = os.pathsep.join([str(programs), os.environ["PATH"]])


@nox.session(python=False, requires=["frameworks"])
def types(session: nox.Session) -> None:
    """Check the source with mypy, and users' programs with both mypy and pyright."""
    run_shared(session, "-m", "mypy", *session.posargs)
    install_pyright(session)
    run_shared(session, "-m", "pytest", "-q", "-rs", "tests/typing")


@nox.session(python=False, requires=["frameworks"])
def doctests(session: nox.Session) -> None:
    """Run the examples in the docstrings, the README and the manual."""
    pytest = ["-m", "pytest", "-q", "-p", "doctest_setup", *session.posargs]
    # Importing torch changes what numbers become, so each group and page has its own process.
    core = ["tensordict", "backends/tensordict_numpy"]
    # The module for another operating system cannot be imported.
    run_shared(session, *pytest, "--doctest-modules", *core, "--ignore=tensordict/_system")
    for adapter in ("backends/tensordict_torch", "backends/tensordict_jax"):
        # pytest exits with 5 if it finds no examples.
        run_shared(session, *pytest, "--doctest-modules", adapter, success_codes=(0, 5))
    for page in ["README.md", *files("docs/**/*.md")]:
        if ">>>" in (ROOT / page).read_text(encoding="utf-8"):
            run_shared(session, *pytest, "--doctest-glob=*.md", page)


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into build/manual, and fail on a broken link or docstring."""
    session.install("-e", ".", *SITE_TOOLS, RUFF)  # ruff lays out the signatures.
    session.run("python", "docs/theme/pages.py")
    session.run("zensical", "build", "--strict", "--clean", "--config-file=.zensical.yml")


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting and the direction of imports."""
    session.install("-e", ".", RUFF, IMPORT_LINTER)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports")


def check_installed(session: nox.Session, environment: Path, source: str) -> None:
    """Install from a source into a new environment, and run the examples that need only NumPy."""
    python = python_in(environment)
    session.run("python", "-m", "venv", "--without-pip", str(environment))
    install = ["-m", "pip", "--python", python, "install", "--no-compile", source]
    session.run("python", *install, silent=True)
    for name in ["tensordict", *[Path(adapter).name for adapter in files("backends/tensordict_*")]]:
        if not any(environment.glob(f"**/site-packages/{name}/py.typed")):
            session.error(f"{source} did not install {name} with its py.typed.")
    for example in (["batch_text.py"], ["rl.py", "--iterations=3"]):
        # -I keeps PYTHONPATH, which may name the checkout, from standing in for the install.
        session.run(python, "-I", "-W", "error", *example, external=True, silent=True)


@nox.session
def package(session: nox.Session) -> None:
    """Install the sdist, the wheel and the last commit outside the checkout, and run examples."""
    session.install("build")
    with tempfile.TemporaryDirectory() as folder:
        outside = Path(folder)
        session.run("python", "-m", "build", "--outdir", folder, silent=True)
        sources = [str(next(outside.glob(pattern))) for pattern in ("*.tar.gz", "*.whl")]
        if (ROOT / ".git").exists():
            sources.append(f"git+{ROOT.as_uri()}")
        else:
            session.warn("This is not a git checkout, so only the sdist and the wheel are tested.")
        shutil.copytree(ROOT / "docs/examples", outside / "examples")
        with session.chdir(outside / "examples"):
            for place, source in enumerate(sources):
                check_installed(session, outside / f"environment{place}", source)


@nox.session(default=False)
def peer(session: nox.Session) -> None:
    """Build an environment with PyTorch's tensordict, which has the same import name."""
    skip_on_intel_macs(session)
    # TorchRL's mock environments import pytest.
    session.install(TORCH, PEER, "h5py", "pytest", "safetensors", "zarr")


@nox.session(python=False, requires=["frameworks", "peer"])
def parity(session: nox.Session) -> None:
    """Run the same random programs on this library and on PyTorch's tensordict."""
    option = f"--peer-python={python_of(session, 'peer')}"
    run_shared(session, "-m", "pytest", "-q", "tests/parity", option, *session.posargs)


def install_clients(session: nox.Session, name: str) -> Path:
    """Install a file of tests/clients/requirements into a folder, unless it is there already."""
    skip_on_intel_macs(session)
    requirements = ROOT / f"tests/clients/requirements/{name}.txt"
    folder = session.cache_dir.absolute() / "clients" / name
    python = python_of(session, "frameworks")
    # Compiled packages belong to one version of Python.
    wanted = f"{sys.version}\n{requirements.read_text(encoding='utf-8')}"
    receipt = folder / "installed.txt"
    if not receipt.exists() or receipt.read_text(encoding="utf-8") != wanted:
        shutil.rmtree(folder, ignore_errors=True)
        options = ["-q", "--no-deps", f"--target={folder}", f"--requirement={requirements}"]
        session.run(python, "-m", "pip", "install", *options)
        receipt.write_text(wanted, encoding="utf-8")
    return folder


def compare_clients(session: nox.Session, requirements: list[str], *selection: str) -> None:
    """Install clients, and run some of the tests that compare their results with the peer's."""
    folders = [install_clients(session, name) for name in requirements]
    options = [f"--clients={folders[0].parent}", f"--clients-peer={python_of(session, 'peer')}"]
    pytest = ["-m", "pytest", "-q", "tests/clients", *selection]
    run_shared(session, *pytest, *options, *session.posargs)


@nox.session(python=False, requires=["frameworks", "peer"])
def clients(session: nox.Session) -> None:
    """Compare TorchRL's results here and on PyTorch's tensordict, and install beside TorchRL."""
    compare_clients(session, ["torchrl", "uv"], "-k", "not test_other")


@nox.session(python=False, default=False, requires=["frameworks", "peer"], allow_parallel=False)
def clients_others(session: nox.Session) -> None:
    """Do what `clients` does for ten more libraries, and for the other ways to install."""
    requirements = [Path(file).stem for file in files("tests/clients/requirements/*.txt")]
    compare_clients(session, requirements, "-k", "test_other")


@nox.session(python=False, default=False, requires=["frameworks", "peer"], allow_parallel=False)
def clients_bench(session: nox.Session) -> None:
    """Time TorchRL's collector, replay buffer and PPO step here and on PyTorch's tensordict."""
    torchrl, peer_python = install_clients(session, "torchrl"), python_of(session, "peer")
    options = [f"--torchrl={torchrl}", f"--peer-python={peer_python}"]
    run_shared(session, "tests/benchmarks/clients.py", *options, *session.posargs)


@nox.session(python=False, default=False, requires=["frameworks", "peer"])
def bench(session: nox.Session) -> None:
    """Time this library, PyTorch's tensordict and hand-written loops."""
    script, peer_python = "tests/benchmarks/run.py", python_of(session, "peer")
    install = ["-m", "pip", "install", "-q"]
    run_shared(session, *install, "matplotlib")
    for_tianshou = ["deepdiff", "pandas", "sensai-utils"]  # What its `Batch` imports.
    session.run(peer_python, *install, "optree", "array-api-compat", "pyarrow", *for_tianshou)
    session.run(peer_python, *install, "--no-deps", "tianshou")
    run_shared(session, script, "--peer-python", peer_python, *session.posargs)


@nox.session(python=False, default=False, requires=["frameworks"], allow_parallel=False)
def bench_files(session: nox.Session) -> None:
    """Time large stores of text beside pyarrow, and reading CSV beside pandas, on Linux."""
    if sys.platform != "linux":
        session.skip("Memory is read from Linux's /proc.")
    for script in ("corpora.py", "csv_files.py"):
        run_shared(session, f"tests/benchmarks/{script}")


@nox.session(python=False, default=False, requires=["frameworks"], allow_parallel=False)
def bench_neutral(session: nox.Session) -> None:
    """Time random numbers and loops beside the frameworks' own, and a buffer beside flashbax."""
    run_shared(session, "-m", "pip", "install", "-q", "flashbax==0.1.3")
    run_shared(session, "tests/benchmarks/neutral.py", *session.posargs)


@nox.session(python=False, default=False, requires=["frameworks"], allow_parallel=False)
def bench_ragged(session: nox.Session) -> None:
    """Time nested tensors beside torch.nested and awkward, and measure sequence packing."""
    run_shared(session, "tests/benchmarks/ragged.py")
    run_shared(session, "tests/benchmarks/packing.py", "--tokenizer=distilbert/distilgpt2")


@nox.session(python=False, default=False, requires=["frameworks"], allow_parallel=False)
def bench_fused(session: nox.Session) -> None:
    """Time fused containers beside ordinary ones."""
    run_shared(session, "tests/benchmarks/fusing.py", *session.posargs)


@nox.session(python=False, default=False, requires=["frameworks", "peer"])
def overheads(session: nox.Session) -> None:
    """Measure importing, compiling, growth with size and peak memory, on Linux."""
    if sys.platform != "linux":
        session.skip("Peak memory is read from Linux's /proc.")
    script, peer_python = "tests/benchmarks/overheads.py", python_of(session, "peer")
    run_shared(session, script, "--peer-python", peer_python, *session.posargs)
