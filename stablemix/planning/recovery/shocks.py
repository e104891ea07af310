"""A shock in the user's words, as the fleet's law after it."""

from collections.abc import Hashable

import numpy as np

from stablemix.arrays import Floats
from stablemix.evaluation import Law, Model, analysed_law
from stablemix.mdp import as_mdp
from stablemix.parameters import whole
from stablemix.planning.recovery.problem import usual_policy

LONGEST_SHOCK = 1_000_000  # steps, which are taken one by one


def after_forcing(model: Model, action: Hashable, steps: int, *, start: Law = None, policy: object = None) -> Floats:
    """The fleet's law after every unit is made to take one action for some steps, such as "off" in a blackout.

    Args:
        model: An `MDP` or a Gymnasium environment.
        action: The action's label. In a state where it is not available, a unit follows `policy`.
        steps: How long the shock lasts.
        start: The fleet before the shock, as a state's label or a law. By default, the steady state of `policy`.
        policy: The fleet's usual policy: a plan, an agent or a table. By default it is the gain-optimal one.

    Returns:
        The share of the fleet in each state, to pass as any `start`.

    Raises:
        ModelError: The model has no such action, or another argument is not valid.

    Example:
        >>> from stablemix import MDP
        >>> P = [[[0.5, 0.5], [1, 0]], [[0, 1], [1, 0]]]
        >>> fridge = MDP(P, [[0, -1], [-9, -1]], states=["cold", "warm"], actions=["off", "on"])
        >>> after_forcing(fridge, "off", 2, start="cold")
        array([0.25, 0.75])
    """
    mdp = as_mdp(model)
    column, steps = mdp.action_index(action), whole("steps", steps, 0, LONGEST_SHOCK)
    usual = usual_policy(mdp, policy)
    law = usual.stationary.copy() if start is None else mdp.law(start)
    analysed_law(mdp, law)  # refuses a state that the task never reaches
    forced = np.where(mdp.mask[:, [column]], np.eye(mdp.n_actions)[column], usual.policy)
    forward = mdp.chain(forced).T.tocsr()
    for _ in range(steps):
        law = forward @ law
    return law
