"""Sampling with a given generator. torch's distributions have no argument for one."""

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
    """A `with` block that samples from `generator`, and leaves torch's global generator unchanged.

    It does nothing if `generator` is None, or in compiled code, which has its own random numbers.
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
