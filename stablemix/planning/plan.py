"""The record that every planner returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from stablemix.errors import PlanningError
from stablemix.evaluation import Evaluation
from stablemix.files import FilePath, write_policy
from stablemix.mdp import MDP, as_mdp
from stablemix.planning import claims
from stablemix.planning.optimal import solve_optimal
from stablemix.planning.request import Request, solver_name

MOST_LP_ENTRIES = 50_000
BINDING = 0.99  # a limit binds once this share of it is used


class Plan(Evaluation):
    """A policy with its exact figures, and how it came about. Print it for a summary.

    Attributes:
        stages: The figures of each stage's policy, by name: "optimal", then "surrogate" or "refined".
        stage: The name of the one that was chosen.
        status: "optimal" (from `optimal_plan`), "finished", "time_limit", "interrupted" or "infeasible".
        request: The options, with their defaults filled in.
        surrogate_value: The convex program's value at its solution.
        surrogate_gap: A proven bound on how far that is below the program's optimum.
        history: The criterion at π* and after each accepted step.
    """

    def __init__(
        self,
        mdp: MDP,
        stages: Mapping[str, Evaluation],
        stage: str,
        status: str,
        request: Request,
        surrogate_value: float | None = None,
        surrogate_gap: float | None = None,
        history: Sequence[float] = (),
    ) -> None:
        self.stages = {name: result.on(mdp) for name, result in stages.items()}
        super().__init__(mdp, self.stages[stage].policy, self.stages[stage].chain)
        self.stage, self.status, self.request, self.history = stage, status, request, tuple(history)
        self.surrogate_value, self.surrogate_gap, self.caveat = surrogate_value, surrogate_gap, mdp.caveat

    @property
    def optimum(self) -> Evaluation:
        """π*, or under a target or side limits the best policy that meets them. It is the first stage."""
        return next(iter(self.stages.values()))

    @property
    def stopped(self) -> bool:
        return self.status in ("time_limit", "interrupted")

    @property
    def gain_loss(self) -> float:
        """The gain given up, in the reward's units."""
        return self.optimum.gain - self.gain

    @property
    def budget(self) -> float | None:
        """The gain that might be given up, in the reward's units, if there was a limit."""
        least = self.request.least_gain(self.optimum.gain)
        return None if least is None else self.optimum.gain - least

    @property
    def distance(self) -> float:
        """‖x − x*‖₂."""
        return float(np.linalg.norm(self.occupancy - self.optimum.occupancy))

    @property
    def limit_values(self) -> list[float]:
        """The long-run average under each side limit."""
        return [float(np.vdot(self.occupancy, limit.quantity)) for limit in self.request.limits]

    @property
    def binding(self) -> list[str]:
        """The names of the limits that are used up."""
        request, names = self.request, []
        if request.delta is not None and self.distance >= BINDING * request.delta:
            names.append("delta")
        if self.budget is not None and self.gain_loss >= BINDING * self.budget:
            names.append("min_gain" if request.least_gain(self.optimum.gain) == request.min_gain else "max_gain_loss")
        if request.max_slem is not None and BINDING * (1 - self.figure()) <= 1 - request.max_slem:
            names.append("max_slem")
        if request.max_mixing_time is not None and self.figure() >= request.max_mixing_time:
            names.append("max_mixing_time")
        for limit, value in zip(request.limits, self.limit_values, strict=True):
            if any(math.isclose(value, end, rel_tol=1e-3, abs_tol=1e-9) for end in (limit.at_least, limit.at_most)):
                names.append(limit.name)
        return names

    def figure(self, result: Evaluation | None = None) -> float:
        """The request's criterion, for this plan or for another policy."""
        result, request = result or self, self.request
        if request.criterion == "mixing_time":
            return result.mixing_time(request.epsilon, request.start)
        return result.slem if request.criterion == "slem" else result.bound

    def objective(self, result: Evaluation | None = None) -> float | None:
        """gain − weight · criterion, where the request has a weight."""
        weight = self.request.weight
        return None if weight is None else (result or self).gain - weight * self.figure(result)

    @property
    def gain_bounds(self) -> claims.GainBounds | None:
        """The poster's bound on the gain lost within δ, and a tighter one."""
        return None if self.request.delta is None else claims.gain_bounds(self.mdp.core, self.request.delta)

    @cached_property
    def sigma_inequality(self) -> claims.Inequality | None:
        """Both sides of the poster's σ₂ inequality for π†. It often fails."""
        if "surrogate" not in self.stages:
            return None
        return claims.sigma_inequality(self.stages["surrogate"].core, self.optimum.core)

    @property
    def notes(self) -> list[str]:
        """What a reader of the figures should know."""
        from stablemix.planning.report import notes

        return notes(self)

    def explain(self) -> Any:
        """An `Explanation`: where the policy differs from π*, and what its slowest mode is."""
        from stablemix.planning.explanation import explain

        return explain(self, self.optimum)

    def to_dict(self) -> dict[str, Any]:
        """Everything that printing the plan shows, fit for JSON."""
        from stablemix.planning.report import as_dict

        if not hasattr(self.mdp, "intervals"):
            return as_dict(self)
        return as_dict(self) | {"estimate": self.mdp.to_dict(), "intervals": self.intervals.to_dict()}  # type: ignore[attr-defined]

    @cached_property
    def intervals(self) -> Any:
        """What to expect of the real system, if the model is an estimate, and otherwise None."""
        return self.mdp.intervals(self) if hasattr(self.mdp, "intervals") else None

    def __str__(self) -> str:
        from stablemix.planning.report import as_text

        if self.intervals is None:
            return as_text(self)
        return (
            f"{self.mdp}\n\nOn the estimate:\n{as_text(self)}\n\n"
            f"In the real system, expect of the policy returned:\n{self.intervals}"
        )

    def save(self, path: FilePath) -> None:
        """Write the plan, with its model, to a versioned file."""
        from stablemix.planning.storage import save_plan

        save_plan(self, path, "plan", {})

    @staticmethod
    def load(path: FilePath) -> Plan:
        """Read a saved plan, or a saved agent's plan. Its figures are recomputed from its policies."""
        from stablemix.planning.storage import load_plan

        return load_plan(path, ("plan", "agent"))[0]

    def to_csv(self, path: FilePath) -> None:
        """Write the policy as a table in the model's labels."""
        write_policy(self.mdp, self.policy, path)

    def plot_policy(self, ax: Any = None) -> Any:
        from stablemix.plots.plan import plot_policy

        return plot_policy(self, ax)

    def plot_spectrum(self, ax: Any = None) -> Any:
        from stablemix.plots.plan import plot_spectrum

        return plot_spectrum(self, ax)

    def plot_response(self, start: Any = None, quantity: Any = None, ax: Any = None, **options: Any) -> Any:
        """A fleet's mean reward or `quantity` after a shock, under π* and under the plan. Options: steps, label."""
        from stablemix.plots.plan import plot_response

        return plot_response(self, start, quantity, ax, **options)


def optimal_plan(model: Any, *, solver: str | None = None) -> Plan:
    """The deterministic policy with the most gain from every start, on any finite MDP.

    With a `solver`, cvxpy solves the average-reward LP first, and policy iteration confirms and completes it.
    """
    mdp, solver, start = as_mdp(model), solver_name(solver), None
    if solver is not None:
        if mdp.P.nnz > MOST_LP_ENTRIES:
            raise PlanningError(f"{mdp!r} is too large for cvxpy's {MOST_LP_ENTRIES:,} transitions. Leave out solver=.")
        from stablemix.planning.surrogate.conic import solve_lp

        start = np.where(mdp.core.mask, solve_lp(mdp.core, solver), -1).argmax(axis=1)
    optimum = Evaluation(mdp.core, solve_optimal(mdp.core, start=start).policy)
    return Plan(mdp, {"optimal": optimum}, "optimal", "optimal", Request(solver=solver))
