"""Gymnasium wrappers that count, for each step of an episode, how often each state was seen."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from stablemix.arrays import Ints
from stablemix.envs.spaces import finite_space
from stablemix.envs.wrappers import layers
from stablemix.errors import ModelError
from stablemix.mdp import check_size
from stablemix.parameters import whole


class _Recorder:
    """Counts by (step, state), in an array that grows as later steps are reached."""

    def _start_recording(self, env: gym.Env | VectorEnv, steps: int) -> None:
        self._space, self._steps = finite_space(env, "observation"), whole("steps", steps, 0)
        check_size(self._space.size, 1)
        self._counts = np.zeros((1, self._space.size), dtype=np.int64)

    @property
    def histograms(self) -> Ints:
        """`histograms[t, s]`: how many episodes were in the s-th state after t steps, for each t that was reached."""
        return self._counts[self._counts.any(axis=1)]

    def _positions(self, observations: object) -> Ints:
        try:
            return np.atleast_1d(self._space.positions(observations))
        except ValueError:
            raise ModelError(f"Observations must be {self._space}, not {observations!r}.") from None

    def _count(self, ages: Ints, states: Ints) -> None:
        wanted, rows = ages <= self._steps, len(self._counts)
        if ages[wanted].max(initial=0) >= rows:
            self._counts = np.pad(self._counts, ((0, min(rows, self._steps + 1 - rows)), (0, 0)))
        np.add.at(self._counts, (ages[wanted], states[wanted]), 1)


class RecordHistograms(_Recorder, gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Count the states seen in the first steps after every reset, those of an `Autoreset` inside included.

    Args:
        env: An environment with a finite observation space.
        steps: The last step that is counted.

    Raises:
        ModelError: If the observation space is not finite.
    """

    def __init__(self, env: gym.Env, steps: int = 1000) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, steps=steps)
        gym.Wrapper.__init__(self, env)
        self._start_recording(env, steps)
        self._age = 0
        self._resets_itself = any(isinstance(layer, gym.wrappers.Autoreset) for layer in layers(env))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._record(0, observation)
        return observation, info

    def step(self, action: object) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        restarts = self._resets_itself and self.get_wrapper_attr("autoreset")
        result = self.env.step(action)
        self._record(0 if restarts else self._age + 1, result[0])
        return result

    def _record(self, age: int, observation: object) -> None:
        self._age = age
        self._count(np.array([age]), self._positions(observation))


class RecordVectorHistograms(_Recorder, VectorWrapper):
    """`RecordHistograms` for a Gymnasium vector environment, summed over its copies, in any autoreset mode.

    Args:
        env: A vector environment with a finite observation space.
        steps: The last step that is counted.

    Raises:
        ModelError: If the observation space is not finite, or `env` is no Gymnasium vector environment.
    """

    def __init__(self, env: VectorEnv, steps: int = 1000) -> None:
        if not isinstance(env, VectorEnv):
            raise ModelError(
                f"{type(env).__name__} is no Gymnasium vector environment. Use RecordHistograms on each copy."
            )
        super().__init__(env)
        self._start_recording(env, steps)
        self._ages = np.zeros(env.num_envs, dtype=int)
        # Gymnasium 1.3 shares `metadata` between the vector environments of one class, so the attribute comes first.
        stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated))

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        restarted = (options or {}).get("reset_mask", slice(None))
        observations, info = self.env.reset(seed=seed, options=options)
        self._ages[restarted] = 0
        self._count(self._ages[restarted], self._positions(observations)[restarted])
        return observations, info

    def step(self, actions: object) -> Any:
        observations, _, terminated, truncated, info = result = self.env.step(actions)
        ended = terminated | truncated
        self._ages += 1
        if self._mode == AutoresetMode.SAME_STEP and ended.any():
            self._count(self._ages[ended], np.concatenate(list(map(self._positions, info["final_obs"][ended]))))
            self._ages[ended] = 0
        self._count(self._ages, self._positions(observations))
        if self._mode == AutoresetMode.NEXT_STEP:
            self._ages[ended] = -1  # the next step is their reset
        return result
