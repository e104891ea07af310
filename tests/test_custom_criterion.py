"""Criteria from outside the package."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from builders import random_mdp

from stablemix import MDP, FastMixingAgent, Limit, ModelError, Plan, frontier
from stablemix.envs import families

kemeny = runpy.run_path(str(Path(__file__).parent.parent / "agents/kemeny.py"))["kemeny"]


@pytest.mark.parametrize("options", [{}, {"target": [0.2] * 5}])
def test_the_least_kemeny_constant_is_a_cycles(options):
    """No chain on n states has less than (n + 1) / 2, which a cycle through them all attains."""
    anywhere = MDP(np.tile(np.eye(5), (5, 1, 1)), np.zeros((5, 5)), layout="sas")
    assert FastMixingAgent(anywhere, criterion=kemeny, **options).plan.figure() == pytest.approx(3, abs=1e-3)


def test_a_function_of_the_law_reaches_the_linear_programs_optimum():
    """Stay in state 0 for a reward of 1, or go round. Giving up 10% of the gain leaves 0.9 in state 0."""
    mdp = MDP([[[1, 0], [1, 0]], [[0, 1], [0, 1]]], [[1, 0], [0, 0]], layout="ass")
    mass_in_0 = lambda chain, law: (law[0], np.zeros((2, 2)), [1, 0])  # noqa: E731
    assert FastMixingAgent(
        mdp, max_gain_loss=0.1, criterion=mass_in_0, max_recovery_cost=np.inf
    ).plan.figure() == pytest.approx(0.9, abs=1e-4)


def test_it_works_with_limits_and_along_a_frontier(tmp_path):
    mdp = families.queue(8)
    limit = Limit(actions=[mdp.actions[-1]], at_most=0.05)
    curve = frontier(mdp, [0.01, 0.05], kemeny, limits=[limit])
    assert curve[1].figure() < curve[0].figure() < curve[0].figure(curve[0].optimum)
    assert all(plan.limit_values[0] <= 0.05 + 1e-9 and plan.gain_loss <= plan.budget for plan in curve)
    assert f"{curve[0].figure():.6g}" in str(curve)
    curve[0].save(tmp_path / "plan.npz")
    loaded = Plan.load(tmp_path / "plan.npz")
    assert (loaded.policy == curve[0].policy).all() and "not saved" in str(loaded)
    assert loaded.to_dict()["criterion"] == "custom"
    with pytest.raises(ModelError, match="files hold no code"):
        loaded.figure()


@pytest.mark.parametrize(
    "returned, message",
    [
        (1.0, r"must return \(value, d_chain, d_law\)"),
        ((np.ones(3), np.ones((3, 3)), None), r"value must have shape \(\)"),
        ((1.0, np.ones(3), None), r"d_chain must have shape \(3, 3\), but has \(3,\)"),
        ((1.0, np.ones((3, 3)), np.ones(2)), r"d_law must have shape \(3,\)"),
        ((np.nan, np.ones((3, 3)), None), "value is NaN"),
        ((1.0, np.full((3, 3), np.nan), None), "d_chain holds NaN"),
        ((1.0, np.ones((3, 3)), [0, np.inf, 0]), "d_law holds NaN or infinity"),
    ],
)
def test_what_the_function_gets_wrong_is_named(returned, message):
    with pytest.raises(ModelError, match=message):
        FastMixingAgent(random_mdp(3, 2, 0), criterion=lambda chain, law: returned)
