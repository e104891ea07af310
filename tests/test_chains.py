import math

import numpy as np
import pytest
import scipy.sparse as sp
from builders import birth_death, limit_matrix, plain_mixing_time, plain_slem, precise_slem, random_chain, shuffled
from scipy.sparse.linalg import ArpackNoConvergence
from scipy.stats import binom

from stablemix import ModelError, mixing_time, slem, stationary, tv_curve
from stablemix.chains import AtLeast, Chain, arnoldi


def birth_death_slem(n, up, down):
    return 1 - up - down + 2 * math.sqrt(up * down) * math.cos(math.pi / n)


def ehrenfest(balls):
    left = np.arange(balls + 1) / balls
    return np.diag(1 - left[:-1], 1) + np.diag(left[1:], -1)


def always_waiting_forest(ages):
    chain = 0.9 * np.eye(ages, k=1)
    chain[-1, -1] = 0.9
    chain[:, 0] = 0.1
    return chain


def batch_queue(n):
    """Up one or two places, or down one. It drifts, and it is not reversible."""
    places = np.arange(n)
    moves = [(1, 0.1), (2, 0.05), (-1, 0.6), (0, 0.25)]
    return sum(sp.csr_array((np.full(n, p), (places, (places + by).clip(0, n - 1))), shape=(n, n)) for by, p in moves)


@pytest.mark.parametrize("n", [2, 3, 50, 200, 1000, 5000])
@pytest.mark.parametrize("up, down", [(0.2, 0.6), (0.45, 0.05), (0.3, 0.3)])
def test_birth_death_slem_in_any_order(n, up, down):
    chain = birth_death(n, up, down)
    forms = [chain, shuffled(chain), *([shuffled(chain).toarray()] if n <= 1000 else [])]
    assert [slem(form) for form in forms] == pytest.approx([birth_death_slem(n, up, down)] * len(forms), abs=1e-10)


def test_a_transient_queue_has_its_own_spectrum():
    n, up, down = 400, 0.2, 0.6
    chain = birth_death(n + 2, np.r_[0, [up] * n], np.r_[[down] * n, 0]).tolil()
    chain[n + 1, n + 1], chain[n + 1, 0] = 0, 1
    assert slem(shuffled(chain.tocsr())) == pytest.approx(birth_death_slem(n + 1, up, down), abs=1e-10)


def test_queue_with_batch_arrivals_against_high_precision():
    chain = batch_queue(30).toarray()
    assert slem(chain) == pytest.approx(precise_slem(chain), abs=1e-9)


@pytest.mark.parametrize("n", [240, 1000])
def test_long_queue_with_batch_arrivals_nears_its_limit(n):
    z = np.linspace(1, 3, 100_001)
    limit = (0.1 * z + 0.05 * z**2 + 0.6 / z + 0.25).min()  # the spectrum's edge for an endless queue
    assert limit - 6 / n**2 < slem(shuffled(batch_queue(n))) < limit


@pytest.mark.parametrize("p, q", [(0.1, 0.3), (1, 0.5), (1e-15, 3e-15), (0, 0.2)])
def test_two_states(p, q):
    chain = [[1 - p, p], [q, 1 - q]]
    assert slem(chain) == pytest.approx(abs(1 - p - q), abs=1e-15)
    assert stationary(chain) == pytest.approx(np.array([q, p]) / (p + q), rel=1e-12, abs=0)


def test_nearly_frozen_chain_has_a_finite_mixing_time():
    p, q = 1e-15, 3e-15
    assert mixing_time([[1 - p, p], [q, 1 - q]]) == pytest.approx(math.log(3) / (p + q), rel=1e-9)


def test_one_state():
    assert (slem([[1]]), stationary([[1]]), mixing_time([[1]]), tv_curve([[1]], 0)) == (0, 1, 0, 0)


@pytest.mark.parametrize("chain", [np.roll(np.eye(3), 1, axis=1), ehrenfest(10), np.eye(2)])
def test_periodic_or_split_chains_never_mix(chain):
    assert slem(chain) == 1
    assert mixing_time(chain) == math.inf


def test_periodic_chain_from_given_starts():
    swap = [[0, 1], [1, 0]]
    assert mixing_time(swap, start=0) == math.inf
    assert mixing_time(swap, start=[0.4, 0.6]) == 0


@pytest.mark.parametrize("balls, steps", [(10, 16), (100, 275)])
def test_lazy_ehrenfest_urn(balls, steps):
    chain = (np.eye(balls + 1) + ehrenfest(balls)) / 2
    assert slem(chain) == pytest.approx(1 - 1 / balls, abs=1e-12)
    assert stationary(chain) == pytest.approx(binom.pmf(np.arange(balls + 1), balls, 0.5), rel=1e-10, abs=0)
    assert mixing_time(chain) == steps


@pytest.mark.parametrize("ages", [3, 10, 60, 260])
def test_error_covers_a_defective_eigenvalue(ages):
    mode = Chain(sp.csr_array(always_waiting_forest(ages))).mode
    assert mode.value <= mode.error  # the truth is 0


def test_inaccurate_slem_warns():
    with pytest.warns(UserWarning, match="may be off by"):
        slem(always_waiting_forest(10))


@pytest.mark.parametrize("n", [100, 600, 5000])
def test_tiny_masses_keep_their_relative_accuracy(n):
    order = np.random.default_rng(0).permutation(n)
    law = stationary(shuffled(birth_death(n, 0.2, 0.6)))[np.argsort(order)]
    assert law[:600] == pytest.approx(2 / 3 * 3.0 ** -np.arange(min(n, 600)), rel=1e-10, abs=0)


def test_two_wells_behind_a_barrier_that_underflows():
    half = 1500
    up, down = np.r_[[0.1] * half, [0.6] * half], np.r_[[0.6] * half, [0.1] * half]
    law = stationary(birth_death(2 * half + 1, up * 0.8, down * 0.8))
    assert law[[0, -1]] == pytest.approx([5 / 12, 5 / 12], rel=1e-9)


@pytest.mark.parametrize("n", [5, 500])
def test_nearly_decomposable_clusters(n):
    clusters = random_chain(n, 3, 1), random_chain(n, 3, 2)
    chain = sp.block_diag(clusters, format="lil")
    chain[0, n], chain[n, 0] = 1e-17, 3e-17
    first, second = (limit_matrix(cluster.toarray())[0] for cluster in clusters)
    expected = np.r_[3 * first / first[0], second / second[0]]
    assert stationary(chain) == pytest.approx(expected / expected.sum(), rel=1e-9, abs=0)


@pytest.mark.parametrize("n, seed", [(8, 0), (40, 1), (320, 2), (400, 3)])
def test_random_chains_against_plain_numpy(n, seed):
    chain = random_chain(n, 3, seed)
    dense = chain.toarray()
    assert slem(chain) == pytest.approx(plain_slem(dense), abs=1e-9)
    assert stationary(chain) @ dense == pytest.approx(stationary(chain), rel=1e-9, abs=0)
    assert mixing_time(chain, 0.1) == plain_mixing_time(dense, 0.1)
    assert mixing_time(chain, start=3) == plain_mixing_time(dense, start=np.eye(n)[3])


def test_the_largest_modulus_is_found_on_a_crowded_ring():
    n = 600
    ring = 0.6 * sp.eye_array(n, format="csr")[np.roll(np.arange(n), -1)] + 0.4 * sp.eye_array(n)
    assert slem(ring) == pytest.approx(abs(0.4 + 0.6 * np.exp(2j * np.pi / n)), abs=1e-9)


def test_a_failed_eigensolver_is_never_silent(monkeypatch):
    def fail(*args, **options):
        raise ArpackNoConvergence("no convergence", [], [])

    monkeypatch.setattr(arnoldi, "eigs", fail)
    monkeypatch.setattr(arnoldi, "LOW_STEPS", 2)
    monkeypatch.setattr(arnoldi, "HIGH_STEPS", 2)
    small = random_chain(300, 3, 0)
    assert slem(small) == pytest.approx(plain_slem(small.toarray()), abs=1e-9)
    with pytest.warns(UserWarning, match="did not converge"):
        slem(random_chain(3100, 3, 0))


@pytest.mark.parametrize("n", [12, 600])
def test_bound_holds_at_every_step(n):
    chain = Chain(random_chain(n, 4, 5))
    root = np.sqrt(chain.stationary)
    assert chain.bound == pytest.approx(np.linalg.svd(root[:, None] * chain.matrix.toarray() / root)[1][1], abs=1e-9)
    assert chain.mode.value <= chain.bound < 1
    assert (chain.tv_curve(20) <= chain.bound ** np.arange(21) / (2 * root.min())).all()


def test_tv_curve_and_mixing_time_agree():
    chain = birth_death(90, 0.2, 0.5)
    steps = mixing_time(chain)
    assert tv_curve(chain, steps)[-2] > 0.25 >= tv_curve(chain, steps)[-1]
    assert tv_curve(chain, steps, start=89)[-1] == pytest.approx(tv_curve(chain, steps)[-1])


def test_a_costly_mixing_time_is_marked_as_a_lower_bound():
    chain = Chain(shuffled(batch_queue(400)))
    estimate = chain.slowest(0.25, patience=0).steps
    assert isinstance(estimate, AtLeast)
    assert f"{estimate}" == f">={chain.mixing_time(exact=True)}"


def test_several_classes_need_a_start():
    chain = [[1, 0, 0], [0.1, 0.6, 0.3], [0, 0, 1]]
    assert stationary(chain, initial=1) == pytest.approx([0.25, 0, 0.75])
    with pytest.raises(ModelError, match="2 recurrent classes"):
        stationary(chain)


@pytest.mark.parametrize(
    "chain, message",
    [([[0.9, 0.9], [0, 1]], "Row 0.*1.8"), ([[1, 0]], "square"), ([[1, 0], [np.nan, 1]], "Row 1.*nan")],
)
def test_bad_chains_are_named(chain, message):
    with pytest.raises(ModelError, match=message):
        slem(chain)
