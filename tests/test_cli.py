import json
import subprocess
import sys

import pytest

from stablemix import Agent, optimal_plan, write_mdp
from stablemix.cli import main
from stablemix.envs import families

SMALL = ["Thermostat-v0", "--set", "levels=6"]


@pytest.fixture
def run(capsys):
    def run(*words):
        assert main([*map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_plan_defaults_to_the_posters_method(run):
    result = run("plan", "FrozenLake8x8-v1")
    assert (result["delta"], list(result["stages"])) == (0.1, ["optimal", "surrogate", "refined"])
    assert result["optimal_gain"] == pytest.approx(0.0106141438, abs=1e-10)
    assert result["objective"] >= result["stages"]["optimal"]["objective"]


def test_plan_reads_files_and_writes_its_results(run, tmp_path):
    mdp = families.machine_replacement(8)
    write_mdp(mdp, tmp_path / "model.csv")
    files = ["--save", tmp_path / "agent.npz", "--policy", tmp_path / "policy.csv", "--plot", tmp_path / "plan.png"]
    result = run("plan", tmp_path / "model.csv", "--max-gain-loss", "2%", "--explain", *files)
    assert result["gain"] == pytest.approx(0.98 * optimal_plan(mdp).gain, rel=1e-6)
    assert result["explanation"]["changes"]
    assert Agent.load(tmp_path / "agent.npz").plan.slem == result["slem"]
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")
    assert len((tmp_path / "policy.csv").read_text().splitlines()) == 9
    measured = run("measure", tmp_path / "model.csv", "--agent", tmp_path / "agent.npz", "--rollouts", "1e9")
    assert measured["slem"] == pytest.approx(result["slem"])


def test_limits_on_the_command_line(run):
    assert run("plan", *SMALL, "--max-slem", "0.8")["slem"] <= 0.8
    assert run("plan", *SMALL, "--max-mixing-time", "6", "--start", "5,off")["mixing_time"] <= 6
    limited = run("plan", *SMALL, "--limit", "state=5,off|4,off & action=off <= 1%")
    assert limited["limits"][0]["value"] <= 0.01 + 1e-9
    assert run("plan", "Patrol", "--target", "uniform")["status"] == "finished"


def test_episodic_files_can_be_made_continuing(run, tmp_path):
    (tmp_path / "game.csv").write_text(
        "state,action,next_state,probability,reward\na,go,b,1,0\nb,go,end,1,3\nend,go,end,1,0"
    )
    assert run("plan", tmp_path / "game.csv", "--optimal")["gain"] == 0
    restarted = run("plan", tmp_path / "game.csv", "--end-state", "end", "--restart", "a")
    assert (restarted["gain"], restarted["mixing_time"]) == (1.5, None)


def test_frontier_measure_and_envs(run, tmp_path):
    curve = run("frontier", *SMALL, "--gain-losses", "1%", "0.05", "--plot", tmp_path / "curve.svg")["plans"]
    assert curve[1]["slem"] < curve[0]["slem"]
    measured = run("measure", *SMALL, "--optimal", "--seed", "0", "--plot", tmp_path / "decay.pdf")
    assert measured["rate"] == pytest.approx(measured["slem"], abs=0.01)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["curve.svg", "decay.pdf"]
    assert "stablemix/Garnet-v0" in [family["id"] for family in run("envs")]


@pytest.mark.parametrize(
    "words, code, message",
    [
        (["Nowhere-v0"], 2, "stablemix envs"),
        (["missing.csv"], 2, "missing.csv"),
        (["CartPole-v1"], 2, "error"),
        (["FrozenLake-v1", "--set", "colour=red"], 2, "colour"),
        ([*SMALL, "--delta", "-1"], 2, "delta"),
        ([*SMALL, "--delta", "0.1", "--max-slem", "0.5"], 2, "--max-slem"),
        ([*SMALL, "--limit", "warm"], 2, "--limit"),
        ([*SMALL, "--limit", "state=0,on & state=1,on <= 0.5"], 2, "twice"),
        ([*SMALL, "--seed", "-1"], 2, "seed"),
        ([*SMALL, "--start", "7,off"], 2, "7,off"),
        ([*SMALL, "--min-gain", "9"], 1, "out of reach"),
        ([*SMALL, "--optimal", "--plot", "plan.doc"], 2, ".png"),
        ([*SMALL, "--optimal", "--policy", "no/such/folder/policy.csv"], 2, "policy.csv"),
    ],
)
def test_errors_are_one_line(capsys, words, code, message):
    assert main(["plan", *words]) == code
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_percentage_without_its_sign_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["plan", *SMALL, "--max-gain-loss", "2"])
    assert "would mean 200%" in capsys.readouterr().err


def test_planning_is_quiet_and_loads_nothing_heavy():
    script = "from stablemix.cli import main; import sys; main(['plan', 'Forest']); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert not {"cvxpy", "matplotlib", "torch", "scipy.optimize"} & set(done.stdout.split())
