"""Policies for average-reward MDPs that give up a little reward to reach their steady state much sooner."""

from stablemix.chains import mixing_time, slem, stationary, tv_curve
from stablemix.envs import Continuing, TabularEnv, TabularVectorEnv, effective_policy
from stablemix.errors import ModelError, PlanningError
from stablemix.evaluation import Evaluation, evaluate
from stablemix.files import read_mdp, write_mdp
from stablemix.mdp import MDP
from stablemix.planning import Plan, optimal_plan
from stablemix.rollouts import Measurement, RecordHistograms, RecordVectorHistograms, measure_mixing, policy_table

__all__ = [
    "MDP",
    "Continuing",
    "Evaluation",
    "Measurement",
    "ModelError",
    "Plan",
    "PlanningError",
    "RecordHistograms",
    "RecordVectorHistograms",
    "TabularEnv",
    "TabularVectorEnv",
    "effective_policy",
    "evaluate",
    "measure_mixing",
    "mixing_time",
    "optimal_plan",
    "policy_table",
    "read_mdp",
    "slem",
    "stationary",
    "tv_curve",
    "write_mdp",
]
