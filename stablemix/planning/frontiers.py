"""The curve of gain against mixing, and the simple rules that it is compared with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from stablemix.criteria import DEFAULT_CRITERION, POSTER_CRITERION, CriterionFunction
from stablemix.evaluation import Evaluation, Law, Model
from stablemix.formatting import format_table, html_table
from stablemix.mdp import MDP, as_mdp
from stablemix.parameters import numbers
from stablemix.planning import report
from stablemix.planning.fast_mixing import as_plan, checked_request, plan_at, tradeoff_for
from stablemix.planning.limit import Limit
from stablemix.planning.options import DEFAULT_DELTA, DEFAULT_GAIN_LOSS, Request
from stablemix.planning.plan import Plan
from stablemix.planning.rules import epsilon_greedy, softmax, temperatures, tuned_parameter
from stablemix.planning.stable_lp import plan_stable_lp
from stablemix.planning.tradeoff import Tradeoff
from stablemix.plots.plan import plot_frontier

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GAIN_LOSSES = (0.0, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1)


class Frontier(Sequence[Plan]):
    """One plan for each budget, from the smallest up. None has both less gain and slower mixing than another."""

    def __init__(self, plans: list[Plan], tradeoff: Tradeoff) -> None:
        self._plans, self._tradeoff = plans, tradeoff

    @overload
    def __getitem__(self, index: int) -> Plan: ...

    @overload
    def __getitem__(self, index: slice) -> list[Plan]: ...

    def __getitem__(self, index: int | slice) -> Plan | list[Plan]:
        return self._plans[index]

    def __len__(self) -> int:
        return len(self._plans)

    @cached_property
    def baselines(self) -> dict[str, list[Plan]]:
        """π*, the state form's π† at δ = 0.1, and the two heuristics at each budget.

        Those other than π* know nothing of targets and side limits, so they are left out beside them.
        """
        tradeoff, mdp, request = self._tradeoff, self[0].mdp, self[0].request
        found = {"optimal": [as_plan(mdp, tradeoff.optimum, tradeoff.optimum, "optimal", request)]}
        if request.steady.is_free and not tradeoff.deadline.stopped:
            options = {"criterion": POSTER_CRITERION, "time_limit": request.work.time_limit}
            found["surrogate"] = [plan_stable_lp(mdp, delta=DEFAULT_DELTA, refine=False, **options)]
            for name in ("softmax", "epsilon-greedy"):
                found[name] = [_rule(name, mdp, tradeoff, plan.request) for plan in self if plan.request.max_gain_loss]
        return found

    def to_dict(self) -> dict[str, Any]:
        return {"criterion": self[0].criterion.name, "plans": [plan.to_dict() for plan in self]}

    def plot(self, ax: Axes | None = None) -> Axes:
        criterion = self[0].criterion
        curves = {"frontier": self._plans} | self.baselines
        points = {name: [(criterion.value(plan), plan.gain) for plan in plans] for name, plans in curves.items()}
        return plot_frontier(points, criterion.label, criterion.timed, ax)

    def _table(self) -> tuple[list[str], list[list[str]]]:
        return report.table(self[0], {f"{100 * plan.request.max_gain_loss:g}%": plan for plan in self}, "budget")

    def __str__(self) -> str:
        cut = [f"Stopped early ({plan.status}): the last points may be improved." for plan in self if plan.stopped]
        return "\n".join([format_table(*self._table()), *cut[:1], self[0].caveat]).rstrip()

    def _repr_html_(self) -> str:
        return html_table(*self._table())


def frontier(
    model: Model,
    gain_losses: Iterable[float] = GAIN_LOSSES,
    criterion: str | CriterionFunction = DEFAULT_CRITERION,
    *,
    target: Law = None,
    limits: Limit | Iterable[Limit] = (),
    start: Law = None,
    epsilon: float = 0.25,
    effort: float = 1.0,
    time_limit: float | None = None,
    seed: int | None = None,
) -> Frontier:
    """The fastest mixing at each budget, a share of |g*|. Each search starts from the one before.

    The other options are those of `FastMixingAgent`; `time_limit` is for the whole curve.
    """
    mdp = as_mdp(model)
    losses = numbers("gain_losses", list(gain_losses) if isinstance(gain_losses, Iterable) else gain_losses, 0)
    common = checked_request(
        mdp,
        criterion=criterion,
        target=target,
        limits=limits,
        start=start,
        epsilon=epsilon,
        effort=effort,
        time_limit=time_limit,
        seed=seed,
    )
    tradeoff = tradeoff_for(mdp, common)
    plans: list[Plan] = []
    for loss in sorted(losses):
        plans.append(plan_at(mdp, tradeoff, common.given(mdp, max_gain_loss=loss), [plan.core for plan in plans]))
    return Frontier([_undominated(plan, plans, tradeoff) for plan in plans], tradeoff)


def _undominated(plan: Plan, plans: list[Plan], tradeoff: Tradeoff) -> Plan:
    """The plan, or the fastest of the others that earn at least as much, or the best earner that is as fast."""
    rivals = [other for other in plans if other.gain >= plan.gain]
    best = min(rivals, key=lambda other: (other.figure(), -other.gain, other is not plan))
    return (
        plan
        if best is plan
        else as_plan(plan.mdp, tradeoff.optimum, best.core, plan.status, plan.request, best.history)
    )


def softmax_plan(model: Model, max_gain_loss: float = DEFAULT_GAIN_LOSS, criterion: str = DEFAULT_CRITERION) -> Plan:
    """The softmax of the optimal Q values, at the temperature that mixes best within the budget."""
    return _tuned_for("softmax", as_mdp(model), max_gain_loss=max_gain_loss, criterion=criterion)


def epsilon_greedy_plan(
    model: Model, max_gain_loss: float = DEFAULT_GAIN_LOSS, criterion: str = DEFAULT_CRITERION
) -> Plan:
    """The optimal policy with uniformly random actions mixed in, at the rate that mixes best within the budget."""
    return _tuned_for("epsilon-greedy", as_mdp(model), max_gain_loss=max_gain_loss, criterion=criterion)


def _tuned_for(name: str, mdp: MDP, **options: object) -> Plan:
    request = checked_request(mdp, **options)
    return _rule(name, mdp, tradeoff_for(mdp, request), request)


def _rule(name: str, mdp: MDP, tradeoff: Tradeoff, request: Request) -> Plan:
    """Find the most randomness that the budget allows, and take the best of it and of some with less."""
    baseline = tradeoff.baseline
    optimum, least_gain = baseline.optimum, request.budget.least_gain(baseline.optimum.gain)
    assert least_gain is not None

    def member(parameter: float) -> Evaluation:
        if name == "softmax":
            return Evaluation(optimum.mdp, softmax(baseline.advantage, parameter))
        return Evaluation(optimum.mdp, epsilon_greedy(optimum.policy, baseline.allowed, parameter))

    span = temperatures(baseline.advantage) if name == "softmax" else (1e-9, 1.0)
    most = tuned_parameter(lambda parameter: member(parameter).gain >= least_gain, *span, 1e-5)
    shares = (1, 0.85, 0.7, 0.5, 0.3, 0.1) if optimum.mdp.n_states <= tradeoff.tuning.small else (1, 0.5)
    fitting = [result for share in shares if (result := member(most * share)).gain >= least_gain]
    best = min([optimum, *fitting], key=tradeoff.criterion.value)
    return Plan(mdp, {"optimal": optimum, name: best}, name, "finished", request)
