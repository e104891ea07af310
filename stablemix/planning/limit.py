"""A user's limit on a long-run average."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from stablemix.arrays import Floats, as_floats, read_only
from stablemix.errors import ModelError
from stablemix.mdp import MDP
from stablemix.quantities import Listed, as_quantity


@dataclass(frozen=True, eq=False)
class Limit:
    """A bound on the long-run average of a quantity, or in `recover` on its mean at every step.

    It is checked when a planner is given it, which raises `ModelError` if it has no bound or does not fit the model.

    Args:
        quantity: An (S, A) or (S,) array, or a function of (state, action) labels. By default 1, so that the limit is
            on a share of time.
        at_most: The upper bound.
        at_least: The lower bound.
        states: The labels of the states in which the quantity counts. By default all.
        actions: The same for actions.
        name: What printouts and errors call it.

    Examples:
        At most 1% of the time is spent in the state "full":

        >>> Limit(states=["full"], at_most=0.01).bounds
        'at most 0.01'
    """

    quantity: Any = None
    _: KW_ONLY
    at_most: float = math.inf
    at_least: float = -math.inf
    states: Listed = None
    actions: Listed = None
    name: str = ""

    def on(self, mdp: MDP, default_name: str) -> "Limit":
        """The same limit, checked, with its quantity as an (S, A) table."""
        name = self.name or default_name
        least, most = as_floats([self.at_least, self.at_most], f"The bounds of {name}")
        if not least <= most or not np.isfinite([least, most]).any():
            raise ModelError(f"{name} needs at_most or at_least, in order, but allows {least:g} to {most:g}.")
        table = read_only(as_quantity(mdp, self.quantity, name, self.states, self.actions))
        return replace(self, quantity=table, at_most=most, at_least=least, states=None, actions=None, name=name)

    @property
    def table(self) -> Floats:
        """The quantity of a limit that is `on` a model."""
        return np.asarray(self.quantity, dtype=float)

    @property
    def bounds(self) -> str:
        sides = (("at least", self.at_least), ("at most", self.at_most))
        return " and ".join(f"{words} {bound:.6g}" for words, bound in sides if math.isfinite(bound))


def checked_limits(mdp: MDP, limits: Limit | Iterable[Limit] | None) -> tuple[Limit, ...]:
    """Each limit with its name, and its quantity as an (S, A) table."""
    listed = list(limits) if isinstance(limits, Iterable) else [] if limits is None else [limits]
    for limit in listed:
        if not isinstance(limit, Limit):
            raise ModelError(f"limits takes Limit(quantity, at_most=...) objects, not a {type(limit).__name__}.")
    return tuple(limit.on(mdp, f"limit {place}") for place, limit in enumerate(listed, 1))
