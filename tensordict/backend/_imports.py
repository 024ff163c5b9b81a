"""Loading a framework's adapter as soon as the program imports the framework.

Containers must be known to a framework's transforms even if they hold none of its arrays, and
whichever of the two packages is imported first. Importing the framework ourselves would make
every program pay for it.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tensordict.backend._builtin import ADAPTERS, HOST, WITH_TRANSFORMS

_WAITING: dict[str, list[Callable[[str], object]]] = {}
"""What to call once a module has been imported, by its name."""


def _notify(name: str, callback: Callable[[str], object]) -> None:
    try:
        callback(name)
    except Exception as error:  # A framework that we cannot support must still import.
        warnings.warn(f"tensordict cannot use this version of {name}: {error!r}", stacklevel=2)


class _Loader:
    """Runs the framework's own loader, and then what waits for it."""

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
    """Finds nothing itself: it wraps the loader that the other finders give for a framework."""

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
    """Call `callback(name)` once the program has imported a module, or now if it already has.

    An adapter can so register containers with a library that it must not import itself. If the
    callback raises, that becomes a warning, and the import succeeds.
    """
    if sys.modules.get(name) is not None:
        _notify(name, callback)
    else:
        _WAITING.setdefault(name, []).append(callback)


def watch_imports() -> None:
    """Load the adapters of the frameworks already imported, and of the others when they are."""
    sys.meta_path.insert(0, _Finder())
    ADAPTERS[HOST]()  # Now, because a compiler may be tracing when it is first needed.
    for name in WITH_TRANSFORMS:
        when_imported(name, lambda framework: ADAPTERS[framework]())
