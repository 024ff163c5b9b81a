"""Lazy stacks: their node, and how plans and values are split among their members."""
