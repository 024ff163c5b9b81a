"""The options of `collate`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from tensordict._keys import to_key, to_path
from tensordict._typing import NestedKey, Path


def _keys(keys: Iterable[NestedKey] | None) -> Iterable[NestedKey]:
    return [keys] if isinstance(keys, str) else keys or ()


@dataclass(frozen=True)
class Options:
    """The arguments of `collate`, with paths for keys. `pads` has the padding values."""

    pads: dict[Path, Any]
    nested: list[Path]
    mask_key: NestedKey | None
    padding_side: str
    length: int | None
    pad_to_multiple_of: int | None

    @property
    def paths(self) -> list[Path]:
        """The entries to pad, and then those to nest."""
        return [*self.pads, *self.nested]

    @property
    def sets_shape(self) -> bool:
        """Whether the padding differs from the default: on the right, to the longest sample."""
        return (self.padding_side, self.length, self.pad_to_multiple_of) != ("right", None, None)

    def without(self, paths: Iterable[Path]) -> Self:
        """Return the options with `paths` removed from `pads` and `nested`."""
        left_out = set(paths)
        pads = {path: value for path, value in self.pads.items() if path not in left_out}
        return replace(self, pads=pads, nested=[p for p in self.nested if p not in left_out])


def read_keys(
    pad_keys: Mapping[NestedKey, float] | Iterable[NestedKey] | None,
    nested_keys: Iterable[NestedKey] | None,
) -> tuple[dict[Path, Any], list[Path]]:
    """Return the `pads` and the `nested` of `Options`."""
    values = pad_keys if isinstance(pad_keys, Mapping) else dict.fromkeys(_keys(pad_keys), 0)
    pads = {to_path(key): value for key, value in values.items()}
    nested = [to_path(key) for key in _keys(nested_keys)]
    for path in nested:
        if path in pads:
            raise ValueError(f"{to_key(path)!r} is in pad_keys and in nested_keys. Choose one.")
    return pads, nested
