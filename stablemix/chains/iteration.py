"""Plain iteration with M. On a chain that mixes fast nothing is quicker; on others it gives up early."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats

Matrix: TypeAlias = Floats | sp.csr_array | sp.csc_array

ROUND = 4  # steps between checks
MOST_ROUNDS = 200  # a chain that needs more is quicker to solve by other means


def settled(advance: Callable[[Floats], tuple[Floats, float]], vector: Floats, tolerance: float) -> Floats | None:
    """Repeat `advance`, which gives the next vector and its error. None once the errors fall too slowly."""
    errors = []
    for done in range(MOST_ROUNDS):
        vector, error = advance(vector)
        if error <= tolerance:
            return vector
        errors.append(error)
        if done >= 7:
            shrinkage = min(error / errors[-5], 1)  # in four rounds
            final_error = error * shrinkage ** ((MOST_ROUNDS - done) / 4)
            if not final_error <= tolerance:
                break
    return None


def after(matrix: Matrix, vectors: Floats, steps: int) -> Floats:
    """matrix^steps · vectors."""
    for _ in range(steps):
        vectors = matrix @ vectors
    return vectors


def settled_law(forward: Matrix, start: Floats, tolerance: float) -> Floats | None:
    """η, by stepping a law with `forward` = Mᵀ until it moves by less than `tolerance` in all."""

    def advance(law: Floats) -> tuple[Floats, float]:
        before = after(forward, law, ROUND - 1)
        law = forward @ before
        return law / law.sum(), float(np.abs(law - before).sum())

    return settled(advance, start / start.sum(), tolerance)


def common_offset(values: Floats) -> float:
    """The number nearest to 0 within the range of the values. Taking it off makes none of them larger."""
    return float(min(max(0.0, values.min()), values.max()))


def reward_scale(reward: Floats, gain: float) -> float:
    """The size of the differences between rewards that matter, for tolerances.

    An offset does not change it. Nor do ruinous penalties, however many, or a few jackpots.
    """
    return max(min(float(np.median(np.abs(reward - gain))), float(reward.max()) - gain), 0.0)


def settled_average(matrix: Matrix, reward: Floats) -> float | None:
    """The long-run average of a reward, if it is the same from every start. It lies between the extremes of Mᵗ r."""
    offset = common_offset(reward)
    reward = reward - offset
    if not reward.any():
        return offset

    def advance(values: Floats) -> tuple[Floats, float]:
        values = after(matrix, values, ROUND)
        return values, float(np.ptp(values))

    first = after(matrix, reward, 2 * ROUND)
    values = settled(advance, first, 2e-13 * reward_scale(reward, float(np.median(first))))
    return None if values is None else offset + common_offset(values)  # so a gain of 0 is exactly 0


def settled_bias(matrix: Matrix, surplus: Floats, bias: Floats, tolerance: float) -> Floats | None:
    """h with h − M h = surplus − g, for the constant g that makes this solvable."""

    def advance(bias: Floats) -> tuple[Floats, float]:
        for _ in range(ROUND):
            bias, before = matrix @ bias, bias
            bias += surplus
        return bias - bias[0], float(np.ptp(bias - before))

    return settled(advance, bias, tolerance)
