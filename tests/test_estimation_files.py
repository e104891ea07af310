import json

import pytest

from stablemix import ModelError, estimate_mdp
from stablemix.cli import main

HEADER = "state,action,cost,next_state\n"
ROWS = "new,run,1,new\nnew,run,1.5,worn\nworn,run,3,worn\nworn,fix,4,new\n"


@pytest.fixture
def log(tmp_path):
    def written(text):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        return str(tmp_path / "log.csv")

    return written


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROWS,
        "\ufeffPump log\n\nObs;Action;Cost (EUR);Next obs\n" + ROWS.replace(",", ";").replace(".", ","),
        "day," + HEADER + "".join(f"{day},{row}\n" for day, row in enumerate(ROWS.split())),
    ],
)
def test_a_log_keeps_its_labels(log, text):
    estimate = estimate_mdp(log(text))
    assert (estimate.states, estimate.actions) == (("new", "worn"), ("run", "fix"))
    assert estimate.r.tolist() == [[-1.25, 0], [-3, -4]] and estimate.left_out_pairs == [("new", "fix")]


@pytest.mark.parametrize("slip", ["RUN", "run.", "ｒｕｎ"])
def test_a_slip_in_a_name_is_pointed_out(log, slip):
    assert f"counted apart: ('run', '{slip}')" in str(estimate_mdp(log(f"{HEADER}{ROWS}new,{slip},1,new\n")))


def test_a_column_ends_episodes(log):
    estimate = estimate_mdp(log("state,action,reward,next_state,done\na,go,0,b,False\nb,go,1,goal,TRUE\n"))
    assert estimate.counts.toarray().tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    "text, message",
    [
        (HEADER + ROWS + "worn,fix,4,NA\n", "Line 6: the next_state is 'NA'"),
        (HEADER + ROWS + "worn,fix,inf,new\n", "Line 6: .* must be finite"),
        (HEADER + ROWS + "worn,fix,,new\n", "Line 6: the cost is missing"),
        ("state,action,next_state\na,b,a\n", "reward or cost"),
        ("state,action,reward,next_state,count\na,b,0,a,7\n", "'count' seems to weigh"),
        ("state,action,reward,next_state,done\na,b,0,a,maybe\n", "Line 2: done must be"),
    ],
)
def test_faults_name_the_file_and_the_line(log, text, message):
    with pytest.raises(ModelError, match=f"log.csv: .*{message}"):
        estimate_mdp(log(text))


def test_the_command_plans_on_a_log_with_intervals(log, capsys):
    path = log(HEADER + 30 * ROWS)
    assert main(["plan", path, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["intervals"]["gain"][0] < report["gain"] < report["intervals"]["gain"][1]
    assert report["estimate"]["left_out_pairs"] == 1
    assert main(["plan", path, "--optimal"]) == 0
    assert "('new', 'fix')" in capsys.readouterr().out
    assert main(["frontier", path, "--gain-losses", "1%"]) == 0
    assert "optimistic" in capsys.readouterr().err


def test_a_table_with_a_misnamed_probability_is_not_taken_for_a_log(log, capsys):
    path = log("state,action,next_state,chance,reward\na,go,a,0.9,1\na,go,b,0.1,1\nb,go,a,1,0\n")
    assert main(["plan", path]) == 2
    assert "--log" in capsys.readouterr().err
    assert main(["plan", path, "--log"]) == 0
