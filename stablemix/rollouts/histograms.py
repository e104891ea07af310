"""Three ways to the state histograms of rollouts: (groups, S) counts for every step from t = 0."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import scipy.sparse as sp
from numpy.random import Generator

from stablemix.arrays import Floats, Ints
from stablemix.envs.sampling import CachedRows, CohortSampler
from stablemix.envs.stepping import FiniteSimulator
from stablemix.envs.tabular import TabularVectorEnv
from stablemix.mdp import MDP
from stablemix.progress import progress_bar

GROUPS = 20  # independent groups of rollouts, whose spread gives the rate its interval

Stretches = Sequence[tuple[Floats, int]]  # each policy table that is followed in turn, and for how many steps


def _group_sizes(rollouts: int) -> Ints:
    sizes = np.full(min(GROUPS, rollouts), rollouts // min(GROUPS, rollouts))
    sizes[: rollouts % len(sizes)] += 1
    return sizes


def counted(states_by_step: Iterable[Ints], rollouts: int, n_states: int) -> Iterator[Ints]:
    """Count states that are given for every rollout."""
    sizes = _group_sizes(rollouts)
    offsets = np.repeat(np.arange(len(sizes)) * n_states, sizes)
    for states in states_by_step:
        yield np.bincount(offsets + states, minlength=len(sizes) * n_states).reshape(-1, n_states)


def vector_histograms(mdp: MDP, stretches: Stretches, start: Floats, rollouts: int, rng: Generator) -> Iterator[Ints]:
    """Step every rollout, all at once, in the native vector environment."""
    envs = TabularVectorEnv(mdp, rollouts)
    envs.np_random = rng
    initial, _ = envs.reset(options={"state": rng.choice(mdp.n_states, rollouts, p=start)})
    later = chain.from_iterable(envs.follow(table, count) for table, count in stretches)
    return counted(chain([initial], later), rollouts, mdp.n_states)


def cohort_histograms(mdp: MDP, stretches: Stretches, start: Floats, rollouts: int, rng: Generator) -> Iterator[Ints]:
    """Draw the counts themselves. They have the same law as those of single rollouts."""
    possible, sizes = np.flatnonzero(start), _group_sizes(rollouts)
    counts: Ints = np.zeros((len(sizes), mdp.n_states), dtype=np.int64)
    counts[:, possible] = rng.multinomial(sizes, start[possible])
    yield counts
    for table, count in stretches:
        sampler = CohortSampler(mdp.chain(table))
        for _ in range(count):
            counts = sampler.move(counts, rng)
            yield counts


def stepped_paths(
    simulator: FiniteSimulator, stretches: Stretches, start: Floats, rollouts: int, rng: Generator
) -> tuple[Ints, Counter[tuple[int, int]]]:
    """Call the environment's own `step`.

    Returns the positions visited, (steps + 1, rollouts), and how often each (row of P, next state) occurred.
    """
    tables: list[CachedRows] = []
    for table, count in stretches:
        tables += [CachedRows(sp.csr_array(table))] * count
    paths = np.empty((len(tables) + 1, rollouts), dtype=np.min_scalar_type(len(start)))
    transitions = Counter[tuple[int, int]]()
    actions = simulator.spaces.actions.listed()
    with progress_bar("Rolling out", rollouts, "rollout") as bar:
        for rollout, wanted in enumerate(rng.choice(len(start), rollouts, p=start).tolist()):
            path, pairs = [simulator.begin(wanted)], []
            for rows, uniform in zip(tables, rng.random(len(tables)).tolist(), strict=True):
                edges, columns = rows[path[-1]]
                column = columns[bisect(edges, uniform)]
                pairs.append(path[-1] * len(actions) + column)
                path.append(simulator.position(simulator.env.step(actions[column])[0]))
            transitions.update(zip(pairs, path[1:], strict=True))
            paths[:, rollout] = path
            bar.update()
    return paths, transitions
