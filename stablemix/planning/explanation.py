"""A plan in the user's own labels: what it does differently, and what it is still slow to forget."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.criteria.slem import has_fixed_mode
from stablemix.evaluation import Evaluation, Law
from stablemix.formatting import format_slem, format_table, units, wrapped
from stablemix.planning.record import PlanRecord

NOTICEABLE = 0.005  # a change in probability
SHOWN = 12
MOST_STEPS = 20_000  # of a recovery that are followed


class Change(NamedTuple):
    """What the plan does in one state, and what comes of it.

    Attributes:
        state: Its label.
        share: The long-run share of time there.
        optimal, planned: The two rules, as {action: probability}.
        recovery_share: The share of time there while recovering from a shock, for the shock that goes there most.
        recovery_cost: What the change loses there in that time, in the reward's units.
    """

    state: Hashable
    share: float
    optimal: dict[Hashable, float]
    planned: dict[Hashable, float]
    recovery_share: float
    recovery_cost: float


class SlowMode(NamedTuple):
    """`period` is in steps or in `unit`, or None if the mode does not ring. `states` gives the main carriers' shares.

    `fixed` says that the mode's right eigenvector is the same whichever actions are taken in its states.
    It is None where there is no eigenvector to ask, as at SLEM 1.
    """

    slem: float
    error: float
    period: float | None
    states: dict[Hashable, float]
    fixed: bool | None
    why_never: str | None = None
    unit: str | None = None

    def __str__(self) -> str:
        text = f"SLEM {format_slem(self.slem, self.error)}"
        if self.fixed is None:
            return text + (f"; {self.why_never}." if self.why_never else ".")
        name = units(self.unit)
        ringing = "does not ring" if self.period is None else f"rings with a period of {self.period:.3g} {name}"
        carriers = ", ".join(f"{state} ({share:.0%})" for state, share in self.states.items())
        movable = "No choice of action moves it." if self.fixed else "The choice of actions can move it."
        return f"{text}; it {ringing}, and is carried most by {carriers}. {movable}"


@dataclass(frozen=True)
class Explanation:
    """How a plan differs from π*, as `Plan.explain` finds it. Print it for a table.

    Attributes:
        changes: A `Change` for every state where they differ, those that do the most to a recovery first. It has the
            `state`, its `share` of time, and the `optimal` and `planned` rules as {action: probability}.
        n_randomised: The number of states in which the plan draws its action.
        mode: The plan's slowest mode: its `slem`, its `period` if it rings, and the `states` that carry it.
        optimal_mode: The same for π*.
    """

    changes: list[Change]
    n_randomised: int
    mode: SlowMode
    optimal_mode: SlowMode

    def __str__(self) -> str:
        lines = [
            f"The plan differs from the optimum in {len(self.changes):,} states, "
            f"and randomises in {self.n_randomised:,}."
        ]
        if self.changes:
            header = ["state", "time spent", "in a recovery", "cost there", "optimum", "plan"]
            rows = [
                [
                    str(c.state),
                    f"{c.share:.2%}",
                    f"{c.recovery_share:.2%}",
                    f"{c.recovery_cost:.3g}",
                    _rule(c.optimal),
                    _rule(c.planned),
                ]
                for c in self.changes[:SHOWN]
            ]
            lines.append(format_table(header, rows))
        if len(self.changes) > SHOWN:
            lines.append(f"... and {len(self.changes) - SHOWN:,} more")
        modes = (f"The optimum's slowest mode: {self.optimal_mode}", f"The plan's slowest mode: {self.mode}")
        return "\n".join([*lines, *(wrapped(mode) for mode in modes)])

    def to_dict(self) -> dict[str, Any]:
        """Fit for JSON, with labels as text."""
        changes = [
            c._asdict() | {"state": str(c.state), "optimal": _texts(c.optimal), "planned": _texts(c.planned)}
            for c in self.changes
        ]
        modes = {"mode": self.mode, "optimal_mode": self.optimal_mode}
        return {"changes": changes, "n_randomised": self.n_randomised} | {
            name: mode._asdict() | {"states": _texts(mode.states)} for name, mode in modes.items()
        }


def _rule(chances: dict[Hashable, float]) -> str:
    return ", ".join(str(action) if p > 1 - NOTICEABLE else f"{action} {p:.0%}" for action, p in chances.items())


def _texts(by_label: dict[Hashable, float]) -> dict[str, float]:
    return {str(label): value for label, value in by_label.items()}


def _recovery_visits(plan: PlanRecord) -> tuple[Floats, int]:
    """The visits to each state in a mixing time, the most over the shocks that matter, and that number of steps."""
    steps = int(np.clip(plan.chain.quick_time() / plan.mdp.step_time, 1, MOST_STEPS))
    shocks: list[Law] = [{plan.costliest_start(): 1.0}, {plan.optimum.worst_start(): 1.0}, plan.request.goal.start]
    visits = [reduce(np.add, plan.uniformised.laws(steps - 1, shock)) for shock in shocks if shock is not None]
    return np.max(visits, axis=0), steps


def explain(plan: PlanRecord) -> Explanation:
    """A change ranks by its share of all that is done differently, plus its share of what a recovery loses."""
    mdp, optimum, reference = plan.mdp, plan.optimum, plan.recovery.optimum
    moved, (visits, steps) = np.abs(plan.policy - optimum.policy).sum(axis=1) / 2, _recovery_visits(plan)
    values = mdp.r * mdp.step_time + (mdp.P @ reference.bias).reshape(mdp.r.shape)
    costs = visits * ((optimum.policy - plan.policy) * values).sum(axis=1)
    effects = moved * (plan.stationary + visits / steps), np.abs(costs)
    rank = sum(effect / (effect.sum() or 1) for effect in effects)

    def rule(result: Evaluation, s: int) -> dict[Hashable, float]:
        row = result.policy[s]
        return {mdp.actions[a]: float(row[a]) for a in np.argsort(-row).tolist() if row[a] >= NOTICEABLE}

    changed = [s for s in np.argsort(-np.asarray(rank), kind="stable").tolist() if moved[s] >= NOTICEABLE]
    changes = [
        Change(
            mdp.states[s],
            float(plan.stationary[s]),
            rule(optimum, s),
            rule(plan, s),
            float(visits[s] / steps),
            float(costs[s]),
        )
        for s in changed
    ]
    randomised = int((plan.policy.max(axis=1) <= 1 - NOTICEABLE).sum())
    return Explanation(changes, randomised, slowest_mode(plan), slowest_mode(optimum))


def slowest_mode(result: Evaluation) -> SlowMode:
    mode, mdp = result.chain.mode, result.mdp.core
    if mode.share is None or mode.error >= mode.value / 2:
        return SlowMode(result.slem, result.slem_error, None, {}, None, result.why_never, mdp.unit)
    angle = abs(result.chain.exponent(mode.eigenvalue).imag)
    carriers = {mdp.states[s]: float(mode.share[s]) for s in np.argsort(-mode.share)[:4].tolist() if mode.share[s]}
    period = 2 * math.pi / angle if angle * mdp.step_time > 1e-6 else None
    return SlowMode(result.slem, result.slem_error, period, carriers, has_fixed_mode(result), None, mdp.unit)
