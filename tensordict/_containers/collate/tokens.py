"""What `collate` knows about the output of a Hugging Face tokenizer, which it never imports."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from tensordict._core.node import Node
from tensordict._entries.lists import is_number
from tensordict._errors import ShapeError
from tensordict._typing import Path
from tensordict.backend._registry import find_backend
from tensordict.backend._transfer import peek

IDS = "input_ids"
_MASK = "attention_mask"
_TEXT_OF_WINDOW = "overflow_to_sample_mapping"
_NUMBER_PER_ROW = ("length", _TEXT_OF_WINDOW)


def has_tokens(sample: Any) -> bool:
    """Tell whether a value is a tokenizer's output, or a dict that was made of one."""
    return isinstance(sample, Mapping) and not isinstance(sample, Node) and IDS in sample


def is_object_array(value: Any) -> bool:
    """Tell whether a value is how `return_tensors="np"` gives rows of different lengths."""
    return isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0


def _rank(value: Any, most: int = 2) -> int:
    """Count the dimensions of an array or of nested lists, up to `most`."""
    if isinstance(value, (list, tuple)) or is_object_array(value):
        return 1 + _rank(value[0], most - 1) if len(value) and most > 1 else 1
    return min(value.ndim, most) if find_backend(value) is not None else 0


def is_one_text(encoding: Mapping[str, Any]) -> bool:
    """Tell whether the ids are those of one text, without a dimension for the texts."""
    ids = encoding[IDS]
    return _rank(ids) == 1 and (not len(ids) or is_number(ids[0]) or find_backend(ids) is not None)


def has_unstacked_rows(encoding: Mapping[str, Any]) -> bool:
    """Tell whether the ids are those of several texts, and not yet one array."""
    ids = encoding[IDS]
    return (isinstance(ids, list) or is_object_array(ids)) and not is_one_text(encoding)


def row_count(value: Any) -> int:
    """Return the length of a list or an array. The array API standard has no `len`."""
    return int(value.shape[0]) if hasattr(value, "shape") else len(value)


def _row(value: Any, place: int) -> Any:
    if isinstance(value, (list, tuple)) or is_object_array(value):
        return value[place]
    return value[place, ...]


def as_rows(samples: list[Any], may_add_rows: bool) -> list[Any]:
    """Split tokenizer outputs that are for one text each, but still have a dimension for rows.

    With `return_tensors`, a text has one row. With `return_overflowing_tokens`, it has a row for
    each window, and the rows come out as if the tokenizer had been given all the texts at once.
    """
    if not all(has_tokens(sample) and _rank(sample[IDS]) == 2 for sample in samples):
        return samples
    counts = [row_count(sample[IDS]) for sample in samples]
    has_windows = all(_rank(sample.get(_TEXT_OF_WINDOW)) == 1 for sample in samples)
    if has_windows and not may_add_rows:
        return samples  # Extra rows would not line up with the other items of the samples.
    if not has_windows and set(counts) != {1}:
        return samples  # Each has several texts, such as the choices of one question.
    if not has_windows and isinstance(samples[0], dict):
        return samples  # The user built this dict, so a size of 1 may be a coincidence.

    def has_rows(key: str) -> bool:
        rank = 1 if key in _NUMBER_PER_ROW else 2
        values = [sample.get(key) for sample in samples]
        return all(_rank(v) >= rank and row_count(v) == n for v, n in zip(values, counts))

    keys = [key for key in samples[0] if has_rows(key)]
    rows = []
    for text, (sample, count) in enumerate(zip(samples, counts)):
        for place in range(count):
            row = {**sample, **{key: _row(sample[key], place) for key in keys}}
            if has_windows:
                row[_TEXT_OF_WINDOW] = text
            rows.append(row)
    return rows


def refuse_single_rows(samples: list[Any]) -> None:
    """Raise for dicts whose ids cannot be padded, because each has them in one row of its own."""
    if not all(has_tokens(s) and _rank(s[IDS]) == 2 and row_count(s[IDS]) == 1 for s in samples):
        return
    if len({row_count(_row(sample[IDS], 0)) for sample in samples}) > 1:
        raise ShapeError(
            f"{IDS!r} has the shape (1, length) in each dict, and the lengths differ. Pass the "
            "tokenizer's output itself, to which you can add keys, or store row 0 of each array."
        )


def refuse_right_padding(columns: Mapping[Path, Any], padded: Container[Path]) -> None:
    """Raise if left padding is requested for texts that the tokenizer has padded on the right."""
    for path, column in columns.items():
        if path[-1] != _MASK or (*path[:-1], IDS) not in padded:
            continue
        is_rows = isinstance(column, list) or getattr(column, "is_nested", False)
        rows = column if is_rows else _on_host(column)
        if any(map(_ends_in_padding, rows)):
            raise ValueError(
                f"{_MASK!r} shows that the tokenizer has padded on the right, so "
                "padding_side='left' would not line up the ends of the texts. "
                "Tokenize with padding=False."
            )


def _ends_in_padding(mask: Any) -> bool:
    values = _on_host(mask) if _rank(mask) == 1 else ()
    return 0 in values[-1:] and any(values)  # An empty text is padding from end to end.


def _on_host(value: Any) -> Any:
    """Return an array's values, or an empty tuple if they cannot be read."""
    host = value if find_backend(value) is None else peek(value)
    return () if host is None else host
