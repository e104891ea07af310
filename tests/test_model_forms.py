"""Ragged rows, chains, matrices and panels, as files and as DataFrames."""

import csv
import io
import json
import runpy
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import stablemix as sm
from stablemix import MDP, ModelError, estimate_mdp, read_mdp
from stablemix.cli import main
from stablemix.files import write_policy

ROWS = np.array([[0, 1, 0], [0.5, 0.5, 0], [0, 0.25, 0.75], [1, 0, 0]])


@pytest.fixture
def saved(tmp_path):
    def written(text, name="table.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return written


@pytest.mark.parametrize("kind", [np.array, sp.csr_array, sp.coo_matrix])
def test_pairs_may_come_in_any_order(kind):
    mdp = MDP.from_pairs([0, 1, 2, 1], [1, 0, 0, 2], kind(ROWS), [1, 2, 3, 4], states="abc", initial="b")
    assert mdp.r.tolist() == [[0, 1, 0], [2, 0, 4], [3, 0, 0]] and (mdp.mask == (mdp.r > 0)).all()
    assert mdp.P.toarray()[[1, 3, 6, 5]].tolist() == ROWS.tolist() and mdp.initial[1] == 1
    assert MDP.from_pairs([0, 1, 2, 1], None, kind(ROWS), kind(4 * ROWS)).r.tolist() == [[4, 0], [2, 4], [2.5, 0]]


def test_pairs_may_name_their_actions():
    names = ["go", "stay", "stay", "go"]
    assert MDP.from_pairs([0, 1, 2, 1], names, ROWS).actions == ("go", "stay")
    assert MDP.from_pairs([0, 1, 2, 1], pd.Series(names), ROWS, actions=["stay", "go"]).mask[0].tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"state_indices": [1, 2, 3, 2]}, "is 3, not a position from 0 to 2. If they count from 1"),
        ({"state_indices": [0, 1, 2]}, "each of the 4 rows"),
        ({"state_indices": [0, 1, 0, 1], "action_indices": [0, 0, 1, 1]}, "State 2 has no available action"),
        ({"action_indices": [0, 0, 0, 0]}, "Rows 1 and 3 are both"),
        ({"action_indices": [0, 0, 0, 0.5]}, r"action_indices\[3\] is 0.5"),
        ({"r": [1, 2]}, "a reward for each of the 4 rows"),
        ({"P": ROWS / 2}, "State 0, action 0: .* sum to 0.5"),
    ],
)
def test_bad_pairs_are_named(changes, cause):
    with pytest.raises(ModelError, match=cause):
        MDP.from_pairs(**{"state_indices": [0, 1, 2, 1], "action_indices": [0, 0, 0, 1], "P": ROWS} | changes)


def test_the_storm_example_has_storms_own_gain():
    stormpy = pytest.importorskip("stormpy")
    folder = Path(__file__).parent.parent / "envs"
    example = runpy.run_path(str(folder / "from_storm.py"))
    model = example["built"](folder / "repair_shop.prism")
    theirs = stormpy.model_checking(model, stormpy.parse_property("Rmax=? [LRA]")).get_value(0)
    assert sm.optimal_plan(example["from_storm"](model)).gain == pytest.approx(theirs, rel=1e-5)


MATRIX = "from,good,fair,bad\ngood,0.875,0.125,0\nfair,0.25,0.5,0.25\nbad,1,0,0\n"
CHAINS = {
    "rows": "from,to,prob\ngood,good,0.875\ngood,fair,0.125\n"
    "fair,good,0.25\nfair,fair,0.5\nfair,bad,0.25\nbad,good,1\n",
    "matrix": MATRIX,
    "empty corner": MATRIX.replace("from", ""),
    "no corner": MATRIX.replace("from,", ""),
    "other order, empty cells": ",bad,good,fair\ngood,,0.875,0.125\nfair,0.25,0.25,0.5\nbad,,1,\n",
    "percent": "%,good,fair,bad\ngood,87.5,12.5,0\nfair,25,50,25\nbad,100,0,0\n",
    "percent signs": ",good,fair,bad\ngood,87.5%,12.5%,0%\nfair,25%,50%,25%\nbad,100%,0%,0%\n",
}


@pytest.mark.parametrize("form", CHAINS)
def test_every_form_of_a_chain_gives_one_model(saved, form, capsys):
    text = CHAINS[form]
    european = "Ratings\n\n" + text.replace(",", ";").replace(".", ",")
    frames = [pd.read_csv(io.StringIO(text), index_col=index) for index in (None, 0)]
    for table in (saved(text), saved(european, "other.csv"), *frames):
        mdp = read_mdp(table)
        assert (mdp.states, mdp.n_actions) == (("good", "fair", "bad"), 1)
        assert mdp.P.toarray().tolist() == [[0.875, 0.125, 0], [0.25, 0.5, 0.25], [1, 0, 0]]
    assert main(["plan", str(saved(text)), "--optimal", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["slem"] == pytest.approx(sm.slem(mdp))


@pytest.mark.parametrize(
    "text, cause",
    [
        (MATRIX.replace("bad,1,0,0\n", ""), "a column but no row for 'bad'"),
        (MATRIX + "total,2.125,0.625,0.25\n", "a row but no column for 'total'"),
        (MATRIX + "bad,1,0,0\n", "several rows for 'bad'"),
        (MATRIX.replace("0.5", "half"), "(Line 3|Row fair): the probability of 'fair' 'half' is not a number"),
        (CHAINS["percent"].replace("50", "40"), "State 'fair'.* sum to 0.9"),
        (",a,b\na,90,30\nb,10,70\n", "columns sum to 1"),
        (",a,b\na,12,3\nb,5,7\n", "look like counts"),
        ("from,to,prob\na,b,100\nb,a,100\n", "Write percentages as 25%"),
        ("from,choice,to,prob,reward\na,x,a,1,0\na,y,a,1,0\n", "no column is called action"),
        ("unit,period,state,action,reward\n1,1,a,x,0\n", "estimate_mdp"),
    ],
)
def test_faults_of_a_chain_are_named(saved, text, cause):
    for table in (saved(text), pd.read_csv(io.StringIO(text))):
        with pytest.raises(ModelError, match=cause):
            read_mdp(table)


def test_a_frame_of_transitions_keeps_its_values_as_labels():
    frame = pd.DataFrame(
        {"State": [(0, "a"), (1, "b")], "action": "go", "next": [(1, "b"), (0, "a")], "p": 1, "cost": [2, 3]},
        ["x", "y"],
    )
    for table in (frame, frame.set_index(["State", "action"]), frame.astype({"action": "category", "cost": "Int64"})):
        mdp = read_mdp(table)
        assert (mdp.states, mdp.r.tolist()) == (((0, "a"), (1, "b")), [[-2], [-3]])
    for changes, cause in (
        ({"cost": [2, None]}, "Row 'y': the cost is nan"),
        ({"action": [None, "go"]}, "Row 'x': the"),
    ):
        with pytest.raises(ModelError, match=cause):
            read_mdp(frame.assign(**changes))


@pytest.fixture(scope="module")
def panel():
    rng, rows = np.random.default_rng(0), []
    for unit in "ABC":
        wear = 0
        for period in range(60):
            fix = rng.random() < wear / 3
            rows.append((unit, period, wear, "fix" if fix else "run", -2.5 if fix else -wear / 2))
            wear = 0 if fix else wear + int(rng.random() < 0.5)
    return pd.DataFrame(rows, columns=["unit", "period", "state", "action", "reward"]).drop([20, 21, 100])


def steps_of(estimate):
    tally, actions = estimate.tally, estimate.actions
    pairs = [(estimate.states[s], actions[a]) for s, a in zip(*divmod(tally.pair, len(actions)), strict=True)]
    return sorted(zip(pairs, tally.following, tally.count, tally.reward, strict=True))


def dated(frame, frequency):
    return frame.assign(period=pd.date_range("2019-11-01", periods=60, freq=frequency)[frame.period])


PANELS = {
    "plain": lambda frame: frame,
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "other titles": lambda frame: frame.rename(columns={"unit": "Unit ID", "period": "Month"}),
    "month ends": lambda frame: dated(frame, "ME"),
    "weeks": lambda frame: dated(frame, "W"),
    "hours": lambda frame: dated(frame, "h"),
    "pandas periods": lambda frame: frame.assign(period=dated(frame, "MS").period.dt.to_period("M")),
    "no last action": lambda frame: frame.assign(
        action=frame.action.where(frame.period < 59), reward=frame.reward.where(frame.period < 59)
    ),
    "empty rows for gaps": lambda frame: (
        frame.set_index(["unit", "period"])
        .reindex(pd.MultiIndex.from_product([list("ABC"), range(60)], names=["unit", "period"]))
        .reset_index()
    ),
}


@pytest.mark.parametrize("form", PANELS)
def test_a_panel_gives_the_steps_of_its_consecutive_periods(panel, saved, form):
    later = panel[["unit", "period", "state"]].assign(period=panel.period - 1).rename(columns={"state": "next_state"})
    expected = estimate_mdp(panel.merge(later))
    assert expected.tally.total == 3 * 59 - 5
    frame = PANELS[form](panel)
    for table in (frame, saved(frame.to_csv(index=False))):
        assert steps_of(estimate_mdp(table)) == steps_of(expected)


def test_a_panel_as_sequences_or_with_titles_of_its_own(panel, saved, capsys):
    expected, own = estimate_mdp(panel), panel.rename(columns={"unit": "pump", "period": "visit"})
    for estimate in (
        estimate_mdp(own, units="pump", periods="visit"),
        estimate_mdp(panel.set_index(["unit", "period"])),
        estimate_mdp(panel.state, panel.action, panel.reward, units=panel.unit, periods=dated(panel, "D").period),
    ):
        assert steps_of(estimate) == steps_of(expected)
    for frame, options in ((panel, []), (own, ["--unit-column", "pump", "--period-column", "visit"])):
        assert main(["plan", str(saved(frame.to_csv())), "--optimal", "--json", *options]) == 0
        assert json.loads(capsys.readouterr().out)["gain"] == pytest.approx(sm.optimal_plan(expected).gain)


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda frame: frame.rename(columns={"unit": "pump"}), "no column tells their units apart"),
        (lambda frame: frame.assign(state=None), "the column state is empty"),
        (lambda frame: frame.drop(columns="period"), "next_state, or else one called period"),
        (lambda frame: frame.assign(period=5 * frame.period), "a gap is no step"),
        (lambda frame: dated(frame, "QS"), "to_period"),
        (lambda frame: frame.assign(period="01/02/" + frame.period.astype(str)), "whole numbers or all be dates"),
        (
            lambda frame: frame.assign(action=frame.action.where(frame.period != 7)),
            "(Line 9|Row 7): the action is miss",
        ),
    ],
)
def test_faults_of_a_panel_are_named(panel, saved, change, cause):
    for table in (change(panel), saved(change(panel).to_csv(index=False))):
        with pytest.raises(ModelError, match=cause):
            estimate_mdp(table)


def test_a_policy_has_a_column_for_each_part_of_a_state(tmp_path):
    def exported(states):
        write_policy(MDP(np.eye(2), states=states, actions=["go"]), [0, 0], tmp_path / "policy.csv")
        return list(csv.reader((tmp_path / "policy.csv").read_text().splitlines()))

    assert exported([(-1, "=on"), (2.5, "off")]) == [
        ["state", "state_0", "state_1", "go"],
        ["(-1, '=on')", "-1", "'=on", "1.0"],
        ["(2.5, 'off')", "2.5", "off", "1.0"],
    ]
    Room = namedtuple("Room", "warmth mode")
    assert exported([Room(1, "on"), Room(2, "on")])[0] == ["state", "state_warmth", "state_mode", "go"]
    assert exported([(1, 2), "end"])[0] == ["state", "go"]


def test_what_is_refused_says_what_to_type(saved):
    by_next_state = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2)).transpose(0, 2, 1)
    lake = gym.make("FrozenLake-v1").unwrapped.P
    for read, given, advice in (
        (sm.stationary, [[90, 10], [30, 70]], "percentages: divide them by 100"),
        (MDP, 100 * by_next_state.transpose(0, 2, 1), "percentages: divide them by 100"),
        (MDP, by_next_state, r"looks like \(S, S, A\).*np.transpose\(P, \(0, 2, 1\)\)"),
        (MDP, lake, r"Gymnasium.*MDP.from_env\(env\)"),
        (MDP, [list(row.values()) for row in lake.values()], "Gymnasium"),
        (MDP, {"go": np.eye(2)}, r"list\(P.values\(\)\)"),
        (MDP, ROWS, "MDP.from_pairs"),
        (MDP, pd.read_csv(io.StringIO(CHAINS["rows"])), "read_mdp"),
        (read_mdp, saved("mdp", "model.prism"), "envs/from_storm.py"),
        (read_mdp, saved("{}", "model.jani"), "stormpy"),
    ):
        with pytest.raises(ModelError, match=advice):
            read(given)


def test_an_end_reward_goes_with_an_environment():
    cliff = MDP.from_env(gym.make("CliffWalking-v1"), end_reward=26)
    assert sm.optimal_plan(cliff).gain == pytest.approx(26 / 13 - 1)  # the shortest way takes 13 steps
    with pytest.raises(ModelError, match="MDP already"):
        MDP.from_env(cliff, end_reward=1)


def test_pandas_is_not_needed(saved):
    code = f"import sys; sys.modules['pandas'] = None; import stablemix; stablemix.read_mdp({str(saved(MATRIX))!r})"
    subprocess.run([sys.executable, "-c", code], check=True)
