"""The floor, the band, the rate and the test of `step` are calibrated."""

import numpy as np
import pytest

from stablemix import MDP, ModelError, measure_mixing, optimal_plan
from stablemix.envs import families
from stablemix.envs.verification import check_agreement
from stablemix.rollouts import measure_decay
from stablemix.rollouts.statistics import noise_floor, tv_distance


@pytest.mark.parametrize(("n_states", "rollouts"), [(2, 100), (40, 10_000), (40, 10**12), (5000, 100)])
def test_floor_is_the_mean_distance_of_pure_noise(n_states, rollouts):
    rng = np.random.default_rng(0)
    law = rng.dirichlet(np.ones(n_states))
    noise = tv_distance(rng.multinomial(rollouts, law, 1000), law).mean()
    assert noise_floor(law, rollouts) == pytest.approx(noise, rel=0.06)


def test_rate_of_a_geometric_decay():
    excess = np.rint(5e8 * 0.8 ** np.arange(100)).astype(int)
    decay = measure_decay(np.column_stack([5 * 10**8 + excess, 5 * 10**8 - excess]), [0.5, 0.5])
    assert decay.rate == pytest.approx(0.8, abs=1e-5)
    assert 5 * decay.floor < decay.tv[decay.window[1]] < 25 * decay.floor
    assert decay.rate_interval is None


@pytest.mark.parametrize("histograms", [[], [[1, 2, 3]], [[0.5, 0.5]], [[0, 0]], [[-1, 2]]])
def test_bad_histograms_are_refused(histograms):
    with pytest.raises(ModelError, match="histogram"):
        measure_decay(histograms, [0.5, 0.5])


def test_band_and_interval_cover_the_truth_over_many_seeds():
    plan = optimal_plan(families.machine_replacement(8, wear=0.7))
    runs = [measure_mixing(plan.mdp, plan, rollouts=5000, seed=seed) for seed in range(150)]
    inside = [(run.band[0] <= run.exact + 1e-12) & (run.exact <= run.band[1] + 1e-12) for run in runs]
    assert np.mean(inside, axis=0).min() >= 0.95
    assert np.mean([run.rate_interval[0] <= run.exact_rate <= run.rate_interval[1] for run in runs]) >= 0.9
    spread = np.std([run.rate - run.exact_rate for run in runs])
    assert np.median([np.ptp(run.rate_interval) for run in runs]) < 8 * spread


def p_value(mdp, true_rows, visits, rng):
    counts = rng.multinomial(visits, true_rows)
    return check_agreement(mdp, {tuple(cell): counts[tuple(cell)] for cell in np.argwhere(counts)}).p_value


@pytest.mark.parametrize("visits", [3, 100, 100_000])
def test_agreement_raises_few_false_alarms_even_on_rare_transitions(visits):
    rng = np.random.default_rng(0)
    rows = rng.dirichlet(np.full(6, 0.2), 12)
    mdp = MDP(rows)
    assert np.mean([p_value(mdp, rows, visits, rng) <= 0.05 for _ in range(200)]) <= 0.05


def test_agreement_finds_one_pair_that_is_off_by_two_points():
    rows = np.full((200, 2), 0.5)
    mdp = MDP(rows)
    rows[7] = 0.52, 0.48
    assert p_value(mdp, rows, 50_000, np.random.default_rng(0)) < 1e-3
