"""Properties whose setters run under every compiler."""

from typing import Any


class SettableProperty(property):
    """A property that calls its setter from Python.

    Under `torch.compile`, torch 2.11 silently skips the setter of a plain property if the compiled
    code has made the object.
    """

    def __set__(self, instance: Any, value: Any) -> None:
        self.fset(instance, value)  # type: ignore[misc]

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle sends a class of `__main__` by value, and knows only plain properties.
        return type(self), (self.fget, self.fset, self.fdel), {"__doc__": self.__doc__}


def use_settable_properties(cls: type) -> None:
    """Replace each plain property of a class that has a setter."""
    for name, member in list(vars(cls).items()):
        if type(member) is property and member.fset is not None:
            replacement = SettableProperty(member.fget, member.fset, member.fdel)
            replacement.__doc__ = member.__doc__
            setattr(cls, name, replacement)
