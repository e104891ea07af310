"""Close the gap between the cheapest schedule found and the best bound proven.

The rounds aim a margin inside each condition, so that a pass meets the true conditions before the rounds converge.
Only such a pass is ever kept. The margins shrink with the gap. HiGHS settles the small programs on which the passes
stall.
"""

import math

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, summing
from stablemix.deadline import Deadline
from stablemix.planning.recovery.program import Outcome, Prices, Program
from stablemix.planning.recovery.rounds import Point, first_point, next_point

GAP = 0.002  # the share of its cost by which a finished schedule may exceed the bound
NEGLIGIBLE = 1e-9  # of a sum's terms: a gap or a proof this small may be rounding
MOST_PASSES = 10_000  # most programs need 300 to 2,000
FEWEST_PASSES_BEFORE_HIGHS = 500
ENTRIES_PER_PASS = 10  # HiGHS gets its turn after a pass for every so many of its entries: about the time that it needs
HIGHS_MARGINS = (1e-8, 0.0)  # first beyond its tolerance, and then none, for conditions that leave no room
HIGHS_TOLERANCE = 1e-9  # its own default, 1e-7, is more than the smallest epsilon
INFEASIBLE = 2  # linprog's status

FIRST_ITERATIONS, MORE_ITERATIONS = 30, 5  # of L-BFGS in a round: early rounds need not be solved well
SOFTENING = 0.6  # the stiffness falls by at most this factor in a round, down to the cost of a step
HASTE_SHARE = 0.15  # or to this share of radius × its price, which is more where the steps barely suffice

WIDEST_LEVEL_MARGIN = 0.01
WIDEST_RADIUS_MARGIN = 0.3  # of the radius. The final law converges last, and its price is often low
MARGINS_SHARE = 0.3  # of the gap, that the margins may cost
WIDEST_GAP = 0.1  # of the cost: the gap that the margins assume until a smaller one is proven
NARROWING = 4  # of the margins that are proven to leave no schedule


class Solver:
    """Works on one program for as long as a question needs, and keeps its best for the next question.

    Attributes:
        policies: The cheapest admitted policies so far, or None.
        cost: Their cost, or infinity.
        bound: No admitted schedule costs less. It is infinite once it is proven that there is none.
        prices: Those that prove a finite bound.
    """

    def __init__(self, program: Program, deadline: Deadline) -> None:
        self.program, self._deadline = program, deadline
        self.policies: Floats | None = None
        self.cost, self.prices = math.inf, program.no_prices()
        self.bound = program.lower_bound(self.prices)
        self.passes = self._rounds = 0
        usual = program.usual_policies()
        self._point = first_point(program, usual, self.offer(usual))
        if program.steps == 0:
            self.bound = self.cost
        regrets = np.abs(program.costs[np.isfinite(program.costs) & (program.costs != 0)])
        self._costless = len(regrets) == 0
        self._unit = 1.0 if self._costless else float(np.quantile(regrets, 0.25))  # ruinous actions do not move it
        self._stiffness = self._unit
        self._widest = np.append(np.full(program.n_levels, WIDEST_LEVEL_MARGIN), WIDEST_RADIUS_MARGIN * program.radius)
        self._margins = self._widest
        entries = program.steps * program.problem.then.mdp.P.nnz
        self._turn_of_highs: float = max(entries / ENTRIES_PER_PASS, FEWEST_PASSES_BEFORE_HIGHS)

    @property
    def finished(self) -> bool:
        """Whether the cost is proven to be near the least, or the program to be infeasible."""
        if self.policies is None:
            return self.bound == math.inf
        return self.cost - self.bound <= GAP * abs(self.cost) + NEGLIGIBLE * self._unit

    def minimise(self) -> None:
        while not self.finished and self.passes < MOST_PASSES:
            self._advance()

    def reaches(self, ceiling: float = math.inf, most_passes: int = MOST_PASSES) -> bool:
        """Whether an admitted schedule is found that costs no more than `ceiling`."""
        while self.policies is None or self.cost > ceiling:
            if self.finished or self.bound > ceiling or self.passes >= most_passes:
                return False
            self._advance()
        return True

    def offer(self, policies: Floats) -> Outcome:
        """Follow the policies, and keep them if they are the best so far."""
        outcome = self.program.follow(policies)
        if outcome.cost < self.cost and self.program.admits(outcome):
            self.policies, self.cost = policies.copy(), outcome.cost
        return outcome

    def _pass(self, policies: Floats) -> Outcome:
        self._deadline.tick()
        self.passes += 1
        return self.offer(policies)

    def _prove(self, prices: Prices) -> None:
        bound = self.program.lower_bound(prices)
        if bound > self.bound:
            self.prices, self.bound = prices, bound

    def _advance(self) -> None:
        if self.passes >= self._turn_of_highs:
            self._turn_of_highs = math.inf
            self._ask_highs()
            return
        iterations = FIRST_ITERATIONS + MORE_ITERATIONS * self._rounds
        point = next_point(self.program, self._point, self._stiffness, self._margins, iterations, self._pass)
        self._rounds += 1
        self._prove(point.prices)
        if self.policies is not None or not self._out_of_reach(point.prices):
            self._point = point
            self._adapt(point)

    def _ask_highs(self) -> None:
        for margin in HIGHS_MARGINS:
            self._deadline.tick()
            infeasible = self._solve_in_full(margin) == INFEASIBLE
            if self.finished:
                return
        if infeasible and self.policies is None:
            self.bound = math.inf

    def _solve_in_full(self, margin: float) -> int:
        """Give HiGHS the program with every condition tightened by `margin`, check its answer, and return its status.

        The variables are y₀, ..., y_{T−1}, μ, and the excess e ≥ μ − target, whose sum is the total variation.
        """
        from scipy.optimize import linprog

        program, unit = self.program, self._unit
        steps, (n_states, n_actions) = program.steps, program.costs.shape
        states, barred = sp.eye_array(n_states), np.isinf(program.costs).ravel()
        leaving = summing(np.arange(n_states).repeat(n_actions), n_states)
        flow = sp.kron(sp.eye_array(steps + 1, steps), leaving)
        flow -= sp.kron(sp.eye_array(steps + 1, steps, k=-1), program.problem.then.mdp.P.T)
        arriving = sp.kron(sp.eye_array(steps + 1, 1, k=-steps), states)
        conditions = [
            [sp.kron(sp.eye_array(steps), sp.csr_array(program.loads)), None, None],
            [None, sp.csr_array(program.forecasts), None],
            [None, states, -states],
            [None, None, sp.csr_array(np.ones((1, n_states)))],
        ]
        absent = np.concatenate([np.tile(barred, steps), program.barred_ends, np.zeros(n_states, dtype=bool)])
        result = linprog(
            np.pad(np.tile(np.where(barred, 0.0, program.costs.ravel() / unit), steps), (0, 2 * n_states)),
            A_ub=sp.block_array(conditions),
            b_ub=np.r_[np.full(program.n_levels, 1 - margin), program.target, max(program.radius - margin, 0)],
            A_eq=sp.hstack([flow, arriving, sp.csr_array(arriving.shape)]),
            b_eq=np.pad(program.problem.start, (0, steps * n_states)),
            bounds=np.column_stack([np.zeros(len(absent)), np.where(absent, 0, np.inf)]),
            method="highs-ipm",
            options={
                "primal_feasibility_tolerance": HIGHS_TOLERANCE,
                "dual_feasibility_tolerance": HIGHS_TOLERANCE,
                "time_limit": max(self._deadline.seconds_left, 0),
            },
        )
        if result.success:
            occupancies = np.maximum(result.x[: -2 * n_states], 0).reshape(steps, n_states, n_actions)
            masses = occupancies.sum(axis=2, keepdims=True)
            self.offer(np.divide(occupancies, masses, out=program.usual_policies(), where=masses > 0))
            prices = np.maximum(-unit * result.ineqlin.marginals[:-1], 0)
            self._prove(Prices(prices[: program.n_levels], prices[program.n_levels :]))
        return int(result.status)

    def _out_of_reach(self, prices: Prices) -> bool:
        """Whether the prices prove that the round aimed at nothing. If it was the margins' fault, narrow them.

        Without costs every admitted schedule costs 0, so a positive lower bound proves that there is none.
        """
        rates = _rates(prices)
        proof = self.program.costless().lower_bound(prices) - NEGLIGIBLE * rates.sum()
        blame = rates * self._margins
        if proof > 0:
            self.bound = math.inf
        elif proof + blame.sum() > 0:
            self._widest = np.where(blame >= blame.mean(), self._margins / NARROWING, self._widest)
            self._margins = np.minimum(self._margins, self._widest)
        return bool(proof + blame.sum() > 0)

    def _adapt(self, point: Point) -> None:
        """Set the stiffness and the margins by the cost, now that more is known of it."""
        if self._costless:
            return
        size = max(abs(self.bound), abs(point.outcome.cost if self.policies is None else self.cost))
        haste = HASTE_SHARE * self.program.radius * float(point.prices.final.max())
        self._stiffness = max(SOFTENING * self._stiffness, size / self.program.steps, haste, NEGLIGIBLE * self._unit)
        gap = np.clip(self.cost - self.bound, GAP * size, WIDEST_GAP * size)
        self._margins = np.minimum(self._widest, _affordable_margins(_rates(point.prices), MARGINS_SHARE * gap))


def _rates(prices: Prices) -> Floats:
    """How fast the cost rises with the margin of each level, and lastly with the radius's."""
    return np.append(prices.levels, prices.final.max())


def _affordable_margins(rates: Floats, budget: float) -> Floats:
    """Margins that cost at most `budget`: half of it for the radius, and half for the levels, less where dear."""
    levels = rates[:-1]
    divisors = np.append(levels.sum() + np.count_nonzero(levels) * levels, 2 * rates[-1])
    return np.divide(budget, divisors, out=np.full(len(rates), np.inf), where=divisors > 0)
