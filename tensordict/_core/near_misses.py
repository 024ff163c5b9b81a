"""Listing the keys that are missing and those that are not expected, with the likely mix-ups."""

from tensordict._keys import to_key
from tensordict._typing import Path

_MOST_COMPARISONS = 20_000


def key_problems(missing: list[Path], extra: list[Path]) -> list[str]:
    """Return a line for each key. A missing one names the extra one that may have been meant."""
    meant = _near_misses(missing, extra)
    lines = []
    for path in missing:
        hint = f" Is {to_key(meant[path])!r} meant to be this key?" if path in meant else ""
        lines.append(f"{to_key(path)!r}: missing.{hint}")
    return lines + [f"{to_key(path)!r}: unexpected key." for path in extra]


def listed(title: str, problems: list[str], fix: str) -> str:
    """Return a message with one problem on each line."""
    return "\n".join([f"{title}:", *[f"  {problem}" for problem in problems], fix])


def _near_misses(missing: list[Path], extra: list[Path]) -> dict[Path, Path]:
    """Pair missing keys with extra ones, the most similar first, using each at most once."""
    if len(missing) * len(extra) > _MOST_COMPARISONS:  # Those are other keys, and not typos.
        return {}
    scored = [(_similarity(wanted, given), wanted, given) for wanted in missing for given in extra]
    meant: dict[Path, Path] = {}
    for score, wanted, given in sorted(scored, key=lambda item: -item[0]):
        if score and wanted not in meant and given not in meant.values():
            meant[wanted] = given
    return meant


def _similarity(wanted: Path, given: Path) -> float:
    """Return a number that is higher for a likelier mix-up, and 0 for unrelated keys."""
    whole = _ratio(".".join(wanted), ".".join(given))
    # The last parts decide, because a long parent that they share would make any keys look alike.
    last = _ratio(wanted[-1], given[-1])
    is_flattened = len(wanted) != len(given) and whole >= 0.85
    is_near = last >= (0.6 if wanted[:-1] == given[:-1] else 0.8)
    return whole + last if is_near or is_flattened else 0


def _ratio(first: str, second: str) -> float:
    from difflib import SequenceMatcher  # Slow to import.

    return SequenceMatcher(None, first.casefold(), second.casefold()).ratio()
