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
    """Return the key of each field of a record class, including the fields of nested records.

    `above` lists the enclosing classes, so that a class that contains itself ends the recursion.
    """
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
    """The base class for modules that accept one typed record and return another.

    Subclass `TensorClassModuleBase[In, Out]`, where `In` and `Out` are `TensorClass` types.

    Example:
        >>> import torch
        >>> class Observation(TensorClass):
        ...     x: torch.Tensor
        >>> class Action(TensorClass):
        ...     y: torch.Tensor
        >>> class Policy(TensorClassModuleBase[Observation, Action]):
        ...     def forward(self, observation):
        ...         return Action(y=2 * observation.x, batch_size=observation.batch_size)
        >>> Policy()(Observation(x=torch.ones(2))).y
        tensor([2., 2.])
        >>> Policy().as_td_module()(TensorDict(x=torch.ones(2)))["y"]
        tensor([2., 2.])
    """

    input_type: Any
    output_type: Any

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for base in vars(cls).get("__orig_bases__", ()):
            parent = typing.get_origin(base)
            if parent is TensorClassModuleBase:
                cls.input_type, cls.output_type = typing.get_args(base)
            elif hasattr(parent, "input_type"):  # The parent is a subclass that is still generic.
                given = dict(zip(parent.__parameters__, typing.get_args(base)))
                cls.input_type = given.get(parent.input_type, parent.input_type)
                cls.output_type = given.get(parent.output_type, parent.output_type)

    if typing.TYPE_CHECKING:

        def __call__(self, x: In, /, *args: Any, **kwargs: Any) -> Out: ...

    def as_td_module(self) -> "TensorClassModuleWrapper":
        """Return a wrapper of this module that accepts and returns a `TensorDict`."""
        return TensorClassModuleWrapper(self)


class TensorClassModuleWrapper(TensorDictModuleBase):
    """Lets you call a `TensorClassModuleBase` with a `TensorDict`.

    The `in_keys` are the fields of the module's input record, and the `out_keys` are the fields of
    its output record. A call returns a new `TensorDict` that holds only the output.

    Args:
        module: The module to wrap. `module.as_td_module()` creates this wrapper for you.
    """

    def __init__(self, module: TensorClassModuleBase[Any, Any]) -> None:
        super().__init__()
        if not all(is_tensorclass(getattr(module, f"{s}_type", None)) for s in ("input", "output")):
            raise ValueError(
                f"{type(module).__name__} does not declare its input and output records. "
                "Subclass TensorClassModuleBase[In, Out] with two TensorClass types."
            )
        self.tc_module = module
        self.in_keys = _leaf_keys(module.input_type)
        self.out_keys = _leaf_keys(module.output_type)

    @dispatch(auto_batch_size=False)
    def forward(self, tensordict: TensorDictBase, *args: Any, **kwargs: Any) -> Any:
        """Build the input record from `in_keys`, and return the module's output as a container."""
        fields = tensordict.select(*self.in_keys, strict=False)
        record = self.tc_module.input_type.from_tensordict(fields)
        return self.tc_module(record, *args, **kwargs).to_tensordict()
