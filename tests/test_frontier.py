import itertools

import numpy as np
import pytest

from stablemix import FastMixingAgent, Limit, ModelError, epsilon_greedy_plan, frontier, optimal_plan, softmax_plan
from stablemix.envs import families

MACHINE = families.machine_replacement(12)


@pytest.mark.parametrize("criterion", ["slem", "mixing_time", "bound"])
def test_no_point_is_dominated_and_every_budget_holds(criterion):
    curve, best = frontier(MACHINE, [0.5, 0, 0.01, 0.05, 0.6], criterion), optimal_plan(MACHINE).gain
    assert [plan.request.max_gain_loss for plan in curve] == [0, 0.01, 0.05, 0.5, 0.6]
    assert all(plan.gain >= (1 - plan.request.max_gain_loss) * best - 1e-9 for plan in curve)
    points = [(-plan.gain, plan.figure()) for plan in curve]
    for one, other in itertools.permutations(points, 2):
        assert one == other or one[0] > other[0] or one[1] > other[1]
    assert curve[2].figure() <= FastMixingAgent(MACHINE, max_gain_loss=0.05, criterion=criterion).plan.figure() + 0.02
    assert len(str(curve).splitlines()) == 6


def test_the_frontier_lies_beyond_its_baselines():
    curve = frontier(MACHINE, [0.01, 0.04])
    assert list(curve.baselines) == ["optimal", "surrogate", "softmax", "epsilon-greedy"]
    for name in ("softmax", "epsilon-greedy"):
        assert all(ours.slem < theirs.slem for ours, theirs in zip(curve, curve.baselines[name], strict=True))


def test_side_limits_hold_along_the_curve():
    curve = frontier(MACHINE, [0, 0.02], limits=[Limit(actions=[MACHINE.actions[1]], at_most=0.1)])
    assert all(plan.limit_values[0] <= 0.1 + 1e-9 for plan in curve)
    assert list(curve.baselines) == ["optimal"]


def test_the_heuristics_are_what_their_names_say():
    greedy, soft, best = epsilon_greedy_plan(MACHINE), softmax_plan(MACHINE), optimal_plan(MACHINE)
    assert np.ptp(greedy.policy[best.policy == 0]) == 0
    assert (soft.policy.argmax(axis=1) == best.policy.argmax(axis=1)).all()
    assert [greedy.gain, soft.gain] == pytest.approx([0.98 * best.gain] * 2, rel=1e-5)
    assert min(greedy.gain, soft.gain) >= 0.98 * best.gain


@pytest.mark.parametrize("losses", [[], [-0.1], [None]])
def test_bad_budgets(losses):
    with pytest.raises(ModelError, match="gain_loss"):
        frontier(MACHINE, losses)
