"""Target laws and side limits."""

import math

import cvxpy as cp
import numpy as np
import pytest
from builders import kernel, occupancy_of, random_mdp, sparse_mdp

from stablemix import MDP, FastMixingAgent, Limit, ModelError, PlanningError, evaluate
from stablemix.envs import families


def walk_on(edges):
    """Action t goes to node t, where that is a neighbour or the node itself."""
    pairs = np.array([[int(end) for end in edge] for edge in edges.split()])
    n = pairs.max() + 1
    mask = np.eye(n, dtype=bool)
    mask[pairs[:, 0], pairs[:, 1]] = mask[pairs[:, 1], pairs[:, 0]] = True
    return MDP(np.tile(np.eye(n), (n, 1, 1)), None, mask=mask)


def lp_gain(mdp, more):
    x = cp.Variable(mdp.r.shape, nonneg=True)
    inflow = sum(x[:, a] @ kernel(mdp)[:, a] for a in range(mdp.n_actions))
    constraints = [cp.sum(x) == 1, cp.sum(x, axis=1) == inflow, x <= mdp.mask, *more(x)]
    return cp.Problem(cp.Maximize(cp.sum(cp.multiply(x, mdp.r))), constraints).solve(solver="CLARABEL")


@pytest.mark.parametrize(
    "edges, optimum",
    [
        ("01 12 23", math.sqrt(2) / 2),
        ("01 12 13 23", 7 / 11),
        ("01 03 04 21 23 24", 3 / 7),
        ("01 02 13 23 04 14 24 34", 1 / 4),
    ],
)
def test_fastest_mixing_chains_of_boyd_diaconis_and_xiao(edges, optimum):
    mdp = walk_on(edges)
    uniform = np.full(mdp.n_states, 1 / mdp.n_states)
    plan = FastMixingAgent(mdp, target=uniform, criterion="bound").plan
    assert plan.bound == pytest.approx(optimum, abs=1e-4)
    assert plan.stationary == pytest.approx(uniform, abs=1e-7)
    assert FastMixingAgent(mdp, target=uniform, criterion="slem").plan.slem <= optimum + 1e-3


@pytest.mark.parametrize("seed", range(6))
def test_a_reachable_target_is_held(seed):
    mdp, criterion = (random_mdp, sparse_mdp)[seed % 2](6, 3, seed), ("slem", "bound", "mixing_time")[seed % 3]
    given = evaluate(mdp, np.random.default_rng(seed).dirichlet(np.ones(3), 6))
    plan = FastMixingAgent(mdp, target=given.stationary, criterion=criterion).plan
    assert occupancy_of(mdp, plan.policy).sum(axis=1) == pytest.approx(given.stationary, abs=1e-7)
    assert plan.figure() <= plan.figure(given)
    assert plan.optimum.gain == pytest.approx(lp_gain(mdp, lambda x: [cp.sum(x, axis=1) == given.stationary]), abs=1e-4)


def test_a_target_with_a_budget_and_a_limit():
    mdp = walk_on("01 12 23 30").replace(r=np.eye(4) + 1)  # staying pays, so the LP's optimum never moves
    limit = Limit(states=[0], actions=[1], at_most=0.01)
    plan = FastMixingAgent(mdp, target=[0.1, 0.2, 0.3, 0.4], max_gain_loss=0.1, limits=[limit]).plan
    x = occupancy_of(mdp, plan.policy)
    assert x.sum(axis=1) == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=1e-7)
    assert x[0, 1] <= 0.01 + 1e-9
    assert plan.gain == pytest.approx(1.8, abs=1e-4)
    assert plan.slem < 0.9


@pytest.mark.parametrize("mdp", [families.thermostat(), families.machine_replacement(), families.queue()])
def test_a_target_with_tiny_masses(mdp):
    given = FastMixingAgent(mdp).plan
    plan = FastMixingAgent(mdp, target=given.stationary).plan
    assert plan.stationary == pytest.approx(given.stationary, abs=1e-7)
    assert plan.optimum.gain >= given.gain - 1e-4 * abs(given.gain)
    assert plan.slem < given.slem + 0.03


@pytest.mark.parametrize("seed", range(6))
def test_a_target_among_rare_transitions(seed):
    rng = np.random.default_rng(seed)
    P = 0.999 * np.eye(4)[rng.integers(4, size=(4, 3))] + 0.001 * np.eye(4)[rng.integers(4, size=(4, 3))]
    P[:, 0] = np.roll(np.eye(4), 1, axis=1)  # a ring, which holds the uniform law
    plan = FastMixingAgent(MDP(P, rng.random((4, 3))), target=[0.25] * 4).plan
    assert plan.stationary == pytest.approx([0.25] * 4, abs=1e-7)


def test_a_target_on_a_large_entangled_model_is_refused():
    with pytest.raises(PlanningError, match="1,500 states"):
        FastMixingAgent(families.garnet(2000), target=np.full(2000, 1 / 2000))


def test_a_target_may_leave_states_out():
    plan = FastMixingAgent(walk_on("01 12 23"), target={0: 0.5, 1: 0.5}).plan
    assert plan.stationary == pytest.approx([0.5, 0.5, 0, 0], abs=1e-9)
    assert plan.slem < 0.02


def test_targets_out_of_reach():
    with pytest.raises(PlanningError, match="nearest law") as error:
        FastMixingAgent(families.forest(3), target=[0.05, 0.05, 0.9])
    assert error.value.best.stationary == pytest.approx([0.1, 0.09, 0.81])
    with pytest.raises(PlanningError, match=r"apart: \{0\}, \{2\}"):
        FastMixingAgent(walk_on("01 12"), target=[0.5, 0, 0.5])


@pytest.mark.parametrize("seed", range(9))
def test_side_limits_hold_from_the_constrained_optimum(seed):
    mdp, rng = (random_mdp, sparse_mdp)[seed % 2](7, 3, seed), np.random.default_rng(seed)
    first, second = rng.random((2, 7, 3))
    x = occupancy_of(mdp, rng.dirichlet(np.ones(3), 7))
    most, least = (first * x).sum(), (second * x).sum()
    limits = [Limit(first, at_most=most), Limit(second, at_least=least, at_most=least + 0.01 * (seed % 4))]
    plan = FastMixingAgent(mdp, limits=limits, criterion=("slem", "bound", "mixing_time")[seed % 3]).plan

    def more(x):
        averages = [cp.sum(cp.multiply(x, limit.quantity)) for limit in limits]
        return [averages[0] <= most, averages[1] >= least, averages[1] <= limits[1].at_most]

    best, x = lp_gain(mdp, more), occupancy_of(mdp, plan.policy)
    assert plan.optimum.gain == pytest.approx(best, abs=1e-6)
    assert (x * mdp.r).sum() >= 0.98 * plan.optimum.gain - 1e-14
    assert (x * first).sum() <= most + 1e-9
    assert least - 1e-9 <= (x * second).sum() <= limits[1].at_most + 1e-9
    assert plan.figure() <= plan.figure(plan.optimum)
    assert seed % 3 == 2 or plan.figure() < plan.figure(plan.optimum) - 1e-3


def test_limits_in_labels():
    mdp = families.thermostat(12)
    limits = [
        Limit(actions=["on"], at_most=0.6, name="duty"),
        Limit(lambda state, _: state[0] >= 7, at_most=0.01, name="too warm"),
    ]
    plan = FastMixingAgent(mdp, limits=limits, max_slem=0.9).plan
    assert plan.slem <= 0.9
    assert plan.stationary[[state[0] >= 7 for state in mdp.states]].sum() == pytest.approx(plan.limit_values[1])
    assert plan.limit_values[1] <= 0.01 + 1e-9
    assert "too warm" in plan.binding
    assert "duty" not in plan.binding


def test_a_state_can_be_ruled_out():
    mdp = families.machine_replacement(12, wear=1.0)
    plan = FastMixingAgent(mdp, limits=[Limit(states=range(4, 12), at_most=0)], max_gain_loss=0.1).plan
    assert plan.stationary[4:].sum() == 0
    masked = FastMixingAgent(mdp.replace(mask=(np.arange(12)[:, None] < 3) | [False, True]), max_gain_loss=0.1).plan
    assert plan.slem == pytest.approx(masked.slem, abs=2e-3)
    assert plan.slem < plan.optimum.slem - 0.05


def test_a_limit_that_splits_the_optimum_in_two():
    mdp = walk_on("01").replace(r=[[2, 0], [0, 1]])
    plan = FastMixingAgent(mdp, limits=[Limit(states=[0], at_most=0.5)], max_gain_loss=0.1).plan
    assert plan.optimum.gain == pytest.approx(1.5, abs=1e-4)
    assert plan.slem == pytest.approx(0.8, abs=1e-3)


def test_limits_out_of_reach():
    with pytest.raises(PlanningError, match=r"young must be at most 0\.05, and the nearest policy has 0\.1") as error:
        FastMixingAgent(families.forest(3), limits=[Limit(states=[0], at_most=0.05, name="young")])
    assert error.value.best.status == "infeasible"


@pytest.mark.parametrize(
    "limit, message",
    [
        (Limit(states=[0]), "needs at_most or at_least"),
        (Limit([1, 2], at_most=1), "shape"),
        (Limit([0, np.nan, 0], at_most=1), "State 1"),
        (Limit(states=[7], at_most=1), "no state 7"),
        (Limit(actions="cut", at_most=1), "list of labels"),
    ],
)
def test_bad_limits_are_named(limit, message):
    with pytest.raises(ModelError, match=message):
        FastMixingAgent(families.forest(3), limits=[limit])
