"""Drawing from a given generator, which torch's distributions have no argument for."""

from typing import Any

import torch


def _default_generator(device: torch.device) -> Any:
    if device.type == "cpu":
        return torch.default_generator
    module = torch.get_device_module(device)
    module.init()
    index = module.current_device() if device.index is None else device.index
    return module.default_generators[index]


class drawing_from:
    """A block whose draws advance `generator`, and leave torch's global generator as it was.

    It does nothing for None, and in compiled code, which has random numbers of its own.
    """

    def __init__(self, generator: torch.Generator | None) -> None:
        self._generator = None if torch.compiler.is_compiling() else generator

    def __enter__(self) -> None:
        if self._generator is not None:
            self._default = _default_generator(self._generator.device)
            self._default_state = self._default.get_state()
            self._default.set_state(self._generator.get_state())

    def __exit__(self, *error: object) -> None:
        if self._generator is not None and self._generator is not self._default:
            self._generator.set_state(self._default.get_state())
            self._default.set_state(self._default_state)


def next_seed(generator: torch.Generator) -> torch.Tensor:
    """Draw a seed for another generator."""
    return torch.randint(2**63 - 1, (), generator=generator, device=generator.device)
