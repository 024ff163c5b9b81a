"""Splitting nested arguments and results into arrays, and putting them together again.

A *tree* is an array, a number, a container, None, a string, or a tuple, list or dict of trees.
Backends only transform functions of flat lists, so the rules and errors here apply to every
backend. `tensordict.pytree` is not used, because it has to infer the batch size and the names from
the arrays, and here both are known.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tensordict._core.node import Node
from tensordict._core.static import freeze, thaw
from tensordict._entries.base import Entry, kind_name, loaded
from tensordict._entries.lists import is_number
from tensordict._errors import EntryError
from tensordict._plan.shape import Plan
from tensordict._typing import Array, Path
from tensordict.backend._operands import for_compiler
from tensordict.backend._registry import BY_TYPE, find_backend

Place = tuple[Any, ...]
"""The name of a tree, and then the keys and positions that lead to a part of it."""


def show_place(place: Place) -> str:
    """Name a part of a tree as a program would: `carry[0]['obs']`."""
    return str(place[0]) + "".join([f"[{step!r}]" for step in place[1:]])


def is_leaf(value: Any) -> bool:
    """Tell whether a value is an array or a number."""
    if type(value) in BY_TYPE or is_number(value):
        return True
    return not isinstance(value, (Entry, tuple, list, dict)) and find_backend(value) is not None


def _described(value: Any) -> str:
    if is_leaf(value):
        return "an array"
    if isinstance(value, (tuple, list)):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, (Node, dict)):
        return f"a {type(value).__name__}"
    return kind_name(value) if isinstance(value, Entry) else repr(value)


def changed(place: Place, before: str, after: str) -> EntryError:
    """Build the error for a part of a tree that differs from one step to the next."""
    return EntryError(
        f"{show_place(place)} was {before}, but f returned {after}. "
        f"Keep the keys, shapes and dtypes of {place[0]} the same at every step."
    )


def sequence_like(cls: Any, items: list[Any]) -> Any:
    """Return items as a tuple, a named tuple or a list."""
    return cls(*items) if hasattr(cls, "_fields") else cls(items)


def map_parts(function: Callable[[Any, Place], Any], tree: Any, place: Place) -> Any:
    """Replace each value in nested tuples, lists and dicts by `function(value, place)`."""
    if isinstance(tree, (tuple, list)):
        items = [map_parts(function, item, (*place, at)) for at, item in enumerate(tree)]
        return sequence_like(type(tree), items)
    if isinstance(tree, dict):
        return {key: map_parts(function, item, (*place, key)) for key, item in tree.items()}
    return function(tree, place)


def sample_arrays(values: Iterable[Any], found: list[Array]) -> list[Array]:
    """Append to `found` enough arrays to tell the backend of `values`: one for each container."""
    for value in values:
        if type(value) in BY_TYPE:
            found.append(value)
        elif isinstance(value, Entry):
            model = value._first_model()
            if model is not None:
                found.append(model)
        elif isinstance(value, (tuple, list)):
            sample_arrays(value, found)
        elif isinstance(value, dict):
            sample_arrays(value.values(), found)
        elif find_backend(value) is not None:
            found.append(value)
        elif hasattr(type(value), "__dataclass_fields__"):  # `jit` passes the frameworks' pytrees.
            sample_arrays(
                [getattr(value, name, None) for name in value.__dataclass_fields__], found
            )
    return found


class Form:
    """The structure of a part of a tree, without its leaves."""

    def __init__(self, value: Any, place: Place) -> None:
        self.place = place
        self.description = _described(value)

    def collect(self, value: Any, leaves: list[Any]) -> None:
        """Append the leaves of another value, or raise if it does not have this form."""
        raise NotImplementedError

    def build(self, arrays: Iterator[Array], plan: Plan) -> Any:
        """Build a value from the next arrays. `plan` changes the batch sizes of containers."""
        raise NotImplementedError

    def mismatch(self, value: Any) -> EntryError:
        """Build the error for a value of another kind."""
        return changed(self.place, self.description, _described(value))


class _Leaf(Form):
    def collect(self, value: Any, leaves: list[Any]) -> None:
        if not is_leaf(value):
            raise self.mismatch(value)
        leaves.append(value)

    def build(self, arrays: Iterator[Array], plan: Plan) -> Any:
        return next(arrays)


class _Constant(Form):
    def __init__(self, value: str | None, place: Place) -> None:
        super().__init__(value, place)
        self.value = value

    def collect(self, value: Any, leaves: list[Any]) -> None:
        if type(value) is not type(self.value) or value != self.value:
            raise self.mismatch(value)

    def build(self, arrays: Iterator[Array], plan: Plan) -> Any:
        return self.value


class _Sequence(Form):
    def __init__(self, value: Any, place: Place, items: list[Form]) -> None:
        super().__init__(value, place)
        self.cls, self.items = type(value), items

    def collect(self, value: Any, leaves: list[Any]) -> None:
        if type(value) is not self.cls or len(value) != len(self.items):
            raise self.mismatch(value)
        for form, item in zip(self.items, value):
            form.collect(item, leaves)

    def build(self, arrays: Iterator[Array], plan: Plan) -> Any:
        return sequence_like(self.cls, [form.build(arrays, plan) for form in self.items])


class _Dict(Form):
    def __init__(self, value: Any, place: Place, items: dict[Any, Form]) -> None:
        super().__init__(value, place)
        self.items = items

    def collect(self, value: Any, leaves: list[Any]) -> None:
        if not isinstance(value, dict):
            raise self.mismatch(value)
        self.check_keys(value)
        for key, form in self.items.items():
            form.collect(value[key], leaves)

    def check_keys(self, given: dict[Any, Any]) -> None:
        for key, form in self.items.items():
            if key not in given:
                others = [other for other in given if other not in self.items]
                instead = f"{others[0]!r} in its place" if others else "no such key"
                raise changed(form.place, form.description, instead)
        if len(given) > len(self.items):
            key = next(key for key in given if key not in self.items)
            raise changed((*self.place, key), "missing before this step", _described(given[key]))

    def build(self, arrays: Iterator[Array], plan: Plan) -> Any:
        return {key: form.build(arrays, plan) for key, form in self.items.items()}


class _Container(_Dict):
    def __init__(self, node: Node, place: Place, items: dict[Any, Form]) -> None:
        self.model = node._derive({}, node._shape, node._names)
        super().__init__(self.model, place, items)

    def collect(self, value: Any, leaves: list[Any]) -> None:
        if not isinstance(value, Node):
            raise self.mismatch(value)
        node, model = value._dense_if_lazy(), self.model
        if type(node) is not type(model) and type(node._derive({}, (), None)) is not type(model):
            raise self.mismatch(value)
        self.check_keys(node._data)
        for key, form in self.items.items():
            form.collect(loaded(node._data[key]), leaves)
        if node._shape != model._shape:
            sizes = [f"a container of batch size {list(each._shape)}" for each in (model, node)]
            raise changed(self.place, *sizes)

    def build(self, arrays: Iterator[Array], plan: Plan) -> Any:
        shape = self.model._shape
        names = plan._names_for(self.model._names or (None,) * len(shape))
        node = self.model._derive({}, plan._shape_for(shape), names)
        for key, form in self.items.items():
            node._data[key] = form.build(arrays, plan)
        return node


class _Objects(Form):
    """An entry that holds no array. Each step gets a copy."""

    def __init__(self, entry: Entry, place: Place, holder: Node) -> None:
        super().__init__(entry, place)
        self.holder = holder._plain({}, holder._shape)
        self.record = freeze(entry, holder._shape)

    def collect(self, value: Any, leaves: list[Any]) -> None:
        if kind_name(value) != self.description:
            raise self.mismatch(value)
        if freeze(value, self.holder._shape) != self.record:
            raise EntryError(
                f"f changed {show_place(self.place)}, which is non-tensor data and must stay the "
                "same from step to step. Store it as an array, or leave it out."
            )

    def build(self, arrays: Iterator[Array], plan: Plan) -> Any:
        holder = self.holder._plain({}, plan._shape_for(self.holder._shape))
        return thaw(self.record, holder, self.place[-1], checked=False)


class _Packed(Form):
    """An entry whose arrays do not start with the batch size, such as a nested tensor.

    `same` and `arrays` implement `CompareWalk`, through which the entry compares itself to another.
    """

    def __init__(self, entry: Entry, place: Place) -> None:
        super().__init__(entry, place)
        self.entry = entry

    def collect(self, value: Any, leaves: list[Any]) -> None:
        if kind_name(value) != self.description:
            raise self.mismatch(value)
        self.entry._check_same(value, self, ())
        value._arrays(leaves)

    def same(self, what: str, actual: Any, expected: Any, path: Path) -> None:
        if actual != expected:
            raise changed(self.place, f"{self.description} with {what} {actual}", str(expected))

    def arrays(self, actual: Array, expected: Array, path: Path) -> None:
        """Leave the arrays to the caller, who compares the shapes and dtypes of all leaves."""

    def build(self, arrays: Iterator[Array], plan: Plan) -> Any:
        return self.entry._mapped(arrays, False)


class _Shared(Form):
    """An unbatched entry. Every row of a `scan` or `vmap` receives all of it."""

    def __init__(self, entry: Entry, place: Place) -> None:
        super().__init__(entry, place)
        self.entry = entry

    def holds(self, value: Any) -> bool:
        """Tell whether a value is an entry with the same array objects as this one."""
        if kind_name(value) != self.description:
            return False
        return all([a is b for a, b in zip(value._arrays([]), self.entry._arrays([]))])  # noqa: C419

    def collect(self, value: Any, leaves: list[Any]) -> None:
        if not self.holds(value):
            raise _new_unbatched_error(self.place)

    def build(self, arrays: Iterator[Array], plan: Plan) -> Any:
        return self.entry._planned(plan)


def _new_unbatched_error(place: Place) -> EntryError:
    return EntryError(
        f"{show_place(place)} is an unbatched array that f did not receive in its row, so it could "
        "differ from row to row. Store it as an ordinary array, or do not return it."
    )


class Tree:
    """A tree that has been split into its leaves and its structure.

    Attributes:
        leaves: Its arrays and numbers.
        places: The location of each leaf, for error messages.
    """

    def __init__(self, value: Any, name: str) -> None:
        self.leaves: list[Any] = []
        self.places: list[Place] = []
        self._form = self._form_of(value, (name,))

    def leaves_of(self, other: Any) -> list[Any]:
        """Return the leaves of another value in the same order, or raise if its form differs."""
        leaves: list[Any] = []
        self._form.collect(other, leaves)
        return leaves

    def build(self, arrays: list[Array], plan: Plan | None = None) -> Any:
        """Return the tree with other arrays. `plan` says how their leading dimensions differ."""
        return self._form.build(iter(arrays), _UNCHANGED if plan is None else plan)

    def _form_of(self, value: Any, place: Place) -> Form:
        if is_leaf(value):
            self.leaves.append(for_compiler(value))
            self.places.append(place)
            return _Leaf(value, place)
        if isinstance(value, Node) and not value._is_non_tensor:
            node = value._dense_if_lazy()
            entries = {k: self._entry_form(v, (*place, k), node) for k, v in node._data.items()}
            return _Container(node, place, entries)
        if isinstance(value, Entry) and value._acts_as_array and value._has_rows:
            return self._packed_form(value, place)
        if isinstance(value, (tuple, list)):
            items = [self._form_of(item, (*place, at)) for at, item in enumerate(value)]
            return _Sequence(value, place, items)
        if isinstance(value, dict):
            return _Dict(value, place, {k: self._form_of(v, (*place, k)) for k, v in value.items()})
        if value is None or isinstance(value, str):
            return _Constant(value, place)
        raise TypeError(
            f"{show_place(place)} is a {type(value).__name__}, which this transform does not "
            "support. Use arrays, containers such as a TensorDict or a TensorClass, and tuples, "
            "lists or dicts of those."
        )

    def _entry_form(self, entry: Any, place: Place, holder: Node) -> Form:
        entry = loaded(entry)
        if not isinstance(entry, Entry) or isinstance(entry, Node):
            return self._form_of(entry, place)
        if not entry._has_arrays():
            return self._objects_form(entry, place, holder)
        return self._packed_form(entry, place)

    def _objects_form(self, entry: Any, place: Place, holder: Node) -> Form:
        return _Objects(entry, place, holder)

    def _packed_form(self, entry: Entry, place: Place) -> Form:
        arrays = entry._arrays([])
        self.leaves += arrays
        self.places += [place] * len(arrays)
        return _Packed(entry, place)


class RowTree(Tree):
    """A tree whose arrays will lose their first dimension, or get a new one.

    Args:
        value: The tree.
        name: Its name in error messages.
        source: If the tree is a function's result, the tree of the rows that the function received.
    """

    def __init__(self, value: Any, name: str, source: "RowTree | None" = None) -> None:
        self._source = source
        self._shared: list[_Shared] = []
        super().__init__(value, name)

    def _objects_form(self, entry: Any, place: Place, holder: Node) -> Form:
        if not entry.is_uniform():
            raise EntryError(
                f"{show_place(place)} holds non-tensor values that differ from row to row, which "
                "scan and vmap do not support. Exclude it, for example with "
                "filter_non_tensor_data()."
            )
        return super()._objects_form(entry, place, holder)

    def _packed_form(self, entry: Entry, place: Place) -> Form:
        if entry._has_rows:
            raise EntryError(
                f"{show_place(place)} is {kind_name(entry)}, whose rows differ in shape. scan and "
                "vmap do not support that. Pad it first, with to_padded_tensor."
            )
        source = self._source
        if source is not None and True not in [form.holds(entry) for form in source._shared]:
            raise _new_unbatched_error(place)
        self._shared.append(_Shared(entry, place))
        return self._shared[-1]


_UNCHANGED = Plan(0, (), ())
