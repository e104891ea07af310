"""The `MDP` class."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property, singledispatch
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from stablemix.arrays import (
    Bools,
    Floats,
    Ints,
    Numbers,
    Sparse,
    as_floats,
    as_law,
    as_sparse,
    normalised_rows,
    read_only,
)
from stablemix.errors import ModelError
from stablemix.mdp.labels import LabelIndex, Labels, as_labels, name_pair
from stablemix.mdp.layouts import pair_rewards, pair_rows
from stablemix.mdp.outcomes import Actions, Outcomes, explore, with_restarts

_FIELDS = ("P", "r", "mask", "initial", "states", "actions", "reachable_only", "caveat")


class MDP:
    """A finite average-reward decision process: validated once, immutable, and sparse inside.

    Args:
        P: Transitions, (S, A, S) or (S*A, S), dense or sparse. With `layout="ass"`: (A, S, S), or A matrices.
        r: Rewards, (S, A), (S,), or one per transition in P's shape. -inf marks an unavailable action.
        mask: `mask[s, a]` is true where action a is available in state s.
        initial: The law of the first state, as S probabilities or {state: probability}. Uniform by default.
        states, actions: Labels. They default to 0, 1, 2, ...
        reachable_only: Leave the states that cannot be reached from `initial` out of every analysis.
        caveat: A sentence that every plan repeats, for a model that only approximates the real system.

    Attributes:
        P: CSR (S*A, S). Row s*A + a is the law of the next state, and is empty if the action is unavailable.
        r: (S, A), and 0 where the action is unavailable.
    """

    P: Sparse
    r: Floats
    mask: Bools
    initial: Floats
    states: Labels
    actions: Labels
    reachable_only: bool
    caveat: str

    ORIGINS: ClassVar[dict[str, type[MDP]]] = {}  # the subclasses that keep their provenance, by their name in files

    def __init_subclass__(cls, origin: str | None = None) -> None:
        if origin is not None:
            MDP.ORIGINS[origin] = cls

    def __init__(
        self,
        P: Numbers,
        r: Numbers | None = None,
        *,
        mask: Numbers | None = None,
        initial: object = None,
        states: Iterable[object] | None = None,
        actions: Iterable[object] | None = None,
        layout: str | None = None,
        reachable_only: bool = False,
        caveat: str = "",
    ) -> None:
        rows = pair_rows(P, layout, "P")
        reward = pair_rewards(r, rows, layout)
        n_states, n_actions = reward.shape
        vars(self).update(
            states=as_labels(states, n_states, "states"),
            actions=as_labels(actions, n_actions, "actions"),
            reachable_only=bool(reachable_only),
            caveat=str(caveat),
        )
        available = _as_mask(mask, reward.shape) & ~np.isneginf(reward)
        vars(self).update(
            mask=available,
            P=self._checked_transitions(rows, available),
            r=self._checked_rewards(np.where(available, reward, 0.0)),
            initial=np.full(n_states, 1 / n_states) if initial is None else self.law(initial, "initial"),
        )
        self._freeze()

    def _freeze(self) -> None:
        for array in (self.P.data, self.P.indices, self.P.indptr, self.r, self.mask, self.initial):
            read_only(array)

    def _checked_transitions(self, P: Sparse, available: Bools) -> Sparse:
        if not available.any(axis=1).all():
            raise ModelError(f"State {self.states[int(available.any(axis=1).argmin())]!r} has no available action.")
        used = available.ravel()
        if not used.all():
            P.data[np.repeat(~used, np.diff(P.indptr))] = 0
            P.eliminate_zeros()
        empty = np.flatnonzero(used & (np.diff(P.indptr) == 0))
        if len(empty):
            raise ModelError(
                f"{self.name_pair(empty[0])}: the probabilities sum to 0. If the action is not available there, "
                "say so with mask= or with a reward of -inf."
            )
        return normalised_rows(P, self.name_pair, lambda t: f"next {self.name_state(t)}", used)

    def _checked_rewards(self, r: Floats) -> Floats:
        bad = np.flatnonzero(~np.isfinite(r))
        if len(bad):
            raise ModelError(f"{self.name_pair(bad[0])}: the reward is {r.flat[bad[0]]}, but it must be finite.")
        return r

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"An MDP is immutable; use mdp.replace({name}=...) for a changed copy.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("An MDP is immutable.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._freeze()  # copied and unpickled arrays are writable

    def __repr__(self) -> str:
        return f"MDP({self.n_states:,} states, {self.n_actions:,} actions, {self.P.nnz:,} transitions)"

    @classmethod
    def from_env(cls, env: object) -> MDP:
        """The model of a Gymnasium environment. An episodic task restarts in the step that ends it."""
        return as_mdp(env)

    @classmethod
    def from_function(cls, outcomes: Outcomes, start: Hashable, actions: Actions, max_states: int = 1_000_000) -> MDP:
        """The labelled model of every state that can be reached from `start`.

        `outcomes(state, action)` gives (probability, next state, reward) triples, or none if the action is not
        available. `actions` lists the actions, or is a function from a state to those available in it.
        """
        P, r, mask, states, names = explore(outcomes, start, actions, max_states)
        return cls(P, r, mask=mask, initial=np.eye(1, len(states))[0], states=states, actions=names)

    def provenance(self) -> dict[str, Any] | None:
        """What the model was derived from, such as counts or a grid, fit for JSON. None if it was given as it is."""
        return None

    @classmethod
    def from_provenance(cls, mdp: MDP, provenance: Mapping[str, Any]) -> MDP:
        """The derived model again, from its plain arrays and its `provenance()`."""
        return cls.ORIGINS[provenance["origin"]].from_provenance(mdp, provenance)

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    def name_state(self, s: int | np.integer) -> str:
        return f"state {self.states[int(s)]!r}"

    def name_pair(self, pair: int | np.integer) -> str:
        return name_pair(self.states, self.actions, pair)

    @cached_property
    def _state_lookup(self) -> LabelIndex:
        return LabelIndex(self.states, "state")

    @cached_property
    def _action_lookup(self) -> LabelIndex:
        return LabelIndex(self.actions, "action")

    def state_index(self, state: object) -> int:
        """The position of a state, given its label."""
        return self._state_lookup.position(state)

    def action_index(self, action: object) -> int:
        """The position of an action, given its label."""
        return self._action_lookup.position(action)

    def law(self, given: object, name: str = "start") -> Floats:
        """A distribution over the states, from one state's label, {label: probability}, or S probabilities."""
        if isinstance(given, Hashable) and (not isinstance(given, tuple) or self._state_lookup.find(given) is not None):
            given = {given: 1.0}
        if isinstance(given, Mapping):
            places = np.array([self.state_index(state) for state in given], dtype=int)
            given = np.bincount(places, as_floats(list(given.values()), name), self.n_states)
        return as_law(given, self.n_states, name, self.name_state)

    def as_policy(self, policy: Numbers) -> Floats:
        """A checked (S, A) table of action probabilities, from such a table or from S action positions."""
        table = as_floats(policy, "The policy")
        if table.shape == (self.n_states,) and np.isin(table, np.arange(self.n_actions)).all():
            table = (table[:, None] == np.arange(self.n_actions)).astype(float)
        if table.shape != self.mask.shape:
            raise ModelError(
                f"A policy must be a table of shape {self.mask.shape}, or one action from 0 to {self.n_actions - 1} "
                f"for each state, but this one has shape {table.shape}."
            )
        table = normalised_rows(
            as_sparse(table, "The policy"),
            lambda s: f"The policy in {self.name_state(s)}",
            lambda a: f"action {self.actions[a]!r}",
        ).toarray()
        barred = np.flatnonzero((table > 0) & ~self.mask)
        if len(barred):
            raise ModelError(
                f"{self.name_pair(barred[0])}: the action is not available, "
                f"but the policy gives it probability {table.flat[barred[0]]:g}."
            )
        return table

    def chain(self, policy: Floats) -> Sparse:
        """M[s, t] = Σₐ policy[s, a] P[s, a, t], for a table that is known to be valid."""
        pairs = np.flatnonzero(policy).astype(self.P.indices.dtype)
        starts = np.searchsorted(pairs, np.arange(self.n_states + 1) * self.n_actions).astype(pairs.dtype)
        chooser = sp.csr_array((policy.ravel()[pairs], pairs, starts), shape=(self.n_states, policy.size), dtype=float)
        return chooser @ self.P

    @cached_property
    def graph(self) -> Sparse:
        """Σₐ P[s, a, t]: it has an edge wherever some action can lead."""
        return self.chain(self.mask.astype(float))

    def replace(self, **changes: Any) -> MDP:
        """A copy with some of the constructor's arguments changed."""
        return MDP(**self.__getstate__() | changes)

    def continuing(self, end_states: Iterable[object], initial: object = None) -> MDP:
        """The task that restarts from `initial` in the very step that would enter one of `end_states`.

        The step keeps its reward. `initial` defaults to the model's own, less the end states.
        """
        if isinstance(end_states, str) or not isinstance(end_states, Iterable):
            raise ModelError(f"end_states must be a list of states, such as [{end_states!r}].")
        ends = np.zeros(self.n_states)
        ends[[self.state_index(state) for state in end_states]] = 1
        restart = (self.initial if initial is None else self.law(initial, "initial")) * (1 - ends)
        if not restart.any():
            raise ModelError("The task would restart in an end state. Pass initial= with a state to restart from.")
        restart /= restart.sum()
        P = with_restarts(self.P @ sp.diags_array(1 - ends), self.P @ ends, restart)
        return self.replace(P=P, initial=restart, reachable_only=True)

    @cached_property
    def analysed(self) -> Ints:
        """The positions of the states that analyses cover: all, or with `reachable_only` those that can occur."""
        if not self.reachable_only:
            return read_only(np.arange(self.n_states))
        steps = dijkstra(self.graph, indices=np.flatnonzero(self.initial), min_only=True)
        return read_only(np.flatnonzero(np.isfinite(steps)))

    @cached_property
    def core(self) -> MDP:
        """The model on the `analysed` states alone. It is this very model if none is left out."""
        kept = self.analysed
        if len(kept) == self.n_states:
            return self
        pairs = (kept[:, None] * self.n_actions + np.arange(self.n_actions)).ravel()
        P, states = self.P[pairs][:, kept], [self.states[s] for s in kept]
        return MDP(
            P, self.r[kept], mask=self.mask[kept], initial=self.initial[kept], states=states, actions=self.actions
        )


def _as_mask(mask: Numbers | None, shape: tuple[int, ...]) -> Bools:
    if mask is None:
        return np.ones(shape, dtype=bool)
    values = as_floats(mask, "mask")
    if values.shape != shape:
        raise ModelError(f"mask must have shape (S, A) = {shape}, but has {values.shape}.")
    odd = np.argwhere((values != 0) & (values != 1))
    if len(odd):
        raise ModelError(f"mask must be true or false, but mask{odd[0].tolist()} is {values[tuple(odd[0])]:g}.")
    return values == 1


@singledispatch
def as_mdp(model: object) -> MDP:
    """The `MDP` of a model. `envs.reading` registers the reader of environments, so this layer needs no Gymnasium."""
    raise ModelError(f"A model is an MDP or a Gymnasium environment, not a {type(model).__name__}.")


@as_mdp.register
def _itself(model: MDP) -> MDP:
    return model
