"""Environments, learners and comparisons that once gave a wrong answer in silence, or broke a promise."""

import os
import pickle
import signal
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.vector import AutoresetMode

import stablemix as sm
from stablemix import MDP, Agent, ModelError, compare, discretize, optimal_plan
from stablemix.baselines import store
from stablemix.cli import main
from stablemix.deadline import Deadline
from stablemix.envs import families

ROOM, ROOM_GRID = "stablemix/ContinuousThermostat-v0", {"bins": (6, range(2)), "bounds": {0: (18, 26)}, "samples": 4}
CART = {"bins": (1, 1, 6, 6), "bounds": {1: (-2, 2), 2: (-0.21, 0.21), 3: (-2, 2)}, "samples": 50}
MACHINE = families.machine_replacement(ages=5)


def lake_with(change):
    class Changed(FrozenLakeEnv):
        def step(self, action):
            return change(self, action, super().step)

    return Changed(desc=["SFFF", "FFHF", "FFFG"])


def richer_goal(env, action, step):
    state, reward, *rest = step(action)
    return state, 1.25 * reward, *rest


def wet_corner(env, action, step):
    state, reward, *rest = step(action)
    return state, reward - 0.01 * (state == 3), *rest


class Dial(gym.Env):
    """States 4, 5 and 6. Action 8 turns the dial and 7 leaves it. Only state 6 pays, 1 on average."""

    observation_space, action_space = gym.spaces.Discrete(3, start=4), gym.spaces.Discrete(2, start=7)
    P, r = [np.eye(3), np.roll(np.eye(3), 1, axis=1)], np.array([[0, 0], [0, 0], [1.0, 1.0]])

    def __init__(self, pay=lambda rng: 1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 4
        return self.at, {}

    def step(self, action):
        reward = self.pay(self.np_random) if self.at == 6 else 0.0
        self.at = 4 + (self.at - 4 + (action == 8)) % 3
        return self.at, reward, False, False, {}


@pytest.mark.parametrize(
    "make",
    [
        lambda: lake_with(richer_goal),
        lambda: lake_with(wet_corner),
        lambda: lake_with(lambda env, action, step: step(action if env.np_random.random() < 0.6 else 0)),
        lambda: Dial(lambda rng: rng.normal(1.5, 1)),
    ],
)
def test_a_table_that_step_contradicts_is_refused(make):
    with pytest.raises(ModelError, match="disagrees with the model that it states"):
        MDP.from_env(make())


def test_a_reward_function_that_reads_the_state_is_refused_for_a_table():
    lake = gym.make("FrozenLake-v1")
    lake.reset(seed=0)
    with pytest.raises(ModelError, match="disagrees"):
        MDP.from_env(wrappers.TransformReward(lake, lambda reward: reward + lake.unwrapped.s / 100))


@pytest.mark.parametrize("pay", [lambda rng: rng.normal(1, 3), lambda rng: 100 * (rng.random() < 0.01)])
def test_noise_is_no_contradiction_and_the_trial_leaves_no_trace(pay):
    env, twin = (wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(Dial(pay), 5)) for _ in range(2))
    env.reset(seed=3), twin.reset(seed=3)
    assert optimal_plan(env).gain == pytest.approx(1)
    assert [env.step(8)[:4] for _ in range(5)] == [twin.step(8)[:4] for _ in range(5)] and env.episode_count == 1


@pytest.mark.parametrize("bonus", [lambda state: state[1] ** 2, lambda state: float(state[0] > 0.3)])
def test_a_closure_on_the_original_is_refused_by_the_grid(bonus):
    car = gym.make("MountainCar-v0")
    car.reset(seed=0)
    with pytest.raises(ModelError, match="refers to the original"):
        discretize(wrappers.TransformReward(car, lambda reward: reward + bonus(car.unwrapped.state)), 4, samples=2)


def test_a_wrapper_class_that_reads_the_state_is_sampled():
    class Height(gym.RewardWrapper):
        def reward(self, reward):
            return float(self.unwrapped.state[0])

    model = discretize(Height(gym.make("MountainCar-v0")), (6, 1), samples=40)
    assert model.r.mean(axis=1) == pytest.approx([position for position, _ in model.states], abs=0.02)


class Smoothed(gym.RewardWrapper):
    last = 0.0

    def reward(self, reward):
        self.last = (self.last + reward) / 2
        return self.last


@pytest.mark.parametrize("wrap", [wrappers.NormalizeReward, lambda env: wrappers.StickyAction(env, 0.1), Smoothed])
def test_a_wrapper_with_a_memory_is_refused_by_the_grid(wrap):
    env = wrap(gym.make(ROOM))
    with pytest.raises(ModelError, match=f"{type(env).__name__}.*earlier steps"):
        discretize(env, **ROOM_GRID)


def test_noise_from_other_generators_is_allowed_and_is_not_shared_between_rollouts():
    outside = np.random.default_rng(0)

    class Drifting(gym.Env):
        observation_space, action_space = gym.spaces.Box(-9, 9, (1,), dtype=float), gym.spaces.Discrete(1)

        def __init__(self):
            self.own = np.random.default_rng(1)

        def reset(self, *, seed=None, options=None):
            self.state = np.zeros(1)
            return self.state, {}

        def step(self, action):
            self.state = self.state / 2 + self.own.normal() + 0.01 * outside.normal()
            return self.state, 0.0, False, False, {}

    model = discretize(Drifting(), 18, samples=100)
    result = sm.measure_mixing(model, optimal_plan(model), rollouts=100, steps=10, start=[0.0], parts=6, seed=0)
    assert result.tv[-1] < 0.25


def test_a_maskable_model_is_shown_its_masks():
    contrib = pytest.importorskip("sb3_contrib")
    shop = gym.make("stablemix/Inventory-v0", capacity=6, lots=3)
    taxi = pytest.importorskip("sb3_contrib.common.wrappers").ActionMasker(
        gym.make("Taxi-v4"), lambda env: env.unwrapped.action_mask(env.unwrapped.s)
    )
    for env, masks in (
        (shop, shop.unwrapped.mdp.mask),
        (taxi, np.array(list(map(taxi.unwrapped.action_mask, range(500))))),
    ):
        model = contrib.MaskablePPO("MlpPolicy", env, seed=0)
        model.policy.action_net.weight.data.zero_()
        uniform = masks / masks.sum(axis=1, keepdims=True)
        assert sm.policy_table(model, env) == pytest.approx(uniform, abs=1e-6)
        assert masks[sm.policy_table(model, env, deterministic=True) == 1].all()
        sampled, _ = compare(env, [model], rollouts=100, workers=1, cache=None).rows
        assert sampled["gain"] == pytest.approx(sm.evaluate(env, uniform).gain, rel=1e-4)


def test_an_agent_on_the_model_of_an_environment_acts_in_its_spaces(tmp_path):
    mdp = MDP.from_env(Dial())
    sm.write_mdp(mdp, tmp_path / "dial.npz")
    learnt = sm.LearningAgent(Dial(), max_gain_loss=0, seed=0).learn(200).estimate
    for model in (
        mdp,
        mdp.replace(r=2 * mdp.r),
        pickle.loads(pickle.dumps(mdp)),
        sm.read_mdp(tmp_path / "dial.npz"),
        learnt,
    ):
        Agent(optimal_plan(model)).save(tmp_path / "agent.npz")
        assert Agent.load(tmp_path / "agent.npz").predict([4, 5, 6])[0].tolist() == [8, 8, 7]
    assert Agent(optimal_plan(mdp), sm.TabularEnv(mdp)).predict([0, 1, 2])[0].tolist() == [1, 1, 0]


def maze():
    """Every step costs 2, the last included. The exit is five steps away."""
    return gym.make("FrozenLake-v1", desc=["SFFF", "FFFF", "FFFG"], is_slippery=False, reward_schedule=(-2, -2, -2))


def episode_length(env, agent):
    observation, _ = env.reset(seed=0)
    for steps in range(1, 1000):
        observation, _, terminated, truncated, _ = env.step(int(agent.predict(observation)[0]))
        if terminated or truncated:
            return steps


@pytest.mark.parametrize(
    "use",
    [
        lambda: Agent(optimal_plan(maze())),
        lambda: sm.FastMixingAgent(MDP.from_env(maze())),
        lambda: sm.StableLPAgent(maze(), 0.1),
        lambda: sm.LearningAgent(maze(), seed=0).learn(500),
        lambda: compare(maze(), ["optimal"], workers=1, cache=None),
        lambda: Agent(optimal_plan(discretize(gym.make("CartPole-v1"), **CART))),
    ],
)
def test_agents_refuse_a_task_whose_end_the_gain_cannot_see(use):
    with pytest.raises(ModelError, match="end_reward="):
        use()


def test_an_end_reward_makes_such_tasks_work(tmp_path):
    assert optimal_plan(maze()).gain == pytest.approx(-2)
    agent = Agent(optimal_plan(sm.envs.model_to_plan(maze(), end_reward=30)))
    assert (agent.plan.gain, episode_length(maze(), agent)) == (pytest.approx(-2 + 30 / 5), 5)
    assert compare(maze(), ["optimal"], end_reward=30, workers=1, cache=None).rows[0]["gain"] == pytest.approx(4)
    sm.LearningAgent(maze(), end_reward=30, max_gain_loss=0, seed=0).learn(500).save(tmp_path / "agent.npz")
    learner = sm.LearningAgent.load(tmp_path / "agent.npz", maze()).learn(500)
    assert (learner.plan.gain, episode_length(maze(), learner)) == (pytest.approx(4), 5)
    cart = gym.make("CartPole-v1")
    assert episode_length(cart, Agent(optimal_plan(discretize(cart, **CART, end_reward=-100)))) > 100
    with pytest.raises(ModelError, match="Leave it out"):
        sm.envs.model_to_plan(MACHINE, end_reward=1)


@pytest.mark.parametrize("hidden", [False, True])
def test_ctrl_c_stops_a_comparison_and_keeps_only_finished_jobs(hidden, tmp_path, monkeypatch):
    def own(env, timesteps, seed):
        return sm.FastMixingAgent(env).policy

    with monkeypatch.context() as patch:
        patch.setattr(Deadline, "tick", lambda self: signal.raise_signal(signal.SIGINT))
        if hidden:
            with pytest.raises(KeyboardInterrupt):
                compare(MACHINE, ["uniform", sm.Method(own, version=1)], seeds=1, workers=1, cache=tmp_path)
        else:
            command = ["compare", "Forest-v0", "--methods", "uniform", "fast-mixing", "--workers", "1"]
            assert main([*command, "--cache", str(tmp_path)]) == 130
    assert len(list(tmp_path.glob("policies-*"))) == 1


def test_a_plan_that_ran_out_of_time_is_not_kept(tmp_path):
    compare(MACHINE, [sm.Method("fast-mixing", time_limit=0)], workers=1, cache=tmp_path)
    assert not list(tmp_path.glob("policies-*"))


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="there is no /dev/stdout")
def test_rows_sent_to_standard_output_are_appended(tmp_path):
    log = tmp_path / "log.txt"
    log.write_text("yesterday\n")
    command = "compare Forest-v0 --methods uniform --workers 1 --no-cache --csv /dev/stdout"
    with log.open("a") as stream:
        subprocess.run([sys.executable, "-m", "stablemix", *command.split()], stdout=stream, check=True)
    lines = log.read_text().splitlines()
    assert lines[0] == "yesterday" and lines[-1].startswith("uniform,")


def test_printouts_are_ascii():
    def guess(env, timesteps, seed):
        return np.random.default_rng(seed).dirichlet([1, 1], 5)

    room = discretize(gym.make(ROOM), **ROOM_GRID)
    assert str(compare(MACHINE, [guess], seeds=2, workers=1, cache=None)).isascii()
    assert str(sm.measure_mixing(room, optimal_plan(room), rollouts=100, steps=10, seed=0)).isascii()


def output_with_two_threads(program, **variables):
    """Thread pools belong to the process, so each of these tests has its own."""
    environment = os.environ | {f"{library}_NUM_THREADS": "2" for library in ("OMP", "OPENBLAS", "MKL")} | variables
    return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split()


OVERLAP = """
import threading, threadpoolctl
from stablemix.threads import one_blas_thread

def report():
    print(max(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))

def hold():
    with one_blas_thread():
        entered.set()
        release.wait()

entered, release, other = threading.Event(), threading.Event(), threading.Thread(target=hold)
report()
with one_blas_thread():
    other.start()
    entered.wait()
    report()
release.set()
other.join()
report()
"""
LEARN = """
import threading, stablemix, torch
stablemix.compare(stablemix.envs.families.forest(3), ["a2c"], 64, 1, workers=1, cache=None)
print(torch.get_num_threads())
threading.Thread(target=lambda: print(torch.get_num_threads())).start()
"""


def test_overlapping_threads_give_blas_its_threads_back():
    before, during, after = output_with_two_threads(OVERLAP)
    assert (during, after) == ("1", before)


@pytest.mark.skipif(os.cpu_count() < 2, reason="torch takes no more threads than there are cores")
def test_learners_leave_torch_and_the_temporary_folder_as_they_were(tmp_path):
    pytest.importorskip("stable_baselines3")
    assert output_with_two_threads(LEARN, TMPDIR=str(tmp_path)) == ["2", "2"]
    assert not list(tmp_path.glob("SB3*"))


def corridor():
    return gym.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)


def test_histograms_restart_with_autoreset():
    env = sm.RecordHistograms(wrappers.Autoreset(corridor()))
    env.reset(seed=0)
    for _ in range(8):
        env.step(2)
    assert (env.histograms == 3 * np.eye(3)).all()


def test_vector_histograms_ignore_metadata_that_another_instance_wrote():
    envs = gym.vector.SyncVectorEnv([corridor], autoreset_mode=AutoresetMode.SAME_STEP)
    envs.metadata = envs.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
    recorded = sm.RecordVectorHistograms(envs)
    recorded.reset(seed=0)
    for _ in range(4):
        recorded.step(np.array([2]))
    assert (recorded.histograms == np.diag([3, 2, 2])).all()


def test_a_full_disk_does_not_lose_the_comparison(tmp_path, monkeypatch):
    def full(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(store, "write_archive", full)
    with pytest.warns(UserWarning, match="No space left"):
        assert compare(MACHINE, ["optimal"], workers=1, cache=tmp_path).rows[0]["gain"] == optimal_plan(MACHINE).gain


def test_errors_name_the_environment_and_not_its_wrappers():
    with pytest.raises(ModelError, match=r"^PendulumEnv"):
        sm.LearningAgent(gym.make("Pendulum-v1", max_episode_steps=-1))


@pytest.mark.parametrize(
    ("chain", "why"), [(np.roll(np.eye(3), 1, axis=1), "is periodic, with period 3"), (np.eye(3), "has 3 recurrent")]
)
def test_a_measurement_says_why_the_slem_is_one(chain, why):
    assert f"never mixes: it {why}" in str(sm.measure_mixing(MDP(chain), [0, 0, 0], rollouts=10, seed=0))


def test_new_rewards_by_action_leave_an_environments_transitions_alone():
    mdp = sm.MDP.from_env(gym.make("FrozenLake-v1"))
    changed = mdp.replace(r=tuple(2 * mdp.r.T), layout="ass")
    assert abs(changed.P - mdp.P).max() < 1e-15
    assert changed.r == pytest.approx(2 * mdp.r)
