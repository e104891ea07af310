import copy
import json

import numpy as np
import pytest

import stablemix
from stablemix import Agent, FastMixingAgent, ModelError, StableLPAgent, estimate_mdp, evaluate, optimal_plan
from stablemix.envs import families
from stablemix.envs.sampling import AliasSampler
from stablemix.estimation import Tally


def sampled(mdp, tries, seed=0, noise=0.0):
    rng, pairs = np.random.default_rng(seed), np.repeat(np.flatnonzero(mdp.mask), tries)
    rewards = mdp.r.ravel()[pairs] + noise * rng.normal(size=len(pairs))
    return estimate_mdp(*divmod(pairs, mdp.n_actions), rewards, AliasSampler(mdp.P).draw(pairs, rng))


def from_rows(*rows, **options):
    return estimate_mdp(*zip(*rows, strict=True), **options)


def test_frequencies_means_and_counts():
    estimate = from_rows((0, 0, 1, 0), (0, 0, 2, 1), (0, 0, 6, 1), (1, 1, -1, 0))
    assert estimate.counts.toarray().tolist() == [[1, 2], [0, 0], [0, 0], [1, 0]]
    assert estimate.mdp.P.toarray()[0] == pytest.approx([1 / 3, 2 / 3])
    assert estimate.r[estimate.mask] == pytest.approx([3, -1])
    assert estimate.left_out_pairs == [(0, 1), (1, 0)]
    assert (copy.deepcopy(estimate).counts != estimate.counts).nnz == 0


def test_tallies_join_as_if_counted_together():
    rng = np.random.default_rng(0)
    steps = rng.integers(6, size=200), rng.integers(3, size=200), 1e9 + rng.normal(size=200)
    whole = Tally.of((3, 2), *steps)
    joined = Tally.joined([Tally.of((3, 2), *(column[part] for column in steps)) for part in np.s_[:70, 70:]])
    first = steps[2][(steps[0] == 0) & (steps[1] == 0)]
    assert whole.scatter[0] == pytest.approx(len(first) * first.var(), rel=1e-5)
    assert np.array_equal(joined.count, whole.count) and joined.scatter == pytest.approx(whole.scatter, rel=1e-5)


def test_an_untried_action_is_not_mistaken_for_a_free_one():
    estimate = from_rows(("a", "go", -5, "b"), ("b", "go", -5, "a"), ("b", "wait", -4, "b"))
    plan = FastMixingAgent(estimate).plan
    assert plan.policy[0].tolist() == [1, 0]
    assert "never tried: ('a', 'wait')" in str(plan)
    with pytest.raises(ModelError, match="State 'a', action 'wait': the policy uses it"):
        estimate.intervals([1, 1])


def test_min_count_leaves_out_a_lucky_rarity():
    rows = [(0, 0, 1, 0)] * 5 + [(0, 1, 100, 0)]
    assert optimal_plan(from_rows(*rows)).gain == 100
    assert "fewer than 10 tries, most of all on (0, 1)" in str(optimal_plan(from_rows(*rows)))
    assert optimal_plan(from_rows(*rows, min_count=5)).gain == 1


def test_a_log_that_stops_in_new_states_loses_only_those_steps():
    estimate = from_rows((0, 0, 1, 1), (1, 0, 1, 0), (1, 0, 1, 2), (2, 0, 9, 3), n_states=5)
    assert estimate.left_out_states == [2, 3, 4]
    assert estimate.supported[:, 0].tolist() == [True, True, False, False, False]
    assert optimal_plan(estimate).policy.shape == (5, 1) and optimal_plan(estimate).gain == 1
    assert "Steps left out for entering those states: 1" in str(estimate)


def test_an_action_that_was_seen_to_end_in_a_trap_is_not_made_to_look_safe():
    estimate = from_rows(*[(0, 0, 1, 0)] * 9, *[(0, 1, 5, 0)] * 9, (0, 1, 5, 1), (1, 0, 0, 1))
    assert optimal_plan(estimate).gain == 1
    assert "no way back: (0, 1)" in str(estimate)


def test_an_episode_restarts_in_the_next_row():
    estimate = from_rows((0, 0, 0, 1), (1, 0, 4, 2), (0, 0, 0, 1), (1, 0, 4, 2), terminated=[0, 1, 0, 1])
    assert optimal_plan(estimate).gain == pytest.approx(2)


def test_rows_and_negative_numbers_are_labels():
    states = np.array([[0, 1], [2, 3]])
    estimate = estimate_mdp(states, [5, -5], [0, 1], states[::-1].astype(float))
    assert (estimate.states, estimate.actions) == (((0, 1), (2, 3)), (-5, 5))


def test_a_large_estimate_stays_sparse():
    states = np.arange(200_000)
    assert estimate_mdp(states, 0 * states, states, np.roll(states, 1)).P.nnz == len(states)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (([0, 1], [0], [0, 0], [1, 0]), "one length"),
        (([], [], [], []), "1 or more"),
        (([0], [0], [1]), "next_states must be a sequence"),
        (([0, 1], [0, 0], [0, np.nan], [1, 0]), r"rewards\[1\] is nan"),
        (([0, 1], [0, 0], [0, 0], [1, np.nan]), r"next_states\[1\] is nan"),
        (([0, 1], [0, 0], [0, 0], [1, 2]), "No state is ever returned to"),
        (([10**12], [0], [0], [10**12]), "Pass ids as strings"),
    ],
)
def test_bad_steps_are_named(arguments, message):
    with pytest.raises(ModelError, match=message):
        estimate_mdp(*arguments)


def test_the_interval_of_a_mean_reward_is_students():
    rewards = np.random.default_rng(0).normal(size=400)
    zeros = np.zeros(400, dtype=int)
    low, high = estimate_mdp(zeros, zeros, rewards, zeros).intervals([0], draws=999).gain
    assert (high - low) / 2 == pytest.approx(1.966 * rewards.std(ddof=1) / 20, rel=0.1)


def test_intervals_cover_a_policy_that_was_planned_on_the_same_data():
    mdp, hits = families.machine_replacement(12), []
    for seed in range(20):
        plan = FastMixingAgent(sampled(mdp, 100, seed), criterion="slem").plan
        truth, intervals = evaluate(mdp, plan), plan.intervals
        hits.append(
            [truth.gain in intervals.gain, truth.slem in intervals.slem, truth.mixing_time() in intervals.mixing_time]
        )
        assert np.ptp(intervals.gain) < 0.05 * truth.gain
        assert intervals.slem.low == 0 and abs(intervals.slem.high - truth.slem) < 0.05
    assert np.mean(hits, axis=0).min() >= 0.9


def test_intervals_cover_a_slem_that_any_noise_would_raise():
    mdp = families.machine_replacement(12)
    best = FastMixingAgent(mdp, criterion="slem").plan
    assert sum(best.slem in sampled(mdp, 100, seed).intervals(best, tuned=False).slem for seed in range(20)) >= 18


def test_the_gain_allows_for_picking_lucky_actions():
    """Every policy earns exactly 1 here, so all that a plan believes beyond that is noise."""
    mdp, hits = families.garnet(15, 4, 8).replace(r=np.ones((15, 4))), {True: 0, False: 0}
    for seed in range(10):
        estimate = sampled(mdp, 30, seed, noise=1.0)
        for tuned in hits:
            hits[tuned] += 1.0 in estimate.intervals(optimal_plan(estimate).policy, tuned=tuned, draws=39).gain
    assert hits[True] >= 9 and hits[False] <= 3


def test_a_periodic_chain_never_mixes_in_some_draws():
    intervals = from_rows(*[(0, 0, 0, 1), (1, 0, 1, 0)] * 50).intervals([0, 0])
    assert 1.0 in intervals.slem and np.inf in intervals.mixing_time and intervals.to_dict()["mixing_time"][1] is None


@pytest.mark.parametrize("build", [FastMixingAgent, lambda m: StableLPAgent(m, 0.1), lambda m: Agent(optimal_plan(m))])
def test_every_agent_reports_intervals_and_keeps_them_when_saved(build, tmp_path):
    agent = build(sampled(families.machine_replacement(8), 50).mdp)
    agent.save(tmp_path / "agent.npz")
    assert "95% interval" in str(agent.plan)
    reports = [json.dumps(each.plan.to_dict()["intervals"]) for each in (agent, Agent.load(tmp_path / "agent.npz"))]
    assert reports[0] == reports[1]
    assert stablemix.evaluate(agent.plan.mdp, agent).gain == agent.plan.gain
