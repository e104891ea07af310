"""Policies for average-reward MDPs that give up a little reward to reach their steady state much sooner."""

from stablemix.errors import ModelError, PlanningError
from stablemix.mdp import MDP

__all__ = ["MDP", "ModelError", "PlanningError"]
