"""What every agent does with its plan: act, save and load."""

import warnings
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stablemix.arrays import Floats, Ints
from stablemix.envs.grid import Grid, GridModel
from stablemix.errors import ModelError
from stablemix.files import FilePath
from stablemix.files.archive import check_version
from stablemix.files.disk import naming
from stablemix.parameters import checked_seed
from stablemix.planning import Plan
from stablemix.planning.storage import load_plan, save_plan

AGENT_VERSION = 1  # of the facts that an agent keeps beside its plan


@dataclass(frozen=True)
class Spaces:
    """Discrete spaces, which may count from any number."""

    first_observation: int = 0
    first_action: int = 0

    @classmethod
    def of(cls, model: Any) -> "Spaces":
        prefix = "single_" if hasattr(model, "single_observation_space") else ""
        spaces = (getattr(model, f"{prefix}{name}_space", None) for name in ("observation", "action"))
        return cls(*(int(getattr(space, "start", 0)) for space in spaces))

    @classmethod
    def from_facts(cls, facts: dict[str, Any]) -> "Spaces":
        return cls(**facts)

    def to_facts(self) -> dict[str, Any]:
        return asdict(self)

    def states(self, observations: Any, n_states: int) -> Ints:
        given = np.asarray(observations)
        if given.dtype.kind in "iuf" and (given.dtype.kind != "f" or (given == np.round(given)).all()):
            rows = given.astype(np.intp) - self.first_observation
            if not rows.size or (rows.min() >= 0 and rows.max() < n_states):
                return rows
        raise ModelError(
            f"Observations must be whole numbers from {self.first_observation} to "
            f"{self.first_observation + n_states - 1}, not {observations!r}. For a label, pass mdp.state_index(label)."
        )

    def actions(self, columns: Ints) -> Any:
        return columns + self.first_action


@dataclass(frozen=True, eq=False)
class GridSpaces:
    """Raw observations, which fall into a grid's cells, and the real action for each column."""

    grid: Grid
    controls: NDArray[Any]

    @classmethod
    def from_facts(cls, facts: dict[str, Any]) -> "GridSpaces":
        return cls(Grid.from_facts(facts["grid"]), np.array(facts["controls"], dtype=facts["dtype"]))

    def to_facts(self) -> dict[str, Any]:
        return asdict(self) | {"dtype": self.controls.dtype.name}

    def states(self, observations: Any, n_states: int) -> Ints:
        return self.grid.cells(observations)

    def actions(self, columns: Ints) -> Any:
        return self.controls.take(columns, axis=0)


def spaces_of(mdp: Any, env: Any) -> Spaces | GridSpaces:
    """Those of a grid, if either is one, and otherwise the environment's."""
    model = env if isinstance(env, GridModel) else mdp
    return GridSpaces(model.grid, model.controls) if isinstance(model, GridModel) else Spaces.of(env)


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
