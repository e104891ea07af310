"""A PPO model that acts as a policy table does. Its weights are written down, not trained."""

from typing import Any

import gymnasium as gym
import numpy as np

from stablemix.arrays import Floats
from stablemix.envs.grid import Grid, GridModel
from stablemix.envs.spaces import FiniteSpace, Spaces
from stablemix.envs.wrappers import normaliser_of, single_envs
from stablemix.errors import ModelError
from stablemix.mdp import MDP
from stablemix.rollouts.sb3 import (
    SB3Model,
    check_fits_grid,
    counts_from_zero,
    observations_of_states,
    policy_table,
    require_sb3,
    stacked,
)

LEAST_PROBABILITY = 1e-20  # stands for 0, whose logarithm no weight can hold
MOST_WEIGHTS = 10**8


def clone_into_ppo(policy: Floats, mdp: MDP, env: Any, options: dict[str, Any]) -> SB3Model:
    """The network turns an observation into the indicator of its state, and its last layer holds log π(a|s)."""
    require_sb3()
    import torch
    from stable_baselines3 import PPO

    single = single_envs(env)[0]
    actions = FiniteSpace.of(single.action_space)
    supported = isinstance(single.action_space, gym.spaces.Discrete | gym.spaces.MultiDiscrete)
    if actions is None or not supported or not counts_from_zero(actions):
        raise ModelError(
            f"PPO can hold a table only for Discrete or MultiDiscrete actions from 0, not {single.action_space}."
        )
    if normaliser_of(env) is not None or "policy_kwargs" in options:
        raise ModelError(
            "to_sb3 lays out the network itself, so it takes neither policy_kwargs nor a VecNormalize of observations."
        )
    observations: list[object] = []
    if isinstance(mdp, GridModel):
        check_fits_grid(mdp, single.observation_space, single.action_space)
        layout = {"net_arch": [], "features_extractor_class": _cell_indicator(mdp.grid)}
    else:
        observations = _checked_observations(single, policy)
        one_hot_already = isinstance(single.observation_space, gym.spaces.Discrete)
        layout = {
            "net_arch": [] if one_hot_already else {"pi": [len(policy)], "vf": [64]},
            "activation_fn": torch.nn.ReLU,
        }
    name = "MultiInputPolicy" if isinstance(single.observation_space, gym.spaces.Dict) else "MlpPolicy"
    settings: dict[str, Any] = {"device": "cpu", "policy_kwargs": layout | {"ortho_init": False}} | options
    model: Any = PPO(name, env, **settings)
    with torch.no_grad():
        if layout["net_arch"]:
            _recognise_states(model.policy, stacked(single.observation_space, observations))
        model.policy.action_net.weight.copy_(torch.as_tensor(_logits(policy, actions).T))
        model.policy.action_net.bias.zero_()
    if actions.parts and not np.allclose(policy_table(model, env), policy, atol=1e-4):
        raise ModelError(
            "PPO draws the parts of an action independently, but this policy does not. Use a Discrete action space."
        )
    return model


def _checked_observations(env: gym.Env, policy: Floats) -> list[object]:
    finite, observations = observations_of_states(env)
    spaces = Spaces.of(finite)
    if spaces.shape != policy.shape:
        raise ModelError(
            f"The agent's policy has shape {policy.shape}, but the environment's spaces give {spaces.shape}."
        )
    nested = any(part.kind in ("tuple", "dict") for part in spaces.observations.parts)
    if finite is env and (spaces.observations.kind == "tuple" or nested or not counts_from_zero(spaces.observations)):
        raise ModelError(f"Stable-Baselines3 cannot observe {env.observation_space}. Wrap it in FlattenObservation.")
    weights = len(policy) * gym.spaces.flatdim(env.observation_space)
    if weights > MOST_WEIGHTS and not isinstance(env.observation_space, gym.spaces.Discrete):
        raise ModelError(f"The network would have {weights:,} weights; the limit is {MOST_WEIGHTS:,}.")
    return observations


def _recognise_states(network: Any, observations: object) -> None:
    """For features x of 0s and 1s, relu((2xₛ − 1)·x − Σxₛ + 1) is 1 if x = xₛ, and 0 otherwise."""
    codes = network.extract_features(network.obs_to_tensor(observations)[0])
    if not ((codes == 0) | (codes == 1)).all() or len(codes.unique(dim=0)) < len(codes):
        raise ModelError(
            "The wrappers must show each state as its own vector of 0s and 1s, as FlattenObservation does."
        )
    layer = network.mlp_extractor.policy_net[0]
    layer.weight.copy_(2 * codes - 1)
    layer.bias.copy_(1 - codes.sum(dim=1))


def _logits(policy: Floats, actions: FiniteSpace) -> Floats:
    """One for each value of each part of an action."""
    sizes = [part.size for part in actions.parts] or [actions.size]
    joint = policy.reshape(len(policy), *sizes)
    axes = set(range(1, joint.ndim))
    marginals = [joint.sum(axis=tuple(axes - {axis})) for axis in range(1, joint.ndim)]
    return np.log(np.maximum(np.concatenate(marginals, axis=1), LEAST_PROBABILITY))


def _cell_indicator(grid: Grid) -> type:
    """The class is made here, as its base class exists only once the library is imported."""
    import torch
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

    class CellIndicator(BaseFeaturesExtractor):
        def __init__(self, observation_space: gym.Space) -> None:
            super().__init__(observation_space, grid.n_cells)

        def forward(self, observations: torch.Tensor) -> torch.Tensor:
            cells = torch.as_tensor(grid.cells(observations.cpu().numpy()), device=observations.device)
            return torch.nn.functional.one_hot(cells, grid.n_cells).float()

    return CellIndicator
