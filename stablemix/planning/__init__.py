"""Planners. They take an `MDP` and know nothing of Gymnasium."""

from stablemix.planning.plan import Plan, optimal_plan

__all__ = ["Plan", "optimal_plan"]
