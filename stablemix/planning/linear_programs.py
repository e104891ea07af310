"""Linear programs, by SciPy's HiGHS."""

from typing import TYPE_CHECKING

from stablemix.arrays import Floats
from stablemix.errors import PlanningError

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

INFEASIBLE = 2  # linprog's status


def linprog(cost: Floats, **program: object) -> "OptimizeResult | None":
    """The solved program, or None if it is infeasible. Tolerances are loosened until HiGHS can meet them."""
    from scipy import optimize  # slow to import, and most plans never need it

    for tolerance in (1e-10, 1e-9, 1e-7):
        options = {"primal_feasibility_tolerance": tolerance, "dual_feasibility_tolerance": tolerance}
        result = optimize.linprog(cost, options=options, **program)
        if result.success:
            return result
    if result.status == INFEASIBLE:
        return None
    raise PlanningError(f"A linear program could not be solved: {result.message}")
