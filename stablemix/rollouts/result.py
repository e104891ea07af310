"""What `measure_mixing` returns."""

import textwrap
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from stablemix.arrays import Floats
from stablemix.formatting import format_slem, format_table
from stablemix.plots.decay import Curve, plot_decay
from stablemix.rollouts.agreement import Agreement
from stablemix.rollouts.statistics import CLEARANCE, FEWEST_FITTED, Decay, fitted_rate, log_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ASYMPTOTIC = 0.05  # a rate within this share of the gap of the SLEM counts as showing it
METHODS = {
    "step": "made by the environment's own step",
    "vector": "made by the native vector environment",
    "cohort": "drawn as counts from the model",
}
MIXED = 0.25
NOTABLE = 1.25  # the ratio of two mixing times that is worth a note


@dataclass(frozen=True, eq=False)
class Measurement(Decay):
    """A measured `Decay`, beside what the model predicts.

    Attributes:
        exact: The model's distance at each step, from the same start.
        slem: The model's asymptotic rate, which is right to within `slem_error`.
        start: Where the rollouts began, in words.
        start_set: False if the environment could not be put there, so that its own start was used.
        method: "step", "vector" or "cohort".
        agreement: The test of `step` against P. It is None where the rollouts were drawn from P itself.
    """

    CURVES: ClassVar[tuple[str, str]] = ("measured", "exact, from the model")

    exact: Floats
    slem: float
    slem_error: float
    start: str
    start_set: bool
    method: str
    agreement: Agreement | None

    @property
    def steps(self) -> int:
        return len(self.tv) - 1

    @property
    def exact_rate(self) -> float | None:
        """The same fit over the same window, on the exact curve. This is what `rate_interval` aims to cover."""
        return fitted_rate(self.exact, self.window) if self.window else None

    @property
    def notes(self) -> list[str]:
        """Whatever a reader must know before trusting the rate."""
        notes = []
        if self.agreement and not self.agreement.agrees:
            notes.append(
                "The environment's step disagrees with its P, so the exact curve, the SLEM and the steady state are "
                f"not this environment's. {self.agreement.worst}"
            )
        if not self.start_set:
            notes.append('The environment ignores reset(options={"state": s}), so its own start was used.')
        if self.slem >= 1:
            notes.append("The SLEM is 1: the policy's chain is periodic or has several closed classes.")
        if self.exact_rate is None:
            notes.append(self._why_unresolved())
        elif abs(self.exact_rate - self.slem) > ASYMPTOTIC * (1 - self.slem) + self.slem_error + 1e-9:
            notes.append(
                "The window does not show the asymptotic rate from this start: over the same steps the exact curve "
                f"shrinks by {self.exact_rate:.4f} a step. Compare the measured rate with that, not with the SLEM."
            )
        return notes

    def _why_unresolved(self) -> str:
        if self.steps < 2 * FEWEST_FITTED - 2 and self.band[0, -1] > CLEARANCE * self.floor:
            return "The rate is not resolved: there are too few steps to fit. Use more steps."
        return (
            f"The rate is not resolved: too few steps lie above {CLEARANCE} times the sampling noise. "
            "More rollouts lower the noise."
        )

    def __str__(self) -> str:
        rate = "not resolved"
        if self.window and self.rate_interval:
            (first, last), (low, high) = self.window, self.rate_interval
            rate = f"{self.rate:.4f} a step (95%: {low:.4f} to {high:.4f}), fitted over steps {first} to {last}"
        lines = [
            f"{self.rollouts:,} rollouts of {self.steps:,} steps from {self.start}, {METHODS[self.method]}.",
            f"  measured rate   {rate}",
            f"  predicted SLEM  {format_slem(self.slem, self.slem_error)}",
            f"  distance (TV)   {self.tv[0]:.3g} at first, {self.tv[-1]:.3g} at last (exact: {self.exact[-1]:.3g})",
            f"  noise floor     {self.floor:.3g}",
        ]
        if self.agreement and self.agreement.agrees:
            lines.append(f"  step against P  no disagreement in {self.agreement.transitions:,} transitions")
        return "\n".join(lines + self.notes)

    def to_dict(self) -> dict[str, object]:
        """Everything, in types that JSON holds. What is unknown or infinite is None."""
        names = [field.name for field in fields(self)] + ["steps", "exact_rate", "notes"]
        return {name: _plain(getattr(self, name)) for name in names}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the measured and the exact decay on a log scale, and return the axes."""
        curves = [Curve("measured", self.CURVES[0], self.tv), Curve("exact", self.CURVES[1], self.exact)]
        title = textwrap.shorten(f"{self.rollouts:,} rollouts from {self.start}", 80)
        if self.agreement and not self.agreement.agrees:
            title += "\nThe environment's step disagrees with its P"
        bottom = (self.floor or 1 / self.rollouts) / 5
        return plot_decay(curves + self._slopes(), self.band, self.floor, bottom, title, ax)

    def _slopes(self) -> list[Curve]:
        slem = f"predicted SLEM {format_slem(self.slem, self.slem_error)}"
        if not (self.window and self.rate_interval):
            return [Curve("remark", f"rate not resolved; {slem}", np.empty(0))]
        (first, last), (low, high) = self.window, self.rate_interval
        line = np.exp(np.polyval(log_line(self.tv, self.window), np.arange(first, last + 1)))
        return [
            Curve("fit", f"fitted rate {self.rate:.4f} ({low:.4f} to {high:.4f})", line, first),
            Curve("slem", slem, line[0] * self.slem ** np.arange(self.steps + 1 - first), first),
        ]


def _plain(value: object) -> object:
    if isinstance(value, Agreement):
        return asdict(value) | {"agrees": value.agrees}
    if isinstance(value, np.ndarray | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if np.isfinite(value) else None
    return value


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

    def to_dict(self) -> dict[str, object]:
        return super().to_dict() | {"mixing_time": self.mixing_time, "grid_mixing_time": self.grid_mixing_time}


def _settled(tv: Floats) -> int | None:
    """On a partition the distance can rise again, so it is the last step above the limit that counts."""
    return None if tv[-1] > MIXED else int(np.flatnonzero(tv > MIXED).max(initial=-1)) + 1
