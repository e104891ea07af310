"""What every agent does with its plan: act, save and load."""

import warnings
from typing import Any, Self

import numpy as np

from stablemix.agents.spaces import GridSpaces, Spaces, spaces_of
from stablemix.arrays import Floats
from stablemix.errors import ModelError
from stablemix.files import FilePath
from stablemix.files.archive import check_version
from stablemix.files.disk import naming
from stablemix.parameters import checked_seed
from stablemix.planning import Plan
from stablemix.planning.storage import load_plan, save_plan

AGENT_VERSION = 1  # of the facts that an agent keeps beside its plan


class Agent:
    """Acts on a plan. `env` is needed only if its observations or actions do not count from 0."""

    def __init__(self, plan: Plan, env: Any = None, seed: int | None = None) -> None:
        self._adopt(plan, spaces_of(plan.mdp, env), seed)

    def _adopt(self, plan: Plan, spaces: Spaces | GridSpaces, seed: int | None) -> None:
        self.plan, self._spaces, self._warned = plan, spaces, False
        cumulative = plan.policy.cumsum(axis=1)
        self._thresholds = cumulative[:, :-1] / cumulative[:, -1:]
        self.set_random_seed(seed)

    @property
    def policy(self) -> Floats:
        """The (S, A) table of action probabilities."""
        return self.plan.policy

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the draws of `predict`."""
        # A stream of its own: an environment with the same seed would otherwise draw the very same numbers.
        self._rng = np.random.default_rng(np.random.SeedSequence(checked_seed(seed), spawn_key=(1,)))

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """(action, state) for one observation or a batch, as in Stable-Baselines3. Actions are sampled."""
        rows = self._spaces.states(observation, len(self._thresholds))
        if deterministic:
            self._warn_once()
            chosen = self.policy[rows].argmax(axis=-1)
        else:
            chosen = (self._thresholds[rows] <= self._rng.random((*rows.shape, 1))).sum(axis=-1)
        return self._spaces.actions(chosen), state

    def _warn_once(self) -> None:
        if not self._warned and self.policy.max(axis=1).min() < 1 - 1e-6:
            warnings.warn(
                "deterministic=True takes the likeliest action. That is a different policy: it loses the planned "
                "gain and the fast mixing. Pass deterministic=False to evaluate_policy or predict.",
                stacklevel=3,
            )
        self._warned = True

    def save(self, path: FilePath) -> None:
        """Write the agent, with its plan and model, to a versioned file."""
        save_plan(self.plan, path, "agent", self._facts())

    def _facts(self) -> dict[str, Any]:
        return {"version": AGENT_VERSION, "spaces": self._spaces.to_facts()}

    @classmethod
    def load(cls, path: FilePath, seed: int | None = None) -> Self:
        """A saved agent, ready to act. Nothing is planned again."""
        plan, facts = load_plan(path, "agent")
        agent = cls.__new__(cls)
        with naming(path):
            try:
                check_version(facts["version"], AGENT_VERSION)
                agent._restore(plan, facts, seed)
            except ModelError:
                raise
            except (KeyError, TypeError, ValueError, IndexError) as error:
                raise ModelError(f"The saved agent is damaged ({error!r}).") from error
        return agent

    def _restore(self, plan: Plan, facts: dict[str, Any], seed: int | None) -> None:
        stored = facts["spaces"]
        self._adopt(plan, GridSpaces.from_facts(stored) if "grid" in stored else Spaces.from_facts(stored), seed)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with gain {self.plan.gain:.7g} on {self.plan.mdp!r}>"
