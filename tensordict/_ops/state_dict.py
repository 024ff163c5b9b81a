"""State dicts, in the layout that torch's modules use."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from tensordict._core.edit import given_twice
from tensordict._core.node import Node
from tensordict._entries.base import holds_objects
from tensordict._entries.non_tensor import DATA, META, STACK, NonTensor
from tensordict._entries.unbatched import UnbatchedTensor, unwrapped
from tensordict._errors import KeyMismatchError
from tensordict._keys import MAX_DEPTH, show, too_deep
from tensordict._typing import Path, Shape
from tensordict.backend._registry import BY_TYPE, find_backend

_ROLE_NAMES = {DATA: "NonTensorData", STACK: "NonTensorStack", META: "MetaData"}
_ROLES = {name: role for role, name in _ROLE_NAMES.items()}


def _describe(entry: Any) -> dict[str, Any]:
    """Return the metadata of a container or a non-tensor entry."""
    record: dict[str, Any] = {"batch_size": entry._shape, "device": None}
    if isinstance(entry, Node):
        record["device"] = entry._device and entry._device.name
    else:
        entry = entry.snapshot()
        record["_type"] = _ROLE_NAMES[entry.role if entry.is_single else STACK]
        record["_non_tensor"] = {"data": entry._content()}
    return record


def save_state(node: Node, state: Any, prefix: str, path: Path, flatten: bool) -> Any:
    """Add the arrays of `node` to `state`, and all else to `state._metadata`. Return `state`."""
    if not hasattr(state, "_metadata"):
        state._metadata = OrderedDict()
    metadata = state._metadata
    metadata[prefix.removesuffix(".")] = _describe(node)
    for key, entry in node._data.items():
        name = prefix + key
        if name in state or (name and name in metadata):
            raise given_twice((*path, key), "Rename it, or pass flatten=False.")
        if type(entry) in BY_TYPE:
            state[name] = entry
        elif holds_objects(entry):
            metadata[name] = _describe(entry)
        elif not isinstance(entry, Node):
            state[name] = unwrapped(node._exposed(entry))
            if isinstance(entry, UnbatchedTensor):
                metadata[prefix.removesuffix(".")].setdefault("unbatched", []).append(key)
        elif flatten:
            save_state(entry, state, f"{name}.", (*path, key), flatten)
        else:
            state[name] = save_state(entry, OrderedDict(), "", (*path, key), flatten)
    return state


def _is_setting(name: str, value: Any) -> bool:
    """Tell whether an item is the batch size or device that old PyTorch tensordict state has."""
    is_named_so = name.rpartition(".")[2] in ("__batch_size", "__device")
    return is_named_so and find_backend(value) is None


def saved_batch_size(state: Mapping[str, Any], default: Shape) -> Shape:
    """Return the batch size that a state dict records, or else `default`."""
    if "__batch_size" in state and _is_setting("__batch_size", state["__batch_size"]):
        return tuple(state["__batch_size"])
    return tuple(getattr(state, "_metadata", {}).get("", {}).get("batch_size", default))


def read_state(
    state: Mapping[str, Any], known: dict[str, Path], split: bool, depth: int = 0
) -> dict[Path, Any]:
    """Return the arrays and non-tensor entries of a state dict, by path.

    With `split`, a name is split into a path at its dots. `known` overrides that for the names in
    which a key itself contains a dot.
    """

    def path_of(name: str) -> Path:
        if not split:
            return (name,)
        return known.get(name) or tuple(name.split("."))

    if depth > MAX_DEPTH:
        raise too_deep(())
    leaves: dict[Path, Any] = {}
    for name, value in state.items():
        if _is_setting(name, value):
            continue
        if (
            type(value) not in BY_TYPE
            and isinstance(value, Mapping)
            and not isinstance(value, Node)
        ):
            leaves.update(
                {(name, *p): v for p, v in read_state(value, {}, False, depth + 1).items()}
            )
        else:
            leaves[path_of(name)] = value
    for name, record in getattr(state, "_metadata", {}).items():
        for key in record.get("unbatched", ()):
            path = path_of(f"{name}.{key}" if name else key)
            if path in leaves:
                leaves[path] = UnbatchedTensor(unwrapped(leaves[path]))
        if "_non_tensor" in record and record.get("_type") in _ROLES:
            data, role = record["_non_tensor"]["data"], _ROLES[record["_type"]]
            entry = NonTensor.constant(data, (), role)
            if role == STACK:
                column = NonTensor.column(list(data), (len(data),))
                entry = column._fitted(tuple(record["batch_size"])) or column
            leaves[path_of(name)] = entry
    return leaves


def leaf_paths(node: Node) -> list[Path]:
    return [
        (*path, key)
        for path, member in node._holders()
        for key, entry in member._data.items()
        if not isinstance(entry, Node)
    ]


def mismatch(path: Path, where: str) -> KeyMismatchError:
    return KeyMismatchError(
        f"Only {where} has {show(path)}. Make the keys match, or pass strict=False."
    )
