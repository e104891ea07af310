"""Give a policy the anchor's action, with probability exactly 1, wherever deviating buys nothing."""

from collections.abc import Callable

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.optimize.space import Point, policy_of

TRACE = 1e-3  # smaller probabilities are dropped first, if that costs nothing


def pruned(
    point: Point, anchor: Floats, worth: Floats, merit: Callable[[Point], float], slack: float, trials: int
) -> Point:
    """Move probability back to the anchor's actions, as long as the merit rises by at most `slack` in all.

    Pairs go in the order of their `worth`, a first-order estimate that can miss an important one. So they are tried in
    groups, and a group that costs too much is split.
    """
    most = merit(point) + slack

    def tried(policy: Floats) -> Point | None:
        trial = Point(point.space, policy, point.law)
        return trial if np.isfinite(trial.law).all() and merit(trial) <= most else None

    for trace in (TRACE, TRACE**2):
        kept = np.where(point.policy < trace, 0, point.policy)
        if (trial := tried(policy_of(kept, kept))) is not None:
            point = trial
            break
    deviating = np.flatnonzero((point.policy > 0) & (anchor == 0))
    groups = [deviating[np.argsort(worth.ravel()[deviating], kind="stable")]]
    for _ in range(trials):
        if not groups or not len(groups[0]):
            break
        group = groups.pop(0)
        if (trial := tried(_reverted(point.policy, anchor, group))) is not None:
            point = trial
        elif len(group) > 1 and worth.flat[group[0]] < slack:
            groups = sorted([*np.array_split(group, 2), *groups], key=lambda each: worth.flat[each[0]] / len(each))
    return point


def _reverted(policy: Floats, anchor: Floats, pairs: Ints) -> Floats:
    kept = policy.copy()
    kept.flat[pairs] = 0
    returned = (policy - kept).sum(axis=1, keepdims=True)
    whole = ~((kept > 0) & (anchor == 0)).any(axis=1, keepdims=True) & (anchor.max(axis=1, keepdims=True) == 1)
    return np.where(whole, anchor, kept + returned * anchor)
