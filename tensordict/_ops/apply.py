"""Calling a user's function on every entry."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tensordict._core.edit import Edit
from tensordict._core.node import Node
from tensordict._core.placement import unsettled
from tensordict._core.views import refresh
from tensordict._core.write_lock import with_write_lock
from tensordict._entries.base import Entry, holds_objects
from tensordict._entries.unbatched import UnbatchedTensor
from tensordict._keys import missing_key
from tensordict._ops.mapping import IsLeaf
from tensordict._plan.dims import ragged_shape, to_names, to_shape
from tensordict._typing import MISSING, Names, Path, Shape
from tensordict.backend._devices import to_device
from tensordict.backend._registry import BY_TYPE, find_backend, host_backend


class Application:
    """The state of one call of `apply` or `named_apply`.

    For `named_apply`, `key_of` turns the path of an entry into the first argument of `fn`. The
    other arguments are those of `apply`.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        key_of: Callable[[Path], Any] | None,
        *,
        batch_size: Iterable[int] | int | None = None,
        device: Any = MISSING,
        names: Any = MISSING,
        inplace: bool = False,
        default: Any = MISSING,
        filter_empty: bool | None = None,
        propagate_lock: bool = False,
        call_on_nested: bool = False,
        is_leaf: IsLeaf | None = None,
        out: Any = None,
    ) -> None:
        makes_new = batch_size is not None or device is not MISSING or names is not MISSING
        if inplace and (makes_new or out is not None):
            raise ValueError(
                "inplace=True cannot be combined with batch_size, device, names or out, because "
                "it writes into the existing arrays. Remove those arguments, or inplace=True."
            )
        self.fn = fn
        self.key_of = key_of
        self.ragged = None if batch_size is None else ragged_shape(batch_size)
        if self.ragged is not None:
            batch_size = self.ragged[:1]
        self.shape = None if batch_size is None else to_shape(batch_size)
        self.device = device if device is MISSING else to_device(device)
        self.names = names
        self.inplace = inplace
        self.default = default
        self.filter_empty = filter_empty
        self.propagate_lock = propagate_lock
        self.call_on_nested = call_on_nested
        self.is_leaf = is_leaf
        self.out = out
        # Results that still have to be validated and converted, each with its container and path.
        self.unchecked: list[tuple[Node, Path, Any]] = []
        self.columns: dict[Path, list[Any]] = {}  # Non-tensor data for the rows of a ragged batch.

    def run(self, node: Any, others: tuple[Any, ...]) -> Any:
        """Call the function on each entry of `node`, with the matching entries of `others`."""
        if self.inplace and not node._is_dense():
            node._check_read_exactly(())
        if self.inplace and (node._origin is not None or node._holds_view()):
            with_write_lock(refresh, node)
        # Iterate over a shallow copy, because the function may add or remove keys of the original.
        sees_containers = self.call_on_nested or self.is_leaf is not None
        result = self._visit(node if sees_containers else node._shallow(), others, ())
        if result is not None and self.unchecked:
            self._check(node, result)
        if self.inplace:
            return node if result is None else node.update_(result)
        if result is None:
            return self.out
        if self.ragged is not None:
            result = Node._ragged_batch(result, self.ragged, None, self.columns)
        if self.names is not MISSING:
            result._rename(to_names(self.names, result._shape))
        if self.out is not None:
            return self.out.update(result)
        return result._locked_like(node) if self.propagate_lock else result

    def _check(self, source: Node, result: Node) -> None:
        """Validate and store the results in `self.unchecked`, as `set` would."""
        values = {str(place): value for place, (_, _, value) in enumerate(self.unchecked)}
        if not result._backends() and not any(find_backend(v) for v in values.values()):
            values["source"] = source  # Python numbers then get the backend of the source.
        edit, host = Edit(result, values), host_backend()
        is_host = all(find_backend(value) in (None, host) for value in values.values())
        if self.device is MISSING and is_host and source._backends() == [host]:
            edit.placer.keep_backends()  # Results of NumPy arrays ignore the default backend.
        for holder, path, value in self.unchecked:
            holder._data[path[-1]] = edit.entry(holder, value, path)

    def _keeps_numpy(self, node: Node) -> bool:
        """Tell whether NumPy results stay in NumPy, whatever the default backend is."""
        return self.device is MISSING

    def _operand(self, other: Any, path: Path) -> Any:
        key = path[-1]
        if isinstance(other, Mapping) and key in other:
            # Avoid `get`: on a record, it unwraps non-tensor data, and `fn` expects it wrapped.
            return other._exposed(other._data[key]) if isinstance(other, Node) else other[key]
        if self.default is MISSING:
            present = other.keys() if hasattr(other, "keys") else ()
            raise missing_key(path, present, "Add it to the other container, or pass default.")
        return MISSING

    def _visit(self, node: Node, others: tuple[Any, ...], prefix: Path) -> Any:
        if node._members is not None:
            if self.shape is None:
                return self._visit_members(node, others, prefix)
            node = node._dense()
        shape: Shape = node._shape if self.shape is None else self.shape
        names: Names | None = node._names if self.shape is None else None
        data: dict[str, Any] = {}
        result = node._derive(data, shape, names)
        if self.device is not MISSING:
            result._device = self.device
        fn = self.fn if self.key_of is None and not others else None
        first_unchecked = len(self.unchecked)
        alike: dict[str, Any] = {}  # The results that have the class of their argument.
        for key, entry in node._data.items():
            if self.is_leaf is None and (type(entry) in BY_TYPE or not isinstance(entry, Entry)):
                value = self._call((*prefix, key), entry, others) if fn is None else fn(entry)
                if type(value) is type(entry):
                    data[key] = alike[key] = value
                    continue
            elif self._is_called(node, entry):
                value = self._call((*prefix, key), node._exposed(entry), others)
                if isinstance(entry, UnbatchedTensor) and find_backend(value) is not None:
                    value = UnbatchedTensor(value)
            elif isinstance(entry, Node):
                path = (*prefix, key)
                inner = others and tuple([self._operand(other, path) for other in others])
                value = self._visit(entry, inner, path)
                if value is not None:
                    data[key] = value
                continue
            elif self.inplace:
                continue
            elif self.ragged is not None and holds_objects(entry) and not entry.is_single:
                self.columns[*prefix, key] = entry.flat()
                continue
            else:
                value = entry._unshared() if isinstance(entry, Entry) else entry
            if value is not None:
                data[key] = None
                self.unchecked.append((result, (*prefix, key), value))
        for key in reversed(unsettled(result, alike, self._keeps_numpy)):
            data[key] = None
            self.unchecked.insert(first_unchecked, (result, (*prefix, key), alike[key]))
        if data or self.filter_empty is False:
            return result
        # By default, drop a container only if it had entries and all their results were None.
        return None if self.filter_empty or node._data else result

    def _visit_members(self, node: Node, others: tuple[Any, ...], prefix: Path) -> Any:
        members, edit = node._members or [], Edit(node, None)
        columns = [
            [other] * len(members)
            if other is MISSING
            else [p for _, p in edit.for_members(node, other, prefix)]
            for other in others
        ]
        results = [
            self._visit(member, tuple(row), prefix) for member, *row in zip(members, *columns)
        ]
        if members and all(result is None for result in results):
            return None
        blanks = [member._derive({}, member._shape, member._names) for member in members]
        return node._restacked([b if r is None else r for r, b in zip(results, blanks)])

    def _is_called(self, node: Node, entry: Any) -> bool:
        """Tell whether the entry itself is passed to the function."""
        if self.shape is not None and isinstance(entry, Entry) and not entry._has_rows:
            return False
        if self.call_on_nested:
            return True
        if self.is_leaf is not None:
            return self.is_leaf(node._class_of(entry))
        return bool(entry._acts_as_array)

    def _call(self, path: Path, entry: Any, others: tuple[Any, ...]) -> Any:
        operands = [self._operand(other, path) for other in others] if others else ()
        if others and self.default is not MISSING:
            operands = [self.default if operand is MISSING else operand for operand in operands]
        if self.key_of is None:
            return self.fn(entry, *operands)
        return self.fn(self.key_of(path), entry, *operands)
