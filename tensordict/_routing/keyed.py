"""The base class of callables that have `in_keys` and `out_keys`, and the `dispatch` decorator."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Self, overload

from tensordict._containers.base import TensorDictBase
from tensordict._containers.dense import TensorDict
from tensordict._core.edit import Edit
from tensordict._core.placement import unsettled
from tensordict._errors import EntryError
from tensordict._keys import to_key, to_path
from tensordict._routing.switches import set_dispatch
from tensordict._typing import NestedKey

SKIP = "_"
"""The out key of a result that is not stored."""


def to_keys(keys: Any, what: str) -> list[Any]:
    """Return one key, or a list of keys, as a list. `what` names the argument in errors."""
    listed = [keys] if isinstance(keys, (str, tuple)) else keys
    try:
        return [to_key(to_path(key)) for key in listed]
    except (KeyError, TypeError) as error:
        raise ValueError(f"{what} must be a key or a list of keys, got {keys!r}.") from error


def check_inplace(inplace: Any) -> None:
    """Raise unless `inplace` is a known choice."""
    if inplace not in (True, False, "empty", None):
        raise ValueError(f"inplace must be True, False or 'empty', got {inplace!r}.")


def destination(source: TensorDictBase, out: Any, inplace: bool | str | None) -> TensorDictBase:
    """Return the container that results go into."""
    if out is not None:
        return out  # type: ignore[no-any-return]
    if inplace == "empty":
        return source.empty()
    return source if inplace else TensorDict()


def store(target: TensorDictBase, results: dict[Any, Any]) -> TensorDictBase:
    """Set the results in `target`, which stays unchanged if one of them is invalid.

    Unlike `update`, this replaces a nested container instead of merging into it.
    """
    if len(results) == 1:
        ((key, value),) = results.items()
        return target.set(key, value)
    holder, by_name = _common_holder(target, results)
    # Values that need no conversion are set directly, which saves the undo log of `Edit`. NumPy
    # arrays always go through `Edit`, because it may have to convert them to another backend.
    if holder is not None and not unsettled(holder, by_name, _keeps_no_numpy):
        for name, value in by_name.items():
            holder._bind(name, value)
        return target
    with Edit(target, results) as edit:
        for key, value in results.items():
            edit.set(target, to_path(key), value)
    return target


def _keeps_no_numpy(node: Any) -> bool:
    return False


def _common_holder(target: TensorDictBase, results: dict[Any, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the container that is the parent of all the keys, and the results by name in it.

    The container is None unless there is one such parent and it is an unlocked `TensorDict`.
    """
    parent, by_name = None, {}
    for key, value in results.items():
        path = (key,) if type(key) is str else to_path(key)
        if parent is not None and path[:-1] != parent:
            return None, {}
        parent, by_name[path[-1]] = path[:-1], value
    holder = target._find(parent) if parent and type(target) is TensorDict else target
    return (holder if type(holder) is TensorDict and not holder._locked else None), by_name


class Keyed:
    """The base class for callables that read `in_keys` from a container and write `out_keys`.

    In a subclass, set both attributes and define `forward(self, tensordict)`.

    Example:
        >>> from tensordict.routing import Keyed
        >>> class Double(Keyed):
        ...     in_keys = ["x"]
        ...     out_keys = ["y"]
        ...
        ...     def forward(self, tensordict):
        ...         return tensordict.set("y", 2 * tensordict["x"])
        >>> Double()(TensorDict(x=np.ones(2)))["y"]
        array([2., 2.])
    """

    in_keys: list[Any]
    out_keys: list[Any]
    forward: Callable[..., Any]
    _all_out_keys: list[Any] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and drop any results that `select_out_keys` has excluded."""
        return self._drop_unselected(self.forward(*args, **kwargs))

    @property
    def out_keys_source(self) -> list[Any]:
        """All the keys that are computed, including those that `select_out_keys` has excluded."""
        return self.out_keys if self._all_out_keys is None else self._all_out_keys

    def select_out_keys(self, *out_keys: NestedKey) -> Self:
        """Keep only these results in later calls, and return `self`.

        The other results are still computed, and then dropped. A key that is also one of `in_keys`
        is never dropped. `reset_out_keys` undoes the selection.

        Example:
            >>> from tensordict.routing import KeyedFunction
            >>> split = KeyedFunction(np.modf, in_keys=["x"], out_keys=["fraction", "integer"])
            >>> split = split.select_out_keys("integer")
            >>> list(split(TensorDict(x=np.array([1.5]))).keys())
            ['x', 'integer']
        """
        keys, available = to_keys(list(out_keys), "out_keys"), self.out_keys_source
        unknown = [key for key in keys if key not in to_keys(list(available), "out_keys")]
        if unknown:
            raise EntryError(f"Cannot select {unknown}. Choose among the out keys {available}.")
        self._all_out_keys, self.out_keys = available, keys
        return self

    def reset_out_keys(self) -> Self:
        """Undo `select_out_keys`, and return `self`."""
        self.out_keys, self._all_out_keys = self.out_keys_source, None
        return self

    def _wrapped(self) -> Any:
        """Return `self.module`. The torch subclasses override this with a faster lookup."""
        return self.module  # type: ignore[attr-defined]

    def _drop_unselected(self, result: Any) -> Any:
        """Remove from the result of `forward` what `select_out_keys` left out."""
        if self._all_out_keys is not None and isinstance(result, TensorDictBase):
            for key in self._all_out_keys:
                if key not in self.out_keys and key not in self.in_keys:
                    result.pop(key, None)
        return result


@overload
def dispatch(separator: Callable[..., Any], /) -> Callable[..., Any]: ...
@overload
def dispatch(
    separator: str = ...,
    source: str | Iterable[NestedKey] = ...,
    dest: str | Iterable[NestedKey] = ...,
    auto_batch_size: bool = ...,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
def dispatch(
    separator: Any = "_",
    source: str | Iterable[NestedKey] = "in_keys",
    dest: str | Iterable[NestedKey] = "out_keys",
    auto_batch_size: bool = True,
) -> Any:
    """Let a function of a container also be called with arrays, and then return arrays.

    Use it as `@dispatch` or `@dispatch(...)` on a function or method whose first argument is
    named `tensordict`. Callers can then pass arrays in the order of the input keys, or by name.
    Such a call returns a tuple with an array for each output key, or the array if there is one key.

    Args:
        separator: The string that joins the parts of a nested key into an argument name. By
            default, the key `("b", "c")` is passed as `b_c=`.
        source: The list of input keys. For a method, it can also be the name of the attribute of
            `self` that holds the list.
        dest: The list of output keys, or the name of an attribute as for `source`.
        auto_batch_size: Whether to infer the batch size of the container from the arrays. If
            False, the container has no batch dimensions.

    Example:
        >>> from tensordict.routing import dispatch
        >>> @dispatch(source=["a", ("b", "c")], dest=["sum"])
        ... def add(tensordict):
        ...     return tensordict.set("sum", tensordict["a"] + tensordict["b", "c"])
        >>> add(np.ones(2), b_c=np.ones(2))
        array([2., 2.])
    """
    if callable(separator):
        return dispatch()(separator)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        names = list(inspect.signature(function).parameters)
        is_method = names[:1] == ["self"]
        position = 1 if is_method else 0  # Of the container among the arguments.
        if names[position : position + 1] != ["tensordict"]:
            raise RuntimeError(
                f"dispatch needs the first argument of {function.__name__} to be named "
                "'tensordict'. Rename it."
            )
        if not is_method and (isinstance(source, str) or isinstance(dest, str)):
            raise RuntimeError(
                f"{function.__name__} is not a method, so dispatch cannot read its keys from "
                "attributes of self. Pass lists of keys: @dispatch(source=[...], dest=[...])."
            )

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            has_container = len(args) > position and isinstance(args[position], TensorDictBase)
            if has_container or not set_dispatch.current():
                return function(*args, **kwargs)
            owner, rest = args[:position], list(args[position:])
            inputs = getattr(owner[0], source) if isinstance(source, str) else source
            if "tensordict" in kwargs and "tensordict" not in inputs:
                return function(*args, **kwargs)
            container = TensorDict(_arguments(inputs, rest, kwargs, separator))
            if auto_batch_size:
                container.auto_batch_size_()
            result = function(*owner, container, *rest, **kwargs)
            outputs = getattr(owner[0], dest) if isinstance(dest, str) else dest
            values = tuple([result[key] for key in outputs if key != SKIP])
            return values[0] if len(values) == 1 else values

        # Some callers, such as torch.export, check the arguments against the signature. Make
        # `tensordict` optional there, so that a call with only named arrays passes that check.
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        if all(
            p.default is not p.empty or p.kind > p.POSITIONAL_OR_KEYWORD
            for p in parameters[position + 1 :]
        ):
            parameters[position] = parameters[position].replace(default=None)
            call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return call

    return decorate


def _arguments(
    keys: Any, args: list[Any], kwargs: dict[str, Any], separator: str
) -> dict[Any, Any]:
    """Return the value for each input key, and remove those values from `args` and `kwargs`."""
    values: dict[Any, Any] = {}
    for key in keys:
        name = separator.join(to_path(key))
        if args and name in kwargs:
            raise RuntimeError(f"{key!r} was passed both by position and as {name}=. Pass it once.")
        if key not in values and (args or name in kwargs):
            values[key] = args.pop(0) if args else kwargs.pop(name)
    return values
