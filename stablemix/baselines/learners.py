"""Train Stable-Baselines3's PPO, A2C and DQN on samples of a model."""

import copy
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from stablemix.arrays import Bools, Floats, Ints
from stablemix.envs import TabularVectorEnv
from stablemix.mdp import MDP
from stablemix.rollouts.sb3 import SB3Model, isolated_torch, no_log_folders

LEARNERS = ("ppo", "a2c", "dqn")
SETTINGS_FILE = Path(__file__).with_name("sb3_settings.json")
TRAINING_VERSION = 1  # raise it whenever the same settings and seed would train another policy


def tuned_settings(learner: str) -> dict[str, Any]:
    """The keyword arguments of the algorithm, with `n_envs` and `episode_steps` for its environment."""
    return json.loads(SETTINGS_FILE.read_text())[learner]


def training_software() -> tuple[int, str, str]:
    return TRAINING_VERSION, version("stable-baselines3"), version("torch")


def train(
    learner: str, mdp: MDP, timesteps: int, seed: int, n_envs: int, episode_steps: int, **settings: object
) -> SB3Model:
    """A trained Stable-Baselines3 model."""
    import stable_baselines3 as sb3

    with isolated_torch(), no_log_folders():
        copies = TabularVectorEnv(mdp, n_envs, episode_steps)
        # The base class exists only once the library is imported.
        env = type("BatchEnv", (_Batch, sb3.common.vec_env.VecEnv), {})(copies, sb3, seed)
        algorithm = getattr(sb3, learner.upper())
        own = {"device": "cpu"} | copy.deepcopy(settings)  # A2C writes into its policy_kwargs
        return algorithm("MlpPolicy", env, seed=seed, **own).learn(timesteps)


class _Batch:
    """Our vector environment as a `VecEnv`, which restarts in the very step that reaches the time limit.

    Rewards are standardised by the mean and deviation of those seen so far. That keeps the order of the policies'
    gains, and lets one set of settings serve rewards in any unit.
    """

    def __init__(self, copies: TabularVectorEnv, sb3: Any, seed: int) -> None:
        self._copies, self._rewards = copies, sb3.common.running_mean_std.RunningMeanStd(epsilon=0)
        # A stream of its own: the learner's action space is seeded with the same number.
        copies.np_random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,)))
        super().__init__(copies.num_envs, copies.single_observation_space, copies.single_action_space)  # type: ignore[call-arg]

    def reset(self) -> Ints:
        return self._copies.reset()[0]

    def step_async(self, actions: Ints) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Ints, Floats, Bools, list[dict[str, Any]]]:
        states, rewards, _, truncated, _ = self._copies.step(self._actions)
        self._rewards.update(rewards)
        deviation = max(np.sqrt(self._rewards.var), 1e-9 * abs(self._rewards.mean)) or 1.0
        standard = (rewards - self._rewards.mean) / deviation
        if not truncated.any():
            return states, standard, truncated, [{} for _ in states]
        # These two keys make the learners bootstrap from the last state, as the task does not end there.
        infos = [{"terminal_observation": state, "TimeLimit.truncated": True} for state in states]
        return self.reset(), standard, truncated, infos

    def get_attr(self, attr_name: str, indices: object = None) -> list[object]:
        return [getattr(self._copies, attr_name)] * self._copies.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: object = None) -> list[bool]:
        return [False] * self._copies.num_envs

    def close(self) -> None:
        self._copies.close()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError("The copies are rows of one array, not objects of their own.")

    set_attr = env_method = _refuse
