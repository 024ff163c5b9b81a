"""Warns, when imported, if PyTorch's tensordict is installed too: both own one import name."""

import os
import sys
import warnings


def _other_installation() -> str | None:
    """Return the path of the other distribution's metadata, if there is one.

    Only folders that hold the package are listed. `importlib.metadata` would double our import.
    """
    for folder in sys.path:
        try:
            has_package = os.path.isdir(os.path.join(folder, "tensordict"))
            names = os.listdir(folder or ".") if has_package else []
        except (OSError, TypeError):
            continue
        for name in names:
            if name.endswith(".dist-info") and name.startswith(_DISTRIBUTIONS):
                return os.path.join(folder, name)
    return None


_DISTRIBUTIONS = ("tensordict-", "tensordict_nightly-")
_found = _other_installation()
if _found is not None:
    warnings.warn(
        f"PyTorch's tensordict ({_found}) is installed beside tensordict-xp. Both have the import "
        "name 'tensordict', so one hides or overwrites the files of the other. Uninstall both, and "
        "then install only one.",
        RuntimeWarning,
        stacklevel=1,
    )
