"""The agent that learns its model by stepping an environment."""

from typing import Any, NoReturn, Self

import gymnasium as gym
import numpy as np

from stablemix.agents.base import Agent, Spaces
from stablemix.agents.exploration import Explorer, space_sizes
from stablemix.agents.planners import FastMixingAgent
from stablemix.envs.wrappers import space_labels
from stablemix.errors import ModelError, PlanningError
from stablemix.estimation import Estimate
from stablemix.files import FilePath
from stablemix.parameters import checked_seed, choice, number, whole
from stablemix.planning import CRITERIA, DEFAULT_GAIN_LOSS, Plan

MOST_TIMESTEPS = 10**9


class NoPlanYet(PlanningError, AttributeError):
    """Also an `AttributeError`, so that `hasattr(agent, "policy")` answers."""


class LearningAgent(Agent):
    """Explores to cover every state-action pair, then mixes as fast as its budget allows on what it saw.

    It ignores the reward while it explores, so give it a simulator, or a system that may run badly for a while.
    After `learn` it has `policy`, `plan`, `estimate` and `predict`.

    Args:
        env: An environment with Discrete spaces. Only `reset`, `step` and any `info["action_mask"]` are used.
        max_gain_loss: The budget, as a share of the estimate's optimal gain.
        criterion: "mixing_time", which survives errors in the model best, "slem" or "bound".
        min_count: The tries that a pair needs before the plan may use it.
        time_limit: Seconds for the planning at the end of each `learn`.
        seed: Seeds the environment, the exploration and `predict`.
    """

    def __init__(
        self,
        env: gym.Env,
        *,
        max_gain_loss: float = DEFAULT_GAIN_LOSS,
        criterion: str = "mixing_time",
        min_count: int = 1,
        time_limit: float | None = None,
        seed: int | None = None,
    ) -> None:
        self.env: gym.Env | None = env
        self._explorer, self._seed = Explorer.of(env), checked_seed(seed)
        self.max_gain_loss = number("max_gain_loss", max_gain_loss, 0)
        self.criterion, self.min_count = choice("criterion", criterion, CRITERIA), whole("min_count", min_count, 1)
        self.time_limit = None if time_limit is None else number("time_limit", time_limit, 0)

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("plan", "policy", "estimate", "_spaces"):
            raise NoPlanYet("This agent has no plan yet. Call learn(total_timesteps) first.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def num_timesteps(self) -> int:
        """The steps taken in all calls of `learn`."""
        return self._explorer.tally.total

    def learn(self, total_timesteps: int) -> Self:
        """Reset the environment, take this many more steps, and plan on all steps so far."""
        steps, explorer = whole("total_timesteps", total_timesteps, 1, MOST_TIMESTEPS), self._explorer
        if self.env is None:
            raise ModelError("This agent has no environment to learn in. Use LearningAgent.load(path, env).")
        stream = np.random.SeedSequence(self._seed, spawn_key=(2, self.num_timesteps))
        explorer.explore(self.env, steps, np.random.default_rng(stream))
        estimate = Estimate(explorer.tally, *space_labels(self.env), self.min_count, explorer.possible)
        plan = FastMixingAgent(
            estimate,
            criterion=self.criterion,
            max_gain_loss=self.max_gain_loss,
            time_limit=self.time_limit,
            seed=self._seed,
        ).plan
        self.estimate = estimate
        self._adopt(plan, Spaces.of(self.env, estimate.n_states), self._seed)
        return self

    def _metadata(self) -> dict[str, Any]:
        return super()._metadata() | {"learner": {"time_limit": self.time_limit}}

    @classmethod
    def load(cls, path: FilePath, env: gym.Env | None = None, seed: int | None = None) -> Self:  # type: ignore[override]
        """A saved agent with its counts. Given an environment, it can go on learning."""
        agent = super().load(path, seed)
        if env is not None and (
            space_sizes(env) != agent.policy.shape or Spaces.of(env, len(agent.policy)) != agent._spaces
        ):
            raise ModelError(
                f"{path}: the agent learnt on {agent.estimate!r}, which does not fit an environment with the spaces "
                f"{env.observation_space} and {env.action_space}."
            )
        agent.env = env
        return agent

    def _restore(self, plan: Plan, metadata: dict[str, Any], seed: int | None) -> None:
        super()._restore(plan, metadata, seed)
        if "learner" not in metadata or not isinstance(self.plan.mdp, Estimate):
            raise ModelError("This agent was not a LearningAgent. Read it with Agent.load.")
        self.estimate, self._seed, self.time_limit = self.plan.mdp, seed, metadata["learner"]["time_limit"]
        self._explorer = Explorer(self.estimate.tally, self.estimate.possible.copy())
        self.max_gain_loss, self.criterion = float(plan.request.max_gain_loss or 0), plan.request.criterion
        self.min_count = self.estimate.min_count

    def __repr__(self) -> str:
        return f"<{type(self).__name__} after {self.num_timesteps:,} steps>"
