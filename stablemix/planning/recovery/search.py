"""How many steps a schedule takes, and what can be had in place of one that cannot.

A schedule stays admitted, at the same cost, when a step of the hand-over policy is added. So whatever can be had in T
steps can be had in more, and doubling and bisection find the fewest. Each figure that is offered belongs to a schedule
that was found and checked.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from stablemix.deadline import Deadline
from stablemix.planning.recovery.course import Course
from stablemix.planning.recovery.problem import ROUNDING, Problem, Side
from stablemix.planning.recovery.program import Program
from stablemix.planning.recovery.solver import Solver

ALLOWANCE = 0.1  # of the gain's size: what a step of a schedule may cost by default, beyond what the limits force
LEAST_GAIN = 0.01  # of the settled fleet's mean |reward|: a gain below this is gains and losses that cancel
PASSES_PER_QUESTION = 2500  # a length that is still undecided then is so near the edge that the next will do as well
FIRST_HORIZON = 16
LEVELLED_OFF = 0.01  # the forced cost is taken as final when doubling the horizon adds less than this share
PEAK_PRECISION = 0.002  # of the peak's height above the quantity's least value
ROOMY = 4  # where no steps were asked for, peaks are sought in this many times the steps needed without limits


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

    first, most = _first_within_reach(problem), problem.most_steps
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
        if steps >= most or (solver.bound == math.inf and _breaks_limits(solver.program, deadline)):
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


def _breaks_limits(program: Program, deadline: Deadline) -> bool:
    """Whether it is proven that every policy breaks a limit within the program's steps. Then more steps cannot help."""
    solver = Solver(program.open_ended().costless(), deadline)
    return not solver.reaches(most_passes=PASSES_PER_QUESTION) and solver.bound == math.inf


def forced_by_limits(problem: Problem, deadline: Deadline) -> tuple[float, float]:
    """What keeping to the limits costs with no hurry to settle, and a bound. Both are infinite if they cannot be kept.

    That is the cost of the open-ended program, on a horizon that is doubled until the cost stops growing. After that
    it may fall, as a schedule can go on earning more than a hand-over policy that is not optimal.
    """
    horizon, forced, bound = min(FIRST_HORIZON, problem.most_steps), 0.0, 0.0
    while True:
        solver = Solver(Program.of(problem, horizon).open_ended(), deadline)
        solver.minimise()
        cost = solver.bound if solver.policies is None else solver.cost
        levelled_off = cost != 0 and cost <= (1 + LEVELLED_OFF) * forced
        forced, bound = max(cost, forced), max(solver.bound, bound)
        if solver.policies is None or levelled_off or horizon == problem.most_steps:
            return forced, bound
        if all(map(Course(problem, solver.policies).keeps, problem.sides)):
            return forced, bound
        horizon = min(2 * horizon, problem.most_steps)


def _first_within_reach(problem: Problem) -> int | None:
    """The first step at which the states that units can be in hold all but epsilon of the target, if there is one."""
    arrivals, possible = problem.then.mdp.graph.T.tocsr(), problem.start > 0
    seen: set[bytes] = set()
    for steps in range(problem.most_steps + 1):
        if problem.target(steps)[~possible].sum() <= problem.epsilon + ROUNDING:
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
    turnover = float(then.limit(problem.start) @ problem.by_state(np.abs(then.mdp.r)))
    return ALLOWANCE * max(gain, LEAST_GAIN * turnover)


def ways_on(problem: Problem, steps: int | None, deadline: Deadline) -> Iterator[str]:
    """Sentences for a request that no schedule meets at any cost, each as soon as it is known."""
    for side in problem.unsettled_sides:
        yield (
            f"Even the settled fleet has {side.name} at {side.sign * problem.steady_peak(side.table):.6g}, "
            f"so no schedule keeps it {_asked(side)}. For that, pass then= a plan that was made under a somewhat "
            "tighter limit."
        )
    for side in problem.sides_without_room:
        yield (
            f"The settled fleet has {side.name} at its very limit, which leaves no room for the least ripple. "
            "Loosen the limit a little, or pass then= a plan that was made under a tighter one."
        )
    fewest = None
    if not problem.unsettled_sides:
        fewest = _fewest_steps(problem, 0 if steps is None else steps + 1, deadline)
    if fewest is not None:
        yield f"The fewest steps that can be had are {fewest}."
        if steps is None or not problem.sides:
            return
    unlimited = _fewest_steps(replace(problem, sides=()), 0, deadline)
    if unlimited is None:
        yield (
            f"Even without limits, no schedule of up to {problem.most_steps:,} steps brings the fleet within "
            f"epsilon = {problem.epsilon:g} of its steady state. A fleet stays in step for ever if no action can "
            "change its rhythm. If the state holds a clock, give the model its period=."
        )
        return
    if steps is None:
        steps = min(ROOMY * max(unlimited, 1), problem.most_steps)
    elif steps < unlimited:
        yield f"Even without limits it takes {unlimited} steps."
        if fewest is not None:
            return
        steps = min(ROOMY * unlimited, problem.most_steps)
    yield from _looser_limits(problem, steps, deadline)


def _looser_limits(problem: Problem, steps: int, deadline: Deadline) -> Iterator[str]:
    """Each side that it is enough to loosen. If none is, bounds that can be had together, the first side's best."""
    one_is_enough = False
    for place, side in enumerate(problem.sides):
        peak = _lowest_peak(problem, place, steps, deadline)
        if peak is not None:
            one_is_enough, extreme = True, "lowest peak" if side.sign > 0 else "highest floor"
            yield f"In {steps} steps, the {extreme} of {side.name} that can be had is {side.sign * peak:.10g}."
    if one_is_enough or len(problem.sides) < 2:
        return
    loosened = replace(problem, sides=())
    for place, side in enumerate(problem.sides):
        loosened = replace(loosened, sides=(*loosened.sides, side))
        peak = _lowest_peak(loosened, place, steps, deadline)
        if peak is None:
            return
        loosened = loosened.with_bound(place, peak)
    together = " and ".join(f"{side.name} {_asked(side)}" for side in loosened.sides)
    yield f"Loosening one limit is not enough. In {steps} steps, what can be had together is {together}."


def _asked(side: Side) -> str:
    return f"{'at most' if side.sign > 0 else 'at least'} {side.sign * side.bound:.10g}"


def _fewest_steps(problem: Problem, fewest: int, deadline: Deadline) -> int | None:
    """The length of the shortest schedule at any cost, from `fewest` on."""
    return min((solver.program.steps for solver in ever_shorter(problem, fewest, None, deadline)), default=None)


def _lowest_peak(problem: Problem, place: int, steps: int, deadline: Deadline) -> float | None:
    """The lowest bound on one side that a schedule keeps, rounded up. None if lifting that side is not enough."""
    side = problem.sides[place]

    def peak_within(bound: float) -> float | None:
        relaxed = problem.with_bound(place, bound)
        if relaxed.unsettled_sides:
            return None
        solver = Solver(Program.of(relaxed, steps).costless(), deadline)
        solver.reaches(most_passes=PASSES_PER_QUESTION)
        return None if solver.policies is None else min(Course(problem, solver.policies).peak(side.table), bound)

    if peak_within(side.bound) is not None:
        return side.bound
    too_low, lowest = max(side.bound, problem.steady_peak(side.table)), peak_within(side.most)
    if lowest is None:
        return None
    precision = PEAK_PRECISION * (lowest - side.least)
    while lowest - too_low > precision > 0:
        middle = (too_low + lowest) / 2
        peak = peak_within(middle)
        if peak is None:
            too_low = middle
        else:
            lowest, precision = peak, PEAK_PRECISION * (middle - side.least)
    if precision <= 0:
        return lowest
    last_digit = 10.0 ** math.floor(math.log10(precision))
    return math.ceil(lowest / last_digit) * last_digit
