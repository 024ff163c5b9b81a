"""The dict that a record returns for a field that holds a dict of arrays."""

from collections import OrderedDict
from collections.abc import MutableMapping
from typing import Any

from tensordict._containers.dense import TensorDict
from tensordict._entries.columns import has_batch


class LinkedDict(dict[str, Any]):
    """The entries of a container, as a dict. Changing the dict changes the container."""

    _container: TensorDict

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return dict(*args, **kwargs)  # Code that rebuilds a dict from its class gets a plain one.

    @classmethod
    def of(cls, container: TensorDict) -> "LinkedDict":
        """Return a dict that is linked to a container."""
        linked = dict.__new__(cls)
        linked._container = container
        dict.update(linked, {key: linked._read(key) for key in container._data})
        return linked

    def _read(self, key: str) -> Any:
        value = self._container[key]
        return self.of(value) if type(value) is TensorDict else value

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(
                "This dict is stored as a nested container of a record, so its keys are strings, "
                f"not {key!r}. To store a dict with other keys as one object, assign "
                "NonTensorData(a_dict) to the field."
            )
        batch = self._container._shape
        if not batch or isinstance(value, (dict, list)) or has_batch(value, batch):
            self._container[key] = value
        else:
            self._container.set_non_tensor(key, value)
        super().__setitem__(key, self._read(key))

    def __delitem__(self, key: str) -> None:
        del self._container[key]
        super().__delitem__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        # `torch.load(weights_only=True)` refuses a call of `dict`.
        return OrderedDict, (), None, None, iter(self.items())

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        self.update(other)
        return self

    # The methods of `dict` would bypass `__setitem__` and `__delitem__`.
    update = MutableMapping.update
    setdefault = MutableMapping.setdefault
    clear = MutableMapping.clear

    def pop(self, key: str, *default: Any) -> Any:
        if key in self:
            del self._container[key]
        return super().pop(key, *default)

    def popitem(self) -> tuple[str, Any]:
        key = next(reversed(self), None)
        return super().popitem() if key is None else (key, self.pop(key))
