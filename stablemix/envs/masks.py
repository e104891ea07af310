"""What an unavailable action does in our environments: it acts as the state's first available action."""

from typing import Any

import numpy as np

from stablemix.arrays import Floats, Ints, as_floats
from stablemix.errors import ModelError
from stablemix.mdp import MDP


def effective_pairs(mdp: MDP) -> Ints:
    """(S, A): the row of `mdp.P` that is sampled when action a is asked for in state s."""
    taken = np.where(mdp.mask, np.arange(mdp.n_actions), mdp.mask.argmax(axis=1)[:, None])
    return taken + mdp.n_actions * np.arange(mdp.n_states)[:, None]


def effective_policy(mdp: MDP, policy: Any) -> Floats:
    """The policy that is in fact followed when `policy`, which may ignore the mask, acts in `TabularEnv(mdp)`."""
    table = as_floats(policy, "The policy")
    if table.shape != mdp.mask.shape:
        raise ModelError(f"The policy must have shape (S, A) = {mdp.mask.shape}, but has {table.shape}.")
    moved = np.bincount(effective_pairs(mdp).ravel(), table.ravel(), table.size)
    return mdp.as_policy(moved.reshape(table.shape))
