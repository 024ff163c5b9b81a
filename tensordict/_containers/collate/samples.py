"""From a list of samples to a batch."""

from collections.abc import Callable, Iterable, Mapping, Sized
from functools import partial
from itertools import takewhile
from typing import Any

from tensordict._containers.base import TensorDictBase
from tensordict._containers.dense import TensorDict
from tensordict._containers.lazy import LazyStackedTensorDict, maybe_dense_stack
from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.lists import is_number
from tensordict._errors import BadKeyError, ShapeError
from tensordict._keys import MAX_DEPTH, to_key, to_path, too_deep
from tensordict._ops.combine import stack, to_members
from tensordict._ops.padding import pad_sequence
from tensordict._typing import NestedKey, Path
from tensordict.backend._registry import find_backend


def _collate_containers(
    samples: list[Any],
    pads: dict[Path, Any],
    nested: list[Path],
    mask_key: NestedKey | None,
    options: dict[str, Any],
) -> Any:
    paths = [*pads, *nested]
    keys = [to_key(path) for path in paths]
    for sample in samples:
        for path in paths:
            sample._holder(path, "Give every sample the keys of pad_keys and nested_keys.")
        if mask_key is not None and mask_key in sample:
            raise ValueError(f"A sample has the key {mask_key!r}. Choose another mask_key.")
        if pads and sample._shape:
            raise ValueError("pad_keys needs samples without batch dimensions. Use pad_sequence.")
    rest = [sample.exclude(*keys) for sample in samples] if keys else samples
    batch = maybe_dense_stack(rest)
    if nested and batch._has_stacks():
        raise ValueError(
            "The samples differ in an entry that is in neither pad_keys nor nested_keys. "
            "Add it to one of them."
        )
    if pads:
        chosen = [sample.select(*keys[: len(pads)]) for sample in samples]
        padded = pad_sequence(chosen, 0, pads, return_mask=mask_key or False, **options)  # type: ignore[arg-type]
        batch.update(padded)
    for path in nested:
        batch.set(path, LazyStackedTensorDict._of(samples, 0).get(path, as_nested_tensor=True))
    return batch


def collate(
    batch: Any,
    *,
    pad_keys: Mapping[NestedKey, float] | Iterable[NestedKey] | None = None,
    nested_keys: Iterable[NestedKey] | None = None,
    mask_key: NestedKey | None = None,
    padding_side: str = "right",
    length: int | None = None,
    pad_to_multiple_of: int | None = None,
) -> Any:
    """Batch a list of samples. It can be a `DataLoader`'s `collate_fn`, and needs no torch.

    Containers go through `maybe_dense_stack`, and arrays and numbers are stacked. Dicts, tuples
    and lists are collated item by item, and other values give a list. Anything but a non-empty
    list is taken to be a batch already. The options apply to the containers, or to the dicts if
    there are none, which then become a container. They also apply to a batch that holds their
    keys in a lazy stack or as nested tensors.

    Args:
        batch: The samples.
        pad_keys: The entries to pad along their first dimension, each with its padding value.
        nested_keys: The entries to make nested tensors of.
        mask_key: Where to store the masks of `pad_keys`.
        padding_side: "right" or "left".
        length: Pad to this length instead of the longest. A longer sample is an error.
        pad_to_multiple_of: Round the length up, so that compiled code sees few shapes.

    Example:
        >>> samples = [(TensorDict(ids=np.ones(n, int)), "label") for n in (1, 2)]
        >>> td, labels = collate(samples, pad_keys={"ids": -1})
        >>> td["ids"].tolist(), labels
        ([[1, -1], [1, 1]], ['label', 'label'])
    """
    pad_keys = [pad_keys] if isinstance(pad_keys, str) else pad_keys or {}
    values = pad_keys if isinstance(pad_keys, Mapping) else dict.fromkeys(pad_keys, 0)
    pads = {to_path(key): value for key, value in values.items()}
    nested = [
        to_path(key)
        for key in ([nested_keys] if isinstance(nested_keys, str) else nested_keys or ())
    ]
    if mask_key is not None and not pads:
        raise ValueError("mask_key stores the masks of pad_keys. Give those too.")
    options = {
        "padding_side": padding_side,
        "length": length,
        "pad_to_multiple_of": pad_to_multiple_of,
    }
    is_shaped = (padding_side, length, pad_to_multiple_of) != ("right", None, None)
    if is_shaped and not pads:
        raise ValueError("padding_side, length and pad_to_multiple_of need pad_keys. Give those.")
    for path in nested:
        if path in pads:
            raise ValueError(f"{to_key(path)!r} is in pad_keys and in nested_keys. Choose one.")
    if isinstance(batch, TensorDictBase) and batch._shape[:1] > (0,):
        for path in [*pads, *nested]:
            batch._holder(path, "Use one of them in pad_keys and nested_keys.")
        # A container that is the data set gives its rows as one, which may still be uneven.
        is_uneven = any(isinstance(batch._find(path), Entry) for path in [*pads, *nested])
        batch = list(batch.unbind(0)) if is_uneven or is_shaped or mask_key is not None else batch
    if not isinstance(batch, list) or not batch:
        return batch
    as_containers = bool(pads or nested) and not _holds(batch[0], Node)
    if as_containers and not _holds(batch[0], Mapping):
        raise BadKeyError("The samples have no keys for pad_keys or nested_keys. Make them dicts.")
    containers = partial(
        _collate_containers, pads=pads, nested=nested, mask_key=mask_key, options=options
    )
    return _collate(batch, containers, as_containers, ())


def _is_plain_mapping(sample: Any) -> bool:
    return isinstance(sample, Mapping) and not isinstance(sample, Node)


def _holds(sample: Any, kind: type, depth: int = 0) -> bool:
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


def _collate(
    samples: list[Any],
    containers: Callable[[list[Any]], Any],
    dicts_too: bool,
    path: tuple[Any, ...],
) -> Any:
    first = samples[0]
    if len(path) > MAX_DEPTH:
        raise too_deep(tuple(map(str, path)))
    if isinstance(first, Node) or (dicts_too and isinstance(first, Mapping)):
        members = [TensorDict(dict(s)) if _is_plain_mapping(s) else s for s in samples]
        return containers(to_members(members, "collate"))
    if find_backend(first) is not None or is_number(first):
        shape = getattr(first, "shape", ())
        for place, sample in enumerate(samples):
            if getattr(sample, "shape", shape) != shape:
                raise _uneven(place, "shape", list(shape), list(sample.shape), path)
        key = str(path[-1]) if path else "sample"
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
    items = [
        _collate([sample[key] for sample in samples], containers, dicts_too, (*path, key))
        for key in keys
    ]
    if isinstance(first, Mapping):
        return dict(zip(keys, items))
    return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)
