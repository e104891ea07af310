"""A plan in the user's own labels: what it does differently, and what it is still slow to forget."""

import cmath
import math
import textwrap
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stablemix.criteria.slem import has_fixed_mode
from stablemix.evaluation import Evaluation
from stablemix.formatting import format_slem, format_table

NOTICEABLE = 0.005  # a change in probability
SHOWN = 12


class Change(NamedTuple):
    """`share` is the long-run share of time in the state. The two rules map actions to probabilities."""

    state: Hashable
    share: float
    optimal: dict[Hashable, float]
    planned: dict[Hashable, float]


class SlowMode(NamedTuple):
    """`period` is in steps, or None if the mode does not ring. `states` gives the main carriers' shares.

    `fixed` says that the mode's right eigenvector is the same whichever actions are taken in its states.
    It is None where there is no eigenvector to ask, as at SLEM 1.
    """

    slem: float
    error: float
    period: float | None
    states: dict[Hashable, float]
    fixed: bool | None

    def __str__(self) -> str:
        text = f"SLEM {format_slem(self.slem, self.error)}"
        if self.fixed is None:
            return text + ("; the chain is periodic or has several recurrent classes." if self.slem == 1 else ".")
        ringing = "does not ring" if self.period is None else f"rings with a period of {self.period:.3g} steps"
        carriers = ", ".join(f"{state} ({share:.0%})" for state, share in self.states.items())
        movable = "No choice of action moves it." if self.fixed else "The choice of actions can move it."
        return f"{text}; it {ringing}, and is carried most by {carriers}. {movable}"


@dataclass(frozen=True)
class Explanation:
    """`changes` lists every state where the plan differs from π*, those that matter most first."""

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
            rows = [[str(c.state), f"{c.share:.2%}", _rule(c.optimal), _rule(c.planned)] for c in self.changes[:SHOWN]]
            lines.append(format_table(["state", "time spent", "optimum", "plan"], rows))
        if len(self.changes) > SHOWN:
            lines.append(f"... and {len(self.changes) - SHOWN:,} more")
        modes = (f"The optimum's slowest mode: {self.optimal_mode}", f"The plan's slowest mode: {self.mode}")
        return "\n".join([*lines, *(textwrap.fill(mode, 110, subsequent_indent="  ") for mode in modes)])

    def to_dict(self) -> dict[str, Any]:
        """Fit for JSON, with labels as text."""
        changes = [
            {"state": str(c.state), "share": c.share, "optimal": _texts(c.optimal), "planned": _texts(c.planned)}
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


def explain(plan: Evaluation, optimum: Evaluation) -> Explanation:
    mdp, moved = plan.mdp, np.abs(plan.policy - optimum.policy).sum(axis=1) / 2

    def rule(result: Evaluation, s: int) -> dict[Hashable, float]:
        row = result.policy[s]
        return {mdp.actions[a]: float(row[a]) for a in np.argsort(-row).tolist() if row[a] >= NOTICEABLE}

    changed = [s for s in np.argsort(-moved * plan.stationary, kind="stable").tolist() if moved[s] >= NOTICEABLE]
    changes = [Change(mdp.states[s], float(plan.stationary[s]), rule(optimum, s), rule(plan, s)) for s in changed]
    randomised = int((plan.policy.max(axis=1) <= 1 - NOTICEABLE).sum())
    return Explanation(changes, randomised, slowest_mode(plan), slowest_mode(optimum))


def slowest_mode(result: Evaluation) -> SlowMode:
    mode, mdp = result.chain.mode, result.mdp.core
    if mode.share is None or mode.error >= mode.value / 2:
        return SlowMode(mode.value, mode.error, None, {}, None)
    angle = abs(cmath.phase(mode.eigenvalue))
    carriers = {mdp.states[s]: float(mode.share[s]) for s in np.argsort(-mode.share)[:4].tolist() if mode.share[s]}
    return SlowMode(
        mode.value, mode.error, 2 * math.pi / angle if angle > 1e-6 else None, carriers, has_fixed_mode(result)
    )
