"""Schedules against HiGHS and closed forms: their cost, their bound, their limits and their length."""

import math
import re

import gymnasium as gym
import numpy as np
import pytest
from builders import random_mdp, sparse_mdp
from recovery_reference import Reference

from stablemix import MDP, Limit, ModelError, PlanningError, after_forcing, deadline, evaluate, optimal_plan, recover
from stablemix.planning.recovery import problem, solver

LOAD = np.array([0.0, 1.0])


def limits_of(triples):
    return [Limit(table, at_least=least, at_most=most) for table, least, most in triples]


def assert_near_least(schedule, reference, epsilon):
    least = reference.least_cost(schedule.steps, epsilon)
    assert reference.admits(schedule.policies, epsilon)
    assert schedule.cost == pytest.approx(reference.cost(schedule.policies), rel=1e-7, abs=1e-9)
    assert schedule.cost <= least + 0.01 * abs(least) + 1e-7
    assert least - 0.01 * abs(least) - 1e-7 <= schedule.lower_bound <= least + 1e-6 * abs(least) + 1e-7


def seeded_request(seed):
    """Masks, a randomised hand-over, and no limit, an upper one, a lower one or both, which the usual policy breaks."""
    rng = np.random.default_rng(seed)
    mdp = sparse_mdp(10, 3, seed) if seed % 2 else random_mdp(8, 3, seed, concentration=0.1)
    if seed % 3 == 0:
        mdp = mdp.replace(mask=(rng.random(mdp.r.shape) < 0.7) | (np.arange(3) == 0))
    usual = optimal_plan(mdp).policy
    if seed % 5 == 0:
        usual = 0.9 * usual + 0.1 * mdp.mask / mdp.mask.sum(axis=1, keepdims=True)
    start, triples = rng.dirichlet(np.full(mdp.n_states, 0.3)), []
    for upper in ([], [True], [False], [True, False])[seed % 4]:
        table = rng.random(mdp.r.shape)
        means = evaluate(mdp, usual).response(300, start, table)
        if upper:
            triples.append((table, -np.inf, 0.7 * means.max() + 0.3 * means[-1] + 0.002))
        else:
            triples.append((table, 0.7 * means.min() + 0.3 * means[-1] - 0.002, np.inf))
    options = {"limits": limits_of(triples), "then": usual if seed % 5 == 0 else None}
    return Reference(mdp, usual, start, triples), options


@pytest.fixture(scope="module")
def blackout():
    """A coarse fridge, and the fleet after ten steps without power."""
    mdp = MDP.from_env(gym.make("stablemix/Fridge-v0", levels=12, lockout=1, leak=0.03, cooling=1.6))
    return mdp, after_forcing(mdp, "off", 10)


def fridge_reference(blackout, peak):
    mdp, start = blackout
    return Reference(mdp, optimal_plan(mdp).policy, start, [(LOAD * mdp.mask, -np.inf, peak)], ahead=100)


def load(at_most):
    return Limit(actions=["on"], at_most=at_most, name="load")


def figure(pattern, error):
    return float(re.search(pattern + r" (-?\d+(\.\d+)?)", str(error.value))[1])


@pytest.mark.parametrize("seed", range(24))
def test_seeded_models_agree_with_highs(seed):
    reference, options = seeded_request(seed)
    steps, epsilon = 3 + seed % 7, (0.1, 0.02, 0.005)[seed % 3]
    if reference.least_cost(steps, epsilon) == np.inf:
        with pytest.raises(PlanningError, match="can be had"):
            recover(reference.mdp, reference.start, steps=steps, epsilon=epsilon, **options)
    else:
        schedule = recover(reference.mdp, reference.start, steps=steps, epsilon=epsilon, **options)
        assert schedule.status == "finished"
        assert_near_least(schedule, reference, epsilon)


@pytest.mark.parametrize("passes_before_highs", [0, math.inf], ids=["HiGHS alone", "passes alone"])
@pytest.mark.parametrize(("peak", "epsilon"), [(1.0, 0.01), (0.6, 0.01), (0.45, 0.5)])
def test_each_method_solves_the_fridge_by_itself(blackout, monkeypatch, passes_before_highs, peak, epsilon):
    monkeypatch.setattr(solver, "FEWEST_PASSES_BEFORE_HIGHS", passes_before_highs)
    monkeypatch.setattr(solver, "ENTRIES_PER_PASS", math.inf)
    schedule = recover(*blackout, steps=20, epsilon=epsilon, limits=load(peak))
    assert schedule.cost > 0
    assert_near_least(schedule, fridge_reference(blackout, peak), epsilon)


def test_limits_bind_after_the_hand_over(blackout):
    schedule = recover(*blackout, steps=14, epsilon=1, limits=load(0.45))
    loads = schedule.response(2000, load(0.45))
    assert loads[14:].max() == pytest.approx(0.45, abs=0.002)
    assert schedule.peaks == [pytest.approx(loads.max(), abs=1e-12)]
    assert schedule.floors == [pytest.approx(loads.min(), abs=1e-12)]
    assert loads.max() <= 0.45
    assert str(schedule).startswith("The optimal policy takes over after 14 steps")


def test_a_peak_a_thousand_steps_after_the_hand_over_is_prevented():
    """Units on the slow road pile up in its second stretch, where their share peaks at 1/e after 1,000 steps."""
    slow = 1 / 1000
    P = np.zeros((4, 2, 4))
    P[0, 0, 1] = P[0, 1, 3] = P[3, 0, 3] = 1
    P[1, 0, 1:3] = P[2, 0, 2:4] = 1 - slow, slow
    mdp = MDP(P, [[0, -1], [0, -np.inf], [0, -np.inf], [0, -np.inf]])
    schedule = recover(mdp, 0, steps=1, epsilon=1, limits=Limit(states=[2], at_most=0.2))
    assert schedule.cost == pytest.approx(1 - 0.2 / (1 - slow) ** 999, rel=0.003)
    assert 0.199 < schedule.peaks[0] <= 0.2


def test_limits_still_hold_when_the_proof_runs_out_of_room(blackout, monkeypatch):
    monkeypatch.setattr(problem, "MOST_STEPS_AHEAD", 2)
    schedule, reference = recover(*blackout, steps=20, epsilon=1, limits=load(0.45)), fridge_reference(blackout, 0.45)
    assert reference.admits(schedule.policies, 1)
    assert schedule.lower_bound <= reference.least_cost(20, 1) < schedule.cost


def ring(n):
    """Moving on earns 1 and waiting 0, so the optimum has period n."""
    return MDP([np.roll(np.eye(n), 1, axis=1), np.eye(n)], np.tile([1.0, 0.0], (n, 1)), layout="ass")


def test_a_periodic_optimum_keeps_a_limit_for_ever():
    """A third may pass state 0 together, so a third of the units wait once, and a third twice."""
    schedule = recover(ring(5), 1, steps=3, epsilon=1, limits=Limit(states=[0], at_most=1 / 3))
    assert schedule.cost == pytest.approx(1, rel=0.003)
    assert schedule.response(500, [1, 0, 0, 0, 0]).max() == pytest.approx(schedule.peaks[0], abs=1e-12)
    assert schedule.peaks[0] <= 1 / 3 + 1e-12


def test_kinds_of_units_with_different_gains_settle_each_in_its_own_class():
    P = np.zeros((4, 2, 4))
    P[:2, :, :2] = P[2:, :, 2:] = ring(2).P.toarray().reshape(2, 2, 2)
    mdp = MDP(P, [[1, 0], [1, 0], [3, 0], [3, 0]])
    schedule = recover(mdp, {0: 0.5, 2: 0.5}, steps=1, epsilon=1e-6)
    assert schedule.cost == pytest.approx(0.25 * 1 + 0.25 * 3, rel=0.003)


def test_a_limit_of_zero_forbids_its_pairs_even_where_no_unit_is():
    P = np.zeros((4, 2, 4))
    P[:, 0, 0] = P[:, 1, 0] = 1
    P[3, 0] = [0, 0, 1, 0]
    mdp = MDP(P, [[0, -1], [0, -2], [0, -3], [0, -5]])
    schedule = recover(mdp, 3, epsilon=1, limits=Limit(states=[1, 2], actions=[0], at_most=0), max_recovery_cost=4)
    assert (schedule.steps, schedule.cost, schedule.peaks) == (2, 3, [0])
    assert not schedule.policies[:, 1:3, 0].any()


def test_an_episodic_task_is_scheduled_on_the_states_that_it_can_reach():
    mdp = MDP.from_env(gym.make("FrozenLake-v1"))
    schedule, usual = recover(mdp, 0, steps=12), optimal_plan(mdp).policy
    reference = Reference(mdp.core, usual[mdp.analysed], mdp.law(0)[mdp.analysed])
    assert schedule.policies.shape == (12, 16, 4)
    assert reference.admits(schedule.policies[:, mdp.analysed], 0.01)
    assert schedule.cost == pytest.approx(reference.least_cost(12, 0.01), rel=0.01)
    assert list(schedule.laws(12))[-1][mdp.analysed] == pytest.approx(reference.steady, abs=0.01)
    with pytest.raises(ModelError, match="can never reach"):
        recover(mdp, 5)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_the_rewards_unit_and_offset_do_not_matter(blackout, scale, offset):
    mdp, start = blackout
    usual = optimal_plan(mdp).policy
    limit = Limit(1e6 + 1e3 * LOAD * mdp.mask, at_most=1e6 + 600)
    schedule = recover(mdp.replace(r=scale * mdp.r + offset), start, steps=20, limits=limit, then=usual)
    reference = fridge_reference(blackout, 0.6)
    assert reference.admits(schedule.policies, 0.01)
    assert schedule.cost / scale == pytest.approx(reference.least_cost(20, 0.01), rel=0.003)
    assert schedule.lower_bound == pytest.approx(schedule.cost, rel=0.003)


def test_a_ruinous_action_is_taken_only_when_haste_is_asked_for(blackout):
    mdp, start = blackout
    n, steady = mdp.n_states, optimal_plan(mdp).stationary
    P = np.concatenate([mdp.P.toarray().reshape(n, 2, n), np.tile(steady, (n, 1, 1))], axis=1)
    with_call_out = MDP(P, np.column_stack([np.where(mdp.mask, mdp.r, -np.inf), np.full(n, -1e7)]))
    patient, plain = recover(with_call_out, start), recover(mdp, start)
    assert not patient.policies[:, :, 2].any()
    assert (patient.steps, patient.cost) == (plain.steps, pytest.approx(plain.cost, rel=0.005))
    hasty = recover(with_call_out, start, max_recovery_cost=math.inf)
    assert hasty.steps == 1
    assert_near_least(hasty, Reference(with_call_out, hasty.then.policy, start), 0.01)


def test_by_default_it_is_the_shortest_within_a_tenth_of_the_gain_a_step(blackout):
    schedule, reference = recover(*blackout, limits=load(0.6)), fridge_reference(blackout, 0.6)
    forced, allowance = reference.least_cost(60, 1), 0.1 * abs(reference.gain)
    assert schedule.cost <= 1.002 * forced + allowance * schedule.steps
    assert reference.least_cost(schedule.steps - 1, 0.01) > forced + allowance * (schedule.steps - 1)


def test_max_recovery_cost_sets_the_length(blackout):
    reference = fridge_reference(blackout, 1.0)
    most = (reference.least_cost(11, 0.01) + reference.least_cost(12, 0.01)) / 2
    schedule = recover(*blackout, max_recovery_cost=most)
    assert schedule.steps == 12
    assert schedule.cost <= most
    with pytest.raises(PlanningError, match="fewest steps that can be had at that cost are 12") as error:
        recover(*blackout, steps=11, max_recovery_cost=most)
    assert error.value.best.cost == pytest.approx(reference.least_cost(11, 0.01), rel=0.01)


def test_a_cost_below_what_the_limits_force_is_refused(blackout):
    with pytest.raises(PlanningError) as error:
        recover(*blackout, limits=load(0.6), max_recovery_cost=0.01)
    forced = fridge_reference(blackout, 0.6).least_cost(60, 1)
    assert 0.99 * forced <= figure("force a cost of at least", error) <= forced


def test_an_impossible_request_is_told_the_fewest_steps_and_the_lowest_peak(blackout):
    with pytest.raises(PlanningError, match="No schedule of 12 steps exists") as error:
        recover(*blackout, steps=12, limits=load(0.45))
    fewest, peak = int(figure("can be had are", error)), figure("lowest peak of load that can be had is", error)
    assert fridge_reference(blackout, 0.45).least_cost(fewest - 1, 0.01) == np.inf
    assert fridge_reference(blackout, 0.99 * peak).least_cost(12, 0.01) == np.inf
    assert recover(*blackout, steps=fewest, limits=load(0.45)).peaks[0] <= 0.45
    assert recover(*blackout, steps=12, limits=load(peak)).peaks[0] <= peak


def test_a_floor_that_the_first_step_breaks_is_told_the_highest():
    with pytest.raises(PlanningError, match="No schedule") as error:
        recover(ring(4), {0: 0.1, 1: 0.9}, limits=Limit(states=[0], at_least=0.2))
    assert figure("highest floor of limit 1 that can be had is", error) == pytest.approx(0.1, abs=0.003)


def test_two_broken_limits_are_told_bounds_that_hold_together():
    limits = [Limit(states=[0], at_most=0.3), Limit(states=[1], at_most=0.3), Limit(states=[2], at_most=0.8)]
    with pytest.raises(PlanningError, match=r"one limit is not enough.* limit 3 at most 0\.8\.") as error:
        recover(ring(4), {0: 0.4, 1: 0.6}, steps=8, limits=limits)
    assert figure("limit 1 at most", error) == pytest.approx(0.4, abs=0.002)
    assert figure("limit 2 at most", error) == pytest.approx(0.6, abs=0.002)


def test_a_limit_that_the_settled_fleet_breaks_names_the_way_on():
    with pytest.raises(PlanningError, match=r"settled fleet has limit 1 at 0\.25, .* pass then="):
        recover(ring(4), 0, limits=Limit(states=[0], at_most=0.2))


def test_a_limit_at_the_settled_fleets_own_mean_is_told_to_leave_room():
    mdp = MDP([[[0.1, 0.9], [0.9, 0.1]]], np.ones((2, 1)), layout="ass")
    with pytest.raises(PlanningError, match="leaves no room") as error:
        recover(mdp, {0: 0.4, 1: 0.6}, steps=20, limits=Limit(states=[0], at_most=0.5))
    assert figure("lowest peak of limit 1 that can be had is", error) == pytest.approx(0.58, abs=0.002)


def test_a_fleet_that_no_action_can_spread_is_refused():
    with pytest.raises(PlanningError, match="Even without limits, no schedule"):
        recover(MDP([np.roll(np.eye(3), 1, axis=1)], np.ones((3, 1)), layout="ass"), 0)


def test_a_settled_fleet_needs_no_steps(blackout):
    mdp, _ = blackout
    schedule = recover(mdp, optimal_plan(mdp).stationary, limits=load(0.6))
    assert (schedule.steps, schedule.cost, schedule.lower_bound) == (0, 0, 0)
    assert "needs no schedule" in str(schedule)


def test_without_limits_the_usual_action_is_kept_where_there_is_no_unit_and_mostly_elsewhere(blackout):
    schedule = recover(*blackout, steps=15)
    laws = np.array(list(schedule.laws(14)))
    usual = (schedule.policies == schedule.then.policy).all(axis=2)
    assert (laws == 0).any()
    assert usual[laws == 0].all()
    assert usual.mean() > 0.8


def test_under_a_limit_no_fridge_runs_while_a_warmer_one_waits_even_in_empty_states():
    mdp = MDP.from_env(gym.make("stablemix/Fridge-v0"))
    schedule = recover(mdp, after_forcing(mdp, "off", 20), steps=40, limits=load(0.5))
    for mode in ("running", "idle"):
        coldest_first = [s for s, (_, own) in enumerate(mdp.states) if own == mode]
        on = schedule.policies[:20, coldest_first, 1]
        assert (np.maximum.accumulate(on == 1, axis=1) <= (on > 0)).all()
        assert (on[:, -1] == 1).all()


def test_a_time_limit_returns_the_best_schedule_so_far(blackout, monkeypatch):
    def give_up_once_there_is_one(self):
        assert self.reaches()
        raise deadline.OutOfTime

    with pytest.raises(PlanningError, match="time limit of 0 s"):
        recover(*blackout, steps=20, limits=load(0.6), time_limit=0)
    monkeypatch.setattr(solver.Solver, "minimise", give_up_once_there_is_one)
    schedule, reference = recover(*blackout, steps=20, limits=load(0.6)), fridge_reference(blackout, 0.6)
    assert schedule.status == "time_limit"
    assert reference.admits(schedule.policies, 0.01)
    assert schedule.lower_bound <= reference.least_cost(20, 0.01) <= schedule.cost


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": -1}, "steps must be a whole number"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"steps": 10**7}, "at most 10,000 steps"),
        ({"epsilon": 0}, "epsilon must be"),
        ({"limits": [0.6]}, "limits takes Limit"),
        ({"limits": 0.6}, "limits takes Limit"),
        ({"max_recovery_cost": math.nan}, "max_recovery_cost must be"),
        ({"then": np.ones((2, 2))}, "policy must be a table"),
        ({"time_limit": -1}, "time_limit must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ModelError, match=message):
        recover(ring(3), 0, **options)
