"""What `measure_mixing` returns for a continuous environment."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stablemix.arrays import Floats
from stablemix.formatting import format_slem, format_table
from stablemix.rollouts.result import Measurement

MIXED = 0.25
NOTABLE = 1.25  # the ratio of two mixing times that is worth a note


@dataclass(frozen=True, eq=False)
class GridMeasurement(Measurement):
    """The real environment's decay, and as `exact` the grid's. Each is towards its own steady state.

    Both are distances on a coarse partition, which can only be smaller than those on the whole space.

    Attributes:
        parts: The size of the partition.
        gain, gain_error: The real long-run reward per step, and its standard error.
        grid_gain: What the grid predicts.
        response: The mean observation after each step, from t = 1.
        steady_observation: Its long-run value.
        outside: The share of time that the real system spends beyond the grid's bounds.
    """

    CURVES: ClassVar[tuple[str, str]] = ("real environment", "grid model")

    parts: int
    gain: float
    gain_error: float
    grid_gain: float
    response: Floats
    steady_observation: Floats
    outside: float

    @property
    def mixing_time(self) -> int | None:
        """The step from which the real distance stays within 1/4, or None if the rollouts end before that."""
        return _settled(self.tv)

    @property
    def grid_mixing_time(self) -> int | None:
        return _settled(self.exact)

    @property
    def notes(self) -> list[str]:
        notes, real, grid = [], self.mixing_time, self.grid_mixing_time
        if self.floor > MIXED / 2:
            notes.append("The noise is too high for a mixing time. Use more rollouts or fewer parts.")
        elif grid is not None and (self.steps if real is None else real) > NOTABLE * grid + 1:
            notes.append("The grid mixes faster than the real system, through noise of its own. Use more bins.")
        if self.parts == 1:
            notes.append("The grid's steady state lies in one cell, so the partition tells nothing. Use more bins.")
        if self.outside > 0.01:
            notes.append(f"The real system is beyond the grid's bounds {self.outside:.0%} of the time. Widen them.")
        return notes if self.window else [*notes, self._why_unresolved()]

    def __str__(self) -> str:
        times = [f">{self.steps}" if each is None else str(each) for each in (self.mixing_time, self.grid_mixing_time)]
        rows = [
            ["gain", f"{self.gain:.5g} ± {self.gain_error:.1g}", f"{self.grid_gain:.5g}"],
            ["steps to TV 0.25", *times],
            ["fitted rate", *("not resolved" if r is None else f"{r:.4f}" for r in (self.rate, self.exact_rate))],
            ["TV at last", f"{self.tv[-1]:.3g}", f"{self.exact[-1]:.3g}"],
            ["noise floor", f"{self.floor:.3g}", "none"],
            ["SLEM", "unknown", format_slem(self.slem, self.slem_error)],
        ]
        head = f"{self.rollouts:,} rollouts of {self.steps:,} steps from {self.start}, counted in {self.parts} parts."
        return "\n".join([head, format_table(["", *self.CURVES], rows), *self.notes])

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"mixing_time": self.mixing_time, "grid_mixing_time": self.grid_mixing_time}


def _settled(tv: Floats) -> int | None:
    """On a partition the distance can rise again, so it is the last step above the limit that counts."""
    return None if tv[-1] > MIXED else int(np.flatnonzero(tv > MIXED).max(initial=-1)) + 1
