"""Standard test problems."""

import numpy as np

from stablemix.envs.families.assembly import from_outcomes, side_by_side
from stablemix.mdp import MDP, check_size
from stablemix.parameters import number, whole


def forest(ages: int = 10, fire: float = 0.1, wait_reward: float = 4.0, cut_reward: float = 2.0) -> MDP:
    """Let a forest grow or cut it, at the risk of fire.

    The state is the age. Under "wait" it burns to age 0 with probability `fire`, and otherwise grows one older, up to
    the last age, where waiting pays `wait_reward`. "cut" leads to age 0, and pays 0 at age 0, `cut_reward` at the
    last age and 1 in between.
    """
    ages, fire = whole("ages", ages, 2), number("fire", fire, 0, 1)
    check_size(ages, 2)
    age = np.arange(ages)
    following = side_by_side(0, np.minimum(age + 1, ages - 1))[:, None]
    r = side_by_side(0.0, age > 0)
    r[-1] = number("wait_reward", wait_reward), number("cut_reward", cut_reward)
    return from_outcomes(following, [[fire, 1 - fire], [1, 0]], r, actions=("wait", "cut"), initial={0: 1})


def river_swim(length: int = 6) -> MDP:
    """Swim against the current to a large reward, or drift back to a small one.

    "left" always moves one state back, and pays 0.005 in state 0. "right" moves (back, nowhere, forward) with
    probabilities (0, 0.4, 0.6) in state 0, (0.05, 0.6, 0.35) in midstream, and (0.4, 0.6, 0) in the last state,
    where it pays 1.
    """
    length = whole("length", length, 2)
    check_size(length, 2)
    following = (np.arange(length)[:, None, None] + np.array([-1, 0, 1])).clip(0, length - 1)
    probability = np.tile([[1, 0, 0], [0.05, 0.6, 0.35]], (length, 1, 1))
    probability[0, 1], probability[-1, 1] = (0, 0.4, 0.6), (0.4, 0.6, 0)
    r = np.zeros((length, 2))
    r[0, 0], r[-1, 1] = 0.005, 1
    return from_outcomes(following, probability, r, actions=("left", "right"), initial={0: 1})


def garnet(n_states: int = 40, n_actions: int = 4, branching: int = 3, seed: int = 0) -> MDP:
    """A random sparse model.

    Each pair leads to `branching` distinct states, chosen uniformly, with probabilities that are uniform on the
    simplex. Its reward is uniform on [0, 1]. `seed` fixes the model, not the rollouts.
    """
    n_states, n_actions = whole("n_states", n_states, 1), whole("n_actions", n_actions, 1)
    branching = whole("branching", branching, 1, n_states)
    check_size(n_states, n_actions, n_states * n_actions * branching)
    rng, shape = np.random.default_rng(whole("seed", seed, 0)), (n_states, n_actions)
    following = np.empty((*shape, branching), dtype=np.int32)
    for k, top in enumerate(range(n_states - branching, n_states)):  # Floyd's sampling without replacement
        drawn = rng.integers(top + 1, size=shape)
        following[..., k] = np.where((following[..., :k] == drawn[..., None]).any(axis=2), top, drawn)
    return from_outcomes(following, rng.dirichlet(np.ones(branching), shape), rng.random(shape))
