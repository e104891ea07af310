"""Plans that can be deployed: cheap recoveries, no loss to a simple rule, tidy tables, and true verdicts."""

import math
import pickle
from functools import partial, partialmethod

import numpy as np
import pytest
from builders import chain_of, gains_of, priced, random_mdp, service_queue, sparse_mdp, with_action

import stablemix as sm
from stablemix.criteria import powers
from stablemix.envs import FAMILIES, families
from stablemix.tuning import Tuning

CRITERIA = ["mean_mixing_time", "slem", "mixing_time", "bound"]


def fast(mdp, **options):
    return sm.FastMixingAgent(mdp, effort=0.4, **options).plan


PLANNERS = {
    **{f"fast {name}": partial(fast, criterion=name) for name in CRITERIA},
    **{f"softmax {name}": partial(sm.softmax_plan, criterion=name) for name in CRITERIA[:2]},
    "epsilon-greedy": sm.epsilon_greedy_plan,
    "custom": partial(fast, criterion=lambda chain, law: ((chain**2).sum(), 2 * chain, None)),
    "frontier": lambda mdp: sm.frontier(mdp, [0.01, 0.03], effort=0.4)[-1],
    "poster slem": lambda mdp: sm.StableLPAgent(mdp, 0.1, effort=0.4).plan,
    "poster bound": lambda mdp: sm.StableLPAgent(mdp, 0.1, criterion="bound", effort=0.4).plan,
}


def summed_recovery_costs(mdp, policy, optimum):
    """Σₜ of the reward beyond the gain, by start, under the optimum less under the policy."""

    def total(table):
        lazy = (np.eye(mdp.n_states) + chain_of(mdp, table)) / 2  # its sum is twice the chain's, and always converges
        surplus = (table * mdp.r).sum(axis=1) - gains_of(mdp, table)
        for _ in range(16):  # 2¹⁶ steps
            surplus, lazy = surplus + lazy @ surplus, lazy @ lazy
        return surplus / 2

    return total(optimum) - total(policy)


@pytest.fixture(scope="module")
def fridge():
    return fast(families.fridge())


@pytest.mark.parametrize("name", PLANNERS)
@pytest.mark.parametrize("seed", range(2))
def test_the_recovery_cost_is_the_sum_over_the_transient_and_within_its_limit(name, seed):
    mdp = sparse_mdp(6, 3, seed) if seed else families.thermostat(6)
    plan = PLANNERS[name](mdp)
    costs = summed_recovery_costs(mdp, plan.policy, plan.optimum.policy)
    assert plan.recovery_cost() == pytest.approx(costs.max(), abs=1e-7)
    assert plan.recovery_cost(mdp.states[2]) == pytest.approx(costs[2], abs=1e-7)
    assert costs.max() <= 5 * plan.budget * max(plan.mixing_time(), 1) + 1e-7
    assert f"{plan.recovery_limit:.4g}" in str(plan)


@pytest.mark.parametrize("name", PLANNERS)
def test_a_ruinous_action_or_a_price_in_place_of_a_mask_changes_nothing(name):
    mdp = families.inventory(6)
    plain = PLANNERS[name](mdp)
    assert not mdp.mask.all()
    for changed in (with_action(mdp, plain.optimum.stationary, -1e5), priced(mdp, 1e12)):
        plan = PLANNERS[name](changed)
        assert plan.policy[:, : mdp.n_actions][mdp.mask].sum() == pytest.approx(mdp.n_states, abs=1e-12)
        assert (plan.figure(), plan.gain) == pytest.approx((plain.figure(), plain.gain), rel=5e-3)
        assert plan.notes == plain.notes


@pytest.mark.parametrize("price", [5, 50, 500])
def test_a_dear_reset_is_not_free_in_a_state_that_only_a_shock_reaches(price):
    mdp = families.thermostat(12)
    mdp = with_action(mdp, sm.optimal_plan(mdp).stationary, -price)
    plan = fast(mdp, criterion="mixing_time", start=(11, "off"))
    assert plan.recovery_cost() <= plan.recovery_limit < price


def test_the_limit_can_be_set_and_lifted():
    mdp = families.thermostat(12)
    free, usual = fast(mdp, max_recovery_cost=math.inf), fast(mdp)
    tight = fast(mdp, max_recovery_cost=free.recovery_cost() / 20)
    assert tight.recovery_cost() <= free.recovery_cost() / 20
    assert "max_recovery_cost" in tight.binding and "max_recovery_cost" not in free.binding
    assert free.figure() <= 1.002 * usual.figure() < tight.figure() < tight.figure(tight.optimum)


def test_with_no_budget_the_allowance_follows_the_plans_own_loss():
    plan = fast(families.machine_replacement(12), max_slem=0.7)
    loss = max(plan.gain_loss, 0.02 * abs(plan.optimum.gain))
    assert plan.recovery_cost() <= plan.recovery_limit == pytest.approx(5 * loss * plan.mixing_time())


def test_the_poster_to_the_letter_has_no_limit():
    mdp = families.machine_replacement(6)
    for options in ({"weight": 1.0}, {"refine": False}):
        assert sm.StableLPAgent(mdp, 0.1, effort=0.1, **options).plan.recovery_limit == math.inf
    with pytest.raises(sm.ModelError, match="takes no max_recovery_cost"):
        sm.StableLPAgent(mdp, 0.1, refine=False, max_recovery_cost=1)


def test_warm_fridges_are_switched_on(fridge):
    blackout = sm.after_forcing(fridge.mdp, "off", 15)
    optimum, plan = (each.response(300, blackout).sum() for each in (fridge.optimum, fridge))
    assert optimum - plan <= 300 * fridge.budget + 1.01 * fridge.recovery_limit
    assert fridge.mean_mixing_time() < fridge.optimum.mean_mixing_time() / 2


def test_the_explanation_puts_first_what_a_recovery_pays_for():
    mdp = families.thermostat(20)
    mdp = with_action(mdp, sm.optimal_plan(mdp).stationary, -200)
    plan = fast(mdp, max_recovery_cost=math.inf)
    first = plan.explain().changes[0]
    assert "extra" in first.planned and first.share < 1e-3 and first.recovery_cost > 50


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.id)
def test_the_default_is_no_slower_than_a_simple_rule(family):
    mdp = family.build()
    plan = sm.FastMixingAgent(mdp).plan
    for rival in (plan.optimum, sm.softmax_plan(mdp), sm.epsilon_greedy_plan(mdp)):
        assert plan.mean_mixing_time() <= rival.mean_mixing_time()
        assert plan.mixing_time() <= rival.mixing_time() and plan.mixing_time(0.01) <= rival.mixing_time(0.01)


@pytest.mark.parametrize("criterion", ["mean_mixing_time", "slem"])
def test_a_queue_that_takes_thousands_of_steps_beats_every_threshold_rule(criterion):
    places = 600
    queue = service_queue(places)
    mdp = queue.replace(r=2 - np.arange(places)[:, None] / places - [0, 1.5])
    plan = sm.FastMixingAgent(mdp, criterion=criterion).plan
    rules = [sm.evaluate(mdp, (np.arange(places) >= threshold).astype(int)) for threshold in range(12)]
    assert plan.figure() <= 1.0001 * min(plan.figure(rule) for rule in rules if rule.gain >= 0.98 * plan.optimum.gain)
    assert plan.figure() < plan.figure(plan.optimum)


def test_a_sweep_of_delta_never_gets_worse():
    curve = sm.frontier(families.inventory(10), deltas=[0.3, 0, 0.02, 0.05, 0.1], effort=0.3)
    assert [row["delta"] for row in curve.rows] == [0, 0.02, 0.05, 0.1, 0.3]
    assert all(plan.distance <= plan.request.delta for plan in curve)
    objectives = [plan.objective() for plan in curve]
    assert objectives == sorted(objectives) and objectives[-1] > objectives[1]
    with pytest.raises(sm.ModelError, match="takes no gain_losses"):
        sm.frontier(families.forest(3), [0.1], deltas=[0.1])


def test_most_states_keep_the_optimal_action_exactly(fridge):
    same = (fridge.policy == fridge.optimum.policy).all(axis=1)
    assert same.mean() > 0.8
    assert fridge.policy[fridge.policy > 0].min() > 1e-6


@pytest.mark.parametrize(
    "build",
    [
        lambda: fast(families.thermostat()),
        lambda: fast(families.machine_replacement(), criterion="slem"),
        lambda: fast(families.inventory(), limits=[sm.Limit(states=[0], at_most=0.2)]),
        lambda: fast(families.thermostat(12), max_mixing_time=15),
        lambda: sm.StableLPAgent(families.thermostat(12), 0.1, effort=0.4).plan,
    ],
)
def test_a_rounded_plan_keeps_every_limit_and_most_of_the_speed(build, tmp_path):
    plan = build()
    plan.save(tmp_path / "plan.npz")
    rounded = sm.Plan.load(tmp_path / "plan.npz").rounded(0.1)
    assert rounded.stage == "rounded" and (rounded.policy == np.round(rounded.policy * 10) / 10).all()
    assert rounded.gain_loss <= (plan.budget or 1.5 * plan.gain_loss)
    assert rounded.recovery_cost() <= rounded.recovery_limit
    assert rounded.distance <= (plan.request.delta or math.inf)
    assert rounded.mixing_time() <= (plan.request.max_mixing_time or 1.3 * plan.mixing_time())
    assert all(value <= 0.2 + 1e-9 for value in rounded.limit_values)


def test_what_cannot_be_rounded_is_refused():
    mdp = random_mdp(4, 2, 0)
    plan = fast(mdp, target=sm.evaluate(mdp, np.full((4, 2), [0.37, 0.63])).stationary)
    with pytest.raises(sm.PlanningError, match="finer step"):
        plan.rounded(0.5)
    with pytest.raises(sm.ModelError, match="whole number"):
        plan.rounded(0.3)


def test_a_limit_of_zero_holds_in_transient_states_too():
    mdp = families.machine_replacement(12)
    replacing = sm.optimal_plan(mdp).policy[:, 1] > 0
    old = int(np.flatnonzero(replacing)[2])  # only a shock gets a machine to this age
    plan = fast(mdp, limits=[sm.Limit(states=[old], actions=[mdp.actions[1]], at_most=0)])
    assert sm.optimal_plan(mdp).stationary[old] == 0
    assert plan.policy[old, 1] == plan.optimum.policy[old, 1] == 0
    assert plan.mixing_time() < plan.optimum.mixing_time()


def test_a_forbidden_action_stays_where_it_is_the_only_way_back():
    mdp = families.thermostat(20)
    plan = fast(mdp, limits=[sm.Limit(lambda state, action: state[0] >= 18 and action == "on", at_most=0)])
    assert plan.limit_values == [0] and plan.mixing_time() < plan.optimum.mixing_time() / 2


@pytest.mark.parametrize(
    "build, cause",
    [
        (lambda mdp: sm.StableLPAgent(mdp, 0.1, weight=1e-4, effort=0.2).plan, "The weight makes speed not worth"),
        (lambda mdp: sm.StableLPAgent(mdp, 1e-4, effort=0.2).plan, "delta=0.0001 leaves too little room"),
        (lambda mdp: fast(mdp, max_gain_loss=0), "With max_gain_loss=0.02"),
        (lambda mdp: fast(mdp, time_limit=0), "time limit"),
    ],
)
def test_a_note_gives_the_reason_why_little_was_gained(build, cause):
    (note,) = build(families.thermostat(12)).notes
    assert cause in note and "nothing" not in note


def test_the_way_on_that_a_note_names_is_real():
    mdp = families.thermostat(12)
    (note,) = fast(mdp, max_gain_loss=0).notes
    promised = int(note.partition("mixes in ")[2].split()[0])
    assert sm.FastMixingAgent(mdp, max_gain_loss=0.02).plan.mixing_time() <= promised


@pytest.mark.parametrize(
    "options, cause",
    [({"delta": 0}, "delta=0 leaves"), ({"delta": 0.1, "weight": 0}, "The weight makes")],
)
def test_a_trade_off_that_is_switched_off_says_so(options, cause):
    assert cause in sm.StableLPAgent(families.thermostat(8), **options).plan.notes[0]


def test_a_gain_of_0_is_told_the_min_gain_that_helps():
    ring = sm.MDP([np.roll(np.eye(5), 1, axis=1), np.eye(5)], np.tile([0, -1], (5, 1)), layout="ass")
    assert "With min_gain=-0.02, a policy mixes in" in sm.FastMixingAgent(ring).plan.notes[-1]


@pytest.mark.parametrize("speed", ["max_mixing_time", "max_slem"])
def test_a_dear_action_does_not_spoil_the_plan_at_a_given_speed(speed):
    mdp = service_queue(20)
    reached = fast(mdp, max_gain_loss=0.05, criterion="slem")
    ceiling = {speed: reached.mixing_time() if speed == "max_mixing_time" else reached.slem + 1e-3}
    plain, dear = (fast(each, **ceiling) for each in (mdp, with_action(mdp, np.eye(20)[0], -3000)))
    assert dear.gain_loss <= 1.2 * plain.gain_loss


def test_refinement_goes_on_along_the_optimums_mixing_time():
    """Here the best SLEMs take longer to mix than π*, so they do not count."""
    plan = sm.StableLPAgent(families.grid_world(), 0.1, weight=20 * sm.optimal_plan(families.grid_world()).gain).plan
    assert plan.mixing_time() <= plan.optimum.mixing_time() and plan.slem < plan.optimum.slem - 1e-3


def test_results_can_be_sent_to_other_processes():
    mdp = families.thermostat(6)
    agent, curve = sm.FastMixingAgent(mdp, effort=0.2), sm.frontier(mdp, [0.02], effort=0.2)
    texts = str(agent.plan), str(curve)
    agent, curve = pickle.loads(pickle.dumps((agent, curve)))
    assert (str(agent.plan), str(curve)) == texts and curve.baselines["softmax"]


def test_a_long_horizon_that_rings_is_still_improved_on(monkeypatch):
    monkeypatch.setattr(powers, "COSTLY_WALK", 0)
    monkeypatch.setattr(powers, "LONG_STRIDE", 1)
    mdp = families.machine_replacement(200)
    assert sm.FastMixingAgent(mdp).plan.mean_mixing_time() < 0.85 * sm.softmax_plan(mdp).mean_mixing_time()


def test_a_rate_that_is_costly_to_judge_is_judged_once_and_is_still_tidy(monkeypatch):
    mdp = families.garnet(800)
    usual = sm.FastMixingAgent(mdp, criterion="slem").plan
    monkeypatch.setattr(Tuning, "__init__", partialmethod(Tuning.__init__, crowded=0))
    plan = sm.FastMixingAgent(mdp, criterion="slem").plan
    assert len(plan.history) == 3 < len(usual.history)  # π*, the simple rule, and the end of the descent
    assert plan.slem == pytest.approx(usual.slem, abs=0.02) and plan.gain >= 0.98 * plan.optimum.gain
    assert (plan.policy == 0).mean() > 0.25
