"""Work inside the rows of nested tensors, on random parts, beside NumPy on each part alone.

Sizes are small and drawn from the same few numbers as the row count, so many are 0 or collide.
"""

import itertools

import numpy as np
import pytest
from helpers import dtype_name, host

from tensordict import NestedTensor, nested

DIMS = [(-1,), (-1, 3), (3, -1), (-1, -1), (-1, 2, -1), (2, -1, 3)]


def samples(lib, kinds=DIMS, dtype="float32", least=0):
    """Yield dims, a generator, random parts, and a nested tensor of them that may be a view."""
    cases = list(itertools.product(kinds, range(10)))
    if lib.is_slow:  # Each new shape compiles, and most of all on a device.
        cases = cases[10 :: 31 if lib.is_on_accelerator or lib.is_lazy else 11]
    for dims, seed in cases:
        rng = np.random.default_rng([seed, *[size + 1 for size in dims]])
        count = 3 if seed < 2 else rng.integers(1, 6)
        shapes = [[rng.integers(least, 5) if n < 0 else n for n in dims] for _ in range(count)]
        # Two more parts make every ragged dimension differ, whatever was drawn.
        shapes += [[size if n < 0 else n for n in dims] for size in (1, 2)]
        parts = [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]
        rows = np.s_[:count] if seed % 2 else np.s_[count - 1 :: -1]
        yield (
            dims,
            rng,
            parts[rows],
            nested.nested_tensor([lib.array(part) for part in parts])[rows],
        )


def like(lib, parts):
    return nested.nested_tensor([lib.array(np.asarray(part)) for part in parts])


def check(lib, actual, expected):
    if isinstance(actual, NestedTensor):
        lib.check(actual.sizes(), [np.shape(part) for part in expected])
        actual, expected = actual.values(), np.concatenate([np.ravel(x) for x in expected])
        lib.check(actual, host(actual))
        np.testing.assert_allclose(host(actual).ravel(), expected, rtol=1e-5, atol=1e-6)
    else:
        lib.check(actual, host(actual))
        assert tuple(actual.shape) == np.shape(expected)
        np.testing.assert_allclose(host(actual), expected, rtol=1e-5, atol=1e-6)


def random_item(rng):
    bounds = [None, None, -9, -2, -1, 0, 1, 2, 9, 2**70]
    if rng.random() < 0.25:
        return int(rng.integers(-2, 2))
    start, stop = [bounds[place] for place in rng.integers(len(bounds), size=2)]
    return slice(start, stop, [None, 1, 2, -1, -3][rng.integers(5)])


def test_integers_and_slices(lib):
    for dims, rng, parts, nt in samples(lib, dtype="int32"):
        for _ in range(2 if lib.is_slow else 6):
            index = tuple([random_item(rng) for _ in dims])
            try:
                expected = [part[index] for part in parts]
            except IndexError:
                with pytest.raises(IndexError, match="out of range"):
                    nt[:, *index]
                continue
            check(lib, nt[:, *index], expected)
            nt[:, *index] = nt[:, *index] * 2 + 1
            for part in parts:
                part[index] = part[index] * 2 + 1
            check(lib, nt, parts)


def test_masks(lib):
    for dims, rng, parts, nt in samples(lib, dtype="int32"):
        ndim = rng.integers(len(dims)) + 1
        flags = [rng.random(part.shape[:ndim]) < 0.6 for part in parts]
        mask = like(lib, flags)
        check(lib, nt[mask], [part[own] for part, own in zip(parts, flags)])
        nt[mask] = -nt[mask]
        for part, own in zip(parts, flags):
            part[own] *= -1
        check(lib, nt, parts)
        nt[nt > 1] = 7
        check(lib, nt, [np.where(part > 1, 7, part) for part in parts])


def test_cat(lib):
    for dims, rng, parts, nt in samples(lib):
        axis = int(rng.integers(len(dims)))
        others = [np.repeat(part, rng.integers(3), axis) + 10 for part in parts]
        expected = [np.concatenate([a, b, a], axis) for a, b in zip(parts, others)]
        check(lib, nested.cat([nt, like(lib, others), nt], dim=axis + 1), expected)
        doubled = [np.concatenate([part, part], axis) for part in parts]
        check(lib, nested.cat([nt, nt], dim=axis - len(dims)), doubled)


def test_operands_and_where(lib):
    for dims, rng, parts, nt in samples(lib):
        shape = [size if size > 0 and rng.random() < 0.7 else 1 for size in dims]
        each = rng.random((len(parts), *shape), "float32")
        check(lib, nt - lib.array(each), [part - own for part, own in zip(parts, each)])
        check(lib, nt * lib.array(each[0]), [part * each[0] for part in parts])
        chosen = [np.where(part > 0, part, own) for part, own in zip(parts, each)]
        check(lib, nested.where(nt > 0, nt, lib.array(each)), chosen)
        chosen = [np.where(own > 0.5, 2.5, part) for part, own in zip(parts, each)]
        check(lib, nested.where(lib.array(each > 0.5), 2.5, nt), chosen)
        tail = dims[len(dims) - dims[::-1].index(-1) :]
        each = rng.random((len(parts), *tail), "float32")
        check(lib, nt + lib.array(each), [part + own for part, own in zip(parts, each)])


def logsumexp(x, axis, keepdims=False):
    with np.errstate(divide="ignore"):
        return np.log(np.exp(x).sum(axis, keepdims=keepdims))


REDUCTIONS = {
    name: getattr(np, name) for name in ("sum", "mean", "max", "min", "argmax", "argmin")
} | {"logsumexp": logsumexp}


def test_reductions(lib):
    for place, (name, reference) in enumerate(REDUCTIONS.items()):
        least = 0 if name in ("sum", "logsumexp") else 1
        for dims, rng, parts, nt in samples(lib, least=least):
            axis = [None, *range(len(dims))][(rng.integers(9) + place) % (len(dims) + 1)]
            keep = bool(rng.integers(2))
            found = getattr(nt, name)(None if axis is None else axis + 1, keep)
            check(lib, found, [reference(part, axis, keepdims=keep) for part in parts])


def test_cumsum_and_softmax(lib):
    for dims, rng, parts, nt in samples(lib):
        for axis in (None, int(rng.integers(len(dims)))):
            dim, axis = (None, dims.index(-1)) if axis is None else (axis + 1, axis)
            check(lib, nt.cumsum(dim), [part.cumsum(axis) for part in parts])
            weights = [np.exp(part) / np.exp(part).sum(axis, keepdims=True) for part in parts]
            check(lib, nt.softmax(dim), weights)


def test_row_ids_and_positions(lib):
    for dims, _, parts, nt in samples(lib):
        shapes = [part.shape[: dims.index(-1) + 1] for part in parts]
        check(lib, nt.row_ids(), [np.full(shape, row) for row, shape in enumerate(shapes)])
        check(lib, nt.positions(), [np.indices(shape)[-1] for shape in shapes])


def test_offsets_padding_and_capacity(lib):
    for dims, rng, parts, nt in samples(lib, DIMS[:2]):
        lengths = [len(part) for part in parts]
        junk = np.full((rng.integers(3), *dims[1:]), np.nan, "float32")
        values = lib.array(np.concatenate([junk, *parts, junk]))
        spare = nested.from_offsets(values, lib.array(np.cumsum([len(junk), *lengths]), "int32"))
        assert spare.tolist() == [part.tolist() for part in parts]
        check(lib, spare.sum(1), [part.sum(0) for part in parts])
        check(
            lib, nested.from_offsets(spare.values(), spare.offsets()).with_static_lengths(), parts
        )
        roomy = nt.with_capacity(32) * 2 - spare
        assert roomy.values().shape[0] == 32
        check(lib, roomy.with_static_lengths(), parts)
        for side in ("left", "right"):
            padded = nt.to_padded_tensor(9, padding_side=side, pad_to_multiple_of=3)
            width = -(-max(lengths) // 3) * 3
            gaps = [(width - n, 0) if side == "left" else (0, width - n) for n in lengths]
            rest = [(0, 0)] * len(dims[1:])
            expected = [np.pad(x, [gap, *rest], constant_values=9) for x, gap in zip(parts, gaps)]
            check(lib, padded, expected)
            check(lib, nested.from_padded(padded, lengths, padding_side=side), parts)


def test_products(lib):
    for _, rng, parts, nt in samples(lib, [(-1, 3), (2, -1, 3)]):
        matrix = rng.random((3, 3), "float32")
        check(lib, nt @ lib.array(matrix), [part @ matrix for part in parts])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32"])
def test_integers_and_booleans_keep_their_values(lib, dtype):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, min(np.iinfo(dtype).max, 999))
    parts = [np.array(row).astype(dtype) for row in ([high, high, low], [low], [high // 2, high])]
    nt = like(lib, parts)
    for name in ("sum", "max", "min", "argmax", "argmin"):
        assert host(getattr(nt, name)()).tolist() == [getattr(x, name)() for x in parts], name
    assert dtype_name(nt.max()) == dtype_name(nt.min()) == dtype
    assert nt.cumsum().tolist() == [part.cumsum().tolist() for part in parts]


@pytest.mark.parametrize("lengths", [(3, 1, 3, 2), (5000, 1, 2)], ids=str)
def test_wide_rows(lib, lengths):
    rng = np.random.default_rng(0)
    parts = [rng.integers(-40, 40, (length, 2, 32)).astype("float32") for length in lengths]
    nt = like(lib, parts)
    for name in ("sum", "max", "min", "argmax", "argmin"):
        check(lib, getattr(nt, name)(1), [getattr(part, name)(0) for part in parts])
    check(lib, nt.cumsum(), [part.cumsum(0) for part in parts])
