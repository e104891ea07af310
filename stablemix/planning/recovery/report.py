"""A schedule's figures beside those of the usual policy and of a staggered restart: as text, HTML and plain data."""

import html
import math
import textwrap
from typing import Any, NamedTuple

from stablemix.formatting import format_steps, format_table, html_table
from stablemix.planning.recovery.course import Course, best_staggered_course, usual_course
from stablemix.planning.recovery.problem import Side
from stablemix.planning.recovery.program import most_steps

HORIZON = 4  # times the schedule's length: how far plots look, and the widest staggered restart that is tried
SHORTEST_HORIZON = 40
LINE = 100
UNFINISHED = {
    "time_limit": "The search ended at the time limit, so a cheaper or shorter schedule may exist.",
    "interrupted": "The search was interrupted, so a cheaper or shorter schedule may exist.",
    "stalled": "The search stalled before it met that bound. A few more steps or looser limits make it easier.",
}


class Row(NamedTuple):
    """One way to restart the fleet."""

    kind: str  # "usual", "staggered" or "schedule"
    name: str
    course: Course
    settling_time: int | float
    extremes: list[float]  # for each side: the peak under an upper bound, and the floor over a lower one

    @property
    def legend(self) -> str:
        return self.name if self.kind == "usual" else f"{self.name}: extra cost {self.course.cost:.3g}"


class Summary(NamedTuple):
    rows: list[Row]  # the schedule's is the last
    broken: Side | None  # the first side that the usual policy would break
    horizon: int
    lower_bound: float
    status: str
    usual_name: str
    caveat: str


def summarise(course: Course, lower_bound: float, status: str, then_is_optimal: bool, caveat: str) -> Summary:
    problem, horizon = course.problem, max(HORIZON * course.steps, SHORTEST_HORIZON)

    def row(kind: str, name: str, followed: Course, settling_time: int | float) -> Row:
        extremes = [side.sign * followed.peak(side.table) + 0.0 for side in problem.sides]  # + 0.0 turns -0 into 0
        return Row(kind, name, followed, settling_time, extremes)

    usual, usual_name = usual_course(problem), "optimal policy" if then_is_optimal else "given policy"
    rows = [row("usual", f"{usual_name} alone", usual, usual.settling_time)]
    broken = next((side for side in problem.sides if not usual.keeps(side)), None)
    if broken is not None:
        staggered = best_staggered_course(problem, broken, min(horizon, most_steps(problem)))
        name = f"restarts staggered over {counted(staggered.steps + 1)}"
        rows.append(row("staggered", name, staggered, staggered.settling_time))
    rows.append(row("schedule", "schedule", course, course.steps))
    return Summary(rows, broken, horizon, lower_bound, status, usual_name, caveat)


def counted(steps: int) -> str:
    return "1 step" if steps == 1 else f"{steps:,} steps"


def _answer(summary: Summary) -> str:
    course = summary.rows[-1].course
    limits = " Every limit holds at every step, after that too." if course.problem.sides else ""
    within = f"within {course.problem.epsilon:g} of its steady state"
    if course.steps == 0:
        return f"The fleet is already {within}, so it needs no schedule.{limits}"
    price = f"at an extra cost of {course.cost:.4g} a unit"
    if course.cost < 0:
        price = f"and a unit earns {-course.cost:.4g} more than under the {summary.usual_name} alone"
    if course.problem.epsilon == 1:
        return f"The {summary.usual_name} takes over after {counted(course.steps)}, {price}.{limits}"
    return f"The fleet is back {within} after {counted(course.steps)}, {price}.{limits}"


def _table(summary: Summary) -> tuple[list[str], list[list[str]]]:
    problem = summary.rows[-1].course.problem
    sides = [f"{'peak' if side.sign > 0 else 'floor'} of {side.name}" for side in problem.sides]
    rows = [
        [row.name, format_steps(row.settling_time), f"{row.course.cost:.4g}", *(f"{end:.4g}" for end in row.extremes)]
        for row in summary.rows
    ]
    asked = [["allowed", "", "", *(f"{side.sign * side.bound:.6g}" for side in problem.sides)]] if sides else []
    return ["", f"steps to {problem.epsilon:g}", "extra cost", *sides], rows + asked


def _notes(summary: Summary) -> list[str]:
    course, then = summary.rows[-1].course, summary.rows[-1].course.problem.then
    gain = float(course.problem.start @ then.gain_by_state)
    notes = [f"From step {course.steps} on, units follow the {summary.usual_name}, which earns {gain:.6g} a step."]
    if course.steps:
        notes.append(f"It is proven that no schedule of this length costs less than {summary.lower_bound:.4g}.")
    return [note for note in (*notes, UNFINISHED.get(summary.status), summary.caveat) if note]


def as_text(summary: Summary) -> str:
    notes = "\n".join(textwrap.fill(note, LINE) for note in _notes(summary))
    return f"{textwrap.fill(_answer(summary), LINE)}\n\n{format_table(*_table(summary))}\n\n{notes}"


def as_html(summary: Summary) -> str:
    answer, notes = html.escape(_answer(summary)), html.escape(" ".join(_notes(summary)))
    return f"<p><strong>{answer}</strong></p>{html_table(*_table(summary))}<p>{notes}</p>"


def as_dict(summary: Summary) -> dict[str, Any]:
    """A fleet that never settles has None for its steps."""
    course = summary.rows[-1].course
    problem = course.problem

    def figures(row: Row) -> dict[str, Any]:
        limits = [
            {"name": side.name, "at_most": side.bound, "peak": extreme}
            if side.sign > 0
            else {"name": side.name, "at_least": -side.bound, "floor": extreme}
            for side, extreme in zip(problem.sides, row.extremes, strict=True)
        ]
        steps = None if row.settling_time == math.inf else int(row.settling_time)
        return {"name": row.name, "steps": steps, "cost": row.course.cost, "limits": limits}

    return figures(summary.rows[-1]) | {
        "lower_bound": summary.lower_bound,
        "epsilon": problem.epsilon,
        "distance": float(course.distances(course.steps)[-1]),
        "status": summary.status,
        "alternatives": {row.kind: figures(row) for row in summary.rows[:-1]},
        "notes": _notes(summary),
    }
