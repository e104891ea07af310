"""What a planner found, and the values that follow from it. `Plan` adds printing, plotting and saving."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.criteria import Criterion
from stablemix.evaluation import Evaluation
from stablemix.planning.options import Request
from stablemix.planning.surrogate import claims

BINDING = 0.99  # a limit binds once this share of it is used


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
        for name, ceiling in self.request.speed.ceilings.items():
            if ceiling - self.figure() <= (1 - BINDING) * self.criterion.scale(self.figure()):
                names.append(name)
        for limit, value in zip(self.request.steady.limits, self.limit_values, strict=True):
            if any(math.isclose(value, end, rel_tol=1e-3, abs_tol=1e-9) for end in (limit.at_least, limit.at_most)):
                names.append(limit.name)
        return names

    def figure(self, result: Evaluation | None = None) -> float:
        """The criterion's value for this plan, or for the `Evaluation` of another policy."""
        return self.criterion.value(result or self)

    def objective(self, result: Evaluation | None = None) -> float | None:
        """gain − weight · criterion for this plan or for another policy, or None if the request has no weight."""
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
