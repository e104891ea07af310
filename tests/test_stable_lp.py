import itertools
import json

import gymnasium as gym
import numpy as np
import pytest
from builders import chain_of, occupancy_of, plain_mixing_time, plain_slem, random_mdp, sparse_mdp

from stablemix import MDP, ModelError, StableLPAgent, deadline, optimal_plan
from stablemix.envs import families


@pytest.fixture(scope="module")
def plan():
    return StableLPAgent(gym.make("stablemix:stablemix/Thermostat-v0"), delta=0.1).plan


def test_the_main_job(plan):
    chain = chain_of(plan.mdp, plan.policy)
    assert list(plan.stages) == ["optimal", "surrogate", "refined"]
    assert (plan.stage, plan.status) == ("refined", "finished")
    assert plan.slem == pytest.approx(plain_slem(chain), abs=1e-6)
    assert plan.mixing_time() == plain_mixing_time(chain) < plan.optimum.mixing_time() / 4
    assert plan.gain >= 0.95 * plan.optimum.gain


def test_the_report(plan):
    text, data = str(plan), json.loads(json.dumps(plan.to_dict(), allow_nan=False))
    for name, stage in plan.stages.items():
        assert f"{stage.gain:.7g}" in next(line for line in text.splitlines() if line.startswith(name))
        assert data["stages"][name]["slem"] == stage.slem
    assert all(words in text for words in ("Distance from x*", "gain bound", "sigma_2", "budget is", "Binding"))
    assert data["budget"] == pytest.approx(0.05 * plan.optimum.gain)
    assert data["binding"]


@pytest.mark.parametrize("seed", range(8))
def test_limits_hold_and_the_result_is_no_worse(seed):
    mdp, delta = (random_mdp, sparse_mdp)[seed % 2](5 + seed, 2 + seed % 2, seed), 0.02 * (1 + seed)
    criterion = "bound" if seed % 4 == 0 else "slem"
    plan = StableLPAgent(mdp, delta, criterion=criterion).plan
    x, best = occupancy_of(mdp, plan.policy), occupancy_of(mdp, plan.optimum.policy)
    assert np.linalg.norm(x - best) <= delta + 1e-12
    assert (x * mdp.r).sum() >= 0.95 * (best * mdp.r).sum() - 1e-14
    assert plan.objective() >= plan.objective(plan.optimum) - 1e-5
    assert plan.mixing_time() <= plan.optimum.mixing_time()


def test_the_bound_criterion_raises_the_posters_objective():
    plan = StableLPAgent(families.machine_replacement(8), 0.2, weight=20.0, criterion="bound").plan
    values = [stage.gain - 20 * stage.bound for stage in plan.stages.values()]
    assert values[2] == pytest.approx(plan.objective())
    assert values[2] > max(values[:2]) + 0.01


@pytest.mark.parametrize("options", [{"delta": 0}, {"delta": 0.1, "weight": 0}, {"delta": 0, "form": "lifted"}])
def test_switching_the_trade_off_off_gives_the_optimum(options):
    mdp = families.machine_replacement(10)
    assert StableLPAgent(mdp, **options).plan.occupancy == pytest.approx(optimal_plan(mdp).occupancy, abs=1e-15)


def test_only_the_default_weight_has_a_cap():
    mdp = families.machine_replacement(10)
    capped, free = StableLPAgent(mdp, 1.0).plan, StableLPAgent(mdp, 1.0, weight=50.0).plan
    assert capped.gain_loss <= capped.budget == pytest.approx(0.05 * capped.optimum.gain)
    assert free.budget is None
    assert free.gain_loss > capped.budget


def test_the_rewards_unit_does_not_matter():
    mdp = sparse_mdp(6, 2, 5)
    plain, scaled = (StableLPAgent(mdp.replace(r=mdp.r * unit), 0.1).plan for unit in (1, 3e5))
    assert (scaled.slem, scaled.gain / 3e5) == pytest.approx((plain.slem, plain.gain), abs=2e-3)


def test_a_gain_of_zero_is_no_budget_and_the_plan_says_so():
    mdp = families.machine_replacement(10)
    plan = StableLPAgent(mdp.replace(r=mdp.r - optimal_plan(mdp).gain), 0.1).plan
    assert abs(plan.gain) < 1e-9
    assert any("min_gain" in note for note in plan.notes)


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
def test_no_time_at_all_returns_the_optimum(solver):
    plan = StableLPAgent(families.machine_replacement(10), 0.1, time_limit=0, solver=solver).plan
    assert (plan.status, plan.stage) == ("time_limit", "optimal")
    assert "time limit" in str(plan)


def test_running_out_of_time_keeps_the_progress(monkeypatch):
    monkeypatch.setattr(
        deadline.time, "monotonic", itertools.count().__next__
    )  # a second for each look at the deadline
    plan = StableLPAgent(families.thermostat(), 0.1, time_limit=500).plan
    assert plan.status == "time_limit"
    assert plan.objective() > plan.objective(plan.optimum) + 0.05
    assert plan.distance <= 0.1


def test_models_without_one_steady_state_are_refused_by_name():
    P = [[[1, 0, 0]], [[0.5, 0, 0.5]], [[0, 0, 1]]]
    with pytest.raises(ModelError, match=r"depends on the start.*\{'ruin'\} \(gain 0\), \{'rich'\} \(gain 1\)"):
        StableLPAgent(MDP(P, [0, 0, 1], states=["ruin", "playing", "rich"]), 0.1)
    with pytest.raises(ModelError, match="no policy has a single recurrent class"):
        StableLPAgent(MDP(P, [1, 0, 1]), 0.1)


@pytest.mark.parametrize(
    "options", [{"delta": -1}, {"delta": None}, {"weight": np.nan}, {"form": "x"}, {"solver": "x"}, {"time_limit": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ModelError, match=next(iter(options))):
        StableLPAgent(random_mdp(3, 2, 0), **{"delta": 0.1} | options)
