"""Moving containers between processes: `map`'s workers, handles to shared data, and messages.

Higher layers access the modules as attributes, such as `_parallel.job`, so that each is imported on
first use.
"""

from typing import TYPE_CHECKING

from tensordict._lazy_modules import on_first_use

if TYPE_CHECKING:
    from tensordict._parallel import job, message, values
else:
    __getattr__ = on_first_use(__name__)

__all__ = ["job", "message", "values"]
