"""The curve of gain against mixing, and the simple rules that it is compared with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from stablemix.criteria import DEFAULT_CRITERION, POSTER_CRITERION, CriterionFunction
from stablemix.errors import ModelError
from stablemix.evaluation import Law, Model
from stablemix.formatting import format_table, html_table
from stablemix.mdp import MDP, as_mdp
from stablemix.parameters import numbers
from stablemix.planning import report
from stablemix.planning.fast_mixing import as_plan, checked_request, plan_at, tradeoff_for
from stablemix.planning.limit import Limit
from stablemix.planning.options import DEFAULT_DELTA, DEFAULT_GAIN_LOSS, Request
from stablemix.planning.plan import Plan
from stablemix.planning.stable_lp import checked_poster, plan_in_ball, plan_stable_lp
from stablemix.planning.tradeoff import Tradeoff
from stablemix.plots.plan import plot_frontier

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GAIN_LOSSES = (0.0, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1)


class Frontier(Sequence[Plan]):
    """A sequence of plans, one for each budget or radius, from the smallest up.

    Among budgets, no plan has both less gain and slower mixing than another.
    """

    def __init__(
        self,
        plans: list[Plan],
    ) -> None:
        self._plans = plans

    @overload
    def __getitem__(self, index: int) -> Plan: ...

    @overload
    def __getitem__(self, index: slice) -> list[Plan]: ...

    def __getitem__(self, index: int | slice) -> Plan | list[Plan]:
        return self._plans[index]

    def __reduce__(self) -> tuple[object, ...]:
        return Frontier, (self._plans,)

    def __len__(self) -> int:
        return len(self._plans)

    @cached_property
    def baselines(self) -> dict[str, list[Plan]]:
        """π*, the state form's π† at δ = 0.1, and the two heuristics at each budget.

        Those other than π* know nothing of targets and side limits, so they are left out beside them.
        """
        mdp, request = self[-1].mdp, self[-1].request
        tradeoff = Tradeoff(mdp, request, self[-1].optimum.core.policy)
        found = {"optimal": [as_plan(mdp, tradeoff.optimum, tradeoff.optimum, "optimal", request)]}
        if request.steady.is_free and not any(plan.stopped for plan in self):
            options = {"criterion": POSTER_CRITERION, "time_limit": request.work.time_limit}
            found["surrogate"] = [plan_stable_lp(mdp, delta=DEFAULT_DELTA, refine=False, **options)]
            budgeted = [plan for plan in self if plan.request.max_gain_loss and plan.request.delta is None]
            for name in ("softmax", "epsilon-greedy"):
                found[name] = [_rule(name, mdp, tradeoff, plan.request) for plan in budgeted]
        return found

    @property
    def rows(self) -> list[dict[str, object]]:
        """A flat record for each plan, which `pandas.DataFrame` takes. A time that is infinite is None."""
        return [
            {"max_gain_loss": plan.request.budget.max_gain_loss, "delta": plan.request.poster.delta}
            | plan.headline(plan.request.goal.epsilon, plan.request.goal.start)
            | {"gain_loss": plan.gain_loss, "recovery_cost": plan.recovery_cost(), "status": plan.status}
            for plan in self
        ]

    def to_dict(self) -> dict[str, Any]:
        """The criterion's name and each plan's `to_dict()`, fit for JSON."""
        return {"criterion": self[0].criterion.name, "plans": [plan.to_dict() for plan in self]}

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the gain against the criterion, with the `baselines`.

        Args:
            ax: The axes to draw on. By default those of a new figure.

        Returns:
            The axes.
        """
        criterion = self[0].criterion
        curves = {"frontier": self._plans} | self.baselines
        points = {name: [(criterion.value(plan), plan.gain) for plan in plans] for name, plans in curves.items()}
        return plot_frontier(points, criterion.label, criterion.timed, self[0].mdp.unit, ax)

    def _table(self) -> tuple[list[str], list[list[str]]]:
        if self[0].request.poster.delta is not None:
            return report.table(self[0], [(f"{plan.request.delta:g}", plan) for plan in self], "delta")
        return report.table(self[0], [(f"{100 * plan.request.max_gain_loss:g}%", plan) for plan in self], "budget")

    def __repr__(self) -> str:
        return f"<Frontier of {len(self)} plans by {self[0].criterion.label} on {self[0].mdp!r}>"

    def __str__(self) -> str:
        cut = [f"Stopped early ({plan.status}): the last points may be improved." for plan in self if plan.stopped]
        return "\n".join(
            [format_table(*self._table()), *report.time_notes(self[0].mdp), *cut[:1], self[0].caveat]
        ).rstrip()

    def _repr_html_(self) -> str:
        return html_table(*self._table())


def frontier(
    model: Model,
    gain_losses: Iterable[float] | None = None,
    criterion: str | CriterionFunction = DEFAULT_CRITERION,
    *,
    deltas: Iterable[float] | None = None,
    weight: float | None = None,
    max_recovery_cost: float | None = None,
    target: Law = None,
    limits: Limit | Iterable[Limit] = (),
    start: Law = None,
    epsilon: float = 0.25,
    effort: float = 1.0,
    time_limit: float | None = None,
    seed: int | None = None,
) -> Frontier:
    """A plan for each budget, or for each of the poster's radii. Each search starts from the one before.

    Args:
        model: An `MDP`, or an environment with known transitions.
        gain_losses: Budgets for `FastMixingAgent`, as shares of |g*|. By default seven, from 0 to 10%.
        criterion: As for `FastMixingAgent`. With `deltas`, the default is "slem".
        deltas: Radii for `StableLPAgent`, in place of budgets. The objective never falls as the radius grows.
        weight: With `deltas`, as for `StableLPAgent`.
        max_recovery_cost: As for `FastMixingAgent`.
        target: As for `FastMixingAgent`.
        limits: As for `FastMixingAgent`.
        start: As for `FastMixingAgent`.
        epsilon: As for `FastMixingAgent`.
        effort: As for `FastMixingAgent`.
        seed: As for `FastMixingAgent`.
        time_limit: Seconds for the whole curve.

    Returns:
        A `Frontier`.

    Raises:
        ModelError: An option is not valid, or no single steady state makes sense in the model.
        PlanningError: The target or the limits cannot be met.

    Examples:
        >>> from stablemix import MDP
        >>> swap = MDP([[[0, 1], [1, 0]], [[1, 0], [0, 1]]], [[1, 0], [1, 0]], layout="ass")
        >>> [round(plan.slem, 2) for plan in frontier(swap, [0.05, 0.1], "slem")]
        [0.9, 0.8]
    """
    mdp, plans = as_mdp(model), list[Plan]()
    common = {"max_recovery_cost": max_recovery_cost, "effort": effort, "time_limit": time_limit, "seed": seed}
    if deltas is None:
        if weight is not None:
            raise ModelError("weight is for the poster's method: pass deltas= with it.")
        losses = _ascending("gain_losses", GAIN_LOSSES if gain_losses is None else gain_losses)
        request = checked_request(
            mdp,
            criterion=criterion,
            max_gain_loss=losses[-1],
            target=target,
            limits=limits,
            start=start,
            epsilon=epsilon,
            **common,
        )
        tradeoff = tradeoff_for(mdp, request)
        for loss in losses:
            plans.append(plan_at(mdp, tradeoff, request.given(mdp, max_gain_loss=loss), [plan.core for plan in plans]))
        return Frontier([_undominated(plan, plans, tradeoff) for plan in plans])
    radii, criterion = _ascending("deltas", deltas), POSTER_CRITERION if criterion == DEFAULT_CRITERION else criterion
    request = Request().given(
        mdp, criterion=criterion, delta=radii[-1], weight=weight, limits=limits, epsilon=epsilon, **common
    )
    if gain_losses is not None or target is not None or start is not None or request.steady.limits:
        raise ModelError("deltas sweeps the poster's method, which takes no gain_losses, target, limits or start.")
    tradeoff = Tradeoff(mdp, checked_poster(mdp, request))
    for delta in radii:
        plans.append(plan_in_ball(mdp, tradeoff, request.given(mdp, delta=delta), [plan.core for plan in plans]))
    return Frontier(plans)


def _ascending(name: str, values: Iterable[float]) -> list[float]:
    return sorted(numbers(name, list(values) if isinstance(values, Iterable) else values, 0))


def _undominated(plan: Plan, plans: list[Plan], tradeoff: Tradeoff) -> Plan:
    """The plan, or the fastest of the others that earn at least as much, or the best earner that is as fast."""
    rivals = [other for other in plans if other.gain >= plan.gain]
    best = min(rivals, key=lambda other: (other.figure(), -other.gain, other is not plan))
    return (
        plan
        if best is plan
        else as_plan(plan.mdp, tradeoff.optimum, best.core, plan.status, plan.request, best.history)
    )


def softmax_plan(
    model: Model,
    max_gain_loss: float = DEFAULT_GAIN_LOSS,
    criterion: str | CriterionFunction = DEFAULT_CRITERION,
    *,
    max_recovery_cost: float | None = None,
) -> Plan:
    """The softmax of the optimal Q values, at the temperature that mixes best within the limits.

    Args:
        model: An `MDP`, or an environment with known transitions.
        max_gain_loss: As for `FastMixingAgent`.
        criterion: As for `FastMixingAgent`.
        max_recovery_cost: As for `FastMixingAgent`.

    Returns:
        A `Plan` with the stages "optimal" and "softmax".

    Raises:
        ModelError: An option is not valid, or no single steady state makes sense in the model.
    """
    return _tuned_for(
        "softmax", model, max_gain_loss=max_gain_loss, criterion=criterion, max_recovery_cost=max_recovery_cost
    )


def epsilon_greedy_plan(
    model: Model,
    max_gain_loss: float = DEFAULT_GAIN_LOSS,
    criterion: str | CriterionFunction = DEFAULT_CRITERION,
    *,
    max_recovery_cost: float | None = None,
) -> Plan:
    """The optimal policy with uniformly random actions mixed in, at the rate that mixes best within the limits.

    Args:
        model: An `MDP`, or an environment with known transitions.
        max_gain_loss: As for `FastMixingAgent`.
        criterion: As for `FastMixingAgent`.
        max_recovery_cost: As for `FastMixingAgent`.

    Returns:
        A `Plan` with the stages "optimal" and "epsilon-greedy".

    Raises:
        ModelError: An option is not valid, or no single steady state makes sense in the model.
    """
    return _tuned_for(
        "epsilon-greedy", model, max_gain_loss=max_gain_loss, criterion=criterion, max_recovery_cost=max_recovery_cost
    )


def _tuned_for(name: str, model: Model, **options: object) -> Plan:
    mdp = as_mdp(model)
    request = checked_request(mdp, **options)
    return _rule(name, mdp, tradeoff_for(mdp, request), request)


def _rule(name: str, mdp: MDP, tradeoff: Tradeoff, request: Request) -> Plan:
    problem = tradeoff.problem(request)
    best = min([tradeoff.optimum, tradeoff.rules(problem).best(name)], key=problem.score)
    return Plan(mdp, {"optimal": tradeoff.optimum, name: best}, name, "finished", request)
