"""Two gloo ranks: autograd notices every call that overwrites a tensor saved for `backward`."""

from itertools import product

import gloo_basics
import pytest
import torch
from gloo_basics import RANK, wait

from tensordict import TensorDict, fuse, lazy_stack

SIZES = {"small": 3, "large": 40_000}
"""Small tensors are packed into one message. A large one is received in its own memory."""

FORMS = {
    "one entry": lambda x: TensorDict(x=x),
    "two entries": lambda x: TensorDict(x=x, y=x.clone()),
    "strided": lambda x: TensorDict(x=x.repeat(2)[::2]),
    "with a string": lambda x: TensorDict(x=x, name="text"),
    "consolidated": lambda x: TensorDict(x=x, y=x.clone()).consolidate(),
    "fused": lambda x: fuse(TensorDict(x=x, y=x.clone())),
    "lazy": lambda x: lazy_stack([TensorDict(x=x), TensorDict(x=x.clone())]),
}


def assert_backward_raises(call, *, written_on, value, repeats=1):
    """Check that `backward` raises on the ranks that `call` writes, and is right on the others."""
    for form, size in product(FORMS, SIZES):
        td = FORMS[form](torch.full((SIZES[size],), RANK + 1.0))
        x = td[0]["x"] if form == "lazy" else td["x"]
        for _ in range(repeats):
            x.fill_(RANK + 1)
            weight = torch.ones((), requires_grad=True)
            loss = (x * weight).sum()
            call(td)
            if RANK in written_on:
                assert (x == value).all(), (form, size)
                with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                    loss.backward()
            else:
                loss.backward()
                assert weight.grad == (RANK + 1) * SIZES[size], (form, size)


def check_all_reduce():
    assert_backward_raises(lambda td: td.all_reduce(), written_on=(0, 1), value=3)


def check_all_reduce_in_the_background():
    assert_backward_raises(
        lambda td: wait(td.all_reduce(async_op=True)), written_on=(0, 1), value=3
    )


def check_all_reduce_in_buckets():
    assert_backward_raises(lambda td: td.all_reduce(bucket_bytes=1), written_on=(0, 1), value=3)


def check_reduce():
    assert_backward_raises(lambda td: td.reduce(1), written_on=(1,), value=3)


def check_recv():
    def call(td):
        td.send(1) if RANK == 0 else td.recv(0)

    # From the third message on, the header is left out and the transfer is cached.
    assert_backward_raises(call, written_on=(1,), value=1, repeats=5)


def check_irecv():
    def call(td):
        td.send(1) if RANK == 0 else wait(td.irecv(0, return_premature=True))

    assert_backward_raises(call, written_on=(1,), value=1, repeats=5)


def check_recv_in_inference_mode():
    @torch.inference_mode()
    def call(td):
        td.send(1) if RANK == 0 else td.recv(0)

    assert_backward_raises(call, written_on=(1,), value=1)


def check_recv_of_a_consolidated_message():
    def call(td):
        td.send(1, consolidated=True) if RANK == 0 else td.recv(0, consolidated=True)

    assert_backward_raises(call, written_on=(1,), value=1)


def check_gather_and_stack():
    def call(td):
        td.gather_and_stack(1) if RANK == 0 else td.unsqueeze(0).gather_and_stack(1)

    assert_backward_raises(call, written_on=(1,), value=1)


if __name__ == "__main__":
    gloo_basics.main(globals())
