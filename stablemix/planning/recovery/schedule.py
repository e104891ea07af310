"""The record that `recover` returns."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from stablemix.arrays import Floats, Ints, as_floats, read_only
from stablemix.errors import ModelError
from stablemix.evaluation import Evaluation, evaluate
from stablemix.files import FilePath, pack_mdp, read_archive, unpack_mdp, write_archive, write_rows
from stablemix.files.archive import restoring
from stablemix.files.cells import portable_labels
from stablemix.files.disk import naming
from stablemix.files.export import state_columns
from stablemix.formatting import format_duration
from stablemix.parameters import checked_seed, whole
from stablemix.planning.limit import Limit, checked_limits
from stablemix.planning.recovery.course import Course
from stablemix.planning.recovery.problem import Problem
from stablemix.planning.recovery.program import Prices, Program
from stablemix.planning.recovery.report import Report
from stablemix.plots.plan import plot_recovery
from stablemix.quantities import Quantity, as_quantity

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Schedule:
    """A policy for each step after a shock, and the usual policy from then on. `recover` makes one. Print it.

    Every figure is computed from the tables below, also after loading.

    Attributes:
        policies: (steps, S, A). `policies[t, s, a]` is the chance of action a in state s, t steps after the shock.
        steps: The number of steps before the hand-over.
        then: The usual policy, with its figures. `then.policy` is its table.
        mdp: The model.
        start: The fleet's law at step 0.
        epsilon: The total variation from the steady state that was allowed at the hand-over.
        limits: The limits, each with its quantity as an (S, A) table.
        status: "finished" if the cost is proven to be within 0.2% of the least. Otherwise "time_limit", "interrupted"
            or "stalled". The limits and `epsilon` hold in every case.
    """

    def __init__(
        self,
        then: Evaluation,
        start: Floats,
        policies: Floats,
        epsilon: float,
        limits: tuple[Limit, ...],
        prices: Prices,
        status: str,
        then_is_optimal: bool,
    ) -> None:
        """`policies` and `prices` are on the model's analysed states."""
        problem = Problem.of(then, start, epsilon, limits)
        self.mdp, self.then, self.start = then.mdp, then, read_only(start)
        self.steps, self.epsilon, self.limits, self.status = len(policies), problem.epsilon, limits, status
        tables = np.tile(then.policy, (self.steps + 1, 1, 1))
        tables[:-1, self.mdp.analysed] = policies
        self._tables = read_only(tables)
        self.policies = self._tables[:-1]
        self._prices, self._then_is_optimal = prices, then_is_optimal
        self._course, self._warned = Course(problem, policies), False
        self.set_random_seed()

    @property
    def cost(self) -> float:
        """The reward that a unit loses in all, on average, against following the usual policy from `start`.

        It can be negative only if the usual policy is not the optimal one.
        """
        return self._course.cost

    @cached_property
    def lower_bound(self) -> float:
        """No schedule of this length that meets the limits and `epsilon` costs less. It is proven by duality."""
        program = replace(Program.of(self._course.problem, self.steps), radius=self.epsilon)
        # Any prices give a bound, so it does no harm if rounding on another machine adds or drops a last forecast.
        levels = np.pad(self._prices.levels, (0, program.n_levels))[: program.n_levels]
        return min(program.lower_bound(Prices(levels, self._prices.final)), self.cost)

    @cached_property
    def distance(self) -> float:
        """The total variation from the steady state at the hand-over."""
        return float(self.tv_curve(self.steps)[-1])

    @cached_property
    def peaks(self) -> list[float]:
        """The highest mean of each limit's quantity at any step, after the hand-over too."""
        return [self._course.peak(limit.table[self.mdp.analysed]) for limit in self.limits]

    @cached_property
    def floors(self) -> list[float]:
        """The lowest mean of each limit's quantity at any step, after the hand-over too."""
        return [0.0 - self._course.peak(-limit.table[self.mdp.analysed]) for limit in self.limits]

    def policy_at(self, step: int) -> Floats:
        """The policy that units follow at one step, before or after the hand-over.

        Args:
            step: The steps since the shock.

        Returns:
            The (S, A) table of probabilities.

        Raises:
            ModelError: `step` is not a whole number of 0 or more.
        """
        return self._tables[min(whole("step", step, 0), self.steps)]

    def laws(self, steps: int) -> Iterator[Floats]:
        """The fleet's law at t = 0, ..., steps.

        Args:
            steps: The last step, which may lie after the hand-over.

        Yields:
            S probabilities for each step.

        Raises:
            ModelError: `steps` is not a whole number of 0 or more.
        """
        for analysed in islice(self._course.laws(), whole("steps", steps, 0) + 1):
            law = np.zeros(self.mdp.n_states)
            law[self.mdp.analysed] = analysed
            yield law

    def tv_curve(self, steps: int) -> Floats:
        """The total variation from the steady state at t = 0, ..., steps.

        Args:
            steps: The last step, which may lie after the hand-over.

        Returns:
            The steps + 1 distances.

        Raises:
            ModelError: `steps` is not a whole number of 0 or more.
        """
        return self._course.distances(whole("steps", steps, 0))

    def response(self, steps: int, quantity: Quantity | Limit = None) -> Floats:
        """The fleet's mean of a quantity at t = 0, ..., steps.

        Args:
            steps: The last step, which may lie after the hand-over.
            quantity: An (S, A) or (S,) array, a function of (state, action) labels, or a `Limit`, for its quantity.
                By default it is the reward.

        Returns:
            The steps + 1 means.

        Raises:
            ModelError: `steps` is not valid, or `quantity` does not fit the model.
        """
        return self._course.means(self._table(quantity), whole("steps", steps, 0))

    def _table(self, quantity: Quantity | Limit) -> Floats:
        if isinstance(quantity, Limit):
            quantity = quantity.on(self.mdp, "The quantity").table
        table = self.mdp.r if quantity is None else as_quantity(self.mdp, quantity, "The quantity")
        return table[self.mdp.analysed]

    def predict(
        self,
        observation: object,
        state: ArrayLike | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
    ) -> tuple[Any, Ints]:
        """Draw actions, as a recurrent Stable-Baselines3 model does. Pass the state that it returns to the next call.

        Args:
            observation: One observation, or a batch with one for each unit.
            state: The steps since the shock, for each unit or for all. None means 0.
            episode_start: True for the units whose count starts again from 0.
            deterministic: Take the likeliest action. That is another policy, which need not keep to the limits.

        Returns:
            The actions, and the state for the next call.

        Raises:
            ModelError: An observation is not one of the model's, or `state` is not a count for each unit.
        """
        spaces = getattr(self.mdp, "spaces", None)  # an environment's model has its own observations and actions
        rows = _positions(observation, self.mdp.n_states) if spaces is None else spaces.rows_of(observation)
        steps = _steps(state, episode_start, rows.shape)
        chances = self._tables[np.minimum(steps, self.steps), rows]
        if deterministic:
            self._warn_once()
            chosen = chances.argmax(axis=-1)
        else:
            cumulative = chances.cumsum(axis=-1)
            draws = self._rng.random((*rows.shape, 1)) * cumulative[..., -1:]
            chosen = np.count_nonzero(cumulative[..., :-1] <= draws, axis=-1)
        return chosen if spaces is None else spaces.actions_of(chosen), steps + 1

    def _warn_once(self) -> None:
        if not self._warned and (self._tables.max(axis=-1) < 1).any():
            warnings.warn(
                "deterministic=True takes the likeliest action, so units in one state all act alike and the limits "
                "no longer hold. Pass deterministic=False to evaluate_policy or predict.",
                stacklevel=3,
            )
        self._warned = True

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the draws of `predict`.

        Args:
            seed: A whole number of 0 or more. With None, the draws differ from run to run.

        Raises:
            ModelError: The seed is not valid.
        """
        # Spawned, so that an environment with the same seed draws other numbers.
        self._rng = np.random.default_rng(checked_seed(seed)).spawn(1)[0]

    @cached_property
    def _report(self) -> Report:
        return Report(self._course, self.lower_bound, self.status, self._then_is_optimal, self.mdp.caveat)

    def to_dict(self) -> dict[str, Any]:
        """Everything that printing the schedule shows, fit for JSON."""
        return self._report.as_dict()

    def __str__(self) -> str:
        return self._report.as_text()

    def _repr_html_(self) -> str:
        return self._report.as_html()

    def __repr__(self) -> str:
        return f"<Schedule of {format_duration(self.steps, None)} with cost {self.cost:.4g} on {self.mdp!r}>"

    def plot(
        self, quantity: Quantity | Limit = None, ax: Axes | None = None, *, steps: int | None = None, label: str = ""
    ) -> Axes:
        """Draw the fleet's mean of a quantity under the usual policy, a staggered restart and the schedule.

        Args:
            quantity: As for `response`. By default, that of the first limit that the usual policy would break, or else
                of the first limit, or else the reward.
            ax: The matplotlib axes to draw on. By default, those of a new figure.
            steps: The last step shown. By default, four times the schedule's length.
            label: The quantity's name on the axis.

        Returns:
            The axes.
        """
        if quantity is None and self.limits:
            broken = self._report.broken
            quantity = next(limit for limit in self.limits if broken is None or limit.name == broken.name)
        table, rows = self._table(quantity), self._report.rows.items()
        last = self._report.horizon if steps is None else whole("steps", steps, 1)
        curves = {kind: (row.name, row.course.cost, row.course.means(table, last)) for kind, row in rows}
        if isinstance(quantity, Limit):
            name, bounds = quantity.name or "mean quantity", [quantity.at_least, quantity.at_most]
        else:
            name, bounds = "mean reward" if quantity is None else "mean quantity", []
        return plot_recovery(curves, self.steps, bounds, label or name, ax)

    def to_csv(self, path: FilePath, *, changes_only: bool = False) -> None:
        """Write a table with the columns step, state, and each action's probability under its label.

        The rows of the last step, `steps`, hold the usual policy, for that step and all later ones. Tuple states also
        get a column for each part, as in `Plan.to_csv`.

        Args:
            path: The file, which is replaced in one step.
            changes_only: Leave out the rows of earlier steps that are the same as the usual policy's.

        Raises:
            OSError: The file cannot be written.
        """
        tables, (titles, states) = self._tables, state_columns(self.mdp)
        written = (tables != tables[-1]).any(axis=2) if changes_only else np.ones(tables.shape[:2], dtype=bool)
        written[-1] = True
        rows = ([t, *states[s], *tables[t, s].tolist()] for t in range(len(tables)) for s in np.flatnonzero(written[t]))
        write_rows(path, ["step", *titles, *map(str, portable_labels(self.mdp.actions))], rows)

    def save(self, path: FilePath) -> None:
        """Write the schedule, with its model, to a versioned file.

        Args:
            path: The file, which is replaced in one step.

        Raises:
            OSError: The file cannot be written.
        """
        arrays, facts = pack_mdp(self.mdp)
        arrays |= {
            "then": self.then.policy,
            "start": self.start,
            "policies": self._course.policies,
            "quantities": np.array([limit.table for limit in self.limits]),
            "level_prices": self._prices.levels,
            "final_prices": self._prices.final,
        }
        facts |= {
            "limits": [[limit.name, limit.at_least, limit.at_most] for limit in self.limits],
            "epsilon": self.epsilon,
            "status": self.status,
            "then_is_optimal": self._then_is_optimal,
        }
        write_archive(path, "schedule", arrays, facts)

    def __reduce__(self) -> tuple[object, ...]:
        """Copies and other processes get the tables, and not the factorisations behind the figures."""
        options = (self.epsilon, self.limits, self._prices, self.status, self._then_is_optimal)
        return type(self), (Evaluation(self.mdp, self.then.policy), self.start, self._course.policies, *options)

    @classmethod
    def load(cls, path: FilePath, seed: int | None = None) -> Schedule:
        """Read a saved schedule, ready to act. Nothing is planned again.

        Args:
            path: A file that `save` wrote.
            seed: For the draws of `predict`.

        Returns:
            The schedule.

        Raises:
            ModelError: The file cannot be read, is damaged, or holds something else.
        """
        arrays, facts = read_archive(path, "schedule")
        with naming(path):
            mdp = unpack_mdp(arrays, facts)
        with naming(path), restoring("The saved schedule"):
            then, start = evaluate(mdp, arrays["then"]), mdp.law(arrays["start"])
            listed = zip(arrays["quantities"], facts["limits"], strict=True)
            given = [Limit(each, name=str(name), at_least=low, at_most=high) for each, (name, low, high) in listed]
            policies = np.reshape(list(map(mdp.core.as_policy, arrays["policies"])), (-1, *mdp.core.r.shape))
            prices = _checked_prices(arrays["level_prices"], arrays["final_prices"], mdp.core.n_states)
            limits, status = checked_limits(mdp, given), str(facts["status"])
            then_is_optimal = bool(facts["then_is_optimal"])
            schedule = cls(then, start, policies, facts["epsilon"], limits, prices, status, then_is_optimal)
        schedule.set_random_seed(seed)
        return schedule


def _checked_prices(levels: Floats, final: Floats, n_states: int) -> Prices:
    prices = Prices(as_floats(levels, "level_prices"), as_floats(final, "final_prices"))
    if prices.levels.ndim != 1 or prices.final.shape != (n_states,):
        raise ValueError("its prices have the wrong shape")
    if not all((np.isfinite(values) & (values >= 0)).all() for values in prices):
        raise ValueError("its prices must be finite, and 0 or more")
    return prices


def _positions(observation: object, n_states: int) -> Ints:
    """For a model with no environment, whose observations are the positions of its labels."""
    given = np.asarray(observation)
    if given.dtype.kind not in "iuf" or not np.isin(given, np.arange(n_states)).all():
        raise ModelError(
            f"An observation is a state's position, from 0 to {n_states - 1}, not {observation!r}. "
            "For a label, pass mdp.state_index(label)."
        )
    return given.astype(np.intp)


def _steps(state: ArrayLike | None, episode_start: ArrayLike | None, shape: tuple[int, ...]) -> Ints:
    steps = as_floats(0 if state is None else state, "state")
    if not (np.isfinite(steps) & (steps >= 0) & (steps == np.round(steps))).all():
        raise ModelError(f"state counts the steps since the shock, in whole numbers from 0, but it is {state!r}.")
    restarted = as_floats(False if episode_start is None else episode_start, "episode_start") != 0
    for name, values in (("state", steps), ("episode_start", restarted)):
        if values.size != 1 and values.shape != shape:
            raise ModelError(f"{name} has shape {values.shape}, but the observations are for {shape} units.")
    counts = np.where(restarted, 0, steps).astype(np.int64)
    return np.full(shape, counts.item()) if counts.size == 1 else counts
