"""The record that every planner returns."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from stablemix.chains.spectrum import eigenvalues
from stablemix.errors import ModelError, PlanningError
from stablemix.evaluation import Evaluation, Law, Model
from stablemix.files import FilePath, write_policy
from stablemix.formatting import format_slem, format_steps
from stablemix.mdp import as_mdp
from stablemix.parameters import number, whole
from stablemix.planning import report, verdict
from stablemix.planning.explanation import Explanation, explain
from stablemix.planning.optimal import solve_optimal
from stablemix.planning.options import Request
from stablemix.planning.record import PlanRecord
from stablemix.planning.saving import read_plan, save_plan
from stablemix.planning.tradeoff import Tradeoff
from stablemix.plots import plan as plots
from stablemix.plots.policy import Policies, plot_policy
from stablemix.quantities import Quantity

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LP_ENTRIES = 50_000  # beyond this cvxpy takes minutes
FEWEST_PLOTTED_STEPS, MOST_PLOTTED_STEPS = 20, 2000  # by default
PLOTTED_TIMES = 300  # in continuous time
MOST_EIGENVALUES = 1500  # a whole spectrum of this size takes seconds


@runtime_checkable
class Estimated(Protocol):
    """A model that was estimated from data."""

    def intervals(self, policy: Plan) -> Any: ...

    def to_dict(self) -> dict[str, object]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Plan(PlanRecord):
    """A policy with its exact long-run values, and how it came about. It is an `Evaluation`, and immutable.

    Print it for a summary. Every value is computed from the policy itself, on first use.

    Attributes:
        stages: The `Evaluation` of each stage's policy, by name: "optimal", then "surrogate" or "refined".
        stage: The name of the one that was chosen.
        status: "optimal" (from `optimal_plan`), "finished", "time_limit", "interrupted" or "infeasible".
        request: The options, with their defaults filled in, as in `plan.request.max_gain_loss`.
    """

    @property
    def caveat(self) -> str:
        """What the model says of its own accuracy, if it only approximates a real system."""
        return self.mdp.caveat

    @cached_property
    def intervals(self) -> Any:
        """If the model is an `Estimate`, the `Intervals` to expect of the real system. Otherwise None."""
        return self.mdp.intervals(self) if isinstance(self.mdp, Estimated) else None

    @cached_property
    def notes(self) -> list[str]:
        """What a reader of the values should know, such as why little was gained."""
        return verdict.notes(self)

    def explain(self) -> Explanation:
        """Where the policy differs from π*, in the model's labels, and what its slowest mode is."""
        return explain(self)

    def rounded(self, step: float = 0.1) -> Plan:
        """A plan that people can follow: every probability is a multiple of `step`, and every limit still holds.

        Args:
            step: 1 divided by a whole number, such as 0.1, 0.25 or 1 / 6. With 1, the policy is deterministic.

        Returns:
            A `Plan` with the same request and one more stage, "rounded".

        Raises:
            ModelError: `step` does not divide 1.
            PlanningError: No such policy was found within the limits. A target law can seldom be held.
        """
        parts = round(1 / number("step", step, 1e-6, 1))
        if not math.isclose(parts * step, 1, rel_tol=1e-6):
            raise ModelError(f"step must be 1 divided by a whole number, such as 0.1 or 0.25, not {step!r}.")
        found: Evaluation | None = self
        if not np.array_equal(np.round(self.policy * parts) / parts, self.policy):
            tradeoff = Tradeoff(self.mdp, self.request, self.optimum.core.policy)
            found = tradeoff.rounded(self.request, self.core.policy, parts)
        if found is None:
            raise PlanningError(f"No policy in steps of {step:g} was found within the limits. Try a finer step.", self)
        return replace(self, stages={**self.stages, "rounded": found}, stage="rounded")

    def to_dict(self) -> dict[str, Any]:
        """Everything that printing the plan shows, fit for JSON."""
        values = report.as_dict(self, self.notes)
        if isinstance(self.mdp, Estimated):
            values |= {"estimate": self.mdp.to_dict(), "intervals": self.intervals.to_dict()}
        return values

    def __str__(self) -> str:
        text = report.as_text(self, self.notes)
        if self.intervals is None:
            return text
        expected = f"In the real system, expect of the policy returned:\n{self.intervals}"
        return f"{self.mdp}\n\nOn the estimate:\n{text}\n\n{expected}"

    def _repr_html_(self) -> str:
        return report.as_html(self, self.notes)

    def save(self, path: FilePath) -> None:
        """Write the plan, with its model, to a versioned archive.

        Args:
            path: The file, which is replaced in one step. No suffix is added.

        Raises:
            OSError: The file cannot be written.
        """
        save_plan(self, path, "plan", {})

    @staticmethod
    def load(path: FilePath) -> Plan:
        """Read a saved plan, or a saved agent's plan. Its values are recomputed from its policies.

        Args:
            path: A file that a plan's or an agent's `save` wrote.

        Returns:
            The plan.

        Raises:
            ModelError: The file is damaged, holds something else, or comes from a later release.
        """
        return load_plan(path, ("plan", "agent"))[0]

    def to_csv(self, path: FilePath) -> None:
        """Write the policy as a table in the model's labels: a row for each state, a column for each action.

        Args:
            path: The file, which is replaced in one step.

        Raises:
            OSError: The file cannot be written.
        """
        write_policy(self.mdp, self.policy, path)

    def plot_policy(self, ax: Axes | None = None) -> Axes:
        """Draw the policy beside π*. Tuple states get an axis each way.

        Args:
            ax: The axes to draw on. By default those of a new figure.

        Returns:
            The axes.
        """
        core, mdp = self.core, self.mdp.core
        tables = core.policy, self.optimum.core.policy, mdp.mask
        return plot_policy(Policies(*tables, core.stationary, mdp.states, mdp.actions), ax)

    def plot_spectrum(self, ax: Axes | None = None) -> Axes:
        """Draw the eigenvalues under π* and the plan, or only the slowest on a large model.

        Args:
            ax: The axes to draw on. By default those of a new figure.

        Returns:
            The axes.
        """
        spectra = {}
        for name, result in self._compared().items():
            slowest = result.chain.mode.eigenvalue
            small = result.chain.n <= MOST_EIGENVALUES
            values = eigenvalues(result.chain.matrix) if small else np.array([1, slowest, np.conj(slowest)])
            if self.mdp.rate is not None:  # what a mode is multiplied by in a unit of time
                values = np.exp(self.mdp.rate * (values - 1))
            spectra[f"{name}, SLEM {format_slem(result.slem, result.slem_error)}"] = values, result.slem
        return plots.plot_spectrum(spectra, "Eigenvalues" if small else "The slowest eigenvalues", ax)

    def plot_response(
        self,
        start: Law = None,
        quantity: Quantity = None,
        ax: Axes | None = None,
        *,
        steps: float | None = None,
        label: str = "",
    ) -> Axes:
        """Draw a fleet's mean reward, or mean `quantity`, after a shock, under π* and under the plan.

        Args:
            start: Where the shock puts the fleet. By default the request's start, or else π*'s slowest state.
            quantity: An (S, A) or (S,) array, or a function of (state, action) labels.
            ax: The axes to draw on. By default those of a new figure.
            steps: How far to follow the fleet, in the model's time. By default a little past the slower recovery.
            label: For the vertical axis.

        Returns:
            The axes.

        Raises:
            ModelError: `start` or `quantity` does not fit the model, or `steps` is not valid.
        """
        goal = self.request.goal
        start = goal.start if start is None else start
        law = self.mdp.law({self.optimum.worst_start(): 1} if start is None else start)
        times = {name: result.mixing_time(goal.epsilon, law) for name, result in self._compared().items()}
        longest = max((time for time in times.values() if time < math.inf), default=math.inf)
        count, every = self._plotted_times(steps, longest)
        curves = {}
        for name, result in self._compared().items():
            legend = f"{name}: gain {result.gain:.4g}, mixing time {format_steps(times[name])}"
            settled = result.response(result.chain.period - 1, result.steady_cycle(law)[0], quantity)
            curves[legend] = result.response(count, law, quantity, every=every), settled
        origin = self.mdp.name_state(law.argmax()) if law.max() == 1 else "the given law"
        label = label or f"mean {'reward' if quantity is None else 'quantity'}"
        return plots.plot_response(np.linspace(0, count * every, count + 1), curves, origin, label, self.mdp.unit, ax)

    def _plotted_times(self, given: float | None, recovery: float) -> tuple[int, float]:
        """The number of intervals to draw, and their length."""
        step = self.mdp.step_time
        if self.mdp.unit is None:
            usual = np.clip(1.2 * recovery, max(FEWEST_PLOTTED_STEPS, 2 * self.chain.period), MOST_PLOTTED_STEPS)
            return int(usual) if given is None else whole("steps", given, 1), 1
        last = max(1.2 * recovery, FEWEST_PLOTTED_STEPS * step) if recovery < math.inf else MOST_PLOTTED_STEPS * step
        return PLOTTED_TIMES, (last if given is None else number("steps", given, 1e-300)) / PLOTTED_TIMES

    def _compared(self) -> dict[str, Evaluation]:
        return {"optimum": self.optimum} if len(self.stages) == 1 else {"optimum": self.optimum, "plan": self}


def load_plan(path: FilePath, kind: str | tuple[str, ...]) -> tuple[Plan, dict[str, Any]]:
    return read_plan(Plan, path, kind)


def optimal_plan(model: Model, *, solver: str | None = None) -> Plan:
    """The deterministic policy with the most gain from every start, on any finite MDP.

    Args:
        model: An `MDP`, or an environment with known transitions.
        solver: "CLARABEL", "SCS" or "ECOS". cvxpy then solves the average-reward linear program first, and policy
            iteration confirms and completes its answer.

    Returns:
        A `Plan` with the single stage "optimal".

    Raises:
        PlanningError: The model is too large for `solver`.

    Examples:
        >>> from stablemix import MDP
        >>> swap = MDP([[[0, 1], [1, 0]]], [[1], [0]], layout="ass")
        >>> optimal_plan(swap).gain
        0.5

    References:
        Puterman, Markov Decision Processes (1994), chapters 8 and 9.
    """
    mdp, start = as_mdp(model), None
    request = Request().given(mdp, solver=solver)
    if request.poster.solver is not None:
        if mdp.P.nnz > MOST_LP_ENTRIES:
            raise PlanningError(f"{mdp!r} is too large for cvxpy's {MOST_LP_ENTRIES:,} transitions. Leave out solver=.")
        from stablemix.planning.surrogate.conic import solve_lp

        start = np.where(mdp.core.mask, solve_lp(mdp.core, request.poster.solver), -1).argmax(axis=1)
    optimum = Evaluation(mdp.core, solve_optimal(mdp.core, start=start).policy)
    return Plan(mdp, {"optimal": optimum}, "optimal", "optimal", request)
