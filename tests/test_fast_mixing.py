import math

import numpy as np
import pytest
from builders import (
    awkward_mdp,
    chain_of,
    gains_of,
    kernel,
    occupancy_of,
    plain_mixing_time,
    plain_slem,
    random_mdp,
    sparse_mdp,
)

from stablemix import MDP, FastMixingAgent, ModelError, PlanningError, StableLPAgent, optimal_plan, softmax_plan
from stablemix.deadline import Deadline
from stablemix.envs import families

CRITERIA = ["mean_mixing_time", "slem", "mixing_time", "bound"]


def grid_figures(mdp, chances):
    """Gain and each criterion for a batch of two-action policies, given as each state's chance of action 1."""
    policies = np.stack([1 - chances, chances], axis=-1)
    chains, n = np.einsum("ksa,sat->kst", policies, kernel(mdp)), mdp.n_states
    laws = np.linalg.solve(np.eye(n) - chains.transpose(0, 2, 1) + 1, np.ones(n))
    root, power, times, area = np.sqrt(laws), np.eye(n), 0, 0
    for _ in range(60):
        distance = np.abs(power - laws[:, None]).sum(axis=2).max(axis=1) / 2
        times, area, power = times + (distance > 0.25), area + distance, power @ chains
    return np.einsum("ks,ksa,sa->k", laws, policies, mdp.r), {
        "slem": np.sort(np.abs(np.linalg.eigvals(chains)))[:, -2],
        "bound": np.linalg.svd(root[:, :, None] * chains / root[:, None], compute_uv=False)[:, 1],
        "mixing_time": times,
        "mean_mixing_time": area / (1 - distance),  # with the rest of a geometric series
    }


def brute_force(mdp, score):
    """The least score on a grid over all policies, which then zooms in on its best point."""
    centre, width, best = np.full(mdp.n_states, 0.5), 0.5, math.inf
    for points in (21, 9, 9, 9, 9, 9, 9):
        axes = [np.linspace(c - width, c + width, points).clip(0, 1) for c in centre]
        chances = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, mdp.n_states)
        scores = score(*grid_figures(mdp, chances))
        centre, width, best = chances[scores.argmin()], width / 3, min(best, scores.min())
    return best


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(8))
def test_tiny_models_against_brute_force(criterion, seed):
    mdp, loss = random_mdp(2 + seed % 2, 2, seed, concentration=0.2), (0.02, 0.1, 0.25)[seed % 3]
    plan = FastMixingAgent(mdp, max_gain_loss=loss, criterion=criterion, max_recovery_cost=math.inf).plan
    least = (1 - loss) * plan.optimum.gain
    assert plan.gain >= least
    best = brute_force(mdp, lambda gain, of: np.where(gain >= least, of[criterion], np.inf))
    assert plan.figure() <= best + 1e-3 * (3 * best if criterion == "mean_mixing_time" else 1)


@pytest.mark.parametrize("seed", range(6))
def test_max_slem_against_brute_force(seed):
    mdp = random_mdp(2 + seed % 2, 2, seed, concentration=0.2)
    most = (optimal_plan(mdp).slem + brute_force(mdp, lambda _, of: of["slem"])) / 2 + 1e-6
    plan = FastMixingAgent(mdp, max_slem=most, max_recovery_cost=math.inf).plan
    assert plan.slem <= most
    assert plan.gain >= -brute_force(mdp, lambda gain, of: np.where(of["slem"] <= most, -gain, np.inf)) - 1e-3


@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_structure_keeps_the_budget_and_is_no_worse(criterion):
    planned = 0
    for seed in range(40):
        mdp = awkward_mdp(seed)
        best = optimal_plan(mdp)
        if best.chain.blocks.n_classes > 1:
            with pytest.raises(ModelError, match="closed classes"):
                FastMixingAgent(mdp, criterion=criterion)
            continue
        plan = FastMixingAgent(mdp, max_gain_loss=0.1, criterion=criterion).plan
        assert gains_of(mdp, plan.policy).min() >= best.gain - 0.1 * abs(best.gain) - 1e-9, seed
        assert plan.figure() <= plan.figure(best), seed
        assert str(plan)
        planned += plan.figure() < plan.figure(best)
    assert planned >= 5


@pytest.mark.parametrize("criterion", CRITERIA)
def test_seeds_repeat_and_units_do_not_matter(criterion):
    mdp = families.machine_replacement(12)
    first, again, scaled = (
        FastMixingAgent(mdp.replace(r=mdp.r * unit), criterion=criterion, seed=3).plan for unit in (1, 1, 1e-6)
    )
    assert (first.policy == again.policy).all()
    assert scaled.figure() == pytest.approx(first.figure(), abs=5e-3)
    assert scaled.gain * 1e6 == pytest.approx(first.gain, rel=1e-3)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_it_beats_the_tuned_softmax(criterion):
    mdp = families.thermostat(12)
    plan = FastMixingAgent(mdp, criterion=criterion).plan
    assert plan.figure() < softmax_plan(mdp, criterion=criterion).figure() < plan.figure(plan.optimum)


def test_costs_and_min_gain():
    mdp = families.machine_replacement(12)
    costs = mdp.replace(r=mdp.r - 20)
    by_share = FastMixingAgent(costs, max_gain_loss=0.01).plan
    least = 1.01 * by_share.optimum.gain
    by_gain = FastMixingAgent(costs, min_gain=least).plan
    assert least <= by_share.gain < 0.999 * least
    assert by_gain.slem == pytest.approx(by_share.slem, abs=5e-3)
    assert (by_share.binding, by_gain.binding) == (["max_gain_loss"], ["min_gain"])


def test_the_bound_never_rises():
    plan = FastMixingAgent(families.inventory(12), criterion="bound", max_gain_loss=0.05).plan
    assert len(plan.history) > 3
    assert (np.diff(plan.history) <= 0).all()
    assert (plan.history[0], plan.history[-1]) == (plan.optimum.bound, plan.bound)


def test_recovery_from_a_named_shock():
    mdp, shock = families.thermostat(12), (11, "off")
    plan = FastMixingAgent(mdp, criterion="mixing_time", start=shock, epsilon=0.05).plan
    general = FastMixingAgent(mdp, criterion="mixing_time", epsilon=0.05).plan
    steps = plain_mixing_time(chain_of(mdp, plan.policy), 0.05, mdp.law(shock))
    assert steps == plan.figure() == plan.to_dict()["mixing_time"] < general.mixing_time(0.05, shock)


@pytest.mark.parametrize("limit", [{"max_slem": 0.85}, {"max_mixing_time": 12}])
def test_a_speed_limit_is_the_inverse_of_a_budget(limit):
    mdp = families.machine_replacement(16)
    plan = FastMixingAgent(mdp, max_recovery_cost=math.inf, **limit).plan
    assert plan.figure() <= next(iter(limit.values()))
    assert plan.binding == list(limit)
    poorer = FastMixingAgent(
        mdp, min_gain=plan.gain + 0.1 * plan.gain_loss, criterion=plan.request.criterion, max_recovery_cost=math.inf
    ).plan
    assert poorer.figure() > next(iter(limit.values()))


def test_a_speed_that_the_optimum_has_costs_nothing():
    assert FastMixingAgent(families.forest(), max_slem=0.9).plan.stage == "optimal"


def test_requests_out_of_reach_come_with_the_best_plan():
    mdp = families.thermostat(8)
    with pytest.raises(PlanningError, match="best reached") as slow:
        FastMixingAgent(mdp, max_slem=0.05, max_gain_loss=0.02)
    assert slow.value.best.slem == pytest.approx(FastMixingAgent(mdp, criterion="slem").plan.slem, abs=0.02)
    with pytest.raises(PlanningError, match="out of reach") as poor:
        FastMixingAgent(mdp, min_gain=5)
    assert poor.value.best.gain == optimal_plan(mdp).gain


def with_weather(mdp, stay):
    """The same model beside a coin that keeps its side with probability `stay`, whatever is done."""
    coin = np.array([[stay, 1 - stay], [1 - stay, stay]])
    P = np.einsum("sat,vw->svatw", kernel(mdp), coin).reshape(2 * mdp.n_states, mdp.n_actions, -1)
    return MDP(P, np.repeat(mdp.r, 2, axis=0))


def test_gain_that_buys_nothing_is_not_spent():
    machine = families.machine_replacement(12)
    plan = FastMixingAgent(with_weather(machine, 0.95), max_gain_loss=0.2, criterion="slem").plan
    assert plan.slem == pytest.approx(0.9, abs=1e-3)
    assert plan.gain_loss <= 1.25 * FastMixingAgent(machine, max_slem=0.9).plan.gain_loss
    assert plan.binding == []


def test_a_mode_that_no_policy_moves_is_named():
    plan = FastMixingAgent(with_weather(random_mdp(4, 2, 0), 0.99), criterion="slem").plan
    assert plan.gain_loss == 0
    assert plan.explain().mode.fixed
    assert "No choice of action moves" in str(plan)


def test_a_periodic_optimum_is_made_to_mix():
    swap = MDP([[[0, 1], [1, 0]], [[1, 0], [0, 1]]], [[1, 0], [1, 0]], layout="ass")
    plan = FastMixingAgent(swap, max_gain_loss=0.1, criterion="slem").plan
    assert (plan.optimum.slem, plan.optimum.mixing_time()) == (1, math.inf)
    assert plan.slem == pytest.approx(0.8, abs=1e-4)
    assert StableLPAgent(swap, 0.1).plan.slem < 0.91


def test_no_reward_is_the_pure_mixing_problem():
    mdp = MDP([[[0, 1], [1, 0]], [[1, 0], [0, 1]]], None, layout="ass")
    assert FastMixingAgent(mdp).plan.slem < 1e-3


def test_ties_are_used_when_there_is_no_budget():
    mdp = sparse_mdp(6, 2, 2)
    tied = MDP(np.concatenate([kernel(mdp), np.full((6, 1, 6), 1 / 6)], axis=1), np.tile([1, 1, 0], (6, 1)))
    plan = FastMixingAgent(tied, max_gain_loss=0).plan
    assert (occupancy_of(tied, plan.policy) * tied.r).sum() == pytest.approx(1, abs=1e-12)
    assert plain_slem(chain_of(tied, plan.policy)) < plan.optimum.slem - 0.05


def test_ctrl_c_keeps_the_best_so_far(monkeypatch):
    ticks = iter(range(40))

    def tick(self):
        if next(ticks, None) is None:
            raise KeyboardInterrupt

    monkeypatch.setattr(Deadline, "tick", tick)
    plan = FastMixingAgent(families.thermostat()).plan
    assert plan.status == "interrupted"
    assert plan.slem < plan.optimum.slem - 0.02
    assert plan.gain_loss <= plan.budget


@pytest.mark.parametrize(
    "options, message",
    [
        ({"max_gain_loss": -0.1}, "max_gain_loss"),
        ({"max_slem": 2}, "max_slem"),
        ({"criterion": "fast"}, "criterion"),
        ({"start": 0, "criterion": "slem"}, "mixing_time"),
        ({"max_slem": 0.5, "criterion": "mixing_time"}, "max_mixing_time"),
        ({"target": [0.5, 0.5]}, "target"),
        ({"limits": [0.1]}, "Limit"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ModelError, match=message):
        FastMixingAgent(random_mdp(3, 2, 0), **options)
