"""What each of an environment's wrappers does to its model, and the wrapper that makes a task continuing."""

from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium import wrappers
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from stablemix.envs.tabular import TabularEnv, TabularVectorEnv
from stablemix.errors import ModelError

# Wrappers that only check, record or truncate. They are named, so that none of their packages has to be imported.
TRANSPARENT = {
    "gymnasium": {
        "Wrapper",
        "TimeLimit",
        "OrderEnforcing",
        "PassiveEnvChecker",
        "RecordEpisodeStatistics",
        "RenderCollection",
        "RecordVideo",
        "HumanRendering",
        "VectorWrapper",
        "DictInfoToList",
    },
    "stable_baselines3": {"Monitor"},
    "stablemix": {"RecordHistograms", "RecordVectorHistograms"},
}


class Continuing(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Restart in the very step that ends an episode, so the task never terminates.

    That step keeps its reward and returns the new start, with the episode's last observation and info in
    `info["final_obs"]` and `info["final_info"]`. Gymnasium's `Autoreset` spends an extra step, which changes both
    the average reward and the chain. Truncation is passed on. A restart rewinds the clock of a `TimeLimit` inside
    this wrapper, so put the time limit outside.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated:
            ending = {"final_obs": observation, "final_info": info}
            observation, info = self.env.reset()
            info = info | ending
        return observation, reward, False, truncated, info


def layers(env: gym.Env) -> list[gym.Env]:
    """The wrappers from the outside in, and last the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def behaves_as(layer: object, kind: type) -> bool:
    """Whether `layer` is a `kind` whose behaviour no subclass or patch has changed."""
    methods = [name for name in ("step", "reset", "reward") if hasattr(kind, name)]
    return isinstance(layer, kind) and all(
        name not in vars(layer) and getattr(type(layer), name) is getattr(kind, name) for name in methods
    )


def is_transparent(wrapper: object) -> bool:
    """Whether a wrapper is known to leave observations, actions, rewards and dynamics alone."""
    known = (kind for kind in type(wrapper).__mro__ if kind.__name__ in TRANSPARENT.get(_package(kind), ()))
    return any(behaves_as(wrapper, kind) for kind in known)


def transforms_reward(wrapper: gym.Env) -> bool:
    """Whether a wrapper does nothing but map each reward through a function, as `ClipReward` does too."""
    return behaves_as(wrapper, wrappers.TransformReward)


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def single_envs(env: Any) -> list[gym.Env]:
    """The single environments that `env` stands for: itself, or those of a vector environment."""
    if isinstance(env, gym.Env):
        return [env]
    if isinstance(env, VectorWrapper):
        if not is_transparent(env):
            raise ModelError(
                f"The vector wrapper {type(env).__name__} may change the model in a way that cannot be read. "
                "Pass a single environment."
            )
        return single_envs(env.env)
    if behaves_as(env, TabularVectorEnv):
        return [TabularEnv(env.mdp)]
    if behaves_as(env, SyncVectorEnv):
        return list(env.envs)
    if isinstance(env, VectorEnv) or hasattr(env, "num_envs"):
        raise ModelError(f"The model inside a {type(env).__name__} cannot be read. Pass a single environment.")
    advice = f"gymnasium.make({env!r}) for an id, or read_mdp for a file" if isinstance(env, str) else "MDP(P, r)"
    raise ModelError(f"A model is an MDP or a Gymnasium environment, not {type(env).__name__}. Use {advice}.")


def space_labels(env: gym.Env) -> tuple[range, range]:
    """All the observations, and all the actions."""
    labels = []
    for kind, space in (("observation", "observation_space"), ("action", "action_space")):
        values = getattr(env, space, None)
        if not isinstance(values, gym.spaces.Discrete):
            advice = " Lay a grid over it with discretize(env, bins)." if isinstance(values, gym.spaces.Box) else ""
            raise ModelError(
                f"{type(env).__name__} has no finite model: its {kind} space is {values}, where Discrete is needed."
                + advice
            )
        labels.append(range(int(values.start), int(values.start + values.n)))
    return labels[0], labels[1]
