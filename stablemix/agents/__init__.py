"""Agents: a plan that acts, with Stable-Baselines3's interface."""

from stablemix.agents.base import Agent
from stablemix.agents.learning import LearningAgent
from stablemix.agents.planners import FastMixingAgent, StableLPAgent
from stablemix.agents.qualified import EstimatedPlan, optimal_plan

__all__ = ["Agent", "EstimatedPlan", "FastMixingAgent", "LearningAgent", "StableLPAgent", "optimal_plan"]
