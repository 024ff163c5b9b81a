"""One function, fed from keys."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from tensordict._containers.base import TensorDictBase
from tensordict._errors import EntryError, KeyMismatchError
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


class KeyedFunction(Keyed):
    """Calls a function of arrays on some entries of a container, and stores its results.

    Called with arrays instead of a container, it returns arrays. See `dispatch`.

    Args:
        module: The function. It returns one value, a tuple, or a mapping with all of `out_keys`.
        in_keys: The keys of its positional arguments, or a dict from argument name to key.
        out_keys: The key of each result. A result under "_" is dropped.
        out_to_in_map: If False, a dict of `in_keys` maps from key to argument name instead.
        inplace: Where results go: True for the input container, "empty" for an empty one like
            it, and False or None for a new one without batch dimensions.
        method: The name of a method of `module` to call instead.
        method_kwargs: Keyword arguments for every call.
        strict: Raise if an input is missing. Otherwise the function gets None.
        get_kwargs: Options of `get` for reading the inputs, such as `{"as_list": True}`.

    Example:
        >>> from tensordict.routing import KeyedFunction
        >>> scale = KeyedFunction(lambda obs: obs / 2, in_keys=["obs"], out_keys=["half"])
        >>> scale(TensorDict(obs=np.ones(2), batch_size=[2]))["half"]
        array([0.5, 0.5])
    """

    _get_kwargs: Mapping[str, Any] | None = None  # Older pickles lack it.

    def __init__(
        self,
        module: Any,
        in_keys: Any,
        out_keys: Any,
        *,
        out_to_in_map: bool | None = None,
        inplace: bool | Literal["empty"] | None = True,
        method: str | None = None,
        method_kwargs: Mapping[str, Any] | None = None,
        strict: bool = False,
        get_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        check_inplace(inplace)
        if not callable(module if method is None else getattr(module, method, None)):
            raise ValueError(f"Cannot call {method or module!r}. Give a function or a module.")
        self._argument_names: list[str] | None = None
        if isinstance(in_keys, Mapping):
            names, in_keys = list(in_keys), list(in_keys.values())
            if out_to_in_map is False:
                names, in_keys = in_keys, names
            self._argument_names = names
        elif out_to_in_map is not None:
            raise ValueError("out_to_in_map applies to a dict of in_keys. Leave it out.")
        self.module = module
        self.in_keys = to_keys(in_keys, "in_keys")
        self.out_keys = to_keys(out_keys, "out_keys")
        self.inplace = inplace
        self.method = method
        self.method_kwargs = dict(method_kwargs or {})
        self.strict = strict
        self._get_kwargs = dict(get_kwargs) if get_kwargs else None

    @dispatch(auto_batch_size=False)
    def forward(
        self, tensordict: TensorDictBase, *, tensordict_out: Any = None, **kwargs: Any
    ) -> TensorDictBase:
        """Run the function. Results go into `tensordict_out` if given, and `kwargs` to it."""
        if skip_existing() and has_results(tensordict, self.in_keys, self.out_keys):
            return tensordict
        inputs = self._read_inputs(tensordict)
        if self.method_kwargs:
            kwargs = {**self.method_kwargs, **kwargs}
        if self._argument_names is not None:
            inputs, kwargs = [], {**kwargs, **dict(zip(self._argument_names, inputs))}
        function: Callable[..., Any] = self._wrapped()
        if self.method is not None:
            function = getattr(function, self.method)
        try:
            results = self._by_key(function(*inputs, **kwargs))
        except Exception as error:
            missing = [key for key in dict.fromkeys(self.in_keys) if key not in tensordict]
            if not missing:
                raise
            raise KeyMismatchError(
                f"The function failed, and got None for the missing keys {missing}. "
                "Add them to the container."
            ) from error
        return store(destination(tensordict, tensordict_out, self.inplace), results)

    def store_results(
        self, tensordict: TensorDictBase, results: Any, tensordict_out: Any = None
    ) -> TensorDictBase:
        """Store results as `forward` stores the function's. It is for a `forward` of your own."""
        return store(destination(tensordict, tensordict_out, self.inplace), self._by_key(results))

    def _read_inputs(self, tensordict: TensorDictBase) -> list[Any]:
        options = self._get_kwargs
        inputs: list[Any] = []
        for key in self.in_keys:
            if key not in tensordict:
                inputs.append(tensordict[key] if self.strict else None)  # Indexing raises.
            elif options:
                inputs.append(tensordict.get(key, **options))
            else:
                inputs.append(tensordict[key])
        return inputs

    def _by_key(self, results: Any) -> dict[Any, Any]:
        keys = self.out_keys_source
        if not isinstance(results, tuple):
            if isinstance(results, Mapping) and all(key in results for key in keys if key != SKIP):
                return {key: results[key] for key in keys if key != SKIP}
            results = () if results is None else (results,)
        if len(results) != len(keys):
            raise EntryError(
                f"The function returned {len(results)} values for the out keys {keys}. "
                "Give one key for each value, and '_' for a value to drop."
            )
        by_key = dict(zip(keys, results))
        by_key.pop(SKIP, None)
        return by_key
