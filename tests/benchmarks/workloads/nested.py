"""A nested tensor of 256 rows of shape (8 to 128, 4). The peer has no class of its own for one."""

from frameworks import Array, Framework

import tensordict
from workloads.data import make_samples, some_rows
from workloads.registry import Ways, workload


def make_parts(fw: Framework) -> list[Array]:
    """Return the rows."""
    return [sample["features"] for sample in make_samples(fw)]


@workload("nested")
def build(fw: Framework) -> Ways:
    parts, copy = make_parts(fw), fw.copy
    return Ways(
        lambda: tensordict.nested.nested_tensor(parts),
        lambda: [copy(x) for x in parts],
        jagged=lambda: fw.jagged(parts),
    )


@workload("nested")
def index_32_rows(fw: Framework) -> Ways:
    parts, index = make_parts(fw), some_rows(fw)
    ours, theirs = tensordict.nested.nested_tensor(parts), fw.jagged and fw.jagged(parts)

    # A jagged tensor takes no array as an index. Slicing its buffer is quicker than `unbind`.
    def jagged() -> Array:
        values, offsets = theirs.values(), theirs.offsets().tolist()
        return fw.jagged([values[offsets[i] : offsets[i + 1]] for i in index.tolist()])

    return Ways(lambda: ours[index], lambda: [parts[i] for i in index.tolist()], jagged=jagged)


@workload("nested")
def pad(fw: Framework) -> Ways:
    parts = make_parts(fw)
    ours, theirs = tensordict.nested.nested_tensor(parts), fw.jagged and fw.jagged(parts)
    return Ways(
        lambda: ours.to_padded_tensor(0.0),
        lambda: fw.pad(parts),
        jagged=lambda: theirs.to_padded_tensor(0.0),
    )
