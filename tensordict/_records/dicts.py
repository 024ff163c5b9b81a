"""A field that was given a dict of arrays with the batch's rows.

Stored pickles name the class `DictField` and this module.
"""

from collections.abc import Mapping
from typing import Any

from tensordict._containers.dense import TensorDict
from tensordict._core.node import Node
from tensordict._entries.base import content, holds_objects
from tensordict._entries.walks import WriteWalk
from tensordict._typing import Path


class DictField(TensorDict):
    """A nested container, so that it follows the rows, which the field gives back as a dict.

    A record without batch dimensions keeps the dict that it is given as one object. The methods
    here let the two forms meet.
    """

    _is_replaced_whole = True

    def _receive(
        self, value: Any, walk: WriteWalk, holder: Node, path: Path, aligned: bool
    ) -> None:
        super()._receive(content(value), walk, holder, path, aligned)

    def _made_alike(self, other: Any) -> Any:
        if holds_objects(other) and isinstance(content(other), Mapping):
            return DictField(content(other), other._shape)
        return other
