"""The planners beside those of an earlier release. Both get the same arrays, and today's code judges both policies."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from models import garnet, queue, thermostat
from running import duration

import stablemix
from stablemix.envs import families

TODAY = Path(stablemix.__file__).parents[1]


class Case(NamedTuple):
    """The earlier release runs with the first options. Today's runs with each."""

    name: str
    model: Callable
    agent: str
    options: dict[str, dict]


class Run(NamedTuple):
    seconds: float
    result: stablemix.Evaluation


FAST = "FastMixingAgent", {"SLEM": {"criterion": "slem"}, "default": {}}
STABLE = "StableLPAgent", {"δ = 0.1": {"delta": 0.1}}
CASES = [
    Case("thermostat 104", partial(thermostat, 104), *FAST),
    Case("fridge", families.fridge, *FAST),
    Case("queue 2,000", partial(queue, 2000), *FAST),
    Case("thermostat 1,260", partial(thermostat, 1260), *FAST),
    Case("thermostat 10,560", partial(thermostat, 10_560), *FAST),
    Case("garnet 1,030", partial(garnet, 1030), *FAST),
    Case("garnet 10,300", partial(garnet, 10_300), *FAST),
    Case("thermostat 104", partial(thermostat, 104), *STABLE),
    Case("garnet 10,300", partial(garnet, 10_300), *STABLE),
]


def planned(checkout: Path, mdp: stablemix.MDP, agent: str, options: dict) -> Run:
    """One plan in a fresh process, so the time includes loading any compiled code from its cache."""
    with tempfile.TemporaryDirectory() as folder:
        sp.save_npz(f"{folder}/P.npz", mdp.P, compressed=False)
        np.save(f"{folder}/r.npy", np.where(mdp.mask, mdp.r, -np.inf))
        command = [sys.executable, Path(__file__).with_name("plan_once.py"), folder, agent, json.dumps(options)]
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        answer = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
        if Path(answer["package"]).resolve().parents[1] != checkout.resolve():
            raise SystemExit(f"Python imported {answer['package']}, not the package in {checkout}.")
        return Run(answer["seconds"], stablemix.evaluate(mdp, np.load(f"{folder}/policy.npy")))


def table(earlier: Path, words: list[str]) -> Iterator[str]:
    yield "| Plan | Earlier | Today | Ratio | SLEM, earlier and today | Gain lost, earlier and today |"
    yield "|---|---|---|---|---|---|"
    ratios = []
    for case in CASES:
        name = f"{case.agent}, {case.name}"
        if words and not any(word in name for word in words):
            continue
        mdp = case.model()
        best = stablemix.optimal_plan(mdp).gain
        before = planned(earlier, mdp, case.agent, next(iter(case.options.values())))
        for label, options in case.options.items():
            now = planned(TODAY, mdp, case.agent, options)
            ratios.append(before.seconds / now.seconds)
            slems = ", ".join(f"{run.result.slem:.6g}" for run in (before, now))
            losses = ", ".join(f"{(best - run.result.gain) / abs(best):.2%}" for run in (before, now))
            cells = f"{name}, {label}", duration(before.seconds), duration(now.seconds), f"{ratios[-1]:.3g}×"
            yield f"| {' | '.join(cells)} | {slems} | {losses} |"
    if ratios:
        yield f"\nGeometric mean {geometric_mean(ratios):.3g}×, least {min(ratios):.3g}×."
