"""The two errors that stablemix raises on purpose."""

from typing import Any


class ModelError(ValueError):
    """A model, chain, policy or file is not valid. The message names the cause and the place."""


class PlanningError(RuntimeError):
    """A request cannot be met. `best` holds the nearest plan that was reached, if there is one."""

    def __init__(self, message: str, best: Any = None) -> None:
        super().__init__(message)
        self.best = best
