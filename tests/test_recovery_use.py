"""What users do around a schedule: describe the shock, act, print, plot, export, save, and use the command line."""

import csv
import json
import pickle

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pytest
from builders import kernel

from stablemix import (
    MDP,
    Limit,
    ModelError,
    Schedule,
    TabularEnv,
    after_forcing,
    discretize,
    measure_mixing,
    optimal_plan,
    recover,
)
from stablemix.cli import main
from stablemix.files import read_archive, write_archive

FRIDGE = {"levels": 12, "lockout": 1, "leak": 0.03, "cooling": 1.6}
COMMAND = ["recover", "Fridge", *(f"--set={name}={value}" for name, value in FRIDGE.items())]


@pytest.fixture(scope="module")
def mdp():
    return MDP.from_env(gym.make("stablemix/Fridge-v0", **FRIDGE))


@pytest.fixture(scope="module")
def schedule(mdp):
    limit = Limit(actions=["on"], at_most=0.6, name="<b>$load$")
    return recover(mdp, after_forcing(mdp, "off", 10), steps=20, limits=limit)


def test_forcing_is_a_power_of_the_actions_chain(mdp):
    expected = optimal_plan(mdp).stationary @ np.linalg.matrix_power(kernel(mdp)[:, 0], 7)
    assert after_forcing(mdp, "off", 7) == pytest.approx(expected)


def test_where_the_forced_action_is_unavailable_units_follow_the_policy(mdp):
    locked = int(np.flatnonzero(~mdp.mask[:, 1])[0])
    assert after_forcing(mdp, "on", 1, start=mdp.states[locked]) == pytest.approx(kernel(mdp)[locked, 0])
    with pytest.raises(ModelError, match="of"):
        after_forcing(mdp, "of", 1)


def test_a_fleet_that_calls_predict_has_the_planned_load(mdp, schedule):
    rng, cumulative = np.random.default_rng(0), kernel(mdp).cumsum(axis=2)
    units, state, loads = rng.choice(mdp.n_states, 10_000, p=schedule.start), None, []
    schedule.set_random_seed(0)
    for _ in range(31):
        actions, state = schedule.predict(units, state)
        loads.append(actions.mean())
        units = (cumulative[units, actions] < rng.random((len(units), 1))).sum(axis=1)
    assert loads == pytest.approx(schedule.response(30, schedule.limits[0]), abs=0.02)
    assert (state == 31).all()


class OwnStep(TabularEnv):
    def step(self, action):
        return super().step(action)


@pytest.mark.parametrize(("method", "rollouts"), [("vector", 20_000), ("cohort", 10**9), ("step", 1000)])
def test_measure_mixing_rolls_it_out(mdp, schedule, method, rollouts):
    result = measure_mixing(OwnStep(mdp) if method == "step" else mdp, schedule, rollouts=rollouts, steps=25, seed=0)
    assert (result.method, result.follows_model) == (method, True)
    assert result.exact == pytest.approx(schedule.tv_curve(25))
    assert result.tv[20] <= 0.01 + 2 * result.floor
    assert np.abs(result.tv - schedule.then.tv_curve(25, schedule.start)).max() > 0.2  # not the usual policy's curve


def test_measure_mixing_takes_another_start_or_fewer_steps(mdp, schedule):
    assert measure_mixing(mdp, schedule, steps=5, seed=0).exact == pytest.approx(schedule.tv_curve(5))
    result = measure_mixing(mdp, schedule, start=after_forcing(mdp, "off", 30), seed=0)
    assert result.follows_model
    assert result.steps > 20
    assert result.exact[20] > 0.01


def test_each_unit_counts_its_own_steps(schedule):
    _, state = schedule.predict([0, 1, 2], state=[5, 90, 7], episode_start=[False, False, True])
    assert state.tolist() == [6, 91, 1]
    action, state = schedule.predict(3)
    assert (np.shape(action), state) == ((), 1)
    with pytest.warns(UserWarning, match="limits no longer hold"):
        actions, _ = schedule.predict(np.arange(36), state=2, deterministic=True)
    assert (actions == schedule.policy_at(2).argmax(axis=1)).all()


@pytest.mark.parametrize("arguments", [(36,), (-1,), (0.5,), ("warm",), (0, -1), (0, 0.5), ([0, 1], [0, 1, 2])])
def test_predict_refuses_what_is_no_observation_or_count(schedule, arguments):
    with pytest.raises(ModelError):
        schedule.predict(*arguments)


def test_stable_baselines_evaluates_it(schedule):
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    env = gym.make("stablemix/Fridge-v0", max_episode_steps=30, **FRIDGE)
    _, lengths = evaluation.evaluate_policy(
        schedule, env, 2, deterministic=False, return_episode_rewards=True, warn=False
    )
    assert lengths == [30, 30]


def test_a_schedule_on_a_grid_takes_raw_observations():
    env = gym.make("stablemix/ContinuousThermostat-v0")
    model = discretize(env, [8, 2], seed=0)
    schedule = recover(model, model.initial, steps=5, epsilon=0.5)
    assert env.action_space.contains(schedule.predict(env.reset(seed=0)[0])[0])
    assert measure_mixing(schedule.mdp, schedule, cohort=True, seed=0).follows_model
    with pytest.raises(ModelError, match="states none"):
        measure_mixing(env, schedule)


def test_the_staggered_restart_is_the_mean_over_the_delays(mdp, schedule):
    staggered = schedule.to_dict()["alternatives"]["staggered"]
    width, optimum = int(staggered["name"].split()[-2]), schedule.then

    def loads_and_cost(width):
        loads, rewards = np.zeros((2, 400))
        for delay in range(width):
            law = after_forcing(mdp, "off", delay, start=schedule.start, policy=optimum)
            loads[delay:] += optimum.response(399 - delay, law, mdp.mask * [0, 1]) / width
            rewards[delay:] += optimum.response(399 - delay, law) / width
            rewards[delay] += (width - 1 - delay) / width * law @ mdp.r[:, 0]
        return loads, (optimum.response(399, schedule.start) - rewards).sum()

    loads, cost = loads_and_cost(width)
    assert (staggered["limits"][0]["peak"], staggered["cost"]) == pytest.approx((loads.max(), cost))
    assert loads.max() <= 0.6 < loads_and_cost(width - 1)[0].max()


def test_printouts_lead_with_the_answer_and_keep_labels_as_text(schedule):
    assert str(schedule).startswith("The fleet is back within 0.01 of its steady state after 20 steps")
    assert str(schedule).isascii()
    assert "&lt;b&gt;$load$" in schedule._repr_html_()
    assert "<b>" not in schedule._repr_html_()
    assert repr(schedule).startswith(f"<Schedule of 20 steps with cost {schedule.cost:.4g}")


def test_the_plot_shows_three_restarts_and_the_limit(schedule):
    ax = schedule.plot(steps=50)
    usual, staggered, scheduled, limit = (line.get_ydata() for line in ax.lines)
    assert usual == pytest.approx(schedule.then.response(50, schedule.start, schedule.limits[0].quantity))
    assert scheduled == pytest.approx(schedule.response(50, schedule.limits[0]))
    assert staggered.max() <= limit[0] == 0.6
    assert ax.get_ylabel() == r"<b>\$load\$"
    plt.close(ax.figure)


@pytest.mark.parametrize("changes_only", [False, True])
def test_the_table_holds_the_whole_schedule(mdp, schedule, tmp_path, changes_only):
    schedule.to_csv(tmp_path / "table.csv", changes_only=changes_only)
    header, *rows = csv.reader((tmp_path / "table.csv").read_text("utf-8").splitlines())
    table = {(int(step), state): list(map(float, chances)) for step, state, _, _, *chances in rows}
    read = [[table.get((t, str(state)), table[20, str(state)]) for state in mdp.states] for t in range(21)]
    assert header == ["step", "state", "state_0", "state_1", "off", "on"]
    assert all(state == str((float(level), mode)) for _, state, level, mode, *_ in rows)
    assert np.array_equal(read, [*schedule.policies, schedule.then.policy])
    assert (len(rows) < 21 * mdp.n_states) == changes_only


def test_a_saved_schedule_has_the_same_figures_and_draws(schedule, tmp_path):
    schedule.save(tmp_path / "schedule.npz")
    loaded = Schedule.load(tmp_path / "schedule.npz", seed=1)
    schedule.set_random_seed(1)
    assert np.array_equal(loaded.policies, schedule.policies)
    assert str(loaded) == str(pickle.loads(pickle.dumps(schedule))) == str(schedule)
    assert loaded.lower_bound == pytest.approx(schedule.lower_bound)
    assert np.array_equal(*(each.predict(np.arange(36).repeat(20))[0] for each in (loaded, schedule)))


@pytest.mark.parametrize("name", ["policies", "then", "start", "level_prices", "final_prices"])
def test_a_damaged_file_is_refused(schedule, tmp_path, name):
    schedule.save(tmp_path / "schedule.npz")
    arrays, facts = read_archive(tmp_path / "schedule.npz", "schedule")
    write_archive(tmp_path / "schedule.npz", "schedule", arrays | {name: -1 - arrays[name]}, facts)
    with pytest.raises(ModelError, match=r"schedule\.npz: The saved schedule is damaged"):
        Schedule.load(tmp_path / "schedule.npz")


def test_the_command_plans_saves_exports_and_draws(mdp, schedule, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    optimal_plan(mdp).save("plan.npz")
    request = ["--force", "off", "--for", "10", "--steps", "20", "--limit", "action=on<=60%", "--then", "plan.npz"]
    assert main([*COMMAND, *request, "--json", "--save", "s.npz", "--policy", "s.csv", "--plot", "s.svg"]) == 0
    assert json.loads(capsys.readouterr().out)["cost"] == pytest.approx(schedule.cost, rel=0.002)
    assert Schedule.load("s.npz").steps == 20
    assert (tmp_path / "s.csv").read_text().startswith("step,state,state_0,state_1,off,on")
    assert "<svg" in (tmp_path / "s.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ([], 2, "Say what the shock was"),
        (["--force", "off"], 2, "Say what the shock was"),
        (["--force", "sideways", "--for", "3"], 2, "sideways"),
        (["--force", "off", "--for", "10", "--steps", "2"], 1, "fewest steps that can be had"),
    ],
)
def test_the_command_explains_a_refusal(options, code, message, capsys):
    assert main([*COMMAND, *options]) == code
    assert message in capsys.readouterr().err
