"""Casts by the name of the dtype."""

from typing import Any, Self

from tensordict._ops.casting import CastOps
from tensordict._typing import MISSING

_TENSOR_TYPES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
}


class DtypeOps(CastOps):
    """Short forms of `to(dtype, cast_filter=cast_filter)`."""

    def type(self, dst_type: Any, *, cast_filter: Any = MISSING) -> Self:
        """Cast to a dtype, or to that of a torch tensor type such as "torch.FloatTensor"."""
        name = dst_type if isinstance(dst_type, str) else getattr(dst_type, "__name__", "")
        dtype = _TENSOR_TYPES.get(name.removeprefix("torch.").removesuffix("Tensor"), dst_type)
        return self.to(dtype=dtype, cast_filter=cast_filter)

    def bool(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to bool."""
        return self.to(dtype="bool", cast_filter=cast_filter)

    def uint8(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to uint8."""
        return self.to(dtype="uint8", cast_filter=cast_filter)

    def uint16(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to uint16."""
        return self.to(dtype="uint16", cast_filter=cast_filter)

    def uint32(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to uint32."""
        return self.to(dtype="uint32", cast_filter=cast_filter)

    def uint64(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to uint64."""
        return self.to(dtype="uint64", cast_filter=cast_filter)

    def int8(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to int8."""
        return self.to(dtype="int8", cast_filter=cast_filter)

    def int16(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to int16."""
        return self.to(dtype="int16", cast_filter=cast_filter)

    def int32(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to int32."""
        return self.to(dtype="int32", cast_filter=cast_filter)

    def int64(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to int64."""
        return self.to(dtype="int64", cast_filter=cast_filter)

    def bfloat16(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to bfloat16."""
        return self.to(dtype="bfloat16", cast_filter=cast_filter)

    def float16(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to float16."""
        return self.to(dtype="float16", cast_filter=cast_filter)

    def float32(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to float32."""
        return self.to(dtype="float32", cast_filter=cast_filter)

    def float64(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to float64."""
        return self.to(dtype="float64", cast_filter=cast_filter)

    def complex32(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to complex32."""
        return self.to(dtype="complex32", cast_filter=cast_filter)

    def complex64(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to complex64."""
        return self.to(dtype="complex64", cast_filter=cast_filter)

    def complex128(self, *, cast_filter: Any = MISSING) -> Self:
        """Cast to complex128."""
        return self.to(dtype="complex128", cast_filter=cast_filter)

    int = int32
    half = float16
    float = float32
    double = float64
