"""Moving many small tensors to an accelerator together."""

import torch

Tensor = torch.Tensor

# A transfer costs some microseconds however small it is: about what copying 64 kB on the host does.
_SMALL = 1 << 16
_FEWEST = 4


def moved_in_bulk(tensors: list[Tensor], device: torch.device, non_blocking: bool) -> list[Tensor]:
    """Move tensors to a device, with one transfer for the small host tensors of each dtype."""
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
