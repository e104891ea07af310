"""The policy of a Stable-Baselines3 model, as a table. This is the one place that imports that library, and torch."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.envs.reading import model_layer
from stablemix.envs.tabular import TabularEnv, effective_policy
from stablemix.envs.wrappers import single_envs
from stablemix.errors import ModelError
from stablemix.mdp import MDP

ONE_HOT_ENTRIES = 2**24  # in one batch, as each observation becomes S numbers
HOW_TO_INSTALL = 'In your clone of stablemix, run: pip install -e ".[sb3]"'


def has_sb3() -> bool:
    return find_spec("stable_baselines3") is not None


def require_sb3() -> None:
    if not has_sb3():
        message = f"PPO, A2C and DQN need Stable-Baselines3, which is not installed. {HOW_TO_INSTALL}"
        raise ImportError(message, name="stable_baselines3")


@contextmanager
def isolated_sb3() -> Iterator[Any]:
    """The library, on one thread. It reseeds three global generators, so they are put back afterwards."""
    require_sb3()
    import stable_baselines3
    import torch

    threads, python_state, numpy_state = torch.get_num_threads(), random.getstate(), np.random.get_state()  # noqa: NPY002
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            yield stable_baselines3
    finally:
        torch.set_num_threads(threads)
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def is_sb3_model(agent: Any) -> bool:
    return hasattr(getattr(agent, "policy", None), "obs_to_tensor")


def policy_table(model: Any, env: Any, deterministic: bool = False) -> Floats:
    """(S, A): the probability that each action takes effect in `env` under `model.predict(s, deterministic=...)`.

    For DQN that is its ε-greedy policy, at its present exploration rate. In our environments, the probability of an
    unavailable action moves to the action that stands in for it.
    """
    if not is_sb3_model(model):
        raise ModelError(f"policy_table takes a Stable-Baselines3 model, not {type(model).__name__}.")
    env = TabularEnv(env) if isinstance(env, MDP) else single_envs(env)[0]
    n_states, n_actions = (_shared_size(model, env, space) for space in ("observation_space", "action_space"))
    batches = np.array_split(np.arange(n_states), min(n_states, 1 + n_states**2 // ONE_HOT_ENTRIES))
    scores = np.concatenate([_scores(model, batch) for batch in batches]).astype(float)
    greedy = (scores.argmax(axis=1)[:, None] == np.arange(n_actions)).astype(float)
    if deterministic:
        table = greedy
    elif hasattr(model, "exploration_rate"):
        table = (1 - model.exploration_rate) * greedy + model.exploration_rate / n_actions
    else:
        table = scores / scores.sum(axis=1, keepdims=True)
    source = model_layer(env)
    return effective_policy(source.mdp, table) if isinstance(source, TabularEnv) else table


def _shared_size(model: Any, env: gym.Env, name: str) -> int:
    trained, given = getattr(model, name), getattr(env, name)
    if not isinstance(given, gym.spaces.Discrete) or given.start != 0:
        raise ModelError(f"A table from Stable-Baselines3 needs a Discrete {name} that starts at 0, not {given}.")
    if trained != given:
        raise ModelError(f"The model's {name} is {trained}, but the environment's is {given}.")
    return int(given.n)


def _scores(model: Any, observations: Ints) -> Floats:
    """Action values for DQN, and action probabilities for PPO and A2C."""
    import torch

    if hasattr(model.policy, "lstm_actor") or not (
        hasattr(model, "q_net") or hasattr(model.policy, "get_distribution")
    ):
        raise ModelError(f"The policy of {type(model).__name__} cannot be tabulated. PPO, A2C and DQN can.")
    model.policy.set_training_mode(False)
    batch, _ = model.policy.obs_to_tensor(observations)
    with torch.no_grad():
        if hasattr(model, "q_net"):
            return model.q_net(batch).cpu().numpy()
        return model.policy.get_distribution(batch).distribution.probs.cpu().numpy()
