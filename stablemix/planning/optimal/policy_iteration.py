"""Howard's multichain policy iteration, which needs no aperiodicity and no gap."""

import numpy as np

from stablemix.arrays import Bools, Floats
from stablemix.chains.sizes import MEDIUM
from stablemix.errors import PlanningError
from stablemix.planning.optimal.bellman import Bellman, Evaluated
from stablemix.planning.optimal.improvement import Step, improved
from stablemix.planning.optimal.leaps import after_leaps, evaluated_or_steered

MOST_LOOKAHEADS = 200  # after these only Howard's own steps are taken, which are sure to end


def policy_iteration(problem: Bellman, now: Evaluated) -> tuple[Evaluated, Floats]:
    """The policy that no step improves, and its Q values."""
    seen: set[int] = set()
    deep: set[int] = set()  # policies with an overflowing bias, from which no step is sure to be an improvement
    record, stalled = None, 0
    before: tuple[Evaluated, Step] | None = None
    barred = np.zeros_like(problem.mdp.mask)  # actions that proved to lose gain too slowly for one step to show it
    for done in range(10 * problem.mdp.n_states + 1000):
        if record is None or now.gains_over(record)[now.gains.argmax()] > 0:
            record, stalled = now, 0
        else:
            stalled += 1
        if hash(now.actions.tobytes()) in deep:
            _check_decided(problem, now)
        if now.trapped.any():
            deep.add(hash(now.actions.tobytes()))
        now = after_leaps(problem, now, stalled)
        if now is not record and (now.gains_over(record) >= 0).all():
            record = now
        seen.add(hash(now.actions.tobytes()))
        step = _unbarred_step(problem, now, barred)
        if before is not None and (leaks := _leaks(problem, *before, now, step) & ~barred).any():
            now, barred = before[0], barred | leaks
            step = _unbarred_step(problem, now, barred)
        before = now, step
        actions = step.actions
        if hash(actions.tobytes()) in seen:  # unchanged, or going round among ties that rounding decides
            _check_decided(problem, now)
            return now, step.action_values
        if problem.mdp.n_states > MEDIUM and done < MOST_LOOKAHEADS and not now.trapped.any():
            from stablemix.planning.optimal.lookahead import looked_ahead

            P, chain = problem.mdp.P, now.long_run.matrix
            further = looked_ahead(P, problem.blocks, chain, step.reward, step.state_values, step.noise, step.actions)
            actions = actions if hash(further.tobytes()) in seen else further
        if stalled:
            now = problem.evaluated(actions, problem.long_run(actions, now.long_run.method))
        else:
            now = evaluated_or_steered(problem, actions, now)
    raise PlanningError("Policy iteration did not settle.")


def _leaks(problem: Bellman, before: Evaluated, taken: Step, now: Evaluated, following: Step) -> Bools:
    """If a step that was to raise the bias has cost gain, the actions that tempted it.

    Far from a trap, every action seems to keep P g. But one that lingers for reward ends in the trap after all.
    """
    if taken.raises_gain or before.has_one_gain:
        return np.zeros_like(problem.mdp.mask)
    margin = 2 if following.raises_gain else 200  # with no other sign of a loss, allow for errors that add up
    fell = now.gains_over(before, margin * before.gain_noise) < 0
    values = taken.action_values
    tempting = values > problem.chosen(values, before.actions)[:, None]
    tempting.ravel()[problem.first_pairs + now.actions] |= now.actions != before.actions
    return fell[:, None] & tempting


def _unbarred_step(problem: Bellman, now: Evaluated, barred: Bools) -> Step:
    """Howard's step, after lifting the bar on any action that a rise in the gain has brought back."""
    if not now.has_one_gain:
        barred.ravel()[problem.first_pairs + now.actions] = False
    return improved(problem, now, barred)


def _check_decided(problem: Bellman, now: Evaluated) -> None:
    undecided = np.flatnonzero(now.trapped & (problem.mdp.mask.sum(axis=1) > 1))
    if len(undecided):
        raise PlanningError(
            f"The chain takes over 1e250 steps to get away from {problem.mdp.name_state(undecided[0])}, so the "
            "actions there cannot be ranked. Allow a way out, such as a restart with a probability of 1e-12."
        )
