"""Recognising TorchRL, the one client that gets three behaviours of PyTorch's tensordict.

That library drops the keys that `update_` finds no place for, and those that only some members of a
lazy stack have. Here both raise. Its `where(out=)` replaces the entries of `out`, and ours writes
into them. TorchRL depends on all three, and passes no option that says so. A switch for the whole
process would change these rules for the user's own code too, so the calling module decides.
"""

import sys
from types import FrameType


def is_called_by_torchrl() -> bool:
    """Tell whether TorchRL's own code made the call that is running."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("tensordict", "tensordict_torch", "torch"):
            return bool(package == "torchrl")
        frame = frame.f_back
    return False
