"""The course of a fleet under any policies for its first steps, and the staggered restart to compare with."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice

import numpy as np

from stablemix.arrays import Floats
from stablemix.chains import AtLeast
from stablemix.chains.decay import distances
from stablemix.chains.mixing import evolve
from stablemix.planning.recovery.problem import Problem, Side


class Course:
    """The figures of (T, S, A) policies that the hand-over policy follows, computed from the tables alone."""

    def __init__(self, problem: Problem, policies: Floats) -> None:
        self.problem, self.policies, self.steps = problem, policies, len(policies)
        arrivals, laws = problem.then.mdp.P.T, [problem.start]
        for policy in policies:
            laws.append(arrivals @ (laws[-1][:, None] * policy).ravel())
        self._laws, self._last = np.array(laws)[:-1], laws[-1]

    def laws(self) -> Iterator[Floats]:
        """The laws at t = 0, 1, 2, ..., without end."""
        return chain(self._laws, evolve(self.problem.then.chain.forward, self._last))

    def distances(self, steps: int) -> Floats:
        """The total variation from the target at t = 0, ..., steps."""
        laws = islice(self.laws(), steps + 1)
        return np.array([distances(law - self.problem.target(t)) for t, law in enumerate(laws)])

    def means(self, table: Floats, steps: int) -> Floats:
        """The fleet's mean of an (S, A) table at t = 0, ..., steps."""
        usual = self.problem.by_state(table)
        later = [law @ usual for law in islice(self.laws(), self.steps, max(steps + 1, self.steps))]
        return np.concatenate([self._scheduled_means(table), later])[: steps + 1]

    def _scheduled_means(self, table: Floats) -> Floats:
        return np.einsum("ts,tsa,sa->t", self._laws, self.policies, table)

    def peak(self, table: Floats) -> float:
        """The highest mean of a table at any step, however late."""
        scheduled = self._scheduled_means(table).max(initial=-np.inf)
        return replace(self.problem, start=self._last).highest_ever(table, float(scheduled))

    def keeps(self, side: Side) -> bool:
        return side.allows(self.peak(side.table))

    @cached_property
    def cost(self) -> float:
        """Σₜ yₜ · regret."""
        regrets = self.problem.regrets
        return float(self._scheduled_means(np.where(np.isfinite(regrets), regrets, 0.0)).sum())

    @cached_property
    def settling_time(self) -> int | float:
        """The first step, from the hand-over on, at which the fleet is within epsilon of the target."""
        if self.problem.epsilon == 1:
            return self.steps
        later = self.problem.then.chain.mixing_time(self.problem.epsilon, self._last)
        return AtLeast(self.steps + later) if isinstance(later, AtLeast) else self.steps + later


def staggered_course(problem: Problem, side: Side, width: int) -> Course:
    """Each unit waits 0, ..., width − 1 steps at random, and then follows the hand-over policy.

    While it waits it takes the action with the least of the side's quantity, and the cheapest of those.
    """
    mdp, usual = problem.then.mdp, problem.then.policy
    loads = np.where(np.isfinite(problem.regrets), side.table, np.inf)
    lightest = loads == loads.min(axis=1, keepdims=True)
    idle = np.eye(mdp.n_actions)[np.where(lightest, problem.regrets, np.inf).argmin(axis=1)]
    policies, law = np.tile(usual, (width - 1, 1, 1)), problem.start
    for t, waited in zip(range(width - 1), evolve(mdp.chain(idle).T.tocsr(), law), strict=False):
        # The fleet's law is that of one policy, which idles with the chance that a unit in the state is still waiting.
        waiting = np.divide((1 - (t + 1) / width) * waited, law, out=np.zeros(len(law)), where=law > 0)
        policies[t] += np.minimum(waiting, 1)[:, None] * (idle - usual)
        law = mdp.P.T @ (law[:, None] * policies[t]).ravel()
    return Course(problem, policies)


def best_staggered_course(problem: Problem, side: Side, widest: int) -> Course:
    """A narrowest staggered restart that keeps to the side, or else the one with the lowest peak of those tried."""
    narrow, peaks = 1, {}
    while narrow < widest:
        wide = min(2 * narrow, widest)
        peaks[wide] = staggered_course(problem, side, wide).peak(side.table)
        if side.allows(peaks[wide]):
            break
        narrow = wide
    else:
        return staggered_course(problem, side, min(peaks, key=peaks.__getitem__, default=1))
    while wide - narrow > 1:
        middle = (narrow + wide) // 2
        narrow, wide = (narrow, middle) if staggered_course(problem, side, middle).keeps(side) else (middle, wide)
    return staggered_course(problem, side, wide)
