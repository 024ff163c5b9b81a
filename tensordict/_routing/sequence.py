"""A sequence of steps that read and write the keys of one container."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Self, cast

from tensordict._containers.base import TensorDictBase
from tensordict._containers.lazy import LazyStackedTensorDict
from tensordict._keys import to_path
from tensordict._routing.keyed import (
    SKIP,
    Keyed,
    check_inplace,
    destination,
    dispatch,
    store,
    to_keys,
)
from tensordict._routing.switches import has_results, skip_existing


def _keys(step: Any, name: str) -> list[Any]:
    return [key for key in to_keys(list(getattr(step, name, ())), name) if key != SKIP]


def _overlaps(key: Any, others: list[Any]) -> bool:
    """Tell whether one of `others` equals `key`, is a parent of it, or is nested under it."""
    path = to_path(key)
    return any(all(a == b for a, b in zip(path, to_path(other))) for other in others)


def _has_inputs(step: Any, tensordict: TensorDictBase) -> bool:
    return all(key in tensordict for key in _keys(step, "in_keys"))


def _takes_one_list(cls: type) -> bool:
    """Tell whether a subclass's constructor has one parameter for all the steps."""
    required = 0
    for parameter in inspect.signature(cls).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            return False
        if parameter.kind < parameter.VAR_POSITIONAL and parameter.default is parameter.empty:
            required += 1
    return required <= 1


class KeyedSequence(Keyed):
    """Runs steps in order on one container. Each step can read what the earlier steps wrote.

    The sequence's `in_keys` are the keys that a step reads and no earlier step writes. Its
    `out_keys` are all the keys that the steps write. You can index, slice and edit a sequence like
    a list. If you create it from a dict, you can also index it by name.

    Args:
        *modules: The steps, or one list or dict of steps. A step is any callable that accepts and
            returns a container.
        partial_tolerant: If True, skip a step when one of its `in_keys` is missing. On a lazy
            stack, such a step runs on the members that have all of its `in_keys`.
        selected_out_keys: The results to keep. See `select_out_keys`.
        inplace: Where to store the results after the last step, with the same choices as for
            `KeyedFunction`. By default, each step follows its own `inplace` setting.

    Example:
        >>> from tensordict.routing import KeyedFunction, KeyedSequence
        >>> steps = KeyedSequence(
        ...     KeyedFunction(np.square, in_keys=["x"], out_keys=["y"]),
        ...     KeyedFunction(np.negative, in_keys=["y"], out_keys=["z"]),
        ... )
        >>> steps(TensorDict(x=np.array([3])))["z"]
        array([-9])
        >>> steps.in_keys
        ['x']
        >>> steps.out_keys
        ['y', 'z']
    """

    module: Any
    partial_tolerant = False
    inplace: bool | Literal["empty"] | None = None

    def __init__(
        self,
        *modules: Any,
        partial_tolerant: bool = False,
        selected_out_keys: Any = None,
        inplace: bool | Literal["empty"] | None = None,
    ) -> None:
        check_inplace(inplace)
        self.partial_tolerant = partial_tolerant
        self.inplace = inplace
        is_one_collection = len(modules) == 1 and isinstance(modules[0], (list, Mapping))
        self._set_steps(modules[0] if is_one_collection else modules)
        if isinstance(selected_out_keys, str):
            selected_out_keys = [selected_out_keys]
        if selected_out_keys is not None:
            self.select_out_keys(*selected_out_keys)

    def _hold(self, steps: list[Any] | dict[str, Any]) -> Any:
        """Return the object to store as `self.module`. The torch subclass returns a module."""
        return steps

    def _is_named(self) -> bool:
        return hasattr(self.module, "items")

    def _steps(self) -> list[Any]:
        return [step for _, step in self._items()]

    def _items(self) -> list[tuple[Any, Any]]:
        return list(self.module.items() if self._is_named() else enumerate(self.module))

    @staticmethod
    def keys_of(steps: Iterable[Any]) -> tuple[list[Any], list[Any]]:
        """Return the `in_keys` and the `out_keys` that a sequence of these steps has."""
        in_keys: list[Any] = []
        out_keys: list[Any] = []
        for step in steps:
            for key in _keys(step, "in_keys"):
                written = any(to_path(key)[: len(to_path(k))] == to_path(k) for k in out_keys)
                if not written and key not in in_keys:
                    in_keys.append(key)
            written_now = list(dict.fromkeys(_keys(step, "out_keys")))
            out_keys = [key for key in out_keys if key not in written_now] + written_now
        return in_keys, out_keys

    def _set_steps(self, steps: Any) -> None:
        """Store a list or a dict of steps, and recompute `in_keys` and `out_keys`."""
        is_named = isinstance(steps, Mapping)
        by_name: dict[Any, Any] = dict(steps if is_named else enumerate(steps))
        for name, step in by_name.items():
            if not callable(step):
                raise TypeError(f"Step {name!r} is not callable: {step!r}. Pass a function.")
        in_keys, out_keys = self.keys_of(by_name.values())
        selected = None if self._all_out_keys is None else self.out_keys
        self.module = self._hold(by_name if is_named else list(steps))
        self.in_keys, self.out_keys, self._all_out_keys = in_keys, out_keys, None
        if selected is not None:
            self.select_out_keys(*[key for key in selected if key in out_keys])

    def _collected(self, items: list[tuple[Any, Any]]) -> Any:
        """Return names and steps as a dict if this sequence has names, or else as a list."""
        return dict(items) if self._is_named() else [step for _, step in items]

    def _with_steps(self, items: list[tuple[Any, Any]]) -> Any:
        return self._new_sequence(type(self), items)

    def _new_sequence(self, cls: Any, items: list[tuple[Any, Any]]) -> Any:
        steps = self._collected(items)
        # A subclass may take no options, so they are set afterwards.
        sequence = cls(steps) if self._is_named() or _takes_one_list(cls) else cls(*steps)
        sequence.partial_tolerant, sequence.inplace = self.partial_tolerant, self.inplace
        return sequence

    @dispatch(auto_batch_size=False)
    def forward(
        self, tensordict: TensorDictBase, tensordict_out: Any = None, **kwargs: Any
    ) -> TensorDictBase:
        """Run the steps, and return the container that holds their results.

        Args:
            tensordict: The container to read `in_keys` from.
            tensordict_out: A container to store the results in. The input then gets no new keys.
            **kwargs: Keyword arguments for every step.
        """
        return self._run_and_store(tensordict, tensordict_out, kwargs)

    def _run_and_store(
        self, tensordict: TensorDictBase, tensordict_out: Any, kwargs: dict[str, Any]
    ) -> TensorDictBase:
        if skip_existing() and has_results(tensordict, self.in_keys, self.out_keys):
            return tensordict
        if tensordict_out is None and self.inplace is None and self._all_out_keys is None:
            return self._run_steps(tensordict, kwargs)
        is_direct = tensordict_out is None and self.inplace is True and self._all_out_keys is None
        current = self._run_steps(tensordict if is_direct else tensordict.copy(), kwargs)
        if current is tensordict:
            return tensordict
        # If a step overwrites one of the inputs, the caller's container gets the new value even if
        # `select_out_keys` has excluded that key.
        rewritten = [key for key in self.out_keys_source if key in self.in_keys]
        if tensordict_out is None and self.inplace in (None, True):
            target, keys = tensordict, self.out_keys + rewritten
        else:
            target, keys = destination(tensordict, tensordict_out, self.inplace), self.out_keys
        return store(target, {key: current.get(key) for key in keys if key in current})

    def _run_steps(self, tensordict: TensorDictBase, kwargs: dict[str, Any]) -> TensorDictBase:
        is_tolerant = self.partial_tolerant
        for step in self._steps():
            if is_tolerant:
                tensordict = self._run_step(step, tensordict, kwargs)
            else:
                tensordict = step(tensordict, **kwargs)
        return tensordict

    def _run_step(self, step: Any, tensordict: Any, kwargs: dict[str, Any]) -> Any:
        if not self.partial_tolerant or _has_inputs(step, tensordict):
            return step(tensordict, **kwargs)
        if isinstance(tensordict, LazyStackedTensorDict):
            for member in tensordict.tensordicts:
                result = self._run_step(step, member, kwargs)
                if result is not member:
                    member.update(result)
        return tensordict

    def _drop_unselected(self, result: Any) -> Any:
        return result  # `forward` has stored only the selected keys.

    def select_subsequence(self, in_keys: Any = None, out_keys: Any = None) -> Self:
        """Return a new sequence with only the steps that compute `out_keys` from `in_keys`.

        Args:
            in_keys: The keys that will be available. Steps that need other inputs are dropped.
                The default is the sequence's `in_keys`.
            out_keys: The keys that you want. Steps that do not contribute to them are dropped.
                The default is the sequence's `out_keys`.

        Example:
            >>> from tensordict.routing import KeyedFunction, KeyedSequence
            >>> steps = KeyedSequence(
            ...     KeyedFunction(np.exp, in_keys=["x"], out_keys=["y"]),
            ...     KeyedFunction(np.log, in_keys=["x"], out_keys=["z"]),
            ... )
            >>> steps.select_subsequence(out_keys=["z"]).out_keys
            ['z']
        """
        available = to_keys(self.in_keys if in_keys is None else in_keys, "in_keys")
        needed = to_keys(self.out_keys if out_keys is None else out_keys, "out_keys")
        items = self._needed(self._runnable(available), needed)
        if not items:
            raise ValueError(
                f"No steps of the sequence compute out_keys={needed} from in_keys={available}. "
                f"The sequence reads {self.in_keys} and writes {self.out_keys}."
            )
        return cast(Self, self._with_steps(items))

    def _narrowed(self, items: list[tuple[Any, Any]]) -> Any:
        """Return a sequence with only these steps, or `self` if its class cannot build one."""
        try:
            return self._with_steps(items)
        except TypeError:  # A subclass whose constructor takes something other than steps.
            return self

    def _runnable(self, available: list[Any]) -> list[tuple[Any, Any]]:
        """Return the names and steps that can run if the container has the `available` keys."""
        kept = []
        for name, step in self._items():
            if isinstance(step, KeyedSequence):
                step = step._narrowed(step._runnable(available))
            if all(_overlaps(key, available) for key in _keys(step, "in_keys")):
                kept.append((name, step))
                available = available + _keys(step, "out_keys")
        return kept

    def _needed(self, items: list[tuple[Any, Any]], needed: list[Any]) -> list[tuple[Any, Any]]:
        """Return the names and steps among `items` that the `needed` keys depend on."""
        kept = []
        for name, step in reversed(items):
            if isinstance(step, KeyedSequence):
                step = step._narrowed(step._needed(step._items(), needed))
            if any(_overlaps(key, needed) for key in _keys(step, "out_keys")):
                kept.append((name, step))
                needed = needed + _keys(step, "in_keys")
        return kept[::-1]

    def __len__(self) -> int:
        return len(self.module)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._steps())

    def _place(self, index: int | str) -> int:
        names = [name for name, _ in self._items()]
        if isinstance(index, str) and index not in names:
            raise KeyError(f"No step is named {index!r}. Use one of {names}.")
        return names.index(index) if isinstance(index, str) else range(len(names))[index]

    def __getitem__(self, index: int | slice | str) -> Any:
        if isinstance(index, slice):
            return self._with_steps(self._items()[index])
        return self._items()[self._place(index)][1]

    def __setitem__(self, index: int | str, step: Any) -> None:
        items = self._items()
        if self._is_named() and isinstance(index, str) and index not in self.module:
            items.append((index, step))
        else:
            place = self._place(index)
            items[place] = (items[place][0], step)
        self._set_steps(self._collected(items))

    def __delitem__(self, index: int | slice | str) -> None:
        items = self._items()
        del items[index if isinstance(index, slice) else self._place(index)]
        self._set_steps(self._collected(items))

    def insert(self, index: int, step: Any) -> Self:
        """Insert a step before position `index`, and return `self`."""
        steps = self._unnamed_steps()
        steps.insert(index, step)
        self._set_steps(steps)
        return self

    def append(self, step: Any) -> Self:
        """Add a step at the end, and return `self`."""
        return self.extend([step])

    def extend(self, steps: Iterable[Any]) -> Self:
        """Add steps at the end, and return `self`."""
        self._set_steps([*self._unnamed_steps(), *steps])
        return self

    def _unnamed_steps(self) -> list[Any]:
        if self._is_named():
            raise TypeError(
                "The steps of this sequence have names, so a new step needs a name too. "
                "Write sequence[name] = step."
            )
        return self._steps()
