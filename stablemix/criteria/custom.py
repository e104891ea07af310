"""A user's own criterion: a smooth function of the dense chain and its stationary law."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from stablemix.arrays import Floats, as_floats
from stablemix.criteria.base import Criterion, Differentiable, Gradient, Iterate, Progress, Stage
from stablemix.errors import ModelError
from stablemix.evaluation import Evaluation

CriterionFunction: TypeAlias = Callable[[Floats, Floats], tuple[float, ArrayLike, ArrayLike | None]]

MOST_STATES = 5000  # a dense chain of this size takes 200 MB, and so does its gradient


@dataclass(frozen=True, eq=False)
class Custom(Criterion):
    """`function(chain, law)` returns (value, ∂value/∂chain, ∂value/∂law). It is None in a plan that was loaded."""

    function: CriterionFunction | None = None

    name = "custom"
    label = "criterion"

    def value(self, result: Evaluation) -> float:
        _check_size(result.chain.n)
        return self._call(result.chain.matrix.toarray(), result.chain.stationary)[0]

    def stages(self, progress: Callable[[], Progress]) -> Iterator[Stage]:
        for evaluations in progress().tuning.custom_stages:
            yield Stage(self.approximation, evaluations, 0.2 * abs(self.approximation(progress().chain)[0]) or 1.0)

    def scale(self, value: float) -> float:
        """Nothing is known of the function's zero, so every improvement counts."""
        return 0.0

    def format(self, result: Evaluation) -> str:
        return "not saved" if self.function is None else f"{self.value(result):.6g}"

    def approximation(self, chain: Iterate) -> Differentiable:
        layout = chain.layout
        value, d_chain, d_law = self._call(layout.dense(chain.entries), chain.law)

        def gradient() -> Gradient:
            entries = d_chain[layout.rows, layout.columns]
            for name, values in (("d_chain", entries), ("d_law", d_law)):
                if not np.isfinite(values).all():
                    raise ModelError(f"The criterion's {name} holds NaN or infinity where its value is {value:.6g}.")
            return Gradient(entries, d_law)

        return value, gradient

    def _call(self, matrix: Floats, law: Floats) -> tuple[float, Floats, Floats]:
        if self.function is None:
            raise ModelError("This plan's criterion was a function, and files hold no code. Plan again to use it.")
        returned, n = self.function(matrix, law.copy()), len(law)
        if not isinstance(returned, tuple | list) or len(returned) != 3:
            raise ModelError(f"The criterion must return (value, d_chain, d_law), not a {type(returned).__name__}.")
        value = float(_shaped(returned[0], "value", ()))
        if math.isnan(value):
            raise ModelError(
                "The criterion's value is NaN. It is also called on the optimal policy, whose chain may be periodic "
                "and whose law may have zeros: return math.inf where it is not defined."
            )
        d_law = np.zeros(n) if returned[2] is None else _shaped(returned[2], "d_law", (n,))
        return value, _shaped(returned[1], "d_chain", (n, n)), d_law


def _shaped(values: ArrayLike, name: str, shape: tuple[int, ...]) -> Floats:
    array = as_floats(values, f"The criterion's {name}")
    if array.shape != shape:
        raise ModelError(f"The criterion's {name} must have shape {shape}, but has {array.shape}.")
    return array


def _check_size(n: int) -> None:
    if n > MOST_STATES:
        raise ModelError(f"A criterion function takes a dense chain, of {MOST_STATES:,} states at most, not {n:,}.")
