"""Rebuilding the structure of a container from its `repr`."""

import ast
import re
from typing import Any

import numpy as np

from tensordict._containers.dense import TensorDict

_HEAD = re.compile(r"\s*\w+\((.*?),?\s*fields=\{", re.DOTALL)
_KEY = re.compile(r"""[\s,]*(?:(\})|(\w+|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"): )""")
_VALUE = re.compile(r"(?:(\w+) )?(\w+)(\[[\d, ]*\])|(\[[\d, ]*\])?\{")


def _read(pattern: re.Pattern[str], text: str, start: int) -> re.Match[str]:
    found = pattern.match(text, start)
    if found is None:
        raise ValueError(
            f"Cannot read {text[start : start + 30]!r}. Give the default repr of a dense container "
            "of arrays, without non-tensor data."
        )
    return found


def _fill(node: Any, text: str, start: int) -> int:
    """Set the entries that are listed from `start` on, and return where the list ends."""
    while not (key := _read(_KEY, text, start))[1]:
        name = key[2] if key[2].isidentifier() else ast.literal_eval(key[2])
        value = _read(_VALUE, text, key.end())
        backend, dtype, shape, batch_size = value.groups()
        if dtype is None:
            node[name] = TensorDict(
                batch_size=ast.literal_eval(batch_size) if batch_size else node._shape
            )
            start = _fill(node[name], text, value.end())
        else:
            zeros = TensorDict(
                x=np.zeros(ast.literal_eval(shape), bool), backend=backend or node.backend
            )
            node[name], start = zeros.to(dtype=dtype)["x"], value.end()
    return key.end()


def parse_tensor_dict_string(s: str) -> TensorDict:
    """Build a container of zeros with the keys, shapes and dtypes that a `repr` shows.

    Use it to reproduce a container from a log. The text must be the default `repr` of a container
    that holds only arrays and is not a lazy stack.

    Example:
        >>> text = repr(TensorDict(next={"obs": np.ones((2, 3))}, batch_size=[2]))
        >>> parse_tensor_dict_string(text)["next", "obs"].shape
        (2, 3)
    """
    head = _read(_HEAD, s, 0)
    try:
        call: Any = ast.parse(f"call({head[1]})", mode="eval").body
        options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except SyntaxError as error:
        raise ValueError(f"Cannot read {head[1]!r}. Give the repr of a container.") from error
    if not options.keys() <= {"batch_size", "names", "backend", "device", "lock"}:
        raise ValueError(
            "Only the repr of a dense container can be read. For a lazy stack, pass "
            "repr(td.contiguous())."
        )
    lock = options.pop("lock", False)
    result = TensorDict(**options)
    _fill(result, s, head.end())
    return result._lock() if lock else result
