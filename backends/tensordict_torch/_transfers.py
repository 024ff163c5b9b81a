"""Moving host tensors to an accelerator."""

import torch

Tensor = torch.Tensor

# A transfer costs some microseconds however small it is: about what copying 64 kB on the host does.
_SMALL = 1 << 16
_FEWEST = 4


def uploaded(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor that is not pinned, without waiting for the work that a GPU has queued.

    The source can be modified afterwards, because CUDA reads unpinned memory before returning.
    """
    return tensor.to(device, non_blocking=device.type == "cuda" and tensor.is_cpu)


def wait_for_pinned(sources: list[Tensor], device: torch.device) -> None:
    """Wait until a GPU has read the sources that are pinned, so that they can be written again."""
    if torch.cuda.is_current_stream_capturing():  # The copies run when the graph does.
        return
    if any(x.is_cpu and x.layout == torch.strided and x.is_pinned() for x in sources):
        torch.cuda.current_stream(device).synchronize()


def moved_in_bulk(tensors: list[Tensor], device: torch.device, non_blocking: bool) -> list[Tensor]:
    """Move tensors to a device, with one transfer for the small host tensors of each dtype."""
    # Each replay of a CUDA graph must read the original tensors, not a concatenated copy.
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return [x.to(device, non_blocking=non_blocking) for x in tensors]
    groups: dict[torch.dtype, list[int]] = {}
    for place, x in enumerate(tensors):
        is_plain = type(x) is Tensor and x.is_cpu and x.layout == torch.strided
        is_free = is_plain and not (x.requires_grad or x.is_quantized)
        if is_free and x.is_contiguous() and x.nbytes <= _SMALL:
            groups.setdefault(x.dtype, []).append(place)
    results: dict[int, Tensor] = {}
    for places in groups.values():
        if len(places) >= _FEWEST:
            flat = torch.cat([tensors[place].view(-1) for place in places])
            sizes = [tensors[place].numel() for place in places]
            # Copies, not views: each entry must have its own memory and its own version.
            flat = flat.to(device, non_blocking=non_blocking)
            parts = torch.ops.aten.split_with_sizes_copy(flat, sizes)
            for place, part in zip(places, parts):
                results[place] = part.resize_(tensors[place].shape)
    return [
        results[place] if place in results else x.to(device, non_blocking=non_blocking)
        for place, x in enumerate(tensors)
    ]
