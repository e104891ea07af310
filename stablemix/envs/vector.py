"""Many copies of a `TabularEnv`, stepped with array operations."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from stablemix.arrays import Bools, Floats, Ints
from stablemix.envs.sampling import AliasSampler
from stablemix.envs.tabular import Draw, ExposedModel, TabularEnv
from stablemix.errors import ModelError
from stablemix.mdp import MDP
from stablemix.parameters import whole


class TabularVectorEnv(ExposedModel, VectorEnv):
    """`num_envs` independent copies of `TabularEnv(mdp)`.

    After `max_episode_steps` (None or -1: never) all are truncated, and the next step resets them, as is
    Gymnasium's default.
    """

    metadata = TabularEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        mdp: MDP,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        draw: Draw | None = None,
    ) -> None:
        self._expose(mdp, render_mode, draw)
        self.num_envs = whole("num_envs", num_envs, 1)
        unlimited = max_episode_steps in (None, -1)
        self.max_episode_steps = None if unlimited else whole("max_episode_steps", max_episode_steps, 1)
        self.single_observation_space = gym.spaces.Discrete(mdp.n_states)
        self.single_action_space = gym.spaces.Discrete(mdp.n_actions)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._states: Ints | None = None
        self._elapsed = 0

    @cached_property
    def _transitions(self) -> AliasSampler:
        return AliasSampler(self.mdp.P)

    @property
    def states(self) -> Ints:
        """The position of each copy's state."""
        if self._states is None:
            raise gym.error.ResetNeeded("Call reset() first.")
        return self._states

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Ints, dict[str, Any]]:
        """Start from `mdp.initial`, or in `options["state"]`: one state for all, or an array of observations."""
        super().reset(seed=seed)
        options = options or {}
        if not np.all(options.get("reset_mask", True)):
            raise ValueError('The copies reset together. For a reset_mask, use vectorization_mode="sync".')
        start = options.get("state")
        if start is None:
            self._states = self.np_random.choice(self.mdp.n_states, self.num_envs, p=self.mdp.initial)
        elif isinstance(start, np.ndarray | list):
            self._states = self._one_each(start, self.mdp.n_states, "start").copy()
        else:
            self._states = np.full(self.num_envs, self._position(start))
        self._elapsed = 0
        return self._observed()

    def step(self, actions: Any) -> tuple[Ints, Floats, Bools, Bools, dict[str, Any]]:
        if self._elapsed == self.max_episode_steps:
            rewards = np.zeros(self.num_envs)
            observations, info = self.reset()
        else:
            asked = self.states * self.mdp.n_actions + self._one_each(actions, self.mdp.n_actions, "action")
            pairs = self._pairs.take(asked)
            rewards = self.mdp.r.take(pairs)
            self._states = self._transitions.draw(pairs, self.np_random)
            self._elapsed += 1
            observations, info = self._observed()
        truncated = np.full(self.num_envs, self._elapsed == self.max_episode_steps)
        return observations, rewards, np.zeros(self.num_envs, dtype=bool), truncated, info

    def follow(self, policy: Any, steps: int) -> Iterator[Ints]:
        """Follow a policy table, and yield the observations after each step. These steps bypass the time limit.

        One draw from the policy's chain stands for the action and its outcome, so this is faster than `step`.
        """
        moves = AliasSampler(self.mdp.chain(self.mdp.as_policy(policy)))
        for _ in range(steps):
            self._states = moves.draw(self.states, self.np_random)
            yield self._states.copy()

    def action_masks(self) -> Bools:
        """(num_envs, A): which actions are available now."""
        return self.mdp.mask.take(self.states, axis=0)

    def render(self) -> Any:
        return tuple(map(self._picture, self.states.tolist())) if self.render_mode else None

    def _observed(self) -> tuple[Ints, dict[str, Any]]:
        masks = self._masks.take(self.states, axis=0)
        return self.states.copy(), {"action_mask": masks, "_action_mask": np.ones(self.num_envs, dtype=bool)}

    def _one_each(self, given: Any, count: int, name: str) -> Ints:
        values = np.asarray(given)
        if values.shape != (self.num_envs,) or values.dtype.kind not in "iub":
            raise ModelError(
                f"Each of {self.num_envs} copies needs one integer {name}, not {values.dtype} of shape {values.shape}."
            )
        if values.min() < 0 or values.max() >= count:
            copy = int(((values < 0) | (values >= count)).argmax())
            raise ModelError(f"The {name} of copy {copy} is {values[copy]}, but {name}s run from 0 to {count - 1}.")
        return values.astype(np.int64, copy=False)
