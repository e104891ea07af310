"""Agents: a plan that acts, with Stable-Baselines3's interface."""

from stablemix.agents.base import Agent
from stablemix.agents.learning import LearningAgent
from stablemix.agents.planners import FastMixingAgent, StableLPAgent

__all__ = ["Agent", "FastMixingAgent", "LearningAgent", "StableLPAgent"]
