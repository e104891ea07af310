"""How many steps a schedule takes.

A schedule stays admitted, at the same cost, when a step of the hand-over policy is added. So whatever can be had in T
steps can be had in more, and doubling and bisection find the fewest.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from stablemix.deadline import Deadline
from stablemix.planning.recovery.course import Course
from stablemix.planning.recovery.problem import Problem
from stablemix.planning.recovery.program import Program, most_steps
from stablemix.planning.recovery.solver import NEGLIGIBLE, Solver

ALLOWANCE = 0.1  # of the gain's size: what a step of a schedule may cost by default, beyond what the limits force
PASSES_PER_QUESTION = 2500  # a length that is still undecided then is so near the edge that the next will do as well
FIRST_HORIZON = 16
LEVELLED_OFF = 0.01  # the forced cost is taken as final when doubling the horizon adds less than this share


def ever_shorter(
    solver_for: Callable[[int], Solver], ceiling: Callable[[int], float], fewest: int, most: int, deadline: Deadline
) -> Iterator[Solver]:
    """Solvers that hold a schedule within the ceiling for its length, each shorter than the last.

    The last is the shortest that can be found with `fewest` to `most` steps. There is none if nothing is found.
    """
    too_few, steps = fewest - 1, fewest
    while not (solver := solver_for(steps)).reaches(ceiling(steps), PASSES_PER_QUESTION):
        if steps >= most or (solver.bound == math.inf and breaks_limits(solver.program, deadline)):
            return
        too_few, steps = steps, min(max(2 * steps, 1), most)
    yield solver
    while steps - too_few > 1:
        middle = (too_few + steps) // 2
        solver = solver_for(middle)
        if solver.reaches(ceiling(middle), PASSES_PER_QUESTION):
            steps = middle
            yield solver
        else:
            too_few = middle


def breaks_limits(program: Program, deadline: Deadline) -> bool:
    """Whether it is proven that every policy breaks a limit within the program's steps. Then more steps cannot help."""
    solver = Solver(program.open_ended().costless(), deadline)
    return not solver.reaches(most_passes=PASSES_PER_QUESTION) and solver.bound == math.inf


def forced_by_limits(problem: Problem, deadline: Deadline) -> Solver:
    """The solved program of keeping to the limits with no hurry to settle, on a horizon that is long enough to tell."""
    horizon, before = min(FIRST_HORIZON, most_steps(problem)), 0.0
    while True:
        solver = Solver(Program.of(problem, horizon).open_ended().without_gains(), deadline)
        solver.minimise()
        if solver.policies is None or horizon == most_steps(problem) or 0 < solver.cost < (1 + LEVELLED_OFF) * before:
            return solver
        if all(map(Course(problem, solver.policies).keeps, problem.sides)):
            return solver
        horizon, before = min(2 * horizon, most_steps(problem)), solver.cost


def allowance_per_step(problem: Problem) -> float:
    """A share of the gain's size. Where the gain is 0, the size of the settled fleet's rewards stands in for it."""
    then = problem.then
    gain = abs(float(problem.start @ then.gain_by_state))
    turnover = float(then.limit(problem.start) @ (then.policy * np.abs(then.mdp.r)).sum(axis=1))
    return ALLOWANCE * (gain if gain > NEGLIGIBLE * turnover else turnover)
