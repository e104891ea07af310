"""Planners. They take an `MDP` and know nothing of Gymnasium."""

from stablemix.criteria import CRITERIA, DEFAULT_CRITERION
from stablemix.planning.explanation import Explanation
from stablemix.planning.frontiers import Frontier, epsilon_greedy_plan, frontier, softmax_plan
from stablemix.planning.hourly import HourlyLimit
from stablemix.planning.limit import Limit
from stablemix.planning.options import DEFAULT_DELTA, DEFAULT_GAIN_LOSS
from stablemix.planning.plan import Plan, optimal_plan
from stablemix.planning.recovery import Schedule, after_forcing, recover

__all__ = [
    "CRITERIA",
    "DEFAULT_CRITERION",
    "DEFAULT_DELTA",
    "DEFAULT_GAIN_LOSS",
    "Explanation",
    "Frontier",
    "HourlyLimit",
    "Limit",
    "Plan",
    "Schedule",
    "after_forcing",
    "epsilon_greedy_plan",
    "frontier",
    "optimal_plan",
    "recover",
    "softmax_plan",
]
