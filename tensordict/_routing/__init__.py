"""The implementation of `tensordict.routing`, which `tensordict.nn` builds on."""
