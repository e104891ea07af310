"""The mean mixing time, against closed forms and plain sums."""

import math

import numpy as np
import pytest
from builders import birth_death, plain_distances, plain_mixing_time, random_chain, shuffled

from stablemix import MDP, FastMixingAgent, evaluate
from stablemix.chains import Chain, decay, lanes, mixing
from stablemix.envs import families


def of_chain(chain):
    return evaluate(MDP([chain], layout="ass"), np.zeros(np.shape(chain)[0]))


@pytest.mark.parametrize("p, q", [(0.1, 0.3), (0.9, 0.8), (0.5, 0.5), (1e-3, 2e-3), (1e-12, 3e-12)])
def test_two_states(p, q):  # d(t) = max(p, q) / (p + q) · |1 − p − q|ᵗ
    result, gap = of_chain([[1 - p, p], [q, 1 - q]]), min(p + q, 2 - p - q)
    assert result.mean_mixing_time() == pytest.approx(max(p, q) / (p + q) / gap, rel=1e-4)
    assert result.mean_mixing_time(0) == pytest.approx(p / (p + q) / gap, rel=1e-4)


@pytest.mark.parametrize(
    "chain", [random_chain(20, 2, 0), random_chain(300, 3, 1), shuffled(birth_death(150, 0.1, 0.7))]
)
def test_against_a_plain_sum(chain):
    result, start = of_chain(chain), np.random.default_rng(0).dirichlet(np.full(chain.shape[0], 0.01))
    assert result.mean_mixing_time() == pytest.approx(plain_distances(chain.toarray()).sum(), rel=1e-4)
    assert result.mean_mixing_time(start) == pytest.approx(
        plain_distances(chain.toarray(), start=start).sum(), rel=1e-4
    )
    assert 1 - result.slem >= 1 / (2 * result.mean_mixing_time())


def test_what_never_mixes():
    swap = of_chain([[0, 1], [1, 0]])
    assert swap.mean_mixing_time() == swap.mean_mixing_time(0) == math.inf
    assert swap.mean_mixing_time([0.5, 0.5]) == 0
    assert swap.to_dict()["mean_mixing_time"] is None


def test_a_costly_mean_is_marked_as_a_lower_bound(monkeypatch):
    monkeypatch.setattr(mixing, "PATIENCE", 0)
    monkeypatch.setattr(decay, "ALL_STARTS", 0)
    result = of_chain(random_chain(400, 3, 2))
    bound, exact = result.mean_mixing_time(), result.mean_mixing_time(exact=True)
    assert f"{bound}".startswith(">=") and not f"{exact}".startswith(">=")
    assert 0.9 * exact < bound <= exact


@pytest.mark.parametrize("seed", range(3))
def test_the_screen_finds_starts_that_the_likely_ones_miss(monkeypatch, seed):
    monkeypatch.setattr(decay, "ALL_STARTS", 0)
    monkeypatch.setattr(decay, "LARGE", 0)
    monkeypatch.setattr(decay, "likely_starts", lambda *_: np.arange(2))
    matrix, answers = random_chain(200, 2, seed), []
    for threads in (1, 3):
        monkeypatch.setattr(lanes, "THREADS", threads)
        answers.append((Chain(matrix).mixing_time(), Chain(matrix).mean_mixing_time()))
    assert answers[0] == answers[1]
    assert answers[0][0] == plain_mixing_time(matrix.toarray()) > Chain(matrix).quick_time()


def test_planning_for_a_named_shock():
    mdp, shock = families.thermostat(12), (11, "off")
    plan, general = FastMixingAgent(mdp, start=shock).plan, FastMixingAgent(mdp).plan
    assert plan.request.criterion == general.request.criterion == "mean_mixing_time"
    assert plan.figure() == plan.mean_mixing_time(shock) < 0.97 * general.mean_mixing_time(shock)
    assert general.figure() < plan.mean_mixing_time()
