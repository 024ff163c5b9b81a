"""The import hook that loads a framework's adapter as soon as the program imports the framework.

Containers must be registered with a framework's transforms even if they hold none of its arrays,
and whichever of the two packages is imported first. Importing the framework here instead would slow
down the start of every program.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tensordict.backend._builtin import ADAPTERS, HOST, WITH_TRANSFORMS

_WAITING: dict[str, list[Callable[[str], object]]] = {}
"""The callbacks to run after a module has been imported, by the name of the module."""


def _notify(name: str, callback: Callable[[str], object]) -> None:
    try:
        callback(name)
    except Exception as error:  # The user's import must succeed, even if our support fails.
        warnings.warn(
            f"tensordict could not load its support for {name}, so containers may not work with "
            f"it. This version of {name} may be unsupported. The error was: {error!r}",
            stacklevel=2,
        )


class _Loader:
    """Runs a module's own loader, and then the callbacks that wait for the module."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for callback in _WAITING.get(module.__name__, ()):
            _notify(module.__name__, callback)


class _Finder:
    """Lets the other finders locate a watched module, and wraps the loader that they return."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _WAITING:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


def when_imported(name: str, callback: Callable[[str], object]) -> None:
    """Call `callback(name)` after the program imports the module `name`.

    If the module is already imported, the callback runs immediately. An adapter can use this to
    register containers with an optional library without importing that library itself. An exception
    in the callback becomes a warning, so that the import still succeeds.

    Example:
        >>> from tensordict.backend import when_imported
        >>> when_imported("numpy", print)
        numpy
    """
    if sys.modules.get(name) is not None:
        _notify(name, callback)
    else:
        _WAITING.setdefault(name, []).append(callback)


def watch_imports() -> None:
    """Install the import hook, and load the adapters of frameworks that are already imported."""
    sys.meta_path.insert(0, _Finder())
    ADAPTERS[HOST]()  # Now, because a compiler may be tracing when it is first needed.
    for name in WITH_TRANSFORMS:
        when_imported(name, lambda framework: ADAPTERS[framework]())
