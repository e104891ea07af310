"""Run one contestant in a process of its own."""

import math
import multiprocessing
import resource
import sys
import time
import warnings
from typing import NamedTuple

from jobs import Job


class Outcome(NamedTuple):
    seconds: float
    answer: float | None  # None: it did not finish
    megabytes: float
    remark: str = ""


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def measure(job: Job, name: str, connection) -> None:
    """The best of up to five runs within about a second. Preparing the input is not timed.

    The first run may load code, so there is a second one unless it took over three seconds.
    """
    warnings.simplefilter("ignore")
    try:
        run, times = job.contestants[name](job.model()), []
        connection.send(None)
        while len(times) < 5 and sum(times) < (3 if len(times) < 2 else 1):
            started = time.perf_counter()
            result = run()
            times.append(time.perf_counter() - started)
            if callable(result):  # reading the answer out is not part of the job
                result = result()
            answer, remark = result if isinstance(result, tuple) else (result, "")
            peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
            connection.send(
                Outcome(min(times), float(answer), peak / (2**20 if sys.platform == "darwin" else 2**10), remark)
            )
    except Exception as error:  # a peer's failure is a result
        connection.send(None)
        connection.send(Outcome(math.inf, None, 0, type(error).__name__))


def isolated(job: Job, name: str, patience: float | None) -> Outcome:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=measure, args=(job, name, sender))
    process.start()
    sender.close()
    outcome = Outcome(math.inf, None, 0, "crashed")
    try:
        receiver.recv()
        while receiver.poll(patience):
            outcome = receiver.recv() or outcome
        outcome = Outcome(patience or math.inf, None, 0, "unfinished")
    except EOFError:
        pass
    process.kill()
    process.join()
    return outcome
