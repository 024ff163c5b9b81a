"""Packages whose modules are imported when they are first used."""

import importlib
from collections.abc import Callable
from types import ModuleType


def on_first_use(package: str) -> Callable[[str], ModuleType]:
    """Return a `__getattr__` for a package, which imports the module that is asked for."""

    def find(name: str) -> ModuleType:
        if not name.startswith("_"):
            try:
                return importlib.import_module(f"{package}.{name}")
            except ModuleNotFoundError as error:
                if error.name != f"{package}.{name}":
                    raise
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
