"""Type aliases for annotating code that works with containers on any backend."""

from tensordict._typing import Array, DeviceType, IndexType, NestedKey, Scalar, Shape

__all__ = ["Array", "DeviceType", "IndexType", "NestedKey", "Scalar", "Shape"]
