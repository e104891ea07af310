"""Step an environment so as to try every state-action pair about equally often."""

from typing import Any

import gymnasium as gym
import numpy as np

from stablemix.arrays import Bools, Floats
from stablemix.envs.spaces import Spaces, position_in
from stablemix.errors import ModelError
from stablemix.estimation import Tally
from stablemix.mdp.labels import name_pair
from stablemix.progress import progress_bar

SHORTEST_ROUND = 16  # steps
SWEEPS = 30  # of value iteration before each round, from the last round's values


class Explorer:
    """Seeks the reward 1/(1 + tries), the gradient of Σ log(1 + tries), on the model seen so far.

    The environment's own reward is only recorded. An untried pair is taken to lead to the most promising state, so
    the explorer travels to the edge of what it knows, however far that is.

    Attributes:
        tally: The steps so far. One that ends an episode leads to the next start; a time limit changes nothing.
        possible: (S, A), false where `info["action_mask"]` has ruled an action out.
        best_reward: The most that a step has paid, by whether it ended an episode.
    """

    def __init__(self, tally: Tally, possible: Bools) -> None:
        self.tally, self.possible, self.best_reward = tally, possible, {True: -np.inf, False: -np.inf}
        self._values = np.zeros(tally.shape[0])

    def explore(self, env: gym.Env, steps: int, end_reward: float, rng: np.random.Generator) -> None:
        """Take exactly `steps` steps, in rounds of 2% of all steps so far. An error keeps the finished rounds."""
        walk = _Walk(env, self, end_reward, int(rng.integers(2**32)))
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


class _Walk:
    """An endless run through an environment, in positions. It tells the explorer of masks and of the best rewards."""

    def __init__(self, env: gym.Env, explorer: Explorer, end_reward: float, seed: int) -> None:
        self.env, self.explorer, self.end_reward, self.spaces = env, explorer, end_reward, Spaces.of(env)
        self._masked: set[int] = set()
        self._arrive(*env.reset(seed=seed))

    def step(self, action: int) -> tuple[int, float]:
        """The next state and the reward. After a time limit, the walk goes on from a new start instead."""
        observations, actions = self.spaces.observations, self.spaces.actions
        observation, reward, terminated, truncated, info = self.env.step(actions.values(action))
        if not np.isfinite(reward := float(reward)):
            pair = name_pair(observations.labels, actions.labels, self.state * actions.size + action)
            raise ModelError(f"{pair}: the reward is {reward}, but it must be finite.")
        ended, best = bool(terminated) or "final_obs" in info, self.explorer.best_reward
        best[ended] = max(best[ended], reward)
        self._arrive(*(self.env.reset() if terminated else (observation, info)))
        reached = self.state
        if truncated and not terminated:
            self._arrive(*self.env.reset())
        return reached, reward + self.end_reward if ended else reward

    def _arrive(self, observation: object, info: dict[str, Any]) -> None:
        self.state = position_in(self.spaces.observations, observation, self.env)
        if self.state not in self._masked and "action_mask" in info:
            self._masked.add(self.state)
            mask = np.asarray(info["action_mask"], dtype=bool)
            if mask.shape != (self.spaces.actions.size,):
                raise ModelError(f"The action_mask at observation {observation} has shape {mask.shape}.")
            self.explorer.possible[self.state] = mask if mask.any() else True
