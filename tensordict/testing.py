"""Tools for testing code that takes containers of any backend.

`assert_close` works under any test runner. Importing the fixture `backend` imports pytest.
"""

from typing import TYPE_CHECKING, Any

from tensordict._containers.compare import assert_close

if TYPE_CHECKING:
    from tensordict._fixtures import backend

__all__ = ["assert_close", "backend"]


def __getattr__(name: str) -> Any:
    if name == "backend":
        from tensordict._fixtures import backend

        return backend
    raise AttributeError(f"module 'tensordict.testing' has no attribute {name!r}")
