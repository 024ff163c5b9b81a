"""A function that reads its arguments from a container, and stores its results there."""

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

    If you call it with arrays instead of a container, it returns arrays. See `dispatch`.

    Args:
        module: The function. It can return one value, a tuple with a value for each of
            `out_keys`, or a mapping that contains all of `out_keys`.
        in_keys: The keys of the entries to pass as positional arguments. To pass keyword
            arguments, use a dict from argument name to key.
        out_keys: The key to store each result under. Use "_" to discard a result.
        out_to_in_map: Pass False if your `in_keys` dict maps from key to argument name.
        inplace: Where to store the results. With True, they go into the input container. With
            "empty", they go into `input.empty()`, which has the input's batch size. With False
            or None, they go into a new container without batch dimensions.
        method: The name of a method of `module`, to call instead of `module` itself.
        method_kwargs: Keyword arguments to pass in every call.
        strict: If True, raise an error when one of `in_keys` is missing from the container. By
            default, the function receives None for a missing entry.
        get_kwargs: Options for the `get` calls that read the inputs, such as `{"as_list": True}`.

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
            if method is None:
                raise ValueError(f"Cannot call {module!r}. Pass a function or a module.")
            raise ValueError(
                f"Cannot call method={method!r}: {type(module).__name__} has no such method."
            )
        self._argument_names: list[str] | None = None
        if isinstance(in_keys, Mapping):
            names, in_keys = list(in_keys), list(in_keys.values())
            if out_to_in_map is False:
                names, in_keys = in_keys, names
            self._argument_names = names
        elif out_to_in_map is not None:
            raise ValueError(
                f"out_to_in_map applies only if in_keys is a dict, but in_keys is {in_keys!r}. "
                "Remove out_to_in_map."
            )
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
        """Call the function, and return the container that holds its results.

        Args:
            tensordict: The container to read `in_keys` from.
            tensordict_out: A container to store the results in, whatever `inplace` is.
            **kwargs: More keyword arguments for the function.
        """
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
                f"The function failed after it received None for the missing keys {missing}. "
                "Add those keys to the container, or correct in_keys."
            ) from error
        return store(destination(tensordict, tensordict_out, self.inplace), results)

    def store_results(
        self, tensordict: TensorDictBase, results: Any, tensordict_out: Any = None
    ) -> TensorDictBase:
        """Store `results` under `out_keys`, and return the container that holds them.

        Call this from a subclass's `forward`. It accepts the same results as `module` may return,
        and treats `inplace` and `tensordict_out` as `forward` does.
        """
        return store(destination(tensordict, tensordict_out, self.inplace), self._by_key(results))

    def _read_inputs(self, tensordict: TensorDictBase) -> list[Any]:
        options = self._get_kwargs
        inputs: list[Any] = []
        for key in self.in_keys:
            if key not in tensordict:
                # With `strict`, indexing raises the container's usual error for a missing key.
                inputs.append(tensordict[key] if self.strict else None)
            elif options:
                inputs.append(tensordict.get(key, **options))
            else:
                inputs.append(tensordict[key])
        return inputs

    def _by_key(self, results: Any) -> dict[Any, Any]:
        """Match the function's results to the out keys, and drop those under "_"."""
        keys = self.out_keys_source
        if not isinstance(results, tuple):
            if isinstance(results, Mapping) and all(key in results for key in keys if key != SKIP):
                return {key: results[key] for key in keys if key != SKIP}
            results = () if results is None else (results,)
        if len(results) != len(keys):
            raise EntryError(
                f"The function returned {len(results)} values, but out_keys is {keys}. "
                "Pass one key for each value, and use '_' for a value to discard."
            )
        by_key = dict(zip(keys, results))
        by_key.pop(SKIP, None)
        return by_key
