"""Random bits for torch.

On the CPU, NumPy's kernels do the work, on the tensors' own memory: torch's calls would take
several times as long. A compiler or a transform sees them as two custom operators, which also
saves it many seconds for each draw. On other devices, Threefry is the base class's formula.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tensordict.backend import get_backend, when_imported
from tensordict_torch._arrays import Tensor, TorchArrays, is_transformed

_HOST = get_backend("numpy")
_LIBRARY = torch.library.Library("tensordict_xp", "DEF")  # type: ignore[no-untyped-call]


def _on_host(function: Callable[..., Any], *args: Any) -> Tensor:
    """Call one of NumPy's kernels on the memory of tensors."""
    hosts = [x.numpy(force=True) if isinstance(x, Tensor) else x for x in args]
    return torch.from_numpy(function(*hosts))


def _hide_from_compiler(module: str) -> None:
    """Keep the compiler from tracing NumPy after a graph break.

    This runs only once the compiler is loaded, because `torch.compiler.disable` would import it.
    """
    globals()["_on_host"] = torch.compiler.disable(_on_host)  # type: ignore[no-untyped-call]


when_imported("torch._dynamo", _hide_from_compiler)


def _threefry(key: Tensor, stream: int, counters: Tensor) -> Tensor:
    return _on_host(_HOST.threefry, key, stream, counters)


def _threefry_shape(key: Tensor, stream: int, counters: Tensor) -> Tensor:
    return key.new_empty((*_lead_of(key, counters), counters.shape[-1], 2))


def _below(key: Tensor, stream: int, spans: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    host_dtype = _HOST.dtype("int32" if dtype == torch.int32 else "int64")
    return _on_host(_HOST.random_below, key, stream, spans, count, host_dtype)


def _below_shape(key: Tensor, stream: int, spans: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    return key.new_empty((*_lead_of(key, spans), count), dtype=dtype)


def _lead_of(key: Tensor, other: Tensor) -> torch.Size:
    return torch.broadcast_shapes(key.shape[:-1], other.shape[:-1])  # type: ignore[no-untyped-call, no-any-return]


def _mapped(
    operator: Callable[..., Tensor], info: Any, dims: Any, *args: Any
) -> tuple[Tensor, int]:
    """Call an operator under `vmap`, with the mapped dimension first in both tensors."""
    key, stream, other, *rest = args
    key = key[None] if dims[0] is None else key.movedim(dims[0], 0)
    other = other[None] if dims[2] is None else other.movedim(dims[2], 0)
    return operator(key, stream, other, *rest), 0


def _define(schema: str, kernel: Callable[..., Tensor], shape: Callable[..., Tensor]) -> Any:
    name = _LIBRARY.define(schema)  # type: ignore[no-untyped-call]
    operator = getattr(torch.ops.tensordict_xp, name).default
    _LIBRARY.impl(name, kernel, "CPU")  # type: ignore[no-untyped-call]
    # Not `register_fake`, which reads the caller's source at import.
    _LIBRARY.impl(name, shape, "Meta")  # type: ignore[no-untyped-call]
    torch.library.register_vmap(operator, partial(_mapped, operator), lib=_LIBRARY)
    return operator


_THREEFRY = _define(
    "threefry(Tensor key, int stream, Tensor counters) -> Tensor", _threefry, _threefry_shape
)
_BELOW = _define(
    "random_below(Tensor key, int stream, Tensor spans, SymInt count, ScalarType dtype) -> Tensor",
    _below,
    _below_shape,
)


class TorchRandom(TorchArrays):
    """The part of the torch backend that makes random bits."""

    def draw(self, function: Callable[..., Any], constants: tuple[Any, ...], *operands: Any) -> Any:
        tensors = [x for x in operands if isinstance(x, Tensor)]
        if is_transformed() or not all(x.is_cpu and self.is_concrete(x) for x in tensors):
            return super().draw(function, constants, *operands)
        return _on_host(function, _HOST, *constants, *operands)

    def threefry(self, key: Tensor, stream: int, counters: Tensor) -> Any:
        return (_THREEFRY if key.is_cpu else super().threefry)(key, stream, counters)

    def random_below(self, key: Tensor, stream: int, spans: Tensor, count: int, dtype: Any) -> Any:
        return (_BELOW if key.is_cpu else super().random_below)(key, stream, spans, count, dtype)
