"""`compare` scores every kind of method exactly, and writes its results safely."""

import csv
import json
import math
import subprocess
import sys
from html.parser import HTMLParser

import gymnasium as gym
import numpy as np
import pytest

import stablemix
from stablemix import MDP, Method, ModelError, compare, evaluate
from stablemix.baselines import running
from stablemix.cli import main
from stablemix.envs import families
from stablemix.rollouts import sb3

MODEL = families.machine_replacement(ages=6)
SWAP = MDP([[[0, 1], [1, 0]], [[1, 0], [0, 1]]], [[1, 0], [1, 0]])  # the first action moves and pays; the other stays
HOSTILE = "=</title><script>alert(1)</script><img src=x> $\\frac$ &amp;"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def random_table(env, timesteps, seed):
    env.reset(seed=seed)
    for _ in range(timesteps):
        env.step(0)
    return np.random.default_rng(seed).dirichlet(np.ones(env.action_space.n), env.observation_space.n)


def test_each_planner_is_the_one_that_its_name_says():
    expected = {
        "optimal": stablemix.optimal_plan(MODEL),
        "surrogate": stablemix.StableLPAgent(MODEL, 0.05, refine=False),
        "surrogate-lifted": stablemix.StableLPAgent(MODEL, 0.05, refine=False, form="lifted"),
        "stable-lp": stablemix.StableLPAgent(MODEL, 0.05),
        "fast-mixing": stablemix.FastMixingAgent(MODEL, max_gain_loss=0.01),
        "softmax": stablemix.softmax_plan(MODEL, 0.01),
        "epsilon-greedy": stablemix.epsilon_greedy_plan(MODEL, 0.01),
        "uniform": np.full((6, 2), 0.5),
    }
    result = compare(MODEL, list(expected), delta=0.05, max_gain_loss=0.01, workers=1)
    assert [row["method"] for row in result.rows] == list(expected)
    for row in result.rows:
        exact = evaluate(MODEL, expected[row["method"]]).headline()
        assert exact.pop("unit") == "step"
        assert {name: row[name] for name in exact} == pytest.approx(exact, abs=1e-6)
        assert (row["given"], row["steps"], row["seed"]) == ("P", 0, None)


def test_a_two_state_chain_has_its_closed_forms():
    tables = {"slow": [[0.1, 0.9]] * 2, "periodic": [0, 0]}
    slow, periodic = compare(SWAP, tables, workers=1).rows
    assert (slow["gain"], slow["slem"], slow["bound"]) == pytest.approx((0.1, 0.8, 0.8))
    assert slow["mixing_time"] == 4  # the first t with 0.8ᵗ / 2 ≤ 1/4
    assert slow["mean_mixing_time"] == pytest.approx(2.5, rel=1e-4)  # Σ 0.8ᵗ / 2
    assert slow["rate"] == pytest.approx(0.8, abs=0.01)
    assert (periodic["slem"], periodic["mixing_time"]) == (1, math.inf)


def test_a_function_runs_once_a_seed_and_its_steps_are_counted():
    result = compare(MODEL, [random_table, stablemix.optimal_plan(MODEL)], timesteps=17, seeds=3, workers=1)
    *runs, plan = result.rows
    assert [(row["seed"], row["steps"]) for row in runs] == [(0, 17), (1, 17), (2, 17)]
    assert (plan["method"], plan["seconds"]) == ("Plan", None)
    gains = [evaluate(MODEL, result.policy(row)).gain for row in runs]
    assert result.summary[0]["gain"] == pytest.approx(np.mean(gains))
    assert result.summary[0]["gain_margin"] == pytest.approx(4.302653 * np.std(gains, ddof=1) / np.sqrt(3))
    assert result.measurement(runs[1]).rate == runs[1]["rate"]


def test_the_learning_agent_is_a_method():
    result = compare(MODEL, ["optimal", "learning"], timesteps=3000, seeds=1, workers=1)
    optimal, learned = result.rows
    assert (learned["given"], learned["steps"]) == ("samples", 3000)
    assert learned["gain"] > 0.9 * optimal["gain"]


def test_an_episodic_environment_is_compared_as_a_continuing_task():
    result = compare(gym.make("FrozenLake-v1"), ["optimal", "uniform"], workers=1)
    assert result.name == "FrozenLake-v1"
    assert result.rows[0]["gain"] == pytest.approx(0.0179738562)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"methods": ["pppo"]}, "must be one of .* not 'pppo'"),
        ({"methods": []}, "at least one"),
        ({"methods": ["optimal", "optimal"]}, "Two methods"),
        ({"methods": {"a\nb": "optimal"}}, "one line"),
        ({"methods": {"mine": np.ones((2, 2))}}, "'mine'.*shape"),
        ({"methods": [lambda env: None]}, r"\(env, timesteps, seed\)"),
        ({"methods": [Method("softmax", delta=1)]}, "unexpected keyword argument 'delta'"),
        ({"seeds": [0, 1]}, "seeds must be a whole number"),
        ({"timesteps": 0}, "timesteps"),
        ({"workers": 0}, "workers"),
        ({"client": "localhost"}, "Dask Client"),
        ({"cache": __file__}, "cannot be kept"),
    ],
)
def test_bad_input_is_named_before_any_work(options, message):
    with pytest.raises(ModelError, match=message):
        compare(MODEL, **{"methods": ["optimal"]} | options)


def test_without_sb3_the_advice_is_to_install_it_from_the_clone(monkeypatch):
    for module in (sb3, running):
        monkeypatch.setattr(module, "has_sb3", lambda: False)
    with pytest.raises(ImportError, match=r'pip install -e "\.\[sb3\]"'):
        compare(MODEL, ["ppo"])
    with pytest.warns(UserWarning, match="left out"):
        assert {row["given"] for row in compare(SWAP, workers=1).rows} == {"P"}


def test_importing_the_package_loads_no_engine():
    check = "import sys, stablemix.cli; sys.exit(any(m in sys.modules for m in 'joblib dask jinja2 torch'.split()))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_csv_and_json_hold_the_rows(tmp_path):
    result = compare(SWAP, {HOSTILE: [0, 0], "uniform": "uniform"}, workers=1)
    result.to_csv("rows.csv")
    result.to_json("rows.json")
    periodic, uniform = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    assert periodic["method"].startswith("'=")
    assert (periodic["mixing_time"], float(uniform["gain"])) == ("inf", result.rows[1]["gain"])
    rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert rows == [result.rows[0] | {"mixing_time": None, "mean_mixing_time": None}, result.rows[1]]
    assert "never" in str(result)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_stands_alone_and_its_labels_stay_text(tmp_path):
    model = MDP(SWAP.P, SWAP.r, states=["<script>a", "<script>b"])
    result = compare(model, {HOSTILE: "optimal", "_<b>$x$": "uniform"}, workers=1)
    result.name = HOSTILE
    result.to_html("report.html")
    page = Page(tmp_path / "report.html")
    assert not {"script", "img", "b", "link"} & set(page.tags)
    assert page.tags.count("svg") == 4  # the frontier twice, and two decays
    assert all(link.startswith("#") for link in page.links)
    assert page.texts.count(HOSTILE) == 3  # the heading, the table and a caption
    assert page.texts.count("_<b>$x$") == 4  # the table, two legends and a caption
    assert "frontier" in page.texts


def test_each_method_shows_its_loss_and_its_own_budget(tmp_path):
    methods = {
        "tight": Method("softmax", max_gain_loss=0.01),
        "<i>loose": Method("softmax", max_gain_loss=0.1),
        "u": "uniform",
    }
    result, best = compare(MODEL, methods, max_gain_loss=0.1, workers=1), stablemix.optimal_plan(MODEL).gain
    assert [row["budget"] for row in result.rows] == pytest.approx([0.01 * best, 0.1 * best, None])
    assert [row["gain_loss"] for row in result.rows] == pytest.approx([best - row["gain"] for row in result.rows])
    assert compare(MODEL, methods, max_gain_loss=0.1, workers=1).rows == result.rows  # from the store
    assert str(result).startswith("Fastest within 10% of the optimal gain") and "<i>loose, which" in result.verdict
    assert "<i>" not in result._repr_html_() and f"<td>{0.1 * best:.3g} (10.0%)</td>" in result._repr_html_()


def test_the_recovery_cost_is_the_sum_over_the_transient_and_can_be_limited():
    def surplus(policy):
        result = evaluate(MODEL, policy)
        return np.array([(result.response(3000, start) - result.gain).sum() for start in range(6)])

    result = compare(MODEL, ["optimal", "uniform", "fast-mixing"], max_recovery_cost=0.05, effort=0.5, workers=1)
    optimal, uniform, fast = result.rows
    assert uniform["recovery_cost"] == pytest.approx(
        (surplus(result.policy(optimal)) - surplus(result.policy(uniform))).max()
    )
    assert optimal["recovery_cost"] == 0 and fast["recovery_cost"] <= 0.05 + 1e-6
    assert result.settings["criterion"] == "mean_mixing_time"


def test_the_command_writes_every_form(tmp_path, capsys):
    stablemix.optimal_plan(MODEL).save("mine.npz")
    command = "compare MachineReplacement-v0 --set ages=6 --methods uniform softmax:max_gain_loss=0.1 --agent mine.npz"
    assert main([*command.split(), *["--workers", "1", "--json", "--csv", "a.csv", "--html", "a.html"]]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row["method"] for row in rows] == ["uniform", "softmax max_gain_loss=0.1", "mine.npz"]
    assert rows[1]["gain"] == pytest.approx(stablemix.softmax_plan(MODEL, 0.1).gain)
    assert all((tmp_path / name).exists() for name in ("a.csv", "a.html", running.CACHE))


def test_the_command_shows_what_finished_and_fails_if_a_job_did(tmp_path, capsys):
    command = "compare Forest-v0 --methods optimal fast-mixing:min_gain=1e9 --workers 1 --no-cache"
    assert main(command.split()) == 1
    output = capsys.readouterr()
    assert "\noptimal " in output.out and "out of reach" in output.err
    assert not list(tmp_path.iterdir())
