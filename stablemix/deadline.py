"""The time limit, Ctrl-C and the progress bar of one planning call."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import Any

from stablemix.errors import ModelError
from stablemix.progress import progress_bar
from stablemix.threads import one_blas_thread


class OutOfTime(Exception):
    """Unwinds to the enclosing `Deadline.working`."""


class Deadline:
    """`outcome` is "finished" unless some work was cut short by the "time_limit" or was "interrupted"."""

    def __init__(self, time_limit: float | None = None) -> None:
        if time_limit is not None and not (isinstance(time_limit, Real) and time_limit >= 0):
            raise ModelError(f"time_limit must be 0 or more seconds, not {time_limit!r}.")
        self.limit = time_limit
        self._end = math.inf if time_limit is None else time.monotonic() + time_limit
        self.outcome, self.stopped = "finished", False
        self._bar: Any = None

    @property
    def seconds_left(self) -> float:
        return self._end - time.monotonic()

    def tick(self) -> None:
        if self.stopped or self.seconds_left <= 0:
            raise OutOfTime
        if self._bar is not None:
            self._bar.update()

    def overtime(self) -> "Deadline":
        """A little more time, in which to check the policy that this deadline cut short."""
        return Deadline(None if self.limit is None else max(self.seconds_left, 0) + max(1.0, self.limit / 10))

    @contextmanager
    def share(self, fraction: float) -> Iterator["Deadline"]:
        """A deadline with a part of the time that is left, so that later work still gets its turn."""
        part = Deadline(max(self.seconds_left, 0) * fraction)
        yield part
        if part.stopped:
            self.outcome, self.stopped = part.outcome, part.outcome == "interrupted"

    @contextmanager
    def working(self, description: str) -> Iterator[None]:
        """Run a block that may be cut short."""
        with ExitStack() as stack:
            self._bar = stack.enter_context(progress_bar(description))
            stack.enter_context(one_blas_thread())
            stack.callback(_RUNNING.reset, _RUNNING.set(self))
            try:
                yield
            except OutOfTime:
                self.outcome, self.stopped = self.outcome if self.stopped else "time_limit", True
            except KeyboardInterrupt:
                self.outcome, self.stopped = "interrupted", True
        self._bar = None


_RUNNING: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


def check_deadline() -> None:
    """For long computations that a planner may call: stop if the deadline that is `working` has passed."""
    running = _RUNNING.get()
    if running is not None and running.seconds_left <= 0:
        raise OutOfTime
