"""Array types, size limits, and the checks that turn users' numbers into probability rows."""

import math
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

from stablemix.errors import ModelError

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer]
Bools: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = sp.csr_array
Numbers: TypeAlias = ArrayLike | sp.sparray | sp.spmatrix  # as users give them
Scalar = TypeVar("Scalar", bound=np.generic)

MAX_STATES = 10_000_000
MAX_PAIRS = 100_000_000
MAX_TRANSITIONS = 200_000_000
ALWAYS_ROUNDING = 1e-4  # covers float32 and cut-off tails
NEVER_ROUNDING = 0.03
ROUNDED_ZERO = 1e-15  # 1 - p - q can come out this far below 0
MOST_MADE_DENSE = 100_000_000  # entries


def check_size(n_states: int, n_actions: int, n_transitions: int = 0) -> None:
    """Refuse a model that is empty or too large. Call it before allocating anything of that size."""
    if n_states < 1 or n_actions < 1:
        raise ModelError(f"A model needs at least one state and one action, but has {n_states} and {n_actions}.")
    for count, most, what in (
        (n_states, MAX_STATES, "states"),
        (int(n_states) * int(n_actions), MAX_PAIRS, "state-action pairs"),
        (n_transitions, MAX_TRANSITIONS, "transitions"),
    ):
        if count > most:
            raise ModelError(f"The model has {count:,} {what}; the limit is {most:,}.")


def as_floats(values: Numbers, name: str) -> Floats:
    """A dense float64 array, or a `ModelError` that says why `values` is not one."""
    if isinstance(values, sp.sparray | sp.spmatrix):
        if math.prod(values.shape) > MOST_MADE_DENSE:
            raise ModelError(f"{name} is a sparse array of shape {values.shape}, which is too large to be made dense.")
        values = values.toarray()
    try:
        array = np.asarray(values)
        if np.iscomplexobj(array):
            raise TypeError("it holds complex numbers")
        return array.astype(float, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"{name} is not a rectangular array of real numbers: {error}") from error


def as_sparse(values: Numbers, name: str) -> Sparse:
    """A private float64 CSR copy of a matrix, with sorted entries and no stored zeros."""
    given = values if isinstance(values, sp.sparray | sp.spmatrix) else as_floats(values, name)
    if np.iscomplexobj(given):
        raise ModelError(f"{name} holds complex numbers.")
    if given.ndim != 2:
        raise ModelError(f"{name} must be a matrix, but its shape is {given.shape}.")
    matrix = sp.csr_array(given.astype(float, copy=False), copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if max(matrix.nnz, *matrix.shape) < 2**31:
        matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix


def row_of_entries(matrix: Sparse) -> Ints:
    """The row of each stored entry, in step with `matrix.data` and `matrix.indices`."""
    return np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))


def with_data(matrix: Sparse, data: Floats) -> Sparse:
    """The same pattern with other values. It shares `matrix`'s index arrays."""
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def group_sums(groups: Ints, values: ArrayLike, count: int = 0) -> Floats:
    return np.bincount(groups, values, count).astype(float, copy=False)


def peak(values: ArrayLike) -> Ints:
    """The position of the largest value, as an array of one."""
    return np.array([np.argmax(values)])


def summing(groups: Ints, count: int) -> Sparse:
    """The matrix that adds up a vector's entries by group."""
    return sp.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape=(count, len(groups)))


def read_only(array: NDArray[Scalar]) -> NDArray[Scalar]:
    array.flags.writeable = False
    return array


def normalised_rows(
    matrix: Sparse, name_row: Callable[[int], str], name_column: Callable[[int], str], used: Bools | None = None
) -> Sparse:
    """Check that each used row is a distribution up to rounding, and scale it in place to sum to 1."""
    rows = row_of_entries(matrix)
    bad = np.flatnonzero(~((matrix.data >= -ROUNDED_ZERO) & np.isfinite(matrix.data)))
    if len(bad):
        entry = bad[0]
        raise ModelError(
            f"{name_row(rows[entry])}: the probability of {name_column(matrix.indices[entry])} "
            f"is {matrix.data[entry]:g}, but it must lie between 0 and 1."
        )
    np.maximum(matrix.data, 0, out=matrix.data)
    sums = _row_sums(matrix)
    off = np.flatnonzero((np.abs(sums - 1) > ALWAYS_ROUNDING) & (True if used is None else used))
    wrong = off[np.abs(sums[off] - 1) > _printing_slack(matrix[off]) + 1e-6] if len(off) else off
    if len(wrong):
        raise ModelError(f"{name_row(wrong[0])}: the probabilities sum to {sums[wrong[0]]:.9g}, not 1.")
    # Rows that are right to the last digits stay as they are, so a saved model reads back bit for bit.
    matrix.data /= np.where(np.abs(sums - 1) > 4e-15, sums, 1)[rows].clip(min=1e-300)
    matrix.eliminate_zeros()
    return matrix


def _row_sums(matrix: Sparse) -> Floats:
    """Summed pairwise, so that the error stays near 1e-16 however long a row is."""
    sums, filled = np.zeros(matrix.shape[0]), np.diff(matrix.indptr) > 0
    with np.errstate(over="ignore"):
        sums[filled] = np.add.reduceat(matrix.data, matrix.indptr[:-1][filled])
    return sums


def _printing_slack(matrix: Sparse) -> Floats:
    """How far each row's sum can move when it is printed with as few decimals, or digits, as it has."""
    values, rows, n = np.clip(matrix.data, 1e-30, 1), row_of_entries(matrix), matrix.shape[0]
    by_decimals, by_digits = np.zeros(n), np.zeros(n)
    for digits in range(6, 1, -1):
        decimal = np.full(len(values), 10.0**-digits)
        for slack, unit in ((by_decimals, decimal), (by_digits, decimal * 10 ** np.ceil(np.log10(values)))):
            finer = np.abs(np.round(values / unit) * unit - values) > 2e-7 * values + 1e-29
            printed = np.bincount(rows, finer, n) == 0
            slack[printed] = np.bincount(rows, unit / 2, n)[printed]
    return np.minimum(np.maximum(by_decimals, by_digits), NEVER_ROUNDING)


def as_law(values: Numbers, n_states: int, name: str, name_state: Callable[[int], str] = "state {}".format) -> Floats:
    """A distribution over the states."""
    law = as_floats(values, name)
    if law.shape != (n_states,):
        raise ModelError(f"{name} must have one probability for each of {n_states} states, not shape {law.shape}.")
    return normalised_rows(as_sparse(law[None], name), lambda _: name, name_state).toarray()[0]
