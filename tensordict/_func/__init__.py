"""The work behind `tensordict.func`."""
