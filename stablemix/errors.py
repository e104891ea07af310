"""The two errors that stablemix raises on purpose."""

from typing import Any


class ModelError(ValueError):
    """A model, chain, policy or file is not valid. The message names the cause and the place."""


class PlanningError(RuntimeError):
    """A request cannot be met.

    Args:
        message: The cause, and what can be had.
        best: The nearest plan or schedule that was reached, if there is one. It is kept as the attribute `best`.
    """

    def __init__(self, message: str, best: Any = None) -> None:
        super().__init__(message)
        self.best = best
