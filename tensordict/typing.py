"""Type aliases for code that takes containers of any backend."""

from tensordict._typing import Array, DeviceType, IndexType, NestedKey, Scalar, Shape

__all__ = ["Array", "DeviceType", "IndexType", "NestedKey", "Scalar", "Shape"]
