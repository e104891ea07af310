"""The Gymnasium environment of an `MDP`."""

from bisect import bisect
from collections.abc import Callable, Hashable
from functools import cached_property
from operator import index
from typing import Any

import gymnasium as gym
import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Bools, Floats, read_only
from stablemix.envs.masks import effective_pairs
from stablemix.envs.sampling import CachedRows
from stablemix.errors import ModelError
from stablemix.mdp import MDP

MOST_DENSE_ENTRIES = 2**27  # one GiB
Draw = Callable[[Hashable], str]


class ExposedModel:
    """The model as arrays, for the single and the vector environment."""

    mdp: MDP
    render_mode: str | None

    def _expose(self, mdp: MDP, render_mode: str | None, draw: Draw | None) -> None:
        if not isinstance(mdp, MDP):
            raise ModelError(f"{type(self).__name__} takes an MDP, not {type(mdp).__name__}. Build one with MDP(P, r).")
        if render_mode not in (None, "ansi"):
            raise ValueError(f'render_mode must be None or "ansi", not {render_mode!r}.')
        self.mdp, self.render_mode, self._draw = mdp, render_mode, draw
        self._pairs = effective_pairs(mdp).ravel()
        self._masks = mdp.mask.view(np.int8)

    @cached_property
    def P(self) -> Floats:
        """(S, A, S), dense and read-only. An unavailable action has the row of the action that stands in for it."""
        shape = (self.mdp.n_states, self.mdp.n_actions, self.mdp.n_states)
        entries = shape[0] * shape[1] * shape[2]
        if entries > MOST_DENSE_ENTRIES:
            raise ModelError(
                f"A dense P of shape {shape} would take {entries * 8 / 2**30:,.1f} GiB. Use the sparse env.mdp.P."
            )
        return read_only(self.mdp.P[self._pairs].toarray().reshape(shape))

    @cached_property
    def r(self) -> Floats:
        """(S, A), read-only: what `step` pays."""
        return read_only(self.mdp.r.take(self._pairs).reshape(self.mdp.r.shape))

    def _position(self, state: Any) -> int:
        """An integer is an observation, and anything else a state's label."""
        if not isinstance(state, int | np.integer):
            return self.mdp.state_index(state)
        if not 0 <= state < self.mdp.n_states:
            raise ModelError(f"Cannot start in state {state}: observations run from 0 to {self.mdp.n_states - 1}.")
        return int(state)

    def _picture(self, state: int) -> str:
        label = self.mdp.states[state]
        if self._draw is not None:
            return self._draw(label)
        available = ", ".join(repr(self.mdp.actions[a]) for a in np.flatnonzero(self.mdp.mask[state]).tolist())
        return f"state {label!r} (observation {state}); actions: {available}\n"


class TabularEnv(ExposedModel, gym.Env[int, int]):
    """A continuing task that samples exactly `mdp`. It never terminates; truncation is `TimeLimit`'s job.

    Observations and actions are positions in `mdp.states` and `mdp.actions`, and the reward is `r[s, a]`. An
    unavailable action acts as the state's first available one. `draw` turns a state's label into the text render.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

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
