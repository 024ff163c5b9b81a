"""Containers between processes: the workers of `map`, handles to shared data, and messages.

The layers above reach the modules as `_parallel.job` and so on, which imports each on first use.
"""

from typing import TYPE_CHECKING

from tensordict._lazy_modules import on_first_use

if TYPE_CHECKING:
    from tensordict._parallel import job, parcel, values
else:
    __getattr__ = on_first_use(__name__)

__all__ = ["job", "parcel", "values"]
