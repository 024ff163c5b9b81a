"""Containers whose entries live somewhere else."""

from collections.abc import MutableMapping
from typing import Any

from tensordict._containers.base import TensorDictBase
from tensordict._containers.dense import TensorDict
from tensordict._typing import Names, Shape


class ExternalTensorDict(TensorDictBase):
    """A base class for containers that store their entries in a mapping that you provide.

    Setting or removing an entry sets or removes an item of the mapping. The mapping receives
    arrays and nested containers, which it may replace with equivalent ones. It also receives
    internal objects, which it must store unchanged. Operations that return a new container return
    a `TensorDict`.

    Args:
        entries: The mapping, which must be empty.
        source: A container with the initial entries, the batch size, the names and the device.
    """

    def __init__(self, entries: MutableMapping[str, Any], source: TensorDictBase) -> None:
        self._shape, self._names = source._shape, source._names
        self._device, self._backend = source._device, source._backend
        self._data = entries  # type: ignore[assignment]
        entries.update(source._data)

    def _derive(
        self, data: dict[str, Any], shape: Shape, names: Names | None, cls: Any = None
    ) -> Any:
        return super()._derive(data, shape, names, cls or TensorDict)
