"""Make a solved schedule fit to deploy. The program does not care what is done in states that hold no units."""

import numpy as np

from stablemix.arrays import Floats
from stablemix.planning.recovery.program import Prices, Program

SMALL_SHARES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-11, 0.0)  # of the fleet, tried in turn
TIE = 1e-9  # of the highest price: the usual action stays unless another is better by about this much


def tidied(program: Program, policies: Floats, prices: Prices) -> Floats:
    """The policies with the plain rule wherever they move too few units to matter, or none. They cost no more."""
    plain, outcome = plain_rule(program, prices), program.follow(policies)
    moved = outcome.laws[:-1] * np.abs(policies - plain).sum(axis=2) / 2
    for small in SMALL_SHARES:
        tidy = np.where(moved[..., None] <= small, plain, policies)
        after = program.follow(tidy)
        if program.admits(after) and after.cost <= outcome.cost:
            return tidy
    return policies


def plain_rule(program: Program, prices: Prices) -> Floats:
    """The usual action, except where paying the limits' prices changes which action is best.

    So a stray unit waits its turn under a limit like the others. The prices of the final states are left out: they
    shape the fleet's law, which a stray unit does not change, and are arbitrary where no unit goes.
    """
    usual, free = program.usual_policies(), program.no_prices()
    if not prices.levels.any():
        return usual
    priced, unpriced = np.empty_like(usual), np.empty_like(usual)
    stiffness = TIE * prices.levels.max()
    program.respond(free._replace(levels=prices.levels), usual, stiffness, priced)
    program.respond(free, usual, stiffness, unpriced)
    return np.where((priced == unpriced).all(axis=2, keepdims=True), usual, priced)
