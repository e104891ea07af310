"""Things that users measure in a model, such as a queue's length or whether a machine is down."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from stablemix.arrays import Bools, Floats, as_floats, refuse
from stablemix.errors import ModelError
from stablemix.mdp import MDP

Quantity: TypeAlias = ArrayLike | Callable[..., float] | None
Listed: TypeAlias = Iterable[Hashable] | None


def as_quantity(mdp: MDP, quantity: object, name: str, states: Listed = None, actions: Listed = None) -> Floats:
    """An (S, A) table from such a table, S values, a function of (state, action) labels, or None for 1.

    It is 0 outside the listed `states` and `actions`.
    """
    if callable(quantity):
        values = [quantity(mdp.states[s], mdp.actions[a]) for s, a in np.argwhere(mdp.mask).tolist()]
        table = np.zeros(mdp.mask.shape)
        table[mdp.mask] = as_floats(values, name)
    else:
        table = np.ones(mdp.n_states) if quantity is None else as_floats(mdp.aligned(quantity, name), name)
    if table.shape not in (mdp.mask.shape, (mdp.n_states,)):
        raise ModelError(f"{name} must have shape {mdp.mask.shape} or ({mdp.n_states},), but has {table.shape}.")
    counted = mdp.mask & _listed(states, mdp.state_index, mdp.n_states, "states")[:, None]
    counted &= _listed(actions, mdp.action_index, mdp.n_actions, "actions")
    table = np.where(counted, table.reshape(mdp.n_states, -1), 0.0)
    refuse(~np.isfinite(table), lambda i: f"{mdp.name_pair(i)}: {name} is {table.flat[i]}, but it must be finite.")
    return table


def _listed(labels: Listed, position: Callable[[Hashable], int], count: int, name: str) -> Bools:
    if isinstance(labels, str) or not (labels is None or isinstance(labels, Iterable)):
        raise ModelError(f"{name}= takes a list of labels: write [{labels!r}].")
    return np.ones(count, dtype=bool) if labels is None else np.isin(np.arange(count), list(map(position, labels)))
