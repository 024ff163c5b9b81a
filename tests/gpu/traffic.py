"""Counting what an operation reads from a device, uploads to it and runs on it."""

import math
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np


@dataclass
class Traffic:
    """What happened in a block.

    Attributes:
        reads: The number of elements in each array that the host waited for.
        uploads: How many arrays went to the device, from the host or from another device.
        kernels: How many calls gave the device work. A view gives it none.
    """

    reads: list[int] = field(default_factory=list)
    uploads: int = 0
    kernels: int = 0


@contextmanager
def _torch_traffic(traffic, capfd):
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    aten = torch.ops.aten
    # These return a number, or a tensor whose shape depends on values.
    waiting = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select}

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            given = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
            made = [x for x in tree_leaves(result) if torch.is_tensor(x)]
            remote = [x for x in given if not x.is_cpu]
            if remote and (op.overloadpacket in waiting or any(x.is_cpu for x in made)):
                traffic.reads.append(1 if op.overloadpacket in waiting else remote[0].numel())
            elif not all(x.is_cpu for x in given + made):
                is_copy = op.overloadpacket in (aten._to_copy, aten.copy_)
                # A kernel takes a 0-d tensor of the host as an argument, and others by a copy.
                sent = [x for x in given if x.is_cpu and (x.ndim or is_copy)]
                traffic.uploads += len(sent)
                traffic.kernels += not (op.is_view or (is_copy and bool(sent)))
            return result

    with Counter():
        yield


def _outermost(events):
    """Count the events of one thread that lie within no other."""
    count = end = 0
    for event in sorted(events, key=lambda event: (event.start_ns, -event.end_ns)):
        if event.start_ns >= end:
            count, end = count + 1, event.end_ns
    return count


@contextmanager
def _jax_traffic(traffic, capfd):
    import jax

    def recording(convert):
        def call(value, *args, **kwargs):
            if isinstance(value, jax.Array):
                traffic.reads.append(value.size)
                value = read(value)
            return convert(value, *args, **kwargs)

        return call

    # The transfer guard does not see the host read a CPU device, so the ways to read are wrapped.
    array_class = type(jax.numpy.zeros(()))
    read = array_class._value.fget
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    options.enable_hlo_proto = False  # Or each trace saves every program that was ever compiled.
    capfd.readouterr()
    with tempfile.TemporaryDirectory() as folder:
        with (
            patch.object(np, "asarray", recording(np.asarray)),
            patch.object(np, "array", recording(np.array)),
            patch.object(array_class, "_value", property(recording(lambda host: host))),
            jax.profiler.trace(folder, profiler_options=options),
            jax.transfer_guard("log_explicit"),
        ):
            yield
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    traffic.uploads = capfd.readouterr().err.count("-to-device transfer")
    for thread in [line for plane in profile.planes for line in plane.lines]:
        traffic.kernels += _outermost([e for e in thread.events if "PjitFunction" in e.name])


@contextmanager
def _strict_traffic(traffic, capfd):
    xp = import_module("array_api_strict")
    array_class, host = type(xp.zeros(())), xp.Device("CPU_DEVICE")
    asarray, to_device, new = xp.asarray, array_class.to_device, array_class._new

    def count(source, device):
        origin = source.device if isinstance(source, array_class) else host
        if device not in (None, origin) and device == host:
            traffic.reads.append(math.prod(source.shape))
        elif device not in (None, origin):
            traffic.uploads += 1

    def converted(value, *, device=None, **options):
        count(value, device)
        return asarray(value, device=device, **options)

    def moved(array, device):
        count(array, device)
        return to_device(array, device)

    def made(cls, values, device):
        traffic.kernels += device != host and getattr(values, "base", None) is None
        return new(values, device=device)

    with (
        patch.object(xp, "asarray", converted),
        patch.object(array_class, "to_device", moved),
        patch.object(array_class, "_new", classmethod(made)),
    ):
        yield


COUNTERS = {"torch": _torch_traffic, "jax": _jax_traffic, "array_api_strict": _strict_traffic}


@contextmanager
def counted(backend, capfd):
    """Give a `Traffic`, which is complete when the block ends. `capfd` is pytest's fixture."""
    traffic = Traffic()
    with COUNTERS[backend](traffic, capfd):
        yield traffic
