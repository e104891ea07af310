"""`measure_mixing`, end to end."""

import json
import pickle
import threading
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure

from stablemix import MDP, ModelError, TabularEnv, measure_mixing, optimal_plan
from stablemix.envs import families

ONLY_ACTION = np.ones((2, 1))


class Switch(gym.Env):
    """States 5 and 6, left with probability 0.1 according to P. From either, TV is 0.8ᵗ / 2."""

    P, r = np.array([[[0.9, 0.1]], [[0.1, 0.9]]]), np.zeros((2, 1))

    def __init__(self, leaving=0.1, settable=True):
        self.observation_space, self.action_space = gym.spaces.Discrete(2, start=5), gym.spaces.Discrete(1, start=3)
        self.leaving, self.settable = leaving, settable

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = options["state"] if options and self.settable else 5 + (self.np_random.random() < 0.9)
        return self.at, {}

    def step(self, action):
        assert action == 3
        self.at = 11 - self.at if self.np_random.random() < self.leaving else self.at
        return self.at, 0.0, False, False, {}


def assert_near_exact(result):
    assert np.abs(result.tv - result.exact).max() < result.floor + 2 / np.sqrt(result.rollouts)


@pytest.mark.parametrize("name", ["Thermostat", "MachineReplacement"])
def test_rate_of_the_optimal_policy_is_its_slem(name):
    env = gym.make(f"stablemix/{name}-v0")
    plan = optimal_plan(env)
    result = measure_mixing(env, plan, rollouts=100_000, seed=0)
    moduli = np.sort(np.abs(np.linalg.eigvals(np.einsum("sa,sat->st", plan.policy, env.unwrapped.P))))
    assert result.rate == pytest.approx(moduli[-2], abs=0.005)
    assert result.exact[plan.mixing_time() - 1] > 0.25  # it began in the worst state
    assert (result.method, result.notes) == ("vector", [])
    assert_near_exact(result)


@pytest.mark.parametrize(
    ("model", "rollouts", "method", "tolerance"),
    [(Switch(), 5000, "step", 0.05), (MDP(Switch.P), 10**5, "vector", 0.02), (MDP(Switch.P), 1e12, "cohort", 0.005)],
)
def test_every_method_finds_the_closed_form(model, rollouts, method, tolerance):
    result = measure_mixing(model, ONLY_ACTION, rollouts=rollouts, seed=0)
    assert (result.method, result.rollouts, result.notes) == (method, rollouts, [])
    assert result.exact == pytest.approx(0.8 ** np.arange(result.steps + 1) / 2, abs=1e-12)
    assert result.rate == pytest.approx(0.8, abs=tolerance)
    assert_near_exact(result)
    assert (result.tv == measure_mixing(model, ONLY_ACTION, rollouts=rollouts, seed=0).tv).all()


def test_cohorts_follow_rows_of_many_widths_from_a_law():
    plan = optimal_plan(families.access_control())
    result = measure_mixing(plan.mdp, plan, rollouts=10**12, start={(10, 0): 0.5, (9, 3): 0.5}, seed=0)
    assert_near_exact(result)
    assert result.rate == pytest.approx(plan.slem, abs=0.003)


def test_an_agent_is_sampled_by_its_table():
    agent = SimpleNamespace(policy=np.full((6, 2), 0.5))
    assert_near_exact(measure_mixing(gym.make_vec("stablemix/RiverSwim-v0", 2), agent, start=5, seed=0))


def test_toy_text_is_started_by_hand_past_its_time_limit_and_left_undisturbed():
    env, twin = (gym.wrappers.RecordEpisodeStatistics(gym.make("FrozenLake-v1", max_episode_steps=3)) for _ in range(2))
    env.reset(seed=1), twin.reset(seed=1)
    result = measure_mixing(env, optimal_plan(env), rollouts=1000, steps=30, start=14, seed=0)
    assert (result.start_set, result.agreement.agrees, result.agreement.transitions) == (True, True, 30_000)
    assert_near_exact(result)
    assert (env.episode_count, env.unwrapped.s) == (0, 0)
    assert env.np_random.random() == twin.np_random.random()


def test_an_environment_that_ignores_the_start_uses_its_own_and_says_so():
    result = measure_mixing(Switch(settable=False), ONLY_ACTION, rollouts=3000, start=6, seed=0)
    assert "its own start" in str(result)
    assert result.exact[0] == pytest.approx(0.4, abs=0.02)
    assert_near_exact(result)


def test_a_step_that_disagrees_with_p_is_reported():
    result = measure_mixing(Switch(leaving=0.12), ONLY_ACTION, rollouts=3000, seed=0)
    assert not result.agreement.agrees
    assert "disagrees with its P" in str(result)
    assert "but P gives 0.1." in str(result)
    assert measure_mixing(Switch(leaving=0.12), ONLY_ACTION, cohort=True).agreement is None


def test_changed_steps_of_our_own_environment_are_really_run():
    class Leftward(TabularEnv):
        def step(self, action):
            return super().step(0)

    class FalselyVouched(gym.ActionWrapper):
        preserves_model = True

        def action(self, action):
            return 0

    mdp = families.river_swim()
    for env in (Leftward(mdp), FalselyVouched(TabularEnv(mdp))):
        assert measure_mixing(env, np.ones(6), rollouts=50, start=5, seed=0).agreement.p_value < 1e-9


def test_what_cannot_be_copied_is_refused():
    locked, patched = Switch(), Switch()
    locked.lock = threading.Lock()
    patched.step = lambda action: Switch.step(patched, action)
    for env, name in ((locked, "lock"), (patched, "step")):
        with pytest.raises(ModelError, match=f"Switch.{name} cannot be copied"):
            measure_mixing(env, ONLY_ACTION)


@pytest.mark.parametrize(
    ("chain", "options", "note"),
    [
        ([[0.5, 0.5], [0.5, 0.5]], {}, "More rollouts"),
        ([[0.9, 0.1], [0.1, 0.9]], {"steps": 2}, "more steps"),
        ([[0, 1], [1, 0]], {}, "periodic"),
        ([[1, 0], [0, 1]], {}, "has 2 recurrent classes"),
        ([[1]], {"rollouts": 2}, "not resolved"),
        (0.9 * np.eye(9, k=1) + 0.1 * np.eye(9) + np.diag([0] * 8 + [0.9]), {}, "does not show the asymptotic rate"),
    ],
)
def test_doubtful_rates_are_explained_printed_and_plotted(chain, options, note):
    result = measure_mixing(MDP(chain), np.zeros(len(chain)), seed=0, **options)
    assert note in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["rate"] == result.rate
    result.plot(Figure().subplots()).figure.draw_without_rendering()


def test_the_tail_shows_a_slow_mode_that_lies_far_below_the_noise():
    # Two switches, which forget at the rates 0.5 and 0.9. The start stirs the slow one by only 1e-5.
    chain = np.kron([[0.75, 0.25], [0.25, 0.75]], [[0.95, 0.05], [0.05, 0.95]])
    result = measure_mixing(MDP(chain), np.zeros(4), start=np.kron([1, 0], [0.5 + 1e-5, 0.5 - 1e-5]), seed=0)
    assert result.exact_rate is None and result.tail.rate == pytest.approx(0.9, abs=1e-3)
    assert result.tail.tv[40:] == pytest.approx(1e-5 * 0.9 ** np.arange(40, len(result.tail.tv)), rel=0.02, abs=0)
    ax = result.plot(Figure().subplots())
    assert "as the SLEM 0.9000 predicts" in ax.get_title("left") and len(ax.figure.axes) == 2


def test_the_verdict_and_the_notebook_table():
    result = measure_mixing(MDP(Switch.P, states=["<b>", "c"]), ONLY_ACTION, start=0, seed=0)
    assert str(result).startswith("The rollouts are within 1/4 of the steady state from step 4 on.")
    assert "<b>" not in result._repr_html_() and "&lt;b&gt;" in result._repr_html_() and len(repr(result)) < 80
    assert pickle.loads(pickle.dumps(result)).verdict == result.verdict
    assert "do NOT follow" in str(measure_mixing(Switch(leaving=0.2), ONLY_ACTION, rollouts=1000, seed=0))


def test_plot_shows_both_curves_and_keeps_labels_plain():
    result = measure_mixing(MDP(Switch.P, states=[r"$\oops{$", "b"]), ONLY_ACTION, start=0, seed=0)
    ax = result.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_yscale() == "log"
    assert [line.get_ydata().tolist() for line in ax.lines[:2]] == [result.tv.tolist(), result.exact.tolist()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rollouts": 0}, "rollouts must be"),
        ({"rollouts": 10**13}, "rollouts must be"),
        ({"rollouts": 10**10}, "cohort=True"),
        ({"steps": 1.5}, "steps must be"),
        ({"start": 99}, "no state 99"),
        ({"start": 15}, "never reach"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ModelError, match=message):
        measure_mixing(gym.make("FrozenLake-v1"), np.full((16, 4), 0.25), **options)
