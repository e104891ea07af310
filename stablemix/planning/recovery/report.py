"""A schedule's figures beside those of the usual policy and of a staggered restart: as text, HTML and plain data."""

import html
import math
from typing import Any, NamedTuple

import numpy as np

from stablemix.formatting import format_duration, format_steps, format_table, html_table, wrapped
from stablemix.planning.recovery.course import Course, best_staggered_course

HORIZON = 4  # times the schedule's length: how far plots look, and the widest staggered restart that is tried
SHORTEST_HORIZON = 40
UNFINISHED = {
    "time_limit": "The search ended at the time limit, so a cheaper or shorter schedule may exist.",
    "interrupted": "The search was interrupted, so a cheaper or shorter schedule may exist.",
    "stalled": "The search stalled before it met that bound. A few more steps or looser limits make it easier.",
}


class Row(NamedTuple):
    """One way to restart the fleet."""

    name: str
    course: Course
    settling_time: int | float
    extremes: list[float]  # for each side: the peak under an upper bound, and the floor over a lower one


class Report:
    """What a schedule prints.

    Attributes:
        rows: By kind: "usual", "staggered" if the usual policy would break a side, and lastly "schedule".
        broken: The first side that the usual policy would break, or None.
        horizon: How many steps a plot shows by default.
    """

    def __init__(self, course: Course, lower_bound: float, status: str, then_is_optimal: bool, caveat: str) -> None:
        problem = course.problem
        self._course, self._problem, self._lower_bound, self._status = course, problem, lower_bound, status
        self._usual_name, self._caveat = "optimal policy" if then_is_optimal else "given policy", caveat
        self.horizon = max(HORIZON * course.steps, SHORTEST_HORIZON)
        usual = Course(problem, np.empty((0, *problem.then.policy.shape)))
        self.rows = {"usual": self._row(f"{self._usual_name} alone", usual, usual.settling_time)}
        self.broken = next((side for side in problem.sides if not usual.keeps(side)), None)
        if self.broken is not None:
            staggered = best_staggered_course(problem, self.broken, min(self.horizon, problem.most_steps))
            name = f"restarts staggered over {format_duration(staggered.steps + 1, None)}"
            self.rows["staggered"] = self._row(name, staggered, staggered.settling_time)
        self.rows["schedule"] = self._row("schedule", course, course.steps)

    def _row(self, name: str, course: Course, settling_time: int | float) -> Row:
        extremes = [side.sign * course.peak(side.table) + 0.0 for side in self._problem.sides]  # + 0.0 turns -0 into 0
        return Row(name, course, settling_time, extremes)

    def _answer(self) -> list[str]:
        cost, steps = self._course.cost, format_duration(self._course.steps, None)
        limits = ["Every limit holds at every step, after that too."] if self._problem.sides else []
        within = f"within {self._problem.epsilon:g} of its steady state"
        if self._course.steps == 0:
            return [f"The fleet is already {within}, so it needs no schedule.", *limits]
        price = f"at an extra cost of {cost:.4g} a unit"
        if cost < 0:
            price = f"and a unit earns {-cost:.4g} more than under the {self._usual_name} alone"
        if self._problem.epsilon == 1:
            return [f"The {self._usual_name} takes over after {steps}, {price}.", *limits]
        return [f"The fleet is back {within} after {steps}, {price}.", *limits]

    def _table(self) -> tuple[list[str], list[list[str]]]:
        sides = self._problem.sides
        titles = [f"{'peak' if side.sign > 0 else 'floor'} of {side.name}" for side in sides]
        rows = [
            [name, format_steps(settling_time), f"{course.cost:.4g}", *(f"{end:.4g}" for end in extremes)]
            for name, course, settling_time, extremes in self.rows.values()
        ]
        asked = [["allowed", "", "", *(f"{side.sign * side.bound:.6g}" for side in sides)]] if sides else []
        return ["", f"steps to {self._problem.epsilon:g}", "extra cost", *titles], rows + asked

    def _notes(self) -> list[str]:
        steps, gain = self._course.steps, float(self._problem.start @ self._problem.then.gain_by_state)
        notes = [f"From step {steps} on, units follow the {self._usual_name}, which earns {gain:.6g} a step."]
        if steps:
            notes.append(f"It is proven that no schedule of this length costs less than {self._lower_bound:.4g}.")
        return [note for note in (*notes, UNFINISHED.get(self._status), self._caveat) if note]

    def as_text(self) -> str:
        table = format_table(*self._table())
        return "\n".join([*map(wrapped, self._answer()), "", table, "", *map(wrapped, self._notes())])

    def as_html(self) -> str:
        answer, notes = html.escape(" ".join(self._answer())), html.escape(" ".join(self._notes()))
        return f"<p><strong>{answer}</strong></p>{html_table(*self._table())}<p>{notes}</p>"

    def as_dict(self) -> dict[str, Any]:
        return self._figures(self.rows["schedule"]) | {
            "lower_bound": self._lower_bound,
            "epsilon": self._problem.epsilon,
            "distance": float(self._course.distances(self._course.steps)[-1]),
            "status": self._status,
            "alternatives": {kind: self._figures(row) for kind, row in self.rows.items() if kind != "schedule"},
            "notes": self._notes(),
        }

    def _figures(self, row: Row) -> dict[str, object]:
        """A fleet that never settles has None for its steps."""
        limits = [
            {"name": side.name, "at_most": side.bound, "peak": extreme}
            if side.sign > 0
            else {"name": side.name, "at_least": -side.bound, "floor": extreme}
            for side, extreme in zip(self._problem.sides, row.extremes, strict=True)
        ]
        steps = None if row.settling_time == math.inf else int(row.settling_time)
        return {"name": row.name, "steps": steps, "cost": row.course.cost, "limits": limits}
