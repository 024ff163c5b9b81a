"""Largest and smallest values, and where they are."""

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Extremes(NamedTuple, Generic[T]):
    """The result of `max`, `min`, `cummax` and `cummin` along a dimension.

    Attributes:
        values: A container of the largest or smallest values.
        indices: A container of their positions along that dimension.
    """

    values: T
    indices: T
