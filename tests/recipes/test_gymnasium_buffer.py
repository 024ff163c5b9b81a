"""The recipe that fills a replay buffer from a vector environment."""

import gymnasium as gym
import numpy as np
import pytest


class Recorder(gym.Wrapper):
    """Notes each real transition of one environment, below the vector environment's autoreset."""

    def __init__(self, env, log):
        super().__init__(env)
        self.log = log

    def reset(self, **options):
        self.obs, info = super().reset(**options)
        return self.obs, info

    def step(self, action):
        assert action in self.action_space
        outcome = super().step(action)
        self.log.append((self.obs, action, *outcome[:4]))
        self.obs = outcome[0]
        return outcome


def as_lists(tree):
    if isinstance(tree, dict):
        return {key: as_lists(value) for key, value in tree.items()}
    return tuple(map(as_lists, tree)) if isinstance(tree, tuple) else np.asarray(tree).tolist()


@pytest.mark.parametrize(("num_envs", "capacity"), [(4, 500), (4, 37), (2, 37), (1, 37)])
def test_the_buffer_has_the_latest_real_transitions(recipe, num_envs, capacity):
    log = []
    envs = gym.vector.SyncVectorEnv([lambda: Recorder(recipe.Corridor(), log)] * num_envs)
    buffer = recipe.allocate(envs, capacity)
    written = recipe.collect(envs, buffer, 60, np.random.default_rng(0))
    assert written == len(log) < 60 * num_envs
    assert buffer["terminated"].any()
    assert buffer["truncated"].any()
    for number in range(max(0, written - capacity), written):
        row = buffer[number % capacity]
        trees = [row[key].to_pytree() for key in ("obs", "action", "next_obs")]
        found = (*trees, row["reward"], row["terminated"], row["truncated"])
        assert as_lists(found) == as_lists(log[number])
        assert trees[0] in envs.single_observation_space
        assert trees[1] in envs.single_action_space


def test_another_autoreset_mode_is_refused(recipe):
    envs = gym.vector.SyncVectorEnv([recipe.Corridor], autoreset_mode="SameStep")
    with pytest.raises(AssertionError):
        recipe.collect(envs, recipe.allocate(envs, 8), 1, np.random.default_rng(0))


def test_the_program_reports_what_it_kept(recipe, capsys):
    recipe.main()
    assert "kept 128 and sampled 32" in capsys.readouterr().out
