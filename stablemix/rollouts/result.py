"""What `measure_mixing` returns."""

from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar

import numpy as np

from stablemix.arrays import Floats
from stablemix.formatting import format_slem
from stablemix.rollouts.agreement import Agreement
from stablemix.rollouts.statistics import CLEARANCE, FEWEST_FITTED, Decay, fitted_rate

ASYMPTOTIC = 0.05  # a rate within this share of the gap of the SLEM counts as showing it
METHODS = {
    "step": "made by the environment's own step",
    "vector": "made by the native vector environment",
    "cohort": "drawn as counts from the model",
}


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

    def to_dict(self) -> dict[str, Any]:
        """Everything, in types that JSON holds. What is unknown or infinite is None."""
        names = [field.name for field in fields(self)] + ["steps", "exact_rate", "notes"]
        return {name: _plain(getattr(self, name)) for name in names}

    def plot(self, ax: Any = None) -> Any:
        """Draw the measured and the exact decay on a log scale, and return the axes."""
        from stablemix.plots.decay import plot_decay

        return plot_decay(self, ax)


def _plain(value: Any) -> Any:
    if isinstance(value, Agreement):
        return asdict(value) | {"agrees": value.agrees}
    if isinstance(value, np.ndarray | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if np.isfinite(value) else None
    return value
