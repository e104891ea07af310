"""Give a policy a single recurrent class, by steering every other state towards one."""

import numpy as np
from scipy.sparse.csgraph import dijkstra

from stablemix.arrays import Bools, Floats, Ints, peak, row_of_entries, with_data
from stablemix.chains.structure import blocks, hops_from
from stablemix.mdp import MDP

RUINOUS = 1e4  # a loss of this many times the range of the states' best rewards usually stands for "unavailable"


def with_one_class(mdp: MDP, policy: Floats, mass: Floats) -> Floats:
    """Keep the recurrent class with the most mass, of those that every state can reach, and route the rest to it.

    Args:
        mdp: The model.
        policy: An (S, A) table.
        mass: A weight for each state, such as a long-run law.

    Returns:
        A policy with one recurrent class, or the given one if the model has none.
    """
    found = blocks(mdp.chain(policy))
    if found.n_classes == 1:
        return policy
    eligible = found.recurrent & blocks(mdp.graph).recurrent
    heaviest = peak(np.where(eligible, np.bincount(found.of_state, mass)[found.of_state], -1))
    single = routed(mdp, policy, heaviest)
    return policy if single is None else single


def routed(mdp: MDP, policy: Floats, target: Ints) -> Floats | None:
    """The policy, changed only in states from which it never reaches `target`. None if no action there can."""
    return steered(mdp, policy, np.isfinite(hops_from(mdp.chain(policy).T.tocsr(), target)))


def steered(mdp: MDP, policy: Floats, region: Bools) -> Floats | None:
    """The policy inside a region, and a short way into it outside. None if some state has no way in.

    Ruinous actions are taken only if there is no way without them.
    """
    if region.all():
        return policy
    sensible = sensible_actions(np.where(mdp.mask, mdp.r, -np.inf))
    actions = None if np.array_equal(sensible, mdp.mask) else _way_in(mdp, sensible, region)
    if actions is None:
        actions = _way_in(mdp, mdp.mask, region)
    return None if actions is None else np.where(region[:, None], policy, one_hot(actions, mdp.n_actions))


def sensible_actions(reward: Floats) -> Bools:
    """The pairs that are neither unavailable, with a reward of −inf, nor priced as if they were."""
    best = reward[np.arange(len(reward)), reward.argmax(axis=1)]
    loss = best[:, None] - reward
    return loss <= RUINOUS * np.ptp(best)


def _way_in(mdp: MDP, allowed: Bools, region: Bools) -> Ints | None:
    # A step costs 1/probability, the tries that it takes, so routes avoid unlikely moves.
    steps = mdp.graph if allowed is mdp.mask else mdp.chain(allowed.astype(float))
    distance, following, _ = dijkstra(
        with_data(steps, 1 / steps.data.clip(1e-100, 1)).T.tocsr(),
        indices=np.flatnonzero(region),
        min_only=True,
        return_predecessors=True,
    )
    if not np.isfinite(distance).all():
        return None
    pairs = row_of_entries(mdp.P)
    on_route = mdp.P.indices == following[pairs // mdp.n_actions]
    chance = np.bincount(pairs[on_route], mdp.P.data[on_route], allowed.size).reshape(allowed.shape)
    chance = np.where(allowed, chance, -1)
    return np.where(chance >= chance.max(axis=1, keepdims=True), mdp.r, -np.inf).argmax(axis=1)


def one_hot(actions: Ints, n_actions: int) -> Floats:
    """The (S, A) table of a deterministic policy."""
    table = np.zeros((len(actions), n_actions))
    table[np.arange(len(actions)), actions] = 1
    return table
