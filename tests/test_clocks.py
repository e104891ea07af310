import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure

import stablemix as sm
from stablemix import MDP, ModelError
from stablemix.chains import cycle_spectrum
from stablemix.criteria import schatten
from stablemix.criteria.bound import soft_bound
from stablemix.optimize.space import Point, Space


def clocked(period=4, width=3, seed=0):
    """A random model whose state is hour * width + level."""
    rng, n = np.random.default_rng(seed), period * width
    P = np.zeros((n, 2, n))
    for s in range(n):
        first = (s // width + 1) % period * width
        P[s, :, first : first + width] = 0.25 * rng.dirichlet(np.ones(width), 2)
        P[s, [0, 1], first + (s + np.arange(2)) % width] += 0.75
    return MDP(P, rng.random((n, 2)), layout="sas", period=period)


def test_phase_is_the_hour_in_any_order_of_states():
    mdp, order = clocked(6), np.random.default_rng(1).permutation(18)
    P = mdp.P.toarray().reshape(18, 2, 18)[order][:, :, order]
    assert (MDP(P, period=6).phase == (order // 3 - order[0] // 3) % 6).all()
    assert not MDP(P).phase.any()


def test_phase_covers_transient_states_and_leaves_out_unreachable_ones():
    P = np.eye(5)[[1, 2, 3, 1, 4]][:, None]
    mdp = MDP(P, initial=0, reachable_only=True, period=3)
    assert mdp.phase.tolist() == mdp.core.phase.tolist() == [0, 1, 2, 0]
    assert MDP(np.eye(4)[[1, 2, 0, 1]][:, None], period=3).phase.tolist() == [0, 1, 2, 0]
    with pytest.raises(ModelError, match=r"from state 4 to state 4.*no clock"):
        MDP(P, period=3)


@pytest.mark.parametrize("period, message", [(5, "Pass period=4"), (0, "whole"), (2.5, "whole"), ("day", "whole")])
def test_a_wrong_period_is_refused(period, message):
    with pytest.raises(ModelError, match=message):
        clocked().replace(period=period)


@pytest.mark.parametrize("name", ["model.npz", "model.csv"])
def test_the_period_is_kept(tmp_path, name):
    mdp = clocked()
    sm.write_mdp(mdp, tmp_path / name)
    for copy in (sm.read_mdp(tmp_path / name), pickle.loads(pickle.dumps(mdp)), mdp.replace(r=-mdp.r)):
        assert copy.period == 4
    sm.write_mdp(mdp.replace(period=None), tmp_path / name)
    assert sm.read_mdp(tmp_path / name).period is None
    assert sm.read_mdp(tmp_path / name, period=4).period == 4


def dense_chain(mdp, policy):
    return np.einsum("sa,sat->st", policy, mdp.P.toarray().reshape(*mdp.r.shape, -1))


def dense_curve(M, period, steps, starts):
    """The settled fleet is the same start, very many whole cycles earlier."""
    deviations, curve = starts - starts @ np.linalg.matrix_power(M, period * 2**14), []
    for _ in range(steps + 1):
        curve.append(np.abs(deviations).sum(axis=1).max() / 2)
        deviations = deviations @ M
    return np.array(curve)


def some_policy(mdp):
    return np.random.default_rng(5).dirichlet([0.3, 0.3], mdp.n_states)


@pytest.mark.parametrize("period, width", [(2, 3), (4, 3), (24, 2), (5, 40)])
def test_values_agree_with_dense_arithmetic(period, width):
    mdp = clocked(period, width)
    result = sm.evaluate(mdp, some_policy(mdp))
    M, root = dense_chain(mdp, result.policy), np.sqrt(result.stationary)
    assert result.slem == pytest.approx(np.sort(np.abs(np.linalg.eigvals(M)))[-period - 1], abs=1e-6)
    assert result.bound == pytest.approx(np.linalg.svd(root[:, None] * M / root)[1][period])
    assert result.slem_error < 1e-9 and result.why_never is None
    mode = result.chain.mode
    assert M @ mode.shape == pytest.approx(mode.eigenvalue * mode.shape, abs=1e-8)
    spread = np.random.default_rng(0).dirichlet(np.full(len(M), 0.1))
    for start, rows in ((None, np.eye(len(M))), (spread, spread[None])):
        curve = dense_curve(M, period, 80, rows)
        assert result.tv_curve(80, start) == pytest.approx(curve, abs=1e-9)
        assert result.mixing_time(0.01, start) == (curve > 0.01).sum()
        assert result.mean_mixing_time(start) == pytest.approx(curve.sum(), rel=1e-3)


@pytest.mark.parametrize("factor", [0.9, 0.05])
def test_a_clock_beside_a_switch_has_the_slem_of_the_switch(factor):
    """0.05 to the 24th is far below rounding."""
    switch = factor * np.eye(2) + (1 - factor) / 2
    mdp = MDP(np.kron(np.roll(np.eye(24), 1, axis=1), switch), period=24)
    assert sm.slem(mdp) == pytest.approx(factor, rel=1e-9)
    assert sm.tv_curve(mdp, 3) == pytest.approx(0.5 * factor ** np.arange(4))
    assert sm.slem(mdp.replace(period=None)) == sm.slem(mdp.replace(period=12)) == 1


def test_wide_hours_need_no_dense_product():
    rng, n = np.random.default_rng(0), 520
    inner = sp.csr_array((np.full(4 * n, 0.25), (np.arange(4 * n) // 4, rng.integers(n, size=4 * n))), shape=(n, n))
    mdp = MDP(sp.kron(np.roll(np.eye(3), 1, axis=1), inner).tocsr(), period=3)
    assert sm.slem(mdp) == pytest.approx(np.sort(np.abs(np.linalg.eigvals(inner.toarray())))[-2], abs=1e-7)


def test_transient_states_and_several_classes():
    tick = np.roll(np.eye(3), 1, axis=1)
    leaking = MDP(np.kron(tick, [[0.7, 0.2, 0.1], [0, 0.6, 0.4], [0, 0.4, 0.6]]), period=3)
    assert sm.slem(leaking) == pytest.approx(0.7)
    apart = sm.evaluate(MDP(np.kron(tick, np.eye(2)), period=3), [0] * 6)
    assert apart.mixing_time() == np.inf
    assert apart.tv_curve(4, {0: 0.5, 3: 0.5}) == pytest.approx(0)


def test_without_its_period_the_plan_names_the_option():
    plan = sm.FastMixingAgent(clocked().replace(period=None)).plan
    assert plan.stage == "optimal" and plan.slem == 1
    assert "period=4" in " ".join(plan.notes)


def hourly_load(result):
    return result.mdp.period * np.bincount(result.mdp.phase, result.occupancy[:, 1])


def test_a_limit_holds_at_each_hour(tmp_path):
    mdp, limit = clocked(8), sm.HourlyLimit(actions=[1], at_most=0.55, name="load")
    assert hourly_load(sm.optimal_plan(mdp)).max() > 0.7
    plan = sm.FastMixingAgent(mdp, limits=limit, effort=0.1).plan
    assert hourly_load(plan).max() <= 0.55 + 1e-8
    assert plan.limit_values == pytest.approx(hourly_load(plan))
    assert "load at hour" in str(plan)
    plan.save(tmp_path / "plan")
    assert sm.Plan.load(tmp_path / "plan").limit_values == pytest.approx(plan.limit_values)
    with pytest.raises(ModelError, match="no period"):
        sm.FastMixingAgent(mdp.replace(period=None), limits=limit)


def test_a_schedule_returns_to_the_cycle():
    mdp = clocked(4)
    usual = sm.optimal_plan(mdp)
    shock = sm.after_forcing(mdp, 0, 3, hour=2)
    assert np.bincount(mdp.phase, shock) == pytest.approx([0, 1, 0, 0])
    most = hourly_load(usual).max() + 0.02
    schedule = sm.recover(mdp, shock, steps=3, limits=sm.Limit(actions=[1], at_most=most))
    law, settled = shock, shock @ np.linalg.matrix_power(dense_chain(mdp, usual.policy), 4000)
    for step in range(60):
        assert law @ schedule.policy_at(step)[:, 1] <= most + 1e-9
        assert step < 3 or np.abs(law - settled).sum() / 2 <= 0.01 + 1e-9
        law, settled = law @ dense_chain(mdp, schedule.policy_at(step)), settled @ dense_chain(mdp, usual.policy)
    assert 0 < schedule.lower_bound <= schedule.cost <= 1.01 * schedule.lower_bound
    with pytest.raises(ModelError, match="hour="):
        sm.after_forcing(mdp, 0, 3)


def test_an_estimate_keeps_its_clock():
    mdp, rng, states = clocked(3, 2), np.random.default_rng(0), [0]
    actions, P = rng.integers(2, size=3000), mdp.P.toarray()
    for action in actions:
        states.append(rng.choice(6, p=P[2 * states[-1] + action]))
    estimate = sm.estimate_mdp(states[:-1], actions, mdp.r[states[:-1], actions], states[1:], period=3)
    policy = some_policy(mdp)
    assert sm.evaluate(mdp, policy).slem < estimate.intervals(policy, tuned=False, draws=39).slem.high < 0.9
    assert pickle.loads(pickle.dumps(estimate)).period == 3


@pytest.mark.parametrize("start", [None, {0: 0.7, 4: 0.3}])
def test_rollouts_approach_the_cycle(start):
    mdp = clocked()
    result = sm.evaluate(mdp, some_policy(mdp))
    measured = sm.measure_mixing(sm.TabularEnv(mdp.replace(period=None)), result, rollouts=10**9, start=start, seed=0)
    assert measured.follows_model and measured.tv[-1] < 1e-3
    assert measured.tail.rate == pytest.approx(result.slem, abs=0.03)


def test_rollouts_of_a_schedule_approach_the_cycle():
    mdp = clocked()
    schedule = sm.recover(mdp, sm.after_forcing(mdp, 0, 3, hour=1), steps=3)
    measured = sm.measure_mixing(mdp, schedule, rollouts=10**8, seed=0)
    assert measured.tv == pytest.approx(schedule.tv_curve(measured.steps), abs=1e-3)
    assert measured.follows_model and measured.tv[3] < 0.011


def test_a_learner_keeps_its_period(tmp_path):
    env = sm.TabularEnv(clocked(3, 2))
    sm.LearningAgent(env, period=3, effort=0.1, seed=0).learn(500).save(tmp_path / "agent")
    agent = sm.LearningAgent.load(tmp_path / "agent", env)
    assert agent.period == 3 and agent.plan.mixing_time() < 20


@pytest.mark.parametrize("form", ["state", "lifted"])
@pytest.mark.parametrize("norm", ["spectral", "frobenius"])
def test_the_surrogate_has_a_rank_for_each_hour(form, norm):
    mdp, options = clocked(3, 2), {"form": form, "norm": norm, "weight": 1.0, "refine": False}
    own, conic = (sm.StableLPAgent(mdp, 0.1, solver=solver, **options).plan for solver in (None, "CLARABEL"))
    assert own.surrogate_value == pytest.approx(conic.surrogate_value, abs=2e-3)
    if form == "state":
        root = np.sqrt(0.999 * own.optimum.stationary + 0.001 / 6)
        flow = own.stationary[:, None] * dense_chain(mdp, own.policy)
        steady = 3 * np.outer(root, root) * (mdp.phase == (mdp.phase[:, None] + 1) % 3)
        penalty = np.linalg.norm(flow / np.outer(root, root) - steady, 2 if norm == "spectral" else "fro")
        assert own.surrogate_value == pytest.approx(own.gain - penalty, abs=1e-4)


@pytest.mark.parametrize("dense_up_to", [200, 0])
def test_the_soft_bound_and_its_gradient(monkeypatch, dense_up_to):
    monkeypatch.setattr(schatten, "DENSE_UP_TO", dense_up_to)
    mdp = clocked()
    chain = Point(Space.of(mdp, mdp.mask), some_policy(mdp)).chain
    value, gradient = soft_bound(chain, schatten.Softness(128))
    assert value == pytest.approx(sm.evaluate(mdp, some_policy(mdp)).bound, rel=0.03)
    rng, step = np.random.default_rng(0), 1e-3
    entries, law = (each * rng.standard_normal(len(each)) for each in (chain.entries, chain.law))
    moved = [chain._replace(entries=chain.entries + h * entries, law=chain.law + h * law) for h in (step, -step)]
    up, down = (soft_bound(each, schatten.Softness(128))[0] for each in moved)
    to_entries, to_law = gradient()
    assert to_entries @ entries + to_law @ law == pytest.approx((up - down) / (2 * step), rel=0.02)


@pytest.mark.parametrize("criterion", ["mean_mixing_time", "mixing_time", "slem", "bound"])
def test_every_criterion_falls(criterion):
    plan = sm.FastMixingAgent(clocked(), criterion=criterion, max_gain_loss=0.1, effort=0.2).plan
    assert plan.figure() < 0.8 * plan.figure(plan.optimum)


def test_the_surrogate_is_not_solved_without_the_period(monkeypatch):
    monkeypatch.delattr("stablemix.planning.stable_lp.solve_by_descent")
    assert "period=4" in " ".join(sm.StableLPAgent(clocked().replace(period=None), 0.1).plan.notes)


def test_the_response_is_drawn_beside_the_cycle():
    plan = sm.optimal_plan(clocked())
    response, settled = plan.plot_response(0, ax=Figure().add_subplot(), steps=90).lines
    assert np.ptp(settled.get_ydata()) > 0.01
    assert response.get_ydata()[-8:] == pytest.approx(settled.get_ydata()[-8:], abs=1e-4)


def test_compare_gives_its_learner_the_period():
    rows = sm.compare(clocked(3, 2), ["optimal", "learning"], timesteps=3000, seeds=1, max_gain_loss=0.1).rows
    optimal, learnt = (row["mean_mixing_time"] for row in rows)
    assert learnt < 0.8 * optimal


def test_the_slem_of_wide_hours_is_found_without_their_product(monkeypatch):
    monkeypatch.setattr(cycle_spectrum, "MEDIUM", 0)
    mdp = clocked(period=3, width=60)
    moduli = np.sort(np.abs(np.linalg.eigvals(dense_chain(mdp, some_policy(mdp)))))
    assert sm.evaluate(mdp, some_policy(mdp)).slem == pytest.approx(moduli[-4], abs=1e-7)
