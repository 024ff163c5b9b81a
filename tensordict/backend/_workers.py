"""The part of a backend that sets up the worker processes of `map`."""

from typing import Any


class WorkerSupport:
    """A framework's global state, which a new process does not inherit. See `Backend`."""

    def draw_seed(self, generator: Any) -> int | None:
        """Draw a number from a random generator of this framework, or from its global one.

        Returns:
            None if `generator` is another framework's, or is None and there is no global one.
        """
        return None

    def worker_settings(self) -> Any:
        """Return the settings of this process that its workers need, in a form that pickles."""
        return None

    def prepare_worker(self, seed: int, threads: int, settings: Any) -> None:
        """Get a worker ready for a chunk, which has not been unpickled yet.

        Args:
            seed: For the framework's global random generator. It fits in 32 bits.
            threads: How many threads the framework may use, if it can be told.
            settings: The caller's `worker_settings()`, or None if it lacks this framework.
        """
