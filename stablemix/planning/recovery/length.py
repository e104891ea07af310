"""How many steps a schedule takes.

A schedule stays admitted, at the same cost, when a step of the hand-over policy is added. So whatever can be had in T
steps can be had in more, and doubling and bisection find the fewest.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from stablemix.deadline import Deadline
from stablemix.planning.recovery.course import Course
from stablemix.planning.recovery.hand_over import ROUNDING, target_law
from stablemix.planning.recovery.problem import Problem
from stablemix.planning.recovery.program import Program, most_steps
from stablemix.planning.recovery.solver import Solver

ALLOWANCE = 0.1  # of the gain's size: what a step of a schedule may cost by default, beyond what the limits force
LEAST_GAIN = 0.01  # of the settled fleet's mean |reward|: a gain below this is gains and losses that cancel
PASSES_PER_QUESTION = 2500  # a length that is still undecided then is so near the edge that the next will do as well
FIRST_HORIZON = 16
LEVELLED_OFF = 0.01  # the forced cost is taken as final when doubling the horizon adds less than this share


def ever_shorter(
    problem: Problem, fewest: int, ceiling: Callable[[int], float] | None, deadline: Deadline
) -> Iterator[Solver]:
    """Solvers that hold a schedule within the ceiling for its length, each shorter than the last.

    The last is the shortest that can be found with `fewest` steps or more. With no ceiling, costs are left out.
    """

    def attempt(steps: int) -> tuple[Solver, bool]:
        program = Program.of(problem, steps)
        solver = Solver(program.costless() if ceiling is None else program, deadline)
        return solver, solver.reaches(math.inf if ceiling is None else ceiling(steps), PASSES_PER_QUESTION)

    first, most = first_within_reach(problem), most_steps(problem)
    if first is None or fewest > most:
        return
    steps = max(first, fewest)
    too_few = steps - 1
    while True:
        solver, reached = attempt(steps)
        if reached:
            break
        undecided = solver.policies is None and solver.passes >= PASSES_PER_QUESTION
        if undecided and problem.sides_without_room:  # more steps make no room
            return
        if steps >= most or (solver.bound == math.inf and breaks_limits(solver.program, deadline)):
            return
        too_few, steps = steps, min(max(2 * steps, 1), most)
    yield solver
    while steps - too_few > 1:
        middle = (too_few + steps) // 2
        solver, reached = attempt(middle)
        if reached:
            steps = middle
            yield solver
        else:
            too_few = middle


def breaks_limits(program: Program, deadline: Deadline) -> bool:
    """Whether it is proven that every policy breaks a limit within the program's steps. Then more steps cannot help."""
    solver = Solver(program.open_ended().costless(), deadline)
    return not solver.reaches(most_passes=PASSES_PER_QUESTION) and solver.bound == math.inf


class Forced(NamedTuple):
    """What keeping to the limits costs with no hurry to settle. Both are infinite if the limits cannot be kept."""

    cost: float
    bound: float


def forced_by_limits(problem: Problem, deadline: Deadline) -> Forced:
    """The cost of the open-ended program, on a horizon that is doubled until the cost stops growing.

    After that it may fall, as a schedule can go on earning more than a hand-over policy that is not optimal.
    """
    horizon, forced = min(FIRST_HORIZON, most_steps(problem)), Forced(0.0, 0.0)
    while True:
        solver = Solver(Program.of(problem, horizon).open_ended(), deadline)
        solver.minimise()
        cost = solver.bound if solver.policies is None else solver.cost
        levelled_off = cost != 0 and cost <= (1 + LEVELLED_OFF) * forced.cost
        forced = Forced(max(cost, forced.cost), max(solver.bound, forced.bound))
        if solver.policies is None or levelled_off or horizon == most_steps(problem):
            return forced
        if all(map(Course(problem, solver.policies).keeps, problem.sides)):
            return forced
        horizon = min(2 * horizon, most_steps(problem))


def first_within_reach(problem: Problem) -> int | None:
    """The first step at which the states that units can be in hold all but epsilon of the target, if there is one."""
    arrivals, possible = problem.then.mdp.graph.T.tocsr(), problem.start > 0
    seen: set[bytes] = set()
    for steps in range(most_steps(problem) + 1):
        if target_law(problem.then, problem.start, steps)[~possible].sum() <= problem.epsilon + ROUNDING:
            return steps
        seen.add(np.packbits(possible).tobytes())
        possible = arrivals @ possible > 0
        if np.packbits(possible).tobytes() in seen:
            break
    return None


def allowance_per_step(problem: Problem) -> float:
    """A share of the gain's size, with a floor for a gain near 0, which would allow nothing."""
    then = problem.then
    gain = abs(float(problem.start @ then.gain_by_state))
    turnover = float(then.limit(problem.start) @ (then.policy * np.abs(then.mdp.r)).sum(axis=1))
    return ALLOWANCE * max(gain, LEAST_GAIN * turnover)
