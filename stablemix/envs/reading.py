"""Read the `MDP` of a Gymnasium environment, or say why there is none."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, as_law, group_sums
from stablemix.envs.copies import CannotCopy
from stablemix.envs.model import Endings, EnvModel, with_end_reward
from stablemix.envs.spaces import Spaces, name_of_env
from stablemix.envs.tabular import TabularEnv
from stablemix.envs.verification import find_disagreement
from stablemix.envs.wrappers import (
    Effect,
    behaves_as,
    effect_of,
    has_outcome_lists,
    layers,
    model_layer,
    own_attribute,
    package_of,
    preserves_model,
    refuse_if_not_markov,
    single_envs,
    states_model,
)
from stablemix.errors import ModelError
from stablemix.mdp import MDP, as_mdp
from stablemix.mdp.outcomes import expected_rewards, with_restarts


class Table(NamedTuple):
    """A stated model. Outcome lists also give the reward of each (row of P, next state), and where episodes end."""

    mdp: MDP
    outcome_rewards: dict[tuple[int, int], float] | None = None
    endings: Endings | None = None


@as_mdp.register(object)
def read_env(env: object, end_reward: float | None = None) -> MDP:
    """The model that `env.step` samples. An episodic task restarts in the step that ends it.

    Each wrapper is either accounted for or refused by name, and the model is tested against a few thousand real
    steps, which leave the environment as it was.

    Args:
        env: An environment that states its model, or a vector environment of such copies.
        end_reward: Added to the reward of each step that ends an episode.

    Returns:
        The model, labelled by the observations and actions themselves.

    Raises:
        ModelError: If there is no model, a wrapper's effect cannot be read, or `step` contradicts the model.
    """
    first, table = single_envs(env)[0], _common_table(env)
    if not _samples_its_table(first):
        _check_against_step(first, table)
    spaces = Spaces.of(first)
    if table.endings is None and spaces == Spaces.numbered(*spaces.shape) and not isinstance(table.mdp, EnvModel):
        return with_end_reward(table.mdp, end_reward)
    endings = table.mdp.endings if isinstance(table.mdp, EnvModel) else table.endings
    return with_end_reward(EnvModel(table.mdp, spaces, endings), end_reward)


def stated_model(env: object) -> MDP:
    """The model as it is stated, for a caller that tests `step` itself."""
    return _common_table(env).mdp


def has_readable_model(env: gym.Env) -> bool:
    """Whether it states a model that no wrapper puts in doubt."""
    source, stack = model_layer(env), layers(env)
    return states_model(source) and all(map(_is_readable, stack[: stack.index(source)]))


def _is_readable(wrapper: gym.Env) -> bool:
    return effect_of(wrapper) in (Effect.MAPS_REWARD, Effect.RESTARTS) or preserves_model(wrapper)


def _common_table(env: object) -> Table:
    first, *others = single_envs(env)
    table = _read_table(first)
    for copy, other in enumerate(others, start=1):
        mdp = _read_table(other).mdp
        if not (np.array_equal(table.mdp.r, mdp.r) and (table.mdp.P != mdp.P).nnz == 0):
            raise ModelError(f"Copies 0 and {copy} of the vector environment have different models. Pass one of them.")
    return table


def _samples_its_table(env: gym.Env) -> bool:
    """Whether only Gymnasium's or our own code runs in a step, or there is no `step` at all."""
    bare = env.unwrapped
    if "step" not in vars(bare) and type(bare).step is gym.Env.step:
        return True
    if model_layer(env) is not bare or any(effect_of(layer) is Effect.MAPS_REWARD for layer in layers(env)):
        return False
    return behaves_as(bare, TabularEnv) or package_of(bare.step) == package_of(bare.reset) == "gymnasium"


def _check_against_step(env: gym.Env, table: Table) -> None:
    name = name_of_env(env)
    way_on = "To plan on the stated model regardless, build an MDP from its P and r."
    try:
        disagreement = find_disagreement(env, table.mdp, table.outcome_rewards)
    except CannotCopy as error:
        # Its steps may act on the outside world, so none is taken. Its word counts only if the table is its own.
        if any(kind.__module__.startswith("gymnasium.envs") for kind in type(env.unwrapped).__mro__):
            raise ModelError(
                f"{name} changes the step of a Gymnasium task, and cannot be copied to test it. {way_on}"
            ) from error
        return
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"{name} failed while its model was tested against its step: {error!r}. {way_on}") from error
    if disagreement:
        raise ModelError(
            f"The step of {name} disagrees with the model that it states. {disagreement} Put the change into P and r "
            "themselves, or learn the model from steps with LearningAgent."
        )


def _read_table(env: gym.Env) -> Table:
    source, stack = model_layer(env), layers(env)
    spaces, wrappers = Spaces.of(source), stack[: stack.index(source)][::-1]
    for wrapper in wrappers:
        _check_wrapper(wrapper, source)
    if getattr(env.unwrapped, "fickle_passenger", False):
        raise ModelError(
            "With fickle_passenger=True, Taxi's step depends on a hidden flag that is in neither P nor the "
            "observation, so the task is not Markov. Use fickle_passenger=False."
        )
    reward_wrappers = [wrapper for wrapper in wrappers if effect_of(wrapper) is Effect.MAPS_REWARD]
    if has_outcome_lists(source):
        return _read_outcome_lists(source, spaces, partial(_wrapped_rewards, reward_wrappers))
    mdp = own_attribute(source, "mdp")
    if not isinstance(mdp, MDP):
        mdp = _read_arrays(source, spaces)
    if mdp.mask.shape != spaces.shape:
        raise ModelError(f"{type(source).__name__} has {_sizes(spaces)}, but {mdp!r}.")
    if not behaves_as(source, TabularEnv):
        _check_means_suffice(wrappers, source, mdp)
    if not reward_wrappers:
        return Table(mdp)
    r = np.zeros(mdp.r.shape)
    r[mdp.mask] = _wrapped_rewards(reward_wrappers, mdp.r[mdp.mask])
    return Table(mdp.replace(r=r))


def _sizes(spaces: Spaces) -> str:
    return f"{spaces.observations.size} observations and {spaces.actions.size} actions"


def _check_wrapper(wrapper: gym.Env, source: gym.Env) -> None:
    same_spaces = (wrapper.observation_space, wrapper.action_space) == (source.observation_space, source.action_space)
    if same_spaces and _is_readable(wrapper):
        return
    refuse_if_not_markov(wrapper)
    kinds = {gym.ObservationWrapper: "observations", gym.ActionWrapper: "actions", gym.RewardWrapper: "rewards"}
    changed = next((what for kind, what in kinds.items() if isinstance(wrapper, kind)), "the model")
    raise ModelError(
        f"The wrapper {type(wrapper).__name__} may change {changed} in a way that cannot be read. Pass the "
        "environment inside it, give it its own P and r, or set preserves_model = True on it if it changes nothing."
    )


def _read_arrays(source: gym.Env, spaces: Spaces) -> MDP:
    P, r, mask, initial = (own_attribute(source, name) for name in ("P", "r", "mask", "initial_state_distrib"))
    if P is None or r is None:
        raise ModelError(
            f"{type(source).__name__} does not state its model: it has no attribute {'P' if P is None else 'r'}. "
            "It needs transitions P of shape (S, A, S) and rewards r of shape (S, A). LearningAgent needs neither."
        )
    n_states, n_actions = spaces.shape
    by_action = (len(P),) if isinstance(P, list | tuple) else np.shape(P)[:1]
    layout = "ass" if by_action == (n_actions,) and n_states not in (1, n_actions) else "sas"
    if np.shape(mask) != spaces.shape:
        mask = None  # the name may well mean something else
    states, actions = spaces.observations.labels, spaces.actions.labels
    try:
        return MDP(P, r, mask=mask, initial=initial, states=states, actions=actions, layout=layout)
    except ModelError as error:
        raise ModelError(f"In {type(source).__name__} ({_sizes(spaces)}): {error}") from error


def _check_means_suffice(wrappers: Sequence[gym.Env], source: gym.Env, mdp: MDP) -> None:
    """Arrays give mean rewards and no ends of episodes, so refuse the wrappers whose effect depends on more."""
    reach = 1 + np.abs(mdp.r).max()
    probes = np.concatenate([reach * np.linspace(-1, 1, 41), reach * np.array([-1e3, -10, 10, 1e3])])
    for wrapper in wrappers:
        if effect_of(wrapper) is Effect.RESTARTS:
            raise ModelError(
                f"The P of {type(source).__name__} does not say where episodes end, so the effect of Continuing "
                "cannot be read. Use MDP.from_env(env.unwrapped).continuing(end_states)."
            )
        if effect_of(wrapper) is Effect.MAPS_REWARD and not _is_affine(partial(_wrapped_rewards, [wrapper]), probes):
            raise ModelError(
                f"{type(wrapper).__name__} is not linear, and the r of {type(source).__name__} gives only mean "
                "rewards, so the new means are unknown. Put the change into r itself."
            )


def _is_affine(function: Callable[[Floats], Floats], probes: Floats) -> bool:
    try:
        with np.errstate(all="ignore"):
            values = function(probes)
    except ModelError:
        return False
    line = values[0] + (probes - probes[0]) * (values[-1] - values[0]) / (probes[-1] - probes[0])
    return bool(np.allclose(values, line, rtol=1e-6, atol=1e-9 * np.abs(values).max()))


def _wrapped_rewards(wrappers: Sequence[gym.Env], rewards: Floats) -> Floats:
    """The rewards after the wrappers' functions, innermost first."""
    for wrapper in wrappers:
        distinct, places = np.unique(rewards, return_inverse=True)
        function, rule = own_attribute(wrapper, "reward"), "must map each reward to one finite value"
        try:
            paid, again = ([float(function(value)) for value in distinct.tolist()] for _ in range(2))
        except Exception as error:
            raise ModelError(
                f"{type(wrapper).__name__} {rule}, from that reward alone, but raised {error!r}."
            ) from error
        if not (np.isfinite(paid).all() and paid == again):
            raise ModelError(f"{type(wrapper).__name__} {rule}, but it does not.")
        rewards = np.array(paid)[places]
    return rewards


def _read_outcome_lists(source: gym.Env, spaces: Spaces, pay: Callable[[Floats], Floats]) -> Table:
    """Read toy-text's P[s][a] = [(probability, next state, reward, terminated), ...] as a continuing task.

    `pay` maps the outcomes' rewards before they are averaged, since the mean of f(r) is not f of the mean.
    """
    (n_states, n_actions), initial = spaces.shape, own_attribute(source, "initial_state_distrib")
    n_pairs = n_states * n_actions
    pair, probability, following, reward, ends = np.array(_outcomes(source, spaces)).reshape(-1, 5).T
    pair, following, ends, reward = pair.astype(int), following.astype(int), ends.astype(bool), pay(reward)
    P = sp.csr_array((probability[~ends], (pair[~ends], following[~ends])), shape=(n_pairs, n_states))
    ending = group_sums(pair[ends], probability[ends], n_pairs)
    if ends.any():
        if initial is None:
            raise ModelError("Episodes end in P, but the environment has no initial_state_distrib to restart from.")
        P = with_restarts(P, ending, as_law(initial, n_states, "initial_state_distrib"))
    r = expected_rewards(pair, probability, reward, n_pairs).reshape(spaces.shape)
    states, actions = spaces.observations.labels, spaces.actions.labels
    mdp = MDP(P, r, initial=initial, states=states, actions=actions, reachable_only=initial is not None)

    occurs = np.isin(pair // n_actions, mdp.analysed)
    best_last, best_other = (reward[occurs & kind].max(initial=-np.inf) for kind in (ends, ~ends))
    moves, move = np.unique(np.column_stack([pair, following]), axis=0, return_inverse=True)
    move_rewards = expected_rewards(move.ravel(), probability, reward, len(moves))
    outcome_rewards = dict(zip(map(tuple, moves.tolist()), move_rewards.tolist(), strict=True))
    return Table(mdp, outcome_rewards, Endings.of(ending, best_last, best_other))


def _outcomes(source: gym.Env, spaces: Spaces) -> list[tuple[float, ...]]:
    """(pair, probability, next position, reward, terminated) for each outcome that can happen."""
    P, rows = own_attribute(source, "P"), list[tuple[float, ...]]()
    for s, state in enumerate(spaces.observations.labels):
        for a, action in enumerate(spaces.actions.labels):
            try:
                by_action = P[state if isinstance(P, Mapping) else s]
                for probability, following, reward, ends in by_action[action if isinstance(by_action, Mapping) else a]:
                    if not probability >= -1e-15:
                        raise ValueError(f"a probability is {probability}")
                    if probability > 0:
                        t = spaces.observations.position(following)
                        rows.append((s * spaces.actions.size + a, float(probability), t, float(reward), bool(ends)))
            except (TypeError, ValueError, LookupError) as error:
                raise ModelError(
                    f"P[{state}][{action}] must list (probability, next observation, reward, terminated): {error!r}."
                ) from error
    return rows
