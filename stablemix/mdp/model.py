"""The `MDP` class."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property, singledispatch
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import dijkstra

from stablemix.arrays import (
    Bools,
    Floats,
    Ints,
    Numbers,
    Sparse,
    aligned,
    as_floats,
    as_law,
    as_sparse,
    is_pandas,
    normalised_rows,
    read_only,
    refuse,
    refuse_transposed,
)
from stablemix.errors import ModelError
from stablemix.mdp import rates
from stablemix.mdp.clock import phases
from stablemix.mdp.frames import pair_table
from stablemix.mdp.labels import LabelIndex, Labels, name_pair
from stablemix.mdp.layouts import from_listed_pairs, pair_rewards, transitions
from stablemix.mdp.outcomes import Actions, Outcomes, explore, with_restarts
from stablemix.parameters import whole

SETTINGS = ("reachable_only", "caveat", "period", "unit", "rate")  # the arguments that are single values
_FIELDS = ("P", "r", "mask", "initial", "states", "actions", *SETTINGS)


class MDP:
    """A finite average-reward decision process: validated once, immutable, and sparse inside.

    Arrays may be dense, SciPy sparse or nested lists. A pandas Series or DataFrame is matched by its labels.

    Args:
        P: Transitions, (S, A, S) or (S*A, S). With `layout="ass"`: (A, S, S), or A matrices. As pandas: a square
            DataFrame, one for each action, or one whose rows are indexed by (state, action).
        r: Rewards, (S, A), (S,), or one per transition in P's shape. -inf marks an unavailable action. With
            `layout="ass"` it may also be a tuple of one vector for each action. 0 by default.
        mask: `mask[s, a]` is true where action a is available in state s.
        initial: The law of the first state: a state, {state: probability} or S probabilities. Uniform by default.
        states: Distinct labels. They default to those of a DataFrame `P`, or else to 0, 1, 2, ...
        actions: Likewise.
        layout: "sas" or "ass". It is needed where the shape is (A, S, S), and for a bare cube with S = A.
        reachable_only: Leave the states that cannot be reached from `initial` out of every analysis.
        caveat: A sentence that every plan repeats, for a model that only approximates the real system.
        period: The steps in a cycle, such as 24, if the state holds a clock that every step moves on by one. Mixing is
            then measured against the steady cycle at the same hour.
        unit: The unit of time of a model in continuous time, as `from_rates` sets it. `r` is then per unit of time.
        rate: With `unit`: the steps of P in a unit of time, which come at random. The generator is rate · (P − I).

    Attributes:
        P: CSR (S*A, S). Row s*A + a is the law of the next state, and is empty if the action is unavailable.
        r: (S, A), and 0 where the action is unavailable.

    Raises:
        ModelError: If the model is invalid, ambiguous or too large. The message names the state and the action.

    Examples:
        >>> P = [[[0.8, 0.2], [1.0, 0.0]], [[0.0, 1.0], [0.9, 0.1]]]
        >>> MDP(P, [[1, -0.5], [0.3, -0.5]], states=["good", "worn"], actions=["run", "repair"], layout="sas")
        MDP(2 states, 2 actions, 6 transitions)
    """

    P: Sparse
    r: Floats
    mask: Bools
    initial: Floats
    states: Labels
    actions: Labels
    reachable_only: bool
    caveat: str
    period: int | None
    unit: str | None
    rate: float | None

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
        period: int | None = None,
        unit: str | None = None,
        rate: float | None = None,
    ) -> None:
        unit, rate = rates.checked_time(unit, rate, period)
        described = any(given is not None for given in (mask, states, actions))
        rows, allowed, states, actions = transitions(P, "P", mask, states, actions, layout)
        period = None if period is None else whole("period", period, 1, len(states))
        vars(self).update(states=states, actions=actions, reachable_only=bool(reachable_only), caveat=str(caveat))
        reward = pair_rewards(r, rows, states, actions, layout, described)
        available = allowed & ~np.isneginf(reward)
        rows, reward = self._checked_transitions(rows, available), np.where(available, reward, 0.0)
        refuse(
            ~np.isfinite(reward),
            lambda pair: f"{self.name_pair(pair)}: the reward is {reward.flat[pair]}, but it must be finite.",
        )
        initial = np.full(len(states), 1 / len(states)) if initial is None else self.law(initial, "initial")
        vars(self).update(P=rows, r=reward, mask=available, initial=initial, period=period, unit=unit, rate=rate)
        self._freeze()
        if period is not None:
            _ = self.phase  # checks it against the graph
        if rate is not None:
            is_analysed = np.isin(np.arange(len(states)), self.analysed)
            rates.check_lazy(self.P, available & is_analysed[:, None], states, actions)

    def _freeze(self) -> None:
        for array in (self.P.data, self.P.indices, self.P.indptr, self.r, self.mask, self.initial):
            read_only(array)

    def _checked_transitions(self, P: Sparse, available: Bools) -> Sparse:
        refuse(available.sum(axis=1) == 0, lambda s: f"State {self.states[s]!r} has no available action.")
        used = available.ravel()
        if not used.all():
            P.data[np.repeat(~used, np.diff(P.indptr))] = 0
            P.eliminate_zeros()
        refuse_transposed(P, "P", "Swap its axes of states and next states.")
        way_on = "If the action is not available there, say so with mask= or with a reward of -inf."
        empty = used & (np.diff(P.indptr) == 0)
        refuse(empty, lambda pair: f"{self.name_pair(pair)}: the probabilities sum to 0. {way_on}")
        return normalised_rows(P, self.name_pair, lambda t: f"next {self.name_state(t)}", used)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"An MDP is immutable; use mdp.replace({name}=...) for a changed copy.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError("An MDP is immutable.")

    def __reduce__(self) -> tuple[object, ...]:
        provenance = self.provenance()
        if provenance is None:
            return object.__new__, (type(self),), self.__getstate__()
        return MDP.from_provenance, (MDP(**self.__getstate__()), provenance)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._freeze()  # copied and unpickled arrays are writable

    def __repr__(self) -> str:
        clock = f", period {self.period}" if self.period else ""
        clock += f", rates per {self.unit}" if self.unit else ""
        return f"MDP({self.n_states:,} states, {self.n_actions:,} actions, {self.P.nnz:,} transitions{clock})"

    @classmethod
    def from_env(cls, env: object, end_reward: float | None = None, *, period: int | None = None) -> MDP:
        """The model of a Gymnasium environment. An episodic task restarts in the step that ends it.

        Args:
            env: An environment that states its model, as Gymnasium's toy-text tasks and stablemix's own do.
            end_reward: Added to the reward of each step that ends an episode.
            period: As for `MDP`. By default that of the environment's own model.

        Returns:
            The model that `env.step` samples.

        Raises:
            ModelError: If it states no model, a wrapper's effect cannot be read, or `step` contradicts the model.
        """
        return as_mdp(env, end_reward=end_reward).with_period(period)

    @classmethod
    def from_function(
        cls,
        outcomes: Outcomes,
        start: Hashable,
        actions: Actions,
        max_states: int = 1_000_000,
        *,
        period: int | None = None,
    ) -> MDP:
        """The labelled model of every state that can be reached from `start`.

        Args:
            outcomes: `outcomes(state, action)` gives (probability, next state, reward) triples, or none if the
                action is not available.
            start: The first state. States are any hashable values, and become the labels.
            actions: The actions, or a function from a state to those available in it.
            max_states: The most states to visit.
            period: As for `MDP`.

        Returns:
            The model, with its states in the order in which they were found.

        Raises:
            ModelError: If an outcome is malformed, a state has no action, or there are more than `max_states`.

        Examples:
            >>> MDP.from_function(lambda n, step: [(1.0, (n + step) % 5, n)], start=0, actions=[1, 2])
            MDP(5 states, 2 actions, 10 transitions)
        """
        P, r, mask, states, names = explore(outcomes, start, actions, max_states)
        return cls(P, r, mask=mask, initial=np.eye(1, len(states))[0], states=states, actions=names, period=period)

    @classmethod
    def from_pairs(
        cls,
        state_indices: ArrayLike,
        action_indices: ArrayLike | None,
        P: Numbers,
        r: Numbers | None = None,
        *,
        initial: object = None,
        states: Iterable[object] | None = None,
        actions: Iterable[object] | None = None,
        reachable_only: bool = False,
        period: int | None = None,
    ) -> MDP:
        """The model with one row for each of L available state-action pairs, as QuantEcon and Storm hold it.

        Args:
            state_indices: Each row's state, as a position from 0. The rows may come in any order.
            action_indices: Each row's action, as a position from 0 or as a name. None numbers each state's rows.
            P: (L, S), dense or sparse: each row's law of the next state.
            r: L rewards, or (L, S) for one per transition. 0 by default.
            initial: As for `MDP`.
            states: Labels for the positions.
            actions: Labels for the positions, or the order of the names.
            reachable_only: As for `MDP`.
            period: As for `MDP`.

        Returns:
            The model in which the pairs that are not listed are unavailable.

        Raises:
            ModelError: If the lengths differ, an index is out of range, a pair stands twice or a state has none.

        Examples:
            >>> MDP.from_pairs([0, 0, 1], [0, 1, 0], [[0.5, 0.5], [0, 1], [0, 1]], [5, 10, -1]).mask.tolist()
            [[True, True], [True, False]]
        """
        P, r, mask, actions = from_listed_pairs(state_indices, action_indices, P, r, actions)
        return MDP(
            P,
            r,
            mask=mask,
            initial=initial,
            states=states,
            actions=actions,
            reachable_only=reachable_only,
            period=period,
        )

    @classmethod
    def from_rates(
        cls,
        Q: Numbers | rates.Events,
        r: Numbers | None = None,
        *,
        unit: str,
        start: Hashable = None,
        actions: Actions | None = None,
        mask: Numbers | None = None,
        initial: object = None,
        states: Iterable[object] | None = None,
        layout: str | None = None,
        max_states: int = 1_000_000,
    ) -> MDP:
        """A model in continuous time. Its gains are per `unit`, and every time in a result or an option is in it.

        A policy that randomises mixes the actions' rates. A unit follows it by drawing its action afresh after each
        move, and also at random times in between, so that it draws `mdp.rate` times in a unit of time on average.

        Args:
            Q: The rates of moving, in any form that `MDP` takes for P. The diagonal is ignored. Or a function
                `Q(state, action)` that returns ([(rate, next state), ...], reward per unit of time), or None if the
                action is not available.
            r: With arrays: the reward per unit of time, (S, A) or (S,). A sum paid at a move counts times its rate.
            unit: The unit of time, such as "minute".
            start: With a function: the first state, from which all others are found.
            actions: The labels. With a function: as for `from_function`.
            mask: With arrays: as for `MDP`.
            initial: As for `MDP`. With a function it is `start` by default.
            states: With arrays: as for `MDP`.
            layout: With arrays: as for `MDP`.
            max_states: With a function: the most states to visit.

        Returns:
            The model, which holds the rates as P = I + Q / `rate`.

        Raises:
            ModelError: If a rate is negative or not finite, or the arguments of the two forms are mixed.

        Examples:
            >>> MDP.from_rates([[0, 0.1], [2, 0]], [5, -20], unit="day", states=["up", "down"])
            MDP(2 states, 1 actions, 4 transitions, rates per day)
        """
        if callable(Q):
            if actions is None or any(given is not None for given in (r, mask, states, layout)):
                raise ModelError("A function of rates takes start= and actions=, and no r, mask, states or layout.")
            Q, r, mask, states, actions = explore(rates.as_outcomes(Q), start, actions, max_states)
            initial = {start: 1.0} if initial is None else initial
        elif start is not None or not (actions is None or isinstance(actions, Iterable)):
            raise ModelError("start, and a function for actions, go with a function of rates. With arrays use initial.")
        moves, allowed, states, actions = transitions(Q, "Q", mask, states, actions, layout)
        P, r, rate = rates.uniformised(moves, r, allowed, states, actions, layout)
        return MDP(P, r, initial=initial, states=states, actions=actions, unit=unit, rate=rate)

    def provenance(self) -> dict[str, Any] | None:
        """What the model was derived from, such as counts or a grid, fit for JSON. None if it was given as it is."""
        return None

    @classmethod
    def from_provenance(cls, mdp: MDP, provenance: Mapping[str, Any]) -> MDP:
        """The derived model again, from its plain arrays and its `provenance()`."""
        return cls.ORIGINS[provenance["origin"]].from_provenance(mdp, provenance)

    @property
    def n_states(self) -> int:
        """S, the number of states."""
        return len(self.states)

    @property
    def n_actions(self) -> int:
        """A, the number of actions, available or not."""
        return len(self.actions)

    @property
    def step_time(self) -> float:
        """How long a step of P takes: 1, or in continuous time 1 / `rate` on average."""
        return 1.0 if self.rate is None else 1 / self.rate

    def require_steps(self, what: str, way_on: str) -> None:
        """Refuse a model in continuous time, for something that would take its steps for units of time."""
        if self.unit is not None:
            raise ModelError(f"{what} works in steps, but this model is in continuous time (per {self.unit}). {way_on}")

    def name_state(self, s: int | np.integer) -> str:
        """The state in position s, for a message."""
        return f"state {self.states[int(s)]!r}"

    def name_pair(self, pair: int | np.integer) -> str:
        """The pair s*A + a, for the start of a message."""
        return name_pair(self.states, self.actions, pair)

    @cached_property
    def _state_lookup(self) -> LabelIndex:
        return LabelIndex(self.states, "state")

    @cached_property
    def _action_lookup(self) -> LabelIndex:
        return LabelIndex(self.actions, "action")

    def state_index(self, state: object) -> int:
        """The position of a state.

        Args:
            state: Its label. If no label is a number, a position is accepted too.

        Returns:
            Its row in a policy.

        Raises:
            ModelError: If there is no such state.
        """
        return self._state_lookup.position(state)

    def action_index(self, action: object) -> int:
        """The position of an action.

        Args:
            action: Its label. If no label is a number, a position is accepted too.

        Returns:
            Its column in a policy.

        Raises:
            ModelError: If there is no such action.
        """
        return self._action_lookup.position(action)

    def aligned(self, values: Numbers | None, name: str, partial: bool = False) -> Numbers | None:
        """A pandas object as an array in this model's order, matched by its labels. Anything else stays as it is.

        Args:
            values: A Series by state or by (state, action), or a DataFrame of states by actions.
            name: What to call it in a message.
            partial: Put 0 for the states and actions that it lacks, in place of refusing it.

        Returns:
            An array of shape (S,) or (S, A).

        Raises:
            ModelError: If its labels are not the model's.
        """
        return pair_table(values, name, self.states, self.actions, partial)

    def law(self, given: object, name: str = "start") -> Floats:
        """A checked distribution over the states.

        Args:
            given: One state's label, S probabilities, or {label: probability} as a mapping or a Series.
            name: What to call it in a message.

        Returns:
            S probabilities.

        Raises:
            ModelError: If it names an unknown state, or is no distribution.
        """
        if is_pandas(given):
            given = aligned(given, name, ("state", self.states), partial=True)
        if isinstance(given, Hashable) and (not isinstance(given, tuple) or self._state_lookup.find(given) is not None):
            given = {given: 1.0}
        if isinstance(given, Mapping):
            places = np.array([self.state_index(state) for state in given], dtype=int)
            given = np.bincount(places, as_floats(list(given.values()), name), self.n_states)
        return as_law(given, self.n_states, name, self.name_state)

    def as_policy(self, policy: Numbers) -> Floats:
        """A checked table of action probabilities.

        Args:
            policy: An (S, A) table, S action positions, a DataFrame of states by actions, or a Series with the
                label of each state's action.

        Returns:
            A new (S, A) array whose rows sum to 1.

        Raises:
            ModelError: If a row is no distribution, or uses an action that is not available.
        """
        table = self.policy_array(policy)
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

    def policy_array(self, policy: Numbers) -> Floats:
        """A policy's numbers in this model's order, not yet checked: a table, or each state's action position."""
        if is_pandas(policy) and policy.ndim == 1 and (policy.index.nlevels == 1 or policy.index[0] in self.states):
            positions = policy.astype(object).map(self.action_index)
            return aligned(positions, "The policy", ("state", self.states))
        return as_floats(self.aligned(policy, "The policy", partial=True), "The policy")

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
        """A copy with some of the constructor's arguments changed.

        Args:
            **changes: Any arguments of `MDP`.

        Returns:
            A plain `MDP`. It keeps the `caveat` of an estimate or a grid, but not their counts or cells.

        Raises:
            ModelError: If the changed model is not valid.
        """
        if changes.get("layout") == "ass" and "P" not in changes:  # the layout is then that of the new rewards alone
            r, layout = changes.get("r", self.r), changes.pop("layout")
            changes["r"] = pair_rewards(r, self.P, self.states, self.actions, layout, described=True)
        return MDP(**self.__getstate__() | changes)

    def with_period(self, period: int | None) -> MDP:
        """The model with this period, and with the same provenance. With None it is this very model."""
        if period is None:
            return self
        clocked, provenance = MDP.replace(self, period=period), self.provenance()
        return clocked if provenance is None else MDP.from_provenance(clocked, provenance)

    def continuing(self, end_states: Iterable[object], initial: object = None) -> MDP:
        """The task that restarts from `initial` in the very step that would enter one of `end_states`.

        Args:
            end_states: The labels of the states that end an episode. The step into one keeps its reward.
            initial: A state or a law to restart from. By default the model's own, less the end states.

        Returns:
            A model in which the states that can no longer occur are left out of analyses.

        Raises:
            ModelError: If a state is unknown, or if the task would restart in an end state.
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
    def phase(self) -> Ints:
        """Each analysed state's hour, from 0 to `period` − 1, counted from the first state's. All 0 with no period."""
        kept = self.analysed
        if self.period is None:
            return read_only(np.zeros(len(kept), dtype=int))
        return read_only(phases(self.graph[kept][:, kept], self.period, lambda s: self.name_state(kept[s])))

    @cached_property
    def core(self) -> MDP:
        """The model on the `analysed` states alone. It is this very model if none is left out."""
        kept = self.analysed
        if len(kept) == self.n_states:
            return self
        pairs = (kept[:, None] * self.n_actions + np.arange(self.n_actions)).ravel()
        return MDP.replace(
            self,
            P=self.P[pairs][:, kept],
            r=self.r[kept],
            mask=self.mask[kept],
            initial=self.initial[kept],
            states=[self.states[s] for s in kept],
            reachable_only=False,
        )


@singledispatch
def as_mdp(model: object, end_reward: float | None = None) -> MDP:
    """The `MDP` of a model. `envs.reading` registers the reader of environments, so this layer needs no Gymnasium.

    Args:
        model: An `MDP`, or an environment that states its model.
        end_reward: For an environment: added to the reward of each step that ends an episode.

    Returns:
        The very `MDP`, or the environment's.

    Raises:
        ModelError: If it is neither.
    """
    raise ModelError(f"A model is an MDP or a Gymnasium environment, not a {type(model).__name__}.")


@as_mdp.register
def _itself(model: MDP, end_reward: float | None = None) -> MDP:
    if end_reward is not None:
        raise ModelError("end_reward is for an environment, but this is an MDP already. Pass it to the agent.")
    return model
