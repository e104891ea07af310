"""Policies whose probabilities are whole multiples of 1 / parts.

Rounding to the nearest would wipe out a small chance that is taken in many states. So rows are rounded at random, which
keeps such chances on average, and the best draw is improved by moving one or two parts at a time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Bools, Floats, Ints
from stablemix.evaluation import Evaluation
from stablemix.optimize.path import Path, Start
from stablemix.optimize.problem import Problem
from stablemix.optimize.space import Point

NEGLIGIBLE = 0.01  # of a part: no whole one is moved to an action that has less
SHORTLIST = 60  # the moves that are paired with each other
# The tables that are judged by their true values, by rank. The very best may all be just over a limit in truth.
FINALISTS = (0, 1, 2, 4, 8, 12, 18, 27, 40, 60, 90)


class Table(NamedTuple):
    """`counts` of parts in each pair. Tables compare by how far they break the limits, then by the objective."""

    violation: float
    objective: float
    counts: Ints
    point: Point


def rounded(problem: Problem, policy: Floats, parts: int) -> Evaluation | None:
    """The best such policy found near `policy` that is within every limit, if any is."""
    path = Path(problem, Start(policy, sharp=True))
    path.is_guarded = True
    tables = _searched(path, policy, parts) if problem.space.has_choice and path.next_stage() else []
    counts = [_counts(each, parts, 0.5) for each in (policy, problem.anchor.policy)]
    ranked = sorted(tables, key=lambda table: table[:2])
    counts += [ranked[place].counts for place in FINALISTS if place < len(ranked)]
    results = [Evaluation(problem.anchor.mdp, each / parts) for each in counts]
    allowed = [result for result in results if problem.allows(result) and problem.score(result).over_ceiling == 0]
    return min(allowed, key=problem.score, default=None)


def _counts(policy: Floats, parts: int, offsets: Floats | float) -> Ints:
    """Systematic sampling: with offsets uniform on (0, 1), each count has the mean policy · parts."""
    edges = np.floor(np.minimum(policy.cumsum(axis=1), 1) * parts + offsets).astype(int)
    return np.diff(edges, axis=1, prepend=0)


def _searched(path: Path, policy: Floats, parts: int) -> list[Table]:
    problem, near, rng = path.problem, path.descent.point.law, np.random.default_rng(0)
    objective, inequalities = path.functions()
    anchor, trials = problem.anchor.policy, problem.tuning.evaluations(problem.tuning.rounding_trials, len(near))

    def table(counts: Ints) -> Table:
        point = Point(problem.space, counts / parts, near)
        if not point.is_sound:
            return Table(np.inf, np.inf, counts, point)
        violation = sum(max(each.excess(point)[0] - each.tolerance, 0) for each in inequalities)
        return Table(violation, objective(point)[0], counts, point)

    found, stretch = [], 1.0  # of the deviation from the anchor: it hovers where draws just fit
    for _ in range(trials // 3):
        stretched = np.maximum(anchor + stretch * (policy - anchor), 0)
        stretched /= stretched.sum(axis=1, keepdims=True)
        found.append(table(_counts(stretched, parts, rng.uniform(1e-9, 1 - 1e-9, (len(near), 1)))))
        stretch *= 0.97 if found[-1].violation else 1.02
    best, open_pairs = min(found, key=lambda each: each[:2]), (policy * parts > NEGLIGIBLE) | (anchor > 0)
    while len(found) < trials and np.isfinite(best.objective):
        functions = [objective, *(each.excess for each in inequalities)]
        values, slopes = zip(*(function(best.point) for function in functions), strict=True)
        gradients = np.array([best.point.gradient(slope()) for slope in slopes]) / parts
        for counts in _neighbours(best.counts, open_pairs, np.array(values[1:]), gradients):
            found.append(table(counts))
            if found[-1][:2] < best[:2] or len(found) == trials:
                break
        if not found[-1][:2] < best[:2]:
            break
        best = found[-1]
    return found


def _neighbours(counts: Ints, open_pairs: Bools, excess: Floats, gradients: Floats) -> Iterator[Ints]:
    """Tables one or two moves away, the most promising first. `gradients` are the objective's, then the limits'."""
    states, sources = np.nonzero(counts)
    holder, targets = np.nonzero(open_pairs[states] & (np.arange(counts.shape[1]) != sources[:, None]))
    states, sources = states[holder], sources[holder]
    effects = (gradients[:, states, targets] - gradients[:, states, sources]).T
    # Keep the moves that do the most for the objective or for a limit. The last row is no move at all.
    useful = np.unique(np.argsort(effects, axis=0)[: SHORTLIST // effects.shape[1]])
    effects = np.vstack([effects[useful], np.zeros(effects.shape[1])])
    first, second = np.triu_indices(len(effects), 1)
    both = effects[first] + effects[second]
    violation = np.maximum(excess + both[:, 1:], 0).sum(axis=1)
    for pair in np.lexsort((both[:, 0], violation))[:SHORTLIST]:
        changed = counts.copy()
        for move in (useful[k] for k in (first[pair], second[pair]) if k < len(useful)):
            changed[states[move], sources[move]] -= 1
            changed[states[move], targets[move]] += 1
        if changed.min() >= 0:
            yield changed
