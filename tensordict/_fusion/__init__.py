"""Fused containers, whose arrays are the columns of a few buffers.

- `layout`: which entry lies where. Containers that are fused alike share one `Layout`.
- `entries`: the buffers, and the entries that are made from them on first use.
- `arrange`: building a layout and its buffers from a container's entries.
- `operands`: giving another operand the same buffers.
- `holding`: running the core's operations on the buffers.
- `api`: the public functions.

Once its entries are made, a fused container keeps them in a plain dict, like any other. So
whatever works by key needs no change, and nothing has to report a change of keys. Instead, an
operation on the buffers first checks that the dicts still hold what was put there.
"""
