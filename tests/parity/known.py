"""The known differences from the peer, each with its row of docs/migration.md."""

import numpy as np
from parity.case import Case, Rule
from parity.program import Call, Container, Objects

WRITES = "__setitem__ set_at_ update_at_"
COMPARISONS = "__eq__ __ne__ __lt__ __ge__"
EXTREMES = "amax amin max min cummax cummin"
REDUCTIONS = f"sum mean nansum nanmean prod std var quantile norm logsumexp all any {EXTREMES}"
ARITHMETIC = "add sub rsub mul __mul__ pow mod maximum logical_and cummin"
NEW = "new_zeros new_ones new_full"
RAISE = "they raise, exception"
OBJECTS = "objects, objects kind"


def they_say(*texts: str):
    return lambda c: c.they_say(*texts)


def we_say(*texts: str):
    return lambda c: c.we_say(*texts)


def only_adds_names(c: Case) -> bool:
    pairs = zip(c.theirs, c.ours)
    return len(c.theirs) == len(c.ours) and all(theirs in (None, ours) for theirs, ours in pairs)


def loses_strings(c: Case) -> bool:
    """The peer has an empty container, or nothing, for what is non-tensor data here."""
    if c.difference.aspect == "keys":
        return c.theirs < c.ours and all(isinstance(e, Objects) for e in c.only_ours)
    return isinstance(c.ours, Objects) and isinstance(c.theirs, Container) and not c.theirs.entries


def loses_empty_containers(c: Case) -> bool:
    return c.theirs < c.ours and all(isinstance(e, Container) and not e.arrays for e in c.only_ours)


def has_no_rows(c: Case) -> bool:
    results = c.our_result if isinstance(c.our_result, list) else [c.our_result]
    return any(0 in td.shape for td in [c.td, *results] if isinstance(td, Container))


def same_values(c: Case) -> bool:
    return c.theirs[1] == c.ours[1]


def cuts_nested_batch(c: Case) -> bool:
    theirs, ours = c.their_entry.shape, c.our_entry.shape
    return bool(c.difference.path) and len(theirs) < len(ours) and ours[: len(theirs)] == theirs


def selects_nothing(c: Case) -> bool:
    return 0 in getattr(c.their_outcome.result, "shape", ())


def writes_after_expand(c: Case) -> bool:
    writes = c.name == "__setitem__" or c.our_outcome.is_subject
    return writes and any(s.name in ("expand", "expand_as", "broadcast_to") for s in c.earlier)


def is_lazy(c: Case) -> bool:
    return any(node.kind != "TensorDict" for node in c.td.nodes)


def has_strings(c: Case) -> bool:
    return bool(c.td.find(Objects))


def has_stack(c: Case) -> bool:
    return any(entry.kind == "NonTensorStack" for entry in c.td.find(Objects).values())


def misplaces_ones(c: Case) -> bool:
    """The peer's strings are in order, under a shape that does not start with the batch size."""
    batch = c.our_result.shape
    fits = c.ours[0][: len(batch)] == batch
    in_order = list(np.ravel(c.theirs[1])) == list(np.ravel(c.ours[1]))
    return fits and in_order and c.theirs[0] != c.ours[0]


def adds_unasked_keys(c: Case) -> bool:
    return c.ours < c.theirs and not any(
        isinstance(entry, np.ndarray) or getattr(entry, "arrays", None) for entry in c.only_theirs
    )


# fmt: off
INDICES = [
    Rule("Negative slice steps", "*", RAISE, they_say("step must be greater than zero")),
    Rule("An index that is out of range, together with an empty slice, as in `td[0:0, [99]]`",
         "__getitem__", "we raise",
         we_say("is out of range for dimension"), selects_nothing),
    Rule("`...` in `update_at_`", "update_at_", "they raise", lambda c: c.arguments(type(...))),
]

WRITING = [
    Rule("Writing into an expanded container", "*", "we raise",
         we_say("as after expand")),
    Rule("Writing into an expanded container", "*", "values, they raise",
         lambda c: c.backend == "jax", writes_after_expand),
    Rule("A value that the dtype cannot hold", "new_full", "we raise",
         we_say("cannot hold the value")),
    Rule("Writing an array into rows of a nested container or of non-tensor data", WRITES,
         "we raise", we_say("Cannot write an array into")),
    Rule("`set_` of a container under a missing key", "set_", "we raise", we_say("not found"),
         lambda c: c.arguments(Call)),
    Rule("Nested containers after `select`, `exclude`, `update` and `TensorDict(td)`",
         "select exclude", "locked", lambda c: c.difference.path and c.theirs),
]

SHAPES = [
    Rule("The names of dimensions that an operation does not change",
         "flatten squeeze masked_select broadcast_to expand_as tile pad_sequence to_lazystack "
         f"{COMPARISONS} {EXTREMES}", "names", only_adds_names),
    Rule("The names after `new_zeros(())`, or another `new_*` method with an empty size",
         NEW, "names",
         lambda c: not c.our_result.shape),
    Rule("Setting more names than there are batch dimensions, where the extra names are `None`",
         "__setattr__", "we raise", we_say("one name per"),
         lambda c: c.step.args[1][-1] is None),
    Rule("A nested container that has more batch dimensions than its parent",
         f"expand_as split_keys {EXTREMES}",
         "shape, names", cuts_nested_batch),
    Rule("`repeat`, `roll`, `rename`, `squeeze` and `logsumexp` that leave no batch dimension",
         "repeat roll rename squeeze logsumexp", "they raise", lambda c: c.our_result.shape == ()),
    Rule("`numel()` of a container with a batch dimension of size 0",
         "numel", "values", has_no_rows),
    Rule("`pad_sequence` with a key that some sample lacks", "pad_sequence", "we raise",
         we_say("the same keys")),
]

REFUSED = "A dtype that torch refuses for an operation"
MATHS = [
    Rule(REFUSED, "*", "exception", they_say("not implemented for"),
         lambda c: "RuntimeError" in c.ours.types),
    Rule(REFUSED, "addcmul addcdiv nanmean", "they raise",
         they_say("not implemented for", "Integer division", "to have floating point")),
    Rule(REFUSED, "*", "they raise", lambda c: c.backend != "torch",
         they_say("not implemented for", "bool tensor")),
    Rule(REFUSED, "softmax", "we raise", has_no_rows, we_say("needs floating-point")),
    Rule("`add` of boolean entries, with `alpha`", "add", "values, dtype",
         lambda c: c.option("alpha") and c.theirs.dtype == bool),
    Rule("Nested containers with no arrays, in arithmetic", ARITHMETIC, "keys",
         loses_empty_containers),
    Rule("A reduction with `reduce=True` and a negative `dim`", REDUCTIONS, "values",
         lambda c: c.option("reduce") and c.option("dim") in range(-4, 0)),
    Rule("A reduction with `reduce=True` and `key_transform`", REDUCTIONS, "we raise, exception",
         we_say("key_transform cannot be combined")),
    Rule("`max` or `min` with `reduce=True` and `return_indices=False`", "max min", "type",
         lambda c: c.option("reduce") and c.option("return_indices") is False),
    Rule("`apply(function, inplace=True)`, where the function returns `None` for every entry",
         "apply", "type",
         lambda c: c.theirs is None and c.option("inplace")),
]

LOST = "A `NonTensorStack` in `new_*`, `expand_as`, comparisons with a number and `state_dict`"
DEEP = "Storing non-tensor lists that are nested deeper than the batch"
STRINGS = [
    Rule("`td[index] = number`", "__setitem__", OBJECTS, has_strings,
         lambda c: isinstance(c.step.args[1], int)),
    Rule(LOST, f"{NEW} {COMPARISONS} expand_as", "type, keys", loses_strings),
    Rule("Reducing a `NonTensorStack`", REDUCTIONS, "type", loses_strings),
    Rule("Reducing a `NonTensorStack`", REDUCTIONS, "we raise", we_say("cannot be reduced")),
    Rule("Reducing a `NonTensorStack`", REDUCTIONS, RAISE, they_say("NonTensorStack to support")),
    Rule("A `NonTensorStack` with no rows", "*", "type, keys", has_no_rows, loses_strings),
    Rule("A `NonTensorStack` with no rows", "*", "they raise", has_no_rows, has_stack),
    Rule("A `NonTensorStack` with no rows", "__eq__ __ne__ gather", "type, objects", has_no_rows,
         has_stack, lambda c: 0 in c.our_entry.shape),
    Rule("A `NonTensorStack` in `squeeze()` and `unflatten`", "squeeze unflatten", "objects",
         misplaces_ones),
    Rule("A `NonTensorStack` in `masked_select(inplace=True)`", "masked_select", "they raise",
         has_stack, they_say("holds a lazy tensordict")),
    Rule("Non-tensor data in `<`, `<=`, `>` and `>=`", "__lt__ __ge__", OBJECTS),
    Rule("Non-tensor data in `separates`", "separates", "keys", adds_unasked_keys),
    Rule("Non-tensor data in only one operand of `where`", "where", "we raise", has_strings,
         we_say("Only the first")),
    Rule("Non-tensor data and an array under one key in `merge_tensordicts`", "merge_tensordicts",
         "type", lambda c: isinstance(c.ours, Objects)),
    Rule("The result of `set_at_` on non-tensor data", "set_at_", "type",
         lambda c: c.theirs is None and isinstance(c.td.at(c.step.args[0]), Objects)),
    Rule("Writing a list or a dict into a `NonTensorData` in place", "set update_", "they raise",
         has_strings, they_say("Cannot update a NonTensorDataBase", "Failed to update")),
    Rule("A `NonTensorData` after you assign a shorter `batch_size` to its container",
         "__setattr__ auto_batch_size_",
         "objects", lambda c: len(c.theirs[0]) > len(c.ours[0])),
    Rule(DEEP, "maybe_dense_stack where", "objects", same_values),
    Rule(DEEP, "cat", "they raise", has_stack, they_say("same stack dim")),
    Rule("Whether non-tensor values that are all equal read as one value or as a list",
         "__getitem__ __setitem__ set_at_ unbind squeeze reshape masked_select prod",
         "objects kind", lambda c: len(set(np.ravel(c.our_entry.values))) <= 1),
]

LAZY = [
    Rule("Whether an operation on a lazy stack returns a lazy stack",
         "__getitem__ gather masked_select narrow split expand broadcast_to reshape squeeze "
         "permute movedim flip fliplr flipud roll rot90 tile cat sum std mul maximum",
         "kind", is_lazy),
    Rule("An operation on a lazy stack whose result has no rows",
         "split", "keys", is_lazy, has_no_rows,
         lambda c: not c.theirs),
    Rule("An operation on a lazy stack whose result has no rows",
         "*", "they raise", is_lazy, has_no_rows),
    Rule("`contiguous` and `pad` of a lazy stack whose members have different keys",
         "contiguous pad",
         "we raise", is_lazy, we_say("the same keys")),
    Rule("`unflatten` of a named dimension of a lazy stack", "unflatten", "names", is_lazy),
    Rule("Arithmetic between a lazy stack and a `TensorDict`, with `default=`",
         "mul maximum", "values, dtype, they raise", is_lazy,
         lambda c: c.option("default") is not None),
    Rule("On a lazy stack: `inplace=True`, `merge_tensordicts`, and `td[index] = {key: a_list}`",
         "masked_select repeat merge_tensordicts __setitem__", "they raise", is_lazy,
         they_say("not supported on Lazy", "dimension mismatch", "no attribute 'unbind'")),
]
# fmt: on

RULES = [*INDICES, *WRITING, *SHAPES, *MATHS, *STRINGS, *LAZY]
