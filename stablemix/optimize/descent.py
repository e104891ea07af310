"""One policy's way downhill: SQP in a policy's coordinates."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.deadline import Deadline
from stablemix.optimize.constraints import Constraint, Linear
from stablemix.optimize.coordinates import Coordinates, PullBack
from stablemix.optimize.space import Point, Slope, Smooth, Space
from stablemix.optimize.sqp import SQP

LARGE_BLOCK = 2**25 - 2**16  # bytes: just under the most that glibc's malloc adapts to


class Inequality(NamedTuple):
    """It holds where `excess` is at most `tolerance`."""

    excess: Smooth
    tolerance: float = 0.0

    @classmethod
    def of(cls, constraint: Constraint) -> "Inequality":
        def excess(point: Point) -> tuple[float, Callable[[], Slope]]:
            def slope() -> Slope:
                if isinstance(constraint, Linear):  # unscaled, so that its bias can be shared
                    return Slope(point.mass * point.action_values(constraint.quantity) / constraint.scale)
                return Slope(0.0, constraint.slope(point.occupancy))

            return constraint.excess(point.occupancy), slope

        return cls(excess, constraint.tolerance)


class Descent:
    """Its functions may be swapped for sharper ones between runs; the curvature carries over."""

    def __init__(self, space: Space, coordinates: Coordinates, policy: Floats) -> None:
        # Once so large a block has been freed, glibc keeps the memory that each evaluation frees; see M_MMAP_THRESHOLD
        # in mallopt(3). Until then it is handed back and faulted in again, which can take a third of the time.
        np.empty(LARGE_BLOCK, np.uint8)
        theta = coordinates.of(policy)
        self.coordinates, self._place = coordinates, Place.at(space, coordinates, theta, None)
        mass = np.broadcast_to(self.point.mass, policy.shape).ravel()[coordinates.free]
        # A state's gradient grows with its mass, so light states get longer steps. Those that only a shock reaches
        # matter too, so each counts as having a small share of a typical mass.
        self.sqp = SQP(1 / np.sqrt(mass + 0.03 * (self.point.mass**2).sum()))

    @property
    def point(self) -> Point:
        return self._place.point

    def run(self, objective: Smooth, inequalities: Sequence[Inequality], evaluations: int, deadline: Deadline) -> None:
        """Move `point` downhill, and then onto the inequalities, even if the deadline cuts the descent short."""
        functions = [objective, *(inequality.excess for inequality in inequalities)]
        here = Trial(self._place, functions)

        def at(theta: Floats, exact: bool = True) -> Trial:
            return Trial(Place.at(here.point.space, self.coordinates, theta, here.point.law, exact), functions)

        def timed(theta: Floats) -> Trial:
            deadline.tick()
            return at(theta, exact=False)

        try:
            for reached in self.sqp.steps(timed, here, evaluations):
                here = reached
        finally:
            if here.point.matrix is not None and here.place is not self._place:  # its law is rough
                here = at(here.theta)
            self._place = self.sqp.restored(at, here, np.array([each.tolerance for each in inequalities])).place


class Place(NamedTuple):
    """Coordinates θ, their policy's point, and the map from ∂f/∂π to ∂f/∂θ."""

    theta: Floats
    point: Point
    pull_back: PullBack

    @classmethod
    def at(
        cls, space: Space, coordinates: Coordinates, theta: Floats, near: Floats | None, exact: bool = True
    ) -> "Place":
        policy, pull_back = coordinates.policy(theta)
        return cls(theta, Point(space, policy, near, exact), pull_back)


class Trial:
    """The objective, which is the first of `functions`, and the constraints at one place."""

    def __init__(self, place: Place, functions: Sequence[Smooth]) -> None:
        self.place, self._functions = place, functions
        self.theta, self.point, self._pull_back = place
        self.is_sound = self.point.is_sound

    @cached_property
    def _objective(self) -> tuple[float, Callable[[], Slope]]:
        return self._functions[0](self.point) if self.is_sound else (math.inf, Slope)

    @cached_property
    def _constraints(self) -> list[tuple[float, Callable[[], Slope]]]:
        return [excess(self.point) if self.is_sound else (math.inf, Slope) for excess in self._functions[1:]]

    @property
    def value(self) -> float:
        return self._objective[0]

    @cached_property
    def excess(self) -> Floats:
        return np.array([value for value, _ in self._constraints])

    @cached_property
    def gradient(self) -> Floats:
        return self._pull_back(self.point.gradient(self._objective[1]()))

    @cached_property
    def jacobian(self) -> Floats:
        rows = [self._pull_back(self.point.gradient(slope())) for _, slope in self._constraints]
        return np.reshape(rows, (len(rows), len(self.theta)))
