"""Jobs are kept, resumed and isolated: in this process, on local cores and on a Dask cluster."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from stablemix import Method, compare
from stablemix.baselines import jobs, store
from stablemix.baselines.running import FailedJobs
from stablemix.envs import families

MODEL = families.machine_replacement(ages=6)

# Seeds from 3 on wait for the file "go", so the study can be killed at a known point. Each build leaves a mark.
STUDY = """
import json, sys, time
from pathlib import Path
import numpy as np
from stablemix import Method, compare
from stablemix.envs import families

folder, engine, cache = Path(sys.argv[1]), *sys.argv[2:]

def gated(env, timesteps, seed):
    while seed >= 3 and not (folder / "go").exists():
        time.sleep(0.05)
    (folder / f"built-{seed}").touch()
    return np.random.default_rng(seed).dirichlet([1, 1], 6)

def study(**where):
    methods = ["optimal", "fast-mixing", Method(gated, version=1)]
    result = compare(families.machine_replacement(ages=6), methods, 100, 6, cache=folder / cache, **where)
    print(json.dumps(result.rows))

if __name__ == "__main__":
    if engine == "dask":
        from distributed import Client, LocalCluster
        with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
                          scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                          local_directory=folder) as cluster, Client(cluster) as client:
            study(client=client)
    else:
        study(workers=int(engine))
"""


def untimed(rows):
    return [row | {"seconds": None} for row in rows]


def marks(folder):
    """The seeds that were built since the last look."""
    found = sorted(folder.glob("built-*"))
    for path in found:
        path.unlink()
    return [int(path.name[-1]) for path in found]


@contextmanager
def killed_on_exit(command):
    process = subprocess.Popen(command, start_new_session=True)
    try:
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.skipif(os.name != "posix", reason="it kills a process group")
@pytest.mark.parametrize("engine", ["2", "dask"])
def test_a_killed_study_resumes_to_the_rows_of_an_unbroken_one(engine, tmp_path):
    if engine == "dask":
        pytest.importorskip("distributed")
    (tmp_path / "study.py").write_text(STUDY)
    command = [sys.executable, tmp_path / "study.py", tmp_path]
    with killed_on_exit([*command, engine, "broken"]) as process:
        deadline = time.monotonic() + 120
        while len(list(tmp_path.glob("broken/scores-*"))) < 5:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
    assert marks(tmp_path) == [0, 1, 2]
    (tmp_path / "go").touch()
    resumed = json.loads(subprocess.check_output([*command, engine, "broken"]))
    assert marks(tmp_path) == [3, 4, 5]
    unbroken = json.loads(subprocess.check_output([*command, "1", "unbroken"]))
    assert untimed(resumed) == untimed(unbroken)
    assert [row["error"] for row in resumed] == [None] * 8


def failing_methods():
    """They are local functions, so that workers need not import this file."""

    def raises(env, timesteps, seed):
        return [0] * 6 if seed else 1 / 0

    def dies(env, timesteps, seed):
        return [0] * 6 if seed else os._exit(1)

    return [raises, dies, "optimal", "uniform"]


def check_only_two_fail(**where):
    with pytest.warns(FailedJobs, match="2 of 6 jobs failed. raises, seed 0: ZeroDivisionError"):
        result = compare(MODEL, failing_methods(), seeds=2, cache=None, **where)
    assert [row["gain"] is None for row in result.rows] == [True, False, True, False, False, False]
    assert "Failed: dies, seed 0" in str(result)


def test_an_error_or_a_dead_worker_sinks_only_its_own_job():
    check_only_two_fail(workers=2)


def test_on_dask_too_a_failure_sinks_only_its_own_job(tmp_path):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0", "allowed_failures": 0}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, scheduler_kwargs=scheduler, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        check_only_two_fail(client=client)


@pytest.fixture
def builds(monkeypatch):
    """The jobs that are really built."""
    built, build = [], jobs._build
    monkeypatch.setattr(jobs, "_build", lambda job: built.append(job) or build(job))
    return built


def drawn(env, timesteps, seed, spread=1.0, unused=None):
    return np.random.default_rng([seed, timesteps]).dirichlet([spread, spread], 6)


@pytest.mark.parametrize(
    "change, rebuilt",
    [
        ({}, 0),
        ({"rollouts": 1000}, 0),
        ({"seeds": 2}, 1),
        ({"timesteps": 11}, 1),
        ({"max_gain_loss": 0.1}, 1),
        ({"env": MODEL.replace(r=MODEL.r + np.eye(6, 2))}, 2),
        ({"env": families.machine_replacement(ages=6, wear=0.5)}, 2),
        ({"methods": {"mine": Method(drawn, version=2)}}, 1),
        ({"methods": {"mine": Method(drawn, version=1, spread=2.0)}}, 1),
        ({"methods": {"table": [1] * 6}}, 0),
    ],
)
def test_what_changed_is_done_again_and_nothing_else(change, rebuilt, builds, tmp_path):
    methods = {"softmax": "softmax", "mine": Method(drawn, version=1), "table": [0] * 6}
    first = {"env": MODEL, "methods": methods, "timesteps": 10, "seeds": 1, "workers": 1}
    compare(**first, cache=tmp_path)
    builds.clear()
    second = compare(**first | change, cache=tmp_path)
    assert len(builds) == rebuilt
    assert untimed(second.rows) == untimed(compare(**first | change, cache=None).rows)


@pytest.mark.parametrize("method", [drawn, Method(drawn, version=1, unused=print)])
def test_a_job_whose_change_could_go_unnoticed_is_never_kept(method, builds, tmp_path):
    for _ in range(2):
        compare(MODEL, [method], seeds=1, workers=1, cache=tmp_path)
    assert len(builds) == 2


def test_new_code_plans_again(builds, tmp_path, monkeypatch):
    compare(MODEL, ["optimal"], workers=1, cache=tmp_path)
    monkeypatch.setattr(store, "_own_software", lambda: "edited")
    compare(MODEL, ["optimal"], workers=1, cache=tmp_path)
    assert len(builds) == 2


def test_a_damaged_file_is_replaced(builds, tmp_path):
    first = compare(MODEL, ["optimal"], workers=1, cache=tmp_path)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:50])
    for _ in range(2):
        assert untimed(compare(MODEL, ["optimal"], workers=1, cache=tmp_path).rows) == untimed(first.rows)
    assert len(builds) == 2


def test_a_store_of_the_first_release_serves_its_trained_policy_but_not_its_plan(builds, tmp_path, monkeypatch):
    """Release 0.1.0 wrote it for this very call, with its default criterion and with the same stand-in for versions."""
    pytest.importorskip("stable_baselines3")
    shutil.copytree(Path(__file__).with_name("released") / "store", tmp_path / "store")
    monkeypatch.setattr(store, "training_software", lambda: ("fixed",))
    result = compare(
        families.forest(3), ["fast-mixing", "a2c"], 512, 1, rollouts=1000, workers=1, cache=tmp_path / "store"
    )
    assert [job.label for job in builds] == ["fast-mixing"]
    assert (result.rows[1]["gain"], result.rows[1]["seconds"]) == pytest.approx((3.0976286, 2.0560598))
