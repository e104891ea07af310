"""The backward and the forward pass over a schedule's steps, compiled. Import this module only where it is used.

P comes as the three arrays of its CSR form that `chains.structure.unsigned` gives.
"""

import numpy as np

from stablemix.arrays import Floats
from stablemix.chains.compiling import compiled
from stablemix.chains.structure import Rows

_compiled = compiled(nogil=True, error_model="numpy", fastmath={"contract"})


@_compiled
def _project(excess: Floats, centre: Floats, policy: Floats) -> float:
    """The least of π·excess + ½‖π − centre‖² over the laws π, whose minimiser is written to `policy`.

    It is π = (centre − excess − level)⁺. As in Michelot's method, the level rises until no more actions drop out.
    """
    level, kept = -1.0, len(excess) + 1
    while True:
        total, count = 0.0, 0
        for a in range(len(excess)):
            if centre[a] - excess[a] > level:
                total += centre[a] - excess[a]
                count += 1
        if count >= kept or count == 0:
            break
        level, kept = (total - 1) / count, count
    least = 0.0
    for a in range(len(excess)):
        policy[a] = 0.0
        if centre[a] - excess[a] > level:
            policy[a] = 1.0 if kept == 1 else centre[a] - excess[a] - level
            least += policy[a] * excess[a]
        least += (policy[a] - centre[a]) ** 2 / 2
    return least


@_compiled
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

    Qₜ = costs + pricesₜ·loads + P Vₜ₊₁, with costs and loads by pair, and an infinite Q bars its action. The
    minimisers are written to `policies`. With no stiffness this is plain backward induction, which writes none.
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
            for a in range(n_actions):
                q[a] = (q[a] - least) / stiffness
            values[s] += stiffness * _project(q, centre[t, s], policies[t, s])
        later, values = values, later
    return later


@_compiled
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
