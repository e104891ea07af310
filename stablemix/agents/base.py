"""What every agent does with its plan: act, save and load."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from stablemix.arrays import Floats, Ints
from stablemix.envs.grid import GridModel
from stablemix.errors import ModelError
from stablemix.files import FilePath
from stablemix.files.archive import check_version
from stablemix.files.disk import naming
from stablemix.parameters import checked_seed
from stablemix.planning import Plan
from stablemix.planning.storage import load_plan, save_plan

AGENT_VERSION = 1  # of the metadata that an agent keeps beside its plan


@dataclass(frozen=True)
class Spaces:
    """Discrete spaces, which may count from any number."""

    observations: range
    first_action: int

    @classmethod
    def of(cls, env: object, n_states: int) -> "Spaces":
        prefix = "single_" if hasattr(env, "single_observation_space") else ""
        spaces = (getattr(env, f"{prefix}{name}_space", None) for name in ("observation", "action"))
        first_observation, first_action = (int(getattr(space, "start", 0)) for space in spaces)
        return cls(range(first_observation, first_observation + n_states), first_action)

    def rows_of(self, observations: ArrayLike) -> Ints:
        given, first, last = np.asarray(observations), self.observations[0], self.observations[-1]
        if given.dtype.kind in "iuf" and ((given == np.round(given)) & (first <= given) & (given <= last)).all():
            return given.astype(np.intp) - first
        raise ModelError(
            f"Observations must be whole numbers from {first} to {last}, not {observations!r}. "
            "For a label, pass mdp.state_index(label)."
        )

    def actions_of(self, columns: Ints) -> Ints:
        return columns + self.first_action


class Agent:
    """Acts on a plan. `env` is needed only if its observations or actions do not count from 0."""

    def __init__(self, plan: Plan, env: object = None, seed: int | None = None) -> None:
        self._adopt(plan, Spaces.of(env, plan.mdp.n_states), seed)

    def _adopt(self, plan: Plan, spaces: Spaces, seed: int | None) -> None:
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
        spaces = self.plan.mdp if isinstance(self.plan.mdp, GridModel) else self._spaces
        rows = spaces.rows_of(observation)
        if deterministic:
            self._warn_once()
            chosen = self.policy[rows].argmax(axis=-1)
        else:
            chosen = (self._thresholds[rows] <= self._rng.random((*rows.shape, 1))).sum(axis=-1)
        return spaces.actions_of(chosen), state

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
        save_plan(self.plan, path, "agent", self._metadata())

    def _metadata(self) -> dict[str, Any]:
        spaces = {"first_observation": self._spaces.observations[0], "first_action": self._spaces.first_action}
        return {"version": AGENT_VERSION, "spaces": spaces}

    @classmethod
    def load(cls, path: FilePath, seed: int | None = None) -> Self:
        """A saved agent, ready to act. Nothing is planned again."""
        plan, metadata = load_plan(path, "agent")
        agent = cls.__new__(cls)
        with naming(path):
            try:
                check_version(metadata["version"], AGENT_VERSION)
                agent._restore(plan, metadata, seed)
            except ModelError:
                raise
            except (KeyError, TypeError, ValueError, IndexError) as error:
                raise ModelError(f"The saved agent is damaged ({error!r}).") from error
        return agent

    def _restore(self, plan: Plan, metadata: dict[str, Any], seed: int | None) -> None:
        first, first_action = (metadata["spaces"].get(name, 0) for name in ("first_observation", "first_action"))
        self._adopt(plan, Spaces(range(first, first + plan.mdp.n_states), first_action), seed)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with gain {self.plan.gain:.7g} on {self.plan.mdp!r}>"
