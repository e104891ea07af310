"""A limit that holds at each hour of a model's clock."""

from dataclasses import dataclass

import numpy as np

from stablemix.errors import ModelError
from stablemix.mdp import MDP
from stablemix.planning.limit import Limit


@dataclass(frozen=True, eq=False)
class HourlyLimit(Limit):
    """A `Limit` on the settled fleet's mean at each hour of the cycle, and not only on the average over the cycle.

    It takes the arguments of `Limit`, and a model with a `period`. So `HourlyLimit(actions=["on"], at_most=0.6)` keeps
    the daily peak of the load under 60%. To `recover` the two are the same, since its limits hold at every step.
    """


def by_hour(mdp: MDP, limit: Limit) -> list[Limit]:
    """A checked limit as limits on long-run averages. An hour has 1 / period of the time, which scales its mean."""
    if not isinstance(limit, HourlyLimit):
        return [limit]
    if mdp.period is None:
        raise ModelError(
            f"{limit.name} is to hold at each hour, but the model has no period. Give it one, or use Limit."
        )
    hourly = []
    for hour in range(mdp.period):
        table, states = np.zeros(mdp.mask.shape), mdp.analysed[mdp.phase == hour]
        table[states] = mdp.period * limit.table[states]
        bounded = Limit(table, at_most=limit.at_most, at_least=limit.at_least)
        hourly.append(bounded.on(mdp, f"{limit.name} at hour {hour}"))
    return hourly
