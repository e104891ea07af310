"""The compiled solvers, each against dense algebra or a closed form, and the models that need them."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from builders import awkward_mdp, birth_death, chain_of, limit_matrix, random_chain, shuffled

from stablemix import MDP, evaluate, slem, stationary
from stablemix.chains import Chain, decay, radius
from stablemix.chains.linear import Pattern, heavily_pinned
from stablemix.chains.long_run import LongRun, Method
from stablemix.chains.structure import blocks
from stablemix.planning.optimal import solve_optimal


def solved_by(method, matrix):
    matrix = sp.csr_array(matrix)
    long_run = LongRun(matrix, blocks(matrix))
    long_run.method = method
    return long_run


def product_of_walks(walks):
    """Each step moves one coordinate, so the stationary law is the product of the walks' own."""
    total = walks[0]
    for walk in walks[1:]:
        total = sp.kronsum(walk, total)
    return sp.csr_array(total / len(walks))


def two_well_walk(n, tilt):
    up = np.where(np.arange(n - 1) < n // 2, 0.02, 0.4 + tilt)
    down = np.where(np.arange(n - 1) < n // 2, 0.4, 0.02)
    masses = np.cumprod(np.r_[1, up / down])
    return birth_death(n, up, down), masses / masses.sum()


@pytest.mark.parametrize("method", [Method.MANY_SWEEPS, Method.MULTILEVEL])
def test_each_solver_on_every_structure(method):
    answered = 0
    for seed in range(80):
        mdp = awkward_mdp(seed)
        chain = chain_of(mdp, mdp.mask / mdp.mask.sum(axis=1, keepdims=True))
        reward, limit = np.random.default_rng(seed).random(len(chain)), limit_matrix(chain)
        long_run = solved_by(method, chain)
        gains = long_run.averages(reward)
        bias = long_run.bias(reward - gains)
        assert gains == pytest.approx(limit @ reward, abs=1e-11), seed
        assert bias - chain @ bias == pytest.approx(reward - gains, abs=1e-10), seed
        assert long_run.limit(mdp.initial) == pytest.approx(limit.mean(axis=0), abs=1e-11), seed
        answered += long_run.method is method
    assert answered >= 78


def test_sweeps_solve_a_chain_of_many_blocks_in_any_order():
    n = 900
    inner = sp.block_diag([random_chain(30, 3, k) for k in range(n // 30)])
    onward = sp.eye_array(n, k=30) + sp.diags_array(np.arange(n) >= n - 30, dtype=float)
    chain = shuffled(sp.csr_array(0.99 * inner + 0.01 * onward))
    long_run, reward = solved_by(Method.MANY_SWEEPS, chain), np.random.default_rng(0).random(n)
    surplus = reward - long_run.averages(reward)
    bias = long_run.bias(surplus)
    assert long_run.method is Method.MANY_SWEEPS
    assert bias - chain @ bias == pytest.approx(surplus, abs=1e-9)


def test_a_lattice_with_eight_wells_keeps_every_masses_digits():
    walks, laws = zip(*(two_well_walk(21, tilt) for tilt in (0, 0.01, -0.02)), strict=True)
    chain = product_of_walks(walks)
    long_run = LongRun(chain, blocks(chain))
    assert long_run.class_laws == pytest.approx(np.kron(np.kron(laws[0], laws[1]), laws[2]), rel=1e-9, abs=0)
    assert long_run.method is Method.MULTILEVEL


def test_a_trap_behind_a_barrier_that_underflows_is_not_missed():
    half = 500
    up, down = np.r_[[0.05] * half, [0.5] * half], np.r_[[0.45] * half, [0.05] * half]
    for method in (Method.MANY_SWEEPS, Method.MULTILEVEL):
        law = solved_by(method, birth_death(2 * half + 1, up, down)).class_laws
        assert law[[0, -1]] == pytest.approx([0.9**half * 0.9, 0.9], rel=1e-8, abs=0)


@pytest.mark.parametrize("coupling", [1e-7, 1e-13])
def test_large_clusters_that_nearly_decompose(coupling):
    """Every state of a cluster jumps to its twin in the other, three times as often from the second."""
    n = 1500
    inner = [random_chain(n, 3, a) for a in range(2)]
    switch = np.array([[1 - coupling, coupling], [3 * coupling, 1 - 3 * coupling]])
    alone = MDP(inner, np.random.default_rng(0).random((n, 2)), layout="ass")
    mdp = MDP([sp.kron(switch, chain) for chain in inner], np.vstack([alone.r, alone.r + 1]), layout="ass")
    expected, (policy, advantage) = solve_optimal(alone), solve_optimal(mdp)
    best, result = evaluate(alone, expected.policy), evaluate(mdp, policy)
    assert advantage == pytest.approx(np.vstack([expected.advantage] * 2), abs=1e-8)
    assert result.gain == pytest.approx(best.gain + 1 / 4, abs=1e-10)
    assert result.stationary == pytest.approx(np.kron([3 / 4, 1 / 4], best.stationary), rel=1e-9, abs=0)
    assert result.chain.long_run.method is Method.MULTILEVEL


def slippery_cube(side, slip, seed, holes=0):
    still, walks = sp.eye_array(side), [birth_death(side, 1.0, 0.0), birth_death(side, 0.0, 1.0)]
    axes = [factors for m in walks for factors in ((m, still, still), (still, m, still), (still, still, m))]
    steps = [sp.kron(sp.kron(a, b), c) for a, b, c in axes]
    rng = np.random.default_rng(seed)
    hole = np.isin(np.arange(side**3), rng.choice(side**3, holes))
    stuck, free = sp.diags_array(hole, dtype=float), sp.diags_array(~hole, dtype=float)
    moves = [stuck + free @ ((1 - slip) * step + slip * sum(steps) / 6) for step in steps]
    return MDP(moves, rng.random((side**3, 6)), layout="ass")


@pytest.mark.parametrize("seed", range(4))
def test_lingering_for_reward_far_from_the_holes_loses_no_gain(seed):
    """Only the holes' rewards count for the gain once no other state pays, which leaves nothing to linger for."""
    cube = slippery_cube(10, 0.02, seed, holes=4)
    holes = cube.graph.diagonal() > 5.99
    tempting = cube.replace(r=np.where(holes[:, None], cube.r / 10, cube.r))
    plain = cube.replace(r=np.where(holes[:, None], cube.r / 10, 0))
    gains = [evaluate(mdp, solve_optimal(mdp).policy).gain_by_state for mdp in (tempting, plain)]
    assert gains[0] == pytest.approx(gains[1], abs=1e-9)


def test_a_slippery_lattice_satisfies_the_optimality_equation():
    mdp = slippery_cube(14, 0.25, seed=3)
    result = evaluate(mdp, solve_optimal(mdp).policy)
    increments = (mdp.r + (mdp.P @ result.bias).reshape(-1, 6)).max(axis=1) - result.bias
    assert increments == pytest.approx(result.gain, abs=1e-10)


@pytest.mark.parametrize("n", [60, 150])
def test_a_lone_eigenvalue_just_inside_a_ring_is_not_taken_for_the_largest(n):
    ring = 0.9 * np.roll(np.eye(n), 1, axis=1) + 0.1 / n
    assert slem(np.kron([[0.945, 0.055], [0.055, 0.945]], ring)) == pytest.approx(0.9, abs=1e-9)


@pytest.mark.parametrize("period", [2, 11, 12])
def test_slem_of_a_large_chain_that_is_nearly_periodic(period):
    clock = 0.98 * np.roll(np.eye(period), 1, axis=1) + 0.02 / period
    assert slem(sp.kron(clock, random_chain(3000 // period, 4, 1))) == pytest.approx(0.98, abs=1e-9)


@pytest.mark.parametrize("up", [0.28, 0.02])
def test_slem_of_a_lattice_with_a_slight_and_a_strong_drift(up):
    chain = Chain(shuffled(product_of_walks([birth_death(n, up, 0.3) for n in (60, 45)])))
    slowest_walk = 0.7 - up + 2 * np.sqrt(0.3 * up) * np.cos(np.pi / 60)
    assert abs(chain.mode.value - (1 + slowest_walk) / 2) <= chain.mode.error + 1e-14 <= 1e-7


def test_threads_change_no_digit(monkeypatch):
    chain = random_chain(1000, 4, 2)
    monkeypatch.setattr(radius, "THREADED_ENTRIES", 0)
    threaded = slem(chain)
    monkeypatch.setattr(radius, "THREADED_ENTRIES", np.inf)
    assert slem(chain) == threaded


def test_a_light_pin_is_replaced():
    chain = birth_death(30, 0.2, 0.4)
    system, visits = heavily_pinned(Pattern(chain), chain.data, np.arange(30.0))
    assert system.pins == [0]
    assert visits == pytest.approx(0.5 ** np.arange(30), rel=1e-12)


def test_a_solved_chain_can_be_copied():
    chain = random_chain(1000, 3, 0)
    long_run = LongRun(chain, blocks(chain))
    assert long_run.is_easy
    assert copy.deepcopy(long_run).class_laws == pytest.approx(stationary(chain))


def test_small_models_do_not_import_numba():
    code = (
        "import sys, stablemix; from stablemix.envs.families import thermostat;"
        "plan = stablemix.optimal_plan(thermostat(100)); plan.slem, plan.bias; sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("method", ["banded", "sparse", "incomplete", "krylov"])
def test_each_solver_of_a_pinned_chain_agrees_with_dense_algebra(method):
    matrix = product_of_walks([sp.csr_array(birth_death(5, 0.3, 0.4))] * 3)
    pattern, b = Pattern(matrix), np.random.default_rng(0).random(125)
    pattern.method = method
    system, _ = heavily_pinned(pattern, matrix.data, np.ones(125))
    dense = system.matrix.toarray()
    assert system.solve(b, False) == pytest.approx(np.linalg.solve(dense, b), rel=1e-8)
    assert system.solve(b, True) == pytest.approx(np.linalg.solve(dense.T, b), rel=1e-8)


@pytest.mark.parametrize("successors", [3, 40])
def test_compiled_steps_of_short_and_long_rows(successors):
    forward, laws = random_chain(150, successors, 1).T.tocsr(), np.eye(150, 5)
    later, norms = decay.step(forward, laws, 3)
    assert later == pytest.approx(np.linalg.matrix_power(forward.toarray(), 3) @ laws, abs=1e-14)
    assert norms == pytest.approx(0.5)


def test_the_far_end_of_a_queue_is_a_likely_start_even_where_masses_underflow(monkeypatch):
    monkeypatch.setattr(decay, "QUICK", 0)
    chain, far_end = Chain(sp.csr_array(birth_death(900, 0.1, 0.6))), np.eye(900)[-1]
    assert chain.stationary[-2] == 0
    assert chain.quick_time() == chain.mixing_time(start=far_end)


def test_a_start_is_followed_no_further_than_asked():
    matrix, far_end = sp.csr_array(birth_death(200, 0.1, 0.6)), np.eye(200)[-1]
    steps = Chain(matrix).mixing_time(start=far_end)
    assert 50 <= Chain(matrix).time_up_to(50, far_end) <= 51 < steps
    assert Chain(matrix).time_up_to(10 * steps, far_end) == steps
