"""What differs between operating systems: mapping, locking, syncing and replacing files.

`system` is one of two modules with the same names. No other module asks which system it runs on.
"""

import sys

if sys.platform == "win32":
    from tensordict._system import windows as system
else:
    from tensordict._system import posix as system

__all__ = ["system"]
