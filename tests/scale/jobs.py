"""Functions for the workers of `map`, which import this module."""

import multiprocessing
import os
import random
import signal
import sys
import threading
import time

import numpy as np

from tensordict.backend import get_backend


def first_id(chunk):
    return int(get_backend(chunk["id"]).to_numpy(chunk["id"]).flat[0])


def same(chunk):
    return chunk


def pid(chunk):
    return os.getpid()


def mark(chunk):
    chunk.fill_("id", 7)


def raises(chunk):
    if first_id(chunk) == 2:
        raise ZeroDivisionError("a bad row")


class Stubborn(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def raises_what_does_not_unpickle(chunk):
    raise Stubborn("very", "odd")


def raises_what_does_not_pickle(chunk):
    raise ValueError("very odd", threading.Lock())


def exits(chunk):
    sys.exit(3)


def dies(chunk):
    if first_id(chunk) == 2:
        os.kill(os.getpid(), signal.SIGKILL)


def exits_quietly(chunk):
    if first_id(chunk) == 2:
        os._exit(0)


def is_terminated(chunk):
    if first_id(chunk) == 2:
        os.kill(os.getpid(), signal.SIGTERM)


def _exit_in_a_worker():
    if multiprocessing.current_process().daemon:  # A pool that ends unpickles the tasks left over.
        os._exit(5)


class DoesNotUnpickle:
    def __call__(self, chunk):
        pass

    def __reduce__(self):
        return _exit_in_a_worker, ()


def waits_for(path, chunk):
    """Hold the chunks after the first until a file exists, and then for a few of map's polls."""
    while first_id(chunk) and not path.exists():
        time.sleep(0.01)
    time.sleep(0.3)
    return first_id(chunk)


def dies_while_replying(chunk):
    """Send the start of a message, as a worker has when it is killed in the middle of one."""
    from multiprocessing.connection import Connection

    def send(self, data, *rest):
        os.write(self.fileno(), bytes(data)[:2])
        os.kill(os.getpid(), signal.SIGKILL)

    Connection._send = send


def stalls(chunk):
    time.sleep(600 if first_id(chunk) else 0)


def draws(chunk):
    return random.random(), np.random.random()


def torch_state(chunk):
    import torch

    return torch.get_num_threads(), torch.rand(()).item()
