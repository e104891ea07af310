"""Planners. They take an `MDP` and know nothing of Gymnasium."""

from stablemix.planning.curve import Frontier, epsilon_greedy_plan, frontier, softmax_plan
from stablemix.planning.explanation import Explanation
from stablemix.planning.fast_mixing import DEFAULT_GAIN_LOSS
from stablemix.planning.limit import Limit
from stablemix.planning.plan import Plan, optimal_plan
from stablemix.planning.recovery import Schedule, after_forcing, recover
from stablemix.planning.request import CRITERIA, DEFAULT_DELTA

__all__ = [
    "CRITERIA",
    "DEFAULT_DELTA",
    "DEFAULT_GAIN_LOSS",
    "Explanation",
    "Frontier",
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
