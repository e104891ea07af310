"""Plans made on an estimate, whose reports say what to expect of the real system."""

from functools import cached_property, wraps
from typing import Any

from stablemix import planning
from stablemix.envs import GridModel
from stablemix.errors import ModelError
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
            f"{self.mdp}\n\nOn the estimate:\n{super().__str__()}\n\n"
            f"In the real system, allowing for that, expect of the policy returned:\n{self.intervals}"
        )


def qualified(plan: Plan, model: Any = None) -> Plan:
    """The plan as the kind that its model calls for. `model` restores what a loaded plan has forgotten."""
    mdp = model if isinstance(model, Estimate | GridModel) else plan.mdp
    kind = EstimatedPlan if isinstance(mdp, Estimate) else Plan
    if mdp is plan.mdp and isinstance(plan, kind):
        return plan
    if mdp.mask.shape != plan.mdp.mask.shape:
        raise ModelError(f"The plan was made on {plan.mdp!r}, which does not fit {mdp!r}.")
    twin = kind.__new__(kind)
    vars(twin).update(vars(plan), mdp=mdp, caveat=mdp.caveat)
    return twin


@wraps(planning.optimal_plan, assigned=["__doc__"])
def optimal_plan(model: Any, **options: Any) -> Plan:
    return qualified(planning.optimal_plan(model, **options))
