"""Draw the actions of units that each count their own steps since the shock."""

import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stablemix.arrays import Floats, Ints, as_floats
from stablemix.errors import ModelError
from stablemix.mdp import MDP, Labels
from stablemix.parameters import checked_seed


class Actor:
    """`tables` is (T + 1, S, A): the policy of each step, and lastly the one for all later steps."""

    def __init__(self, mdp: MDP, tables: Floats) -> None:
        self._mdp, self._tables, self._warned = mdp, tables, False
        self.seed(None)

    def seed(self, seed: int | None) -> None:
        # Spawned, so that an environment with the same seed draws other numbers.
        self._rng = np.random.default_rng(checked_seed(seed)).spawn(1)[0]

    def act(
        self, observation: ArrayLike, state: ArrayLike | None, episode_start: ArrayLike | None, deterministic: bool
    ) -> tuple[NDArray[np.generic], Ints]:
        rows = _rows(self._mdp, observation)
        steps = _steps(state, episode_start, rows.shape)
        chances = self._tables[np.minimum(steps, len(self._tables) - 1), rows]
        if deterministic:
            self._warn_once()
            return _actions(self._mdp, chances.argmax(axis=-1)), steps + 1
        cumulative = chances.cumsum(axis=-1)
        draws = self._rng.random((*rows.shape, 1)) * cumulative[..., -1:]
        return _actions(self._mdp, np.count_nonzero(cumulative[..., :-1] <= draws, axis=-1)), steps + 1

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


def _first(labels: Labels) -> int:
    """A model of an environment is labelled by its Discrete spaces, which may count from any number."""
    return labels.start if isinstance(labels, range) and labels.step == 1 else 0


def _rows(mdp: MDP, observation: ArrayLike) -> Ints:
    if hasattr(mdp, "grid"):
        return np.asarray(mdp.grid.cells(observation))
    first, given = _first(mdp.states), np.asarray(observation)
    if given.dtype.kind not in "iuf" or not np.isin(given, np.arange(first, first + mdp.n_states)).all():
        raise ModelError(
            f"An observation is a state's number, from {first} to {first + mdp.n_states - 1}, not {observation!r}. "
            "For a label, pass mdp.state_index(label)."
        )
    return given.astype(np.intp) - first


def _actions(mdp: MDP, columns: Ints) -> NDArray[np.generic]:
    return mdp.controls.take(columns, axis=0) if hasattr(mdp, "controls") else columns + _first(mdp.actions)
