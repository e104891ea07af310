"""Promises of the planners and of a policy's evaluation that are easy to break."""

import io
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from builders import priced, random_chain, random_mdp, service_queue

import stablemix as sm
from stablemix.chains import mixing
from stablemix.envs import families


def test_an_evaluation_checks_and_copies_its_policy():
    mdp, policy = random_mdp(3, 2, 0), np.full((3, 2), 0.5)
    with pytest.raises(sm.ModelError, match=r"sum to 1\.4"):
        sm.Evaluation(mdp, np.full((3, 2), 0.7))
    result = sm.Evaluation(mdp, policy)
    policy[0] = 1, 0
    assert (result.policy == 0.5).all()


def test_the_poster_is_credited_with_its_own_form_only():
    mdp = families.machine_replacement(4)
    state, lifted = (str(sm.StableLPAgent(mdp, 0.1, form=form, refine=False).plan) for form in ("state", "lifted"))
    assert "poster" not in state.lower() and "The poster's sigma_2 inequality" in lifted
    labels = sm.frontier(mdp, [0.02]).plot().get_legend_handles_labels()[1]
    assert not any("poster" in label for label in labels)


def test_a_mixing_time_is_met_from_every_start_of_a_large_model():
    mdp = families.garnet(9000, 4, 3, seed=5)
    plan = sm.FastMixingAgent(mdp, max_mixing_time=11, seed=1).plan
    assert sm.evaluate(mdp, plan.policy).mixing_time(exact=True) <= 11


def test_a_limit_is_met_though_a_class_that_cannot_be_reached_would_pay_more():
    """State 1 absorbs. State 0 can be stayed in for ever, but only by a unit that starts there."""
    P = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    mdp = sm.MDP(P, [[0.8, 0], [0.9, 0.3]], layout="sas")
    plan = sm.FastMixingAgent(mdp, limits=[sm.Limit([[0, 0.5], [0.6, 0.1]], at_most=0.4)]).plan
    assert plan.optimum.gain == pytest.approx(0.6 * 0.9 + 0.4 * 0.3)
    assert plan.limit_values[0] <= 0.4 + 1e-9


@pytest.mark.parametrize("rare", [3e-10, 8e-10])
def test_a_target_that_rests_on_a_rare_move(rare):
    P = [[[1 - rare, rare], [1 - rare, rare]], [[1e-6, 1 - 1e-6], [3e-6, 1 - 3e-6]]]
    mdp = sm.MDP(P, [[1, 0], [0, 1]], layout="sas")
    target = sm.evaluate(mdp, np.full((2, 2), 0.5)).stationary
    assert sm.FastMixingAgent(mdp, target=target, criterion="slem").plan.stationary == pytest.approx(target, abs=1e-7)


def test_a_price_in_place_of_a_mask():
    mdp = families.inventory(10)
    masked, dear = (sm.FastMixingAgent(each, criterion="slem").plan for each in (mdp, priced(mdp, 3e8)))
    assert dear.slem == pytest.approx(masked.slem, abs=5e-3)
    assert not any("near 0" in note for note in dear.notes)


def test_ctrl_c_inside_scs(monkeypatch):
    import scs

    solve = scs.solve

    def interrupted(*args, **options):  # SCS catches the signal itself, and ends with its own code for it
        results = solve(*args, **options | {"max_iters": 2})
        results["info"] |= {"status_val": scs.SIGINT, "status": "interrupted"}
        return results

    monkeypatch.setattr(scs, "solve", interrupted)
    assert sm.StableLPAgent(families.machine_replacement(5), 0.1, solver="SCS").plan.status == "interrupted"


def test_a_periodic_chain_is_not_squared(monkeypatch):
    turn = np.kron(np.roll(np.eye(6), 1, axis=1), np.full((3, 3), 1 / 3))
    mdp = sm.MDP([turn, np.kron(np.roll(np.eye(6), 1, axis=1), np.eye(3))], np.arange(18) % 3, layout="ass")
    monkeypatch.setattr(mixing, "_by_squaring", None)
    plan = sm.FastMixingAgent(mdp, criterion="mixing_time", start=4).plan
    assert "never mixes" in str(plan) and "period 6" in str(plan)


def test_the_worst_start_is_in_the_trap():
    P = [[[0.5, 0.5, 0, 0]], [[0.5, 0.5, 0, 0]], [[1, 0, 0, 0]], [[0, 0, 0, 1]]]
    mdp = sm.MDP(P, [1, 1, 0, 0], states=["a", "b", "new", "jammed"])
    for result in (sm.evaluate(mdp, [0] * 4), sm.optimal_plan(mdp)):
        assert result.worst_start() == "jammed"
        assert "2 recurrent classes" in str(result) and "stuck for ever in state 'jammed'" in " ".join(
            str(result).split()
        )


def test_a_lower_bound_prints_on_any_stream():
    n = 60_000
    plan = sm.optimal_plan(sm.MDP([(random_chain(n, 3, 0) + sp.eye_array(n)) / 2], layout="ass"))
    print(plan, plan.explain(), file=io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert ">=" in str(plan)


def test_no_target_is_named_where_there_is_none():
    plan = sm.FastMixingAgent(families.forest(3), limits=[sm.Limit(states=[0], at_most=0.5)]).plan
    assert "meets the limits" in str(plan) and "target" not in str(plan)


def test_the_slowest_mode_of_a_long_queue_is_explained_without_dividing_by_zero():
    with warnings.catch_warnings(action="error"):
        assert sm.optimal_plan(service_queue(3000)).explain().mode.fixed is False


@pytest.mark.parametrize("steps", [-1, 2.5])
def test_a_response_needs_a_whole_number_of_steps(steps):
    coin = sm.MDP(np.full((2, 1, 2), 0.5), np.zeros((2, 1)))
    with pytest.raises(sm.ModelError, match="steps must be a whole number"):
        sm.evaluate(coin, [0, 0]).response(steps, 0)
