"""Policies for average-reward MDPs that give up a little reward to reach their steady state much sooner."""

from stablemix.agents import Agent, FastMixingAgent, StableLPAgent
from stablemix.chains import mixing_time, slem, stationary, tv_curve
from stablemix.envs import Continuing, TabularEnv, TabularVectorEnv, effective_policy
from stablemix.errors import ModelError, PlanningError
from stablemix.evaluation import Evaluation, evaluate
from stablemix.files import read_mdp, write_mdp
from stablemix.mdp import MDP
from stablemix.planning import (
    Explanation,
    Frontier,
    Limit,
    Plan,
    epsilon_greedy_plan,
    frontier,
    optimal_plan,
    softmax_plan,
)
from stablemix.rollouts import Measurement, RecordHistograms, RecordVectorHistograms, measure_mixing, policy_table

__all__ = [
    "MDP",
    "Agent",
    "Continuing",
    "Evaluation",
    "Explanation",
    "FastMixingAgent",
    "Frontier",
    "Limit",
    "Measurement",
    "ModelError",
    "Plan",
    "PlanningError",
    "RecordHistograms",
    "RecordVectorHistograms",
    "StableLPAgent",
    "TabularEnv",
    "TabularVectorEnv",
    "effective_policy",
    "epsilon_greedy_plan",
    "evaluate",
    "frontier",
    "measure_mixing",
    "mixing_time",
    "optimal_plan",
    "policy_table",
    "read_mdp",
    "slem",
    "softmax_plan",
    "stationary",
    "tv_curve",
    "write_mdp",
]
