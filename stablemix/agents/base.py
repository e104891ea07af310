"""What every agent does with its plan: act, save and load."""

import warnings
from dataclasses import asdict
from typing import Any, Self

import gymnasium as gym
import numpy as np

from stablemix.agents.cloning import clone_into_ppo
from stablemix.arrays import Floats
from stablemix.envs.grid import GridModel
from stablemix.envs.model import Translation, model_to_plan
from stablemix.envs.spaces import FiniteSpace, Spaces, name_of_env, space_of
from stablemix.errors import ModelError
from stablemix.files import FilePath
from stablemix.files.archive import check_version, restoring
from stablemix.files.disk import naming
from stablemix.mdp import MDP
from stablemix.parameters import checked_seed
from stablemix.planning import Plan
from stablemix.planning.plan import load_plan
from stablemix.planning.saving import save_plan
from stablemix.rollouts.sb3 import SB3Model

AGENT_VERSION = 2  # of the metadata that an agent keeps beside its plan


class Agent:
    """Acts on a plan, with Stable-Baselines3's interface.

    Args:
        plan: What to follow.
        env: The environment to act in. It is needed only if the plan's model was not read from it, and its
            observations or actions do not count from 0.
        seed: Seeds `predict`.

    Attributes:
        plan: The `Plan` that it follows.

    Raises:
        ModelError: If the plan does not fit `env`, or its model's reward per step cannot see the end of an episode.
            Plan on `model_to_plan(model, end_reward)` then.
    """

    def __init__(self, plan: Plan, env: object = None, seed: int | None = None) -> None:
        model_to_plan(plan.mdp)
        self._adopt(plan, _spaces_of(plan.mdp, env), seed)

    def _adopt(self, plan: Plan, spaces: Translation, seed: int | None) -> None:
        self.plan, self._spaces, self._warned = plan, spaces, False
        cumulative = plan.policy.cumsum(axis=1)
        self._thresholds = cumulative[:, :-1] / cumulative[:, -1:]
        self.set_random_seed(seed)

    @property
    def policy(self) -> Floats:
        """The (S, A) table of action probabilities."""
        return self.plan.policy

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the draws of `predict`.

        Args:
            seed: A whole number of 0 or more. With None, the draws differ from run to run.

        Raises:
            ModelError: The seed is not valid.
        """
        # A stream of its own: an environment with the same seed would otherwise draw the very same numbers.
        self._rng = np.random.default_rng(np.random.SeedSequence(checked_seed(seed), spawn_key=(1,)))

    def predict(
        self, observation: object, state: object = None, episode_start: object = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """Choose an action, as a Stable-Baselines3 model does.

        Args:
            observation: One observation, or a batch as a vector environment gives it.
            state: Returned as it is.
            episode_start: Ignored.
            deterministic: Take the likeliest action instead of sampling. That is another policy, so it warns.

        Returns:
            The action or a batch of actions, and `state`.

        Raises:
            ModelError: If an observation is not in the space.
        """
        rows = self._spaces.rows_of(observation)
        if deterministic:
            self._warn_once()
            chosen = self.policy[rows].argmax(axis=-1)
        else:
            chosen = (self._thresholds[rows] <= self._rng.random((*rows.shape, 1))).sum(axis=-1)
        return self._spaces.actions_of(chosen), state

    def _warn_once(self) -> None:
        if not self._warned and self.policy.max(axis=1).min() < 1 - 1e-6:
            warnings.warn(
                "deterministic=True takes the likeliest action. That is a different policy: it loses the planned "
                "gain and the fast mixing. Pass deterministic=False to evaluate_policy or predict.",
                stacklevel=3,
            )
        self._warned = True

    def to_sb3(self, env: object, **options: object) -> SB3Model:
        """A Stable-Baselines3 PPO model that acts as this agent does.

        Its weights are computed, not trained, so its probabilities are the policy's to within float32. It can be
        saved, evaluated and trained on. Its value function is untrained.

        Args:
            env: The environment to give the model. A `Tuple` of observations needs `FlattenObservation`.
            **options: For PPO's constructor, such as `seed` or `learning_rate`.

        Returns:
            The model.

        Raises:
            ImportError: Without Stable-Baselines3.
            ModelError: If the spaces do not fit the policy, or PPO cannot hold it, as with a `Box` of actions.
        """
        return clone_into_ppo(self.policy, self.plan.mdp, env, options)

    def save(self, path: FilePath) -> None:
        """Write the agent, with its plan and model, to a versioned file.

        Args:
            path: The file, which is replaced in one step.

        Raises:
            OSError: If it cannot be written.
        """
        save_plan(self.plan, path, "agent", self._metadata())

    def _metadata(self) -> dict[str, Any]:
        spaces = asdict(self._spaces) if isinstance(self._spaces, Spaces) else None  # a grid is the model's to keep
        return {"version": AGENT_VERSION, "spaces": spaces}

    @classmethod
    def load(cls, path: FilePath, seed: int | None = None) -> Self:
        """A saved agent, ready to act. Nothing is planned again.

        Args:
            path: A file that `save` wrote.
            seed: Seeds `predict`.

        Returns:
            The agent.

        Raises:
            ModelError: If the file is missing, damaged or from a later release.
        """
        plan, metadata = load_plan(path, "agent")
        agent = cls.__new__(cls)
        with naming(path):
            with restoring("The saved agent"):
                version = metadata["version"]
            check_version(version, AGENT_VERSION)
            with restoring("The saved agent"):
                agent._restore(plan, metadata, seed)
        return agent

    def _restore(self, plan: Plan, metadata: dict[str, Any], seed: int | None) -> None:
        stored, (n_states, n_actions) = metadata["spaces"], plan.policy.shape
        if isinstance(plan.mdp, GridModel) and (stored is None or metadata["version"] == 1):
            self._adopt(plan, plan.mdp.spaces, seed)
            return
        if metadata["version"] == 1:
            observations = FiniteSpace(n_states, stored["first_observation"])
            spaces = Spaces(observations, FiniteSpace(n_actions, stored["first_action"]))
        else:
            spaces = Spaces.from_json(stored)
        if spaces.shape != plan.policy.shape:
            raise ValueError("its spaces do not fit its policy")
        self._adopt(plan, spaces, seed)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with gain {self.plan.gain:.7g} on {self.plan.mdp!r}>"


def _spaces_of(mdp: MDP, env: object) -> Translation:
    """Those of the environment if one is given, else those that the model remembers, and else plain positions."""
    on_its_grid = isinstance(mdp, GridModel) and isinstance(space_of(env, "observation"), gym.spaces.Box)
    if env is not None and not isinstance(env, MDP) and not on_its_grid:
        spaces = Spaces.of(env)
        if spaces.shape != mdp.mask.shape:
            raise ModelError(f"The plan is for {mdp!r}, but {name_of_env(env)} has spaces of sizes {spaces.shape}.")
        return spaces
    if isinstance(env, GridModel) and not isinstance(mdp, GridModel):
        raise ModelError("The plan was not made on a grid. Plan on the GridModel itself, or on its replace(...).")
    return getattr(mdp, "spaces", None) or getattr(env, "spaces", None) or Spaces.numbered(*mdp.mask.shape)
