"""Making one container of the samples, with the chosen entries padded or nested."""

from typing import Any

from tensordict._containers.collate import tokens
from tensordict._containers.collate.columns import Columns, Numbers, read_numbers
from tensordict._containers.collate.options import Options
from tensordict._containers.dense import TensorDict
from tensordict._containers.lazy import LazyStackedTensorDict, maybe_dense_stack
from tensordict._containers.nested import NestedTensor
from tensordict._core.edit import Edit
from tensordict._core.fill import to_scalar
from tensordict._core.node import Node
from tensordict._entries.base import Entry, loaded
from tensordict._entries.parts import Parts
from tensordict._errors import BadKeyError, DimError, ShapeError
from tensordict._keys import ENTRY_FAULTS, at_key, missing_key, show, through_leaf, to_key, to_path
from tensordict._ops.padding import PadOptions, pad_sequence
from tensordict._ops.regroup import as_nested, padded, padding_mask
from tensordict._typing import MISSING, Path
from tensordict.backend._registry import backend_of

_GIVE_THE_KEYS = "Give every sample the keys of pad_keys and nested_keys."


def _no_dimension(path: Path) -> DimError:
    return DimError(
        f"Cannot pad or nest {show(path)}, which is one number for each sample. Leave it out of "
        "pad_keys and nested_keys, and collate stacks it."
    )


def _mask_key_taken(options: Options) -> ValueError:
    return ValueError(
        f"The masks would replace an entry at {options.mask_key!r}. Choose another mask_key."
    )


def _is_taken(sample: Node, path: Path) -> bool:
    """Tell whether storing something at `path` would replace an entry."""
    if sample._find(path) is not None:
        return True
    on_the_way = [sample._find(path[:depth]) for depth in range(1, len(path))]
    return any(found is not None and not isinstance(found, Node) for found in on_the_way)


def _refuse_lazy(batch: Node) -> None:
    if batch._has_stacks():
        raise ValueError(
            "The samples differ in an entry that is in neither pad_keys nor nested_keys. "
            "Add it to pad_keys or nested_keys."
        )


def of_containers(samples: list[Any], options: Options) -> Any:
    """Batch containers."""
    paths, pads, mask_key = options.paths, options.pads, options.mask_key
    keys = [to_key(path) for path in paths]
    for sample in samples:
        for path in paths:
            sample._holder(path, _GIVE_THE_KEYS)
        if mask_key is not None and _is_taken(sample, to_path(mask_key)):
            raise _mask_key_taken(options)
        if pads and sample._shape:
            raise ValueError("pad_keys needs samples without batch dimensions. Use pad_sequence.")
    for path in pads:
        entry = samples[0]._find(path)
        if not isinstance(entry, Entry) and entry.ndim == 0:
            raise _no_dimension(path)
    rest = [sample.exclude(*keys) for sample in samples] if keys else samples
    batch = maybe_dense_stack(rest)
    if options.nested:
        _refuse_lazy(batch)
    if pads:
        # Checked here, so that an error names the argument that the caller passed.
        for path, value in pads.items():
            to_scalar(value, f"pad_keys[{to_key(path)!r}]")
        batch.update(
            pad_sequence(
                [sample.select(*keys[: len(pads)]) for sample in samples],
                padding_value={to_key(path): value for path, value in pads.items()},
                return_mask=mask_key or False,
                padding_side=options.padding_side,
                length=options.length,
                pad_to_multiple_of=options.pad_to_multiple_of,
            )
        )
    for path in options.nested:
        batch.set(path, LazyStackedTensorDict._of(samples, 0).get(path, as_nested_tensor=True))
    return batch


def of_columns(columns: Columns, count: int, options: Options) -> Any:
    """Batch the columns of `count` samples.

    Python numbers and strings, and arrays that have all the rows, are converted a column at a
    time, which is fast. The remaining columns, such as lists of arrays, are put into one container
    for each sample, and those containers are stacked.
    """
    whole, by_sample = _sorted_columns(columns, options.paths)
    _check_keys(whole, by_sample, options)
    if options.padding_side == "left":
        tokens.refuse_right_padding(columns, options.pads)
    batch: Any = TensorDict(batch_size=[count])
    with Edit(batch, columns) as edit:
        for path, column in whole.items():
            if isinstance(column, Numbers):
                column = _entry_of(column, edit, path, options)
            edit.set(batch, path, column)
    for path in options.paths:
        if path in whole:
            _reshape_entry(batch, path, options)
    if by_sample:
        samples = [
            TensorDict({path: value for path, value in zip(by_sample, row) if value is not MISSING})
            for row in zip(*by_sample.values())
        ]
        rest = of_containers(samples, options.without(whole))
        if options.nested:
            _refuse_lazy(rest)
        batch = rest.update(batch)
    if isinstance(batch, TensorDict):
        _order_keys(batch, columns, options)
    return batch


def _starts_with(path: Path, start: Path) -> bool:
    return path[: len(start)] == start


def _check_keys(whole: Columns, by_sample: Columns, options: Options) -> None:
    """Check the keys in the options. Those inside `by_sample` are left to `of_containers`."""
    present = [*whole, *by_sample]
    for path in options.paths:
        if path in present or any(_starts_with(path, own) for own in by_sample):
            continue
        for own in present:
            if _starts_with(path, own):
                raise through_leaf(own, path)
            if _starts_with(own, path):
                raise BadKeyError(
                    f"pad_keys or nested_keys names {show(path)}, which is a dict. Name its "
                    f"entries instead, such as {to_key(own)!r}."
                )
        keys = {own[len(path) - 1] for own in present if _starts_with(own[:-1], path[:-1])}
        raise missing_key(path, keys, _GIVE_THE_KEYS)
    if options.mask_key is not None:
        mask = to_path(options.mask_key)
        is_taken = any(_starts_with(own, mask) for own in present)
        if is_taken or any(_starts_with(mask, own) for own in whole):
            raise _mask_key_taken(options)


def _sorted_columns(columns: Columns, chosen: list[Path]) -> tuple[Columns, Columns]:
    """Return the columns that convert as a whole, and those that convert sample by sample."""
    whole: Columns = {}
    by_sample: Columns = {}
    for path, column in columns.items():
        if not isinstance(column, list):
            whole[path] = column
            continue
        numbers = read_numbers(column)
        if numbers is not None and (path in chosen or numbers.is_even):
            whole[path] = numbers
        elif path in chosen:
            by_sample[path] = _with_empties_shaped(column)
        elif set(map(type, column)) == {str}:
            whole[path] = column
        else:
            by_sample[path] = column
    return whole, by_sample


def _with_empties_shaped(column: list[Any]) -> list[Any]:
    """Give the arrays of shape (0,), which were made of `[]`, the other samples' rank."""
    shapes = [tuple(getattr(value, "shape", ())) for value in column]
    tail = max(shapes, key=len)[1:]
    if not tail:
        return column
    return [
        backend_of(value).reshape([value], 1, (0, *tail))[0] if shape == (0,) else value
        for value, shape in zip(column, shapes)
    ]


def _entry_of(numbers: Numbers, edit: Edit, path: Path, options: Options) -> Any:
    """Return a nested tensor for an entry that is to be padded or nested, and else an array."""
    count, rank = numbers.sizes.shape
    is_chosen = path in options.paths
    if is_chosen and not rank:
        raise _no_dimension(path)
    try:
        # Where every list is empty, the padding value decides the dtype: ids stay integers.
        model = [to_scalar(options.pads.get(path, 0), "A padding value")]
        values = edit.placer.numbers(edit.placer.root, numbers.flat or model)
    except ENTRY_FAULTS as error:
        raise at_key(error, path) from error
    backend, shape = backend_of(values), tuple(numbers.sizes[0].tolist())
    if not numbers.flat:
        values = values[:0]
    if not is_chosen:
        return backend.reshape([values], 1, (count, *shape))[0] if rank else values
    if rank > 1:
        (values,) = backend.reshape([values], 1, (int(numbers.sizes[:, 0].sum()), *shape[1:]))
    return NestedTensor._of(Parts(values, numbers.sizes, (-1, *shape[1:])), (count,))


def _reshape_entry(batch: Any, path: Path, options: Options) -> None:
    """Replace an entry that has all the rows by a padded array or by a nested tensor."""
    entry = loaded(batch._find(path))
    if not isinstance(entry, Entry) and entry.ndim == 1:
        raise _no_dimension(path)
    try:
        entry = as_nested(entry)
    except ENTRY_FAULTS as error:
        raise at_key(error, path) from error
    if path in options.nested:
        batch.set(path, entry)
        return
    if entry._parts().head > 1:
        raise ShapeError(
            f"Cannot pad {show(path)}: its rows differ in more than their first dimension. "
            "Name it in nested_keys instead."
        )
    how = PadOptions(options.padding_side, options.length, options.pad_to_multiple_of)
    value = to_scalar(options.pads[path], f"pad_keys[{to_key(path)!r}]")
    batch.set(path, padded(entry, value, how, path))
    if options.mask_key is not None:
        batch.set(to_path(options.mask_key) + path, padding_mask(entry, how, path))


def _order_keys(batch: Any, columns: Columns, options: Options) -> None:
    """Put the keys in the order that `of_containers` gives them."""
    paths = [path for path in columns if path not in options.paths] + list(options.pads)
    if options.mask_key is not None:
        paths.append(to_path(options.mask_key))
    batch._data = {path[0]: batch._data[path[0]] for path in paths + options.nested}
