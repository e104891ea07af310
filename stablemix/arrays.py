"""Array types, size limits, and the checks that turn users' numbers and frames into probability rows."""

import math
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeGuard, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

from stablemix.errors import ModelError

if TYPE_CHECKING:
    import pandas as pd

Labels: TypeAlias = Sequence[Hashable]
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
NEVER_ROUNDING = 0.03  # six entries with two decimals, each rounded the same way
ROUNDED_ZERO = 1e-15  # 1 - p - q can come out this far below 0
SUM_NOISE = 4e-15  # how far from 1 the floating-point sum of an exact distribution can be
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


def refuse(bad: Bools, cause: Callable[[int], str]) -> None:
    """Raise for the first bad entry, if there is one. `cause` words the message, given the entry's flat position."""
    if bad.any():
        raise ModelError(cause(int(bad.argmax())))


def as_floats(values: Numbers, name: str) -> Floats:
    """A dense float64 array, or a `ModelError` that says why `values` is not one. It never drops labels."""
    if holds_labels(values):
        raise ModelError(
            f"{name} holds pandas labels that cannot be matched here. If its order is right, pass .to_numpy() of it."
        )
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
        row = matrix.data[rows == rows[entry]]
        is_generator = np.isfinite(row).all() and (row < 0).sum() == 1 and abs(row.sum()) <= NEVER_ROUNDING * row.max()
        hint = " The row sums to 0, as a generator's does. For rates, use MDP.from_rates." if is_generator else ""
        raise ModelError(
            f"{name_row(rows[entry])}: the probability of {name_column(matrix.indices[entry])} "
            f"is {matrix.data[entry]:g}, but it must lie between 0 and 1.{hint}"
        )
    np.maximum(matrix.data, 0, out=matrix.data)
    sums = _row_sums(matrix)
    off = np.flatnonzero((np.abs(sums - 1) > ALWAYS_ROUNDING) & (True if used is None else used))
    wrong = off[np.abs(sums[off] - 1) > _printing_slack(matrix[off]) + 1e-6] if len(off) else off
    if len(wrong):
        total, hint = sums[wrong[0]], _likely_cause(matrix[wrong[:1]].data)
        raise ModelError(f"{name_row(wrong[0])}: the probabilities sum to {total:.9g}, not 1.{hint}")
    # Rows that are right to the last digits stay as they are, so a saved model reads back bit for bit.
    matrix.data /= np.where(np.abs(sums - 1) > SUM_NOISE, sums, 1)[rows].clip(min=1e-300)
    matrix.eliminate_zeros()
    return matrix


def _likely_cause(row: Floats) -> str:
    if row.max(initial=0) <= 1 or row.max() > 2**53:
        return ""
    if _near_100(row.sum()):
        return " They look like percentages: divide them by 100."
    if (row == np.round(row)).all():
        return " They look like counts: divide each row by its sum."
    return ""


def _near_100(total: float) -> bool:
    return bool(abs(total / 100 - 1) <= NEVER_ROUNDING)


def from_percent(table: Floats) -> Floats:
    """A table of transitions as fractions, if its rows show it to be in percent, and else as it is."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums = table.sum(axis=1)
        # The median survives a slip in one row, and the mean a transposition, so that each gets its own message.
        return table / 100 if _near_100(np.median(sums)) or _near_100(sums.mean()) else table


def refuse_transposed(P: Sparse, name: str, way_on: str) -> None:
    """Refuse (S*A, S) transitions in which some action's columns sum to 1 more nearly than its rows do.

    A slow chain is so near the identity that its transpose would pass for rounding. So a row's error is weighed
    against its probability of leaving the state, and not against 1.
    """
    n_states, n_actions = P.shape[1], P.shape[0] // P.shape[1]
    if not ((P.data >= -ROUNDED_ZERO) & (P.data <= 1 + NEVER_ROUNDING)).all():
        return  # such an entry gets a message of its own
    sums = _row_sums(P)
    errors = np.abs(sums - 1)
    if not (errors[sums > 0] > SUM_NOISE).any():
        return
    pairs = np.arange(P.shape[0])
    leaving = sums - P[pairs, pairs // n_actions]
    errors[errors <= ALWAYS_ROUNDING * leaving + SUM_NOISE] = 0
    row_errors = errors.reshape(n_states, n_actions).max(axis=0)
    columns = group_sums(row_of_entries(P) % n_actions * n_states + P.indices, P.data, P.shape[0])
    column_errors = np.abs(columns - 1).reshape(n_actions, n_states).max(axis=1)
    transposed = column_errors < np.minimum(row_errors * (1 - ALWAYS_ROUNDING) - SUM_NOISE, NEVER_ROUNDING)
    if transposed.any():
        where = f" for the action in position {transposed.argmax()}" if n_actions > 1 else ""
        raise ModelError(
            f"{name} looks transposed{where}: its columns sum to 1, but its rows do not. "
            f"A row must be the law of the next state. {way_on}"
        )


def _row_sums(matrix: Sparse) -> Floats:
    """SciPy sums pairwise, so that the error stays near 1e-16 however long a row is."""
    with np.errstate(over="ignore"):
        return matrix.sum(axis=1)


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


def is_pandas(values: object) -> "TypeGuard[pd.Series | pd.DataFrame]":
    """Whether this is a Series or a DataFrame. Whoever has one has imported pandas, so stablemix need not."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(values, pandas.Series | pandas.DataFrame)


def _is_default(axis: "pd.Index") -> bool:
    """Whether an axis is the 0, 1, 2, ... that pandas supplies where no labels were given."""
    return isinstance(axis, sys.modules["pandas"].RangeIndex) and (axis.start, axis.step, axis.name) == (0, 1, None)


def holds_labels(values: object) -> bool:
    """Whether this is a Series or DataFrame with labels of the user's own, or a list or dict with such a member."""
    if "pandas" not in sys.modules:
        return False
    if isinstance(values, dict):
        values = list(values.values())
    parts = values if isinstance(values, list | tuple) else [values]
    return any(is_pandas(part) and not all(map(_is_default, part.axes)) for part in parts)


def label_positions(given: Labels, labels: Labels, name: str, kind: str) -> Ints:
    """Where each given label stands among `labels`. "7" matches 7, since `read_csv` leaves a header as text."""
    position = {label: place for place, label in enumerate(labels)}
    if not all(label in position for label in given):
        by_text = {str(label): place for label, place in position.items()}
        position |= {label: by_text[str(label)] for label in given if label not in position and str(label) in by_text}
    for label in given:
        if label not in position:
            known = ", ".join(map(repr, labels[:3]))
            raise ModelError(
                f"{name} has the label {label!r}, which is none of the {len(labels):,} {kind}s ({known}, ...). "
                f"Use the same labels for the {kind}s everywhere, or pass .to_numpy() to go by position."
            )
    places = np.array([position[label] for label in given], dtype=int)
    repeats = np.bincount(places)
    refuse(repeats > 1, lambda place: f"{name} has the {kind} {labels[place]!r} {repeats[place]} times.")
    return places


def _axis_positions(axis: "pd.Index", labels: Labels, name: str, kind: str) -> Ints:
    if not _is_default(axis) or len(axis) != len(labels):
        return label_positions(axis.tolist(), labels, name, kind)
    if set(labels) == set(axis) and list(labels) != list(axis):
        raise ModelError(
            f"{name} is numbered 0, 1, 2, ..., and the {kind}s are these numbers in another order. "
            f"Pass .to_numpy() to go by position, or .reindex(mdp.{kind}s) to go by label."
        )
    return np.arange(len(labels))


def pandas_floats(values: "pd.Series | pd.DataFrame", name: str) -> Floats:
    """The numbers alone, with NaN for every kind of missing value."""
    return as_floats(np.where(values.isna(), np.nan, values) if values.isna().to_numpy().any() else values.values, name)


def aligned(values: "pd.Series | pd.DataFrame", name: str, *axes: tuple[str, Labels], partial: bool = False) -> Floats:
    """A Series or DataFrame as an array in the order of some labels. Each axis is (kind, labels).

    A label that `values` lacks is refused, or with `partial` gets 0.
    """
    if values.ndim != len(axes):
        raise ModelError(f"{name} must be a Series with a value for each {axes[0][0]}, not a DataFrame.")
    places = []
    for axis, (kind, labels) in zip(values.axes, axes, strict=True):
        places.append(_axis_positions(axis, labels, name, kind))
        lacking = np.setdiff1d(np.arange(len(labels)), places[-1])
        if len(lacking) and not partial:
            raise ModelError(f"{name} lacks the {kind} {labels[lacking[0]]!r}. Add it, as with .reindex(...).")
    result = np.zeros([len(labels) for _, labels in axes])
    result[np.ix_(*places)] = pandas_floats(values, name)
    return result


def with_both_axes(frame: "pd.DataFrame") -> "pd.DataFrame":
    """A square frame with names on one axis only gets them on both. Numbers could mean other states, so they stay."""
    for unlabelled, other in ((0, frame.columns), (1, frame.index)):
        named = not all(str(label).isdecimal() for label in other)
        if named and _is_default(frame.axes[unlabelled]) and frame.shape[0] == frame.shape[1]:
            return frame.set_axis(other, axis=unlabelled)
    return frame


def check_same_states(rows: Labels, columns: Labels, name: str) -> None:
    """Refuse a table of transitions whose rows and columns are different states."""
    if set(map(str, rows)).isdisjoint(map(str, columns)) and set(rows).isdisjoint(columns):
        raise ModelError(
            f"{name} must have the same states as its rows and its columns, but they share no label. "
            "A table with one row for each transition is for read_mdp, and observed steps are for estimate_mdp."
        )
    for own, others, what, way_on in (
        (columns, rows, "a column but no row", "Check its spelling, give it a row, or delete it if it is no state."),
        (rows, columns, "a row but no column", "Give it a column of zeros, or delete it if it is no state."),
    ):
        known = {*others, *map(str, others)}
        for label in own:
            if label not in known and str(label) not in known:
                raise ModelError(
                    f"{name} has {what} for {label!r}, but its rows and columns must be the same states. {way_on}"
                )


def by_next_state(frame: "pd.DataFrame", states: Labels, name: str) -> Floats:
    """A frame's numbers, with a column for each of `states` in their order."""
    check_same_states(states, frame.columns.tolist(), name)
    return pandas_floats(frame, name)[:, np.argsort(label_positions(frame.columns.tolist(), states, name, "state"))]
