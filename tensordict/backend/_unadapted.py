"""The backend of an array library that has no adapter."""

from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from typing import Any

from tensordict._errors import BackendError
from tensordict.backend._base import Backend


def unadapted(name: str, xp: Any) -> Backend:
    """Return a plain `Backend` whose methods raise `BackendError` if `xp` lacks a function."""
    backend = Backend(name, xp)
    for member in dir(Backend):
        if not member.startswith("_") and isfunction(getattr(Backend, member)):
            setattr(backend, member, _explained(getattr(backend, member), name))
    return backend


def _explained(method: Callable[..., Any], library: str) -> Callable[..., Any]:
    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except (AttributeError, TypeError) as error:
            if isinstance(error, TypeError) and not _is_about_arguments(error):
                raise
            raise BackendError(
                f"{library} lacks a part of the array API standard that this operation needs "
                f"({str(error).splitlines()[0]}). Convert the container with to_backend, or write "
                "an adapter for the library by subclassing tensordict.backend.Backend."
            ) from error

    return call


def _is_about_arguments(error: TypeError) -> bool:
    """Tell whether an error means that a function lacks a parameter, not that a dtype is wrong."""
    signs = ("unexpected keyword argument", "incompatible function arguments")
    return not isinstance(error, BackendError) and any(sign in str(error) for sign in signs)
