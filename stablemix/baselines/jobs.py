"""One job: build a method's policies for one seed, and score them. It needs no disk and no other job."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym

from stablemix import agents
from stablemix.arrays import Floats
from stablemix.baselines.learners import LEARNERS, train
from stablemix.baselines.methods import PLANNERS, Built, Method, plans_of
from stablemix.envs import TabularEnv
from stablemix.envs.registry import TIME_LIMIT
from stablemix.evaluation import evaluate
from stablemix.mdp import MDP
from stablemix.rollouts import Measurement, measure_mixing
from stablemix.rollouts.sb3 import isolated_torch, no_log_folders
from stablemix.threads import one_blas_thread

# Stable-Baselines3 draws from global generators, so two jobs in one process would change each other's results.
_ONE_AT_A_TIME = threading.RLock()


@dataclass(frozen=True, eq=False)
class Outcome:
    """As much of a job as has been done."""

    built: Built | None = None
    scores: dict[str, dict[str, Any]] | None = None
    error: str | None = None


@dataclass(frozen=True, eq=False)
class Job:
    label: str
    method: Method
    mdp: MDP
    optimal_bias: Floats
    timesteps: int
    seed: int | None
    rollouts: int
    so_far: Outcome = Outcome()

    def failed(self, error: BaseException) -> Outcome:
        return replace(self.so_far, error=f"{type(error).__name__}: {error}")


def run(job: Job) -> Outcome:
    """Do what remains. One thread makes the results the same wherever the job runs."""
    with _ONE_AT_A_TIME, one_blas_thread():
        try:
            built = job.so_far.built or _build(job)
            job = replace(job, so_far=Outcome(built))
            return Outcome(built, {name: _score(job, table) for name, table in built.policies.items()})
        except (Exception, SystemExit) as error:
            return job.failed(error)


def _build(job: Job) -> Built:
    if job.method.name in LEARNERS:
        import_module("stable_baselines3")  # so that its import is not timed
    with isolated_torch() if "torch" in sys.modules else nullcontext(), no_log_folders(), _insisting_on_ctrl_c():
        began = time.perf_counter()
        result, steps = _result_and_steps(job)
        seconds = time.perf_counter() - began
    if any(plan.status == "interrupted" for plan in plans_of(result).values()):
        raise KeyboardInterrupt
    return Built.of(result, job.mdp, TabularEnv(job.mdp), seconds, steps)


@contextmanager
def _insisting_on_ctrl_c() -> Iterator[None]:
    """A planner answers Ctrl-C with its best policy so far, which is no result to compare. So raise it again."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed = False

    def interrupt(number: int, frame: object) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if pressed:
            raise KeyboardInterrupt


def _result_and_steps(job: Job) -> tuple[object, int]:
    name, options = job.method.name, job.method.options
    if name in PLANNERS:
        planner, _ = PLANNERS[name]
        return planner(job.mdp, **options), 0
    if name in LEARNERS:
        model = train(name, job.mdp, job.timesteps, job.seed or 0, **options)
        return model, model.num_timesteps
    counted = _Counted(job.mdp)
    build = partial(_learn, period=job.mdp.period) if name == "learning" else job.method.source
    result = build(gym.wrappers.TimeLimit(counted, TIME_LIMIT), job.timesteps, job.seed, **options)
    return result, max(counted.steps, getattr(result, "num_timesteps", 0))


def _learn(env: gym.Env, timesteps: int, seed: int | None, **options: Any) -> agents.LearningAgent:
    return agents.LearningAgent(env, seed=seed, **options).learn(timesteps)


class _Counted(gym.Wrapper):
    """Counts the steps that a method takes."""

    preserves_model = True

    def __init__(self, mdp: MDP) -> None:
        super().__init__(TabularEnv(mdp))
        self.steps = 0

    def step(self, action: Any) -> Any:
        self.steps += 1
        return self.env.step(action)


def measure(job: Job, policy: Floats) -> Measurement:
    return measure_mixing(job.mdp, policy, rollouts=job.rollouts, seed=job.seed or 0, cohort=True)


def _score(job: Job, policy: Floats) -> dict[str, Any]:
    evaluation, measured = evaluate(job.mdp, policy), measure(job, policy)
    recovery_cost = float((job.optimal_bias - evaluation.bias)[job.mdp.analysed].max())
    exact = evaluation.headline() | {"recovery_cost": recovery_cost}
    low, high = measured.rate_interval or (None, None)
    return exact | {"rate": measured.rate, "rate_low": low, "rate_high": high, "exact_rate": measured.exact_rate}
