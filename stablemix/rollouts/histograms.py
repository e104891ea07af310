"""Three ways to the state histograms of rollouts: (groups, S) counts for every step from t = 0."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import gymnasium as gym
import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, Ints
from stablemix.envs.private_copy import private_copy
from stablemix.envs.reading import holds_outcome_lists, model_layer
from stablemix.envs.sampling import CachedRows, CohortSampler
from stablemix.envs.tabular import TabularVectorEnv
from stablemix.envs.wrappers import Continuing, space_labels
from stablemix.errors import ModelError
from stablemix.mdp import MDP
from stablemix.progress import progress_bar

GROUPS = 20  # independent groups of rollouts, whose spread gives the rate its interval
TRIAL_STARTS = 500


def _group_sizes(rollouts: int) -> Ints:
    groups = min(GROUPS, rollouts)
    return rollouts // groups + (np.arange(groups) < rollouts % groups)


def counted(states_by_step: Iterable[Ints], rollouts: int, n_states: int) -> Iterator[Ints]:
    """Count states that are given for every rollout."""
    sizes = _group_sizes(rollouts)
    offsets = np.repeat(np.arange(len(sizes)) * n_states, sizes)
    for states in states_by_step:
        yield np.bincount(offsets + states, minlength=len(sizes) * n_states).reshape(-1, n_states)


def vector_histograms(
    mdp: MDP, policy: Floats, start: Floats, rollouts: int, steps: int, rng: np.random.Generator
) -> Iterator[Ints]:
    """Step every rollout, all at once, in the native vector environment."""
    envs = TabularVectorEnv(mdp, rollouts)
    envs.np_random = rng
    first, _ = envs.reset(options={"state": rng.choice(mdp.n_states, rollouts, p=start)})
    return counted(chain([first], envs.follow(policy, steps)), rollouts, mdp.n_states)


def cohort_histograms(
    mdp: MDP, policy: Floats, start: Floats, rollouts: int, steps: int, rng: np.random.Generator
) -> Iterator[Ints]:
    """Draw the counts themselves. They have the same law as those of single rollouts."""
    sampler, possible = CohortSampler(mdp.chain(policy)), np.flatnonzero(start)
    sizes = _group_sizes(rollouts)
    counts: Ints = np.zeros((len(sizes), mdp.n_states), dtype=np.int64)
    counts[:, possible] = rng.multinomial(sizes, start[possible])
    yield counts
    for _ in range(steps):
        counts = sampler.move(counts, rng)
        yield counts


class Stepper:
    """Follows a policy in a private copy of an environment, made continuing and with no time limit.

    Attributes:
        transitions: How often each (row of P, next state) has occurred.
        obeyed: Whether every rollout so far began where it was told to.
    """

    def __init__(self, env: gym.Env, policy: Floats, rng: np.random.Generator) -> None:
        self.env: gym.Env = Continuing(private_copy(env))
        self.observations, self.actions = space_labels(self.env)
        self.policy, self.rng = CachedRows(sp.csr_array(policy)), rng
        self.transitions: Counter[tuple[int, int]] = Counter()
        self.obeyed = True
        self._bare: Any = self.env.unwrapped
        self._toy_text = model_layer(self.env) is self._bare and holds_outcome_lists(getattr(self._bare, "P", None))
        self.env.reset(seed=int(rng.integers(2**32)))

    def likely_start(self, wanted: Floats) -> Floats:
        """`wanted` if trial starts show that the environment obeys, and otherwise the law of its own starts."""
        asked = self.rng.choice(len(wanted), TRIAL_STARTS, p=wanted).tolist()
        if all(self._begin(state) == state for state in asked):
            return wanted
        return np.bincount([self._begin(state) for state in asked], minlength=len(wanted)) / len(asked)

    def paths(self, start: Floats, rollouts: int, steps: int) -> Ints:
        """(steps + 1, rollouts): the positions of the states visited."""
        paths = np.empty((steps + 1, rollouts), dtype=np.min_scalar_type(len(start)))
        with progress_bar("Rolling out", rollouts, "rollout") as bar:
            for rollout, state in enumerate(self.rng.choice(len(start), rollouts, p=start).tolist()):
                paths[:, rollout] = self._walk(self._begin(state), steps)
                bar.update()
        return paths

    def _begin(self, state: int) -> int:
        """Reset, into `state` if possible, and return where the environment in fact is."""
        if self.obeyed:
            observation = self.observations[state]
            with suppress(TypeError, ValueError, KeyError, AssertionError, NotImplementedError):  # no such option
                seen = self.env.reset(options={"state": observation})[0]
                if self._toy_text and getattr(self._bare, "s", None) == seen:  # it ignores the option
                    seen = self._bare.s = observation
                if seen == observation:
                    return state
            self.obeyed = False
        return self._position(self.env.reset()[0])

    def _walk(self, state: int, steps: int) -> list[int]:
        path, pairs = [state], []
        for uniform in self.rng.random(steps).tolist():
            edges, actions = self.policy[state]
            action = actions[bisect(edges, uniform)]
            pairs.append(state * len(self.actions) + action)
            state = self._position(self.env.step(self.actions[action])[0])
            path.append(state)
        self.transitions.update(zip(pairs, path[1:], strict=True))
        return path

    def _position(self, observation: Any) -> int:
        return position_of(observation, self.observations, self.env)


def position_of(observation: Any, observations: range, env: gym.Env) -> int:
    try:
        return observations.index(int(observation))
    except (TypeError, ValueError):
        raise ModelError(
            f"{type(env.unwrapped).__name__} returned the observation {observation!r}, "
            f"which is not in its space {env.observation_space}."
        ) from None
