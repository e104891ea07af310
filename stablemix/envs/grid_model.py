"""The model of a continuous environment on a grid."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from stablemix.arrays import Floats
from stablemix.envs.grid import Grid
from stablemix.envs.simulator import SetState
from stablemix.mdp import MDP

CAVEAT = "These are a grid's figures, and a grid adds noise of its own. measure_mixing gives the real ones."


class GridModel(MDP, origin="grid"):
    """An `MDP` whose states are a grid's cells, labelled by their centres.

    Wherever a start or a law is wanted, it also takes a raw observation, or an array of them.

    Attributes:
        grid: The cells. `grid.cells(observation)` is a row of a policy.
        controls: The real action that each column of a policy stands for.
        env, set_state: What it was sampled with. Both are None in a model that was loaded or unpickled.
    """

    grid: Grid
    controls: NDArray[Any]
    env: gym.Env | None
    set_state: SetState | None

    def __init__(
        self,
        mdp: MDP,
        grid: Grid,
        controls: NDArray[Any],
        env: gym.Env | None = None,
        set_state: SetState | None = None,
    ) -> None:
        if mdp.mask.shape != (grid.n_cells, len(controls)):
            raise ValueError(f"{mdp!r} does not fit {grid.n_cells} cells and {len(controls)} actions")
        vars(self).update(mdp.__getstate__(), caveat=CAVEAT, grid=grid, controls=controls, env=env, set_state=set_state)

    def __reduce__(self) -> tuple[Any, ...]:
        return GridModel, (self.replace(), self.grid, self.controls)

    def provenance(self) -> dict[str, Any]:
        dtype = self.controls.dtype.name
        return {"origin": "grid", "grid": asdict(self.grid), "controls": self.controls, "dtype": dtype}

    @classmethod
    def from_provenance(cls, mdp: MDP, provenance: Mapping[str, Any]) -> "GridModel":
        controls = np.array(provenance["controls"], dtype=provenance["dtype"])
        return cls(mdp, Grid.from_facts(provenance["grid"]), controls)

    def holds_observations(self, given: Any) -> bool:
        """Whether `given` is one observation or several, and not a state's position or a law."""
        if given is None or isinstance(given, Mapping):
            return False
        return np.shape(given)[-1:] == (self.grid.angles.size,) and np.shape(given) != (self.n_states,)

    def law(self, given: Any, name: str = "start") -> Floats:
        if self.holds_observations(given):
            cells = self.grid.cells(given).ravel()
            given = np.bincount(cells, minlength=self.n_states) / max(len(cells), 1)
        return super().law(given, name)

    def __repr__(self) -> str:
        cells = " x ".join(map(str, self.grid.shape))
        return f"GridModel({cells} cells, {self.n_actions:,} actions, {self.P.nnz:,} transitions)"
