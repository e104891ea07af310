"""The agent that learns its model by stepping an environment."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NoReturn, Self

import gymnasium as gym
import numpy as np

from stablemix.agents.base import Agent
from stablemix.agents.exploration import Explorer
from stablemix.agents.planners import FastMixingAgent
from stablemix.arrays import Floats
from stablemix.criteria import CriterionFunction
from stablemix.envs.model import EnvModel, check_ends_matter
from stablemix.envs.spaces import Spaces
from stablemix.envs.wrappers import single_envs
from stablemix.errors import ModelError, PlanningError
from stablemix.estimation import Estimate, Tally
from stablemix.files import FilePath
from stablemix.mdp import MDP
from stablemix.parameters import checked_seed, number, whole
from stablemix.planning import DEFAULT_CRITERION, DEFAULT_GAIN_LOSS, Plan
from stablemix.planning.options import Request

MOST_TIMESTEPS = 10**9


class NoPlanYet(PlanningError, AttributeError):
    """Also an `AttributeError`, so that `hasattr(agent, "policy")` answers."""


class LearntModel(Estimate, origin="learnt"):
    """An `Estimate` that remembers its environment's spaces, and the reward that was added for each ending."""

    spaces: Spaces
    end_reward: float | None

    def __init__(self, estimate: Estimate, spaces: Spaces, end_reward: float | None) -> None:
        vars(self).update(vars(estimate), spaces=spaces, end_reward=end_reward)

    def provenance(self) -> dict[str, Any]:
        return super().provenance() | {"origin": "learnt", "spaces": asdict(self.spaces), "end_reward": self.end_reward}

    @classmethod
    def from_provenance(cls, mdp: MDP, provenance: Mapping[str, Any]) -> "LearntModel":
        spaces = Spaces.from_json(provenance["spaces"])
        return cls(Estimate.from_provenance(mdp, provenance), spaces, provenance["end_reward"])

    def replace(self, **changes: Any) -> MDP:
        """A changed copy, which keeps the spaces but not the counts."""
        return EnvModel(self, self.spaces).replace(**changes)

    def law(self, given: object, name: str = "start") -> Floats:
        return super().law(self.spaces.as_label(given), name)


class LearningAgent(Agent):
    """Explores to cover every state-action pair, then mixes as fast as its budget allows on what it saw.

    It ignores the reward while it explores, so give it a simulator, or a system that may run badly for a while.
    After `learn` it has `policy`, `plan`, `estimate` and `predict`.

    Args:
        env: An environment with finite spaces, or a vector environment whose first copy is then used. Only `reset`,
            `step` and any `info["action_mask"]` are used.
        max_gain_loss: The budget, as a share of the estimate's optimal gain.
        criterion: What to improve, as for `FastMixingAgent`.
        max_recovery_cost: The most that a unit may lose after a shock, on the estimate, as for `FastMixingAgent`.
        end_reward: Added to the reward of each step that ends an episode.
        min_count: The tries that a pair needs before the plan may use it.
        period: As for `MDP`: the steps in a cycle, if the observation holds a clock.
        effort: Multiplies the work of the planning.
        time_limit: Seconds for the planning at the end of each `learn`.
        seed: Seeds the environment, the exploration and `predict`.

    Raises:
        ModelError: If a space is not finite, or an option is not valid.

    Examples:
        >>> agent = LearningAgent(gym.make("stablemix/Forest-v0", ages=3), seed=0).learn(2000)
        >>> agent.num_timesteps, agent.policy.shape
        (2000, (3, 2))
    """

    def __init__(
        self,
        env: object,
        *,
        max_gain_loss: float = DEFAULT_GAIN_LOSS,
        criterion: str | CriterionFunction = DEFAULT_CRITERION,
        max_recovery_cost: float | None = None,
        end_reward: float | None = None,
        min_count: int = 1,
        period: int | None = None,
        effort: float = 1.0,
        time_limit: float | None = None,
        seed: int | None = None,
    ) -> None:
        self.env: gym.Env | None = single_envs(env)[0]
        shape = Spaces.of(self.env).shape
        self._explorer, self._seed = Explorer(Tally.of(shape), np.ones(shape, dtype=bool)), checked_seed(seed)
        self.end_reward = None if end_reward is None else number("end_reward", end_reward)
        self.min_count = whole("min_count", min_count, 1)
        self.period = None if period is None else whole("period", period, 1, shape[0])
        request = Request().given(
            MDP([[1.0]]),  # none of these options depends on the model, which is not known yet
            max_gain_loss=max_gain_loss,
            criterion=criterion,
            max_recovery_cost=max_recovery_cost,
            effort=effort,
            time_limit=time_limit,
        )
        self._take_options(request)

    def _take_options(self, request: Request) -> None:
        self.max_gain_loss, self.criterion = request.max_gain_loss, request.criterion
        self.max_recovery_cost, self.effort = request.max_recovery_cost, request.effort
        self.time_limit = request.time_limit

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("plan", "policy", "estimate", "_spaces"):
            raise NoPlanYet("This agent has no plan yet. Call learn(total_timesteps) first.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def num_timesteps(self) -> int:
        """The steps taken in all calls of `learn`."""
        return self._explorer.tally.total

    def learn(self, total_timesteps: int) -> Self:
        """Reset the environment, take this many more steps, and plan on all steps so far.

        Args:
            total_timesteps: How many steps to take in this call.

        Returns:
            This agent.

        Raises:
            ModelError: If the environment misbehaves, or its reward per step cannot see the end of an episode and no
                `end_reward` was given. The steps that were taken are kept.
        """
        steps, explorer = whole("total_timesteps", total_timesteps, 1, MOST_TIMESTEPS), self._explorer
        if self.env is None:
            raise ModelError("This agent has no environment to learn in. Use LearningAgent.load(path, env).")
        stream = np.random.SeedSequence(self._seed, spawn_key=(2, self.num_timesteps))
        explorer.explore(self.env, steps, self.end_reward or 0.0, np.random.default_rng(stream))
        spaces = Spaces.of(self.env)
        labels = spaces.observations.labels, spaces.actions.labels
        estimate = LearntModel(
            Estimate(explorer.tally, *labels, self.min_count, explorer.possible, self.period), spaces, self.end_reward
        )
        if self.end_reward is None and explorer.best_reward[True] == explorer.best_reward[False]:
            check_ends_matter(
                estimate, explorer.best_reward[True], " If a prize has not been found yet, learn for longer."
            )
        plan = FastMixingAgent(
            estimate,
            criterion=self.criterion,
            max_gain_loss=self.max_gain_loss,
            max_recovery_cost=self.max_recovery_cost,
            effort=self.effort,
            time_limit=self.time_limit,
            seed=self._seed,
        ).plan
        self.estimate: Estimate = estimate
        self._adopt(plan, spaces, self._seed)
        return self

    def _metadata(self) -> dict[str, Any]:
        return super()._metadata() | {"learner": {"time_limit": self.time_limit}}

    @classmethod
    def load(cls, path: FilePath, env: object = None, seed: int | None = None) -> Self:  # type: ignore[override]
        """A saved agent with its counts and its options.

        Args:
            path: A file that `save` wrote.
            env: The environment to go on learning in. Without one, the agent can only act.
            seed: Seeds `predict` and further learning.

        Returns:
            The agent.

        Raises:
            ModelError: If the file holds no `LearningAgent`, or the agent does not fit `env`.
        """
        agent = super().load(path, seed)
        agent.env = None if env is None else single_envs(env)[0]
        if agent.env is not None and Spaces.of(agent.env) != agent._spaces:
            raise ModelError(
                f"{path}: the agent learnt on {agent.estimate!r}, which does not fit an environment with the spaces "
                f"{agent.env.observation_space} and {agent.env.action_space}."
            )
        return agent

    def _restore(self, plan: Plan, metadata: dict[str, Any], seed: int | None) -> None:
        super()._restore(plan, metadata, seed)
        if "learner" not in metadata or not isinstance(self.plan.mdp, Estimate):
            raise ModelError("This agent was not a LearningAgent. Read it with Agent.load.")
        self._take_options(plan.request)
        self.estimate, self._seed, self.time_limit = self.plan.mdp, seed, metadata["learner"]["time_limit"]
        self._explorer = Explorer(self.estimate.tally, self.estimate.possible.copy())
        self.min_count, self.end_reward = self.estimate.min_count, getattr(self.estimate, "end_reward", None)
        self.period = self.estimate.period

    def __repr__(self) -> str:
        return f"<{type(self).__name__} after {self.num_timesteps:,} steps>"
