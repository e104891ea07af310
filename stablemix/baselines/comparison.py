"""What `compare` returns."""

import json
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stablemix.arrays import Floats
from stablemix.baselines.jobs import Job, Outcome, measure
from stablemix.baselines.summary import HEADER, Row, by_policy, cells, name_of, summarise
from stablemix.files import FilePath, atomic_path, write_rows
from stablemix.formatting import format_table
from stablemix.parameters import choice
from stablemix.planning import CRITERIA
from stablemix.plots.canvas import as_svg, get_axes
from stablemix.plots.comparison import Marks, plot_comparison
from stablemix.rollouts import Measurement

if TYPE_CHECKING:
    from matplotlib.axes import Axes

JSON_VERSION = 1
COLUMNS = (
    *("method", "policy", "seed", "given"),
    *("gain", "slem", "slem_error", "bound", "mixing_time", "mixing_time_is_exact"),
    *("rate", "rate_low", "rate_high", "exact_rate", "seconds", "steps", "error"),
)
TEMPLATE = Path(__file__).with_name("report.html.jinja")


class Comparison:
    """Every method's scores on one model. Print it for a table.

    Attributes:
        rows: A dict of `COLUMNS` for each method, policy and seed. A job that failed has one, with its `error`.
        summary: A dict for each method and policy, over its seeds.
        failures: A line for each job that failed.
        name: The environment's id, if it has one. It heads the report.
    """

    def __init__(
        self,
        name: str | None,
        settings: dict[str, Any],
        outcomes: Mapping[Job, Outcome],
        trace_frontier: Callable[..., "Comparison"],
    ) -> None:
        self.name, self.settings, self.mdp = name, settings, next(iter(outcomes)).mdp
        self._jobs = {(job.label, job.seed): (job, outcome) for job, outcome in outcomes.items()}
        self._trace_frontier = trace_frontier
        self._frontiers: dict[str, Comparison] = {}
        self.rows = [row for job, outcome in outcomes.items() for row in _rows(job, outcome)]
        self.summary = [summarise(runs) for runs in by_policy(self.rows)]
        self.failures = [_failure(row) for row in self.rows if row["error"] is not None]

    def policy(self, row: Row) -> Floats:
        """The (S, A) table behind one of `rows`."""
        built = self._jobs[row["method"], row["seed"]][1].built
        if built is None or row["error"] is not None:
            raise KeyError(f"This job failed, so it has no policy. {_failure(row)}")
        return built.policies[row["policy"]]

    def measurement(self, row: Row) -> Measurement:
        """The rollouts behind a row's rate, drawn again from the same seed."""
        return measure(self._jobs[row["method"], row["seed"]][0], self.policy(row))

    def frontier(self, criterion: str | None = None) -> "Comparison":
        """The frontier, with a row for each budget. It is planned on first use, and kept like any other job."""
        criterion = criterion or self.settings["criterion"]
        if criterion not in self._frontiers:
            self._frontiers[criterion] = self._trace_frontier(criterion=criterion)
        return self._frontiers[criterion]

    @property
    def notes(self) -> list[str]:
        """What a reader of the table should know."""
        notes = [
            "Gain, SLEM, bound and mixing time are exact. The rate is fitted to "
            f"{self.settings['rollouts']:,} rollouts of the model from the worst start, and is left out where they "
            "cannot resolve it."
        ]
        if any(row["given"] != "P" for row in self.rows):
            notes.append(
                "Planners are given the transitions P and the rewards. Learners see only samples, and those of "
                "Stable-Baselines3 seek discounted reward, not fast mixing. This is no contest on equal terms."
            )
        if any(row["runs"] > 1 for row in self.summary):
            notes.append("Over seeds: means with 95% Student intervals, and the mixing time's median and range.")
        return notes

    def __str__(self) -> str:
        notes = [textwrap.fill(note, 120) for note in self.notes]
        failures = [f"Failed: {failure}" for failure in self.failures]
        return "\n".join([format_table(HEADER, list(map(cells, self.summary))), "", *notes, *failures])

    def __repr__(self) -> str:
        return f"<Comparison of {len(self.rows):,} rows on {self.mdp!r}>"

    def to_dict(self) -> dict[str, Any]:
        """Everything, fit for JSON: an infinite mixing time is None."""
        return {
            "version": JSON_VERSION,
            "model": self.name,
            "settings": self.settings,
            "rows": list(map(_finite, self.rows)),
            "summary": list(map(_finite, self.summary)),
            "notes": self.notes,
        }

    def to_csv(self, path: FilePath) -> None:
        write_rows(path, COLUMNS, ([row[column] for column in COLUMNS] for row in self.rows))

    def to_json(self, path: FilePath) -> None:
        _write_text(path, json.dumps(self.to_dict(), indent=2, allow_nan=False))

    def to_html(self, path: FilePath) -> None:
        """Write one page that needs no other file: the table, the frontier and each policy's decay."""
        from jinja2 import StrictUndefined, Template

        first_seeds = [runs[0] for runs in by_policy(self.rows)]
        template = Template(TEMPLATE.read_text(encoding="utf-8"), autoescape=True, undefined=StrictUndefined)
        page = template.render(
            comparison=self,
            header=HEADER,
            table=list(map(cells, self.summary)),
            frontiers=[as_svg(self.plot(close_up=near)) for near in (True, False)],
            decays={name_of(row): as_svg(self.measurement(row).plot(get_axes(size=(6, 3.8)))) for row in first_seeds},
        )
        _write_text(path, page)

    def plot(self, ax: "Axes | None" = None, criterion: str | None = None, close_up: bool = False) -> "Axes":
        """Draw every row's gain against its mixing, with the frontier, and return the axes."""
        criterion = choice("criterion", criterion or self.settings["criterion"], list(CRITERIA))
        budgets = [row for row in self.frontier(criterion).rows if row["error"] is None]
        policies = [_marks(name_of(runs[0]), runs, criterion) for runs in by_policy(self.rows)]
        return plot_comparison(
            policies, _marks("frontier", budgets, criterion), CRITERIA[criterion].label, close_up, ax
        )


def _marks(name: str, rows: Sequence[Row], criterion: str) -> Marks:
    method, greedy = (rows[0]["method"], rows[0]["policy"] == "greedy") if rows else (name, False)
    return Marks(name, method, greedy, [row[criterion] for row in rows], [row["gain"] for row in rows])


def _rows(job: Job, outcome: Outcome) -> Iterator[Row]:
    row = dict.fromkeys(COLUMNS) | {"method": job.label, "policy": "", "seed": job.seed, "given": job.method.given}
    if outcome.built is None or outcome.scores is None:
        yield row | {"error": outcome.error}
        return
    cost = {"seconds": outcome.built.seconds, "steps": outcome.built.steps}
    for name, scores in outcome.scores.items():
        never = {"mixing_time": math.inf} if scores["mixing_time"] is None else {}
        yield row | {"policy": name} | scores | never | cost


def _failure(row: Row) -> str:
    seed = "" if row["seed"] is None else f", seed {row['seed']}"
    return f"{row['method']}{seed}: {row['error']}"


def _finite(row: Row) -> Row:
    return {column: None if value == math.inf else value for column, value in row.items()}


def _write_text(path: FilePath, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
