"""Libraries that only some formats need."""

import sys
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import a module, or raise an `ImportError` that names the extra that installs it."""
    try:
        __import__(module)  # Several times quicker than importlib for a module that is loaded.
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"This needs {package}, which could not be imported ({error}). "
            f"Install it with: pip install 'tensordict-xp[{extra}]'",
            name=package,
        ) from error
    return sys.modules[module]
