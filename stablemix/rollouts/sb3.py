"""The policies of Stable-Baselines3's models, as tables and as samplers. The library loads on first use."""

import os
import tempfile
from abc import ABC
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from inspect import signature
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from stablemix.arrays import Bools, Floats, Ints
from stablemix.envs.copies import borrowed, kept_global_generators
from stablemix.envs.grid import GridModel
from stablemix.envs.model import EnvModel
from stablemix.envs.reading import stated_model
from stablemix.envs.spaces import FiniteSpace, Spaces, name_of_env
from stablemix.envs.stepping import FiniteSimulator
from stablemix.envs.tabular import TabularEnv, effective_policy
from stablemix.envs.wrappers import layers, model_layer, normaliser_of, refuse_if_not_markov, single_envs
from stablemix.errors import ModelError
from stablemix.evaluation import policy_of_agent
from stablemix.mdp import MDP

ONE_HOT_ENTRIES = 2**24  # in one batch, as each observation becomes up to S numbers
HOW_TO_INSTALL = 'In your clone of stablemix, run: pip install -e ".[sb3]"'


class SB3Model(ABC):
    """Any of the library's algorithms is an instance, though the library is not imported to say so."""

    policy: Any
    observation_space: gym.Space
    action_space: gym.Space
    num_timesteps: int

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        return any(base.__module__ == "stable_baselines3.common.base_class" for base in kind.__mro__)


def has_sb3() -> bool:
    return find_spec("stable_baselines3") is not None


def require_sb3() -> None:
    if not has_sb3():
        message = f"PPO, A2C and DQN need Stable-Baselines3, which is not installed. {HOW_TO_INSTALL}"
        raise ImportError(message, name="stable_baselines3")


@contextmanager
def isolated_torch(seed: int | None = None) -> Iterator[None]:
    """One thread. Stable-Baselines3 reseeds three global generators, so they are put back afterwards."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with kept_global_generators(), torch.random.fork_rng(devices=[]):
            if seed is not None:
                torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def no_log_folders() -> Iterator[None]:
    """Each `learn` makes a log folder, even if it logs nothing. Unless the user chose its place, remove it."""
    with ExitStack() as stack:
        if "SB3_LOGDIR" not in os.environ:
            os.environ["SB3_LOGDIR"] = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            stack.callback(os.environ.pop, "SB3_LOGDIR", None)
        yield


def policy_table(model: SB3Model, env: object, deterministic: bool = False) -> Floats:
    """The probability that each action takes effect in `env` under `model.predict(s, deterministic=...)`.

    The model is shown each state as it saw them in training: through the observation wrappers of `env`, through
    its `VecNormalize` or else the model's own, and with the action masks if it takes them. In our environments, the
    probability of an unavailable action moves to the action that stands in for it.

    Args:
        model: A trained PPO, A2C, DQN, MaskablePPO or the like. DQN is ε-greedy at its present exploration rate.
        env: An environment with finite spaces, a vector environment of such, or an `MDP`. For a `GridModel`, the
            table holds the policy at each cell's centre.
        deterministic: Tabulate the likeliest action.

    Returns:
        An (S, A) table.

    Raises:
        ModelError: If the spaces do not fit, the policy has a memory, or its masks cannot be found.
    """
    if not isinstance(model, SB3Model):
        raise ModelError(f"policy_table takes a Stable-Baselines3 model, not {type(model).__name__}.")
    _check_memoryless(model)
    actions = FiniteSpace.of(model.action_space)
    if actions is None or not counts_from_zero(actions):
        raise ModelError(f"A table needs a finite action_space that starts at 0, not {model.action_space}.")
    single, observations = _states_as_seen(model, env, actions)
    masks = _masks(single) if _takes_masks(model) else None
    n_batches = min(len(observations), 1 + len(observations) ** 2 // ONE_HOT_ENTRIES)
    rows = []
    for states in np.array_split(np.arange(len(observations)), n_batches):
        batch = _normalised(model, env, stacked(model.observation_space, [observations[state] for state in states]))
        options = {} if masks is None else {"action_masks": masks[states]}
        rows.append(_probabilities(model, batch, actions, deterministic, options))
    source, table = model_layer(single), np.concatenate(rows)
    return effective_policy(source.mdp, table) if isinstance(source, TabularEnv) else table


policy_of_agent.register(SB3Model, policy_table)


def sample_actions(
    model: SB3Model, env: object, observations: Floats, copies: Sequence[gym.Env], rng: np.random.Generator
) -> list[object]:
    """The model's action for each of the copies of `env`, drawn independently. Call it in `isolated_torch`."""
    _check_memoryless(model)
    batch = _normalised(model, env, observations.astype(model.observation_space.dtype))
    options = {}
    if _takes_masks(model):
        if not copies[0].has_wrapper_attr("action_masks"):
            raise ModelError(f"The model takes action masks, but {name_of_env(copies[0])} has no action_masks().")
        options["action_masks"] = np.array([copy.get_wrapper_attr("action_masks")() for copy in copies])
    actions, _ = model.policy.predict(batch, deterministic=False, **options)
    if isinstance(model.action_space, gym.spaces.Discrete):
        # DQN's own `predict` tosses one coin for the whole batch.
        explores = rng.random(len(actions)) < getattr(model, "exploration_rate", 0)
        return np.where(explores, rng.integers(model.action_space.n, size=len(actions)), actions).tolist()
    return list(actions)


def counts_from_zero(space: FiniteSpace) -> bool:
    return space.first == 0 and all(map(counts_from_zero, space.parts))


def check_fits_grid(model: GridModel, observation_space: gym.Space, action_space: gym.Space) -> None:
    numbered = model.controls.tolist() == list(range(model.n_actions))
    same_actions = numbered and action_space == gym.spaces.Discrete(model.n_actions)
    if observation_space.shape != (model.grid.angles.size,) or not same_actions:
        raise ModelError(f"{model!r} does not fit the spaces {observation_space} and {action_space}.")


def stacked(space: gym.Space, observations: Sequence[object]) -> Any:
    batch: Any = create_empty_array(space, len(observations))
    return concatenate(space, observations, batch)


def finite_layer(env: gym.Env) -> gym.Env:
    """The outermost layer with finite observations, or `env` if there is none."""
    return next((layer for layer in layers(env) if FiniteSpace.of(layer.observation_space)), env)


def observations_of_states(env: gym.Env) -> tuple[gym.Env, list[object]]:
    """The outermost layer with finite observations, and what `env` shows in each of that layer's states."""
    stack, finite = layers(env), finite_layer(env)
    observations = Spaces.of(finite).observations.listed()
    for wrapper in reversed(stack[: stack.index(finite)]):
        refuse_if_not_markov(wrapper)
        if isinstance(wrapper, gym.ObservationWrapper):
            observations = [wrapper.observation(observation) for observation in observations]
        elif isinstance(wrapper, gym.Wrapper) and wrapper.observation_space != wrapper.env.observation_space:
            raise ModelError(f"{type(wrapper).__name__} changes observations, but is no ObservationWrapper.")
    return finite, observations


def _states_as_seen(model: SB3Model, env: object, actions: FiniteSpace) -> tuple[gym.Env, Sequence[object]]:
    """A single environment with finite spaces, and the model's observation in each of its states."""
    trained = model.observation_space
    if isinstance(env, GridModel):
        check_fits_grid(env, trained, model.action_space)
        grid = env.grid
        centres = grid.points(np.arange(grid.n_cells), np.full(len(grid.shape), 0.5))
        return TabularEnv(env), list(grid.angles.observations(centres))
    own = FiniteSpace.of(trained)
    if isinstance(env, EnvModel) and own and counts_from_zero(own) and env.spaces == Spaces(own, actions):
        return TabularEnv(env), own.listed()
    outer = TabularEnv(env) if isinstance(env, MDP) else single_envs(env)[0]
    single, observations = observations_of_states(outer)
    given = outer.observation_space
    if trained != given and trained == gym.spaces.flatten_space(given):  # it was trained under FlattenObservation
        observations = [gym.spaces.flatten(given, observation) for observation in observations]
    elif trained != given:
        raise ModelError(f"The model's observation_space is {trained}, but the environment's is {given}.")
    if model.action_space != outer.action_space:
        raise ModelError(
            f"The model's action_space is {model.action_space}, but the environment's is {outer.action_space}."
        )
    if own and not counts_from_zero(own):
        raise ModelError(f"A table from Stable-Baselines3 needs an observation_space that starts at 0, not {given}.")
    return single, observations


def _normalised(model: Any, env: object, batch: Any) -> Any:
    normaliser = normaliser_of(env) or model.get_vec_normalize_env()
    return batch if normaliser is None else normaliser.normalize_obs(batch)


def _check_memoryless(model: SB3Model) -> None:
    if hasattr(model.policy, "lstm_actor"):
        raise ModelError(f"The policy of {type(model).__name__} has a memory, so it is no function of the state.")


def _takes_masks(model: SB3Model) -> bool:
    return "action_masks" in signature(model.policy.predict).parameters


def _masks(env: gym.Env) -> Bools:
    """What `action_masks()` gives in each state, or the model's mask if there is no such method."""
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    if method is None or getattr(method, "__func__", None) is TabularEnv.action_masks:
        return stated_model(env).mask
    with borrowed(env) as real:
        simulator, masks = FiniteSimulator(real, 0), []
        for state in range(simulator.spaces.observations.size):
            if simulator.begin(state) != state:
                raise ModelError(
                    f"The model takes action masks, but {name_of_env(env)} cannot be put in each state to ask for "
                    'them. Let it obey reset(options={"state": s}), or give it a `mask` and pass MDP.from_env(env).'
                )
            masks.append(np.array(real.get_wrapper_attr("action_masks")(), dtype=bool))
    return np.array(masks)


def _probabilities(
    model: SB3Model, batch: object, actions: FiniteSpace, deterministic: bool, options: dict[str, Bools]
) -> Floats:
    import torch

    model.policy.set_training_mode(False)
    if deterministic or hasattr(model, "exploration_rate"):
        likeliest: Ints = actions.positions(model.policy.predict(batch, deterministic=True, **options)[0])
        epsilon = 0.0 if deterministic else getattr(model, "exploration_rate", 0.0)
        table = np.full((len(likeliest), actions.size), epsilon / actions.size)
        table[np.arange(len(likeliest)), likeliest] += 1 - epsilon
        return table
    if not hasattr(model.policy, "get_distribution"):
        raise ModelError(f"The policy of {type(model).__name__} cannot be tabulated. Pass deterministic=True.")
    with torch.no_grad():
        distribution = model.policy.get_distribution(model.policy.obs_to_tensor(batch)[0], **options)
        count, logs = len(distribution.mode()), []
        for column in range(actions.size):
            same = torch.as_tensor(actions.values(np.full(count, column)), device=model.policy.device)
            logs.append(distribution.log_prob(same.float()).cpu().numpy())
    table = np.exp(np.column_stack(logs).astype(float))
    return table / table.sum(axis=1, keepdims=True)
