"""Work inside the rows of nested tensors, beside `torch.nested` and awkward.

    python tests/benchmarks/ragged.py [--backend numpy] [--operation softmax]

The sides take turns in one process, and the best turn of each counts. A ratio is the time of the
faster of the two other libraries over ours. A dash means that a library lacks the operation.
"""

import argparse
import statistics
import warnings
from types import SimpleNamespace

import awkward as ak
import numpy as np
import torch
from neutral import BACKENDS, best

from tensordict import NestedTensor, nested
from tensordict.backend import get_backend

# The number of rows, the longest of them, and the shape of an element.
WORKLOADS = {
    "minibatch": (64, 512, ()),
    "documents": (4096, 512, ()),
    "short rows": (100_000, 20, ()),
    "embeddings": (512, 256, (64,)),
}


def awkward_softmax(a):
    weights = np.exp(a - ak.max(a, 1, keepdims=True, mask_identity=False))
    return weights / ak.sum(weights, 1, keepdims=True)


def awkward_logsumexp(a):
    top = ak.max(a, 1, keepdims=True, mask_identity=False)
    return np.log(ak.sum(np.exp(a - top), 1)) + top[:, 0]


def awkward_padded(d):
    filler = np.zeros(d.values.shape[1:], "float32")
    rows = ak.pad_none(d.x, d.longest, clip=True)
    return ak.to_numpy(ak.fill_none(rows, filler if filler.ndim else filler[()], axis=1))


def torch_unpadded(d):
    return torch.nested.narrow(d.padded, 1, 0, d.lengths, layout=torch.jagged).contiguous()


def awkward_unpadded(d):
    return ak.unflatten(d.padded[np.arange(d.longest) < d.lengths[:, None]], d.lengths)


def awkward_between(d):
    content = ak.contents.NumpyArray(d.values)
    return ak.Array(ak.contents.ListOffsetArray(ak.index.Index(d.offsets), content))


def same(call):
    return call, call, call


# Ours, awkward's and torch's. Each gets the data in its own form.
OPERATIONS = {
    "truncate": same(lambda d: d.x[:, : d.longest // 2]),
    "shift": same(lambda d: d.x[:, 1:]),
    "last": same(lambda d: d.x[:, -1]),
    "mask": same(lambda d: d.x[d.flags]),
    "take rows": (
        lambda d: d.x[d.rows],
        lambda d: ak.to_packed(d.x[d.rows]),  # Otherwise the copy is left to the next operation.
        lambda d: d.x[d.rows],
    ),
    "cat": (
        lambda d: nested.cat([d.x, d.x], 1),
        lambda d: ak.concatenate([d.x, d.x], 1),
        lambda d: torch.cat([d.x, d.x], 1),
    ),
    "where": (
        lambda d: nested.where(d.x > 0.5, d.x, 0.0),
        lambda d: ak.where(d.x > 0.5, d.x, np.float32(0)),
        lambda d: torch.where(d.x > 0.5, d.x, torch.zeros_like(d.x)),
    ),
    "x * 2 + x": same(lambda d: d.x * 2 + d.x),
    "row values": same(lambda d: d.x - d.each),
    "x @ matrix": same(lambda d: d.x @ d.matrix),
    "sum": (lambda d: d.x.sum(1), lambda d: ak.sum(d.x, 1), lambda d: d.x.sum(1)),
    "mean": (lambda d: d.x.mean(1), lambda d: ak.sum(d.x, 1) / ak.num(d.x), lambda d: d.x.mean(1)),
    "min": (lambda d: d.x.min(1), lambda d: ak.min(d.x, 1), lambda d: d.x.amin(1)),
    "argmax": (lambda d: d.x.argmax(1), lambda d: ak.argmax(d.x, 1), lambda d: d.x.argmax(1)),
    "cumsum": (lambda d: d.x.cumsum(1), None, lambda d: d.x.cumsum(1)),
    "softmax": (lambda d: d.x.softmax(1), lambda d: awkward_softmax(d.x), lambda d: d.x.softmax(1)),
    "logsumexp": (
        lambda d: d.x.logsumexp(1),
        lambda d: awkward_logsumexp(d.x),
        lambda d: d.x.logsumexp(1),
    ),
    "positions": (lambda d: d.x.positions(), lambda d: ak.local_index(d.x, 1), None),
    "pad": (
        lambda d: d.x.to_padded_tensor(0),
        awkward_padded,
        lambda d: d.x.to_padded_tensor(0.0),
    ),
    "from_padded": (
        lambda d: nested.from_padded(d.padded, d.lengths),
        awkward_unpadded,
        torch_unpadded,
    ),
    "from_offsets": (
        lambda d: nested.from_offsets(d.values, d.offsets),
        awkward_between,
        lambda d: torch.nested.nested_tensor_from_jagged(d.values, d.offsets),
    ),
}


def host_data(count, longest, tail):
    rng = np.random.default_rng(0)
    lengths = np.append(rng.integers(1, longest, count - 1), longest)
    offsets = np.append(0, lengths.cumsum())
    values = rng.random((offsets[-1], *tail), "float32")
    return {
        "values": values,
        "offsets": offsets,
        "lengths": lengths,
        "padded": nested.from_offsets(values, offsets).to_padded_tensor(0),
        "flags": rng.random(len(values)) < 0.85,
        "rows": rng.permutation(count)[: count // 2],
        "each": rng.random((count, 1, *tail), "float32"),
        "matrix": rng.random((*tail, *tail), "float32"),
    }


def in_form(host, convert, between):
    """Return the data as arrays of one library, with `x` and `flags` as its ragged arrays."""
    data = SimpleNamespace(**{name: convert(array) for name, array in host.items()})
    data.longest = host["padded"].shape[1]
    data.x, data.flags = between(data, data.values), between(data, data.flags)
    return data


def forms_of(host, backends):
    def ours(data, values):
        return nested.from_offsets(values, data.offsets).with_static_lengths()

    def jagged(data, values):
        bounds = {"min_seqlen": int(data.lengths.min()), "max_seqlen": data.longest}
        return torch.nested.nested_tensor_from_jagged(values, data.offsets, **bounds)

    forms = [in_form(host, get_backend(name).from_numpy, ours) for name in backends]
    forms.append(in_form(host, np.asarray, lambda d, values: ak.unflatten(values, d.lengths)))
    return [*forms, in_form(host, torch.from_numpy, jagged)]


def finished(call, data):
    """Return a function that runs an operation, and gives an array to wait for."""

    def run():
        result = call(data)
        return result.values() if isinstance(result, NestedTensor) else result

    return run


def elements(result):
    if isinstance(result, ak.Array):
        return ak.to_numpy(ak.ravel(result))
    return np.asarray(result.values() if getattr(result, "is_nested", False) else result).ravel()


def if_it_agrees(call, data, expected):
    """Return the `finished` operation of another library, or None if that refuses it."""
    try:
        result = None if call is None else call(data)
    except (IndexError, NotImplementedError, RuntimeError, TypeError, ValueError):
        return None
    if result is not None:
        np.testing.assert_allclose(elements(result), expected, rtol=1e-4, atol=1e-6)
    return None if result is None else finished(call, data)


def compare(workload, backends, operations):
    """Print a table, and return the ratios of each backend."""
    count, longest, tail = WORKLOADS[workload]
    *ours, awkward, jagged = forms_of(host_data(count, longest, tail), backends)
    print(f"\n{workload}: {count:,} rows of up to {longest} x {list(tail)}, in microseconds")
    print(f"{'':14}{'awkward':>10}{'torch':>10}", *[f"{name:>16}" for name in backends])
    ratios = {name: [] for name in backends}
    for name in operations:
        if name == "x @ matrix" and not tail:
            continue
        call, *rivals = OPERATIONS[name]
        expected = elements(finished(call, ours[0])())
        others = [if_it_agrees(*pair, expected) for pair in zip(rivals, (awkward, jagged))]
        runs = [finished(call, data) for data in ours] + [run for run in others if run]
        times = iter(best(*runs, turns=5))
        own = [next(times) for _ in ours]
        theirs = [run and next(times) for run in others]
        cells = [f"{time * 1e6:10,.0f}" if time else f"{'-':>10}" for time in theirs]
        fastest = min(filter(None, theirs), default=None)
        for backend, time in zip(backends, own):
            ratios[backend] += [fastest / time] if fastest else []
            cells.append(
                f" {time * 1e6:9,.0f}" + (f"{fastest / time:6.1f}x" if fastest else " " * 7)
            )
        print(f"{name:14}" + "".join(cells))
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", action="append", choices=BACKENDS)
    parser.add_argument("--operation", action="append", choices=OPERATIONS)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "The PyTorch API of nested tensors")
    backends, operations = args.backend or BACKENDS, args.operation or list(OPERATIONS)
    found = {name: compare(name, backends, operations) for name in WORKLOADS}
    found["all"] = {name: [x for own in found.values() for x in own[name]] for name in backends}
    print(f"\n{'Geometric mean':14}", *[f"{name:>8}" for name in backends])
    for workload, ratios in found.items():
        means = [statistics.geometric_mean(own or [np.nan]) for own in ratios.values()]
        print(f"{workload:14}", *[f"{mean:7.2f}x" for mean in means])


if __name__ == "__main__":
    main()
