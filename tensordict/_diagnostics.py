"""The logger, and two helpers that write to it. `tensordict.utils` loads them on first use."""

import logging
import os
import time
from contextlib import ContextDecorator
from pathlib import Path
from typing import ClassVar, Self

from tensordict._io.location import local_path

logger = logging.getLogger("tensordict")
logger.setLevel(logging.INFO)
logger.addHandler(logging.StreamHandler())
logger.propagate = False  # Otherwise a program that sets up logging gets each line twice.


class timeit(ContextDecorator):
    """Add the time of a `with` block, or of each call of a decorated function, to a named total.

    Example:
        >>> from tensordict.utils import timeit
        >>> with timeit("load"):
        ...     pass
        >>> timeit.erase()
    """

    _totals: ClassVar[dict[str, tuple[int, float]]] = {}

    def __init__(self, name: str) -> None:
        self.name = name
        self._starts: list[float] = []

    def __enter__(self) -> Self:
        self._starts.append(time.perf_counter())
        return self

    def __exit__(self, *error: object) -> None:
        calls, seconds = self._totals.get(self.name, (0, 0.0))
        self._totals[self.name] = (calls + 1, seconds + time.perf_counter() - self._starts.pop())

    @classmethod
    def print(cls, prefix: str | None = None) -> None:
        """Log the mean and the total time for each name. Each line starts with `prefix`."""
        for name, (calls, seconds) in sorted(cls._totals.items()):
            line = f"{name} took {1000 * seconds / calls:.4g} msec (total = {seconds:.4g} sec)"
            logger.info(f"{prefix} -- {line}" if prefix else line)

    @classmethod
    def erase(cls) -> None:
        """Discard all the recorded times."""
        cls._totals.clear()


def _tree_lines(path: Path, indent: str) -> list[str]:
    if not path.is_dir() or path.is_symlink():
        return [f"{indent}{path.name}"]
    inner = [
        line for child in sorted(path.iterdir()) for line in _tree_lines(child, indent + "    ")
    ]
    return [f"{indent}{path.name}/", *inner]


def print_directory_tree(
    path: str | os.PathLike[str], indent: str = "", display_metadata: bool = True
) -> str:
    """Log and return a listing of the files under `path`, with `indent` before each line.

    With `display_metadata`, the first line gives their total size.
    """
    root = Path(local_path(path)).resolve(strict=True)
    lines = _tree_lines(root, indent)
    if display_metadata:
        size = sum(file.stat().st_size for file in [root, *root.rglob("*")] if file.is_file())
        lines.insert(0, f"Directory size: {size} bytes")
    for line in lines:
        logger.info(line)
    return "\n".join(lines)
