"""What a notebook shows for an entry."""

from typing import NamedTuple

from tensordict._typing import Shape

_MOST_CHARACTERS = 60


class Facts(NamedTuple):
    """The cells of an entry's row. `size` is in bytes."""

    shape: Shape
    dtype: str
    device: str = ""
    size: float | None = None


def total_size(each: list[Facts]) -> float | None:
    """Add up the sizes that are known."""
    sizes = [facts.size for facts in each if facts.size is not None]
    return sum(sizes) if sizes else None


def shortened(text: str) -> str:
    """Cut a text to fit a cell."""
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."
