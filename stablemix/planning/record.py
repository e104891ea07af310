"""What a planner found, and the values that follow from it. `Plan` adds printing, plotting and saving."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.criteria import Criterion
from stablemix.evaluation import Evaluation, Law, analysed_law
from stablemix.optimize.recovery import RecoveryLimit
from stablemix.planning.optimal import solve_optimal
from stablemix.planning.options import Request
from stablemix.planning.surrogate import claims

BINDING = 0.99  # a limit binds once this share of it is used
BINDING_RECOVERY = 0.9  # the search keeps a soft maximum under this limit, and that leaves a few percent


class Trace(NamedTuple):
    """What the solvers saw on their way. Unlike a policy's values, it cannot be recomputed."""

    history: tuple[float, ...] = ()
    surrogate_value: float | None = None
    surrogate_gap: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class PlanRecord(Evaluation):
    """The `Evaluation` of the chosen one among `stages`, which may be given on the model's core."""

    policy: Floats = field(init=False)
    stages: Mapping[str, Evaluation]
    stage: str
    status: str
    request: Request
    trace: Trace = field(default_factory=Trace)

    def __post_init__(self) -> None:
        stages = {name: result.on(self.mdp) for name, result in self.stages.items()}
        vars(self).update(stages=stages, policy=stages[self.stage].policy, chain=stages[self.stage].chain)

    @property
    def history(self) -> tuple[float, ...]:
        """The criterion at π* and after each accepted step."""
        return self.trace.history

    @property
    def surrogate_value(self) -> float | None:
        """The convex program's value at its solution."""
        return self.trace.surrogate_value

    @property
    def surrogate_gap(self) -> float | None:
        """A proven bound on how far `surrogate_value` is below the program's optimum."""
        return self.trace.surrogate_gap

    @cached_property
    def criterion(self) -> Criterion:
        """The criterion that the request names."""
        return self.request.goal.on(self.mdp)

    @property
    def optimum(self) -> Evaluation:
        """π*, or under a target or side limits the best policy that meets them. It is the first stage."""
        return next(iter(self.stages.values()))

    @property
    def stopped(self) -> bool:
        """Whether the time limit or Ctrl-C cut the search short."""
        return self.status in ("time_limit", "interrupted")

    @property
    def gain_loss(self) -> float:
        """The gain given up, in the reward's units."""
        return self.optimum.gain - self.gain

    @property
    def budget(self) -> float | None:
        """The gain that might be given up, in the reward's units, if there was a limit."""
        least = self.request.budget.least_gain(self.optimum.gain)
        return None if least is None else self.optimum.gain - least

    @cached_property
    def recovery(self) -> RecoveryLimit:
        """The limit on the recovery cost."""
        free = self.optimum
        if not self.request.steady.is_free:
            free = Evaluation(self.mdp.core, solve_optimal(self.mdp.core).policy).on(self.mdp)
        return RecoveryLimit(free, self.optimum, self.budget, self.request.budget.max_recovery_cost)

    def recovery_cost(self, start: Law = None) -> float:
        """What a unit loses in all after a shock, against π*, beyond the plan's steady loss: h*(start) − h(start).

        Args:
            start: Where the shock puts it: a state's label or a law. By default the state where this is largest.

        Returns:
            The cost in the reward's units. It is negative where the plan recovers more cheaply than π*.

        Raises:
            ModelError: `start` is not a state or a law of the model.
        """
        costs = self.recovery.costs(self)
        return float(costs.max() if start is None else analysed_law(self.mdp, start) @ costs)

    def costliest_start(self) -> Hashable:
        """The label of the state from which a recovery costs the most."""
        return self.mdp.states[self.mdp.analysed[self.recovery.costs(self).argmax()]]

    @property
    def recovery_limit(self) -> float:
        """The most that `recovery_cost()` was allowed to be: `max_recovery_cost`, or its default for this plan."""
        most = self.request.budget.max_recovery_cost
        return self.recovery.allowance(self.gain, self.mixing_time()) if most is None else most

    @property
    def distance(self) -> float:
        """‖x − x*‖₂."""
        return float(np.linalg.norm(self.occupancy - self.optimum.occupancy))

    @property
    def limit_values(self) -> list[float]:
        """The long-run average under each side limit."""
        return [float(np.vdot(self.occupancy, limit.table)) for limit in self.request.steady.limits]

    @property
    def binding(self) -> list[str]:
        """The names of the limits that are used up."""
        delta, budget, names = self.request.poster.delta, self.request.budget, []
        if delta is not None and self.distance >= BINDING * delta:
            names.append("delta")
        if self.budget is not None and self.gain_loss >= BINDING * self.budget:
            names.append("min_gain" if budget.least_gain(self.optimum.gain) == budget.min_gain else "max_gain_loss")
        if (
            len(self.stages) > 1
            and self.recovery.rounding < self.recovery_cost() >= BINDING_RECOVERY * self.recovery_limit
        ):
            names.append("max_recovery_cost")
        for name, ceiling in self.request.speed.ceilings.items():
            if ceiling - self.figure() <= (1 - BINDING) * self.criterion.scale(self.figure()):
                names.append(name)
        for limit, value in zip(self.request.steady.limits, self.limit_values, strict=True):
            if any(math.isclose(value, end, rel_tol=1e-3, abs_tol=1e-9) for end in (limit.at_least, limit.at_most)):
                names.append(limit.name)
        return names

    def figure(self, result: Evaluation | None = None) -> float:
        """Score a policy by this plan's criterion.

        Args:
            result: The `Evaluation` of another policy on the same model. By default this plan.

        Returns:
            The criterion's value. Lower is better.
        """
        return self.criterion.value(result or self)

    def objective(self, result: Evaluation | None = None) -> float | None:
        """Score a policy by the poster's objective.

        Args:
            result: The `Evaluation` of another policy on the same model. By default this plan.

        Returns:
            gain − weight · criterion, or None if the request has no weight.
        """
        weight = self.request.poster.weight
        return None if weight is None else (result or self).gain - weight * self.figure(result)

    @property
    def gain_bounds(self) -> claims.GainBounds | None:
        """The poster's bound on the gain lost within δ, and a tighter one."""
        delta = self.request.poster.delta
        return None if delta is None else claims.gain_bounds(self.mdp.core, delta)

    @cached_property
    def sigma_inequality(self) -> claims.Inequality | None:
        """Both sides of the σ₂ inequality for π†. The poster claims it of the lifted form."""
        if "surrogate" not in self.stages:
            return None
        return claims.sigma_inequality(self.stages["surrogate"].core, self.optimum.core)
