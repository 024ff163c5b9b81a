"""Recognising TorchRL, for which a few operations act as in PyTorch's tensordict.

TorchRL depends on that behaviour, but passes no option that asks for it. A process-wide switch
would change the rules for the user's own code too, so these operations check which module called
them. docs/clients.md lists the operations.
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
