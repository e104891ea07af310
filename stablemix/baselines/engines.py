"""Run jobs in this process, on local cores through joblib, or on a Dask cluster. Outcomes come as they finish."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any

from stablemix.baselines.jobs import Job, Outcome, run

Finished = tuple[Job, Outcome]


def finish(jobs: Sequence[Job], workers: int | None, client: Any) -> Generator[Finished, None, None]:
    if client is not None:
        yield from _on_dask(jobs, client)
    elif workers == 1:
        yield from ((job, run(job)) for job in jobs)
    elif jobs:
        yield from _on_cores(jobs, workers)


def _on_cores(jobs: Sequence[Job], workers: int | None) -> Iterator[Finished]:
    """A worker that dies takes the whole pool with it. The jobs that may have been running then go one at a time."""
    from joblib import cpu_count

    count = max(2, min(workers or cpu_count(), len(jobs)))  # joblib runs a pool of one in this very process
    waiting = dict.fromkeys(jobs)
    while waiting:
        try:
            for job, outcome in _in_pool(list(waiting), count):
                del waiting[job]
                yield job, outcome
        except Exception:
            for job in list(waiting)[:count]:
                del waiting[job]
                yield _alone(job, count)


def _alone(job: Job, count: int) -> Finished:
    try:
        (finished,) = _in_pool([job], count)
    except Exception as error:
        return job, job.failed(error)
    return finished


def _in_pool(jobs: Sequence[Job], count: int) -> Iterator[Finished]:
    from joblib import Parallel, delayed

    pool = Parallel(count, "loky", return_as="generator_unordered", batch_size=1, max_nbytes=None)
    for place, outcome in pool(delayed(_numbered)(place, job) for place, job in enumerate(jobs)):
        yield jobs[place], outcome


def _numbered(place: int, job: Job) -> tuple[int, Outcome]:
    return place, run(job)


def _on_dask(jobs: Sequence[Job], client: Any) -> Iterator[Finished]:
    """Dask blames every job that a dead worker held, so those that it gives up on get another try, one at a time."""
    lost = []
    for job, outcome in _submitted(jobs, client):
        if isinstance(outcome, Outcome):
            yield job, outcome
        else:
            lost.append(job)
    for job in lost:
        ((_, outcome),) = _submitted([job], client)
        yield job, outcome if isinstance(outcome, Outcome) else job.failed(outcome)


def _submitted(jobs: Sequence[Job], client: Any) -> Iterator[tuple[Job, Outcome | Exception]]:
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


def connect(address: str) -> Any:
    """A client of the Dask scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError as error:
        advice = 'In your clone of stablemix, run: pip install -e ".[dask]"'
        raise ImportError(f"A cluster needs Dask, which is not installed. {advice}") from error
    return Client(address, set_as_default=False)
