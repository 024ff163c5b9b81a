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
    """The nested container that stores a dict of arrays, so that they are indexed with the record.

    Reading the field returns a dict again. A record without batch dimensions stores its dict as
    one non-tensor object instead. The methods here convert such an object when it is written into
    or combined with a `DictField`.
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
