"""Give a policy the anchor's action, with probability exactly 1, wherever deviating buys nothing."""

from collections.abc import Callable

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.optimize.space import policy_of

TRACES = (1e-3, 1e-6)  # probabilities below the first of these that costs nothing are dropped
GROUPS = (0.3, 1, 3, 10, 30)  # where the groups to try end, by their worth in all, in units of the slack


def without_traces(policy: Floats, trace: float) -> Floats:
    kept = np.where(policy < trace, 0, policy)
    return policy_of(kept, kept)


def pruned(policy: Floats, anchor: Floats, worth: Floats, is_cheap: Callable[[Floats], bool], trials: int) -> Floats:
    """Move probability back to the anchor's actions, as long as the result `is_cheap`.

    `worth` is a first-order estimate of what each pair's probability buys, in units of what may be given back. It can
    miss an important pair, so pairs are tried in groups, from the least worth up, and a group that fails is split.
    """
    deviating = np.flatnonzero((policy > 0) & (anchor == 0) & (worth < 1))
    deviating = deviating[np.argsort(worth.ravel()[deviating], kind="stable")]
    groups = np.split(deviating, np.searchsorted(worth.ravel()[deviating].cumsum(), GROUPS))
    groups = [group for group in groups if len(group)]
    failed = set[bytes]()  # the second half of a group, after the first, is the whole group again
    while groups and trials:
        group = groups.pop(0)
        trial = _reverted(policy, anchor, group)
        if (support := np.packbits(trial > 0).tobytes()) not in failed:
            trials -= 1
            if is_cheap(trial):
                policy = trial
                continue
            failed.add(support)
        if len(group) > 1:
            groups = sorted([*np.array_split(group, 2), *groups], key=lambda each: worth.flat[each[-1]] / len(each))
    return next(filter(is_cheap, (without_traces(policy, trace) for trace in TRACES)), policy)


def _reverted(policy: Floats, anchor: Floats, pairs: Ints) -> Floats:
    kept = policy.copy()
    kept.flat[pairs] = 0
    tidied = kept + (policy - kept).sum(axis=1, keepdims=True) * anchor
    return policy_of(tidied, tidied)  # a row with one action left is exactly 1 there
