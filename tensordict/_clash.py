"""Warns on import if PyTorch's tensordict is installed too, since both have one import name."""

import os
import sys
import warnings

_DISTRIBUTIONS = ("tensordict-", "tensordict_nightly-")
_DROP_IN = "+xp.dist-info"  # This library under the other's name, from backends/drop-in.


def _is_other_distribution(name: str) -> bool:
    """Tell whether a name in a folder of packages is the metadata of PyTorch's tensordict."""
    if name.endswith(_DROP_IN):
        return False
    return name.startswith(_DISTRIBUTIONS) and name.endswith(".dist-info")


def _other_installation() -> str | None:
    """Return the path of the other distribution's metadata, if there is one.

    This lists only the folders that contain the package. Using `importlib.metadata` instead would
    double the time that `import tensordict` takes.
    """
    for folder in sys.path:
        try:
            has_package = os.path.isdir(os.path.join(folder, "tensordict"))
            names = os.listdir(folder or ".") if has_package else []
        except (OSError, TypeError):
            continue
        for name in names:
            if _is_other_distribution(name):
                return os.path.join(folder, name)
    return None


_found = _other_installation()
if _found is not None:
    warnings.warn(
        f"PyTorch's tensordict ({_found}) is installed beside tensordict-xp. Both have the import "
        "name 'tensordict', so one hides or overwrites the files of the other. Uninstall both, and "
        "then install only one. If a package requires PyTorch's, install this library from the "
        "folder backends/drop-in of its repository, which satisfies that requirement.",
        RuntimeWarning,
        stacklevel=1,
    )
