"""Between an environment's observations and actions, and a policy's rows and columns."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stablemix.arrays import Ints
from stablemix.envs.grid import Grid
from stablemix.envs.grid_model import GridModel
from stablemix.errors import ModelError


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
