"""Three ways to the state histograms of rollouts. Each yields (groups, S) counts for every step from t = 0."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.envs.sampling import CohortSampler
from stablemix.envs.vector import TabularVectorEnv
from stablemix.mdp import MDP

GROUPS = 20  # independent groups of rollouts, whose spread gives the rate its interval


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
