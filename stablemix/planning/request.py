"""What a planner was asked, checked once and kept with the plan."""

import math
from dataclasses import dataclass, replace
from typing import Any

from stablemix.errors import ModelError
from stablemix.evaluation import analysed_law
from stablemix.mdp import MDP
from stablemix.parameters import choice, number, whole
from stablemix.planning.limit import Limit

DEFAULT_DELTA = 0.1
CRITERIA = ("slem", "mixing_time", "bound")
FORMS = ("state", "lifted")
NORMS = ("spectral", "frobenius")
SOLVERS = ("CLARABEL", "SCS", "ECOS")


@dataclass(frozen=True, eq=False)
class Request:
    """The options of every planner. Those that a planner does not have keep their defaults."""

    criterion: str = "slem"
    max_gain_loss: float | None = None
    min_gain: float | None = None
    # StableLPAgent
    delta: float | None = None
    weight: float | None = None
    form: str = "state"
    norm: str = "spectral"
    refine: bool = True
    solver: str | None = None
    # FastMixingAgent
    max_slem: float | None = None
    max_mixing_time: int | None = None
    target: Any = None
    limits: tuple[Limit, ...] = ()
    start: Any = None
    epsilon: float = 0.25

    def on(self, mdp: MDP) -> "Request":
        """The request checked against a model, with its laws and quantities as arrays."""
        checked: dict[str, Any] = {
            name: check(name, getattr(self, name), least, most)
            for name, check, least, most in (
                ("max_gain_loss", number, 0, math.inf),
                ("min_gain", number, -math.inf, math.inf),
                ("delta", number, 0, math.inf),
                ("weight", number, 0, math.inf),
                ("max_slem", number, 0, 1),
                ("max_mixing_time", whole, 1, math.inf),
            )
            if getattr(self, name) is not None
        }
        checked["epsilon"] = number("epsilon", self.epsilon, 1e-10, 0.999)
        for name, choices in (("criterion", CRITERIA), ("form", FORMS), ("norm", NORMS)):
            choice(name, getattr(self, name), choices)
        laws = {name: _law(mdp, getattr(self, name), name) for name in ("target", "start")}
        return replace(self, solver=solver_name(self.solver), limits=_limits(mdp, self.limits), **laws | checked)

    def least_gain(self, optimal_gain: float) -> float | None:
        """The stricter of the two limits on the gain, if there is one."""
        by_share = None if self.max_gain_loss is None else optimal_gain - self.max_gain_loss * abs(optimal_gain)
        return max((gain for gain in (by_share, self.min_gain) if gain is not None), default=None)


def solver_name(solver: str | None) -> str | None:
    return None if solver is None else choice("solver", str(solver).upper(), SOLVERS)


def _law(mdp: MDP, given: Any, name: str) -> Any:
    if given is None:
        return None
    analysed_law(mdp, given, name)
    return mdp.law(given, name)


def _limits(mdp: MDP, limits: Any) -> tuple[Limit, ...]:
    limits = [limits] if isinstance(limits, Limit) else list(limits or ())
    for limit in limits:
        if not isinstance(limit, Limit):
            raise ModelError(f"limits takes Limit(quantity, at_most=...) objects, not a {type(limit).__name__}.")
    return tuple(limit.on(mdp, f"limit {place}") for place, limit in enumerate(limits, 1))
