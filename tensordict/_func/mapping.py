"""Mapping a function of trees over rows."""

from __future__ import annotations  # torch.compile cannot evaluate inner functions' annotations.

from collections.abc import Callable
from typing import Any

from tensordict._errors import ShapeError
from tensordict._func.leaves import Home, StartAgain
from tensordict._func.rows import FIRST_REMOVED, Axis
from tensordict._func.scanning import Repeated
from tensordict._func.trees import Place, RowTree, map_parts, sequence_like, show_place
from tensordict._typing import Array


def check_dims(dims: Any, name: str, *, may_skip: bool) -> None:
    """Raise unless `dims` is an integer or a tree of integers. `may_skip` also allows None."""

    def check(dim: Any, place: Place) -> None:
        if type(dim) is not int and not (may_skip and dim is None):
            allowed = "an integer or None" if may_skip else "an integer"
            raise TypeError(f"{show_place(place)} must be {allowed}, got {dim!r}.")

    map_parts(check, dims, (name,))


def _by_dims(function: Callable[[Any, Any, Place], Any], tree: Any, dims: Any, place: Place) -> Any:
    """Replace each subtree that has a dim in `dims` by `function(subtree, dim, place)`."""
    if dims is None or type(dims) is int:
        return function(tree, dims, place)
    if isinstance(dims, dict):
        if isinstance(tree, dict) and set(tree) == set(dims):
            return {key: _by_dims(function, tree[key], dims[key], (*place, key)) for key in tree}
    elif isinstance(tree, (tuple, list)) and len(tree) == len(dims):
        items = [_by_dims(function, tree[at], dim, (*place, at)) for at, dim in enumerate(dims)]
        return sequence_like(type(tree), items)
    size = f" of {len(tree)}" if isinstance(tree, (tuple, list, dict)) else ""
    raise ShapeError(
        f"The dims {dims!r} do not match {show_place(place)}, a {type(tree).__name__}{size}. "
        "Pass a single dimension, or a tuple, list or dict with one dimension for each item."
    )


def vmap(
    f: Callable[..., Any], in_dims: Any, out_dims: Any, args: tuple[Any, ...], kwargs: Any
) -> Any:
    """See `tensordict.func.vmap`."""
    axis = Axis("vmap")
    unmapped: dict[Place, Any] = {}

    def mapped_part(tree: Any, dim: int | None, place: Place) -> Any:
        if dim is not None:
            return axis.to_front(tree, dim, place)
        unmapped[place] = tree
        return None

    rows = RowTree(_by_dims(mapped_part, args, in_dims, ("args",)), "args")
    length = axis.length
    if length is None:
        raise ShapeError(
            "vmap has nothing to map. At least one positional argument must be an array or a "
            "container, and its item of in_dims must be an integer."
        )
    home = Home([*rows.leaves, *unmapped.values(), *kwargs.values()], "vmap")
    results: list[Repeated] = []

    def run() -> list[Array]:
        passed, keywords = home.followed((unmapped, kwargs))
        return home.backend.vmap(
            lambda row: on_row(row, passed, keywords), home.arrays(rows.leaves), length
        )

    def on_row(row: list[Array], passed: dict[Place, Any], keywords: Any) -> list[Array]:
        given = rows.build(row, FIRST_REMOVED)
        if passed:
            given = _by_dims(lambda tree, _, at: passed.get(at, tree), given, in_dims, ("args",))
        result = f(*given, **keywords)
        if results:
            return results[0].arrays_of(result)
        home.follow(result)
        results.append(Repeated(RowTree(result, "result", rows), home))
        return results[0].arrays

    try:
        stacked = run()
    except StartAgain:
        stacked = run()
    result = results[0].tree.build(stacked, axis.added())
    return _by_dims(axis.from_front, result, out_dims, ("result",))
