"""The steps that programs are made of. Each function draws one step of a family."""

import math
from collections.abc import Callable

import numpy as np
from parity.draw import Draw, build
from parity.program import TD, Call, Name, Objects

FAMILIES: list[Callable[[Draw], Call]] = []
WEIGHTS: list[int] = []
FLAG = [True, False]


def family(weight: int) -> Callable:
    def register(function: Callable[[Draw], Call]) -> Callable[[Draw], Call]:
        FAMILIES.append(function)
        WEIGHTS.append(weight)
        return function

    return register


def first_step(r: Draw) -> Call:
    shape = r.shape()
    first = r.container(shape, floats=r.chance(0.4), text=r.chance(0.6))
    if r.slip():
        return build(first.args[0], (*shape, 5))
    if r.chance(0.05):
        return Call("tensordict.from_dict", first.args[0], auto_batch_size=True)
    return first


def next_step(r: Draw) -> Call:
    return r.choices(FAMILIES, WEIGHTS)[0](r)


@family(10)
def read_rows(r):
    if r.chance(0.1):
        return Call("get_at", r.key(np.ndarray), r.index())
    return Call("__getitem__", r.index())


@family(10)
def write_rows(r):
    index, key = r.index(write=True), r.key((np.ndarray, Objects))
    shape = (7,) if r.slip() else r.indexed(index)
    return r.one(
        Call("__setitem__", index, r.other(shape)),
        Call("__setitem__", index, r.other(shape)),
        Call("__setitem__", index, r.other(shape).args[0]),
        Call("__setitem__", index, build({"c": r.array(shape)}, shape)),
        Call("__setitem__", index, r.one(0, 1)),
        Call("set_at_", key, r.like(shape, r.entry(key)), index),
        Call("update_at_", r.other(shape), index),
    )


@family(8)
def write_entries(r):
    key, new = r.key(np.ndarray), r.new_key()
    shape = (5, *r.td.shape) if r.slip() else r.td.shape
    fresh = r.one(r.array(shape), r.array((*shape, 2), "int32"), r.words(()), {"w": r.array(shape)})
    return r.one(
        Call("__setitem__", new, fresh),
        Call("set", new, fresh, **r.options(inplace=FLAG)),
        Call("set", key, r.like(shape, r.entry(key)), **r.options(inplace=FLAG)),
        Call("set_", key, r.like(shape, r.entry(key))),
        Call("setdefault", r.one(key, new), r.array(shape)),
        Call("set_non_tensor", new, r.words(())),
        Call("update", r.other(), **r.options(inplace=FLAG, clone=FLAG, keys_to_update=[r.keys()])),
        Call("update", {new: fresh}),
        Call("update_", r.other(), **r.options(keys_to_update=[r.keys()])),
        Call("copy_", r.other()),
        Call("replace", {new: fresh}),
        Call("fill_", key, r.one(0, 1)),
        Call("zero_"),
    )


@family(8)
def keys(r):
    inplace, separator = r.options(inplace=FLAG), r.options(separator=[".", "/"])
    return r.one(
        Call("select", *r.keys(), **inplace, **r.options(strict=FLAG)),
        Call("exclude", *r.keys(), **inplace),
        Call("rename_key_", r.key(), r.one(r.new_key(), "a"), **r.options(safe=FLAG)),
        Call("flatten_keys", **separator, **inplace),
        Call("unflatten_keys", **separator, **inplace),
        Call("pop", r.key(), **r.options(default=[None])),
        Call(r.one("del_", "__delitem__"), r.key()),
        Call(r.one("get", "__getitem__", "__contains__"), r.key()),
        Call("keys", sort=True, **r.options(include_nested=FLAG, leaves_only=FLAG)),
        Call("empty", **r.options(recurse=FLAG)),
        Call("filter_non_tensor_data"),
    )


@family(12)
def reshape(r):
    shape, dim = r.td.shape, r.dim()
    order = r.sample(range(len(shape)), len(shape))
    return r.one(
        Call("reshape", *r.factors(math.prod(shape))),
        Call("flatten", *r.one((), sorted(r.dims()[:2]))),
        Call("unflatten", dim, r.factors(r.size(dim))),
        Call("squeeze", *r.one((), (dim,))),
        Call("unsqueeze", r.dim(1)),
        Call("permute", *(order[1:] if r.slip() else order)),
        Call("transpose", dim, r.dim()),
        Call("expand", *r.one((), (2,)), *(r.one(1, 3) if n == 1 else n + r.slip() for n in shape)),
    )


@family(5)
def split(r):
    dim = r.dim()
    size, shape = r.size(dim), r.td.shape
    cut = r.randint(0, size)
    picks = tuple(2 if d == dim % len(shape) else n for d, n in enumerate(shape))
    return r.one(
        Call("unbind", dim),
        Call("split", r.one(1, 2, [cut, size - cut + r.slip()]), dim),
        Call("chunk", r.randint(1, 3), dim),
        Call("gather", dim, np.asarray(r.positions(picks, size))),
    )


@family(8)
def join(r):
    dim, shape = r.dim(), r.td.shape
    longer = tuple(r.randint(1, 3) if d == dim % len(shape) else n for d, n in enumerate(shape))
    others = [r.other((*shape, 2) if r.slip() else shape) for _ in range(r.randint(0, 2))]
    return r.one(
        Call("tensordict.stack", [TD, *others], r.dim(1)),
        Call("tensordict.cat", r.sample([TD, r.other(longer)], 2), dim),
        Call("where", r.mask(shape), r.other()),
    )


@family(4)
def stack_lazily(r):
    others = [r.other() for _ in range(r.randint(1, 2))]
    return r.one(
        Call("tensordict.lazy_stack", [TD, *others], r.dim(1)),
        Call("tensordict.lazy_stack", [TD, *others], r.dim(1)),
        Call("tensordict.maybe_dense_stack", [TD, *others], r.dim(1)),
        Call("to_lazystack", r.dim()),
    )


@family(4)
def pad(r):
    shape = r.td.shape
    if r.chance(0.5):
        amounts = [r.randint(0, 2) for _ in range(2 * len(r.dims()) + r.slip())]
        return Call("tensordict.pad", TD, amounts, **r.options(value=[0, 1]))
    others = [r.other((r.randint(1, 4), *shape[1:]) if shape else ()) for _ in range(2)]
    options = r.options(padding_value=[1], return_mask=[True, "ok"], padding_side=["left"])
    return Call("tensordict.pad_sequence", [TD, *others], **options)


@family(10)
def reduce(r):
    dim, together = r.dim(), r.options(reduce=FLAG)
    one = r.one({}, {"dim": dim, **r.options(keepdim=FLAG)})
    dims = r.one(one, one, {"dim": r.dims() or 0, **r.options(keepdim=FLAG)}, {"dim": "feature"})
    renamed, indices = r.options(key_transform=[Name("suffixed")]), r.options(return_indices=FLAG)
    dtype = r.options(dtype=[Name("float32")])
    between = r.options(interpolation=["lower", "higher", "midpoint"])
    return r.one(
        Call(r.one("sum", "mean"), **dims, **together, **dtype, **renamed),
        Call(r.one("sum", "mean", "nansum", "nanmean"), **dims, **together, **dtype),
        Call("prod", **one, **together),
        Call(r.one("std", "var"), **dims, **together, **renamed, **r.options(correction=[0])),
        Call("quantile", r.one(0.25, 0.5), **one, **together, **between),
        Call(r.one("amax", "amin"), **one, **together),
        Call(r.one("max", "min"), **one, **together, **indices),
        Call(r.one("cummax", "cummin"), dim, **indices),
        r.one(Call("logsumexp", **one), Call("softmax", dim), Call("norm")),
        Call(r.one("all", "any"), *r.one((), (dim,))),
    )


@family(6)
def arithmetic(r):
    operand = r.one(2, r.other(), r.other(), r.array(r.td.shape))
    return r.one(
        Call(r.one("__add__", "__sub__", "__mul__", "add", "sub", "mul"), operand),
        Call(r.one("__eq__", "__ne__", "__lt__", "__ge__"), operand),
        Call(r.one("add_", "sub_", "mul_"), r.one(2, r.other())),
        Call(r.one("neg", "abs", "neg_", "abs_")),
    )


@family(3)
def apply(r):
    options = r.options(inplace=FLAG, filter_empty=FLAG)
    return r.one(
        Call("apply", Name(r.one("double", "floats_only")), **options),
        Call("apply", Name("plus"), r.other(), **options),
        Call("named_apply", Name("by_key"), **r.options(nested_keys=FLAG)),
    )


@family(5)
def describe(r):
    shape = r.td.shape
    names = r.names(len(shape) + r.slip())
    return r.one(
        Call("__setattr__", "names", names),
        Call(r.one("rename", "rename_", "refine_names"), *names),
        Call("__setattr__", "batch_size", [5] if r.slip() else list(shape[:-1])),
        Call("auto_batch_size_", *r.one((), (1,))),
        Call(r.one("numel", "__len__", "dim", "is_empty", "to_dict", "tolist")),
        Call(r.one("clone", "copy", "contiguous", "to_tensordict")),
        Call(r.one("lock_", "unlock_")),
    )


@family(8)
def rearrange(r):
    shape, dim, inplace = r.td.shape, r.dim(), r.options(inplace=FLAG)
    size, dims = r.size(dim), r.dims()
    start = r.randint(0, size)
    return r.one(
        Call("flip", r.one(dim, dims)),
        Call(r.one("fliplr", "flipud", "atleast_1d", "atleast_2d", "atleast_3d")),
        Call("roll", r.randint(-3, 3), *r.one((), (dim,)), **inplace),
        Call("roll", [r.randint(-3, 3) for _ in dims], dims),
        Call("rot90", r.randint(-1, 3), **r.options(dims=[(1, 0), (0, -1)])),
        Call("repeat", *(r.randint(1, 2) for _ in range(len(shape) + r.slip())), **inplace),
        Call("tile", tuple(r.randint(1, 2) for _ in range(r.randint(1, 3)))),
        Call("repeat_interleave", r.one(2, r.positions((size,), 3)), **r.options(dim=[dim])),
        Call(r.one("movedim", "moveaxis", "swapaxes", "swapdims"), dim, r.dim()),
        Call("narrow", dim, start, r.randint(0, size - start) + 5 * r.slip()),
        Call("tensor_split", r.one(2, 3, [1], [1, 2]), dim),
        Call("broadcast_to", (2, *shape)),
        Call("expand_as", r.like((2, *shape))),
    )


@family(4)
def masks(r):
    mask = r.mask(r.td.shape[: r.one(1, 4, 4)])
    return r.one(
        Call(r.one("masked_fill", "masked_fill_"), mask, r.one(0, 1)),
        Call("masked_select", mask, **r.options(inplace=FLAG)),
    )


@family(4)
def create(r):
    shape, dtype = r.shape(), r.options(dtype=[Name("float32"), Name("int32")])
    casts = "float float16 float32 half int int8 int16 int32 bool"
    return r.one(
        Call(r.one("new_zeros", "new_ones"), shape, **dtype),
        Call("new_full", shape, 3, **dtype),
        Call(r.choice(casts.split())),
        Call(r.one("to", "type"), Name(r.one("float32", "int32"))),
    )


@family(8)
def maths(r):
    unary = """acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p
        log2 reciprocal round sigmoid sign sin sinh sqrt tan tanh trunc"""
    suffix, operand = r.one("", "", "_"), r.one(2, r.other(), r.other())
    value = r.options(value=[2])
    return r.one(
        Call(r.choice(unary.split()) + suffix),
        Call(r.choice(unary.split()) + suffix),
        Call(r.one("isfinite", "isnan", "isneginf", "isposinf", "isreal")),
        Call(r.one("maximum", "minimum", "clamp_max", "clamp_min", "div") + suffix, operand),
        Call(r.one("add", "sub", "rsub"), r.other(), **r.options(alpha=[2])),
        Call(r.one("mul", "maximum"), r.other(), default=r.one("intersection", r.array(()))),
        Call(r.one("pow" + suffix, "mod"), 2),
        Call(r.one("logical_and", "bitwise_and"), r.other()),
        Call("clamp", r.one(None, -1), r.one(1, 2)),
        Call("lerp" + suffix, r.other(), r.one(0.5, r.other())),
        Call(r.one("addcmul", "addcdiv") + suffix, r.other(), r.other(), **value),
    )


@family(5)
def regroup_keys(r):
    keys, new, strict = r.keys(), r.new_key(), r.options(strict=FLAG)
    arrays = [r.key(np.ndarray), r.key(np.ndarray)]
    options = r.options(dim=[0, -1], keep_entries=FLAG)
    return r.one(
        Call("split_keys", keys[:1], keys[1:], **strict, **r.options(inplace=FLAG)),
        Call("separates", *keys, **strict, **r.options(filter_empty=FLAG)),
        Call("rename_keys", {r.key(): new}, **strict),
        Call("create_nested", new),
        Call(r.one("cat_tensors", "stack_tensors"), *dict.fromkeys(arrays), out_key=new, **options),
        Call(r.one("cat_from_tensordict", "stack_from_tensordict"), r.one(0, -1), sorted=True),
        Call(r.one("get_item_shape", "is_non_tensor"), r.key()),
        Call(r.one("filter_empty_", "is_floating_point", "param_count")),
        Call("tensordict.merge_tensordicts", TD, build({new: r.array(r.td.shape)}, r.td.shape)),
    )
