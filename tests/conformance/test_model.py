"""Random programs on a pool of live containers, against a plain model of their memory."""

import random
import tempfile
import time
from pathlib import Path

import pytest
from model.program import run_program

pytestmark = pytest.mark.in_memory


@pytest.mark.parametrize("group", range(10))
def test_every_live_container_matches_the_model(lib, group, tmp_path_factory):
    count = 1 if lib.is_slow else 10
    for seed in range(group * count, (group + 1) * count):
        run_program(lib, seed, tmp_path_factory.mktemp("model"))


def test_new_programs_for_as_long_as_asked(lib, request):
    minutes = request.config.getoption("--model-minutes")
    deadline = time.monotonic() + 60 * minutes
    seed = random.randrange(2**32) if minutes else 1000
    while True:
        with tempfile.TemporaryDirectory() as folder:
            run_program(lib, seed, Path(folder), length=60)
        if time.monotonic() > deadline:
            return
        seed += 1
