"""Read the `MDP` of a Gymnasium environment, or say why there is none."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, as_law, group_sums
from stablemix.envs.tabular import TabularEnv
from stablemix.envs.wrappers import (
    Continuing,
    behaves_as,
    is_transparent,
    layers,
    single_envs,
    space_labels,
    transforms_reward,
)
from stablemix.errors import ModelError
from stablemix.mdp import MDP, as_mdp, check_size
from stablemix.mdp.outcomes import expected_rewards, with_restarts


@as_mdp.register(object)
def read_env(env: object) -> MDP:
    """The model that `env.step` samples. Each wrapper is either accounted for or refused by name."""
    first, *others = single_envs(env)
    mdp = _read_single(first)
    for copy, other in enumerate(others, start=1):
        if not _same_model(mdp, _read_single(other)):
            raise ModelError(f"Copies 0 and {copy} of the vector environment have different models. Pass one of them.")
    return mdp


def _same_model(one: MDP, other: MDP) -> bool:
    return np.array_equal(one.r, other.r) and (one.P != other.P).nnz == 0


def model_layer(env: gym.Env) -> Any:
    """The outermost layer that states a model of its own, and failing that the bare environment."""
    return next((layer for layer in layers(env) if _own_mdp(layer) or _own(layer, "P") is not None), env.unwrapped)


def _own(layer: gym.Env, name: str) -> Any:
    """An attribute of this very layer, and not one that an old-style wrapper forwards from within."""
    forwarded = isinstance(layer, gym.Wrapper) and name not in vars(layer) and not hasattr(type(layer), name)
    return None if forwarded else getattr(layer, name, None)


def _own_mdp(layer: gym.Env) -> MDP | None:
    mdp = _own(layer, "mdp")
    return mdp if isinstance(mdp, MDP) else None


def _read_single(env: gym.Env) -> MDP:
    source, stack = model_layer(env), layers(env)
    states, actions = space_labels(source)
    wrappers = stack[: stack.index(source)][::-1]
    for wrapper in wrappers:
        _check_wrapper(wrapper, source)
    reward_wrappers = [wrapper for wrapper in wrappers if transforms_reward(wrapper)]
    if getattr(env.unwrapped, "fickle_passenger", False):
        raise ModelError(
            "With fickle_passenger=True, Taxi's step depends on a hidden flag that is in neither P nor the "
            "observation, so the task is not Markov. Use fickle_passenger=False."
        )
    mdp = _own_mdp(source)
    if mdp is None and holds_outcome_lists(_own(source, "P")):
        return read_outcome_lists(
            source.P, _own(source, "initial_state_distrib"), states, actions, partial(_wrapped_rewards, reward_wrappers)
        )
    mdp = mdp or _read_arrays(source, states, actions)
    if mdp.mask.shape != (len(states), len(actions)):
        raise ModelError(
            f"{type(source).__name__} has {len(states)} observations and {len(actions)} actions, but {mdp}."
        )
    if not behaves_as(source, TabularEnv):
        _check_means_suffice(wrappers, source, mdp)
    if not reward_wrappers:
        return mdp
    r = np.zeros(mdp.r.shape)
    r[mdp.mask] = _wrapped_rewards(reward_wrappers, mdp.r[mdp.mask])
    return mdp.replace(r=r)


def _check_wrapper(wrapper: gym.Env, source: gym.Env) -> None:
    known = is_transparent(wrapper) or transforms_reward(wrapper) or behaves_as(wrapper, Continuing)
    same_spaces = (wrapper.observation_space, wrapper.action_space) == (source.observation_space, source.action_space)
    if same_spaces and (known or _own(wrapper, "preserves_model") is True):
        return
    if isinstance(wrapper, gym.wrappers.Autoreset):
        raise ModelError("Autoreset adds a step to each episode, which changes the model. Use stablemix.Continuing.")
    kinds = {gym.ObservationWrapper: "observations", gym.ActionWrapper: "actions", gym.RewardWrapper: "rewards"}
    changed = next((what for kind, what in kinds.items() if isinstance(wrapper, kind)), "the model")
    raise ModelError(
        f"The wrapper {type(wrapper).__name__} may change {changed} in a way that cannot be read. Remove it, give it "
        "its own P and r, or set preserves_model = True on it if it changes nothing."
    )


def _read_arrays(source: gym.Env, states: range, actions: range) -> MDP:
    P, r = _own(source, "P"), _own(source, "r")
    if P is None or r is None:
        raise ModelError(
            f"{type(source).__name__} does not state its model: it has no attribute {'P' if P is None else 'r'}. "
            "It needs transitions P of shape (S, A, S) and rewards r of shape (S, A)."
        )
    n_matrices = len(P) if isinstance(P, list | tuple) else np.shape(P)[0]
    layout = "ass" if n_matrices == len(actions) and len(states) not in (1, len(actions)) else "sas"
    mask = _own(source, "mask")
    if np.shape(mask) != (len(states), len(actions)):
        mask = None  # the name may well mean something else
    try:
        return MDP(
            P,
            r,
            mask=mask,
            initial=_own(source, "initial_state_distrib"),
            states=states,
            actions=actions,
            layout=layout,
        )
    except ModelError as error:
        spaces = f"{len(states)} observations, {len(actions)} actions"
        raise ModelError(f"In {type(source).__name__} ({spaces}): {error}") from error


def _check_means_suffice(wrappers: list[gym.Env], source: gym.Env, mdp: MDP) -> None:
    """Arrays give mean rewards and no ends of episodes, so refuse the wrappers whose effect depends on more."""
    reach = 1 + np.abs(mdp.r).max()
    probes = np.concatenate([reach * np.linspace(-1, 1, 41), reach * np.array([-1e3, -10, 10, 1e3])])
    for wrapper in wrappers:
        if isinstance(wrapper, Continuing):
            raise ModelError(
                f"The P of {type(source).__name__} does not say where episodes end, so the effect of Continuing "
                "cannot be read. Use MDP.from_env(env.unwrapped).continuing(end_states)."
            )
        if transforms_reward(wrapper) and not _is_affine(partial(_wrapped_rewards, [wrapper]), probes):
            raise ModelError(
                f"{type(wrapper).__name__} is not linear, and the r of {type(source).__name__} gives only mean "
                "rewards, so the new means are unknown. Put the change into r itself."
            )


def _is_affine(function: Callable[[Floats], Floats], probes: Floats) -> bool:
    try:
        with np.errstate(all="ignore"):
            values = function(probes)
    except (ArithmeticError, ValueError):
        return False
    line = values[0] + (probes - probes[0]) * (values[-1] - values[0]) / (probes[-1] - probes[0])
    return bool(np.isfinite(values).all() and np.allclose(values, line, rtol=1e-6, atol=1e-9 * np.abs(values).max()))


def _wrapped_rewards(reward_wrappers: list[Any], rewards: Floats) -> Floats:
    """The rewards after the wrappers' functions, innermost first."""
    for wrapper in reward_wrappers:
        distinct, places = np.unique(rewards, return_inverse=True)
        paid, again = ([float(wrapper.reward(value)) for value in distinct.tolist()] for _ in range(2))
        if not (np.isfinite(paid).all() and paid == again):
            raise ModelError(f"{type(wrapper).__name__} must map each reward to one finite value, but it does not.")
        rewards = np.array(paid)[places]
    return rewards


def holds_outcome_lists(P: object) -> bool:
    """Whether P is nested like toy-text's, in dicts or lists, rather than an array of probabilities."""
    if isinstance(P, Mapping):
        return True
    try:
        return isinstance(P, list | tuple) and (isinstance(P[0], Mapping) or isinstance(P[0][0][0], list | tuple))
    except (TypeError, LookupError, NotImplementedError):
        return False


def read_outcome_lists(P: Any, initial: object, states: range, actions: range, pay: Callable[[Floats], Floats]) -> MDP:
    """The continuing task in which an outcome that ends the episode leads to `initial` instead.

    `pay` maps the outcomes' rewards before they are averaged, since the mean of f(r) is not f of the mean.
    """
    check_size(len(states), len(actions))
    pair, probability, following, reward, ends = np.array(_flattened(P, states, actions)).reshape(-1, 5).T
    pair, following, ends = pair.astype(int), following.astype(int), ends.astype(bool)
    shape = (len(states) * len(actions), len(states))
    moves = sp.csr_array((probability[~ends], (pair[~ends], following[~ends])), shape=shape)
    if ends.any():
        if initial is None:
            raise ModelError("Episodes end in P, but the environment has no initial_state_distrib to restart from.")
        restart = as_law(initial, len(states), "initial_state_distrib")
        moves = with_restarts(moves, group_sums(pair[ends], probability[ends], shape[0]), restart)
    r = expected_rewards(pair, probability, pay(reward), shape[0]).reshape(len(states), len(actions))
    return MDP(moves, r, initial=initial, states=states, actions=actions, reachable_only=initial is not None)


def _flattened(P: Any, states: range, actions: range) -> list[tuple[float, ...]]:
    """(pair, probability, next position, reward, ends) for each outcome that can happen."""
    rows: list[tuple[float, ...]] = []
    for s, state in enumerate(states):
        for a, action in enumerate(actions):
            try:
                by_action = P[state if isinstance(P, Mapping) else s]
                for probability, following, reward, ends in by_action[action if isinstance(by_action, Mapping) else a]:
                    if not probability >= -1e-15:
                        raise ValueError(f"a probability is {probability}")
                    if probability > 0:
                        t = states.index(int(following))
                        rows.append((s * len(actions) + a, float(probability), t, float(reward), bool(ends)))
            except (TypeError, ValueError, LookupError) as error:
                raise ModelError(
                    f"P[{state}][{action}] must list (probability, next observation, reward, terminated): {error!r}."
                ) from error
    return rows
