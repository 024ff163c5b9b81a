"""The work behind `tensordict.random`."""
