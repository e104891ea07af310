import json
import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from scipy.integrate import simpson
from scipy.linalg import expm, null_space
from scipy.optimize import brentq

import stablemix as sm
from stablemix import MDP, ModelError


def queue(n, arrival=0.8, service=1.0):
    return np.diag(np.full(n - 1, arrival), 1) + np.diag(np.full(n - 1, service), -1)


def ring(n, rate=3.0):
    return rate * np.roll(np.eye(n), 1, axis=1)


def generator(rates):
    return rates - np.diag(rates.sum(axis=1))


def steady(Q):
    law = null_space(Q.T)[:, 0]
    return law / law.sum()


def distance(Q, time, starts=None):
    laws = expm(Q * time) if starts is None else starts @ expm(Q * time)
    return np.abs(laws - steady(Q)).sum(axis=-1).max() / 2


def time_by_expm(Q, epsilon=0.25, starts=None):
    longest = 1.0
    while distance(Q, longest, starts) > epsilon:
        longest *= 4
    return brentq(lambda time: distance(Q, time, starts) - epsilon, 0, longest, rtol=1e-9)


def only_policy(rates, r=None):
    return sm.evaluate(MDP.from_rates(rates, r, unit="minute"), np.zeros(len(rates)))


def test_a_queue_has_its_closed_forms():
    n, load = 12, 0.8
    result = only_policy(queue(n), -np.arange(n))
    assert result.gain == pytest.approx(-(load / (1 - load) - n * load**n / (1 - load**n)))
    assert result.slem == pytest.approx(math.exp(-1.8 + 2 * math.sqrt(0.8) * math.cos(math.pi / n)))
    assert result.bound == pytest.approx(result.slem)
    assert generator(queue(n)) @ result.bias == pytest.approx(result.gain + np.arange(n))


def test_a_switch_has_its_closed_forms():
    result = only_policy(np.array([[0, 0.5], [1.5, 0]]))
    assert result.mixing_time() == pytest.approx(math.log(3) / 2)
    assert result.mixing_time(0.9) == 0
    assert result.mean_mixing_time() == pytest.approx(0.75 / 2)
    assert result.tv_curve(3, every=0.1) == pytest.approx(0.75 * np.exp(-0.2 * np.arange(4)))
    assert result.response(2, 1, [0, 1]) == pytest.approx(0.25 + 0.75 * np.exp(-2 * np.arange(3)))


@pytest.mark.parametrize("rates", [queue(12), ring(2), ring(20), queue(140, 0.3), ring(130) + ring(130).T / 2])
def test_times_agree_with_the_matrix_exponential(rates):
    result, Q, first = only_policy(rates), generator(rates), np.eye(len(rates))[-1]
    time = time_by_expm(Q)
    assert result.mixing_time() == pytest.approx(time, rel=1e-5)
    assert result.mixing_time(0.1, first) == pytest.approx(time_by_expm(Q, 0.1, first), rel=1e-5)
    stride, laws, curve = expm(Q * time / 50), np.eye(len(Q)) - steady(Q), []
    for _ in range(601):
        curve.append(np.abs(laws).sum(axis=1).max() / 2)
        laws = laws @ stride
    assert result.mean_mixing_time() == pytest.approx(simpson(curve, dx=time / 50), rel=1e-3)
    assert result.tv_curve(4, every=time / 2) == pytest.approx(curve[:101:25], abs=1e-9)


@pytest.mark.parametrize("n", [3, 20, 1300])
def test_a_ring_has_its_slem(n):
    mdp = MDP.from_rates(sp.csr_array(ring(n)), unit="minute")
    assert math.log(sm.slem(mdp)) == pytest.approx(3 * (math.cos(2 * math.pi / n) - 1), rel=1e-6)


def test_the_slowest_mode_need_not_have_the_largest_modulus_in_steps():
    flips = 0.14 * np.array([[0, 1], [1, 0]])
    rates = np.kron(ring(8, 1.0), np.eye(2)) + np.kron(np.eye(8), flips)
    result = only_policy(rates)
    assert abs(result.uniformised.chain.mode.eigenvalue.imag) > 0.1
    assert result.slem == pytest.approx(math.exp(-0.28))


def test_rates_that_are_far_apart():
    rates = np.array([[0, 1e3, 0], [1e3, 0, 1e-5], [0, 1e-5, 0]])
    assert only_policy(rates).mixing_time() == pytest.approx(math.log(8 / 3) / 1.5e-5, rel=1e-5)
    apart = only_policy(np.array([[0, 1.0, 3.0], [0, 0, 0], [0, 0, 0]]))
    assert apart.mixing_time() == math.inf and apart.slem == 1
    assert apart.mixing_time(start=0) == pytest.approx(math.log(4) / 4)


def events(state, action):
    if action == "fast" and state == 0:
        return None
    service, wage = {"slow": (1.0, 0.0), "fast": (2.5, 6.0)}[action]
    return [(0.9, min(state + 1, 11)), (service, max(state - 1, 0))], 10 - 0.3 * state - wage


def desk(scale=1.0, unit="minute"):
    def scaled(state, action):
        found = events(state, action)
        return found and ([(scale * rate, to) for rate, to in found[0]], scale * found[1])

    return MDP.from_rates(scaled, start=0, actions=["slow", "fast"], unit=unit)


def desk_generator(policy):
    return generator(policy[:, [0]] * queue(12, 0.9, 1.0) + policy[:, [1]] * queue(12, 0.9, 2.5))


def test_every_form_gives_the_same_model():
    mdp, matrices = desk(), [queue(12, 0.9, 1.0), generator(queue(12, 0.9, 2.5))]
    r = np.where(mdp.mask, mdp.r, -np.inf)
    frames = {
        name: pd.DataFrame(each).rename(index=str, columns=str) for name, each in zip("ab", matrices, strict=True)
    }
    for Q, layout in ((matrices, "ass"), (np.stack(matrices, axis=1), None), (frames, None)):
        other = MDP.from_rates(Q, r, unit="minutes", layout=layout)
        assert (other.unit, other.rate) == ("minute", pytest.approx(mdp.rate))
        assert other.P.toarray() == pytest.approx(mdp.P.toarray())
        assert (other.r == mdp.r).all()


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: MDP(generator(queue(3))), "from_rates"),
        (lambda: sm.slem(generator(queue(3))), "from_rates"),
        (lambda: MDP(np.eye(2), unit="day"), "from_rates"),
        (lambda: MDP.from_rates(generator(queue(3)).T, unit="day"), "transposed"),
        (lambda: MDP.from_rates(-queue(3), unit="day"), "rate to state 1 is -0.8"),
        (lambda: MDP.from_rates(queue(3), unit=""), "unit must name"),
        (lambda: MDP.from_rates(queue(3), np.eye(3), unit="day"), "per unit of time"),
        (lambda: MDP.from_rates(lambda s, a: [(1, s, 0)], start=0, actions=[0], unit="day"), "must return"),
        (lambda: MDP.from_rates(events, unit="day"), "actions="),
        (lambda: desk().replace(period=2), "no period"),
        (lambda: only_policy(ring(2)).mdp.replace(P=ring(2, 1.0)), "stay put"),
        (lambda: MDP.from_rates(queue(3), unit="day", layout="ASS"), "layout must be"),
        (lambda: sm.recover(desk(), 11), "continuous time"),
        (lambda: sm.measure_mixing(desk(), [0] * 12), "continuous time"),
        (lambda: sm.TabularEnv(desk()), "continuous time"),
        (lambda: sm.compare(desk()), "continuous time"),
        (lambda: sm.evaluate(MDP(np.eye(2)), [0, 0]).tv_curve(3, every=0.5), "continuous time"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ModelError, match=message):
        build()


def test_a_shock_lasts_a_time():
    slow = expm(2.5 * desk_generator(np.eye(2)[[0] * 12]))
    assert sm.after_forcing(desk(), "slow", 2.5, start=3) == pytest.approx(slow[3])


@pytest.fixture(scope="module")
def plan():
    return sm.FastMixingAgent(desk(), effort=0.3).plan


def test_a_plan_reports_in_the_unit(plan):
    Q = desk_generator(plan.policy)
    assert plan.mixing_time() == pytest.approx(time_by_expm(Q), rel=1e-5)
    assert plan.mean_mixing_time() < 0.8 * plan.optimum.mean_mixing_time()
    assert plan.gain >= 0.98 * plan.optimum.gain
    assert Q @ plan.bias == pytest.approx(plan.gain - (plan.policy * plan.mdp.r).sum(axis=1))
    assert 0 < plan.recovery_cost() <= plan.recovery_limit == pytest.approx(5 * plan.budget * plan.mixing_time())
    text = f"{plan}{plan.explain()}"
    assert "minutes" in text and "step" not in text
    saved = json.loads(json.dumps(plan.to_dict()))
    assert (saved["unit"], saved["mixing_time"]) == ("minute", plan.mixing_time())


def test_the_unit_survives_saving(plan, tmp_path):
    plan.save(tmp_path / "plan")
    assert sm.Plan.load(tmp_path / "plan").mixing_time() == plan.mixing_time()
    for name in ("model.npz", "model.csv"):
        sm.write_mdp(plan.mdp, tmp_path / name)
        again = sm.read_mdp(tmp_path / name)
        assert (again.unit, again.rate) == ("minute", plan.mdp.rate)


def test_a_limit_on_the_speed_is_met_in_continuous_time():
    plan = sm.FastMixingAgent(desk(), max_mixing_time=7.5).plan
    assert 7.4 < time_by_expm(desk_generator(plan.policy)) <= 7.5 * (1 + 1e-6)
    plan = sm.FastMixingAgent(desk(), max_slem=0.75).plan
    assert 0.745 < math.exp(np.sort(np.linalg.eigvals(desk_generator(plan.policy)).real)[-2]) <= 0.75


def test_the_plan_does_not_depend_on_the_unit(plan):
    hourly = sm.FastMixingAgent(desk(60, "hour"), effort=0.3).plan
    assert 60 * hourly.mean_mixing_time() == pytest.approx(plan.mean_mixing_time(), rel=0.02)
    assert hourly.recovery_limit == pytest.approx(plan.recovery_limit, rel=0.03)


def test_plots_are_in_the_unit(plan):
    ax = plan.plot_response(11, ax=Figure().add_subplot(), steps=7.5)
    times, means = ax.lines[2].get_data()
    reward = (plan.policy * plan.mdp.r).sum(axis=1)
    assert (ax.get_xlabel(), times[-1]) == ("minutes", pytest.approx(7.5))
    assert means[-1] == pytest.approx(expm(7.5 * desk_generator(plan.policy))[11] @ reward)
