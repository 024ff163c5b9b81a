"""Padding containers."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from tensordict._core.edit import Edit
from tensordict._core.fill import filled, to_scalar
from tensordict._core.join import join
from tensordict._core.node import Node
from tensordict._core.padding import Padder
from tensordict._core.transform import transform
from tensordict._entries.non_tensor import NonTensor
from tensordict._entries.parts import Parts
from tensordict._errors import BadKeyError, EntryError, ShapeError
from tensordict._keys import show, to_path
from tensordict._ops.combine import to_members
from tensordict._ops.output import deliver, write_out
from tensordict._plan.dims import to_int, to_ints
from tensordict._plan.index import narrow
from tensordict._typing import NestedKey, Path, Scalar, Shape

N = TypeVar("N", bound=Node)


def padding_values(given: Any, sample: Node, name: str) -> Callable[[Path], Scalar]:
    """Read one padding value, or one by key, from the argument called `name`."""
    if not isinstance(given, Mapping):
        value = to_scalar(given, name)
        return lambda path: value
    values = {to_path(key): to_scalar(v, f"{name}[{key!r}]") for key, v in given.items()}
    for path in values:
        sample._holder(path, f"Use one of them in {name}.")
        if isinstance(sample._find(path), Node):
            raise BadKeyError(f"{name} names {show(path)}, which is a container. Name its entries.")
        if type(sample._find(path)) is NonTensor:
            raise EntryError(
                f"Cannot pad {show(path)} with a number, because it is non-tensor data. Leave "
                "the key out, or store lists of numbers as nested.nested_tensor(lists)."
            )
    return lambda path: values.get(path, 0)


def is_left(padding_side: str) -> bool:
    """Read the argument `padding_side`."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side must be 'left' or 'right', got {padding_side!r}.")
    return padding_side == "left"


class PadOptions:
    """The arguments `padding_side`, `length` and `pad_to_multiple_of`, checked.

    Attributes:
        left: Whether the padding comes before the data.
        length: The length to pad to, or None for the longest.
        sets_length: Whether the padded length may be more than the longest.
    """

    def __init__(self, side: str, length: int | None = None, multiple: int | None = None) -> None:
        self.left = is_left(side)
        self.length = None if length is None else to_int(length, "length")
        self.sets_length = length is not None or multiple is not None
        self._step = step = 1 if multiple is None else to_int(multiple, "pad_to_multiple_of")
        if step < 1:
            raise ValueError(f"pad_to_multiple_of must be positive, got {multiple}.")
        if self.length is not None and (self.length < 0 or self.length % step):
            raise ValueError(f"length must be a multiple of {step} and not negative, got {length}.")

    def length_for(self, longest: int, path: Path) -> int:
        """Return the padded length of the entry at `path`, or raise if a sample is too long."""
        length, step = self.length, self._step
        if length is None:
            return longest if step == 1 else (longest + step - 1) // step * step
        if longest > length:
            where = f" in {show(path)}" if path else ""
            raise ShapeError(
                f"A sample has length {longest}{where}, more than length={length}. "
                "Cut the sample, or raise length."
            )
        return length

    def shape_for(self, parts: Parts, path: Path) -> Shape:
        """Return the shape that each part is padded to. The options apply to every ragged dim."""
        if parts.is_traced and self.length is not None:
            return (self.length, *parts.dims[1:])
        sizes = zip(parts.largest(), parts.dims)
        return tuple([self.length_for(top, path) if size < 0 else top for top, size in sizes])


def pad_sequence(
    list_of_tensordicts: Iterable[N],
    pad_dim: int = 0,
    padding_value: complex | Mapping[NestedKey, complex] = 0.0,
    out: N | None = None,
    return_mask: bool | NestedKey = False,
    padding_side: str = "right",
    *,
    length: int | None = None,
    pad_to_multiple_of: int | None = None,
) -> N:
    """Pad each entry to its longest among the samples, and stack the samples.

    Args:
        list_of_tensordicts: Samples with the same keys, whose entries differ in shape only
            along `pad_dim`. Entries of different dtypes are promoted.
        pad_dim: A dimension of the entries, batch dimensions included. A negative one counts
            from the end of each entry. Where it is a batch dimension, the batch size is padded
            too, and non-tensor entries hold None in the padding.
        padding_value: One number, or one by key, with 0 for the keys left out. A number that an
            entry's dtype cannot hold is an error.
        out: A container to write the result into.
        return_mask: True or a key: also store, under "masks" or that key, which positions of
            each array hold data.
        padding_side: "right" or "left".
        length: Pad to this length instead. A longer sample is an error.
        pad_to_multiple_of: Round the length up, so that compiled code sees few shapes.

    Example:
        >>> samples = [TensorDict(ids=np.arange(1, n + 1)) for n in (1, 3)]
        >>> batch = pad_sequence(samples, padding_value=-1, return_mask=True)
        >>> batch["ids"].tolist(), batch["masks", "ids"].sum(1).tolist()
        ([[1, -1, -1], [1, 2, 3]], [1, 3])
    """
    options = PadOptions(padding_side, length, pad_to_multiple_of)
    samples = to_members(list_of_tensordicts, "pad_sequence")
    mask_path = None
    if return_mask is not False and return_mask is not None:
        mask_path = to_path("masks" if return_mask is True else return_mask)
        if samples[0]._find(mask_path) is not None:
            raise ValueError(
                f"The samples already have {show(mask_path)}, which the masks would replace. "
                "Pass another key as return_mask."
            )
    value_of = padding_values(padding_value, samples[0], "padding_value")
    dim = to_int(pad_dim, "pad_dim")
    padder = Padder(dim, value_of, options.left, bool(mask_path), options.length_for)
    result, masks = padder.pad(samples)
    if mask_path is not None:
        with Edit(result, None) as edit:
            edit.placer.keep_backends()
            edit.set(result, mask_path, masks)
    return write_out(result, out)


def _rows(node: N, dim: int, start: int, stop: int) -> N:
    """Return a range of a batch dimension, for reading."""
    if start == 0 and stop == node._shape[dim]:
        return node
    return transform(node, narrow(node._shape, dim, slice(start, stop)))


def pad(
    tensordict: N,
    pad_size: Iterable[int],
    value: float = 0.0,
    inplace: bool = False,
    safe: bool = True,
) -> N:
    """Pad the batch dimensions of one container.

    Args:
        tensordict: The container.
        pad_size: How much to add before and after each batch dimension, from the first on.
            A negative amount cuts.
        value: Fills the arrays. Non-tensor entries hold None.
        inplace: Replace the entries of the container, and return it.
        safe: True requires that a failure changes nothing. That costs nothing here, so it holds
            with False too.

    Example:
        >>> pad(TensorDict(x=np.array([1, 2]), batch_size=[2]), [1, 2])["x"]
        array([0, 1, 2, 0, 0])
    """
    sizes, number = to_ints(tuple(pad_size), "pad_size"), to_scalar(value, "value")
    if len(sizes) % 2 or len(sizes) > 2 * len(tensordict._shape):
        raise ShapeError(
            f"Got pad_size {list(sizes)} for batch size {list(tensordict._shape)}. "
            "Give two amounts, before and after, for each leading batch dimension to pad."
        )
    result = tensordict
    for dim, (before, after) in enumerate(zip(sizes[::2], sizes[1::2])):
        shape = result._shape
        start, stop = max(-before, 0), shape[dim] - max(-after, 0)
        if stop < start:
            raise ShapeError(
                f"pad_size {list(sizes)} cuts more than the {shape[dim]} rows of dimension {dim}."
            )
        parts = [_rows(result, dim, start, stop)]
        if before > 0 or after > 0:  # Both sides take their rows from one filler.
            filler = filled(result, dim + 1, (*shape[:dim], max(before, after)), number, ())
            if before > 0:
                parts.insert(0, _rows(filler, dim, 0, before))
            if after > 0:
                parts.append(_rows(filler, dim, 0, after))
        result = join(parts, dim, stack=False)
    return deliver(tensordict, result if sizes else result._shallow(), inplace=inplace)
