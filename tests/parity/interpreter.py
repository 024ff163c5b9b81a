"""Runs steps on whichever `tensordict` is importable, through the API that both libraries have."""

import warnings
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

import numpy as np
from parity.program import TD, Call, Container, Name, Objects, Outcome, Raised

import tensordict

STATEMENTS = ("__setitem__", "__delitem__", "__setattr__")
FUNCTIONS = {
    "double": lambda x: x + x,
    "plus": lambda x, y: x + y,
    "floats_only": lambda x: x if "float" in str(x.dtype) else None,
    "by_key": lambda key, x: x * len(key),
    "suffixed": lambda key: f"{key}_out",
}


class Interpreter:
    """Runs one program. `xp` is the module of the arrays: numpy, torch or jax.numpy."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp
        self.td: Any = None

    def run(self, step: Call) -> Outcome:
        """Run a step. If it gives a container, or several, the last becomes the current one."""
        subject = self.td
        with warnings.catch_warnings(action="ignore"):
            try:
                result = self._value(step)
                if step.name in STATEMENTS:
                    result = None
            except Exception as error:
                return Outcome(_raised(error), _guarded(subject))
            last = result[-1] if isinstance(result, (list, tuple)) and result else result
            if tensordict.is_tensor_collection(last) and not _is_objects(last):
                self.td = last
            after = _guarded(subject)
            if result is subject:
                return Outcome(after, after, is_subject=True)
            return Outcome(_guarded(result), after)

    def _value(self, data: Any) -> Any:
        if isinstance(data, Call):
            args, kwargs = self._value(data.args), self._value(data.kwargs)
            return self._function(data.name)(*args, **kwargs)
        if isinstance(data, Name):
            if data == TD:
                return self.td
            return FUNCTIONS.get(data.name) or getattr(self.xp, data.name)
        if isinstance(data, np.ndarray):
            return self.xp.asarray(data.copy())
        if isinstance(data, dict):
            return {key: self._value(value) for key, value in data.items()}
        if isinstance(data, (list, tuple)):
            return type(data)(map(self._value, data))
        return data

    def _function(self, name: str) -> Callable[..., Any]:
        owner, _, rest = name.partition(".")
        return attrgetter(rest)(tensordict) if rest else getattr(self.td, owner)


def _raised(error: Exception) -> Raised:
    types = [cls.__name__ for cls in type(error).__mro__ if cls.__module__ == "builtins"]
    return Raised(types, str(error))


def _is_objects(value: Any) -> bool:
    return isinstance(value, (tensordict.NonTensorData, tensordict.NonTensorStack))


def _guarded(value: Any) -> Any:
    try:
        return snapshot(value)
    except Exception as error:
        return Raised(["Unreadable"], repr(error))


def snapshot(value: Any) -> Any:
    """Return a result as plain data."""
    if _is_objects(value):
        return Objects(type(value).__name__, tuple(value.batch_size), snapshot(value.tolist()))
    if tensordict.is_tensor_collection(value):
        entries = {key: snapshot(value.get(key)) for key in sorted(value.keys())}
        kind = type(value).__name__ if hasattr(value, "stack_dim") else "TensorDict"
        return Container(kind, tuple(value.batch_size), list(value.names), value.is_locked, entries)
    if value is None or isinstance(value, (str, bool, int, float)):
        return value
    if hasattr(value, "dtype"):
        return np.asarray(value).copy()
    if isinstance(value, Mapping):
        return {key: snapshot(inner) for key, inner in value.items()}
    return [snapshot(inner) for inner in value]
