"""What `compare` returns."""

import json
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stablemix.arrays import Floats
from stablemix.baselines.jobs import Job, Outcome, measure
from stablemix.baselines.summary import HEADER, UNBOUNDED, Row, by_policy, cells, format_loss, name_of, summarise
from stablemix.files import FilePath, atomic_path, write_rows
from stablemix.formatting import format_steps, format_table, html_table
from stablemix.parameters import choice
from stablemix.planning import CRITERIA
from stablemix.plots.canvas import as_svg, get_axes
from stablemix.plots.comparison import Marks, plot_comparison
from stablemix.rollouts import Measurement

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ROUNDING = 1e-9  # of a loss that uses up its budget
JSON_VERSION = 2
COLUMNS = (
    *("method", "policy", "seed", "given"),
    *("gain", "gain_loss", "budget"),
    *("mean_mixing_time", "mean_mixing_time_is_exact", "recovery_cost"),
    *("slem", "slem_error", "bound", "mixing_time", "mixing_time_is_exact"),
    *("rate", "rate_low", "rate_high", "exact_rate", "seconds", "steps", "error"),
)
TEMPLATE = Path(__file__).with_name("report.html.jinja")


class Comparison:
    """Every method's scores on one model. Print it for a table.

    Attributes:
        rows: A dict of `COLUMNS` for each method, policy and seed. A job that failed has one, with its `error`.
        summary: A dict for each method and policy, over its seeds.
        failures: A line for each job that failed.
        optimal_gain: g*, from which each row's `gain_loss` is counted.
        name: The environment's id, if it has one. It heads the report.
    """

    def __init__(
        self,
        name: str | None,
        settings: dict[str, Any],
        outcomes: Mapping[Job, Outcome],
        optimal_gain: float,
        trace_frontier: Callable[..., "Comparison"],
    ) -> None:
        self.name, self.settings, self.mdp = name, settings, next(iter(outcomes)).mdp
        self._jobs = {(job.label, job.seed): (job, outcome) for job, outcome in outcomes.items()}
        self.optimal_gain, self._trace_frontier = optimal_gain, trace_frontier
        self._frontiers: dict[str, Comparison] = {}
        self.rows = [row for job, outcome in outcomes.items() for row in _rows(job, outcome, optimal_gain)]
        self.summary = [summarise(runs) for runs in by_policy(self.rows)]
        self.failures = [_failure(row) for row in self.rows if row["error"] is not None]

    def policy(self, row: Row) -> Floats:
        """The policy behind a row.

        Args:
            row: One of `rows`.

        Returns:
            Its (S, A) table.

        Raises:
            KeyError: If its job failed.
        """
        built = self._jobs[row["method"], row["seed"]][1].built
        if built is None or row["error"] is not None:
            raise KeyError(f"This job failed, so it has no policy. {_failure(row)}")
        return built.policies[row["policy"]]

    def measurement(self, row: Row) -> Measurement:
        """The rollouts behind a row's rate, drawn again from the same seed.

        Args:
            row: One of `rows`.

        Returns:
            The measurement, to print or to plot.

        Raises:
            KeyError: If its job failed.
        """
        return measure(self._jobs[row["method"], row["seed"]][0], self.policy(row))

    def frontier(self, criterion: str | None = None) -> "Comparison":
        """The frontier. It is planned on first use, and kept like any other job.

        Args:
            criterion: By default, the comparison's own.

        Returns:
            A comparison with a row for each budget.
        """
        criterion = criterion or self.settings["criterion"]
        if criterion not in self._frontiers:
            self._frontiers[criterion] = self._trace_frontier(criterion=criterion)
        return self._frontiers[criterion]

    @property
    def verdict(self) -> str:
        """Which policy mixes soonest among those that give up no more than `max_gain_loss`."""
        share = self.settings["max_gain_loss"]
        allowed = share * abs(self.optimal_gain) * (1 + ROUNDING)
        affordable = [row for row in self.summary if row["gain_loss"] <= allowed and row["mixing_time"] < math.inf]
        within = f"within {100 * share:.4g}% of the optimal gain {self.optimal_gain:.5g}"
        if not affordable:
            return f"No policy here mixes and stays {within}."
        best = min(affordable, key=lambda row: (row["mixing_time"], row["gain_loss"]))
        steps = format_steps(best["mixing_time"]) if best["mixing_time_is_exact"] else f"at least {best['mixing_time']}"
        loss = format_loss(best["gain_loss"], self.optimal_gain)
        return f"Fastest {within}: {name_of(best)}, which mixes in {steps} steps and gives up {loss}."

    @property
    def notes(self) -> list[str]:
        """What a reader of the table should know."""
        notes = [
            "Loss and budget are in reward per step, and a method without a budget shows none. The recovery cost is "
            "what a unit loses in all against the optimum, beyond that loss, from the costliest start. "
            "All scores are exact but the rate, which is fitted to "
            f"{self.settings['rollouts']:,} rollouts of the model from the worst start, and is left out where they "
            "cannot resolve it."
        ]
        if any(row["given"] != "P" for row in self.rows):
            notes.append(
                "Planners are given the transitions P and the rewards. Learners see only samples, and those of "
                "Stable-Baselines3 seek discounted reward, not fast mixing. This is no contest on equal terms."
            )
        if any(row["runs"] > 1 for row in self.summary):
            notes.append("Over seeds: means with 95% Student intervals, and the mixing times' medians and ranges.")
        return notes

    def __str__(self) -> str:
        notes = [textwrap.fill(note, 120) for note in self.notes]
        failures = [f"Failed: {failure}" for failure in self.failures]
        rows, split = self._cells(), HEADER.index("SLEM")  # one table would be too wide for a terminal
        answer = format_table(HEADER[:split], [row[:split] for row in rows])
        details = format_table((HEADER[0], *HEADER[split:]), [[row[0], *row[split:]] for row in rows])
        return "\n".join([self.verdict, "", answer, "", details, "", *notes, *failures])

    def _cells(self) -> list[list[str]]:
        return [cells(row, self.optimal_gain) for row in self.summary]

    def _repr_html_(self) -> str:
        remarks = [*self.notes, *(f"Failed: {failure}" for failure in self.failures)]
        below = "".join(f"<p>{escape(remark)}</p>" for remark in remarks)
        return f"<p>{escape(self.verdict)}</p>{html_table(HEADER, self._cells())}{below}"

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.rows):,} rows on {self.mdp!r}>"

    def to_dict(self) -> dict[str, Any]:
        """Everything, fit for JSON: whatever is infinite is None."""
        return {
            "version": JSON_VERSION,
            "model": self.name,
            "settings": _finite(self.settings),
            "optimal_gain": self.optimal_gain,
            "verdict": self.verdict,
            "rows": list(map(_finite, self.rows)),
            "summary": list(map(_finite, self.summary)),
            "notes": self.notes,
        }

    def to_csv(self, path: FilePath) -> None:
        """Write `rows`, with labels that a spreadsheet reads as text.

        Args:
            path: The file, which is replaced in one step.

        Raises:
            OSError: If it cannot be written.
        """
        write_rows(path, COLUMNS, ([row[column] for column in COLUMNS] for row in self.rows))

    def to_json(self, path: FilePath) -> None:
        """Write `to_dict()`.

        Args:
            path: The file, which is replaced in one step.

        Raises:
            OSError: If it cannot be written.
        """
        _write_text(path, json.dumps(self.to_dict(), indent=2, allow_nan=False))

    def to_html(self, path: FilePath) -> None:
        """Write one page that needs no other file: the table, the frontier and each policy's decay.

        Args:
            path: The file, which is replaced in one step.

        Raises:
            OSError: If it cannot be written.
        """
        from jinja2 import StrictUndefined, Template

        first_seeds = [runs[0] for runs in by_policy(self.rows)]
        template = Template(TEMPLATE.read_text(encoding="utf-8"), autoescape=True, undefined=StrictUndefined)
        page = template.render(
            comparison=self,
            header=HEADER,
            table=self._cells(),
            frontiers=self._frontier_drawings(),
            decays={name_of(row): as_svg(self.measurement(row).plot(get_axes(size=(9, 4)))) for row in first_seeds},
        )
        _write_text(path, page)

    def _frontier_drawings(self) -> list[str]:
        """The whole plot, after a close-up if that at least halves the range of gains."""
        close, whole = self.plot(close_up=True), self.plot()
        drawings = [as_svg(close), as_svg(whole)]
        return drawings if np.ptp(close.get_ylim()) < np.ptp(whole.get_ylim()) / 2 else drawings[1:]

    def plot(self, ax: "Axes | None" = None, criterion: str | None = None, close_up: bool = False) -> "Axes":
        """Draw every row's gain against its mixing, with the frontier.

        Args:
            ax: Where to draw. By default, in a new figure.
            criterion: What the horizontal axis shows. By default, the comparison's own.
            close_up: Show only the gains near the frontier's.

        Returns:
            The axes.

        Raises:
            ModelError: If there is no such criterion.
        """
        criterion = choice("criterion", criterion or self.settings["criterion"], list(CRITERIA))
        budgets = [row for row in self.frontier(criterion).rows if row["error"] is None]
        policies = [_marks(name_of(runs[0]), runs, criterion) for runs in by_policy(self.rows)]
        return plot_comparison(
            policies, _marks("frontier", budgets, criterion), CRITERIA[criterion].label, close_up, ax
        )


def _marks(name: str, rows: Sequence[Row], criterion: str) -> Marks:
    method, greedy = (rows[0]["method"], rows[0]["policy"] == "greedy") if rows else (name, False)
    return Marks(name, method, greedy, [row[criterion] for row in rows], [row["gain"] for row in rows])


def _rows(job: Job, outcome: Outcome, optimal_gain: float) -> Iterator[Row]:
    row = dict.fromkeys(COLUMNS) | {"method": job.label, "policy": "", "seed": job.seed, "given": job.method.given}
    if outcome.built is None or outcome.scores is None:
        yield row | {"error": outcome.error}
        return
    cost = {"seconds": outcome.built.seconds, "steps": outcome.built.steps}
    for name, scores in outcome.scores.items():
        scored = {column: scores[column] for column in scores if column in row}
        scored |= {column: math.inf for column in UNBOUNDED if scores[column] is None}
        loss = {"gain_loss": max(optimal_gain - scores["gain"], 0.0), "budget": outcome.built.budgets.get(name)}
        yield row | {"policy": name} | scored | loss | cost


def _failure(row: Row) -> str:
    seed = "" if row["seed"] is None else f", seed {row['seed']}"
    return f"{row['method']}{seed}: {row['error']}"


def _finite(row: Row) -> Row:
    return {column: None if value == math.inf else value for column, value in row.items()}


def _write_text(path: FilePath, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
