"""One policy's way downhill: SQP in a policy's coordinates."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.deadline import Deadline
from stablemix.optimize.constraints import Constraint
from stablemix.optimize.coordinates import Coordinates
from stablemix.optimize.space import Point, Slope, Smooth, Space
from stablemix.optimize.sqp import SQP


class Inequality(NamedTuple):
    """It holds where `excess` is at most `tolerance`."""

    excess: Smooth
    tolerance: float = 0.0

    @classmethod
    def of(cls, constraint: Constraint) -> "Inequality":
        def excess(point: Point) -> tuple[float, Callable[[], Slope]]:
            return constraint.excess(point.occupancy), lambda: Slope(0.0, constraint.slope(point.occupancy))

        return cls(excess, constraint.tolerance)


class Descent:
    """Its functions may be swapped for sharper ones between runs; the curvature carries over."""

    def __init__(self, space: Space, coordinates: Coordinates, policy: Floats, precondition: float = 0.0) -> None:
        self.point = Point(space, coordinates.nearest(policy))
        mass = np.broadcast_to(self.point.mass, policy.shape).ravel()[coordinates.free]
        self.coordinates, self.sqp = (
            coordinates,
            SQP(coordinates.of(policy), (mass + 0.03 * (self.point.mass**2).sum()) ** -precondition),
        )

    def run(self, objective: Smooth, inequalities: Sequence[Inequality], evaluations: int, deadline: Deadline) -> None:
        """Move `point` downhill, and then onto the inequalities, even if the deadline cuts the descent short."""
        space, near = self.point.space, self.point.law
        functions = [objective, *(inequality.excess for inequality in inequalities)]

        def at(theta: Floats) -> Trial:
            nonlocal near
            trial = Trial(space, self.coordinates, functions, theta, near)
            if trial.is_sound:
                near = trial.point.law
            return trial

        def timed(theta: Floats) -> Trial:
            deadline.tick()
            return at(theta)

        try:
            self.sqp.run(timed, evaluations)
        finally:
            last = self.sqp.restored(at, np.array([inequality.tolerance for inequality in inequalities]))
            if last.is_sound:
                self.point = last.point


class Trial:
    """The objective, which is the first of `functions`, and the constraints at one θ."""

    def __init__(
        self, space: Space, coordinates: Coordinates, functions: Sequence[Smooth], theta: Floats, near: Floats | None
    ) -> None:
        policy, self._pull_back = coordinates.policy(theta)
        self.theta, self.point, self._functions = theta, Point(space, policy, near), functions
        self.is_sound = bool(np.isfinite(self.point.law).all())  # a target can defeat the tilt, and a solver can fail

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
