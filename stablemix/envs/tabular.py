"""The Gymnasium environments of an `MDP`: one copy, or many that are stepped with array operations.

An unavailable action acts as its state's first available action.
"""

import math
from bisect import bisect
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from operator import index
from typing import Any

import gymnasium as gym
import numpy as np
import scipy.sparse as sp
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from stablemix.arrays import Bools, Floats, Ints, as_floats, read_only
from stablemix.envs.sampling import AliasSampler, CachedRows
from stablemix.errors import ModelError
from stablemix.mdp import MDP
from stablemix.parameters import choice, whole

MOST_DENSE_ENTRIES = 2**27  # one GiB
RENDER_MODES = ("ansi", "rgb_array")  # Stable-Baselines3 asks for the second whenever it is given an id
PICTURE_SIDE = 128  # pixels
Draw = Callable[[Hashable], str]


def effective_pairs(mdp: MDP) -> Ints:
    """(S, A): the row of `mdp.P` that is sampled when action a is asked for in state s."""
    taken = np.where(mdp.mask, np.arange(mdp.n_actions), mdp.mask.argmax(axis=1)[:, None])
    return taken + mdp.n_actions * np.arange(mdp.n_states)[:, None]


def effective_policy(mdp: MDP, policy: ArrayLike) -> Floats:
    """The policy that is in fact followed when `policy`, which may ignore the mask, acts in `TabularEnv(mdp)`.

    Args:
        mdp: The model.
        policy: An (S, A) table of probabilities.

    Returns:
        The table with each unavailable action's probability moved to its state's first available action.

    Raises:
        ModelError: If the table has another shape, or its rows are not distributions.
    """
    table = as_floats(policy, "The policy")
    if table.shape != mdp.mask.shape:
        raise ModelError(f"The policy must have shape (S, A) = {mdp.mask.shape}, but has {table.shape}.")
    moved = np.bincount(effective_pairs(mdp).ravel(), table.ravel(), table.size)
    return mdp.as_policy(moved.reshape(table.shape))


def checked_render_mode(mode: str | None) -> str | None:
    return None if mode is None else choice("render_mode", mode, RENDER_MODES)


def lit_cell(position: int, count: int) -> NDArray[np.uint8]:
    """An RGB picture of `count` cells in reading order, with one of them lit."""
    columns = math.ceil(math.sqrt(count))
    cell_of_pixel = np.arange(PICTURE_SIDE) * columns // PICTURE_SIDE
    picture = np.full((PICTURE_SIDE, PICTURE_SIDE, 3), 255, dtype=np.uint8)
    picture[cell_of_pixel[:, None] * columns + cell_of_pixel < count] = 220, 225, 230
    top, left = (place * PICTURE_SIDE // columns for place in divmod(position, columns))
    side = math.ceil(PICTURE_SIDE / columns)
    picture[top : top + side, left : left + side] = 31, 119, 180
    return picture


class ExposedModel:
    """The model as arrays, for the single and the vector environment."""

    mdp: MDP
    render_mode: str | None

    def _expose(self, mdp: MDP, render_mode: str | None, draw: Draw | None) -> None:
        if not isinstance(mdp, MDP):
            raise ModelError(f"{type(self).__name__} takes an MDP, not {type(mdp).__name__}. Build one with MDP(P, r).")
        mdp.require_steps(type(self).__name__, "evaluate(mdp, policy) gives a fleet's exact response over time.")
        self.mdp, self.render_mode, self._draw = mdp, checked_render_mode(render_mode), draw
        self._pairs = effective_pairs(mdp).ravel()
        self._masks = mdp.mask.view(np.int8)

    @cached_property
    def P(self) -> Floats:
        """(S, A, S), dense and read-only. An unavailable action has the row of the action that stands in for it."""
        shape = (self.mdp.n_states, self.mdp.n_actions, self.mdp.n_states)
        entries = math.prod(shape)
        if entries > MOST_DENSE_ENTRIES:
            raise ModelError(
                f"A dense P of shape {shape} would take {entries * 8 / 2**30:,.1f} GiB. Use the sparse env.mdp.P."
            )
        return read_only(self.mdp.P[self._pairs].toarray().reshape(shape))

    @cached_property
    def r(self) -> Floats:
        """(S, A), read-only: what `step` pays."""
        return read_only(self.mdp.r.take(self._pairs).reshape(self.mdp.r.shape))

    def _position(self, state: object) -> int:
        """An integer is an observation, and anything else a state's label."""
        if not isinstance(state, int | np.integer):
            return self.mdp.state_index(state)
        if not 0 <= state < self.mdp.n_states:
            raise ModelError(f"Cannot start in state {state}: observations run from 0 to {self.mdp.n_states - 1}.")
        return int(state)

    def _picture(self, state: int) -> str | NDArray[np.uint8]:
        if self.render_mode == "rgb_array":
            return lit_cell(state, self.mdp.n_states)
        label = self.mdp.states[state]
        if self._draw is not None:
            return self._draw(label)
        available = ", ".join(repr(self.mdp.actions[a]) for a in np.flatnonzero(self.mdp.mask[state]).tolist())
        return f"state {label!r} (observation {state}); actions: {available}\n"


class TabularEnv(ExposedModel, gym.Env[int, int]):
    """A continuing task that samples exactly `mdp`. It never terminates; truncation is `TimeLimit`'s job.

    Observations and actions are positions in `mdp.states` and `mdp.actions`, and the reward is `r[s, a]`. An
    unavailable action acts as the state's first available one.

    Args:
        mdp: The model.
        render_mode: None, "ansi" or "rgb_array".
        draw: Turns a state's label into the text render.

    Raises:
        ModelError: If `mdp` is no `MDP`, or there is no such render mode.

    Examples:
        >>> env = TabularEnv(MDP([[0, 1], [1, 0]], [3, 5]))
        >>> env.reset(options={"state": 1})[0], env.step(0)[:2]
        (1, (0, 5.0))
    """

    metadata = {"render_modes": list(RENDER_MODES), "render_fps": 4}  # noqa: RUF012

    def __init__(self, mdp: MDP, render_mode: str | None = None, draw: Draw | None = None) -> None:
        self._expose(mdp, render_mode, draw)
        self.observation_space = gym.spaces.Discrete(mdp.n_states)  # type: ignore[assignment]
        self.action_space = gym.spaces.Discrete(mdp.n_actions)  # type: ignore[assignment]
        self.state: int | None = None
        self._n_actions = mdp.n_actions
        self._transitions = CachedRows(mdp.P)
        self._initial = CachedRows(sp.csr_array(mdp.initial[None]))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        """Start from `mdp.initial`, or in `options["state"]`: an observation, or a label that is no integer."""
        super().reset(seed=seed)
        if options and options.get("state") is not None:
            self.state = self._position(options["state"])
        else:
            edges, states = self._initial[0]
            self.state = states[bisect(edges, self.np_random.random())]
        return self.state, {"action_mask": self._masks[self.state].copy()}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        state, action = self.state, index(action)
        if state is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        if not 0 <= action < self._n_actions:
            raise ValueError(f"The action is {action}, but actions run from 0 to {self._n_actions - 1}.")
        pair = self._pairs.item(state * self._n_actions + action)
        edges, states = self._transitions[pair]
        self.state = state = states[bisect(edges, self.np_random.random())]
        return state, self.mdp.r.item(pair), False, False, {"action_mask": self._masks[state].copy()}

    def action_masks(self) -> Bools:
        """Which actions are available now."""
        return self.mdp.mask[self._current()].copy()

    def render(self) -> Any:
        return self._picture(self._current()) if self.render_mode else None

    def _current(self) -> int:
        if self.state is None:
            raise gym.error.ResetNeeded("Call reset() first.")
        return self.state


class TabularVectorEnv(ExposedModel, VectorEnv):
    """`num_envs` independent copies of `TabularEnv(mdp)`.

    Args:
        mdp: The model.
        num_envs: How many copies.
        max_episode_steps: After this many, all are truncated, and the next step resets them, as is Gymnasium's
            default. None or -1 means never.
        render_mode: As for `TabularEnv`.
        draw: As for `TabularEnv`.

    Raises:
        ModelError: If `mdp` is no `MDP`, or a count is not a positive whole number.
    """

    metadata = TabularEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        mdp: MDP,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        draw: Draw | None = None,
    ) -> None:
        self._expose(mdp, render_mode, draw)
        self.num_envs = whole("num_envs", num_envs, 1)
        unlimited = max_episode_steps in (None, -1)
        self.max_episode_steps = None if unlimited else whole("max_episode_steps", max_episode_steps, 1)
        self.single_observation_space = gym.spaces.Discrete(mdp.n_states)
        self.single_action_space = gym.spaces.Discrete(mdp.n_actions)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._states: Ints | None = None
        self._elapsed = 0

    @cached_property
    def _transitions(self) -> AliasSampler:
        return AliasSampler(self.mdp.P)

    @property
    def states(self) -> Ints:
        """The position of each copy's state."""
        if self._states is None:
            raise gym.error.ResetNeeded("Call reset() first.")
        return self._states

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Ints, dict[str, Any]]:
        """Start from `mdp.initial`, or in `options["state"]`: one state for all, or an array of observations."""
        super().reset(seed=seed)
        options = options or {}
        if not np.all(options.get("reset_mask", True)):
            raise ValueError('The copies reset together. For a reset_mask, use vectorization_mode="sync".')
        start = options.get("state")
        if start is None:
            self._states = self.np_random.choice(self.mdp.n_states, self.num_envs, p=self.mdp.initial)
        elif isinstance(start, np.ndarray | list):
            self._states = self._one_each(start, self.mdp.n_states, "start").copy()
        else:
            self._states = np.full(self.num_envs, self._position(start))
        self._elapsed = 0
        return self._observed()

    def step(self, actions: ArrayLike) -> tuple[Ints, Floats, Bools, Bools, dict[str, Any]]:
        if self._elapsed == self.max_episode_steps:
            rewards = np.zeros(self.num_envs)
            observations, info = self.reset()
        else:
            asked = self.states * self.mdp.n_actions + self._one_each(actions, self.mdp.n_actions, "action")
            pairs = self._pairs.take(asked)
            rewards = self.mdp.r.take(pairs)
            self._states = self._transitions.draw(pairs, self.np_random)
            self._elapsed += 1
            observations, info = self._observed()
        truncated = np.full(self.num_envs, self._elapsed == self.max_episode_steps)
        return observations, rewards, np.zeros(self.num_envs, dtype=bool), truncated, info

    def follow(self, policy: ArrayLike, steps: int) -> Iterator[Ints]:
        """Follow a policy table, and yield the observations after each step. These steps bypass the time limit.

        One draw from the policy's chain stands for the action and its outcome, so this is faster than `step`.

        Args:
            policy: An (S, A) table, or one action for each state.
            steps: How many to take.

        Yields:
            Each copy's observation.

        Raises:
            ModelError: If the policy does not fit the model.
        """
        moves = AliasSampler(self.mdp.chain(self.mdp.as_policy(policy)))
        for _ in range(steps):
            self._states = moves.draw(self.states, self.np_random)
            yield self._states.copy()

    def action_masks(self) -> Bools:
        """(num_envs, A): which actions are available now."""
        return self.mdp.mask.take(self.states, axis=0)

    def render(self) -> Any:
        return tuple(map(self._picture, self.states.tolist())) if self.render_mode else None

    def _observed(self) -> tuple[Ints, dict[str, Any]]:
        masks = self._masks.take(self.states, axis=0)
        return self.states.copy(), {"action_mask": masks, "_action_mask": np.ones(self.num_envs, dtype=bool)}

    def _one_each(self, given: ArrayLike, count: int, name: str) -> Ints:
        values = np.asarray(given)
        if values.shape != (self.num_envs,) or values.dtype.kind not in "iub":
            raise ModelError(
                f"Each of {self.num_envs} copies needs one integer {name}, not {values.dtype} of shape {values.shape}."
            )
        if values.min() < 0 or values.max() >= count:
            copy = int(((values < 0) | (values >= count)).argmax())
            raise ModelError(f"The {name} of copy {copy} is {values[copy]}, but {name}s run from 0 to {count - 1}.")
        return values.astype(np.int64, copy=False)
