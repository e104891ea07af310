"""Each family has the dynamics that it documents."""

import gymnasium as gym
import numpy as np
import pytest

from stablemix import ModelError, evaluate, optimal_plan
from stablemix.envs import FAMILIES, families


def outcome(mdp, state, action):
    """({next state: probability}, reward)."""
    s, a = mdp.state_index(state), mdp.action_index(action)
    row = mdp.P[[s * mdp.n_actions + a]]
    return {mdp.states[t]: p for t, p in zip(row.indices, row.data, strict=True)}, mdp.r[s, a]


@pytest.mark.parametrize(
    ("mdp", "gain"),
    [
        (families.forest(3), 3.24),
        (families.forest(), 1.549681956),
        (families.river_swim(), 0.4286224338),
        (families.access_control(), 2.74764195),
        (families.grid_world("S..G", slip=0), 1 / 3),
        (families.patrol(edges=["ab", "bc"], values={"b": 1, "c": 5}), 3),
    ],
)
def test_known_optimal_gains(mdp, gain):
    assert optimal_plan(mdp).gain == pytest.approx(gain, abs=1e-8)


def test_river_swim_has_its_known_slem():
    assert optimal_plan(families.river_swim()).slem == pytest.approx(0.80541985, abs=1e-7)


def test_machine_gain_is_that_of_a_renewal_cycle():
    running = sum(10 * (1 - (age / 30) ** 2) for age in range(12)) / 0.9
    policy = (np.arange(30) >= 12).astype(int)
    assert evaluate(families.machine_replacement(), policy).gain == pytest.approx((running - 12) / (12 / 0.9 + 1))


@pytest.mark.parametrize(
    ("mdp", "state", "action", "law", "reward"),
    [
        (families.thermostat(5), (3, "off"), "on", {(2, "on"): 0.85, (3, "on"): 0.15}, 1 - 0.5**3 - 0.2 - 0.8),
        (families.thermostat(5), (4, "off"), "off", {(4, "off"): 1}, 0),
        (families.inventory(4, 2, 2, 0.5), 0, "order 2", {2: 0.25, 1: 0.5, 0: 0.25}, 5 - 12 - 4 - 0.1),
        (families.inventory(4, 2, 2, 0.5), 1, "order 0", {1: 0.25, 0: 0.75}, 5 * 0.75 - 0.05),
        (families.inventory(4, 2, 2, 0.5), 3, "order 2", {}, 0),
        (families.queue(), 3, "serve at 0.5", {2: 0.275, 3: 0.5, 4: 0.225}, 2.5 - 0.5 - 0.06),
        (families.queue(), 0, "serve at 0.7", {0: 0.55, 1: 0.45}, -1.5),
        (families.grid_world(["S#", "..", "XG"]), (1, 0), "down", {(0, 0): 0.9, (1, 0): 0.05, (1, 1): 0.05}, -0.9),
        (families.patrol(2, slip=0.25), (0, 1), "neighbour 2", {(1, 1): 0.75, (0, 1): 0.25}, 1.5),
        (families.patrol(3), (0, 0), "neighbour 3", {}, 0),
    ],
)
def test_single_transitions(mdp, state, action, law, reward):
    assert outcome(mdp, state, action) == (pytest.approx(law), pytest.approx(reward))


def test_a_stopped_compressor_is_locked_out():
    fridge = families.fridge(levels=12, leak=0, cooling=1.5, door=0)
    assert outcome(fridge, (8.0, "idle"), "on") == ({(6.0, "running"): 0.5, (7.0, "running"): 0.5}, pytest.approx(-1.4))
    for mode, following in [("running", "locked 2"), ("locked 2", "locked 1"), ("locked 1", "idle"), ("idle", "idle")]:
        assert outcome(fridge, (4.0, mode), "off") == ({(4.0, following): 1}, 0)
        assert fridge.mask[fridge.state_index((4.0, mode)), 1] == (not mode.startswith("locked"))


def test_only_a_shock_makes_a_well_run_fridge_warm():
    plan = optimal_plan(families.fridge())
    assert not plan.stationary[[temperature > 8 for temperature, _ in plan.mdp.states]].any()


def test_the_water_heater_pays_the_tariff_of_the_hour():
    heater = families.water_heater(standing_loss=0.25)
    law = {(0, 4): 0.475, (0, 5): 0.475, (0, 1): 0.025, (0, 2): 0.025}
    assert outcome(heater, (23, 2), "on") == (pytest.approx(law), pytest.approx(-1.5 * 0.12 - 0.03 * 9))


def test_hot_weather_speeds_warming():
    law, _ = outcome(families.thermostat(5, weathers=5), (1, "off", 4), "off")
    assert law[2, "off", 4] == pytest.approx(0.925 * 0.75)
    assert law[1, "off", 2] == pytest.approx(0.075 * 0.1)


@pytest.mark.parametrize("family", [families.thermostat, families.machine_replacement, families.inventory])
def test_fleet_optima_ring_for_long(family):
    plan = optimal_plan(family())
    assert plan.gain > 0.5
    assert 50 < plan.mixing_time() < np.inf


def test_garnet_has_distinct_uniform_successors_fixed_by_its_seed():
    mdp = families.garnet(5, 2000, branching=3)
    assert (np.diff(mdp.P.indptr) == 3).all()
    assert np.bincount(mdp.P.indices) / 10_000 == pytest.approx(0.6, abs=0.02)
    assert (families.garnet().r == families.garnet().r).all()
    assert (families.garnet().r != families.garnet(seed=1).r).all()


def test_grid_world_draws_its_map():
    env = gym.make("stablemix/GridWorld-v0", text_map="S.. .#G", slip=0, render_mode="ansi")
    env.reset()
    env.step(1)
    assert env.render() == "S@.\n.#G\n"


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.id)
def test_every_parameter_is_listed_and_checked(family):
    assert family.summary.endswith(".")
    assert (gym.make(family.id, **family.parameters).unwrapped.mdp.r == family.build().r).all()
    for name in [*family.parameters, "unheard_of"]:
        with pytest.raises(ModelError, match=name):
            gym.make(family.id, **{name: float("nan")})


@pytest.mark.parametrize(
    ("family", "parameters", "message"),
    [
        (families.thermostat, {"levels": 2.5}, "levels must be a whole number of 2 or more"),
        (families.thermostat, {"levels": 10**9}, "the limit is"),
        (families.forest, {"fire": 1.5}, "from 0 to 1"),
        (families.queue, {"rates": [0.5]}, "one of the costs each"),
        (families.grid_world, {"text_map": "S.. .G"}, "Row 1"),
        (families.grid_world, {"text_map": "S?G"}, r"'\?'"),
        (families.grid_world, {"text_map": ""}, "needs a start"),
        (families.patrol, {"values": {"z": 1}}, "on no edge"),
    ],
)
def test_bad_parameters_are_named(family, parameters, message):
    with pytest.raises(ModelError, match=message):
        family(**parameters)
