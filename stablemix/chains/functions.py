"""The public functions of a chain.

A chain is a square matrix of transition probabilities whose rows sum to 1: dense, sparse, a DataFrame with the same
labels on both axes, or an `MDP` with one action. A start is a state, S probabilities, or a mapping or Series of them.
An `MDP` brings its `period` with it, or its `unit` of time, which then takes the place of a step.
"""

import warnings
from collections.abc import Hashable, Mapping
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
import scipy.sparse as sp

from stablemix import arrays
from stablemix.arrays import Floats, Ints, Labels, Numbers, Sparse
from stablemix.chains.chain import Chain
from stablemix.chains.continuous import chain_of
from stablemix.chains.mixing import LowerBound
from stablemix.errors import ModelError


@runtime_checkable
class Model(Protocol):
    """What is needed of an `MDP`, which this layer does not import."""

    P: Sparse
    states: Labels
    period: int | None
    rate: float | None

    @property
    def phase(self) -> Ints: ...


Matrix: TypeAlias = Numbers | Model


def stationary(chain: Matrix, initial: object = None) -> Floats:
    """The law η with η M = η. Tiny masses keep their relative accuracy.

    Args:
        chain: A square matrix, a labelled DataFrame, or an `MDP` with one action.
        initial: A state or a law. It is needed only where there are several recurrent classes.

    Returns:
        A probability for each state, in the order of the chain's rows.

    Raises:
        ModelError: If the chain is not valid, or if the law depends on a start that is not given.

    Examples:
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


def slem(chain: Matrix) -> float:
    """The second largest modulus among the eigenvalues. It warns if that cannot be had to 1e-6.

    It is exactly 1 for a chain that is periodic or has several recurrent classes.

    Args:
        chain: A square matrix, a labelled DataFrame, or an `MDP` with one action.

    Returns:
        A number from 0 to 1.

    Raises:
        ModelError: If the chain is not valid.

    Examples:
        >>> round(slem([[0.9, 0.1], [0.3, 0.7]]), 12)
        0.6
    """
    checked = _checked(chain)
    if checked.slem_error > 1e-6:
        warnings.warn(
            f"The SLEM {checked.slem:.6g} may be off by {checked.slem_error:.1g}: the eigenvalue is defective, "
            "or the eigensolver did not converge. mixing_time does not have this weakness.",
            stacklevel=2,
        )
    return checked.slem


def mixing_time(chain: Matrix, epsilon: float = 0.25, start: object = None, *, exact: bool = False) -> int | float:
    """The first step at which every start (or the given state or law) is within `epsilon` of η in total variation.

    Args:
        chain: A square matrix, a labelled DataFrame, or an `MDP` with one action.
        epsilon: The distance to reach.
        start: A state or a law. By default the worst state.
        exact: Try every start, however long that takes.

    Returns:
        The steps, or infinity if that never happens. Where trying every start would take more than some seconds
        and `exact` is false, it is an `AtLeast`: an int that prints as a lower bound.

    Raises:
        ModelError: If the chain, the start or `epsilon` is not valid.

    Examples:
        >>> mixing_time([[0.9, 0.1], [0.3, 0.7]])
        3
    """
    checked = _checked(chain, start)
    steps = checked.mixing_time(epsilon, None if start is None else checked.initial, exact)
    if isinstance(steps, LowerBound) and start is not None:
        warnings.warn(f"The chain had not mixed by the time {steps:g}, so this is a lower bound.", stacklevel=2)
    return steps


def tv_curve(chain: Matrix, steps: int, start: object = None) -> Floats:
    """The total variation from η at t = 0, ..., steps.

    Args:
        chain: A square matrix, a labelled DataFrame, or an `MDP` with one action.
        steps: The last step.
        start: A state or a law. By default the worst state at each step.

    Returns:
        `steps` + 1 distances.

    Raises:
        ModelError: If the chain or the start is not valid, or if following every start would take too long.

    Examples:
        >>> tv_curve([[0.9, 0.1], [0.3, 0.7]], 2)
        array([0.75, 0.45, 0.27])
    """
    checked = _checked(chain, start)
    return checked.tv_curve(steps, None if start is None else checked.initial)


def _checked(chain: Matrix, start: object = None) -> Chain:
    matrix, states = _labelled_matrix(chain)
    arrays.refuse_transposed(matrix, "The chain", "Pass its transpose.")
    rows = arrays.normalised_rows(
        matrix, lambda s: f"Row {states[s]!r} of the chain", lambda t: f"next state {states[t]!r}"
    )
    initial = None if start is None else _start_law(start, states)
    if not isinstance(chain, Model) or (chain.period is None and chain.rate is None):
        return Chain(rows, initial)
    if len(chain.phase) < len(states):
        raise ModelError("This model has states that it never reaches, and no time passes there. Pass mdp.core.")
    return chain_of(rows, initial, chain.phase, chain.rate)


def _labelled_matrix(chain: Matrix) -> tuple[Sparse, Labels]:
    if arrays.is_pandas(chain) and chain.ndim == 2 and chain.size and arrays.holds_labels(chain):
        frame = arrays.with_both_axes(chain)
        states = frame.index.tolist()
        if not frame.index.is_unique:
            raise ModelError(f"The chain has several rows for {frame.index[frame.index.duplicated()][0]!r}.")
        table = arrays.by_next_state(frame, states, "The chain")
        return arrays.as_sparse(arrays.from_percent(table), "The chain"), states
    if isinstance(chain, Model) and sp.issparse(chain.P):
        if chain.P.shape[0] != chain.P.shape[1]:
            raise ModelError("A model with several actions is a chain only under a policy. Use evaluate(mdp, policy).")
        return chain.P.copy(), chain.states
    if isinstance(chain, sp.sparray | sp.spmatrix):
        arrays.check_size(max(1, *chain.shape), 1)
    matrix = arrays.as_sparse(chain, "The chain")
    n = matrix.shape[0]
    if matrix.shape != (n, n) or n == 0:
        raise ModelError(f"A chain must be a square matrix with at least one state, but has shape {matrix.shape}.")
    return matrix, range(n)


def _start_law(start: object, states: Labels) -> Floats:
    if arrays.is_pandas(start):
        start = arrays.aligned(start, "The start", ("state", states), partial=True)
    if isinstance(start, Hashable) and (not isinstance(start, tuple) or start in states):
        if start not in states:
            raise ModelError(f"The chain has no state {start}; its states are {states[0]!r} to {states[-1]!r}.")
        start = {start: 1.0}
    if isinstance(start, Mapping):
        places = arrays.label_positions(list(start), states, "The start", "state")
        start = arrays.group_sums(places, arrays.as_floats(list(start.values()), "The start"), len(states))
    return arrays.as_law(start, len(states), "The start", lambda s: f"state {states[s]!r}")
