"""Run the tests or the benchmarks on a GPU, from a checkout, with nothing to build or download.

The Python that runs this needs NumPy, array-api-compat, pytest, pytest-xdist, hypothesis and the
frameworks to test. The report and each suite's log go into the folder `--report`.
"""

import argparse
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FRAMEWORKS = ["cupy", "torch", "jax"]
REPORTED_PACKAGES = re.compile(r"numpy|torch|jax|cupy(-cuda\d+x)?|array.api.compat")
SECONDS_TO_REPORT = 20
"""How long a suite that was interrupted has to print what it found."""


@dataclass(frozen=True)
class Suite:
    """One run of pytest.

    Attributes:
        backends: The backends to test. All but NumPy must be installed.
        paths: Glob patterns of the tests, below `tests/`.
        share: Its part of the machine's cores, beside the other suites' shares.
        on_cpu_too: Also take the backends' CPU devices, to test what crosses to the GPU.
        options: More options for pytest.
    """

    backends: list[str]
    paths: list[str]
    share: int
    on_cpu_too: bool = False
    options: tuple[str, ...] = ()


SUITES = {
    "cupy": Suite(["cupy"], ["conformance", "backends/test_cupy*.py"], share=2),
    "torch": Suite(["torch"], ["conformance", "backends/test_torch_cuda*.py"], share=2),
    "jax": Suite(["jax"], ["conformance"], share=8),
    "unread": Suite(["cupy", "torch"], ["conformance"], share=2, options=("--unread-indices",)),
    "fused": Suite(["cupy", "torch"], ["conformance"], share=2, options=("--fused",)),
    "interop": Suite(["numpy", *FRAMEWORKS], ["interop"], share=2, on_cpu_too=True),
}


def environment() -> dict[str, str]:
    """Return the variables with which many processes find the checkout and share one GPU."""
    paths = [str(ROOT), str(ROOT / "backends"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "1",
        # Warnings are errors, and a plugin that the machine happens to have may give one.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        # By default, the first JAX process takes most of the GPU's memory.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }


def gpu_name() -> str | None:
    """Return the name and the driver of the first NVIDIA GPU, or None if there is none."""
    if shutil.which("nvidia-smi") is None:
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True)
    return done.stdout.splitlines()[0].replace(",", ", driver") if done.returncode == 0 else None


def describe_machine() -> str:
    """Return the hardware and the versions that a report is about."""
    packages = {f"{package.name} {package.version}": package.name for package in distributions()}
    versions = sorted(text for text, name in packages.items() if REPORTED_PACKAGES.fullmatch(name))
    return (
        f"GPU: {gpu_name() or 'none, so this is a rehearsal on the CPU'}\n"
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores\n"
        f"Python {platform.python_version()}, {', '.join(versions)}\n"
    )


def run_logged(command: list[str], log: Path, seconds: float) -> str | None:
    """Run a command with its output in a file. Return what went wrong, if anything."""
    env = environment()
    with (
        log.open("w", encoding="utf-8") as output,
        subprocess.Popen(command, cwd=ROOT, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            return "FAILED" if process.wait(seconds) else None
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(SECONDS_TO_REPORT)
            except subprocess.TimeoutExpired:
                process.kill()
            return "OUT OF TIME"


def pytest_command(suite: Suite, workers: int, rehearse: bool, extra: list[str]) -> list[str]:
    """Return the command that runs a suite."""
    paths = [str(path) for pattern in suite.paths for path in sorted(ROOT.glob(f"tests/{pattern}"))]
    options = [*suite.options, *[f"--backend={name}" for name in suite.backends]]
    if not (rehearse or suite.on_cpu_too):
        options.append("--gpu-only")
    elif "cupy" not in suite.backends:  # It has no simulated device.
        options.append("--simulated-gpu")
    output = ["-q", "-rfEs", "--tb=short", "--durations=10", "-p", "no:cacheprovider"]
    workers_option = ["-p", "xdist", f"--numprocesses={workers}", "--dist=worksteal"]
    return [sys.executable, "-m", "pytest", *output, *workers_option, *options, *paths, *extra]


def check(args: argparse.Namespace, extra: list[str]) -> tuple[str, bool]:
    """Run the suites side by side. Return a line for each, and whether all passed."""
    suites = {name: SUITES[name] for name in args.suite or SUITES}
    cores_per_share = (os.cpu_count() or 1) / sum(suite.share for suite in suites.values())

    def run(name: str) -> tuple[str, bool]:
        suite, log, start = suites[name], args.report / f"{name}.log", time.monotonic()
        if missing := [backend for backend in suite.backends if not find_spec(backend)]:
            return f"{name}: NOT RUN. Install {' and '.join(missing)}.", False
        workers = max(round(suite.share * cores_per_share), 1)
        command = pytest_command(suite, workers, args.rehearse, extra)
        fault = run_logged(command, log, args.minutes * 60)
        totals = log.read_text(encoding="utf-8").strip().rpartition("\n")[2]
        return (
            f"{name}: {fault or 'ok'} after {time.monotonic() - start:.0f} s: {totals}",
            not fault,
        )

    with ThreadPoolExecutor(len(suites)) as pool:
        lines, passed = zip(*pool.map(run, suites))
    return "\n".join(lines), all(passed)


def bench(args: argparse.Namespace, extra: list[str]) -> tuple[str, bool]:
    """Run the benchmarks. Return their tables, and whether they finished."""
    log = args.report / "bench.log"
    options = [f"--backend={name}" for name in args.suite or []]
    options += ["--device=cpu" if args.rehearse else "--device=cuda"]
    command = [sys.executable, str(ROOT / "tests/benchmarks/run.py"), *options, *extra]
    fault = run_logged(command, log, args.minutes * 60)
    return f"{log.read_text(encoding='utf-8')}bench: {fault or 'ok'}", not fault


def main() -> None:
    """Run one mode, and write its report."""
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other arguments go to pytest, or to tests/benchmarks/run.py."
    )
    parser.add_argument("mode", choices=["check", "bench"])
    parser.add_argument("--suite", action="append", choices=SUITES, help="may be repeated")
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu", metavar="FOLDER")
    parser.add_argument("--minutes", type=float, default=7.5, help="stop and report after this")
    parser.add_argument("--rehearse", action="store_true", help="run on the CPU")
    args, extra = parser.parse_known_args()
    if not args.rehearse and gpu_name() is None:
        parser.error("nvidia-smi finds no GPU. Pass --rehearse to run on the CPU.")
    if args.mode == "bench" and not set(args.suite or []) <= set(FRAMEWORKS):
        parser.error(f"The benchmarks take --suite from {', '.join(FRAMEWORKS)}.")

    args.report.mkdir(parents=True, exist_ok=True)
    mode = check if args.mode == "check" else bench
    results, passed = mode(args, extra)
    report = f"{describe_machine()}\n{results}\n"
    (args.report / f"{args.mode}.txt").write_text(report, encoding="utf-8")
    print(report, end="")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
