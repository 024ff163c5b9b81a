"""Containers in torch's higher-order operators: `cond`, `while_loop` and nested regions.

The compiler traces their functions as subgraphs. When one ends, it forgets the attributes of every
object that was created inside, and only then flattens the result. So our unflatten function saves
the compiler's record of those attributes, and our flatten function restores the attributes.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tensordict_torch._private import (
    at_compile_time,
    attribute_table,
    restore_attributes,
    tree_flatten,
)

_TABLES = "tensordict_attribute_tables"


def _tables(graph: Any) -> list[Any]:
    tables: list[Any] = vars(graph).setdefault(_TABLES, [])
    return tables


def _keep(context: Any) -> None:
    graph, table = attribute_table(context)
    if not any(table is kept for kept in _tables(graph)):
        _tables(graph).append(table)


def _restore(context: Any) -> None:
    graph, table = attribute_table(context)
    for kept in reversed(_tables(graph)):  # The latest has the last value of an attribute.
        restore_attributes(table, kept)


def keep_attributes() -> None:
    """While compiling, keep the attributes of the containers that are made from here on."""
    at_compile_time(_keep)


def recall_attributes(container: Any) -> None:
    """While compiling, give a container back the attributes that it had in a subgraph."""
    if hasattr(container, "_shape"):
        return
    at_compile_time(_restore)
    if not hasattr(container, "_shape"):
        raise TypeError(
            "A branch of torch.cond can return a container only if it receives a container as an "
            "operand. Pass the operands as a list: torch.cond(pred, true_fn, false_fn, [td])."
        )


def cond(
    operator: Callable[..., Any],
    pred: Any,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    operands: Sequence[Any],
) -> Any:
    """Call `torch.cond` with the tensors of the containers among its operands."""
    leaves, spec = tree_flatten(tuple(operands))
    return operator(
        pred,
        lambda *tensors: true_fn(*spec.unflatten(tensors)),
        lambda *tensors: false_fn(*spec.unflatten(tensors)),
        tuple(leaves),
    )


def _call(function: Callable[[], Any]) -> Any:
    return function()


def region(operator: Callable[..., Any], function: Any, /, *args: Any, **options: Any) -> Any:
    """Call a function that `nested_compile_region` has marked."""
    if getattr(function, "__marked_compile_region_config__", None) is not None:
        raise TypeError(
            "A nested_compile_region with options cannot take a container. Pass its tensors."
        )
    # Hide the containers in a closure, or they would trigger `__torch_function__` again. Pass the
    # closure as an argument: the compiler merges regions with the same code and similar arguments.
    return operator(_call, lambda: function(*args, **options))


OPERATORS: dict[str, Callable[..., Any]] = {"cond": cond, "invoke_subgraph": region}
"""The operators that `__torch_function__` receives, by name."""
