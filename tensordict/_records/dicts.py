"""A field that was given a dict of arrays with the batch's rows.

Stored pickles name the class `DictField` and this module.
"""

from collections.abc import MutableMapping
from typing import Any

from tensordict._containers.dense import TensorDict
from tensordict._core.node import Node
from tensordict._entries.base import content
from tensordict._entries.walks import WriteWalk
from tensordict._typing import Path


class DictField(TensorDict):
    """A nested container, so that it follows the rows, which the field gives back as a dict."""

    def _receive(
        self, value: Any, walk: WriteWalk, holder: Node, path: Path, aligned: bool
    ) -> None:
        # A record without batch dimensions keeps its dict as one object.
        super()._receive(content(value), walk, holder, path, aligned)


class LinkedDict(dict[str, Any]):
    """The entries of a container, as a dict whose changes reach the container."""

    def __init__(self, container: TensorDict) -> None:
        self._container = container
        super().__init__({key: self._read(key) for key in container._data})

    def _read(self, key: str) -> Any:
        value = self._container[key]
        return LinkedDict(value) if type(value) is TensorDict else value

    def __setitem__(self, key: str, value: Any) -> None:
        self._container[key] = value
        super().__setitem__(key, self._read(key))

    def __delitem__(self, key: str) -> None:
        del self._container[key]
        super().__delitem__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        self.update(other)
        return self

    # Those of `dict` would go around the two methods above.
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
