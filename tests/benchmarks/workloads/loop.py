"""One iteration of the RL example, uncompiled: a rollout, its advantages and four updates."""

import runpy
from pathlib import Path

import numpy as np
from frameworks import Array, Framework

from tensordict import TensorDict
from workloads.registry import Ways, workload

EXAMPLE = Path(__file__).parents[3] / "docs/examples/rl.py"


@workload("loop")
def rl_iteration(fw: Framework) -> Ways:
    rl, rng = runpy.run_path(str(EXAMPLE)), np.random.default_rng(0)
    size = (rl["STEPS"], rl["ENVS"])
    if not hasattr(TensorDict, "xp"):  # The one thing of the example's that the peer lacks.
        from array_api_compat import torch as xp

        TensorDict.xp = xp

    def normal(*shape: int) -> Array:
        return fw.array(rng.standard_normal(shape, dtype=np.float32))

    policy = TensorDict(weight=normal(2, 2) * 0.1)
    start = TensorDict(position=normal(size[1], 2), batch_size=size[1:])
    entries = {"position": normal(*size, 2), "noise": normal(*size, 2), "advantage": normal(*size)}
    buffer = TensorDict({**entries, "next": {"reward": normal(*size)}}, size)
    order = rng.permutation(size[0] * size[1]).reshape(-1, rl["MINIBATCH"])
    minibatches = [fw.array(rows) for rows in order]

    def iteration() -> TensorDict:
        rows, improved = rl["rollout"](policy, start, buffer).reshape(-1), policy
        for index in minibatches:
            improved = rl["improve"](improved, rows[index])
        return improved

    return Ways(iteration)
