"""The part of a backend that sets up the worker processes of `map`."""

from typing import Any


class WorkerSupport:
    """A framework's global state, which a new process does not inherit. See `Backend`."""

    def draw_seed(self, generator: Any) -> int | None:
        """Draw a seed for the workers of `map` from one of this framework's random generators.

        Args:
            generator: A generator, or None for the framework's global one.

        Returns:
            The seed, or None if this framework has no such generator.
        """
        return None

    def worker_settings(self) -> Any:
        """Return the framework's settings that the workers of `map` need, in picklable form."""
        return None

    def prepare_worker(self, seed: int, threads: int, settings: Any) -> None:
        """Set up the framework in a worker of `map`, before the worker unpickles a chunk of data.

        Args:
            seed: A 32-bit seed for the framework's global random generator.
            threads: The number of threads that the framework may use, if it has such a setting.
            settings: The result of `worker_settings()` in the calling process, or None if that
                process has not loaded this framework.
        """
