"""Inputs that could be read in more than one way get the right reading, or a refusal that names the way on."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import stablemix as sm
from stablemix import MDP, ModelError, estimate_mdp, optimal_plan

COLUMNS = ["env_id", "state", "action", "reward", "next_state", "terminated", "truncated"]


def saved(frame, folder):
    frame.to_csv(folder / "log.csv", index=False)
    return folder / "log.csv"


def race(units=5, steps=600, limit=None, autoreset=None):
    """Runners advance with 0.6, and the third advance wins 1 and ends the episode: 0.2 a step."""
    rng, rows, place, age, ended = np.random.default_rng(0), [], [0] * units, [0] * units, [False] * units
    for _ in range(steps):
        for unit, state in enumerate(place):
            if ended[unit]:
                rows.append((unit, state, 0, 0, 0, False, False))
                place[unit], ended[unit] = 0, False
                continue
            place[unit] = seen = state + int(rng.random() < 0.6)
            age[unit] += 1
            won, cut = seen == 3, age[unit] == limit
            if won or cut:
                age[unit], ended[unit] = 0, autoreset == "next step"
                place[unit] = seen if ended[unit] else 0
            rows.append((unit, state, 0, int(won), place[unit] if autoreset else seen, won, cut))
    return pd.DataFrame(rows, columns=COLUMNS)


def gain(*log, **options):
    return optimal_plan(estimate_mdp(*log, **options)).gain


RIGHT = pytest.approx(0.2, abs=0.008)


def test_each_unit_restarts_in_its_own_next_row(tmp_path):
    log = race()
    assert gain(saved(log, tmp_path)) == RIGHT
    assert estimate_mdp(saved(log, tmp_path)).P.toarray()[2, 1] == 0
    assert gain(log.rename(columns={"env_id": "runner"}), units="runner") == RIGHT
    assert gain(*(log[name] for name in COLUMNS[1:5]), terminated=log.terminated, units=log.env_id) == RIGHT


@pytest.mark.parametrize("units", [2, 5])
def test_rows_that_do_not_follow_on_are_refused(tmp_path, units):
    log = race(units).drop(columns="env_id")
    with pytest.raises(ModelError, match=r"Line \d+: the state is .* units="):
        estimate_mdp(saved(log, tmp_path))
    with pytest.raises(ModelError, match="must follow on"):
        estimate_mdp(*(log[name] for name in COLUMNS[1:5]), terminated=log.terminated)


def test_a_shuffled_log_needs_its_periods(tmp_path):
    log = race().assign(tick=np.arange(3000) // 5).sample(frac=1, random_state=0)
    with pytest.raises(ModelError, match="periods="):
        estimate_mdp(saved(log, tmp_path))
    assert gain(log, periods="tick") == gain(log.sort_index())


def test_a_time_limit_without_a_flag_is_no_break_in_the_log():
    log = race(1, 3000, limit=6)
    assert gain(log.drop(columns=["env_id", "truncated"])) == gain(log) == RIGHT


@pytest.mark.parametrize("done, truncated", [("done", "truncated"), ("dones", "TimeLimit.truncated")])
def test_done_at_a_time_limit_is_no_restart(tmp_path, done, truncated):
    log = race(1, 3000, limit=4)
    merged = log.assign(terminated=log.terminated | log.truncated)
    assert gain(saved(merged.rename(columns={"terminated": done, "truncated": truncated}), tmp_path)) == RIGHT
    assert gain(merged) == gain(log) == gain(log.drop(columns="truncated").assign(done=merged.terminated))


@pytest.mark.parametrize("flags_both", [True, False])
def test_an_end_that_no_state_shows_keeps_its_rate(flags_both):
    """A machine earns 1 from its second step on, and fails with 1/2 at each step, so it earns 1/2 on average."""
    rng, rows, age = np.random.default_rng(0), [], 0
    for failed in rng.random(6000) < 0.5:
        state, age = min(age, 1), age + 1
        rows.append((0, state, 0, state, 1, failed or age == 3, age == 3 and (flags_both or not failed)))
        age = 0 if failed or age == 3 else age
    log = pd.DataFrame(rows, columns=COLUMNS).rename(columns={"terminated": "done"})
    assert gain(log) == pytest.approx(0.5, abs=0.02)
    assert gain(log.drop(columns="next_state").assign(period=log.index)) == pytest.approx(0.5, abs=0.02)


def test_done_alone_is_refused_where_it_hides_a_time_limit(tmp_path):
    def only_done(log):
        return saved(log[COLUMNS[:5]].assign(done=log.terminated | log.truncated), tmp_path)

    with pytest.raises(ModelError, match="after exactly 4 steps"):
        estimate_mdp(only_done(race(1, limit=4)))
    assert gain(only_done(race())) == RIGHT


@pytest.mark.parametrize("autoreset", ["same step", "next step"])
@pytest.mark.parametrize("limit", [None, 4])
def test_automatic_resets_are_not_steps(tmp_path, autoreset, limit):
    assert gain(saved(race(steps=1000, limit=limit, autoreset=autoreset), tmp_path)) == RIGHT


def test_the_log_of_a_real_vector_environment(tmp_path):
    envs, rng, rows = (
        gym.make_vec("FrozenLake-v1", 3, is_slippery=False, desc=["SF", "HG"]),
        np.random.default_rng(0),
        [],
    )
    states, _ = envs.reset(seed=0)
    for actions in rng.integers(4, size=(300, 3)):
        following, rewards, terminated, truncated, _ = envs.step(actions)
        rows += zip(range(3), states, actions, rewards, following, terminated, truncated, strict=True)
        states = following
    assert gain(saved(pd.DataFrame(rows, columns=COLUMNS), tmp_path)) == pytest.approx(1 / 2)


NAMES = ["sun", "cloud", "rain"]
WEATHER = pd.DataFrame([[0.8, 0.2, 0], [0.4, 0.4, 0.2], [0, 0.5, 0.5]], NAMES, NAMES)
LAW = np.array([10, 5, 2]) / 17  # by detailed balance


def test_a_chain_is_aligned_by_its_labels():
    shuffled = WEATHER[sorted(NAMES)]
    numbered = pd.DataFrame(WEATHER.to_numpy())[[2, 0, 1]]
    for chain in (shuffled, 100 * shuffled, numbered, numbered.rename(columns=str), MDP(shuffled)):
        assert sm.stationary(chain) == pytest.approx(LAW)
    for start in ("rain", {"rain": 1}, pd.Series({"rain": 1.0}), pd.Series({"rain": 1.0, "sun": 0, "cloud": 0})):
        assert sm.tv_curve(shuffled, 0, start) == pytest.approx([15 / 17])


@pytest.mark.parametrize("read", [sm.stationary, MDP])
def test_rows_and_columns_must_be_the_same_states(read):
    visits = pd.Series([0, 1, 1, 2, 2, 1, 3])
    with pytest.raises(ModelError, match="a column but no row for 3"):
        read(pd.crosstab(visits[:-1].to_numpy(), visits[1:].to_numpy(), normalize="index"))
    with pytest.raises(ModelError, match="'Rain'"):
        read(WEATHER.rename(columns={"rain": "Rain"}))


@pytest.fixture
def farm():
    P = np.stack([WEATHER, np.eye(3)[[0, 0, 1]]], axis=1)
    return MDP(P, [[1, 2], [3, 4], [5, 6]], states=NAMES, actions=["wait", "seed"])


def backwards(mdp, table):
    return pd.DataFrame(table, mdp.states, mdp.actions).iloc[::-1, ::-1]


def test_rewards_masks_and_laws_are_aligned(farm):
    by_state, mask = pd.Series([0.5, 0.3, 0.2], NAMES[::-1]), np.array([[1, 0], [1, 1], [1, 1]], dtype=bool)
    for r in (backwards(farm, farm.r), backwards(farm, farm.r).stack(), backwards(farm, farm.r).astype("Int64")):
        assert farm.replace(r=r).r.tolist() == farm.r.tolist()
    for r in (by_state, by_state.to_frame("reward")):
        assert farm.replace(r=r).r[:, 1].tolist() == [0.2, 0.3, 0.5]
    assert farm.replace(mask=backwards(farm, mask)).mask.tolist() == mask.tolist()
    assert farm.replace(initial=by_state).initial.tolist() == farm.law(by_state).tolist() == [0.2, 0.3, 0.5]


def test_policies_and_targets_are_aligned(farm):
    table = np.array([[1, 0], [0.75, 0.25], [0, 1]])
    assert sm.evaluate(farm, backwards(farm, table)).policy.tolist() == table.tolist()
    chosen = pd.Series({"rain": "seed", "sun": "wait", "cloud": "wait"})
    assert sm.evaluate(farm, chosen).policy.tolist() == [[1, 0], [1, 0], [0, 1]]
    plan = sm.FastMixingAgent(farm, target=pd.Series(LAW, NAMES)[::-1], max_gain_loss=1).plan
    assert plan.stationary == pytest.approx(LAW, abs=1e-6)


def test_transitions_are_aligned_in_every_form(farm):
    by_action = {"wait": WEATHER[::-1][sorted(NAMES)], "seed": pd.DataFrame(np.eye(3)[[0, 0, 1]], NAMES, NAMES)}
    stacked = pd.concat(by_action)
    for P in (by_action, list(by_action.values()), stacked, stacked.swaplevel(), stacked.swaplevel().stack()):
        mdp = MDP(P, states=NAMES, actions=farm.actions)
        assert mdp.P.toarray() == pytest.approx(farm.P.toarray())
    assert MDP(stacked.drop(("seed", "rain"))).mask.tolist() == [[True, False], [True, True], [True, True]]
    pay_for_sun = (0 * stacked).assign(sun=10)
    assert farm.replace(r=pay_for_sun).r == pytest.approx(np.array([[8, 10], [4, 10], [0, 0]]))


def test_labels_that_cannot_be_matched_are_refused(farm):
    for r, cause in (
        (pd.Series([1, 2, 3], ["sun", "cloud", "snow"]), "'snow', which is none of the 3 states"),
        (pd.Series([1, 2], NAMES[:2]), "lacks the state 'rain'"),
        (pd.Series([1, 2, 3], ["sun", "sun", "rain"]), "'sun' 2 times"),
        ([pd.Series([1, 2], ["seed", "wait"])] * 3, "one DataFrame"),
    ):
        with pytest.raises(ModelError, match=cause):
            farm.replace(r=r)
    with pytest.raises(ModelError, match="to_numpy"):
        MDP(WEATHER.to_numpy(), pd.Series([1, 2, 3], sorted(NAMES)))
    with pytest.raises(ModelError, match="another order"):
        MDP(WEATHER.to_numpy(), pd.Series([1, 2, 3]), states=[2, 0, 1])
    assert farm.replace(r=pd.DataFrame(farm.r)).r.tolist() == farm.r.tolist()


def test_a_labelled_quantity_is_never_read_by_position(farm):
    result, wetness = sm.evaluate(farm, [0, 0, 0]), pd.Series({"rain": 1, "cloud": 0, "sun": 0})
    assert result.response(0, "rain", farm.aligned(wetness, "wetness")).tolist() == [1]
    assert result.response(0, "rain", wetness).tolist() == [1]


@pytest.mark.parametrize("leave, back", [(0.03, 0.04), (1e-5, 3e-5), (1e-9, 3e-9), (0.2, 0.7)])
def test_a_transposed_chain_is_not_taken_for_rounding(tmp_path, leave, back):
    chain = np.array([[1 - leave, leave], [back, 1 - back]])
    assert sm.stationary(chain) == pytest.approx(np.array([back, leave]) / (leave + back))
    rows = pd.DataFrame([(s, 0, t, chain[t, s]) for s, t in np.ndindex(2, 2)], columns=["s", "a", "to", "p"])
    for read, given in (
        (sm.stationary, chain.T),
        (MDP, np.stack([chain, chain.T, chain], axis=1)),
        (sm.read_mdp, saved(rows, tmp_path)),
    ):
        with pytest.raises(ModelError, match="columns sum to 1"):
            read(given)


def test_rounding_is_still_forgiven():
    ring = np.array([np.roll([0.17, 0.17, 0.67], shift) for shift in range(3)])
    assert sm.stationary(ring) == pytest.approx([1 / 3] * 3)
    slow = np.float32([[1 - 1e-5, 1e-5], [3e-5, 1 - 3e-5]])
    assert sm.stationary(slow) == pytest.approx([0.75, 0.25])
    assert sm.stationary([[0.13, 0.88], [0.5, 0.5]])[0] == pytest.approx(0.5 / (0.5 + 0.88 / 1.01))


GROW_OR_CUT = [[[0.25, 0.75], [0.25, 0.75]], [[1, 0], [1, 0]]]
HARVEST = [[0, 1], [8, 3]]  # growing earns 8 in three steps of four


def test_a_bare_cube_is_refused_unless_both_readings_agree():
    for cube in (GROW_OR_CUT, np.array(GROW_OR_CUT)):
        with pytest.raises(ModelError, match=r'layout="sas".*layout="ass"'):
            MDP(cube, HARVEST)
    assert MDP(np.full((2, 2, 2), 0.5), HARVEST).r.tolist() == HARVEST
    with pytest.raises(ModelError, match="r has shape"):
        MDP(np.full((2, 2, 2), 0.5), np.arange(8).reshape(2, 2, 2))
    for described in ({"layout": "sas"}, {"states": "ab"}, {"mask": np.ones((2, 2))}):
        assert MDP(GROW_OR_CUT, **described).P.toarray()[1].tolist() == [0.25, 0.75]


def test_rewards_by_action_as_pymdptoolbox_keeps_them():
    by_action = np.transpose(HARVEST)
    for r in (HARVEST, np.array(HARVEST), tuple(by_action), tuple(by_action.tolist())):
        assert optimal_plan(MDP(GROW_OR_CUT, r, layout="ass")).gain == pytest.approx(6)
    with pytest.raises(ModelError, match="to the states or to the actions"):
        MDP(GROW_OR_CUT, list(by_action), layout="ass")
    assert MDP([np.eye(3)] * 2, [np.zeros(3), np.arange(3)], layout="ass").r[:, 1].tolist() == [0, 1, 2]


def walks(n, moves, wrap):
    rng, states = np.random.default_rng(0), np.repeat(np.arange(n), 100)
    following = states + rng.choice(moves, len(states))
    return estimate_mdp(states, 0 * states, states / n, following % n if wrap else following.clip(0, n - 1))


@pytest.mark.parametrize(
    "moves, wrap", [((-1, 0, 0, 1), True), ((0, 1, 2), True), ((-1, -1, 0, 1), False), ((1,), True)]
)
def test_intervals_of_a_large_slow_chain_need_few_exact_searches(monkeypatch, moves, wrap):
    from stablemix.chains import Chain

    searched, slowest = set(), Chain.slowest

    def noting_searches(chain, epsilon, start=None, *more):
        if start is None:
            searched.add(chain)
        return slowest(chain, epsilon, start, *more)

    monkeypatch.setattr(Chain, "slowest", noting_searches)
    estimate = walks(320, moves, wrap)
    intervals = estimate.intervals(np.zeros(320), level=0.8, tuned=False)
    assert len(searched) <= 1
    own = sm.evaluate(estimate, np.zeros(320))
    assert own.mixing_time() in intervals.mixing_time and own.slem in intervals.slem
    assert ("from state 319" in str(intervals)) == (not wrap)
    assert np.isfinite(intervals.mixing_time.high) == (len(moves) > 1)


def test_the_slow_modes_give_the_exact_figures_of_a_draw():
    from stablemix.estimation.intervals import Posterior
    from stablemix.estimation.mixing import slow_modes, slow_slem

    estimate = walks(150, (-1, 0, 1, 1), True)
    posterior = Posterior(estimate, estimate.used, 0)
    for _ in range(4):
        exact = sm.evaluate(posterior.draw(), np.zeros(150))
        assert slow_slem(exact.chain) == pytest.approx(exact.slem, abs=1e-9)
        assert slow_modes(exact.chain).mixing_time(0.25, None) == exact.mixing_time()
        assert slow_modes(exact.chain).mixing_time(0.1, np.eye(150)[7]) == exact.mixing_time(0.1, 7)


def test_the_interval_holds_a_slem_that_any_noise_raises():
    """A machine that ages, and is renewed with 0.1 at any age: every eigenvalue but 1 is 0, in one Jordan block."""
    n, rng = 30, np.random.default_rng(0)
    states = np.repeat(np.arange(n), 5000)
    following = np.where(rng.random(len(states)) < 0.1, 0, np.minimum(states + 1, n - 1))
    estimate = estimate_mdp(states, 0 * states, 0 * states, following)
    assert sm.evaluate(estimate, np.zeros(n)).slem > 0.75
    assert 0.0 in estimate.intervals(np.zeros(n), tuned=False).slem


def test_a_changed_estimate_keeps_its_caveat(tmp_path):
    estimate = walks(4, (0, 1), True)
    sm.write_mdp(estimate, tmp_path / "model.csv")
    shorter = estimate.continuing([3])
    for changed in (estimate.replace(r=np.ones(4)), shorter, shorter.core, sm.read_mdp(tmp_path / "model.csv")):
        assert "estimate" in str(optimal_plan(changed))
