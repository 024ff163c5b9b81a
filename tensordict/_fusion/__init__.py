"""Fused containers, whose arrays are the columns of a few buffers.

The entries that are not columns, such as strings and images, are the *riders*.

- `layout`: which entry lies where. Containers that are fused alike share one `Layout`.
- `buffers` and `entries`: the arrays that exist, and those that are made on first use.
- `arrange`: finding a layout and its buffers for a container's entries.
- `operands` and `gathering`: matching another operand with the buffers.
- `holding` and `writes`: running the core's operations on them.
- `api`: the public functions.

Once its entries are made, a fused container keeps them in a plain dict, like any other. So
whatever works by key needs no change, and nothing has to report a change of keys. Instead, an
operation on the buffers first checks that the dicts still hold what was put there.
"""
