"""Libraries that only some formats need."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import a module, or raise an `ImportError` that names the extra that installs it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {package}, which could not be imported ({error}). "
            f"Install it with: pip install 'tensordict-xp[{extra}]'",
            name=package,
        ) from error
