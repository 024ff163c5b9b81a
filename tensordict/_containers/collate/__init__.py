"""From samples to a batch."""

from tensordict._containers.collate.samples import collate

__all__ = ["collate"]
