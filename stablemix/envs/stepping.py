"""Drive a copied or borrowed environment: put it in a state, and take short seeded walks."""

import copy
import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from stablemix.arrays import Floats
from stablemix.envs.copies import seed_own_generators
from stablemix.envs.spaces import Spaces, position_in
from stablemix.envs.wrappers import Continuing, has_outcome_lists, model_layer

TRIAL_STARTS = 500
NO_SUCH_OPTION = (TypeError, ValueError, LookupError, AttributeError, AssertionError, NotImplementedError)


class Step(NamedTuple):
    """`following` is the new start if the episode ended, and `last` the observation before that restart."""

    observation: Any
    action: Any
    reward: float
    following: Any
    last: Any
    ended: bool


def take_step(env: Continuing, observation: object, action: object) -> tuple[Step, bool]:
    """The step, and whether the episode was truncated. Observations are copied, as some are updated in place."""
    following, reward, _, truncated, info = env.step(copy.copy(action))
    following = copy.copy(following)
    step = Step(observation, action, float(reward), following, info.get("final_obs", following), "final_obs" in info)
    return step, bool(truncated)


def seed_everything(env: gym.Env, seed: int) -> None:
    """Seed all that the environment may draw from. The caller keeps the global generators' states."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    seed_own_generators(env, seed)


def walk(
    env: Continuing, begin: Callable[[], object], choose: Callable[[Any], object], count: int, length: int
) -> list[Step]:
    """`count` steps, in runs of at most `length`. `begin` starts a run and returns its first observation."""
    steps: list[Step] = []
    while len(steps) < count:
        observation = copy.copy(begin())
        for _ in range(min(length, count - len(steps))):
            step, truncated = take_step(env, observation, choose(observation))
            steps.append(step)
            observation = step.following
            if truncated:
                break
    return steps


class FiniteSimulator:
    """A copied or borrowed environment with finite spaces, made continuing.

    Attributes:
        obeyed: Whether every run so far began where it was told to.
    """

    def __init__(self, env: gym.Env, seed: int) -> None:
        self.env, self.spaces, self.obeyed = Continuing(env), Spaces.of(env), True
        self._bare = env.unwrapped
        self._toy_text = model_layer(env) is self._bare and has_outcome_lists(self._bare)
        seed_own_generators(env, seed)
        env.reset(seed=seed)

    def begin(self, state: int) -> int:
        """Reset, into `state` if possible, and return where the environment in fact is."""
        if self.obeyed:
            observation = self.spaces.observations.values(state)
            with suppress(*NO_SUCH_OPTION):
                seen = self.position(self.env.reset(options={"state": observation})[0])
                if seen == state:
                    return state
                if self._toy_text and self.position(vars(self._bare)["s"]) == seen:  # it ignores the option
                    vars(self._bare)["s"] = observation
                    return state
            self.obeyed = False
        return self.position(self.env.reset()[0])

    def likely_start(self, wanted: Floats, rng: np.random.Generator) -> Floats:
        """`wanted` if trial starts show that the environment obeys, and otherwise the law of its own starts."""
        asked = rng.choice(len(wanted), TRIAL_STARTS, p=wanted).tolist()
        if all(self.begin(state) == state for state in asked):
            return wanted
        return np.bincount([self.begin(state) for state in asked], minlength=len(wanted)) / len(asked)

    def position(self, observation: object) -> int:
        return position_in(self.spaces.observations, observation, self.env)
