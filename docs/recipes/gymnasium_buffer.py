"""Fill a replay buffer from a gymnasium vector environment that has Dict and Tuple spaces."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import create_empty_array

from tensordict import TensorDict, from_pytree


class Corridor(gym.Env[dict[str, Any], tuple[Any, ...]]):
    """Walk from near 0 to 3. An action is a direction (left or right) and a speed."""

    def __init__(self) -> None:
        position = spaces.Box(-10, 10, (1,))
        sensors = spaces.Tuple([spaces.Discrete(10), spaces.Box(0, 20, (2,))])
        self.observation_space = spaces.Dict(position=position, sensors=sensors)
        self.action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))])

    def observe(self) -> dict[str, Any]:
        """Return the position, the step count and the distances to the two walls."""
        walls = np.concatenate([10 + self.position, 10 - self.position])
        return {"position": self.position, "sensors": (self.steps, walls)}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.random(1, np.float32), 0
        return self.observe(), {}

    def step(self, action: tuple[Any, ...]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        go_right, speed = action
        self.position = self.position + (speed if go_right else -speed)
        self.steps += 1
        arrived = bool(self.position[0] >= 3)
        return self.observe(), float(arrived), arrived, self.steps == 6, {}


def zeros(space: gym.Space[Any], rows: int) -> TensorDict:
    """Return a container for `rows` values of a space."""
    return from_pytree(create_empty_array(space, rows), batch_size=[rows])


def allocate(envs: VectorEnv, capacity: int) -> TensorDict:
    """Return an empty buffer with the shapes and dtypes of the environment's spaces."""
    return TensorDict(
        obs=zeros(envs.single_observation_space, capacity),
        action=zeros(envs.single_action_space, capacity),
        next_obs=zeros(envs.single_observation_space, capacity),
        reward=np.zeros(capacity, np.float32),
        terminated=np.zeros(capacity, bool),
        truncated=np.zeros(capacity, bool),
        batch_size=[capacity],
    )


def policy(obs: TensorDict, rng: np.random.Generator) -> TensorDict:
    """Go right nine times in ten, at a random speed. Put your own policy here."""
    go_right = (rng.random(len(obs)) < 0.9).astype(np.int64)
    speed = rng.random((len(obs), 1), np.float32)
    return from_pytree((go_right, speed), batch_size=[len(obs)])


def collect(envs: VectorEnv, buffer: TensorDict, steps: int, rng: np.random.Generator) -> int:
    """Write transitions over the oldest rows of the buffer, and return how many were written."""
    assert envs.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP
    batch_size = [envs.num_envs]
    obs = from_pytree(envs.reset(seed=0)[0], batch_size=batch_size)
    resetting = np.zeros(envs.num_envs, bool)
    written = 0
    for _ in range(steps):
        action = policy(obs, rng)
        next_obs, reward, terminated, truncated, _info = envs.step(action.to_pytree())
        step = TensorDict(
            obs=obs,
            action=action,
            next_obs=from_pytree(next_obs, batch_size=batch_size),
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            batch_size=batch_size,
        )
        # The step after an episode ends only resets that environment, so it is no transition.
        transitions = step[~resetting]
        rows = (written + np.arange(len(transitions))) % len(buffer)
        buffer.update_at_(transitions, rows, strict=True)
        written += len(transitions)
        obs, resetting = step["next_obs"], terminated | truncated
    return written


def main() -> None:
    """Run the recipe."""
    rng = np.random.default_rng(0)
    envs = gym.vector.SyncVectorEnv([Corridor] * 4)
    buffer = allocate(envs, capacity=128)
    written = collect(envs, buffer, steps=50, rng=rng)
    envs.close()

    filled = min(written, len(buffer))
    batch = buffer[rng.integers(filled, size=32)]
    print(f"Wrote {written} transitions, kept {filled} and sampled {len(batch)}.")
    print("A sampled action:", batch[0]["action"].to_pytree())


if __name__ == "__main__":
    main()
