"""State dicts, in the layout that torch's modules use."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, Self

from tensordict._core.edit import given_twice
from tensordict._core.node import Node, Public
from tensordict._core.resize import resize
from tensordict._entries.non_tensor import DATA, META, STACK, NonTensor
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._errors import KeyMismatchError
from tensordict._keys import nested_dicts, show
from tensordict._ops.autograd import AutogradOps, detached
from tensordict._ops.update import UpdateOps
from tensordict._typing import Path
from tensordict.backend._registry import BY_TYPE

_ROLE_NAMES = {DATA: "NonTensorData", STACK: "NonTensorStack", META: "MetaData"}
_ROLES = {name: role for role, name in _ROLE_NAMES.items()}


def _describe(entry: Any) -> dict[str, Any]:
    """Return the metadata of a container or a non-tensor entry."""
    record: dict[str, Any] = {"batch_size": entry._shape, "device": None}
    if isinstance(entry, Node):
        record["device"] = entry._device and entry._device.name
    else:
        record["_type"] = _ROLE_NAMES[entry.role if entry.is_single else STACK]
        record["_non_tensor"] = {"data": entry.content()}
    return record


def _save(node: Node, state: Any, prefix: str, path: Path, flatten: bool) -> Any:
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
        elif type(entry) is NonTensor:
            metadata[name] = _describe(entry)
        elif not isinstance(entry, Node):
            state[name] = entry.data if isinstance(entry, UnbatchedTensor) else node._exposed(entry)
        elif flatten:
            _save(entry, state, f"{name}.", (*path, key), flatten)
        else:
            state[name] = _save(entry, OrderedDict(), "", (*path, key), flatten)
    return state


def _read(state: Mapping[str, Any], known: dict[str, Path], split: bool) -> dict[Path, Any]:
    """Return the leaves of a state dict. `known` resolves the names that have a dot in a key."""

    def path_of(name: str) -> Path:
        return known.get(name) or tuple(name.split(".")) if split else (name,)

    leaves: dict[Path, Any] = {}
    for name, value in state.items():
        if (
            type(value) not in BY_TYPE
            and isinstance(value, Mapping)
            and not isinstance(value, Node)
        ):
            leaves.update({(name, *p): v for p, v in _read(value, {}, False).items()})
        else:
            leaves[path_of(name)] = value
    for name, record in getattr(state, "_metadata", {}).items():
        if "_non_tensor" in record and record.get("_type") in _ROLES:
            data, role = record["_non_tensor"]["data"], _ROLES[record["_type"]]
            entry = NonTensor.constant(data, (), role)
            if role == STACK:
                column = NonTensor.column(list(data), (len(data),))
                entry = column._fitted(tuple(record["batch_size"])) or column
            leaves[path_of(name)] = entry
    return leaves


def _leaf_paths(node: Node) -> list[Path]:
    return [
        (*path, key)
        for path, member in node._tree()
        if member._members is None
        for key, entry in member._data.items()
        if not isinstance(entry, Node)
    ]


class StateDictOps(AutogradOps, UpdateOps):
    """Saving to and loading from a state dict."""

    def state_dict(
        self,
        destination: Any = None,
        prefix: str = "",
        keep_vars: bool = False,
        flatten: bool = True,
    ) -> Any:
        """Return the arrays in an `OrderedDict`, as `torch.nn.Module.state_dict` does.

        Batch sizes and non-tensor data go into its attribute `_metadata`.

        Args:
            destination: An `OrderedDict` to write into.
            prefix: Starts every key.
            keep_vars: Leave the arrays attached to autograd.
            flatten: Join nested keys with dots. Otherwise nest state dicts.

        Example:
            >>> list(TensorDict(layer={"w": np.zeros(2)}).state_dict())
            ['layer.w']
        """
        state = OrderedDict() if destination is None else destination
        return _save((self if keep_vars else self.detach())._dense(), state, prefix, (), flatten)

    def load_state_dict(
        self,
        state_dict: Mapping[str, Any],
        strict: bool = True,
        assign: bool = False,
        from_flatten: bool | None = None,
    ) -> Self:
        """Write the result of `state_dict` into this container, and return `self`.

        Args:
            state_dict: A flat or nested state dict. Its batch size, if it has one, is taken.
            strict: Raise unless it has exactly this container's arrays.
            assign: Store its arrays, instead of copying their values into ours.
            from_flatten: Whether dots in its keys mean nesting. By default they do, except in
                the keys that this container has.
        """
        own = _leaf_paths(self)
        known = {".".join(path): path for path in own}
        leaves = _read(state_dict, known, split=from_flatten is not False)
        for path in own if strict else ():
            if path not in leaves and type(self._find(path)) is not NonTensor:
                raise _mismatch(path, "the container")
        old: list[Path] = []
        new: list[Path] = []
        for path, value in leaves.items():
            target = self._find(path)
            if target is None:
                if strict and type(value) is not NonTensor:
                    raise _mismatch(path, "the state dict")
                new.append(path)
                continue
            old.append(path)
            if isinstance(target, UnbatchedTensor):
                leaves[path] = UnbatchedTensor(value)
        record = getattr(state_dict, "_metadata", {}).get("", {})
        shape = tuple(record.get("batch_size", self._shape))
        incoming = self._derive({}, shape, None, Public.dense).update(nested_dicts(leaves))
        # Rehearse on a copy of the structure, so that nothing is written if anything is wrong.
        draft = self._shallow().update(incoming, update_batch_size=assign)
        resize(draft, shape)
        if not assign:
            for path in new:
                self._check_unlocked(path)
            self._untracked().update_(detached(incoming), keys_to_update=old if new else None)
        if assign or new:
            self.update(incoming, keys_to_update=None if assign else new, update_batch_size=assign)
        resize(self, shape)
        return self


def _mismatch(path: Path, where: str) -> KeyMismatchError:
    return KeyMismatchError(
        f"Only {where} has {show(path)}. Make the keys match, or pass strict=False."
    )
