"""Plans made on an estimate: they report what the real system will do, and not only what they believe."""

from functools import cached_property, wraps
from typing import Any

from stablemix import planning
from stablemix.estimation import Estimate, Intervals
from stablemix.planning import Plan


class EstimatedPlan(Plan):
    """A `Plan` whose figures are exact on the estimate, and so flatter it. `intervals` holds the real ones."""

    mdp: Estimate

    @cached_property
    def intervals(self) -> Intervals:
        return self.mdp.intervals(self)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"estimate": self.mdp.to_dict(), "intervals": self.intervals.to_dict()}

    def __str__(self) -> str:
        return (
            f"{self.mdp}\n\nOn the estimate, which flatters a plan that was tuned to it:\n{super().__str__()}\n\n"
            f"In the real system, allowing for that, expect of the policy returned:\n{self.intervals}"
        )


def with_intervals(plan: Plan, model: Any = None) -> Plan:
    """An `EstimatedPlan` if the model, by default the plan's own, is an estimate. Otherwise the plan itself."""
    estimate = model if isinstance(model, Estimate) else plan.mdp
    if isinstance(plan, EstimatedPlan) or not isinstance(estimate, Estimate):
        return plan
    twin = EstimatedPlan.__new__(EstimatedPlan)
    vars(twin).update(vars(plan), mdp=estimate)
    return twin


@wraps(planning.optimal_plan, assigned=["__doc__"])
def optimal_plan(model: Any, **options: Any) -> Plan:
    return with_intervals(planning.optimal_plan(model, **options))
