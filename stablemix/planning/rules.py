"""Simple rules that trade gain for mixing. They are baselines, candidates that a plan must beat, and its starts."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Bools, Floats
from stablemix.deadline import check_deadline
from stablemix.errors import PlanningError
from stablemix.evaluation import Evaluation
from stablemix.optimize.constraints import Constraint
from stablemix.optimize.coordinates import Coordinates
from stablemix.optimize.path import Start
from stablemix.optimize.problem import Problem
from stablemix.optimize.space import Point, Space, policy_of
from stablemix.planning.baseline import Baseline
from stablemix.planning.optimal import solve_optimal

SHARES = (0.85, 0.7, 0.5, 0.3, 0.1)  # of the largest parameter that fits: less randomness sometimes mixes faster
TRACE = 1e-4  # of every allowed action in a start: one with no probability has no gradient in θ


class Family(NamedTuple):
    """Policies that give up more as a parameter grows from `low` to `high`, and how finely it is worth tuning."""

    policy: Callable[[float], Floats]
    low: float
    high: float
    precision: float = 2e-4


def softmax(advantage: Floats, temperature: float) -> Floats:
    """π(a|s) ∝ exp(Q*(s, a) / temperature)."""
    weights = np.exp(advantage / temperature)
    return weights / weights.sum(axis=1, keepdims=True)


def uniform(allowed: Bools) -> Floats:
    return allowed / allowed.sum(axis=1, keepdims=True)


def epsilon_greedy(policy: Floats, allowed: Bools, epsilon: float) -> Floats:
    """With probability ε, an allowed action drawn uniformly."""
    return (1 - epsilon) * policy + epsilon * uniform(allowed)


def softmax_family(advantage: Floats, allowed: Bools) -> Family:
    """From all but greedy to all but uniform."""
    advantage = np.where(allowed, np.maximum(advantage, -1e300), -np.inf)
    advantage -= advantage.max(axis=1, keepdims=True)
    regrets = -advantage[(advantage > -1e300) & (advantage < 0)]
    span = (1e-6 * float(np.median(regrets)), 1e3 * float(regrets.max())) if len(regrets) else (1.0, 1.0)
    return Family(partial(softmax, advantage), *span)


def tilted_family(optimum: Evaluation, allowed: Bools, steps: Floats) -> Family:
    """The optimal policy for r − β T(s), where T is the expected `steps` to π*'s heaviest state."""
    mdp = optimum.mdp.replace(mask=allowed)
    actions = np.where(allowed, optimum.policy, -1).argmax(axis=1)

    def tilted(price: float) -> Floats:
        nonlocal actions
        policy = solve_optimal(mdp, mdp.r - price * steps[:, None], actions).policy
        actions = policy.argmax(axis=1)
        return policy

    typical = (float(np.ptp(mdp.r[mdp.mask])) or 1.0) / max(float(optimum.stationary @ steps), 1.0)
    return Family(tilted, 1e-5 * typical, 1e2 * typical, 0.03)


def largest_fitting(excess: Callable[[float], float], low: float, high: float, precision: float) -> float:
    """The largest parameter whose excess is at most 0, or `low`. An excess of −1 means that nothing is used.

    It is regula falsi on the logarithms of the parameter and of the share used, with bisection where that crawls.
    """
    over = excess(high)
    if over <= 0:
        return high
    ends, used = [math.log(low), math.log(high)], [-math.inf, math.log1p(over)]
    sides: list[int] = []
    while ends[1] - ends[0] > precision and used[0] < -precision:
        check_deadline()
        share = (used[0] + precision / 2) / (used[0] - used[1])
        crawling = sides[-2:] in ([0, 0], [1, 1]) and not 0.1 < share < 0.9 and min(-used[0], used[1]) > 0.1
        middle = ends[0] + (share if 0 < share < 1 and not crawling and len(sides) < 12 else 0.5) * (ends[1] - ends[0])
        over = excess(math.exp(middle))
        side = 0 if over <= 0 else 1
        ends[side], used[side] = middle, math.log1p(over) if over > -1 else -math.inf
        sides.append(side)
    return math.exp(ends[0])


def tuned(space: Space, coordinates: Coordinates, family: Family, budgets: Sequence[Constraint]) -> float:
    """The parameter that uses up the budgets."""
    near = None

    def excess(parameter: float) -> float:
        nonlocal near
        point = Point(space, coordinates.nearest(family.policy(parameter)), near)
        if not point.is_sound:
            return math.inf
        near = point.law
        return max(each.excess(point.occupancy) - each.tolerance for each in budgets)

    return largest_fitting(excess, family.low, family.high, family.precision) if budgets else family.high


def softened(policy: Floats, allowed: Bools, advantage: Floats) -> Floats:
    """The policy with a trace of every allowed action, and less of those that cost far more than most."""
    regret = np.where(allowed, -advantage, 0).clip(0, 1e300)
    usual = float(np.median(regret[regret > 0])) if regret.any() else 1.0
    weights = np.where(allowed, policy + TRACE * uniform(allowed) / np.maximum(regret / (10 * usual), 1), 0)
    return policy_of(weights, weights)


class Rules:
    """The simple rules for one problem. `budgets` are the constraints that they are tuned to use up."""

    def __init__(self, problem: Problem, baseline: Baseline, budgets: Sequence[Constraint]) -> None:
        self.problem, self.baseline, self.advantage, self.budgets = problem, baseline, baseline.advantage, budgets
        self._parameters: dict[str, float] = {}
        self._fullest: dict[str, Evaluation] = {}
        allowed = problem.space.allowed
        self._families = {
            "softmax": softmax_family(self.advantage, allowed),
            "epsilon-greedy": Family(partial(epsilon_greedy, problem.anchor.policy, allowed), 1e-9, 1.0),
        }

    @cached_property
    def names(self) -> list[str]:
        """The rules worth trying. The tilt takes a dozen solves, which pay on a large model only if it mixes slowly."""
        problem = self.problem
        if problem.is_small or self._pace("softmax") > problem.tuning.slow * problem.anchor.mdp.step_time:
            self._families["tilted"] = tilted_family(problem.anchor, problem.space.allowed, self.baseline.steps_home)
            try:
                self.fullest("tilted")
            except PlanningError:  # a tilt can make a trap too deep for the solvers
                del self._families["tilted"]
        return list(self._families)

    def fullest(self, name: str) -> Evaluation:
        """The rule that uses up the budgets, whatever its recovery costs."""
        if name not in self._fullest:
            problem = self.problem
            self._parameters[name] = tuned(problem.space, problem.coordinates, self._families[name], self.budgets)
            self._fullest[name] = self._member(name, self._parameters[name])
        return self._fullest[name]

    def best(self, name: str, thorough: bool = True) -> Evaluation:
        """The rule within every limit, with less randomness as long as that mixes faster. At worst it is the anchor."""
        problem, best = self.problem, self.fullest(name)
        family, parameter, recovery = self._families[name], self._parameters[name], problem.recovery
        if recovery is not None and recovery.excess(best) > 0:

            def excess(trial: float) -> float:
                result = self._member(name, trial)
                allowance = recovery.allowance(result.gain, result.chain.quick_time())
                return recovery.cost(result) / max(allowance, recovery.rounding, 1e-300) - 1

            parameter = largest_fitting(excess, family.low, parameter, 0.03)
            best = self._member(name, parameter)
        for share in SHARES if thorough and self.budgets else ():
            other = self._member(name, share * parameter)
            if problem.allows(best) and not problem.score(other) < problem.score(best):
                break
            best = other
        return best if problem.allows(best) else problem.anchor

    def _member(self, name: str, parameter: float) -> Evaluation:
        policy = self.problem.coordinates.balanced(self._families[name].policy(parameter))
        return self.problem.feasible(policy) if np.isfinite(policy).all() else self.problem.anchor

    def candidates(self) -> Iterator[Evaluation]:
        """Each rule at its best. A large model can afford the true values of only the one that mixes soonest."""
        if self.problem.is_small:
            yield from map(self.best, self.names)
        else:
            yield self.best(self._soonest, thorough=False)

    @cached_property
    def _soonest(self) -> str:
        return min(self.names, key=self._pace)

    def _pace(self, name: str) -> float:
        return self.fullest(name).chain.quick_time(start=self.baseline.far_start)

    def first_start(self) -> Floats:
        return self.fullest("tilted" if self._soonest == "tilted" else "softmax").policy

    def starts(self, seed: int | None, warm: Sequence[Floats] = ()) -> list[Start]:
        """As many as the model's size affords: any `warm` ones, the rules, and random variations."""
        problem, rng = self.problem, np.random.default_rng(seed or 0)
        allowed, tuning = problem.space.allowed, problem.tuning
        count = tuning.starts(problem.space.n)
        found = [softened(policy, allowed, self.advantage) for policy in (*warm, self.first_start())]
        base = softened(self.fullest("softmax").policy, allowed, self.advantage)
        while len(found) < count:
            if len(found) == 2 and not warm:
                found.append(softened(self.fullest("epsilon-greedy").policy, allowed, self.advantage))
            else:
                noisy = base ** rng.uniform(0.5, 1) * np.exp(rng.standard_normal(allowed.shape))
                found.append(policy_of(noisy, noisy))
        extra = next((extra for most, extra in tuning.random_starts if problem.space.n <= most), 0)
        weights = [np.where(allowed, rng.gamma(0.5, size=allowed.shape) + 1e-3, 0) for _ in range(extra)]
        return [Start(policy) for policy in found[:count]] + [Start(policy_of(each, each), True) for each in weights]
