"""What a worker of `map` does with one chunk."""

import importlib
import os
import platform
import random
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from tensordict._core.node import Node
from tensordict._errors import BackendError, ShapeError, WorkerError
from tensordict._parallel.envelope import Envelope
from tensordict._typing import Shape
from tensordict.backend._casts import dtype_of
from tensordict.backend._default import set_default_backend
from tensordict.backend._registry import get_backend, imported_backends


class Setup(NamedTuple):
    """The settings that a default worker applies before each chunk.

    Attributes:
        seed: The seed for the global random generators.
        threads: How many threads a framework may use.
        needed: The names of the backends of the chunk's arrays.
        settings: The result of `worker_settings` for each backend that the caller has imported.
        default: The caller's default backend.
    """

    seed: int
    threads: int
    needed: list[str]
    settings: dict[str, Any]
    default: str | None

    def apply(self) -> None:
        """Apply the settings to the current process."""
        for name in self.needed:
            try:
                get_backend(name)
            except BackendError:  # A library without an adapter is known once it is imported.
                importlib.import_module(name)
                get_backend(name)
        set_default_backend(self.default)
        random.seed(self.seed)
        for backend in imported_backends():
            backend.prepare_worker(self.seed, self.threads, self.settings.get(backend.name))


class Failure(NamedTuple):
    """An exception in a worker, and its traceback as text."""

    error: Envelope
    text: str
    process: tuple[str, int]

    def raised(self) -> BaseException:
        """Return the exception to raise in the caller."""
        try:
            error: BaseException | None = self.error.open()
        except Exception:
            error = None
        if error is None:
            return WorkerError(
                "A worker raised an exception that cannot be pickled. Its traceback was:\n"
                f"{self.text}"
            )
        if self.process != _this_process():
            error.__cause__ = WorkerError(f"In the worker:\n{self.text}")
        return error


def _this_process() -> tuple[str, int]:
    return platform.node(), os.getpid()


def dtypes_of(node: Node) -> list[str]:
    """Return the names of the dtypes that a container's arrays are read as."""
    return sorted({dtype_of(model) for model in node._models([])})


def check_fits(result: Any, head: Shape) -> None:
    """Raise unless a result for `out` is a container whose batch size starts with `head`."""
    if not isinstance(result, Node):
        raise TypeError(
            f"With out=, the function must return a container or None, and it returned a "
            f"{type(result).__name__}. Wrap it in a TensorDict."
        )
    if result._shape[: len(head)] != head:
        raise ShapeError(
            f"The function returned batch size {list(result._shape)}, but out expects "
            f"{list(head)}. Return one row for each row of the chunk, or do not pass out."
        )


def _split_by_target(result: Node, target: Node) -> tuple[Node, Node]:
    """Split `result` into the entries that `target` has, and all the others."""
    known, rest = {}, {}
    for key, entry in result._dense()._data.items():
        inner = target._data.get(key)
        if isinstance(entry, Node) and isinstance(inner, Node):
            known[key], rest[key] = _split_by_target(entry, inner)
        elif inner is None:
            rest[key] = entry
        else:
            known[key] = entry
    shape, names = result._shape, result._names
    return result._plain(known, shape, names), result._plain(rest, shape, names)


class Task:
    """One call of the user's function. Calling the task returns an `Envelope` or a `Failure`.

    Attributes:
        index: The rows that the worker selects from the container it receives, or None for all.
        out: The part of `out` that the worker writes itself, and the leading batch dimensions that
            the result must have.
        setup: The settings that the worker applies first, or None.
    """

    def __init__(self, function: Callable[[Any], Any], chunk: Node) -> None:
        self._function, self._chunk = function, Envelope(chunk, by_handle=True)
        self._dtypes, self._machine = dtypes_of(chunk), platform.node()
        self._token = os.urandom(16).hex()
        self.index: Any = None
        self.out: tuple[Envelope, Shape] | None = None
        self.setup: Setup | None = None

    def __dask_tokenize__(self) -> str:
        # Dask would hash the data, and reuse the result of an equal task on files that changed.
        return self._token

    def _result(self) -> Any:
        if self.setup is not None:
            self.setup.apply()
        chunk = self._chunk.open()
        if dtypes_of(chunk) != self._dtypes:
            raise BackendError(
                f"A chunk with the dtypes {self._dtypes} has {dtypes_of(chunk)} in the worker. "
                "Use the same framework settings in the workers as in the calling process, "
                "such as JAX_ENABLE_X64."
            )
        result = self._function(chunk if self.index is None else chunk[self.index])
        # Two machines that write one page of a mapped file lose each other's rows.
        if result is None or self.out is None or platform.node() != self._machine:
            return result
        target = self.out[0].open()
        if target is None:
            return result
        check_fits(result, self.out[1])
        known, rest = _split_by_target(result, target)
        target.update_at_(known, ...)
        return rest

    def __call__(self) -> Envelope | Failure:
        try:
            return Envelope(self._result())
        except Exception as error:
            failed: BaseException = error
        except SystemExit as error:
            failed = WorkerError(f"The function called sys.exit({error.code!r}).")
        text = "".join(traceback.format_exception(failed))
        return Failure(Envelope(failed, optional=True), text, _this_process())
