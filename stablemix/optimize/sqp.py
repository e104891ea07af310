"""Sequential quadratic programming with a limited-memory BFGS model: minimise f(θ) subject to c(θ) ≤ 0.

Each step solves the model with the constraints linearised, so multipliers are fresh at every step. That needs
several times fewer evaluations than a penalty around an unconstrained method.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import numpy as np

from stablemix.arrays import Floats

LONGEST_STEP = 0.15  # in any one coordinate: a probability moves by less than half
LARGEST_MULTIPLIER = 1e4  # where the constraints cannot be met, the step just lessens their excess
LEAST_MEMORY, MOST_MEMORY = 20, 300  # steps that the curvature remembers
CACHED = 1.2e6  # stored numbers. Where they limit the memory, reading them is the cost, so they are single precision.
RIDGE = 1e-9  # keeps the multipliers of parallel constraints finite
WINDOW, STALL = 10, 1e-5  # a descent has stalled when so many steps have changed f by this little in all
TOLERANCE = 1e-8  # a fall in f that is not worth a step
MARGIN = 1e-7  # how far inside a constraint with no tolerance to aim, so that rounding cannot break it


class Trial(Protocol):
    """f and c at one θ. Each part is computed on first use."""

    theta: Floats

    @property
    def value(self) -> float: ...

    @property
    def gradient(self) -> Floats: ...

    @property
    def excess(self) -> Floats: ...

    @property
    def jacobian(self) -> Floats: ...


T = TypeVar("T", bound=Trial)


class Curvature:
    """The inverse Hessian H of the Lagrangian, from recent steps S and gradient changes Y."""

    def __init__(self, diagonal: Floats) -> None:
        size, self.diagonal = len(diagonal), diagonal
        memory = int(np.clip(CACHED // max(size, 1), LEAST_MEMORY, MOST_MEMORY))
        self.steps, self.changes = np.empty((2, memory, size), float if memory == MOST_MEMORY else np.float32)
        self.products, self.inverse = np.empty(memory), np.zeros((memory, memory))  # of S Yᵀ: its diagonal, and R⁻¹
        self.count, self.scale = 0, 0.0

    def times(self, vectors: Floats) -> Floats:
        """H applied to each row: the two-loop recursion, written with the inverse of S Yᵀ's upper triangle R."""
        k = self.count
        steps, changes, inverse = self.steps[:k], self.changes[:k], self.inverse[:k, :k]
        first = _product(vectors, steps.T) @ inverse.T
        middle = self.scale * self.diagonal * (vectors - _product(first, changes))
        return middle + _product((self.products[:k] * first - _product(middle, changes.T)) @ inverse, steps)

    def learn(self, step: Floats, change: Floats) -> None:
        """Powell's damping keeps H positive definite where the function bends the wrong way."""
        expected = self.times(change[None])[0]
        found, modelled = step @ change, expected @ change
        if not modelled > 1e-300:
            return
        if found < 0.2 * modelled:
            step = expected + 0.8 * modelled / (modelled - found) * (step - expected)
        if self.count == len(self.steps):
            self._forget(max(1, self.count // 4))
        k = self.count
        self.steps[k], self.changes[k] = step, change
        self.products[k] = product = step @ change
        self.inverse[:k, k] = self.inverse[:k, :k] @ _product(change, self.steps[:k].T) / -product
        self.inverse[k, k] = 1 / product
        if k == 0:  # set once: near a kink the latest curvature is huge, and would stall every other direction
            self.scale = float(4 * product / (change @ (self.diagonal * change)))
        self.count += 1

    def _forget(self, oldest: int) -> None:
        self.count -= oldest
        for rows in (self.steps, self.changes, self.products):
            rows[: self.count] = rows[oldest:]
        self.inverse[: self.count, : self.count] = self.inverse[oldest:, oldest:]


def _product(rows: Floats, stored: Floats) -> Floats:
    """In the precision of the stored matrix, which is then read as it is."""
    return rows.astype(stored.dtype, copy=False) @ stored


class SQP:
    """The curvature and the multipliers, which carry over when f is swapped for a sharper one.

    `diagonal` is the shape of the inverse Hessian to begin with.
    """

    def __init__(self, diagonal: Floats) -> None:
        self.curvature, self.multipliers = Curvature(diagonal / diagonal.min(initial=np.inf)), np.zeros(0)

    def forget(self) -> None:
        self.curvature = Curvature(self.curvature.diagonal)

    def steps(self, at: Callable[[Floats], T], here: T, evaluations: int) -> Iterator[T]:
        """Each new trial, until the evaluations are spent or steps promise or bring next to nothing."""
        idle, falls = 0, deque([math.inf], WINDOW)
        while evaluations > 0 and idle < 4 and sum(falls) > STALL and np.isfinite(here.value):
            there, promise, used = self._line_search(at, here, self._direction(here))
            evaluations -= used
            idle = idle + 1 if promise < TOLERANCE else 0
            if there is not None:
                change = there.gradient - here.gradient + self.multipliers @ (there.jacobian - here.jacobian)
                self.curvature.learn(there.theta - here.theta, change)
                falls.append(abs(there.value - here.value) + np.abs(self.multipliers * there.excess).sum())
                here = there
                yield here
            elif self.curvature.count and promise >= TOLERANCE:
                self.forget()
            else:
                return

    def _set_scale(self, gradients: Floats) -> None:
        """With no curvature to go by, the first step has a length of about 0.1."""
        if not self.curvature.scale:
            self.curvature.scale = 0.1 / max(float(np.linalg.norm(gradients, axis=1).max()), 1e-9)

    def _direction(self, here: Trial) -> Floats:
        gradients = np.concatenate([here.gradient[None], here.jacobian])
        self._set_scale(gradients)
        uphill = self.curvature.times(gradients)
        slopes = here.jacobian @ uphill.T
        self.multipliers = _multipliers(slopes[:, 1:], here.excess - slopes[:, 0])
        return -uphill[0] - self.multipliers @ uphill[1:]

    def _line_search(self, at: Callable[[Floats], T], here: T, direction: Floats) -> tuple[T | None, float, int]:
        """Backtrack on the augmented Lagrangian. Returns (the new trial, the fall first promised, evaluations)."""
        stiffness = 2 * np.maximum(self.multipliers, 0.03)

        def pull(trial: Trial) -> Floats:
            return np.maximum(self.multipliers + stiffness * trial.excess, 0)

        def merit(trial: Trial) -> float:
            return trial.value + float((pull(trial) ** 2 / stiffness).sum()) / 2

        start, promise = merit(here), -float((here.gradient + pull(here) @ here.jacobian) @ direction)
        if not promise > 1e-14:
            return None, 0.0, 1
        length = min(1, LONGEST_STEP / np.abs(direction).max())
        for used in range(1, 13):
            there = at(here.theta + length * direction)
            fall = start - merit(there)
            if fall >= 1e-4 * length * promise and np.isfinite(there.gradient).all():
                return there, promise, used
            parabola = length * promise / (2 * (length * promise - fall)) if np.isfinite(fall) else 0
            length *= min(max(parabola, 0.1), 0.5)
        return None, promise, used

    def restored(self, at: Callable[[Floats], T], here: T, tolerances: Floats) -> T:
        """Newton steps onto the constraints, along the directions in which f suffers least."""
        for _ in range(25):
            if not (here.excess > tolerances / 2).any() or not len(here.theta):
                break
            self._set_scale(here.jacobian)
            normals = self.curvature.times(here.jacobian)
            aim = np.where(tolerances == 0, here.excess + MARGIN, here.excess)
            step = -_multipliers(here.jacobian @ normals.T, aim, np.inf) @ normals
            there = at(here.theta + step / max(1, np.abs(step).max() / LONGEST_STEP))
            if not there.excess.max() < 2 * here.excess.max():
                break
            here = there
        return here


def _multipliers(gram: Floats, excess: Floats, most: float = LARGEST_MULTIPLIER) -> Floats:
    """The λ ≥ 0 that minimises ½ λᵀ gram λ − excessᵀλ, by Lawson and Hanson's active sets, cut off at `most`."""
    squares, found = np.maximum(gram.diagonal(), 1e-30), np.zeros(len(excess))
    if not len(excess):
        return found
    alone = np.maximum(excess, 0) / squares
    first = (alone * excess).argmax()
    found[first] = alone[first]
    unmet = excess - gram[first] * found[first]
    unmet[first] = 0
    if not unmet.max() > 0 or not np.isfinite(gram).all():  # most often one constraint binds, or none
        return np.minimum(found, most)
    sizes = np.sqrt(squares)
    found *= sizes
    gram, excess = gram / np.outer(sizes, sizes) + RIDGE * np.eye(len(sizes)), excess / sizes
    for _ in range(3 * len(excess)):
        active = found > 0
        unmet = np.where(active, 0, excess - gram @ found)
        if not unmet.max() > 0:
            break
        active[unmet.argmax()] = True
        while active.any():
            aim = np.zeros(len(excess))
            aim[active] = np.linalg.solve(gram[active][:, active], excess[active])
            blocking = np.flatnonzero(aim < 0)
            if not len(blocking):
                found = aim
                break
            shares = found[blocking] / (found[blocking] - aim[blocking])
            found += shares.min() * (aim - found)
            found[blocking[shares.argmin()]], active[blocking[shares.argmin()]] = 0, False
    return np.minimum(found / sizes, most)
