"""A shock in the user's words, as the fleet's law after it."""

from collections.abc import Hashable
from itertools import islice

import numpy as np

from stablemix.arrays import Floats
from stablemix.errors import ModelError
from stablemix.evaluation import Evaluation, Law, Model
from stablemix.mdp import as_mdp
from stablemix.parameters import number, whole
from stablemix.planning.recovery.problem import usual_policy

LONGEST_SHOCK = 1_000_000  # steps, which are taken one by one


def after_forcing(
    model: Model, action: Hashable, steps: float, *, start: Law = None, policy: object = None, hour: int | None = None
) -> Floats:
    """The fleet's law after every unit is made to take one action for some steps, such as "off" in a blackout.

    Args:
        model: An `MDP` or a Gymnasium environment.
        action: The action's label. In a state where it is not available, a unit follows `policy`.
        steps: How long the shock lasts, in the model's unit of time if it has one.
        start: The fleet before the shock, as a state's label or a law. By default, the steady state of `policy`.
        policy: The fleet's usual policy: a plan, an agent or a table. By default it is the gain-optimal one.
        hour: On a model with a `period`, in place of `start`: the shock hits the settled fleet at this `mdp.phase`.

    Returns:
        The share of the fleet in each state, to pass as any `start`.

    Raises:
        ModelError: The model has no such action, or another argument is not valid.

    Examples:
        >>> from stablemix import MDP
        >>> P = [[[0.5, 0.5], [1, 0]], [[0, 1], [1, 0]]]
        >>> fridge = MDP(P, [[0, -1], [-9, -1]], states=["cold", "warm"], actions=["off", "on"])
        >>> after_forcing(fridge, "off", 2, start="cold")
        array([0.25, 0.75])
    """
    mdp = as_mdp(model)
    column = mdp.action_index(action)
    if mdp.rate is None:
        count, every = whole("steps", steps, 0, LONGEST_SHOCK), 1.0
    else:
        every = number("steps", steps, 0, LONGEST_SHOCK * mdp.step_time)
        count = 1 if every else 0
    usual = usual_policy(mdp, policy)
    law = _before_the_shock(usual, start, hour)
    forced = np.where(mdp.mask[:, [column]], np.eye(mdp.n_actions)[column], usual.policy)
    return next(islice(Evaluation(mdp, forced).laws(count, law, every=every or 1), count, None))


def _before_the_shock(usual: Evaluation, start: Law, hour: int | None) -> Floats:
    mdp = usual.mdp
    if hour is None and start is not None:
        return mdp.law(start)
    if hour is None and usual.chain.period > 1:
        raise ModelError("The model has a clock, so say when the shock begins: pass hour=, or a start.")
    if hour is None:
        return usual.stationary.copy()
    if mdp.period is None or start is not None:
        raise ModelError("hour is for a model with a period, and takes the place of start.")
    now = mdp.analysed[mdp.phase == whole("hour", hour, 0, mdp.period - 1)]
    law = np.zeros(mdp.n_states)
    law[now] = usual.stationary[now]
    return law / law.sum()
