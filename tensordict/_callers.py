"""Recognising TorchRL, for which a few operations act as in PyTorch's tensordict.

It depends on that behaviour, and passes no option that says so. A switch for the whole process
would change the rules for the user's own code too, so the calling module decides. The manual's page
on clients lists the places.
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
