"""Tools for testing code that accepts containers of any backend.

`assert_close` works with any test runner. `backend` is a pytest fixture, and importing it imports
pytest.
"""

from typing import TYPE_CHECKING, Any

from tensordict._containers.compare import assert_close

if TYPE_CHECKING:
    from tensordict._fixtures import backend
else:  # A type checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name == "backend":
            from tensordict._fixtures import backend

            return backend
        raise AttributeError(f"module 'tensordict.testing' has no attribute {name!r}")


__all__ = ["assert_close", "backend"]
