"""What everything with `in_keys` and `out_keys` shares."""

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
    """Return one key, or a list of keys, as a list."""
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
    """Set all the results, or none. Unlike `update`, it replaces nested containers."""
    if len(results) == 1:
        ((key, value),) = results.items()
        return target.set(key, value)
    holder, by_name = _common_holder(target, results)
    # NumPy arrays are left to `Edit`, which knows whether they follow another backend.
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
    """Return the plain, unlocked container that all the keys lie in, or None, and their names."""
    parent, by_name = None, {}
    for key, value in results.items():
        path = (key,) if type(key) is str else to_path(key)
        if parent is not None and path[:-1] != parent:
            return None, {}
        parent, by_name[path[-1]] = path[:-1], value
    holder = target._find(parent) if parent and type(target) is TensorDict else target
    return (holder if type(holder) is TensorDict and not holder._locked else None), by_name


class Keyed:
    """A callable that reads `in_keys` from a container and writes `out_keys`.

    A subclass sets both, and defines `forward(self, tensordict)`.
    """

    in_keys: list[Any]
    out_keys: list[Any]
    forward: Callable[..., Any]
    _all_out_keys: list[Any] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and keep the selected out keys."""
        return self._drop_unselected(self.forward(*args, **kwargs))

    @property
    def out_keys_source(self) -> list[Any]:
        """All the keys that are computed, selected or not."""
        return self.out_keys if self._all_out_keys is None else self._all_out_keys

    def select_out_keys(self, *out_keys: NestedKey) -> Self:
        """Keep only these results from now on, and return `self`. Inputs are never dropped."""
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
        """Return the attribute `module`, which a framework may have a quicker way to."""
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
    named `tensordict`. Arrays are given in the order of the input keys, or by their names.

    Args:
        separator: Joins the parts of a nested key into a keyword.
        source: The input keys, or the name of the attribute that holds them.
        dest: The output keys, or the name of the attribute that holds them.
        auto_batch_size: Take the batch size from the arrays. Otherwise it is empty.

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
        bound = int(names[:1] == ["self"])
        if names[bound : bound + 1] != ["tensordict"]:
            raise RuntimeError(
                f"dispatch needs the first argument of {function.__name__} to be named "
                "'tensordict'. Rename it."
            )
        if not bound and (isinstance(source, str) or isinstance(dest, str)):
            raise RuntimeError(
                f"{function.__name__} is not a method, so it has no attributes to read keys from. "
                "Give dispatch lists as source and dest."
            )

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            has_container = len(args) > bound and isinstance(args[bound], TensorDictBase)
            if has_container or not set_dispatch.current():
                return function(*args, **kwargs)
            owner, rest = args[:bound], list(args[bound:])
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

        # Callers that bind arguments by the signature, such as torch.export, may give only arrays.
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        if all(
            p.default is not p.empty or p.kind > p.POSITIONAL_OR_KEYWORD
            for p in parameters[bound + 1 :]
        ):
            parameters[bound] = parameters[bound].replace(default=None)
            call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return call

    return decorate


def _arguments(
    keys: Any, args: list[Any], kwargs: dict[str, Any], separator: str
) -> dict[Any, Any]:
    """Take the value of each input key out of `args` and `kwargs`."""
    values: dict[Any, Any] = {}
    for key in keys:
        name = separator.join(to_path(key))
        if args and name in kwargs:
            raise RuntimeError(f"Got {key!r} both by position and as {name}=. Give it once.")
        if key not in values and (args or name in kwargs):
            values[key] = args.pop(0) if args else kwargs.pop(name)
    return values
