"""What each of an environment's wrappers does to its model, and the wrapper that makes a task continuing."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv

from stablemix.envs.tabular import TabularEnv, TabularVectorEnv
from stablemix.errors import ModelError
from stablemix.mdp import MDP


class Effect(Enum):
    NONE = auto()  # it only checks, records or truncates
    MAPS_REWARD = auto()  # through a function
    RESTARTS = auto()  # in the step that ends an episode
    ADDS_STEP = auto()  # to each episode
    REMEMBERS = auto()  # earlier steps, so the observation is no longer the whole state
    UNKNOWN = auto()


# By package and name, so that none of the packages has to be imported.
WRAPPERS = {
    "gymnasium": {
        Effect.NONE: (
            *("Wrapper", "VectorWrapper", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "DictInfoToList"),
            *("RecordEpisodeStatistics", "RenderCollection", "RecordVideo", "HumanRendering"),
        ),
        Effect.MAPS_REWARD: ("TransformReward",),
        Effect.ADDS_STEP: ("Autoreset",),
        Effect.REMEMBERS: (
            *("NormalizeReward", "NormalizeObservation", "StickyAction"),
            *("DelayObservation", "FrameStackObservation", "TimeAwareObservation"),
        ),
    },
    "stable_baselines3": {
        # VecNormalize rescales what a learner sees. The task, and every result, stay in the original units.
        Effect.NONE: ("Monitor", "VecMonitor", "VecCheckNan", "VecVideoRecorder", "VecNormalize"),
        Effect.REMEMBERS: ("VecFrameStack", "StickyActionEnv"),
    },
    "stablemix": {Effect.NONE: ("RecordHistograms", "RecordVectorHistograms"), Effect.RESTARTS: ("Continuing",)},
}


class Continuing(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Restart in the very step that ends an episode, so the task never terminates.

    That step keeps its reward and returns the new start, with the episode's last observation and info in
    `info["final_obs"]` and `info["final_info"]`. Gymnasium's `Autoreset` spends an extra step, which changes both
    the average reward and the chain. Truncation is passed on. A restart rewinds the clock of a `TimeLimit` inside
    this wrapper, so put the time limit outside.

    Args:
        env: An episodic environment.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def step(self, action: object) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated:
            ending = {"final_obs": observation, "final_info": info}
            observation, info = self.env.reset()
            info = info | ending
        return observation, reward, False, truncated, info


def layers(env: gym.Env) -> list[gym.Env]:
    """The wrappers from the outside in, and last the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def package_of(kind: object) -> str:
    return getattr(kind, "__module__", "").partition(".")[0]


def behaves_as(layer: object, kind: type) -> bool:
    """Whether `layer` is a `kind` whose behaviour no subclass or patch has changed."""
    methods = [name for name in ("step", "step_wait", "reset", "reward") if hasattr(kind, name)]
    return isinstance(layer, kind) and all(
        name not in vars(layer) and getattr(type(layer), name) is getattr(kind, name) for name in methods
    )


def effect_of(wrapper: object) -> Effect:
    for kind in type(wrapper).__mro__:
        for effect, names in WRAPPERS.get(package_of(kind), {}).items():
            if kind.__name__ in names and behaves_as(wrapper, kind):
                return effect
    return Effect.UNKNOWN


def is_transparent(layer: object) -> bool:
    """Whether this is a wrapper that is known to leave observations, actions, rewards and dynamics alone."""
    return effect_of(layer) is Effect.NONE


def preserves_model(wrapper: gym.Env) -> bool:
    """Whether it is transparent, or its author says that it changes nothing."""
    return is_transparent(wrapper) or own_attribute(wrapper, "preserves_model") is True


def refuse_if_not_markov(wrapper: object) -> None:
    """No model describes these wrappers, whether it is read or sampled."""
    name, effect = type(wrapper).__name__, effect_of(wrapper)
    if effect is Effect.ADDS_STEP:
        raise ModelError(f"{name} adds a step to each episode, which changes the model. Use stablemix.Continuing.")
    if effect is Effect.REMEMBERS:
        raise ModelError(f"The wrapper {name} remembers earlier steps, so no model of states describes it. Remove it.")


def own_attribute(layer: gym.Env, name: str) -> Any:
    """An attribute of this very layer, and not one that an old-style wrapper forwards from within."""
    forwarded = isinstance(layer, gym.Wrapper) and name not in vars(layer) and not hasattr(type(layer), name)
    return None if forwarded else getattr(layer, name, None)


def model_layer(env: gym.Env) -> gym.Env:
    """The outermost layer that states a model of its own, and failing that the bare environment."""
    return next(filter(states_model, layers(env)), env.unwrapped)


def states_model(layer: gym.Env) -> bool:
    return isinstance(own_attribute(layer, "mdp"), MDP) or own_attribute(layer, "P") is not None


def has_outcome_lists(layer: gym.Env) -> bool:
    """Whether its P is nested like toy-text's, in dicts or lists, rather than an array of probabilities."""
    P = None if isinstance(own_attribute(layer, "mdp"), MDP) else own_attribute(layer, "P")
    if not isinstance(P, list | tuple):
        return isinstance(P, Mapping)
    try:
        return isinstance(P[0], Mapping) or isinstance(P[0][0][0], list | tuple)
    except (TypeError, LookupError, NotImplementedError):
        return False


def single_envs(env: Any) -> list[gym.Env]:
    """The single environments that `env` stands for: itself, or those of a vector environment."""
    if isinstance(env, gym.Env):
        return [env]
    if behaves_as(env, TabularVectorEnv):
        return [TabularEnv(env.mdp)]
    name, kinds = type(env).__name__, {kind.__name__: kind for kind in type(env).__mro__}
    if behaves_as(env, kinds.get("DummyVecEnv", SyncVectorEnv)):
        return list(env.envs)
    if "VectorWrapper" in kinds or "VecEnvWrapper" in kinds:
        if not is_transparent(env):
            raise ModelError(
                f"The vector wrapper {name} may change the model in a way that cannot be read. "
                "Pass a single environment."
            )
        return single_envs(env.venv if "VecEnvWrapper" in kinds else env.env)
    if isinstance(env, VectorEnv) or hasattr(env, "num_envs"):
        raise ModelError(f"The copies inside a {name} cannot be reached. Pass a single environment.")
    advice = f"gymnasium.make({env!r}) for an id, or read_mdp for a file" if isinstance(env, str) else "MDP(P, r)"
    raise ModelError(f"A model is an MDP or a Gymnasium environment, not {name}. Use {advice}.")


def normaliser_of(env: object) -> Any:
    """The `VecNormalize` among the wrappers that rescales observations, or None."""
    while "venv" in getattr(env, "__dict__", ()):
        if vars(env).get("norm_obs"):
            return env
        env = vars(env)["venv"]
    return None
