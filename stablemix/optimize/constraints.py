"""Constraints that are convex in the occupancy x. Each is met where its `excess` is at most 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stablemix.arrays import Floats, Ints


class Constraint(Protocol):
    @property
    def tolerance(self) -> float: ...

    def excess(self, occupancy: Floats) -> float: ...

    def slope(self, occupancy: Floats) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Linear:
    """xᵀquantity ≤ most, in units of `scale`."""

    quantity: Floats
    most: float
    scale: float
    tolerance: float = 0.0

    def excess(self, occupancy: Floats) -> float:
        return (float(np.vdot(occupancy, self.quantity)) - self.most) / self.scale

    def slope(self, occupancy: Floats) -> Floats:
        return self.quantity / self.scale


@dataclass(frozen=True, eq=False)
class Ball:
    """‖x − centre‖₂ ≤ radius. With `groups`, x is first summed within each group of entries."""

    centre: Floats
    radius: float
    groups: Ints | None = None
    tolerance: float = 0.0

    def excess(self, occupancy: Floats) -> float:
        return float(np.linalg.norm(self._offset(occupancy))) / self.radius - 1

    def slope(self, occupancy: Floats) -> Floats:
        offset = self._offset(occupancy)
        direction = offset / (max(float(np.linalg.norm(offset)), 1e-300) * self.radius)
        return (direction if self.groups is None else direction[self.groups]).reshape(occupancy.shape)

    def _offset(self, occupancy: Floats) -> Floats:
        flat = occupancy.ravel()
        return (flat if self.groups is None else np.bincount(self.groups, flat, self.centre.size)) - self.centre.ravel()


def holds(constraints: Sequence[Constraint], occupancy: Floats) -> bool:
    return all(constraint.excess(occupancy) <= constraint.tolerance for constraint in constraints)


def blended(constraints: Sequence[Constraint], anchor: Floats, occupancy: Floats) -> Floats:
    """A point on the way from a feasible anchor to x that is feasible too: by convexity, the chord shows where."""
    share = 1.0
    for constraint in constraints:
        near, far = min(constraint.excess(anchor), 0), constraint.excess(occupancy)
        if far > constraint.tolerance:
            share = min(share, (1 - 1e-9) * near / (near - far))
    return anchor + share * (occupancy - anchor)


def gain_floor(reward: Floats, least: float, optimal: float) -> Linear:
    """xᵀr ≥ least, in units of the budget.

    It aims a hair higher, so that rounding cannot undercut it. A budget that is itself rounding is met to rounding.
    """
    size = abs(optimal) + float(np.abs(reward).mean()) or 1.0
    if no_budget(reward, least, optimal):
        return Linear(-reward, -least, 1e-3 * size, tolerance=1e-9)
    return Linear(-reward, -least - 1e-13 * abs(least), optimal - least)


def no_budget(reward: Floats, least: float, optimal: float) -> bool:
    return optimal - least <= 1e-11 * (abs(optimal) + float(np.median(np.abs(reward))))
