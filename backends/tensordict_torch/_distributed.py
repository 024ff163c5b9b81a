"""The transport under `send`, `broadcast`, `all_reduce` and the like. It loads on first use.

Every exchange starts with a header of fixed size, so ranks never disagree about the size of
what follows, and it is carried through before anyone raises.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tensordict.backend import any_overlap, get_backend
from tensordict_torch._links import Link, Work, group_or_default, wire_device
from tensordict_torch._messages import HEADER_BYTES, Contents, Incoming, Outgoing, as_one

__all__ = ["BACKEND", "Link", "broadcast", "gather", "reduce", "scatter"]

BACKEND = get_backend("torch")


def _bytes(size: int, device: torch.device) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device=device)


def _ranks(group: Any, root: int | None) -> list[int]:
    """Return the global ranks of a group, which must include this one and `root`."""
    if dist.get_rank(group) < 0:
        raise ValueError(f"Rank {dist.get_rank()} is not in the group. Call this on its members.")
    ranks = dist.get_process_group_ranks(group)
    if root is not None and root not in ranks:
        raise ValueError(f"Rank {root} is not in the group. Use one of {ranks}.")
    return ranks


def broadcast(contents: Contents, src: int | None, group: Any, device: Any) -> Incoming:
    """Return the message of rank `src`, for which None means this rank."""
    group = group_or_default(group)
    _ranks(group, src)
    src, wire = dist.get_rank() if src is None else src, wire_device(group, device)
    own = Outgoing(contents) if src == dist.get_rank() else None
    header = _bytes(HEADER_BYTES, wire) if own is None else own.header(wire)
    dist.broadcast(header, src, group)
    message = Incoming(header, f"rank {src}")
    body = _bytes(message.size, wire) if own is None else own.body(wire, share=False)
    if message.size:
        dist.broadcast(body, src, group)
    if own is not None:
        own.check()
    return message.fill(body)


def gather(contents: Contents, dst: int | None, group: Any) -> list[Incoming] | None:
    """Return every rank's message, or else those of the others on rank `dst` alone."""
    group = group_or_default(group)
    ranks, wire, is_dst = _ranks(group, dst), wire_device(group), dst == dist.get_rank()
    own = Outgoing((lambda: ([], None)) if is_dst else contents)
    headers = [_bytes(HEADER_BYTES, wire) for _ in ranks]
    dist.all_gather(headers, own.header(wire), group)
    messages = [Incoming(header, f"rank {rank}") for header, rank in zip(headers, ranks)]
    size = max(message.size for message in messages)
    bodies = [_bytes(size, wire) for _ in ranks] if is_dst or dst is None else None
    if size and dst is None:
        dist.all_gather(bodies, own.body(wire, size), group)
    elif size:
        dist.gather(own.body(wire, size), bodies, dst, group)
    own.check()
    if bodies is None:
        return None
    return [m.fill(body) for m, body, rank in zip(messages, bodies, ranks) if rank != dst]


def _miscounted(given: int, wanted: int) -> Any:
    raise ValueError(f"tensordicts must have a container for each of {wanted} ranks, got {given}.")


def scatter(contents: list[Contents], src: int, group: Any, device: Any) -> Incoming:
    """Return this rank's one of the messages that rank `src` makes."""
    group = group_or_default(group)
    count, wire = len(_ranks(group, src)), wire_device(group, device)
    if len(contents) != count:
        contents = [partial(_miscounted, len(contents), count)] * count
    own = [Outgoing(each) for each in contents] if src == dist.get_rank() else []
    failed = [message for message in own if message.error is not None]
    own = failed[:1] * count or own
    size, header = max([message.size for message in own], default=0), _bytes(HEADER_BYTES, wire)
    dist.scatter(header, [message.header(wire, size) for message in own] or None, src, group)
    arrived = Incoming(header, f"rank {src}")
    body = _bytes(arrived.size, wire)
    if arrived.size:
        dist.scatter(body, [message.body(wire, size) for message in own] or None, src, group)
    for message in failed:
        message.check()
    return arrived.fill(body)


def _buckets(tensors: list[Tensor], limit: int | None) -> list[list[int]]:
    """Group the numbers of tensors by dtype, in runs of at most `limit` bytes."""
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

    def contents() -> tuple[list[Tensor], Any]:
        if error is not None:
            raise error
        return [], layout

    for message in gather(contents, None, group) or ():
        compare(layout, message.note, message.sender)
    raise ValueError("The ranks passed different values of dst or bucket_bytes. Pass the same.")


@torch.no_grad()
def reduce(
    contents: Callable[[], tuple[list[Tensor], Any, bool, Callable[[list[Tensor]], None]]],
    compare: Callable[[Any, Any, str], None],
    dst: int | None,
    op: Any,
    group: Any,
    bucket_bytes: int | None,
) -> Work:
    """Start reducing tensors, onto rank `dst` or else onto all.

    Args:
        contents: Gives the tensors, a layout that all ranks must share, whether the tensors may
            be written in place, and the function that takes the results otherwise.
        compare: Raises if this rank's layout differs from that of a named rank.
        dst: The global rank that gets the result, or None.
        op: The reduction, or None for the sum.
        group: The process group, or None for the default one.
        bucket_bytes: The most bytes in a message of several tensors, or None.
    """
    group = group_or_default(group)
    _ranks(group, dst)
    wire, op = wire_device(group), dist.ReduceOp.SUM if op is None else op
    is_written, layout, error = dst in (None, dist.get_rank()), None, None
    try:
        tensors, layout, are_own, finish = contents()
        buckets = _buckets(tensors, bucket_bytes)
    except Exception as caught:
        error = caught
    if not _agree(None if error else (layout, buckets, dst), group, wire) or error:
        _explain(layout, error, compare, group)

    flats = _in_place(tensors, buckets, wire) if are_own and is_written else None
    is_copied = flats is None
    if flats is None:
        flats = [torch.cat([tensors[n].reshape(-1).to(wire) for n in each]) for each in buckets]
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


def _in_place(
    tensors: list[Tensor], buckets: list[list[int]], wire: torch.device
) -> list[Tensor] | None:
    """Return a view of each bucket, if all of them are runs of memory that do not overlap."""
    flats = []
    for bucket in buckets:
        members = [tensors[number] for number in bucket]
        flat = as_one(members, members[0].dtype)
        if flat is None or flat.device != wire or any(x.is_inference() for x in members):
            return None
        flats.append(flat)
    spans = [(flat.data_ptr(), flat.data_ptr() + flat.nbytes) for flat in flats]
    return None if any_overlap(spans) else flats
