"""The models of the benchmark. Each takes its number of states, or the side of its lattice."""

import numpy as np
import scipy.sparse as sp

import stablemix
from stablemix.envs import families


def thermostat(states):
    weathers = {44: 1, 30: 1, 104: 1, 1000: 10, 1260: 9, 10_560: 48, 101_200: 110}[states]
    return families.thermostat(states // 2 // weathers, weathers)


def garnet(states):
    return families.garnet(states, seed=7)


def queue(states):
    """Waiting is cheap, so the optimum lets the queue wander and mixes slowly."""
    return families.queue(states - 1, waiting_cost=1 / states)


def lattice(states, slip=0.2):
    """A cube with six moves and random rewards. A move that slips goes in a random direction."""
    side = round(states ** (1 / 3))
    places, steps = np.indices((side,) * 3).reshape(3, -1), []
    for way in np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)]):
        following = np.ravel_multi_index((places + way[:, None]).clip(0, side - 1), (side,) * 3)
        steps.append(sp.eye_array(states, format="csr")[following])
    moves = [(1 - slip) * step + slip * sum(steps) / 6 for step in steps]
    return stablemix.MDP(moves, np.random.default_rng(0).random((states, 6)), layout="ass")


def clusters(states, coupling=1e-6):
    """Four Garnets, with a rare jump from each state to its twin in the next one."""
    parts = [families.garnet(states // 4, seed=seed) for seed in range(4)]
    twins = np.repeat((np.arange(states) + states // 4) % states, parts[0].n_actions)
    P = (1 - coupling) * sp.block_diag([part.P for part in parts])
    P += coupling * sp.eye_array(states, format="csr")[twins]
    return stablemix.MDP(P, np.vstack([part.r for part in parts]))


def stages(states, width=50):
    """Each step stays in a stage or moves on. The last stage's states absorb, so the gain depends on the start."""
    rng, n_actions, live = np.random.default_rng(0), 3, states - width
    pairs = np.repeat(np.arange(live * n_actions), 3)
    stage = pairs // n_actions // width + np.tile([0, 1, 1], live * n_actions)
    entries = (
        rng.dirichlet(np.ones(3), live * n_actions).ravel(),
        (pairs, stage * width + rng.integers(width, size=len(pairs))),
    )
    absorbing = sp.eye_array(states, format="csr")[np.repeat(np.arange(live, states), n_actions)]
    P = sp.vstack([sp.csr_array(entries, shape=(live * n_actions, states)), absorbing])
    return stablemix.MDP(P, rng.random((states, n_actions)))
