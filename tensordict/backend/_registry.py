"""Finding the backend for a name or for an array."""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeVar

from tensordict._errors import BackendError
from tensordict._typing import Array
from tensordict.backend._base import Backend
from tensordict.backend._builtin import ADAPTERS, HOST
from tensordict.backend._unadapted import unadapted

_Backend = TypeVar("_Backend", bound=Backend)

_BY_NAME: dict[str, Backend] = {}
_COMPILERS: list[Backend] = []
BY_TYPE: dict[type, Backend] = {}
"""The backend of each array type seen so far. Hot paths read it directly."""


def register_backend(backend: _Backend, *, replace: bool = False) -> _Backend:
    """Register a backend under its name and for its array types, and return it.

    Args:
        backend: An instance of `Backend` or of a subclass.
        replace: Whether to replace a registered backend that has the same name. By default, a
            second backend with that name raises `BackendError`.
    """
    if not isinstance(backend, Backend):
        raise TypeError(f"register_backend needs an instance of Backend, got {backend!r}.")
    previous = _BY_NAME.get(backend.name)
    if previous is not None and previous is not backend and not replace:
        raise BackendError(
            f"A backend named {backend.name!r} is already registered. "
            "Choose another name, or pass replace=True."
        )
    for cls, owner in list(BY_TYPE.items()):
        inherited = cls not in owner.array_types and issubclass(cls, backend.array_types)
        if owner is previous or inherited:
            del BY_TYPE[cls]
    _BY_NAME[backend.name] = backend
    _COMPILERS[:] = [
        b for b in _BY_NAME.values() if type(b).is_compiling is not Backend.is_compiling
    ]
    BY_TYPE.update(dict.fromkeys(backend.array_types, backend))
    return backend


def get_backend(which: str | Backend | Array) -> Backend:
    """Return the `Backend` object for a name or for an array.

    The backend is loaded if necessary. For an array API library that has no adapter, import the
    library and pass the name of its module.

    Args:
        which: The name of a backend, an array, or a `Backend`, which is returned unchanged.

    Raises:
        BackendError: If there is no such backend, or its library cannot be imported.

    Example:
        >>> import numpy as np
        >>> from tensordict.backend import get_backend
        >>> get_backend(np.zeros(3)) is get_backend("numpy")
        True
    """
    if isinstance(which, str):
        return _BY_NAME.get(which) or _load(which)
    return which if isinstance(which, Backend) else backend_of(which)


def available_backends() -> list[str]:
    """Return the names of all registered or installed backends, without importing any of them.

    Example:
        >>> from tensordict.backend import available_backends
        >>> "numpy" in available_backends()
        True
    """
    installed = [name for name in ADAPTERS if name in _BY_NAME or find_spec(name)]
    # The extras of an entry point, in brackets, name the modules that it needs.
    plugins = [name for name, ep in _entry_points().items() if all(map(find_spec, ep.extras))]
    return list(dict.fromkeys([*installed, *plugins, *_BY_NAME]))


def host_backend() -> Backend:
    """Return the backend of NumPy arrays."""
    return _BY_NAME.get(HOST) or _load(HOST)


def imported_backends() -> list[Backend]:
    """Return the backends of the frameworks that the program has imported, newest first."""
    for name in ADAPTERS:
        if name not in _BY_NAME and sys.modules.get(name) is not None:
            ADAPTERS[name]()
    return list(_BY_NAME.values())[::-1]


def compiling_backend() -> Backend | None:
    """Return the backend whose compiler is tracing the running Python code, or None."""
    for backend in _COMPILERS:
        if backend.is_compiling():
            return backend
    return None


def is_array_class(cls: type) -> bool:
    """Tell whether instances of a class may be arrays. Containers have a shape too, but are not."""
    # NoneType is tested first, because the compiler of torch 2.11 cannot call hasattr on it.
    if cls is type(None) or hasattr(cls, "_is_non_tensor"):
        return False
    return (hasattr(cls, "shape") and hasattr(cls, "dtype")) or hasattr(cls, "__array_namespace__")


def find_backend(value: object) -> Backend | None:
    """Return the backend of an array, or None for any other value."""
    backend = BY_TYPE.get(type(value))
    if backend is None and is_array_class(type(value)):
        backend = _discover(value)
        if backend is not None:
            BY_TYPE[type(value)] = backend
    return backend


def backend_of(array: Array) -> Backend:
    """Return the backend of an array, or raise."""
    backend = BY_TYPE.get(type(array)) or find_backend(array)
    if backend is None:
        raise BackendError(f"Expected an array, got a value of type {type(array).__name__}.")
    return backend


def backend_by_library(value: object) -> Backend | None:
    """Return the backend of the array API library that defines a class, or the type of a value."""
    name = (value if isinstance(value, type) else type(value)).__module__.partition(".")[0]
    is_library = name in ADAPTERS or hasattr(sys.modules.get(name), "__array_api_version__")
    return get_backend(name) if is_library or name in _entry_points() else None


def _discover(value: Any) -> Backend | None:
    """Find the backend of an array of a type not seen before, loading adapters as needed."""
    for name in _entry_points():
        if name in sys.modules or name == type(value).__module__.partition(".")[0]:
            get_backend(name)
    # NumPy comes last, because other libraries subclass its arrays.
    for backend in sorted(imported_backends(), key=lambda backend: backend.name == HOST):
        if backend.owns(value):
            return backend
    if not hasattr(value, "__array_namespace__"):
        return None
    xp = value.__array_namespace__()
    return _BY_NAME.get(xp.__name__) or register_backend(unadapted(xp.__name__, xp))


def _imported(name: str, load: Callable[[], Any]) -> Any:
    """Call `load`, and turn an `ImportError` into a `BackendError` that says what to install."""
    try:
        return load()
    except ImportError as error:
        raise BackendError(
            f"The {name} backend needs {name}, which failed to import ({error}). "
            "Install it, or choose another backend."
        ) from error


def _load(name: str) -> Backend:
    if name in ADAPTERS:
        _imported(name, ADAPTERS[name])
        return _BY_NAME[name]
    entry_point = _entry_points().get(name)
    if entry_point is not None:
        loaded = _imported(name, entry_point.load)
        return _BY_NAME.get(name) or register_backend(loaded() if callable(loaded) else loaded)
    module = sys.modules.get(name)
    if hasattr(module, "__array_api_version__") and name.partition(".")[0] not in ADAPTERS:
        return register_backend(unadapted(name, module))
    raise BackendError(
        f"There is no backend named {name!r}. Use one of {available_backends()}, "
        "or import the array API library of that name first."
    )


_ENTRY_POINTS: list[dict[str, Any]] = []


def _entry_points() -> dict[str, Any]:
    """Return the entry points of third-party backends, by name.

    The installed packages are scanned on first use, because that is slower than importing this
    package.
    """
    if not _ENTRY_POINTS:
        from importlib.metadata import entry_points

        _ENTRY_POINTS.append({ep.name: ep for ep in entry_points(group="tensordict.backends")})
    return _ENTRY_POINTS[0]
