"""Policies for average-reward MDPs that give up a little reward to reach their steady state much sooner."""

from stablemix.agents import Agent, FastMixingAgent, LearningAgent, StableLPAgent
from stablemix.baselines import Comparison, Method, compare
from stablemix.chains import mixing_time, slem, stationary, tv_curve
from stablemix.envs import Continuing, GridModel, TabularEnv, TabularVectorEnv, discretize, effective_policy
from stablemix.errors import ModelError, PlanningError
from stablemix.estimation import Estimate, estimate_mdp
from stablemix.evaluation import Evaluation, evaluate
from stablemix.files import read_mdp, write_mdp
from stablemix.mdp import MDP
from stablemix.planning import (
    Explanation,
    Frontier,
    HourlyLimit,
    Limit,
    Plan,
    Schedule,
    after_forcing,
    epsilon_greedy_plan,
    frontier,
    optimal_plan,
    recover,
    softmax_plan,
)
from stablemix.rollouts import Measurement, RecordHistograms, RecordVectorHistograms, measure_mixing, policy_table

__all__ = [
    "MDP",
    "Agent",
    "Comparison",
    "Continuing",
    "Estimate",
    "Evaluation",
    "Explanation",
    "FastMixingAgent",
    "Frontier",
    "GridModel",
    "HourlyLimit",
    "LearningAgent",
    "Limit",
    "Measurement",
    "Method",
    "ModelError",
    "Plan",
    "PlanningError",
    "RecordHistograms",
    "RecordVectorHistograms",
    "Schedule",
    "StableLPAgent",
    "TabularEnv",
    "TabularVectorEnv",
    "after_forcing",
    "compare",
    "discretize",
    "effective_policy",
    "epsilon_greedy_plan",
    "estimate_mdp",
    "evaluate",
    "frontier",
    "measure_mixing",
    "mixing_time",
    "optimal_plan",
    "policy_table",
    "read_mdp",
    "recover",
    "slem",
    "softmax_plan",
    "stationary",
    "tv_curve",
    "write_mdp",
]
