"""The backward and the forward pass over a schedule's steps, compiled. Import this module only where it is used.

P comes as the three arrays of its CSR form, with unsigned indices, which spare the test for negative ones.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from stablemix.arrays import Floats

Rows = tuple[NDArray[np.uint64], NDArray[np.uint32], Floats]


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def backward(
    rows: Rows,
    costs: Floats,
    final: Floats,
    centre: Floats,
    stiffness: float,
    policies: Floats,
    loads: Floats,
    prices: Floats,
) -> Floats:
    """V₀, where V_T = final and Vₜ(s) = min over π of  π·Qₜ(s, ·) + stiffness/2 ‖π − centreₜ(s)‖².

    Qₜ = costs + pricesₜ·loads + P Vₜ₊₁, and an infinite Q bars its action. The minimisers are written to `policies`.
    With no stiffness this is plain backward induction, and `policies` is left alone.
    """
    starts, successors, chances = rows
    steps, (_, n_states, n_actions) = len(prices), centre.shape
    later, values, q = final.copy(), np.empty(n_states), np.empty(n_actions)
    priced = np.empty(n_states * n_actions)
    for t in range(steps - 1, -1, -1):
        for pair in range(len(priced)):
            priced[pair] = costs[pair]
        for k in range(len(loads)):
            for pair in range(len(priced)):
                priced[pair] += prices[t, k] * loads[k, pair]
        for pair in range(len(priced)):
            total = priced[pair]
            for entry in range(starts[pair], starts[pair + 1]):
                total += chances[entry] * later[successors[entry]]
            priced[pair] = total
        for s in range(n_states):
            least, best = np.inf, 0
            for a in range(n_actions):
                q[a] = priced[s * n_actions + a]
                if q[a] < least:
                    least, best = q[a], a
            values[s] = least
            if stiffness == 0:
                continue
            if centre[t, s, best] == 1 or least == np.inf:
                for a in range(n_actions):
                    policies[t, s, a] = centre[t, s, a]
                continue
            # The minimiser is the projection of centre − Q/stiffness on the simplex, found as by Michelot (1986).
            for a in range(n_actions):
                q[a] = (q[a] - least) / stiffness
            level, kept = -1.0, n_actions + 1
            while True:
                total, count = 0.0, 0
                for a in range(n_actions):
                    if centre[t, s, a] - q[a] > level:
                        total += centre[t, s, a] - q[a]
                        count += 1
                if count >= kept or count == 0:
                    break
                level, kept = (total - 1) / count, count
            extra = 0.0
            for a in range(n_actions):
                chance = max(centre[t, s, a] - q[a] - level, 0.0)
                if chance > 0:
                    extra += chance * q[a]
                    if kept == 1:
                        chance = 1.0
                policies[t, s, a] = chance
                extra += (chance - centre[t, s, a]) ** 2 / 2
            values[s] += stiffness * extra
        later, values = values, later
    return later


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def forward(rows: Rows, start: Floats, policies: Floats, tables: Floats) -> tuple[Floats, Floats]:
    """The laws μ₀ = start, ..., μ_T, and the mean of each table over the pairs at each step, as (T, tables)."""
    starts, successors, chances = rows
    steps, n_states, n_actions = policies.shape
    laws, means = np.zeros((steps + 1, n_states)), np.zeros((steps, len(tables)))
    laws[0] = start
    occupancy = np.empty(n_states * n_actions)
    for t in range(steps):
        following = laws[t + 1]
        for s in range(n_states):
            for a in range(n_actions):
                pair = s * n_actions + a
                mass = laws[t, s] * policies[t, s, a]
                occupancy[pair] = mass
                if mass > 0:
                    for entry in range(starts[pair], starts[pair + 1]):
                        following[successors[entry]] += mass * chances[entry]
        means[t] = tables @ occupancy
    return laws, means
