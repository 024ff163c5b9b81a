"""The container node, and the traversals that apply a plan to its entries."""
