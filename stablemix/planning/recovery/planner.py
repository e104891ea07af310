"""`recover`: from a request to a schedule, or to the reason why there is none. And a shock in the user's words."""

import math
from collections.abc import Hashable, Iterable
from itertools import islice

import numpy as np

from stablemix.arrays import Floats
from stablemix.deadline import Deadline
from stablemix.errors import ModelError, PlanningError
from stablemix.evaluation import Evaluation, Law, Model, evaluate
from stablemix.mdp import MDP, as_mdp
from stablemix.parameters import number, whole
from stablemix.planning.limit import Limit, checked_limits
from stablemix.planning.plan import optimal_plan
from stablemix.planning.recovery.problem import Problem
from stablemix.planning.recovery.program import Program, tidied
from stablemix.planning.recovery.schedule import Schedule
from stablemix.planning.recovery.search import allowance_per_step, ever_shorter, forced_by_limits, ways_on
from stablemix.planning.recovery.solver import Solver

LONGEST_SHOCK = 1_000_000  # steps, which are taken one by one


def recover(
    model: Model,
    start: Law,
    *,
    steps: int | None = None,
    epsilon: float = 0.01,
    limits: Limit | Iterable[Limit] = (),
    max_recovery_cost: float | None = None,
    then: object = None,
    time_limit: float | None = None,
) -> Schedule:
    """Plan a fleet's way back to its steady state after a shock that every unit knows about.

    Each unit follows a policy for each step since the shock, and then the usual one, so nothing is lost in the long
    run. With `steps`, the schedule is the cheapest of that length. Without, it is the shortest that costs at most
    `max_recovery_cost`, or by default 10% of the gain's size a step more than the limits force.

    Args:
        model: An `MDP` or a Gymnasium environment.
        start: The fleet after the shock: a state's label, {label: share}, or S shares, as from `after_forcing`.
        steps: The number of steps before the hand-over.
        epsilon: The total variation from the steady state that is allowed at the hand-over. It never grows again.
        limits: Bounds on the fleet's mean of a quantity. They hold at every step, after the hand-over too.
        max_recovery_cost: The most reward that a unit may lose in all, against following the usual policy from
            `start`. With `math.inf` the schedule is the shortest at any price.
        then: The usual policy: a plan, an agent or a table. By default it is the gain-optimal one.
        time_limit: Seconds, after which the best schedule so far is returned.

    Returns:
        The schedule, with its cost and a proven lower bound on the cost of any other of its length.

    Raises:
        ModelError: An argument is not valid, the model is in continuous time, or the schedule would be too large.
        PlanningError: No schedule meets the request, or none was found in time. The message gives the fewest steps,
            the lowest peak or the least cost that can be had.

    Examples:
        Machines that were all bought together are all worn together. At most 60% can be replaced in a step.

        >>> from stablemix import MDP
        >>> P = [[[0, 1], [1, 0]], [[0, 1], [1, 0]]]
        >>> mdp = MDP(P, [[3, 0], [0, 1]], states=["new", "worn"], actions=["keep", "replace"])
        >>> schedule = recover(mdp, "worn", steps=1, limits=Limit(actions=["replace"], at_most=0.6))
        >>> schedule.policies[0, 1].round(2), round(schedule.cost, 2)
        (array([0.49, 0.51]), 0.98)
    """
    deadline, mdp = Deadline(time_limit), as_mdp(model)
    mdp.require_steps("recover", "For a policy that recovers fast from this shock, pass it as FastMixingAgent's start.")
    limits, most_cost = checked_limits(mdp, limits), _checked_cost(max_recovery_cost)
    law = mdp.law(start)
    usual = _usual_policy(mdp, then)
    problem = Problem.of(usual, law, epsilon, limits)
    steps = None if steps is None else whole("steps", steps, 0)
    if steps is not None and steps > problem.most_steps:
        raise ModelError(f"A schedule on this model can have at most {problem.most_steps:,} steps, not {steps:,}.")
    search = _Search(problem, steps, most_cost, deadline)
    with deadline.working("Scheduling"):
        search.run()
    solver, schedule = search.solver, None
    if solver is not None and solver.policies is not None:
        policies = tidied(solver.program, solver.policies, solver.prices)
        status = "finished" if solver.finished else "stalled"
        status = status if deadline.outcome == "finished" else deadline.outcome
        schedule = Schedule(usual, law, policies, problem.epsilon, limits, solver.prices, status, then is None)
        if most_cost is None or solver.cost <= most_cost:
            return schedule
    if deadline.outcome == "interrupted":
        raise KeyboardInterrupt
    if deadline.outcome == "time_limit":
        search.findings.append(f"The search ended at the time limit of {time_limit:g} s. Allow it more.")
    raise PlanningError(" ".join(search.findings), schedule)


def _usual_policy(mdp: MDP, given: object) -> Evaluation:
    """The given plan, agent or table on this model, or else the gain-optimal policy."""
    return optimal_plan(mdp) if given is None else evaluate(mdp, given)


def _checked_cost(cost: float | None) -> float | None:
    unbounded = cost is None or (isinstance(cost, float) and cost == math.inf)
    return cost if unbounded else number("max_recovery_cost", cost)


class _Search:
    """Whenever it is cut short, `solver` holds the best schedule so far, and `findings` what is known against one."""

    def __init__(self, problem: Problem, steps: int | None, most_cost: float | None, deadline: Deadline) -> None:
        self.problem, self.steps, self.most_cost, self.deadline = problem, steps, most_cost, deadline
        self.solver: Solver | None = None
        self.findings: list[str] = []

    def run(self) -> None:
        if self.problem.unsettled_sides:
            self._refuse("No schedule keeps to the limits.")
        elif self.steps is None:
            self._shortest()
        else:
            self._cheapest(self.steps)

    def _cheapest(self, steps: int) -> None:
        solver = self.solver = Solver(Program.of(self.problem, steps), self.deadline)
        solver.minimise()
        if solver.policies is None and not solver.finished:
            # At the edge of what can be had, any schedule is easier to find than a cheap one.
            any_cost = Solver(solver.program.costless(), self.deadline)
            if any_cost.reaches() and any_cost.policies is not None:
                solver.offer(any_cost.policies)
        if solver.policies is None:
            proven = solver.finished and solver.program.radius == self.problem.epsilon
            self._refuse(
                f"No schedule of {steps} steps {'exists' if proven else 'was found'} that brings the fleet within "
                f"{self.problem.epsilon:g} of its steady state{' under the limits' if self.problem.sides else ''}."
            )
        elif self.most_cost is not None and solver.cost > self.most_cost:
            self.findings.append(
                f"The cheapest schedule of {steps} steps costs {solver.cost:.6g}, and none costs less than "
                f"{solver.bound:.6g}, but max_recovery_cost is {self.most_cost:g}."
            )
            shortest = min((found.program.steps for found in self._affordable(steps + 1)), default=None)
            if shortest is not None:
                self.findings.append(f"The fewest steps that can be had at that cost are {shortest}.")

    def _shortest(self) -> None:
        for solver in self._affordable(0):
            self.solver = solver
        if self.solver is not None:
            self.solver.minimise()
        elif not self.findings:
            self._refuse("No schedule was found that meets the request, of any length.")

    def _affordable(self, fewest: int) -> Iterable[Solver]:
        """Ever shorter schedules that do not cost too much."""
        problem, most_cost = self.problem, self.most_cost
        forced, bound = forced_by_limits(problem, self.deadline)
        if bound == math.inf:
            return ()
        if most_cost is None:
            fixed, per_step = forced, allowance_per_step(problem)
        elif bound > most_cost and problem.then_is_unbeaten:
            self.findings.append(
                f"However many steps are taken, the limits force a cost of at least {bound:.6g}, "
                f"which is more than max_recovery_cost = {most_cost:g}."
            )
            return ()
        else:
            fixed, per_step = most_cost, 0.0
        return ever_shorter(problem, fewest, lambda steps: fixed + per_step * steps, self.deadline)

    def _refuse(self, verdict: str) -> None:
        self.findings.append(verdict)
        for sentence in ways_on(self.problem, self.steps, self.deadline):
            self.findings.append(sentence)


def after_forcing(
    model: Model, action: Hashable, steps: float, *, start: Law = None, policy: object = None, hour: int | None = None
) -> Floats:
    """The fleet's law after every unit is made to take one action for some steps, such as "off" in a blackout.

    Args:
        model: An `MDP` or a Gymnasium environment.
        action: The action's label. In a state where it is not available, a unit follows `policy`.
        steps: How long the shock lasts, in the model's unit of time if it has one.
        start: The fleet before the shock, as a state's label or a law. By default, the steady state of `policy`.
        policy: The fleet's usual policy: a plan, an agent or a table. By default it is the gain-optimal one.
        hour: On a model with a `period`, in place of `start`: the shock hits the settled fleet at this `mdp.phase`.

    Returns:
        The share of the fleet in each state, to pass as any `start`.

    Raises:
        ModelError: The model has no such action, or another argument is not valid.

    Examples:
        >>> from stablemix import MDP
        >>> P = [[[0.5, 0.5], [1, 0]], [[0, 1], [1, 0]]]
        >>> fridge = MDP(P, [[0, -1], [-9, -1]], states=["cold", "warm"], actions=["off", "on"])
        >>> after_forcing(fridge, "off", 2, start="cold")
        array([0.25, 0.75])
    """
    mdp = as_mdp(model)
    column = mdp.action_index(action)
    if mdp.rate is None:
        count, every = whole("steps", steps, 0, LONGEST_SHOCK), 1.0
    else:
        every = number("steps", steps, 0, LONGEST_SHOCK * mdp.step_time)
        count = 1 if every else 0
    usual = _usual_policy(mdp, policy)
    law = _before_the_shock(usual, start, hour)
    forced = np.where(mdp.mask[:, [column]], np.eye(mdp.n_actions)[column], usual.policy)
    return next(islice(Evaluation(mdp, forced).laws(count, law, every=every or 1), count, None))


def _before_the_shock(usual: Evaluation, start: Law, hour: int | None) -> Floats:
    mdp = usual.mdp
    if hour is None and start is not None:
        return mdp.law(start)
    if hour is None and usual.chain.period > 1:
        raise ModelError("The model has a clock, so say when the shock begins: pass hour=, or a start.")
    if hour is None:
        return usual.stationary.copy()
    if mdp.period is None or start is not None:
        raise ModelError("hour is for a model with a period, and takes the place of start.")
    now = mdp.analysed[mdp.phase == whole("hour", hour, 0, mdp.period - 1)]
    law = np.zeros(mdp.n_states)
    law[now] = usual.stationary[now]
    return law / law.sum()
