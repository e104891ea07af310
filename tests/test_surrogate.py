"""The convex program, against a dense transcription that shares no code with the package."""

import cvxpy as cp
import numpy as np
import pytest
from builders import chain_of, kernel, occupancy_of, plain_slem, random_mdp, sparse_mdp
from cvxpy.reductions.solvers.solving_chain import SolvingChain

from stablemix import MDP, PlanningError, StableLPAgent, evaluate, optimal_plan
from stablemix.criteria import schatten
from stablemix.planning.surrogate.conic import solve_lp


def weighted(flow, law):
    root = np.sqrt(0.999 * law + 0.001 / len(law))
    return np.diag(1 / root) @ flow @ np.diag(1 / root) - np.outer(root, root)


def transcription(mdp, delta, form, norm="spectral", weight=1.0, least_gain=None):
    P, (S, A) = kernel(mdp), mdp.r.shape
    best = occupancy_of(mdp, optimal_plan(mdp).policy)
    if form == "state":
        table = cp.Variable((S, A), nonneg=True)
        flow = sum(cp.diag(table[:, a]) @ P[:, a] for a in range(A))
        x, matrix, constraints = cp.vec(table, order="C"), weighted(flow, best.sum(axis=1)), []
    else:
        flow = cp.Variable((S * A, S * A), nonneg=True)
        x, matrix = cp.sum(flow, axis=1), weighted(flow, best.ravel())
        constraints = [flow @ np.kron(np.eye(S), np.ones((A, 1))) == cp.diag(x) @ P.reshape(S * A, S)]
    constraints += [cp.sum(x) == 1, cp.sum(flow, axis=0) == cp.sum(flow, axis=1), cp.norm(x - best.ravel()) <= delta]
    constraints += [] if least_gain is None else [x @ mdp.r.ravel() >= least_gain]
    penalty = cp.sigma_max(matrix) if norm == "spectral" else cp.norm(matrix, "fro")
    return cp.Problem(cp.Maximize(x @ mdp.r.ravel() - weight * penalty), constraints).solve(solver="CLARABEL")


def surrogate_plan(mdp, delta, **options):
    return StableLPAgent(mdp, delta, refine=False, **{"weight": 1.0} | options).plan


@pytest.mark.parametrize("form", ["state", "lifted"])
@pytest.mark.parametrize("seed", range(8))
def test_value_matches_the_transcription(form, seed):
    size = (10 if form == "state" else 5) + seed % 2, 2 + seed % 3 // 2
    mdp, delta = (random_mdp if seed < 3 else sparse_mdp)(*size, seed), (0.1, 0.03, 0.3)[seed % 3]
    plan, expected = surrogate_plan(mdp, delta, form=form), transcription(mdp, delta, form)
    assert plan.surrogate_value == pytest.approx(expected, abs=1e-3)
    assert plan.surrogate_value - 1e-6 <= expected <= plan.surrogate_value + plan.surrogate_gap + 1e-6


@pytest.mark.parametrize("form", ["state", "lifted"])
@pytest.mark.parametrize(
    "solver, norm",
    [
        ("CLARABEL", "spectral"),
        ("scs", "spectral"),
        ("CLARABEL", "frobenius"),
        ("ECOS", "frobenius"),
        (None, "frobenius"),
    ],
)
def test_every_solver_and_norm(form, solver, norm):
    if solver == "ECOS":
        pytest.importorskip("ecos")
    mdp = sparse_mdp(5, 2, 11)
    plan = surrogate_plan(mdp, 0.1, form=form, solver=solver, norm=norm)
    assert plan.surrogate_value == pytest.approx(transcription(mdp, 0.1, form, norm), abs=1e-3)
    assert plan.distance <= 0.1


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
def test_default_weight_and_cap_are_in_the_program(solver):
    mdp = random_mdp(6, 3, 4)
    best = optimal_plan(mdp).gain
    expected = transcription(mdp, 0.5, "state", weight=best, least_gain=0.99 * best)
    plan = surrogate_plan(mdp, 0.5, weight=None, max_gain_loss=0.01, solver=solver)
    assert plan.surrogate_value == pytest.approx(expected, abs=1e-3)
    assert plan.gain >= 0.99 * best
    assert plan.binding == ["max_gain_loss"]


@pytest.mark.parametrize("seed", range(2))
def test_the_sparse_path_solves_the_same_program(monkeypatch, seed):
    monkeypatch.setattr(schatten, "DENSE_UP_TO", 0)
    mdp = sparse_mdp(12, 2, seed)
    plan, expected = surrogate_plan(mdp, 0.1), transcription(mdp, 0.1, "state")
    assert plan.surrogate_value - 1e-6 <= expected <= plan.surrogate_value + min(plan.surrogate_gap, 5e-3) + 1e-6


@pytest.mark.parametrize("seed", range(10))
def test_the_claims_that_hold(seed):
    rng = np.random.default_rng(seed)
    mdp, delta = (random_mdp, sparse_mdp)[seed % 2](6, 2, seed), rng.uniform(0.01, 0.4)
    plan = surrogate_plan(mdp, delta, form=("state", "lifted")[seed // 5])
    x, best = occupancy_of(mdp, plan.policy), occupancy_of(mdp, plan.optimum.policy)
    assert np.linalg.norm(x - best) <= delta + 1e-12
    assert plan.gain_bounds.poster == pytest.approx(delta * mdp.r.max() * np.sqrt(12))
    assert ((best - x) * mdp.r).sum() <= plan.gain_bounds.centred <= plan.gain_bounds.poster

    if plan.request.form == "state":
        flows = [np.einsum("sa,sat->st", each, kernel(mdp)) for each in (x, best)]
        at_solution, at_optimum = (np.linalg.norm(weighted(flow, best.sum(axis=1)), 2) for flow in flows)
    else:
        pairs = best.reshape(-1, 1) * pair_chain(mdp, plan.optimum.policy)
        at_solution = (x * mdp.r).sum() - plan.surrogate_value
        at_optimum = np.linalg.norm(weighted(pairs, best.ravel()), 2)
    assert at_solution <= at_optimum + 1e-4


def pair_chain(mdp, policy):
    return np.einsum("sat,tb->satb", kernel(mdp), policy).reshape(policy.size, policy.size)


@pytest.mark.parametrize("seed", range(5))
def test_the_pair_chain_has_the_same_spectrum_and_a_looser_bound(seed):
    mdp = random_mdp(5, 3, seed)
    plan = StableLPAgent(mdp, 0.3, weight=1.0, refine=False).plan
    policy = 0.9 * plan.policy + 0.1 / 3
    states, pairs = chain_of(mdp, policy), pair_chain(mdp, policy)
    assert np.poly(pairs) == pytest.approx(np.r_[np.poly(states), np.zeros(10)], abs=1e-9)
    root = np.sqrt(occupancy_of(mdp, policy).ravel())
    assert plain_slem(states) <= evaluate(mdp, policy).bound <= np.linalg.svd(root[:, None] * pairs / root)[1][1]


def test_both_sides_of_the_inequality_are_as_the_poster_defines_them():
    mdp = sparse_mdp(6, 2, 3)
    plan = surrogate_plan(mdp, 0.1)
    root = np.sqrt(0.999 * plan.optimum.occupancy.ravel() + 0.001 / 12)
    sides = [np.linalg.svd(root[:, None] * pair_chain(mdp, each.policy) / root)[1][1] for each in (plan, plan.optimum)]
    assert plan.sigma_inequality == pytest.approx(sides)
    assert plan.sigma_inequality.holds == (sides[0] <= sides[1])


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS", "ECOS"])
def test_the_linear_program(solver):
    if solver == "ECOS":
        pytest.importorskip("ecos")
    mdp = sparse_mdp(12, 3, 0)
    assert solve_lp(mdp, solver) == pytest.approx(optimal_plan(mdp).occupancy, abs=1e-5)
    assert optimal_plan(mdp, solver=solver).gain == pytest.approx(optimal_plan(mdp).gain, abs=1e-12)


def test_masked_pairs_are_no_variables():
    mdp = sparse_mdp(5, 2, 1)
    padded = MDP(np.concatenate([kernel(mdp), kernel(mdp)[:, :1]], axis=1), np.c_[mdp.r, np.full(5, -np.inf)])
    for solver in (None, "CLARABEL"):
        plan = surrogate_plan(padded, 0.1, form="lifted", solver=solver)
        assert plan.surrogate_value == pytest.approx(transcription(mdp, 0.1, "lifted"), abs=1e-3)


def test_programs_that_cvxpy_cannot_take_are_refused():
    with pytest.raises(PlanningError, match=r"3,000 states.*Leave out solver="):
        StableLPAgent(sparse_mdp(3000, 2, 0), 0.1, solver="SCS")
    with pytest.raises(PlanningError, match='norm="frobenius"'):
        StableLPAgent(sparse_mdp(4, 2, 0), 0.1, solver="ECOS")


def test_a_solver_that_stops_short_is_caught(monkeypatch):
    solve = SolvingChain.solve_via_data
    monkeypatch.setattr(SolvingChain, "solve_via_data", lambda *args, **_: solve(*args, solver_opts={"max_iters": 2}))
    with pytest.raises(PlanningError, match="SCS"):
        StableLPAgent(sparse_mdp(6, 2, 0), 0.1, solver="SCS")
