"""Draw the actions of units that each count their own steps since the shock."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stablemix.arrays import Floats, Ints, as_floats
from stablemix.errors import ModelError
from stablemix.mdp import MDP
from stablemix.parameters import checked_seed


class Actor:
    """`tables` is (T + 1, S, A): the policy of each step, and lastly the one for all later steps."""

    def __init__(self, mdp: MDP, tables: Floats) -> None:
        self._tables, self._warned = tables, False
        self._spaces: Any = getattr(mdp, "spaces", _Positions(mdp.n_states))  # an environment's model has its own
        self.seed(None)

    def seed(self, seed: int | None) -> None:
        # Spawned, so that an environment with the same seed draws other numbers.
        self._rng = np.random.default_rng(checked_seed(seed)).spawn(1)[0]

    def act(
        self, observation: object, state: ArrayLike | None, episode_start: ArrayLike | None, deterministic: bool
    ) -> tuple[Any, Ints]:
        rows = self._spaces.rows_of(observation)
        steps = _steps(state, episode_start, rows.shape)
        chances = self._tables[np.minimum(steps, len(self._tables) - 1), rows]
        if deterministic:
            self._warn_once()
            return self._spaces.actions_of(chances.argmax(axis=-1)), steps + 1
        cumulative = chances.cumsum(axis=-1)
        draws = self._rng.random((*rows.shape, 1)) * cumulative[..., -1:]
        return self._spaces.actions_of(np.count_nonzero(cumulative[..., :-1] <= draws, axis=-1)), steps + 1

    def _warn_once(self) -> None:
        if not self._warned and (self._tables.max(axis=-1) < 1).any():
            warnings.warn(
                "deterministic=True takes the likeliest action, so units in one state all act alike and the limits "
                "no longer hold. Pass deterministic=False to evaluate_policy or predict.",
                stacklevel=4,
            )
        self._warned = True


def _steps(state: ArrayLike | None, episode_start: ArrayLike | None, shape: tuple[int, ...]) -> Ints:
    steps = as_floats(0 if state is None else state, "state")
    if not (np.isfinite(steps) & (steps >= 0) & (steps == np.round(steps))).all():
        raise ModelError(f"state counts the steps since the shock, in whole numbers from 0, but it is {state!r}.")
    restarted = as_floats(False if episode_start is None else episode_start, "episode_start") != 0
    for name, values in (("state", steps), ("episode_start", restarted)):
        if values.size != 1 and values.shape != shape:
            raise ModelError(f"{name} has shape {values.shape}, but the observations are for {shape} units.")
    counts = np.where(restarted, 0, steps).astype(np.int64)
    return np.full(shape, counts.item()) if counts.size == 1 else counts


class _Positions:
    """For a model with no environment, whose observations and actions are the positions of its labels."""

    def __init__(self, n_states: int) -> None:
        self._positions = np.arange(n_states)

    def rows_of(self, observation: ArrayLike) -> Ints:
        given = np.asarray(observation)
        if given.dtype.kind not in "iuf" or not np.isin(given, self._positions).all():
            raise ModelError(
                f"An observation is a state's position, from 0 to {self._positions[-1]}, not {observation!r}. "
                "For a label, pass mdp.state_index(label)."
            )
        return given.astype(np.intp)

    def actions_of(self, columns: Ints) -> Ints:
        return columns
