"""Modules that take and return typed records."""

import dataclasses
import types
import typing
from typing import Any, Generic, TypeVar

from torch import nn

from tensordict import NestedKey, TensorDictBase, is_tensorclass
from tensordict.routing import dispatch
from tensordict_torch.nn._modules import TensorDictModuleBase

In = TypeVar("In")
Out = TypeVar("Out")
_UNIONS = (typing.Union, types.UnionType)


def _leaf_keys(cls: Any, prefix: tuple[str, ...] = (), above: Any = ()) -> list[NestedKey]:
    """Return the key of each field. A class that holds itself is not followed."""
    hints, above = typing.get_type_hints(cls, localns={cls.__name__: cls}), (*above, cls)
    keys: list[NestedKey] = []
    for field in dataclasses.fields(cls):
        path = (*prefix, field.name)
        hint = hints[field.name]
        kinds = typing.get_args(hint) if typing.get_origin(hint) in _UNIONS else (hint,)
        inner = [c for c in kinds if is_tensorclass(c) and dataclasses.is_dataclass(c)]
        inner = [c for c in inner if c not in above]
        keys += _leaf_keys(inner[0], path, above) if inner else [path if prefix else field.name]
    return keys


class TensorClassModuleBase(nn.Module, Generic[In, Out]):
    """A module from one `TensorClass` to another. Subclass `TensorClassModuleBase[In, Out]`."""

    input_type: Any
    output_type: Any

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for base in vars(cls).get("__orig_bases__", ()):
            parent = typing.get_origin(base)
            if parent is TensorClassModuleBase:
                cls.input_type, cls.output_type = typing.get_args(base)
            elif hasattr(parent, "input_type"):  # A subclass that left some type open.
                given = dict(zip(parent.__parameters__, typing.get_args(base)))
                cls.input_type = given.get(parent.input_type, parent.input_type)
                cls.output_type = given.get(parent.output_type, parent.output_type)

    if typing.TYPE_CHECKING:

        def __call__(self, x: In, /, *args: Any, **kwargs: Any) -> Out: ...

    def as_td_module(self) -> "TensorClassModuleWrapper":
        """Return the module as one that takes and returns a `TensorDict`."""
        return TensorClassModuleWrapper(self)


class TensorClassModuleWrapper(TensorDictModuleBase):
    """Feeds a `TensorClassModuleBase` from keys, and returns a new container of its output."""

    def __init__(self, module: TensorClassModuleBase[Any, Any]) -> None:
        super().__init__()
        if not all(is_tensorclass(getattr(module, f"{s}_type", None)) for s in ("input", "output")):
            raise ValueError("Subclass TensorClassModuleBase[In, Out] with two TensorClass types.")
        self.tc_module = module
        self.in_keys = _leaf_keys(module.input_type)
        self.out_keys = _leaf_keys(module.output_type)

    @dispatch(auto_batch_size=False)
    def forward(self, tensordict: TensorDictBase, *args: Any, **kwargs: Any) -> Any:
        fields = tensordict.select(*self.in_keys, strict=False)
        record = self.tc_module.input_type.from_tensordict(fields)
        return self.tc_module(record, *args, **kwargs).to_tensordict()
