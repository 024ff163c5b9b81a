"""Padding containers."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload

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

if TYPE_CHECKING:
    from tensordict._containers.dense import TensorDict
    from tensordict._containers.lazy import LazyStackedTensorDict

N = TypeVar("N", bound=Node)


def padding_values(given: Any, sample: Node, name: str) -> Callable[[Path], Scalar]:
    """Check the argument `name`, a number or a dict, and return a map from paths to numbers."""
    if not isinstance(given, Mapping):
        value = to_scalar(given, name)
        return lambda path: value
    values = {to_path(key): to_scalar(v, f"{name}[{key!r}]") for key, v in given.items()}
    for path in values:
        sample._holder(path, f"Use one of them in {name}.")
        if isinstance(sample._find(path), Node):
            raise BadKeyError(
                f"{name} names {show(path)}, which is a container. "
                "Give a value for each array in it, under that array's nested key."
            )
        if type(sample._find(path)) is NonTensor:
            raise EntryError(
                f"Cannot pad {show(path)} with a number, because it is non-tensor data. Leave "
                "the key out, or store lists of numbers as nested.nested_tensor(lists)."
            )
    return lambda path: values.get(path, 0)


def is_left(padding_side: str) -> bool:
    """Check the argument `padding_side`, and tell whether it is "left"."""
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
                "Truncate the sample, or increase length."
            )
        return length

    def shape_for(self, parts: Parts, path: Path) -> Shape:
        """Return the shape that each part is padded to. The options apply to every ragged dim."""
        if parts.is_traced and self.length is not None:
            return (self.length, *parts.dims[1:])
        sizes = zip(parts.largest(), parts.dims)
        return tuple([self.length_for(top, path) if size < 0 else top for top, size in sizes])


@overload
def pad_sequence(
    list_of_tensordicts: "LazyStackedTensorDict",
    pad_dim: int = 0,
    padding_value: complex | Mapping[NestedKey, complex] = 0.0,
    out: None = None,
    return_mask: bool | NestedKey = False,
    padding_side: str = "right",
    *,
    length: int | None = None,
    pad_to_multiple_of: int | None = None,
) -> "TensorDict": ...
@overload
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
) -> N: ...
def pad_sequence(
    list_of_tensordicts: Iterable[Any],
    pad_dim: int = 0,
    padding_value: complex | Mapping[NestedKey, complex] = 0.0,
    out: Any = None,
    return_mask: bool | NestedKey = False,
    padding_side: str = "right",
    *,
    length: int | None = None,
    pad_to_multiple_of: int | None = None,
) -> Any:
    """Pad samples to the same length, and stack them along a new first batch dimension.

    Every entry is padded to the longest length that it has in any sample. To pad only some entries,
    use `collate`.

    Args:
        list_of_tensordicts: The samples. They must have the same keys, and their entries may differ
            in shape only along `pad_dim`. Different dtypes are promoted to a common one.
        pad_dim: The dimension to pad. It refers to the arrays of a sample, including their batch
            dimensions. A negative value counts from the end of each array. If it is a batch
            dimension, the batch size grows too, and non-tensor entries are padded with None.
        padding_value: A number, or a dict with a number for each key. Keys that the dict omits are
            padded with 0. A number that does not fit the dtype of an entry raises an error.
        out: An existing container to write the result into.
        return_mask: If True, add a nested container "masks" with a boolean array for each entry,
            which is true where the data is real. Pass a key to use it instead of "masks".
        padding_side: "right", or "left" to put the padding before the data.
        length: Pad to this length instead of the longest. A longer sample raises an error.
        pad_to_multiple_of: Round the length up to a multiple of this number, so that compiled code
            sees fewer different shapes.

    Example:
        >>> samples = [TensorDict(ids=np.array([1])), TensorDict(ids=np.array([1, 2, 3]))]
        >>> batch = pad_sequence(samples, padding_value=-1, return_mask=True)
        >>> batch["ids"].tolist()
        [[1, -1, -1], [1, 2, 3]]
        >>> batch["masks", "ids"].tolist()
        [[True, False, False], [True, True, True]]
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
        pad_size: The number of rows to add before and after each batch dimension, starting with
            the first dimension: `[before_0, after_0, before_1, after_1, ...]`. A negative number
            removes rows.
        value: The number to pad the arrays with. Non-tensor entries are padded with None.
        inplace: Replace the entries of `tensordict` and return it, instead of a new container.
        safe: Accepted for compatibility with PyTorch's tensordict. Whatever its value, a call that
            raises an error leaves the container unchanged.

    Example:
        >>> pad(TensorDict(x=np.array([1, 2]), batch_size=[2]), [1, 2])["x"]
        array([0, 1, 2, 0, 0])
    """
    if not isinstance(tensordict, Node):
        raise TypeError(f"pad takes a container, got a {type(tensordict).__name__}.")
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
