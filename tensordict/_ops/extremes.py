"""Largest and smallest values, and where they are."""

from typing import Any, NamedTuple


class Extremes(NamedTuple):
    """What `max`, `min`, `cummax` and `cummin` give along a dimension."""

    values: Any
    indices: Any
