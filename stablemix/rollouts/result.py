"""What `measure_mixing` returns."""

import textwrap
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.envs.verification import FALSE_ALARMS, Agreement
from stablemix.formatting import format_slem, format_table, html_table
from stablemix.plots.decay import Curve, plot_decay
from stablemix.rollouts.statistics import CLEARANCE, FEWEST_FITTED, Decay, deviation, fitted_rate
from stablemix.rollouts.tail import Tail, shows_slem

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MIXED = 0.25
NOTABLE = 1.25  # the ratio of two mixing times that is worth a note
METHODS = {
    "step": "made by the environment's own step",
    "vector": "made by the native vector environment",
    "cohort": "drawn as counts from the model",
}


class Start(NamedTuple):
    """Where rollouts begin: a law on a model's states if there is one, and the same in words."""

    law: Floats | None
    name: str
    was_given: bool = True
    was_set: bool = True

    @classmethod
    def own(cls, law: Floats | None, was_set: bool) -> "Start":
        return cls(law, "the environment's own start", False, was_set)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Measurement(Decay):
    """A measured `Decay`, beside what the model predicts. Print it for the verdict.

    Attributes:
        exact: The model's distance at each step, from the same start. None if there is no model.
        slem: The model's asymptotic rate, which is right to within `slem_error`. None if there is no model.
        start: Where the rollouts began, in words.
        start_set: False if the environment could not be put there, so that its own start was used.
        method: "step", "vector" or "cohort".
        agreement: The test of `step` against P. It is None where the rollouts were drawn from P itself.
        obstacle: Why the chain never mixes, in words, or None.
    """

    CURVES: ClassVar[tuple[str, str]] = ("measured", "exact, from the model")

    exact: Floats | None
    slem: float | None
    slem_error: float | None
    start: str
    start_set: bool
    method: str
    agreement: Agreement | None = None
    obstacle: str | None = None
    carry_on: Callable[[], Tail] | None = field(default=None, repr=False)

    @property
    def steps(self) -> int:
        """The length of each rollout."""
        return len(self.tv) - 1

    @property
    def mixing_time(self) -> int | None:
        """The step from which the measured distance stays within 1/4, or None if the rollouts end before that."""
        return _settled(self.tv)

    @property
    def model_mixing_time(self) -> int | None:
        """The same for `exact`."""
        return None if self.exact is None else _settled(self.exact)

    @property
    def exact_rate(self) -> float | None:
        """The same fit over the same window, on the exact curve. This is what `rate_interval` aims to cover."""
        return fitted_rate(self.exact, self.window) if self.window and self.exact is not None else None

    @property
    def follows_model(self) -> bool | None:
        """Whether the measured curve is within noise of `exact` at every step, and `step` passed its test.

        Rollouts that do follow the model fail this about once in a thousand runs. It is None with no model.
        """
        if self.exact is None:
            return None
        allowance = self.floor + deviation(self.rollouts, FALSE_ALARMS / len(self.tv))
        return bool((np.abs(self.tv - self.exact) <= allowance).all()) and (not self.agreement or self.agreement.agrees)

    @cached_property
    def tail(self) -> Tail | None:
        """The same start carried on by cohorts from the model, until the slowest mode shows.

        It is drawn on first use. It is None for a chain that never mixes, for a schedule, and where the environment
        states no model.
        """
        return None if self.carry_on is None else self.carry_on()

    @property
    def verdict(self) -> list[str]:
        """The answer, in a sentence for each question: how soon it mixes, and whether the model and its SLEM hold."""
        if self.mixing_time is None:
            sentences = [f"The rollouts are still {self.tv[-1]:.2f} from the steady state after {self.steps:,} steps."]
        else:
            sentences = [f"The rollouts are within 1/4 of the steady state from step {self.mixing_time:,} on."]
        return sentences + self._judgement()

    def _judgement(self) -> list[str]:
        if not self.follows_model:
            return ["They do NOT follow the model."]
        follows = "They follow the exact curve to within sampling noise."
        if self.obstacle:
            return [follows, f"The policy never mixes: {self.obstacle}."]
        if self.tail is None:
            return [follows]
        if self.tail.rate is None:
            return [follows, f"The distance vanishes abruptly, so it has no slope; the SLEM is {self._slem_text}."]
        late = f"Carried on, the distance shrinks by {format_slem(self.tail.rate)} a step"
        if self._is_near_slem(self.tail.rate):
            return [follows, f"{late}, as the SLEM {self._slem_text} predicts."]
        return [follows, f"{late}; the SLEM {self._slem_text} shows only later."]

    def _is_near_slem(self, rate: float) -> bool:
        return shows_slem(rate, self.slem or 0.0, self.slem_error or 0.0)

    @property
    def _slem_text(self) -> str:
        return "unknown" if self.slem is None else format_slem(self.slem, self.slem_error or 0.0)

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
        if self.window is None:
            notes.append(self._why_unresolved())
        return notes + self._notes_on_the_model()

    def _notes_on_the_model(self) -> list[str]:
        if self.exact_rate is None or self._is_near_slem(self.exact_rate):
            return []
        return [
            "The fitted window does not show the asymptotic rate: compare its rate with the exact one, not the SLEM."
        ]

    def _why_unresolved(self) -> str:
        if self.steps < 2 * FEWEST_FITTED - 2 and self.band[0, -1] > CLEARANCE * self.floor:
            return "The rate is not resolved: there are too few steps to fit. Use more steps."
        return (
            f"The rate is not resolved: too few steps lie above {CLEARANCE} times the sampling noise. "
            "More rollouts lower the noise."
        )

    @property
    def _setting(self) -> str:
        text = f"{self.rollouts:,} rollouts of {self.steps:,} steps from {self.start}, {METHODS[self.method]}."
        if self.agreement and self.agreement.agrees:
            text += f" Its {self.agreement.transitions:,} transitions show no disagreement with P."
        return text

    def _table(self) -> list[list[str]]:
        """Rows of a name, the measured value and the model's. The first is the header."""
        rate, fit = "not resolved", "rate a step"
        if self.window and self.rate_interval:
            rate = f"{self.rate:.4f} ({self.rate_interval[0]:.4f} to {self.rate_interval[1]:.4f})"
            fit = f"rate over steps {self.window[0]} to {self.window[1]}"
        times = [f">{self.steps}" if each is None else str(each) for each in (self.mixing_time, self.model_mixing_time)]
        return [
            ["", *self.CURVES],
            ["steps to TV 1/4", *times],
            [fit, rate, "-" if self.exact_rate is None else f"{self.exact_rate:.4f}"],
            ["TV at last", f"{self.tv[-1]:.3g}", "-" if self.exact is None else f"{self.exact[-1]:.3g}"],
            ["noise floor", f"{self.floor:.3g}", "-"],
            ["SLEM", "-", self._slem_text],
        ]

    def __str__(self) -> str:
        header, *rows = self._table()
        return "\n".join([*self.verdict, "", self._setting, format_table(header, rows), *self.notes])

    def __repr__(self) -> str:
        rate = "not resolved" if self.rate is None else f"{self.rate:.4f}"
        return f"<{type(self).__name__} of {self.rollouts:,} rollouts over {self.steps:,} steps, rate {rate}>"

    def _repr_html_(self) -> str:
        header, *rows = self._table()
        remarks = "".join(f"<p>{escape(text)}</p>" for text in (self._setting, *self.notes))
        return f"<p>{escape(' '.join(self.verdict))}</p>{html_table(header, rows)}{remarks}"

    def to_dict(self) -> dict[str, object]:
        """Everything, in types that JSON holds. What is unknown or infinite is None."""
        names = [each.name for each in fields(self) if each.name != "carry_on"]
        names += ["steps", "exact_rate", "mixing_time", "model_mixing_time", "follows_model", "verdict", "notes"]
        return {name: _plain(getattr(self, name)) for name in names} | {"tail_rate": self.tail and self.tail.rate}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the measured and the exact decay on a log scale, under the verdict.

        Where there is a `tail`, a second panel shows it beside the slope that the SLEM predicts.

        Args:
            ax: Where to draw. By default, in a new figure.

        Returns:
            The axes of the rollouts.
        """
        curves, floor = [Curve("measured", self.CURVES[0], self.tv)], self.floor or 1 / self.rollouts
        if self.exact is not None:
            curves.append(Curve("exact", self.CURVES[1], self.exact))
        source = textwrap.shorten(f"{self.rollouts:,} rollouts from {self.start}", 60)
        late = self._tail_curves(self.tail) if self.tail and self.follows_model else []
        return plot_decay(curves, self.band, floor, late, source, self.verdict, ax)

    def _tail_curves(self, tail: Tail) -> list[Curve]:
        if tail.window is None or not self.slem:
            return []
        first, last = tail.window
        slope = self.slem ** np.arange(last - first + 1.0)
        above = 5 * (tail.tv[first:] / np.maximum(slope, 1e-300)).max()  # so that the line hides no curve
        return [
            Curve("tail", "cohorts from the model", tail.tv),
            Curve("exact", "exact", tail.exact),
            Curve("slem", f"slope of the SLEM {self._slem_text}", above * slope, first),
        ]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LongRunMeasurement(Measurement):
    """The decay in an environment that states no model, towards the time average of long runs.

    If the policy was planned on an estimate, `exact` is the decay on that, towards its own steady state. Distances
    are on a partition of the observations, and can only be smaller than those on the whole space.

    Attributes:
        parts: The size of the partition. In a finite space, each state is a part.
        gain, gain_error: The real long-run reward per step, with the model's `end_reward`, and its standard error.
        model_gain: What the model predicts, or None.
        response: The mean observation after each step, from t = 1. In a finite space, the mean position.
        steady_observation: Its long-run value.
    """

    CURVES: ClassVar[tuple[str, str]] = ("real environment", "model")

    parts: int
    gain: float
    gain_error: float
    model_gain: float | None
    response: Floats
    steady_observation: Floats

    def _judgement(self) -> list[str]:
        if self.exact is None:
            return ["There is no model, so the steady state is that of long runs."]
        if self.model_mixing_time is None:
            return [f"The {self.CURVES[1]} is still {self.exact[-1]:.2f} from its own by then."]
        return [f"The {self.CURVES[1]} predicts step {self.model_mixing_time:,}."]

    def _notes_on_the_model(self) -> list[str]:
        if self.floor > MIXED / 2:
            return ["The noise is too high for a mixing time. Use more rollouts, more steps or fewer parts."]
        return []

    @property
    def _setting(self) -> str:
        return f"{self.rollouts:,} rollouts of {self.steps:,} steps from {self.start}, counted in {self.parts:,} parts."

    def _table(self) -> list[list[str]]:
        header, *rows = super()._table()
        predicted = "-" if self.model_gain is None else f"{self.model_gain:.5g}"
        table = [header, ["gain", f"{self.gain:.5g} +/- {self.gain_error:.1g}", predicted], *rows]
        return table if self.exact is not None else [row[:2] for row in table if row[0] != "SLEM"]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GridMeasurement(LongRunMeasurement):
    """The real environment's decay, and as `exact` the grid's.

    Attributes:
        outside: The share of time that the real system spends beyond the grid's bounds.
    """

    CURVES: ClassVar[tuple[str, str]] = ("real environment", "grid model")

    outside: float

    @property
    def grid_gain(self) -> float | None:
        """The grid's long-run reward per step."""
        return self.model_gain

    @property
    def grid_mixing_time(self) -> int | None:
        """The step from which the grid's distance stays within 1/4, or None."""
        return self.model_mixing_time

    def _notes_on_the_model(self) -> list[str]:
        notes, grid = super()._notes_on_the_model(), self.grid_mixing_time
        real = self.steps if self.mixing_time is None else self.mixing_time
        if not notes and grid is not None and real > NOTABLE * grid + 1:
            notes.append("The grid mixes faster than the real system, through noise of its own. Use more bins.")
        if self.parts == 1:
            notes.append("The grid's steady state lies in one cell, so the partition tells nothing. Use more bins.")
        if self.outside > 0.01:
            notes.append(f"The real system is beyond the grid's bounds {self.outside:.0%} of the time. Widen them.")
        return notes

    def to_dict(self) -> dict[str, object]:
        return super().to_dict() | {"grid_gain": self.grid_gain, "grid_mixing_time": self.grid_mixing_time}


def _settled(tv: Floats) -> int | None:
    """On a partition the distance can rise again, so it is the last step above the limit that counts."""
    return None if tv[-1] > MIXED else int(np.flatnonzero(tv > MIXED).max(initial=-1)) + 1


def _plain(value: object) -> object:
    if isinstance(value, Agreement):
        return asdict(value) | {"agrees": value.agrees}
    if isinstance(value, np.ndarray | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if np.isfinite(value) else None
    return value
