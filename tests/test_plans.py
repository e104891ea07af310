"""What can be done with a plan: explain it, plot it, save it and act on it."""

import csv
import json
import warnings

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pytest
from builders import chain_of, random_mdp

from stablemix import (
    MDP,
    Agent,
    FastMixingAgent,
    Limit,
    ModelError,
    Plan,
    StableLPAgent,
    TabularEnv,
    frontier,
    optimal_plan,
)
from stablemix.envs import families


@pytest.fixture(scope="module")
def agent():
    return FastMixingAgent(families.thermostat(8), max_gain_loss=0.05, seed=0)


def test_the_explanation_lists_the_changes_in_labels(agent):
    plan, explanation = agent.plan, agent.plan.explain()
    differing = np.abs(plan.policy - plan.optimum.policy).max(axis=1) >= 0.005
    assert {change.state for change in explanation.changes} == {plan.mdp.states[s] for s in np.flatnonzero(differing)}
    first = explanation.changes[0]
    assert first.planned["on"] == plan.policy[plan.mdp.state_index(first.state), 1]
    assert str(first.state) in str(explanation)
    assert json.dumps(explanation.to_dict(), allow_nan=False)
    assert explanation.optimal_mode.fixed is False


def test_the_period_of_a_lazy_ring():
    ring = MDP((0.9 * np.roll(np.eye(8), 1, axis=1) + 0.1 * np.eye(8))[:, None], np.ones(8))
    mode = optimal_plan(ring).explain().mode
    assert mode.period == pytest.approx(2 * np.pi / np.angle(0.1 + 0.9 * np.exp(2j * np.pi / 8)))
    assert list(mode.states.values()) == pytest.approx([1 / 8] * 4)
    assert mode.fixed


def test_a_sticky_state_carries_the_slowest_mode():
    P = [[[0.5, 0.499, 0.001]], [[0.5, 0.5, 0]], [[0.05, 0, 0.95]]]
    mode = optimal_plan(MDP(P, [0, 0, 0], states="abc")).explain().mode
    assert mode.states["c"] > 0.95
    assert mode.period is None


def test_the_response_plot_shows_the_exact_mean(agent):
    plan, shock = agent.plan, (7, "off")
    ax = plan.plot_response(shock, lambda _, action: action == "on", steps=9, label="$ on $")
    later = plan.mdp.law(shock) @ np.linalg.matrix_power(chain_of(plan.mdp, plan.policy), 9)
    assert ax.lines[2].get_ydata()[-1] == pytest.approx(later @ plan.policy[:, 1])
    assert ax.get_ylabel() == r"\$ on \$"
    plt.close("all")


def test_the_other_plots_show_the_plan(agent):
    plan = agent.plan
    grid = plan.plot_policy().images[0].get_array()
    assert grid.shape == (2, 8) and grid[1, 5] == plan.policy[plan.mdp.state_index((5, "on")), 1]
    flat = FastMixingAgent(families.queue(5)).plan
    assert np.asarray(flat.plot_policy().images[0].get_array()) == pytest.approx(flat.policy.T)
    assert np.sort(np.hypot(*plan.plot_spectrum().lines[3].get_data()))[-2] == pytest.approx(plan.slem, abs=1e-6)
    curve = frontier(plan.mdp, [0.01, 0.05])
    lines = curve.plot().lines
    assert (len(lines), list(lines[0].get_xdata())) == (5, [each.mean_mixing_time() for each in curve])
    plt.close("all")


def test_labels_are_never_read_as_mathtext():
    plan = FastMixingAgent(random_mdp(2, 2, 0).replace(states=[r"$\oops{$", "b"], actions=[r"$_$", "d"])).plan
    for ax in (plan.plot_policy(), plan.plot_response(r"$\oops{$")):
        ax.figure.canvas.draw()
    assert r"\$" in ax.get_title()
    plt.close("all")


@pytest.mark.parametrize(
    "build",
    [
        lambda: optimal_plan(gym.make("FrozenLake-v1")),
        lambda: StableLPAgent(families.machine_replacement(6), 0.1).plan,
        lambda: (
            FastMixingAgent(
                families.thermostat(4),
                criterion="mixing_time",
                start=(3, "off"),
                limits=[Limit(lambda state, _: state[0], at_most=1.4, name="level")],
            ).plan
        ),
    ],
)
def test_a_saved_plan_opens_whole(tmp_path, build):
    plan = build()
    plan.save(tmp_path / "plan.npz")
    loaded = Plan.load(tmp_path / "plan.npz")
    assert (loaded.policy == plan.policy).all()
    assert str(loaded) == str(plan)
    assert (loaded.history, tuple(loaded.mdp.states)) == (plan.history, tuple(plan.mdp.states))


def test_files_of_the_wrong_kind(tmp_path, agent):
    agent.plan.save(tmp_path / "plan.npz")
    with pytest.raises(ModelError, match="holds a saved plan"):
        FastMixingAgent.load(tmp_path / "plan.npz")
    (tmp_path / "plan.npz").write_bytes((tmp_path / "plan.npz").read_bytes()[:200])
    with pytest.raises(ModelError, match="damaged"):
        Plan.load(tmp_path / "plan.npz")


def test_the_policy_exports_with_labels(tmp_path, agent):
    agent.plan.to_csv(tmp_path / "policy.csv")
    header, *rows = csv.reader((tmp_path / "policy.csv").read_text().splitlines())
    assert (header, rows[0][0]) == (["state", "state_0", "state_1", "off", "on"], "(0, 'off')")
    assert [[float(cell) for cell in row[3:]] for row in rows] == agent.policy.tolist()


def test_predict_samples_the_policy(agent):
    state = int(agent.policy.min(axis=1).argmax())
    actions, hidden = agent.predict(np.full(20_000, state), state=None, episode_start=None, deterministic=False)
    assert (actions.shape, hidden) == ((20_000,), None)
    assert actions.mean() == pytest.approx(agent.policy[state, 1], abs=0.015)
    assert hash(agent.predict(state)[0]) in (0, 1)


def test_deterministic_is_honoured_and_warns_once(agent):
    fresh, states = Agent(agent.plan), np.arange(16)
    with pytest.warns(UserWarning, match="deterministic=False to evaluate_policy"):
        assert (fresh.predict(states, deterministic=True)[0] == agent.policy.argmax(axis=1)).all()
    with warnings.catch_warnings(action="error"):
        fresh.predict(states, deterministic=True)


@pytest.mark.parametrize("observation", [-1, 16, 0.5, "on"])
def test_bad_observations(agent, observation):
    with pytest.raises(ModelError, match="from 0 to 15"):
        agent.predict(observation)


def test_spaces_that_do_not_start_at_zero_survive_saving(tmp_path):
    class Shifted(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(3, start=5), gym.spaces.Discrete(2, start=-1)
        P, r = TabularEnv(random_mdp(3, 2, 0)).P, np.array([[0, 9], [9, 0], [0, 9]])

    StableLPAgent(Shifted(), 0).save(tmp_path / "agent")
    assert StableLPAgent.load(tmp_path / "agent").predict([5, 6, 7])[0].tolist() == [0, -1, 0]
