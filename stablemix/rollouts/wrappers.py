"""Gymnasium wrappers that count, for each step of an episode, how often each state was seen."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from numpy.typing import ArrayLike

from stablemix.arrays import Ints
from stablemix.errors import ModelError
from stablemix.parameters import whole


class _Tally:
    """Counts by (step, state), in an array that grows as later steps are reached."""

    def __init__(self, space: gym.Space, steps: int) -> None:
        if not isinstance(space, gym.spaces.Discrete):
            raise ModelError(f"Histograms need a Discrete observation space, not {space}.")
        self.space, self.steps = space, whole("steps", steps, 0)
        self.counts = np.zeros((1, int(space.n)), dtype=np.int64)

    def add(self, ages: ArrayLike, observations: ArrayLike) -> None:
        ages, states = np.atleast_1d(ages), np.atleast_1d(observations).astype(int) - self.space.start
        if ((states < 0) | (states >= self.space.n)).any():
            raise ModelError(f"An observation in {observations!r} lies outside the space {self.space}.")
        wanted = ages <= self.steps
        if ages[wanted].max(initial=0) >= len(self.counts):
            self.counts = np.pad(self.counts, ((0, min(len(self.counts), self.steps + 1 - len(self.counts))), (0, 0)))
        np.add.at(self.counts, (ages[wanted], states[wanted]), 1)

    def reached(self) -> Ints:
        return self.counts[self.counts.any(axis=1)]


class RecordHistograms(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Count the states seen in the first `steps` steps after every reset."""

    def __init__(self, env: gym.Env, steps: int = 1000) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, steps=steps)
        gym.Wrapper.__init__(self, env)
        self._tally, self._age = _Tally(env.observation_space, steps), 0

    @property
    def histograms(self) -> Ints:
        """`histograms[t, s]`: how many episodes were in the s-th state after t steps, for each t that was reached."""
        return self._tally.reached()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._age = 0
        self._tally.add(0, observation)
        return observation, info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._age += 1
        self._tally.add(self._age, result[0])
        return result


class RecordVectorHistograms(VectorWrapper):
    """`RecordHistograms` for a vector environment, summed over its copies, in any of the autoreset modes."""

    def __init__(self, env: VectorEnv, steps: int = 1000) -> None:
        super().__init__(env)
        self._tally = _Tally(env.single_observation_space, steps)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._ages = np.zeros(env.num_envs, dtype=int)

    @property
    def histograms(self) -> Ints:
        """As in `RecordHistograms`."""
        return self._tally.reached()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        restarted = (options or {}).get("reset_mask", slice(None))
        observations, info = self.env.reset(seed=seed, options=options)
        self._ages[restarted] = 0
        self._tally.add(self._ages[restarted], observations[restarted])
        return observations, info

    def step(self, actions: Any) -> Any:
        observations, _, terminated, truncated, info = result = self.env.step(actions)
        ended = terminated | truncated
        self._ages += 1
        if self._mode == AutoresetMode.SAME_STEP and ended.any():
            self._tally.add(self._ages[ended], info["final_obs"][ended])
            self._ages[ended] = 0
        self._tally.add(self._ages, observations)
        if self._mode == AutoresetMode.NEXT_STEP:
            self._ages[ended] = -1  # the next step is their reset
        return result
