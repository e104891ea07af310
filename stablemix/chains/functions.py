"""The public functions of a chain: a square matrix of transition probabilities, dense or sparse."""

import warnings

import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, Numbers, as_law, as_sparse, check_size, normalised_rows
from stablemix.chains.chain import Chain
from stablemix.chains.mixing import AtLeast
from stablemix.errors import ModelError


def stationary(chain: Numbers, initial: Numbers | None = None) -> Floats:
    """The law η with η M = η. Tiny masses keep their relative accuracy.

    With several recurrent classes it depends on the start, so `initial` (a state or a law) is needed.

    >>> stationary([[0.9, 0.1], [0.3, 0.7]])
    array([0.75, 0.25])
    """
    checked = _checked(chain, initial)
    if initial is None and checked.blocks.n_classes > 1:
        first, second = checked.blocks.heaviest(-np.arange(checked.n, dtype=float))[:2]
        raise ModelError(
            f"The chain has {checked.blocks.n_classes} recurrent classes (states {first} and {second} never meet), "
            "so its long-run law depends on the start. Pass initial=."
        )
    return checked.stationary


def slem(chain: Numbers) -> float:
    """The second largest modulus among the eigenvalues. It warns if that cannot be had to 1e-6.

    It is exactly 1 for a chain that is periodic or has several recurrent classes.

    >>> round(slem([[0.9, 0.1], [0.3, 0.7]]), 12)
    0.6
    """
    mode = _checked(chain).mode
    if mode.error > 1e-6:
        warnings.warn(
            f"The SLEM {mode.value:.6g} may be off by {mode.error:.1g}: the eigenvalue is defective, "
            "or the eigensolver did not converge. mixing_time does not have this weakness.",
            stacklevel=2,
        )
    return mode.value


def mixing_time(
    chain: Numbers, epsilon: float = 0.25, start: Numbers | None = None, *, exact: bool = False
) -> int | float:
    """The first step at which every start (or the given state or law) is within `epsilon` of η in total variation.

    It is infinite if that never happens. Where trying every start would take more than some seconds, the result
    is an `AtLeast`, an int that prints as "≥41", unless `exact` is true.

    >>> mixing_time([[0.9, 0.1], [0.3, 0.7]])
    3
    """
    checked = _checked(chain, start)
    steps = checked.mixing_time(epsilon, None if start is None else checked.initial, exact)
    if isinstance(steps, AtLeast) and start is not None:
        warnings.warn(f"The chain had not mixed after {steps - 1:,} steps, so this is a lower bound.", stacklevel=2)
    return steps


def tv_curve(chain: Numbers, steps: int, start: Numbers | None = None) -> Floats:
    """The total variation from η at t = 0, ..., steps: from a state or a law, or else the worst at each step.

    >>> tv_curve([[0.9, 0.1], [0.3, 0.7]], 2)
    array([0.75, 0.45, 0.27])
    """
    checked = _checked(chain, start)
    return checked.tv_curve(steps, None if start is None else checked.initial)


def _checked(chain: Numbers, start: Numbers | None = None) -> Chain:
    if isinstance(chain, sp.sparray | sp.spmatrix):
        check_size(max(1, *chain.shape), 1)
    matrix = as_sparse(chain, "The chain")
    n = matrix.shape[0]
    if matrix.shape != (n, n) or n == 0:
        raise ModelError(f"A chain must be a square matrix with at least one state, but has shape {matrix.shape}.")
    if isinstance(start, int | np.integer):
        if not 0 <= start < n:
            raise ModelError(f"The chain has no state {start}; its states are 0 to {n - 1}.")
        start = np.eye(1, n, int(start))[0]
    law = None if start is None else as_law(start, n, "The start")
    return Chain(normalised_rows(matrix, "Row {} of the chain".format, "next state {}".format), law)
