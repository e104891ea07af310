"""A regular grid over a continuous observation space, and the model whose states are its cells."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from stablemix.arrays import Bools, Floats, Ints, as_floats
from stablemix.envs.model import Endings, EnvModel
from stablemix.errors import ModelError
from stablemix.mdp import MDP
from stablemix.parameters import numbers, whole

SetState = Callable[[gym.Env, Floats], object]

Controls = NDArray[np.number]  # one real action in each row
Action = int | NDArray[np.number]  # as `step` takes it
Bins = int | range | Sequence[int | range]
Bounds = Mapping[int, ArrayLike | None] | Sequence[ArrayLike | None] | None

MOST_CELLS = 1_000_000
UNBOUNDED = 1e30  # some spaces write infinity as the largest float32
CAVEAT = "These are a grid's results, and a grid adds noise of its own. measure_mixing gives the real ones."


@dataclass(frozen=True)
class Angles:
    """Turns observations into points: each (cos θ, sin θ) that starts at one of `cosines` becomes θ."""

    size: int
    cosines: tuple[int, ...] = ()

    @classmethod
    def found_in(cls, observations: Floats) -> "Angles":
        """Neighbouring entries are an angle if they stay on the unit circle, and not just at its four corners."""
        first, second = observations[:, :-1], observations[:, 1:]
        circling = (np.abs(np.hypot(first, second) - 1) < 1e-5).all(axis=0) & (first * second != 0).any(axis=0)
        return cls(observations.shape[1], tuple(np.flatnonzero(circling).tolist()))

    @property
    def entries(self) -> list[int]:
        """The entry of an observation at which each axis starts."""
        return [entry for entry in range(self.size) if entry - 1 not in self.cosines]

    def points(self, observations: ArrayLike) -> Floats:
        given = as_floats(observations, "An observation")
        if given.shape[-1:] != (self.size,) or not np.isfinite(given).all():
            raise ModelError(f"An observation must be {self.size} finite numbers, not {observations!r}.")
        if not self.cosines:
            return given
        points, cosines = given.copy(), np.array(self.cosines)
        points[..., cosines] = np.arctan2(given[..., cosines + 1], given[..., cosines])
        return points[..., self.entries]

    def observations(self, points: Floats) -> Floats:
        """The inverse of `points`."""
        observations, cosines = np.empty((*points.shape[:-1], self.size)), np.array(self.cosines, dtype=int)
        observations[..., self.entries] = points
        observations[..., cosines + 1] = np.sin(observations[..., cosines])
        observations[..., cosines] = np.cos(observations[..., cosines])
        return observations


@dataclass(frozen=True)
class Grid:
    """`shape[k]` equal cells from `low[k]` to `high[k]` on each axis. What lies beyond counts to the edge cells.

    On an axis that is `exact`, each cell stands for its centre alone.
    """

    angles: Angles
    shape: tuple[int, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    exact: tuple[bool, ...]

    @classmethod
    def over(cls, space: gym.spaces.Box, angles: Angles, bins: Bins, bounds: Bounds) -> "Grid":
        entries = angles.entries
        sizes = list(bins) if isinstance(bins, list | tuple | np.ndarray) else [bins] * len(entries)
        if len(sizes) != len(entries):
            joined = ", since a cosine and its sine make one angle" if angles.cosines else ""
            raise ModelError(f"bins has {len(sizes)} entries, but the grid has {len(entries)} axes{joined}.")
        given, axes = _bounds_by_axis(bounds, len(entries)), []
        for axis, (entry, size) in enumerate(zip(entries, sizes, strict=True)):
            own = (-math.pi, math.pi) if entry in angles.cosines else (space.low[entry], space.high[entry])
            axes.append(_axis(axis, size, own if given.get(axis) is None else given[axis]))
        grid = cls(angles, *zip(*axes, strict=True))
        if grid.n_cells > MOST_CELLS:
            raise ModelError(f"The grid has {grid.n_cells:,} cells; the limit is {MOST_CELLS:,}.")
        return grid

    @property
    def n_cells(self) -> int:
        return math.prod(self.shape)

    @property
    def widths(self) -> Floats:
        return np.subtract(self.high, self.low) / self.shape

    def cells(self, observations: ArrayLike) -> Ints:
        """The cell of one observation, or of each in a batch."""
        places = ((self.angles.points(observations) - self.low) / self.widths).clip(0, np.subtract(self.shape, 1))
        return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(places.astype(np.intp), -1, 0)), self.shape))

    def outside(self, observations: ArrayLike) -> Bools:
        points = self.angles.points(observations)
        return np.asarray(((points < self.low) | (points > self.high)).any(axis=-1))

    def points(self, cells: Ints, offsets: Floats) -> Floats:
        """Points within cells. `offsets` run from 0 to 1 across a cell, on each axis."""
        corners = np.stack(np.unravel_index(cells, self.shape), axis=-1)
        return self.low + (corners + np.where(self.exact, 0.5, offsets)) * self.widths

    def centres(self) -> list[tuple[float, ...]]:
        """Each cell's centre, to a thousandth of its width."""
        axes = [
            (low + (np.arange(size) + 0.5) * width).round(3 - math.floor(math.log10(width))) + 0.0
            for low, size, width in zip(self.low, self.shape, self.widths, strict=True)
        ]
        return list(itertools.product(*(axis.tolist() for axis in axes)))


def _bounds_by_axis(bounds: Bounds, n_axes: int) -> Mapping[int, ArrayLike | None]:
    if isinstance(bounds, list | tuple | np.ndarray) and len(bounds) == n_axes:
        return dict(enumerate(bounds))
    if bounds is None or (isinstance(bounds, Mapping) and bounds.keys() <= set(range(n_axes))):
        return bounds or {}
    raise ModelError(
        f"bounds must be {{axis: (low, high)}} for axes from 0 to {n_axes - 1}, or one such pair or None for each "
        f"axis, not {bounds!r}."
    )


def _axis(axis: int, size: object, ends: object) -> tuple[int, float, float, bool]:
    """The axis's number of cells, its two ends, and whether it is exact."""
    if isinstance(size, range) and len(size) > 0 and size.step > 0:
        return len(size), size[0] - size.step / 2, size[-1] + size.step / 2, True
    if np.abs(as_floats(ends, f"bounds[{axis}]")).max(initial=0) > UNBOUNDED:
        raise ModelError(f"Axis {axis} is unbounded. Say what to cover, as in bounds={{{axis}: (-3, 3)}}.")
    limits = numbers(f"bounds[{axis}]", ends)
    if len(limits) != 2 or limits[0] >= limits[1]:
        raise ModelError(f"bounds[{axis}] must be (low, high), in that order, not {limits}.")
    return whole(f"bins[{axis}]", size, 1), limits[0], limits[1], False


@dataclass(frozen=True, eq=False)
class GridSpaces:
    """Raw observations, which fall into a grid's cells, and the real action for each column of a policy."""

    grid: Grid
    controls: Controls

    def rows_of(self, observations: ArrayLike) -> Ints:
        return self.grid.cells(observations)

    def actions_of(self, columns: Ints) -> Controls:
        return self.controls.take(columns, axis=0)

    def as_label(self, given: object) -> object:
        return given


class GridModel(EnvModel, origin="grid"):
    """An `MDP` whose states are a grid's cells, labelled by their centres.

    Wherever a start or a law is wanted, it also takes a raw observation, or an array of them.

    Attributes:
        grid: The cells. `grid.cells(observation)` is a row of a policy.
        controls: The real action that each column of a policy stands for.
        env, set_state: What it was sampled with. Both are None in a model that was loaded or unpickled.
    """

    grid: Grid
    controls: Controls
    env: gym.Env | None
    set_state: SetState | None

    def __init__(
        self,
        mdp: MDP,
        grid: Grid,
        controls: Controls,
        endings: Endings | None = None,
        env: gym.Env | None = None,
        set_state: SetState | None = None,
    ) -> None:
        if mdp.mask.shape != (grid.n_cells, len(controls)):
            raise ValueError(f"{mdp!r} does not fit {grid.n_cells} cells and {len(controls)} actions")
        vars(self).update(mdp.__getstate__(), caveat=CAVEAT, spaces=GridSpaces(grid, controls), endings=endings)
        vars(self).update(grid=grid, controls=controls, env=env, set_state=set_state)

    def around(self, mdp: MDP, endings: Endings | None) -> "GridModel":
        return GridModel(mdp, self.grid, self.controls, endings, self.env, self.set_state)

    def provenance(self) -> dict[str, Any]:
        return {
            "origin": "grid",
            "grid": asdict(self.grid),
            "endings": self.endings and asdict(self.endings),
            "controls": self.controls,
            "dtype": self.controls.dtype.name,
        }

    @classmethod
    def from_provenance(cls, mdp: MDP, provenance: Mapping[str, Any]) -> "GridModel":
        stored = provenance["grid"]
        angles = Angles(stored["angles"]["size"], tuple(stored["angles"]["cosines"]))
        grid = Grid(angles, *(tuple(stored[name]) for name in ("shape", "low", "high", "exact")))
        if len(angles.entries) != len(grid.shape) or not (grid.widths > 0).all():
            raise ValueError("its grid is not valid")
        controls = np.array(provenance["controls"], dtype=provenance["dtype"])
        return cls(mdp, grid, controls, Endings.from_json(provenance.get("endings"), mdp.r.size))

    def holds_observations(self, given: Any) -> bool:
        """Whether `given` is one observation or several, and not a state's position or a law."""
        if given is None or isinstance(given, Mapping):
            return False
        return np.shape(given)[-1:] == (self.grid.angles.size,) and np.shape(given) != (self.n_states,)

    def law(self, given: Any, name: str = "start") -> Floats:
        """As `MDP.law`. It also takes raw observations, and gives the share of them in each cell."""
        if self.holds_observations(given):
            cells = self.grid.cells(given).ravel()
            given = np.bincount(cells, minlength=self.n_states) / max(len(cells), 1)
        return super().law(given, name)

    def __repr__(self) -> str:
        cells = " x ".join(map(str, self.grid.shape))
        return f"GridModel({cells} cells, {self.n_actions:,} actions, {self.P.nnz:,} transitions)"
