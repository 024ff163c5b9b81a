"""The HTML view of a container and its key completions, for notebooks. Neither reads any data."""

import math
from typing import Any

from tensordict._core.node import Node
from tensordict._entries.base import Entry
from tensordict._entries.facts import Facts, shortened
from tensordict._ops.display import listed, visible_keys
from tensordict._typing import Path
from tensordict.backend._casts import dtype_of
from tensordict.backend._dtypes import itemsize
from tensordict.backend._registry import find_backend

MOST_ROWS = 200
_MOST_OPEN = 8

STYLE = """<style>
.tensordict{font:13px/1.7 ui-monospace,monospace;max-width:62em;text-align:left}
.tensordict summary{cursor:pointer}
.tensordict .td-row{display:grid;grid-template-columns:minmax(5em,1fr) 12em 13em 9em 6em;gap:0 1em}
.tensordict .td-row:hover{background:#8882}
.tensordict .td-row>span{overflow:hidden;text-overflow:ellipsis;white-space:nowrap}
.tensordict .td-row>:last-child{text-align:right}
.tensordict .td-row>:first-child::before{content:"";display:inline-block;width:1.2em}
.tensordict summary.td-row>:first-child::before{content:"\\25B8"}
.tensordict [open]>summary.td-row>:first-child::before{content:"\\25BE"}
.tensordict details details>:not(summary){margin-left:1.2em}
.tensordict .td-note{opacity:.6}
.tensordict .td-more{padding-left:1.2em}
</style>"""


def escaped(text: str) -> str:
    import html

    return html.escape(text)


def facts_of(entry: Any) -> Facts:
    """Return the shape, dtype, device and size in bytes to show for an entry."""
    if isinstance(entry, Entry):
        return entry._facts(facts_of)
    backend = find_backend(entry)
    if backend is None:  # None in a record, or what a framework's transform put there.
        return Facts((), "None" if entry is None else type(entry).__name__)
    shape, dtype, device = tuple(entry.shape), dtype_of(entry), "traced"
    if backend.is_lazy:
        device = "lazy"
    elif backend.is_sharded(entry):
        device = "sharded"
    elif backend.is_concrete(entry):
        device = backend.device_name(backend.current_device(entry))
    size = math.prod(shape) * (getattr(entry.dtype, "itemsize", 0) or itemsize(dtype))
    return Facts(shape, dtype, f"{backend.name} {device}", size)


def in_units(size: float | None) -> str:
    """Format a number of bytes, as in "2.0 KiB". An unknown size becomes an empty string."""
    if size is None or size != size:  # A lazy array may have NaN for a size that is not known.
        return ""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def table_row(tag: str, cells: list[str], style: str = "td-row") -> str:
    spans = " ".join([f"<span>{escaped(cell)}</span>" for cell in cells])
    return f'<{tag} class="{style}">{spans}</{tag}>'


def table_rows(node: Node, allowed: int) -> str:
    """Describe the entries in at most `allowed` rows. Nested containers share those left over."""
    shown, rows = listed(node)[:allowed], []
    nested = sum([isinstance(entry, Node) for _, entry in shown])
    for key, entry in shown:
        facts = facts_of(entry)
        shape = "" if entry is None else str(list(facts.shape))
        cells = [shortened(key), shape, facts.dtype, facts.device, in_units(facts.size)]
        if isinstance(entry, Node):
            count = len(visible_keys(entry))
            cells[2] = "1 key" if count == 1 else f"{count} keys"
            state = " open" if count <= _MOST_OPEN and len(shown) <= _MOST_OPEN else ""
            inner = table_rows(entry, (allowed - len(shown)) // nested)
            rows.append(f"<details{state}>{table_row('summary', cells)}{inner}</details>")
        else:
            rows.append(table_row("div", cells))
    more = len(visible_keys(node)) - len(shown)
    if more > 0:
        rows.append(f'<div class="td-note td-more">... {more} more</div>')
    return "".join(rows)


def key_paths(node: Node, prefix: Path) -> list[Path]:
    found = []
    for key in visible_keys(node):
        entry = node._data.get(key)
        found.append((*prefix, key))
        if isinstance(entry, Node):
            found += key_paths(entry, (*prefix, key))
    return found
