"""Time `recover` on fleets after a blackout, beside HiGHS on the same linear program.

    python scripts/benchmark_recovery.py [--highs-seconds 600] [--only fridge-400 ...]

Times are CPU seconds on one thread. Those of `recover` include finding the optimal policy, which HiGHS is given.
"""

import argparse
import runpy
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

import stablemix as sm

Reference = runpy.run_path(str(Path(__file__).parent.parent / "tests" / "recovery_reference.py"))["Reference"]
MOST_STATES_FOR_HIGHS = 400
HIGHS_METHODS = ("highs-ipm", "highs-ds")


class Case(NamedTuple):
    family: str
    parameters: dict[str, float]
    blackout: int
    peak: float
    steps: int
    epsilon: float


CASES = {
    "fridge-180": Case("Fridge", {}, 20, 0.5, 40, 0.01),
    "fridge-400": Case("Fridge", {"levels": 100}, 20, 0.5, 100, 0.01),
    "thermostat-400": Case("Thermostat", {"levels": 40, "weathers": 5}, 40, 0.7, 100, 0.01),
    "thermostat-2000": Case("Thermostat", {"levels": 50, "weathers": 20}, 50, 0.7, 100, 0.01),
    "fridge-10000": Case("Fridge", {"levels": 2500}, 20, 0.5, 100, 0.01),
    "thermostat-10000": Case("Thermostat", {"levels": 50, "weathers": 100}, 50, 0.7, 100, 0.01),
}


def measure(case: Case, highs_seconds: float) -> str:
    mdp = sm.MDP.from_env(gym.make(f"stablemix/{case.family}-v0", **case.parameters))
    start = sm.after_forcing(mdp, "off", case.blackout)
    limit = sm.Limit(actions=["on"], at_most=case.peak)
    began = time.process_time()
    schedule = sm.recover(mdp, start, steps=case.steps, epsilon=case.epsilon, limits=limit)
    cost, bound = schedule.cost, schedule.lower_bound
    seconds = time.process_time() - began
    line = f"{case.steps} steps, {schedule.status} in {seconds:.2f} s, cost {cost:.5g}, bound {bound:.5g}"
    if mdp.n_states > MOST_STATES_FOR_HIGHS or highs_seconds == 0:
        return line
    limits = [(schedule.limits[0].quantity, -np.inf, case.peak)]
    reference = Reference(mdp, schedule.then.policy, start, limits, ahead=0)  # later steps would only slow HiGHS
    options = {"time_limit": highs_seconds}
    for method in HIGHS_METHODS:
        began = time.process_time()
        try:
            result = f"cost {reference.least_cost(case.steps, case.epsilon, method, options):.5g}"
        except RuntimeError as error:
            result = f"no answer ({error})"
        taken = time.process_time() - began
        line += f"\n    {method}: {taken:.1f} s, {taken / seconds:.0f} times as long, {result}"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--highs-seconds", type=float, default=600, help="for each of HiGHS's methods; 0 skips them")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    measure(CASES["fridge-180"], 0)  # imports, and compiles the passes if they are not yet on disk
    with threadpool_limits(1):
        for name in args.only:
            print(f"{name}: {measure(CASES[name], args.highs_seconds)}", flush=True)


if __name__ == "__main__":
    main()
