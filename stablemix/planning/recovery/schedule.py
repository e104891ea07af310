"""The record that `recover` returns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from stablemix.arrays import Floats, Ints, read_only
from stablemix.evaluation import Evaluation
from stablemix.files import FilePath
from stablemix.parameters import whole
from stablemix.planning.limit import Limit
from stablemix.planning.recovery import report, storage
from stablemix.planning.recovery.acting import Actor
from stablemix.planning.recovery.course import Course
from stablemix.planning.recovery.problem import Problem
from stablemix.planning.recovery.program import Prices, Program
from stablemix.plots.schedule import Curve, plot_recovery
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
        self.mdp, self.then, self.start = then.mdp, then, read_only(start)
        self.steps, self.epsilon, self.limits, self.status = len(policies), epsilon, limits, status
        tables = np.tile(then.policy, (self.steps + 1, 1, 1))
        tables[:-1, self.mdp.analysed] = policies
        self._tables = read_only(tables)
        self.policies = self._tables[:-1]
        self._prices, self._then_is_optimal = prices, then_is_optimal
        self._course = Course(Problem.of(then, start, epsilon, limits), policies)
        self._actor = Actor(self.mdp, self._tables)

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
        return self._actor.act(observation, state, episode_start, deterministic)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the draws of `predict`.

        Args:
            seed: A whole number of 0 or more. With None, the draws differ from run to run.

        Raises:
            ModelError: The seed is not valid.
        """
        self._actor.seed(seed)

    @cached_property
    def _summary(self) -> report.Summary:
        return report.summarise(self._course, self.lower_bound, self.status, self._then_is_optimal, self.mdp.caveat)

    def to_dict(self) -> dict[str, Any]:
        """Everything that printing the schedule shows, fit for JSON."""
        return report.as_dict(self._summary)

    def __str__(self) -> str:
        return report.as_text(self._summary)

    def _repr_html_(self) -> str:
        return report.as_html(self._summary)

    def __repr__(self) -> str:
        return f"<Schedule of {report.counted(self.steps)} with cost {self.cost:.4g} on {self.mdp!r}>"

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
            broken = self._summary.broken
            quantity = next(limit for limit in self.limits if broken is None or limit.name == broken.name)
        table = self._table(quantity)
        last = self._summary.horizon if steps is None else whole("steps", steps, 1)
        curves = [Curve(row.kind, row.legend, row.course.means(table, last)) for row in self._summary.rows]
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
        storage.write_table(path, self.mdp, self._tables, changes_only)

    def save(self, path: FilePath) -> None:
        """Write the schedule, with its model, to a versioned file.

        Args:
            path: The file, which is replaced in one step.

        Raises:
            OSError: The file cannot be written.
        """
        storage.save(path, self._saved())

    def _saved(self) -> storage.Saved:
        options = (self.epsilon, self.limits, self._prices, self.status, self._then_is_optimal)
        return storage.Saved(Evaluation(self.mdp, self.then.policy), self.start, self._course.policies, *options)

    def __reduce__(self) -> tuple[object, ...]:
        """Copies and other processes get the tables, and not the factorisations behind the figures."""
        return type(self), tuple(self._saved())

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
        schedule = cls(*storage.load(path))
        schedule.set_random_seed(seed)
        return schedule
