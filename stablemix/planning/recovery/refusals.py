"""What can be had in place of a schedule that cannot: the fewest steps, and the lowest peak.

Each figure that is offered belongs to a schedule that was found and checked.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from stablemix.deadline import Deadline
from stablemix.planning.recovery.course import Course
from stablemix.planning.recovery.length import PASSES_PER_QUESTION, ever_shorter
from stablemix.planning.recovery.problem import Problem, Side
from stablemix.planning.recovery.program import Program, most_steps
from stablemix.planning.recovery.solver import Solver

PEAK_PRECISION = 0.002  # of the peak's height above the quantity's least value
ROOMY = 4  # where no steps were asked for, peaks are sought in this many times the steps needed without limits


def ways_on(problem: Problem, steps: int | None, deadline: Deadline) -> Iterator[str]:
    """Sentences for a request that no schedule meets at any cost, each as soon as it is known."""
    for side in problem.unsettled_sides:
        yield (
            f"Even the settled fleet has {side.name} at {side.sign * problem.steady_peak(side):.6g}, so no schedule "
            f"keeps it {_asked(side)}. For that, pass then= a plan that was made under a somewhat tighter limit."
        )
    for side in problem.sides_without_room:
        yield (
            f"The settled fleet has {side.name} at its very limit, which leaves no room for the least ripple. "
            "Loosen the limit a little, or pass then= a plan that was made under a tighter one."
        )
    fewest = None
    if not problem.unsettled_sides:
        fewest = fewest_steps(problem, 0 if steps is None else steps + 1, deadline)
    if fewest is not None:
        yield f"The fewest steps that can be had are {fewest}."
        if steps is None or not problem.sides:
            return
    unlimited = fewest_steps(problem.without_limits(), 0, deadline)
    if unlimited is None:
        yield (
            f"Even without limits, no schedule of up to {most_steps(problem):,} steps brings the fleet within "
            f"epsilon = {problem.epsilon:g} of its steady state. A fleet stays in step for ever if no action can "
            "change its rhythm. If the state holds a clock, give the model its period=."
        )
        return
    if steps is None:
        steps = min(ROOMY * max(unlimited, 1), most_steps(problem))
    elif steps < unlimited:
        yield f"Even without limits it takes {unlimited} steps."
        if fewest is not None:
            return
        steps = min(ROOMY * unlimited, most_steps(problem))
    yield from _looser_limits(problem, steps, deadline)


def _looser_limits(problem: Problem, steps: int, deadline: Deadline) -> Iterator[str]:
    """Each side that it is enough to loosen. If none is, bounds that can be had together, the first side's best."""
    one_is_enough = False
    for place, side in enumerate(problem.sides):
        peak = lowest_peak(problem, place, steps, deadline)
        if peak is not None:
            one_is_enough, extreme = True, "lowest peak" if side.sign > 0 else "highest floor"
            yield f"In {steps} steps, the {extreme} of {side.name} that can be had is {side.sign * peak:.10g}."
    if one_is_enough or len(problem.sides) < 2:
        return
    loosened = problem.without_limits()
    for place, side in enumerate(problem.sides):
        loosened = replace(loosened, sides=(*loosened.sides, side))
        peak = lowest_peak(loosened, place, steps, deadline)
        if peak is None:
            return
        loosened = loosened.with_bound(place, peak)
    together = " and ".join(f"{side.name} {_asked(side)}" for side in loosened.sides)
    yield f"Loosening one limit is not enough. In {steps} steps, what can be had together is {together}."


def _asked(side: Side) -> str:
    return f"{'at most' if side.sign > 0 else 'at least'} {side.sign * side.bound:.10g}"


def fewest_steps(problem: Problem, fewest: int, deadline: Deadline) -> int | None:
    """The length of the shortest schedule at any cost, from `fewest` on."""
    return min((solver.program.steps for solver in ever_shorter(problem, fewest, None, deadline)), default=None)


def lowest_peak(problem: Problem, place: int, steps: int, deadline: Deadline) -> float | None:
    """The lowest bound on one side that a schedule keeps, rounded up. None if lifting that side is not enough."""
    side = problem.sides[place]
    values = side.table[problem.then.mdp.mask]

    def peak_within(bound: float) -> float | None:
        relaxed = problem.with_bound(place, bound)
        if relaxed.unsettled_sides:
            return None
        solver = Solver(Program.of(relaxed, steps).costless(), deadline)
        solver.reaches(most_passes=PASSES_PER_QUESTION)
        return None if solver.policies is None else min(Course(problem, solver.policies).peak(side.table), bound)

    if peak_within(side.bound) is not None:
        return side.bound
    too_low, lowest = max(side.bound, problem.steady_peak(side)), peak_within(values.max())
    if lowest is None:
        return None
    precision = PEAK_PRECISION * (lowest - values.min())
    while lowest - too_low > precision > 0:
        middle = (too_low + lowest) / 2
        peak = peak_within(middle)
        if peak is None:
            too_low = middle
        else:
            lowest, precision = peak, PEAK_PRECISION * (middle - values.min())
    if precision <= 0:
        return lowest
    last_digit = 10.0 ** math.floor(math.log10(precision))
    return math.ceil(lowest / last_digit) * last_digit
