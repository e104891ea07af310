"""The curve of gain against mixing, and the heuristics that it is compared with."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, overload

from stablemix.deadline import Deadline
from stablemix.evaluation import Evaluation
from stablemix.formatting import format_table
from stablemix.mdp import MDP, as_mdp
from stablemix.parameters import numbers
from stablemix.planning.fast_mixing import DEFAULT_GAIN_LOSS, Tradeoff, checked
from stablemix.planning.heuristics import epsilon_greedy, softmax, temperatures, tuned_parameter
from stablemix.planning.optimiser.space import SMALL
from stablemix.planning.plan import Plan
from stablemix.planning.report import FIGURES, figures
from stablemix.planning.request import DEFAULT_DELTA, Request
from stablemix.planning.stable_lp import plan_stable_lp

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
        """π*, the poster's π† at δ = 0.1, and the two heuristics at each budget.

        Those other than π* know nothing of targets and side limits, so they are left out beside them.
        """
        tradeoff, request = self._tradeoff, self[0].request
        found = {"optimal": [tradeoff.as_plan(tradeoff.baseline.optimum, request, "optimal")]}
        if request.target is None and not request.limits and not tradeoff.deadline.stopped:
            poster = Request(delta=DEFAULT_DELTA, refine=False)
            found["surrogate"] = [plan_stable_lp(tradeoff.mdp, poster, tradeoff.deadline.limit)]
            for name in ("softmax", "epsilon-greedy"):
                found[name] = [_heuristic(name, tradeoff, plan.request) for plan in self if plan.request.max_gain_loss]
        return found

    def to_dict(self) -> dict[str, Any]:
        return {"criterion": self[0].request.criterion, "plans": [plan.to_dict() for plan in self]}

    def plot(self, ax: Any = None) -> Any:
        from stablemix.plots.frontier import plot_frontier

        return plot_frontier(self, ax)

    def __str__(self) -> str:
        rows = [[f"{100 * plan.request.max_gain_loss:g}%", *figures(plan, plan)] for plan in self]  # type: ignore[operator]
        cut = [f"Stopped early ({plan.status}): the last points may be improved." for plan in self if plan.stopped]
        return "\n".join([format_table(["budget", *FIGURES], rows), *cut[:1], self[0].caveat]).rstrip()


def frontier(
    model: Any,
    gain_losses: Iterable[float] = GAIN_LOSSES,
    criterion: str = "slem",
    *,
    target: Any = None,
    limits: Any = (),
    start: Any = None,
    epsilon: float = 0.25,
    time_limit: float | None = None,
    seed: int | None = None,
) -> Frontier:
    """The fastest mixing at each budget, a share of |g*|. Each search starts from the one before.

    The other options are those of `FastMixingAgent`; `time_limit` is for the whole curve.
    """
    mdp, deadline = as_mdp(model), Deadline(time_limit)
    losses = numbers("gain_losses", list(gain_losses) if isinstance(gain_losses, Iterable) else gain_losses, 0)
    common = checked(mdp, Request(criterion, 0.0, target=target, limits=limits, start=start, epsilon=epsilon))
    requests = sorted((checked(mdp, replace(common, max_gain_loss=loss)) for loss in losses), key=_budget)
    tradeoff, plans = Tradeoff(mdp, common, deadline, seed), []
    found: list[Evaluation] = []
    for request in requests:
        plans.append(tradeoff.plan(request, found))
        found.append(plans[-1].core)
    return Frontier([_undominated(plan, plans, tradeoff) for plan in plans], tradeoff)


def _budget(request: Request) -> float:
    return request.max_gain_loss or 0.0


def _undominated(plan: Plan, plans: list[Plan], tradeoff: Tradeoff) -> Plan:
    """The plan, or the fastest of the others that earn at least as much, or the richest that is as fast."""
    rivals = [other for other in plans if other.gain >= plan.gain]
    best = min(rivals, key=lambda other: (tradeoff.figure(other.core), -other.gain, other is not plan))
    if best is plan:
        return plan
    return tradeoff.as_plan(best.core, plan.request, plan.status, best.history)


def softmax_plan(model: Any, max_gain_loss: float = DEFAULT_GAIN_LOSS, criterion: str = "slem") -> Plan:
    """The softmax of the optimal Q values, at the temperature that mixes best within the budget."""
    return _tuned_for("softmax", as_mdp(model), Request(criterion, max_gain_loss))


def epsilon_greedy_plan(model: Any, max_gain_loss: float = DEFAULT_GAIN_LOSS, criterion: str = "slem") -> Plan:
    """The optimal policy with uniformly random actions mixed in, at the rate that mixes best within the budget."""
    return _tuned_for("epsilon-greedy", as_mdp(model), Request(criterion, max_gain_loss))


def _tuned_for(name: str, mdp: MDP, request: Request) -> Plan:
    request = checked(mdp, request)
    return _heuristic(name, Tradeoff(mdp, request, Deadline(), None), request)


def _heuristic(name: str, tradeoff: Tradeoff, request: Request) -> Plan:
    """Find the most randomness that the budget allows, and take the best of it and of some with less."""
    baseline = tradeoff.baseline
    optimum, least_gain = baseline.optimum, request.least_gain(baseline.optimum.gain)
    assert least_gain is not None

    def member(parameter: float) -> Evaluation:
        if name == "softmax":
            return Evaluation(optimum.mdp, softmax(baseline.advantage, parameter))
        return Evaluation(optimum.mdp, epsilon_greedy(optimum.policy, baseline.allowed, parameter))

    span = temperatures(baseline.advantage) if name == "softmax" else (1e-9, 1.0)
    most = tuned_parameter(lambda parameter: member(parameter).gain >= least_gain, *span, 1e-5)
    shares = (1, 0.85, 0.7, 0.5, 0.3, 0.1) if optimum.mdp.n_states <= SMALL else (1, 0.5)
    fitting = [result for share in shares if (result := member(most * share)).gain >= least_gain]
    best = min([optimum, *fitting], key=tradeoff.figure)
    return Plan(tradeoff.mdp, {"optimal": optimum, name: best}, name, "finished", request)
