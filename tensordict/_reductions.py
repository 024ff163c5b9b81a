"""The module that pickles of PyTorch's tensordict name first. It explains why they do not load."""

from pickle import UnpicklingError
from typing import NoReturn


def __getattr__(name: str) -> NoReturn:
    if name == "_make_td":
        raise UnpicklingError(
            "This pickle or torch.save file holds a container from PyTorch's tensordict, which "
            "this library cannot unpickle. Load the file with that library, write the container "
            "with td.save(folder), and open the folder here with load_memmap(folder)."
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
