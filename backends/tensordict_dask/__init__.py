"""The Dask array adapter for tensordict. It loads through its entry point."""

from tensordict_dask._backend import DaskBackend

__all__ = ["DaskBackend"]
