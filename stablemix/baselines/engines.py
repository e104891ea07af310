"""Run jobs in this process, on local cores through joblib, or on a Dask cluster. Outcomes come as they finish."""

from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from stablemix.baselines.jobs import Job, Outcome, run

if TYPE_CHECKING:
    from distributed import Client

Attempts = Iterator[tuple[Job, Outcome | Exception]]  # an exception means that the job's worker was lost


def finish(jobs: Sequence[Job], workers: int | None, client: "Client | None") -> Generator[tuple[Job, Outcome]]:
    """A worker that dies takes other jobs with it, so each job that is lost gets another try, alone."""
    if workers == 1:
        yield from ((job, run(job)) for job in jobs)
        return
    attempt = partial(_on_cores, workers, len(jobs)) if client is None else partial(_on_dask, client)
    lost = []
    for job, outcome in attempt(jobs):
        if isinstance(outcome, Outcome):
            yield job, outcome
        else:
            lost.append(job)
    for job in lost:
        ((_, outcome),) = attempt([job])
        yield job, outcome if isinstance(outcome, Outcome) else job.failed(outcome)


def _on_cores(workers: int | None, n_jobs: int, jobs: Sequence[Job]) -> Attempts:
    """When the pool breaks, the jobs that may have been running are lost, and the others go to a new pool."""
    from joblib import Parallel, cpu_count, delayed

    count = max(2, min(workers or cpu_count(), n_jobs))  # joblib runs a pool of one in this very process
    waiting = dict(enumerate(jobs))
    while waiting:
        pool = Parallel(count, "loky", return_as="generator_unordered", batch_size=1, max_nbytes=None)
        try:
            for place, outcome in pool([delayed(_numbered)(place, job) for place, job in waiting.items()]):
                yield waiting.pop(place), outcome
        except Exception as error:
            for place in list(waiting)[:count]:
                yield waiting.pop(place), error


def _numbered(place: int, job: Job) -> tuple[int, Outcome]:
    return place, run(job)


def _on_dask(client: "Client", jobs: Sequence[Job]) -> Attempts:
    from distributed import as_completed

    futures = {}
    try:
        for job in jobs:
            try:
                futures[client.submit(run, job, pure=False)] = job
            except TypeError as error:  # it cannot be sent
                yield job, error
        for future in as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = error
            yield futures.pop(future), outcome
    finally:
        if futures:
            client.cancel(list(futures))


def connect(address: str) -> "Client":
    """A client of the Dask scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError as error:
        advice = 'In your clone of stablemix, run: pip install -e ".[dask]"'
        raise ImportError(f"A cluster needs Dask, which is not installed. {advice}") from error
    return Client(address, set_as_default=False)
