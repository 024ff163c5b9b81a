"""`collate`, and the forms that its input takes."""

from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from itertools import takewhile
from typing import Any, TypedDict, TypeVar, Unpack, overload

from tensordict._containers.base import TensorDictBase
from tensordict._containers.collate import build, columns, tokens
from tensordict._containers.collate.columns import is_plain_mapping, read_numbers
from tensordict._containers.collate.options import Options, read_keys
from tensordict._containers.dense import TensorDict
from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.lists import is_number, numeric_shape
from tensordict._errors import BadKeyError, ShapeError, warn_user
from tensordict._keys import MAX_DEPTH, to_key, too_deep
from tensordict._ops.combine import stack, to_members
from tensordict._typing import Array, NestedKey, Shape
from tensordict.backend._registry import backend_of, find_backend

_NO_OPTIONS = Options({}, [], None, "right", None, None)

Container = TypeVar("Container", bound=TensorDictBase)
# These two are type variables only because `list` is invariant.
Row = TypeVar("Row", bound=Mapping[Any, Any])
RowOfContainers = TypeVar("RowOfContainers", bound=Mapping[Any, TensorDictBase])
PadKeys = Mapping[Any, float] | Iterable[NestedKey]


class _Padding(TypedDict, total=False):
    """The keywords of `collate` that do not affect the type of its result."""

    mask_key: NestedKey | None
    padding_side: str
    length: int | None
    pad_to_multiple_of: int | None


@overload
def collate(
    batch: list[Container] | Container,
    *,
    pad_keys: PadKeys | None = None,
    nested_keys: Iterable[NestedKey] | None = None,
    **padding: Unpack[_Padding],
) -> Container: ...
@overload
def collate(
    batch: list[RowOfContainers] | RowOfContainers,
    *,
    pad_keys: PadKeys | None = None,
    nested_keys: Iterable[NestedKey] | None = None,
    **padding: Unpack[_Padding],
) -> Any: ...
@overload
def collate(
    batch: list[Row] | Row,
    *,
    pad_keys: PadKeys,
    nested_keys: Iterable[NestedKey] | None = None,
    **padding: Unpack[_Padding],
) -> TensorDict: ...
@overload
def collate(
    batch: list[Row] | Row, *, pad_keys: None = None, nested_keys: Iterable[NestedKey]
) -> TensorDict: ...
@overload
def collate(
    batch: object,
    *,
    pad_keys: PadKeys | None = None,
    nested_keys: Iterable[NestedKey] | None = None,
    **padding: Unpack[_Padding],
) -> Any: ...
def collate(
    batch: Any,
    *,
    pad_keys: PadKeys | None = None,
    nested_keys: Iterable[NestedKey] | None = None,
    mask_key: NestedKey | None = None,
    padding_side: str = "right",
    length: int | None = None,
    pad_to_multiple_of: int | None = None,
) -> Any:
    """Combine a list of samples into a batch, and pad the entries that you name.

    You can use it as the `collate_fn` of a torch `DataLoader`, but it does not need torch. The
    result depends on what the samples are:

    - Containers are stacked. If they differ in an entry that you did not name, the result is a
      lazy stack, although type checkers assume the class of the samples.
    - Arrays and numbers are stacked into an array.
    - Dicts, tuples and lists are collated item by item, and keep their structure.
    - Other values, such as strings, are returned as a list.

    `pad_keys` and `nested_keys` refer to the containers in the samples. If the samples have no
    containers, the keys refer to the dicts, and the dicts are collated into a `TensorDict`.

    Any argument other than a list counts as a batch that is already collated. If it is a container
    or a dict of columns, its rows are still padded. You can also pass the output of a Hugging Face
    tokenizer, for one text or many, as lists or as arrays.

    Args:
        batch: The samples.
        pad_keys: The keys of the entries to pad along their first dimension. Pass a list to pad
            with 0, or a dict with a padding value for each key.
        nested_keys: The keys of the entries to turn into nested tensors instead of padding them.
        mask_key: A key under which to store a boolean mask for each of `pad_keys`.
        padding_side: The side to pad, "right" or "left".
        length: The length to pad to, instead of the longest sample's. A longer sample raises an
            error.
        pad_to_multiple_of: Round the padded length up to a multiple of this number, so that
            compiled code sees fewer shapes.

    If each sample is just an array or a list of numbers, there is no key to name. Such samples are
    padded with 0 if you pass `padding_side="left"`, `length` or `pad_to_multiple_of`.

    Example:
        >>> samples = [TensorDict(ids=np.ones(n, int)) for n in (1, 2)]
        >>> collate(samples, pad_keys={"ids": -1})["ids"].tolist()
        [[1, -1], [1, 1]]
        >>> collate({"input_ids": [[5], [6, 7]]}, pad_keys=["input_ids"])["input_ids"].tolist()
        [[5, 0], [6, 7]]
    """
    pads, nested = read_keys(pad_keys, nested_keys)
    options = Options(pads, nested, mask_key, padding_side, length, pad_to_multiple_of)
    if mask_key is not None and not pads:
        raise ValueError("mask_key stores the masks of pad_keys. Pass pad_keys too.")
    if options.sets_shape and not pads:
        if nested or not isinstance(batch, list) or not all(map(_is_sequence, batch)):
            raise ValueError(
                "padding_side, length and pad_to_multiple_of need pad_keys. Pass pad_keys, and "
                "make each sample a dict if it has no keys."
            )
        column: columns.Columns = {("sample",): batch}
        options = replace(options, pads=dict.fromkeys(column, 0))
        return build.of_columns(column, len(batch), options)["sample"] if batch else batch
    if isinstance(batch, list):
        return _of_list(batch, options) if batch else batch
    if options.paths:
        return _of_batch(batch, options)
    if tokens.has_tokens(batch) and tokens.has_unstacked_rows(batch):
        return _stacked_tokens(batch, ())
    return batch


def _is_sequence(sample: Any) -> bool:
    if find_backend(sample) is not None:
        return bool(sample.ndim)
    return type(sample) is list and numeric_shape(sample) is not None


def _of_list(samples: list[Any], options: Options) -> Any:
    dicts_too = bool(options.paths) and not _holds(samples[0], Node)
    if dicts_too and not _holds(samples[0], Mapping):
        raise BadKeyError("The samples have no keys for pad_keys or nested_keys. Make them dicts.")
    return _collate(samples, options, dicts_too, ())


def _of_batch(batch: Any, options: Options) -> Any:
    """Apply `pad_keys` and `nested_keys` to a batch that is already collated."""
    if isinstance(batch, TensorDictBase):
        return _of_container(batch, options)
    if is_plain_mapping(batch):
        is_wrapper = not any(path[0] in batch or path in batch for path in options.paths)
        if is_wrapper and any(map(_has_rows, batch.values())):
            return {k: _of_container(v, options) if _has_rows(v) else v for k, v in batch.items()}
        if tokens.has_tokens(batch) and tokens.is_one_text(batch):
            return _of_list([batch], options)
        found, count = columns.of_batch(batch)
        return build.of_columns(found, count, options) if count else batch
    if isinstance(batch, tuple):
        # Dicts and nothing else are more likely samples than the parts of one batch.
        is_keyed = [_has_rows(item) or is_plain_mapping(item) for item in batch]
        if any(is_keyed) and not all(map(is_plain_mapping, batch)):
            items = [_of_batch(x, options) if keyed else x for x, keyed in zip(batch, is_keyed)]
            return _like(batch, items)
    raise TypeError(
        "pad_keys and nested_keys need a list of samples, a container or a dict of columns, got "
        f"{type(batch).__name__}. If it holds samples, pass list(samples)."
    )


def _has_rows(value: Any) -> bool:
    return isinstance(value, TensorDictBase) and bool(value._shape)


def _of_container(batch: TensorDictBase, options: Options) -> Any:
    changes_even_rows = options.sets_shape or options.mask_key is not None
    if not batch._shape and changes_even_rows:
        raise ValueError(
            "The container has no batch dimension, and so no rows to pad. Give it a batch size, "
            "or pass one sample as [sample]."
        )
    if batch._shape[:1] <= (0,):
        return batch
    for path in options.paths:
        batch._holder(path, "Use one of them in pad_keys and nested_keys.")
    # A dataset that is a container returns a whole batch at once, whose rows may still be ragged.
    if changes_even_rows or any(isinstance(batch._find(path), Entry) for path in options.paths):
        return build.of_containers(list(batch.unbind(0)), options)
    return batch


def _holds(sample: Any, kind: type | tuple[type, ...], depth: int = 0) -> bool:
    """Tell whether a sample is an instance of `kind`, or contains one at any depth."""
    if depth > MAX_DEPTH:
        raise too_deep(())
    if isinstance(sample, kind):
        return True
    items = sample.values() if isinstance(sample, Mapping) else sample
    return isinstance(sample, (Mapping, list, tuple)) and any(
        _holds(item, kind, depth + 1) for item in items
    )


def _uneven(place: int, what: str, first: Any, other: Any, path: tuple[Any, ...]) -> ShapeError:
    """Build the error for samples that differ at `path`, which has their keys and positions."""
    subject = "The sample" if not path else repr(path[0] if len(path) == 1 else path)
    if len(path) == 1 and not isinstance(path[0], str):
        subject = f"Item {subject}"
    problem = f"{subject} has {what} {first} in sample 0 and {other} in sample {place}."
    start = next((at for at, key in enumerate(path) if isinstance(key, str)), len(path))
    keys = tuple(takewhile(lambda key: isinstance(key, str), path[start:]))
    if what in ("keys", "type"):
        return ShapeError(f"{problem} Give all the samples the same {what}.")
    if not keys:
        return ShapeError(f"{problem} Make each sample a dict, and name the item in pad_keys.")
    return ShapeError(f"{problem} Pass pad_keys=[{to_key(keys)!r}] to pad it.")


def _stacked_tokens(batch: Mapping[Any, Any], path: tuple[Any, ...]) -> dict[Any, Any]:
    """Return a tokenizer's columns, with an array for each list of numbers or of arrays."""
    lists = {
        key: list(column)
        for key, column in batch.items()
        if isinstance(column, list) or tokens.is_object_array(column)
    }
    _check_even(lists, path)
    stacked = dict(batch)
    for key, column in lists.items():
        shape = numeric_shape(column)
        if shape is not None:
            # Without any number, the dtype would be a float.
            stacked[key] = TensorDict({key: column})[key] if all(shape) else _no_ids(shape)
        elif isinstance(column[0], list) and _holds(column, (str, Mapping, type(None))):
            stacked[key] = column  # The words of a text stay together.
        else:
            stacked[key] = _collate(column, _NO_OPTIONS, False, (*path, key))
    return stacked


def _no_ids(shape: Shape) -> Array:
    model = TensorDict(ids=0)["ids"]
    return backend_of(model).full([model], [shape], [0])[0]


def _check_even(lists: Mapping[Any, list[Any]], path: tuple[Any, ...]) -> None:
    """Raise for sequences of different lengths, and name all the keys that need padding."""
    lengths = {key: list(map(_length_of, column)) for key, column in lists.items()}
    uneven = [key for key, found in lengths.items() if None not in found and len(set(found)) > 1]
    if uneven:
        found = lengths[uneven[0]]
        place = next(place for place, own in enumerate(found) if own != found[0])
        prefix = tuple(key for key in path if isinstance(key, str))
        keys = [to_key((*prefix, key)) for key in uneven]
        raise ShapeError(
            f"{keys[0]!r} has length {found[0]} in sample 0 and {found[place]} in sample {place}. "
            f"Pass pad_keys={keys} to pad with 0, or a dict with a padding value for each key."
        )


def _length_of(value: Any) -> int | None:
    """Return the length of an array or of a list of numbers, and None for anything else."""
    shape = numeric_shape(value) if find_backend(value) is None else value.shape
    return shape[0] if shape else None


def _like(model: Any, items: list[Any]) -> Any:
    """Return the items in a list, tuple or named tuple of the same class as `model`."""
    return type(model)(*items) if hasattr(model, "_fields") else type(model)(items)


def _collate(samples: list[Any], options: Options, dicts_too: bool, path: tuple[Any, ...]) -> Any:
    """Collate the values at `path` in each sample. `dicts_too` turns dicts into a container."""
    first = samples[0]
    if len(path) > MAX_DEPTH:
        raise too_deep(tuple(map(str, path)))
    if dicts_too and all(map(is_plain_mapping, samples)):
        rows = tokens.as_rows(samples, may_add_rows=not path)
        if (tokens.IDS,) in options.pads:
            tokens.refuse_single_rows(rows)
        return build.of_columns(columns.of_samples(rows), len(rows), options)
    if isinstance(first, Node) or (dicts_too and isinstance(first, Mapping)):
        members = [TensorDict(dict(s)) if is_plain_mapping(s) else s for s in samples]
        return build.of_containers(to_members(members, "collate"), options)
    if find_backend(first) is not None or is_number(first):
        shape = getattr(first, "shape", ())
        for place, sample in enumerate(samples):
            if getattr(sample, "shape", shape) != shape:
                raise _uneven(place, "shape", list(shape), list(sample.shape), path)
        key = str(path[-1]) if path else "sample"
        if is_number(first) and read_numbers(samples) is not None:
            return TensorDict({key: samples})[key]
        return stack([TensorDict({key: sample}) for sample in samples])[key]
    if not isinstance(first, (Mapping, list, tuple)):
        return samples
    keys = first.keys() if isinstance(first, Mapping) else range(len(first))
    for place, sample in enumerate(samples):
        if isinstance(first, Mapping) != isinstance(sample, Mapping) or not isinstance(
            sample, Sized
        ):
            raise _uneven(place, "type", type(first).__name__, type(sample).__name__, path)
        if isinstance(sample, Mapping) and sample.keys() != keys:
            raise _uneven(place, "keys", list(keys), list(sample), path)
        if len(sample) != len(first):
            raise _uneven(place, "length", len(first), len(sample), path)
    by_key = {key: [sample[key] for sample in samples] for key in keys}
    if tokens.has_tokens(first) and not options.paths:
        rows = tokens.as_rows(samples, may_add_rows=not path)
        _check_even({key: [row[key] for row in rows] for key in keys}, path)
        if not isinstance(first, dict):
            return _stacked_tokens(by_key, path)
        if isinstance(first[tokens.IDS], list):
            warn_user(
                f"Lists in plain dicts are collated item by item, so {tokens.IDS!r} becomes a list "
                f"with an array for each position. Pass pad_keys=[{tokens.IDS!r}] to get one array "
                "with a row for each sample."
            )
    items = [_collate(column, options, dicts_too, (*path, key)) for key, column in by_key.items()]
    return dict(zip(keys, items)) if isinstance(first, Mapping) else _like(first, items)
