"""The transport under `send`, `broadcast`, `all_reduce` and the like. It loads on first use.

Every exchange starts with a header of fixed size, so the ranks always agree on the size of what
follows. A rank that finds an error completes the exchange before it raises, so no other rank hangs.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import increment_version

from tensordict.backend import any_overlap, get_backend
from tensordict_torch._cargo import Cargo, copy, empty_bytes, run_from
from tensordict_torch._links import Link, group_or_default, wire_device
from tensordict_torch._messages import (
    HEADER_BYTES,
    Contents,
    Header,
    Incoming,
    Outgoing,
    Section,
    as_bytes,
    in_body,
    section,
)
from tensordict_torch._private import dict_version
from tensordict_torch._traffic import Work

__all__ = [
    "BACKEND",
    "Cargo",
    "Link",
    "Section",
    "all_gather",
    "broadcast",
    "copy",
    "dict_version",
    "gather",
    "no_grad",
    "reduce",
    "scatter",
    "section",
]

BACKEND = get_backend("torch")
no_grad = torch.no_grad

_GATHER_TAG = 2**31 - 1
"""A tag that `send` is unlikely to be given."""


def _ranks(group: Any, root: int | None) -> list[int]:
    """Return the global ranks of a group, which must include this one and `root`."""
    if dist.get_rank(group) < 0:
        raise ValueError(
            f"Rank {dist.get_rank()} is not in the group. "
            "Call this method only on the ranks that belong to the group."
        )
    ranks = dist.get_process_group_ranks(group)
    if root is not None and root not in ranks:
        raise ValueError(f"Rank {root} is not in the group. Use one of {ranks}.")
    return ranks


def broadcast(contents: Contents, src: int | None, group: Any, device: Any) -> Incoming:
    """Return the message that rank `src` sends. If `src` is None, this rank is the sender."""
    group = group_or_default(group)
    _ranks(group, src)
    src, wire = dist.get_rank() if src is None else src, wire_device(group, device)
    sender = f"rank {src}"

    def start(transfers: list[Tensor]) -> Work:
        # Send bytes: all ranks must use the same dtype, and not every group supports every dtype.
        return Work([dist.broadcast(as_bytes(x), src, group, async_op=True) for x in transfers])

    if src != dist.get_rank():
        memory = empty_bytes(HEADER_BYTES, wire)
        start([memory]).wait()
        return Incoming.after(Header.of(memory, sender), sender, start, wire).drain().check()
    own = Outgoing(contents, wire)
    header = own.header()
    works = [start([header, *own.overflow()])]
    body = own.body(send=lambda transfer: works.append(start([transfer])))
    Work(works).wait()
    own.check()
    return in_body(Header.of(header, sender), sender, body)


def all_gather(contents: Contents, group: Any) -> list[Incoming]:
    """Return every rank's message."""
    group = group_or_default(group)
    senders, wire = [f"rank {rank}" for rank in _ranks(group, None)], wire_device(group)
    own = Outgoing(contents, wire)
    memories = [empty_bytes(HEADER_BYTES, wire) for _ in senders]
    dist.all_gather(memories, own.header(), group)
    headers = list(map(Header.of, memories, senders))
    size = max(header.body_size for header in headers)
    bodies = [empty_bytes(size, wire) for _ in senders]
    if size:
        dist.all_gather(bodies, own.body(size), group)
    own.check()
    return list(map(in_body, headers, senders, bodies))


def gather(contents: Contents, dst: int, group: Any) -> list[Incoming] | None:
    """Return the messages of the other ranks on rank `dst`, and None on those ranks.

    Each rank sends separately, because `dist.gather` would pad all the messages to the same size,
    and would need a message from `dst` too.
    """
    group = group_or_default(group)
    ranks = _ranks(group, dst)
    if dst != dist.get_rank():
        Link(dst, group, None, "dst").send(contents, _GATHER_TAG).wait()
        return None
    links = [Link(rank, group, None, "src") for rank in ranks if rank != dst]
    messages = [link.receive(_GATHER_TAG, Incoming.drain) for link in links]
    # Raise only after every message has arrived, so that no sender is left waiting.
    return [message.check() for message in messages]


def _miscounted(given: int, wanted: int) -> Any:
    raise ValueError(f"tensordicts must have a container for each of {wanted} ranks, got {given}.")


def scatter(contents: list[Contents], src: int, group: Any, device: Any) -> Incoming:
    """Return the message that rank `src` sends to this rank."""
    group = group_or_default(group)
    count, wire = len(_ranks(group, src)), wire_device(group, device)
    if len(contents) != count:
        contents = [partial(_miscounted, len(contents), count)] * count
    own = [Outgoing(each, wire) for each in contents] if src == dist.get_rank() else []
    failed = [message for message in own if message.error is not None]
    if failed:  # Every rank is told of the first error.
        own = [failed[0]] * count
    size, memory = max([each.size for each in own], default=0), empty_bytes(HEADER_BYTES, wire)
    dist.scatter(memory, [message.header(size) for message in own] or None, src, group)
    header = Header.of(memory, f"rank {src}")
    body = empty_bytes(header.padded_size, wire)
    if header.padded_size:
        dist.scatter(body, [message.body(size) for message in own] or None, src, group)
    for message in failed:
        message.check()
    return in_body(header, f"rank {src}", body)


def _buckets(tensors: list[Tensor], limit: int | None) -> list[list[int]]:
    """Group the positions of the tensors by dtype, into buckets of at most `limit` bytes."""
    if limit is not None and limit <= 0:
        raise ValueError(f"bucket_bytes must be positive or None, got {limit}.")
    buckets: list[list[int]] = []
    last: dict[torch.dtype, tuple[list[int], int]] = {}
    for number, x in enumerate(tensors):
        bucket, size = last.get(x.dtype, ([], 0))
        if not bucket or (limit is not None and size + x.nbytes > limit):
            bucket, size = [], 0
            buckets.append(bucket)
        bucket.append(number)
        last[x.dtype] = bucket, size + x.nbytes
    return buckets


def _agree(plan: Any, group: Any, wire: torch.device) -> bool:
    """Tell whether every rank has the same plan."""
    digest = hashlib.blake2b(repr(plan).encode(), digest_size=7).digest()
    own = torch.tensor([int.from_bytes(digest)], device=wire)
    everyone = [torch.empty_like(own) for _ in range(group.size())]
    dist.all_gather(everyone, own, group)
    return len(set(torch.cat(everyone).tolist())) == 1


def _explain(layout: Any, error: Exception | None, compare: Callable[..., Any], group: Any) -> None:
    """Raise, on every rank, the reason why their plans differ."""

    def contents() -> list[Section]:
        if error is not None:
            raise error
        return [section([], layout)]

    for message in all_gather(contents, group):
        compare(layout, message.sections[0].description.note, message.sender)
    raise ValueError(
        "The ranks passed different values of dst or bucket_bytes. Use the same on every rank."
    )


Reducible = Callable[[], tuple[list[Tensor], Any, bool, Callable[[list[Tensor]], None]]]
"""Returns four things: the tensors, a layout that all ranks must share, whether the tensors may be
reduced in place, and the function that stores the results if they are not."""


@torch.no_grad()
def reduce(
    choices: list[Reducible],
    compare: Callable[[Any, Any, str], None],
    dst: int | None,
    op: Any,
    group: Any,
    bucket_bytes: int | None,
) -> Work:
    """Start reducing tensors, onto rank `dst` or else onto all.

    Args:
        choices: Alternative ways to list the container's values, such as fused buffers or single
            entries. The first choice that has the same layout on every rank is used.
        compare: Raises if this rank's last layout differs from that of a named rank.
        dst: The global rank that gets the result, or None.
        op: The reduction, or None for the sum.
        group: The process group, or None for the default one.
        bucket_bytes: The maximum size of a message that holds several tensors, or None.
    """
    group = group_or_default(group)
    _ranks(group, dst)
    wire, op = wire_device(group), dist.ReduceOp.SUM if op is None else op
    is_written = dst in (None, dist.get_rank())
    for contents in choices:
        layout, error = None, None
        try:
            tensors, layout, are_own, finish = contents()
            buckets = _buckets(tensors, bucket_bytes)
        except Exception as caught:
            error = caught
        if _agree(None if error else (layout, buckets, dst), group, wire) and not error:
            break
    else:
        _explain(layout, error, compare, group)

    flats = _in_place(tensors, buckets, wire) if are_own and is_written else None
    is_copied = flats is None
    if flats is None:
        flats = [torch.cat([tensors[n].reshape(-1).to(wire) for n in each]) for each in buckets]
    else:
        # `torch.distributed` writes without telling autograd, so a later `backward` would use the
        # reduced values in place of those that it saved.
        increment_version(tensors)
    start = dist.all_reduce if dst is None else partial(dist.reduce, dst=dst)
    works = [start(flat, op=op, group=group, async_op=True) for flat in flats]

    def copy_back() -> None:
        results = list(tensors)
        for bucket, flat in zip(buckets, flats):
            for n, piece in zip(
                bucket, flat.split_with_sizes([tensors[n].numel() for n in bucket])
            ):
                results[n] = piece.view(tensors[n].shape)
        finish(results)

    return Work(works, copy_back if is_copied and is_written else None)


def _as_one(tensors: list[Tensor]) -> Tensor | None:
    """Return a vector that views tensors of one dtype, if they are adjacent in one storage."""
    tensors = [x for x in tensors if x.numel()]
    if not tensors:
        return None
    end = start = tensors[0].data_ptr()
    for x in tensors:
        if x.data_ptr() != end or not x.is_contiguous() or x.is_conj() or x.is_neg():
            return None
        end += x.nbytes
    run = run_from(tensors[0], end - start)
    return None if run is None else run.view(tensors[0].dtype)


def _in_place(
    tensors: list[Tensor], buckets: list[list[int]], wire: torch.device
) -> list[Tensor] | None:
    """Return a flat view of each bucket, or None unless all are contiguous and do not overlap."""
    flats = []
    for bucket in buckets:
        members = [tensors[number] for number in bucket]
        flat = _as_one(members)
        if flat is None or flat.device != wire or any(x.is_inference() for x in members):
            return None
        flats.append(flat)
    spans = [(flat.data_ptr(), flat.data_ptr() + flat.nbytes) for flat in flats]
    return None if any_overlap(spans) else flats
