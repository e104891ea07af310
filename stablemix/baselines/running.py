"""`compare`: turn methods and seeds into jobs, and finish those that are not on disk."""

import warnings
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from stablemix.baselines.comparison import Comparison
from stablemix.baselines.engines import finish
from stablemix.baselines.jobs import Job, Outcome
from stablemix.baselines.methods import DEFAULT_LEARNERS, DEFAULT_PLANNERS, resolve
from stablemix.baselines.store import Store
from stablemix.envs import model_to_plan
from stablemix.errors import ModelError
from stablemix.files import FilePath
from stablemix.parameters import choice, whole
from stablemix.planning import CRITERIA, DEFAULT_CRITERION, DEFAULT_DELTA, DEFAULT_GAIN_LOSS, optimal_plan
from stablemix.planning.options import OPTIONS
from stablemix.progress import progress_bar
from stablemix.rollouts.measure import MOST_ROLLOUTS
from stablemix.rollouts.sb3 import HOW_TO_INSTALL, has_sb3

if TYPE_CHECKING:
    from distributed import Client

CACHE = ".stablemix_cache"
MOST_SEEDS = 10_000


class FailedJobs(UserWarning):
    """Some jobs of a comparison failed. Their rows hold the errors."""


def compare(
    env: object,
    methods: object = None,
    timesteps: int = 100_000,
    seeds: int = 5,
    *,
    delta: float = DEFAULT_DELTA,
    max_gain_loss: float = DEFAULT_GAIN_LOSS,
    criterion: str = DEFAULT_CRITERION,
    max_recovery_cost: float | None = None,
    effort: float = 1.0,
    end_reward: float | None = None,
    rollouts: int = 1_000_000,
    workers: int | None = None,
    client: "Client | None" = None,
    cache: FilePath | None = CACHE,
) -> Comparison:
    """Run each method on one model, and score every policy exactly.

    Planners are given P and r. Learners get only samples of the same continuing task.

    Args:
        env: An `MDP`, or an environment with a known model.
        methods: A list, or a dict by label, of names, `Method`s, policy tables, agents, and functions
            `(env, timesteps, seed)` that return one. By default, the planners and, if installed, PPO, A2C and DQN.
        timesteps: The environment steps that each learner may take.
        seeds: How many times each learner and function runs, with seeds 0, 1, ... Planners run once.
        delta: For "surrogate" and "stable-lp".
        max_gain_loss: For "fast-mixing", "softmax", "epsilon-greedy" and "learning".
        criterion: For "fast-mixing", "softmax", "epsilon-greedy", "learning" and the frontier.
        max_recovery_cost: For the planners that limit it, "learning" and the frontier. By default, each one's own.
        effort: For "stable-lp", "fast-mixing", "learning" and the frontier.
        end_reward: Added to the reward of each step that ends an episode, for every method.
        rollouts: How many measure each policy's rate of decay.
        workers: How many processes. By default, one for each core. With 1, jobs run in this process.
        client: A Dask `Client`, to run the jobs on its cluster.
        cache: The folder that keeps finished jobs, so that a second call resumes. None keeps nothing.

    Returns:
        A row for each method, policy and seed. A job that fails has a row with its error, and gives a warning.

    Raises:
        ModelError: If the model or a method is not valid, or reward per step cannot see the end of an episode.
        ImportError: If a learner is named, but Stable-Baselines3 is not installed.
        KeyboardInterrupt: On Ctrl-C. The jobs that had finished are kept.

    Examples:
        >>> from stablemix.envs.families import forest
        >>> result = compare(forest(3), ["optimal", "uniform"], workers=1, cache=None)
        >>> [round(row["gain"], 2) for row in result.rows]
        [3.24, 0.73]
    """
    timesteps, seeds = whole("timesteps", timesteps, 1), whole("seeds", seeds, 1, MOST_SEEDS)
    rollouts, workers = whole("rollouts", rollouts, 2, MOST_ROLLOUTS), _checked_workers(workers, client)
    mdp = model_to_plan(env, end_reward)
    mdp.require_steps("compare", "frontier(mdp) sets the plans beside the optimum and the simple rules.")
    given = {"delta": delta, "max_gain_loss": max_gain_loss, "criterion": choice("criterion", criterion, CRITERIA)}
    search: dict[str, Any] = {"max_recovery_cost": max_recovery_cost, "effort": effort}
    given |= search
    shared = {name: None if value is None else OPTIONS[name].check(mdp, name, value) for name, value in given.items()}
    resolved = resolve(default_methods() if methods is None else methods, mdp, env, shared)
    optimum = optimal_plan(mdp)
    jobs = [
        Job(label, method, mdp, optimum.bias, timesteps, seed, rollouts)
        for label, method in resolved.items()
        for seed in (range(seeds) if method.is_seeded else [None])
    ]
    outcomes = _outcomes(jobs, Store(cache, mdp), workers, client)
    settings = {"timesteps": timesteps, "seeds": seeds, "rollouts": rollouts, "end_reward": end_reward} | shared
    trace = partial(compare, mdp, ["frontier"], rollouts=rollouts, workers=1, cache=cache, **search)
    result = Comparison(getattr(getattr(env, "spec", None), "id", None), settings, outcomes, optimum.gain, trace)
    if result.failures:
        warnings.warn(
            f"{len(result.failures)} of {len(jobs)} jobs failed. {result.failures[0]}", FailedJobs, stacklevel=2
        )
    return result


def _checked_workers(workers: int | None, client: "Client | None") -> int | None:
    if client is not None and not hasattr(client, "scheduler_info"):
        raise ModelError(f"client must be a Dask Client, such as Client(cluster), not {client!r}.")
    if client is not None and workers is not None:
        raise ModelError("workers counts local processes, so it cannot be combined with a Dask cluster.")
    return None if workers is None else whole("workers", workers, 1)


def default_methods() -> tuple[str, ...]:
    if has_sb3():
        return DEFAULT_PLANNERS + DEFAULT_LEARNERS
    warnings.warn(f"PPO, A2C and DQN are left out, as they need Stable-Baselines3. {HOW_TO_INSTALL}", stacklevel=3)
    return DEFAULT_PLANNERS


def _outcomes(jobs: list[Job], store: Store, workers: int | None, client: "Client | None") -> dict[Job, Outcome]:
    """Only this process writes, so a cluster needs no shared disk."""
    outcomes = {job: job.so_far for job in (replace(job, so_far=store.load(job)) for job in jobs)}
    waiting = [job for job in outcomes if job.so_far.scores is None]
    with progress_bar("Comparing", len(waiting), "job") as bar, closing(finish(waiting, workers, client)) as finished:
        for job, outcome in finished:
            store.save(job, outcome)
            outcomes[job] = outcome
            bar.update()
    return outcomes
