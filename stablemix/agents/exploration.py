"""Step an environment so as to try every state-action pair about equally often."""

from typing import Any

import gymnasium as gym
import numpy as np

from stablemix.arrays import Bools, Floats
from stablemix.envs.wrappers import space_labels
from stablemix.errors import ModelError
from stablemix.estimation import Tally
from stablemix.mdp import check_size
from stablemix.mdp.labels import name_pair
from stablemix.progress import progress_bar
from stablemix.rollouts.histograms import position_of

SHORTEST_ROUND = 16  # steps
SWEEPS = 30  # of value iteration before each round, from the last round's values


class Explorer:
    """Seeks the reward 1/(1 + tries), the gradient of Σ log(1 + tries), on the model seen so far.

    The environment's own reward is only recorded. An untried pair is taken to lead to the most promising state, so
    the explorer travels to the edge of what it knows, however far that is.

    Attributes:
        tally: The steps so far. One that ends an episode leads to the next start; a time limit changes nothing.
        possible: (S, A), false where `info["action_mask"]` has ruled an action out.
    """

    def __init__(self, tally: Tally, possible: Bools) -> None:
        self.tally, self.possible = tally, possible
        self._values = np.zeros(tally.shape[0])

    @classmethod
    def of(cls, env: gym.Env) -> "Explorer":
        shape = space_sizes(env)
        return cls(Tally.of(shape), np.ones(shape, dtype=bool))

    def explore(self, env: gym.Env, steps: int, rng: np.random.Generator) -> None:
        """Take exactly `steps` steps, in rounds of 2% of all steps so far. An error keeps the finished rounds."""
        walk = _Walk(env, self.possible, int(rng.integers(2**32)))
        with progress_bar("Exploring", steps) as bar:
            while steps:
                length = min(steps, max(SHORTEST_ROUND, self.tally.total // 50, self.possible.size // 100))
                self.tally = Tally.joined([self.tally, self._round(walk, length, rng)])
                steps -= length
                bar.update(length)

    def _prospects(self) -> Floats:
        """(S, A): the discounted novelty that lies beyond each pair, up to a constant."""
        tries, P = self.tally.tries, self.tally.matrix(self.tally.frequency)
        novelty = np.where(self.possible, 1 / (1 + tries), -np.inf)
        discount = 1 - 1 / (20 + 2 * np.count_nonzero(tries.any(axis=1)))
        for _ in range(SWEEPS):
            beyond = discount * (P @ self._values).reshape(tries.shape)  # 0, the highest value, if untried
            values = (novelty + beyond).max(axis=1)
            self._values = values - values.max()
        return beyond

    def _round(self, walk: "_Walk", length: int, rng: np.random.Generator) -> Tally:
        beyond = self._prospects() + 1e-12 * rng.random(self.possible.shape)  # breaks ties
        tries, n_actions = self.tally.tries.copy(), self.possible.shape[1]
        worth, steps = beyond + 1 / (1 + tries), []
        for _ in range(length):
            state = walk.state
            action = int(np.where(self.possible[state], worth[state], -np.inf).argmax())
            steps.append((state * n_actions + action, *walk.step(action)))
            tries[state, action] += 1
            worth[state, action] = beyond[state, action] + 1 / (1 + tries[state, action])
        return Tally.of(self.tally.shape, *zip(*steps, strict=True))


def space_sizes(env: object) -> tuple[int, int]:
    if not isinstance(env, gym.Env):
        raise ModelError(f"Learning needs a single Gymnasium environment, not {type(env).__name__}.")
    states, actions = space_labels(env)
    check_size(len(states), len(actions))
    return len(states), len(actions)


class _Walk:
    """An endless run through an environment, in positions. It notes action masks in `possible`."""

    def __init__(self, env: gym.Env, possible: Bools, seed: int) -> None:
        self.env, self.possible = env, possible
        self.observations, self.actions = space_labels(env)
        self._masked: set[int] = set()
        self._arrive(*env.reset(seed=seed))

    def step(self, action: int) -> tuple[int, float]:
        """The next state and the reward. After a time limit, the walk goes on from a new start instead."""
        observation, reward, terminated, truncated, info = self.env.step(self.actions[action])
        if not np.isfinite(reward := float(reward)):
            pair = name_pair(self.observations, self.actions, self.state * len(self.actions) + action)
            raise ModelError(f"{pair}: the reward is {reward}, but it must be finite.")
        self._arrive(*(self.env.reset() if terminated else (observation, info)))
        reached = self.state
        if truncated and not terminated:
            self._arrive(*self.env.reset())
        return reached, reward

    def _arrive(self, observation: object, info: dict[str, Any]) -> None:
        self.state = position_of(observation, self.observations, self.env)
        if self.state not in self._masked and "action_mask" in info:
            self._masked.add(self.state)
            mask = np.asarray(info["action_mask"], dtype=bool)
            if mask.shape != (len(self.actions),):
                raise ModelError(f"The action_mask at observation {observation} has shape {mask.shape}.")
            self.possible[self.state] = mask if mask.any() else True
