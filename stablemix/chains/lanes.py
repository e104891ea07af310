"""Compiled products of a sparse matrix with a few vectors at once, held side by side in SIMD lanes.

An array of vectors is (states, width), or (steps, states, width), with a width that is a power of 2. Each state's
values are loaded as one machine vector, so a stored entry costs one multiply-add for all of them. The order of every
sum is fixed. Importing this module loads numba, which takes a few tenths of a second, so small models never do.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, register_model
from numpy.typing import NDArray

from stablemix.arrays import Floats, Ints
from stablemix.chains.compiling import compiled
from stablemix.chains.structure import Rows

Reals = NDArray[np.floating]
Width = tuple[int, ...]  # its length is the number of lanes, which is thus known when compiling

intrinsic: Any = numba.extending.intrinsic  # its stubs do not know that numba passes the first argument

THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
LONG_ROW = 24  # entries. The processor overlaps shorter rows by itself.
TINY = 1e-30  # every sum starts here, which keeps it clear of the subnormal numbers that processors are slow at


class Back(NamedTuple):
    """The history of the way there, the log of each step's weight in the gradient, and the gradients to add to."""

    history: Reals
    log_shares: Floats
    sums: Reals


class Lanes(types.Type):
    """numba's name for LLVM's <width x dtype>."""

    def __init__(self, dtype: types.Type, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.width))


def _address(context: Any, builder: Any, array_type: Any, array: Any, row: Any, vector: Any) -> Any:
    first = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(first, vector.as_pointer()), [row])


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), vectors)


@intrinsic
def _spread(_: Any, number: Any, width: Any) -> Any:
    """One number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        empty, zero = context.get_value_type(signature.return_type)(None), ir.IntType(32)(0)
        everywhere = ir.VectorType(zero.type, len(width))(None)
        return builder.shuffle_vector(builder.insert_element(empty, args[0], zero), empty, everywhere)

    return Lanes(number, len(width))(number, width), emit


@intrinsic
def _load(_: Any, array: Any, row: Any, width: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, args[0], args[1], vector), align=4)

    return Lanes(array.dtype, len(width))(array, types.intp, width), emit


@intrinsic
def _store(_: Any, array: Any, row: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, array, args[0], args[1], args[2].type), align=4)

    return types.void(array, types.intp, lanes), emit


@intrinsic
def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, b, c), lambda context, builder, signature, args: _call(builder, "fmuladd", *args)


@intrinsic
def _add_size(_: Any, total: Any, lanes: Any) -> Any:
    """total + |lanes|."""
    return total(total, lanes), lambda _, builder, __, args: builder.fadd(args[0], _call(builder, "fabs", args[1]))


@intrinsic
def _total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, by adding halves."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, index = args[0], ir.IntType(32)
        while (half := vector.type.count // 2) > 0:
            picks = (ir.VectorType(index, half)(list(range(first, first + half))) for first in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, pick) for pick in picks))
        return builder.extract_element(vector, index(0))

    return lanes.dtype(lanes), emit


@compiled(inline="always")
def _add_row(matrix: Rows, row: int, vectors: Reals, total: Any, width: Width) -> Any:
    """total + matrix[row] @ vectors. A long row has two sums, so that each product need not wait for the last."""
    first, end, one = np.uint64(matrix.starts[row]), np.uint64(matrix.starts[row + 1]), np.uint64(1)
    if end - first >= LONG_ROW:
        other = _spread(matrix.data.dtype.type(0), width)
        while first + one < end:
            total = _add_entry(matrix, first, vectors, total, width)
            other = _add_entry(matrix, first + one, vectors, other, width)
            first += one + one
        total = _multiply_add(_spread(matrix.data.dtype.type(1), width), other, total)
    for entry in range(first, end):
        total = _add_entry(matrix, entry, vectors, total, width)
    return total


@compiled(inline="always")
def _add_entry(matrix: Rows, entry: int | np.uint64, vectors: Reals, total: Any, width: Width) -> Any:
    return _multiply_add(_spread(matrix.data[entry], width), _load(vectors, matrix.columns[entry], width), total)


@compiled(inline="always")
def _add_row_back(matrix: Rows, row: int, adjoint: Reals, total: Any, there: Any, sums: Reals, width: Width) -> Any:
    """The same on the way back, where the one load also adds there · adjoint[column] to each entry's gradient."""
    zero = _spread(np.float32(0), width)
    for entry in range(matrix.starts[row], matrix.starts[row + 1]):
        column = _load(adjoint, matrix.columns[entry], width)
        total = _multiply_add(_spread(matrix.data[entry], width), column, total)
        sums[entry] += _total(_multiply_add(there, column, zero))
    return total


@compiled(nogil=True)
def _advance(matrix: Rows, history: Reals, norms: Reals, width: Width) -> None:
    tiny = _spread(matrix.data.dtype.type(TINY), width)
    for t in range(len(norms)):
        now, later, norm = history[t % len(history)], history[(t + 1) % len(history)], tiny
        for row in range(len(now)):
            total = _add_row(matrix, row, now, tiny, width)
            _store(later, row, total)
            norm = _add_size(norm, total)
        _store(norms, t, norm)


@compiled(nogil=True)
def _retreat(matrix: Rows, pair: Reals, history: Reals, sums: Reals, width: Width) -> None:
    tiny = _spread(np.float32(TINY), width)
    for t in range(len(history) - 1):
        now, earlier, there = pair[t % 2], pair[1 - t % 2], history[-2 - t]
        for row in range(len(now)):
            _store(earlier, row, _add_row_back(matrix, row, now, tiny, _load(there, row, width), sums, width))


@compiled(nogil=True)
def alternate(
    matrices: tuple[Rows, Rows], q: Reals, phase: Ints, momentum: float, history: Reals, width: Width, back: Back | None
) -> Floats:
    """log ‖xₜ‖ for x₁ = N x₀, x₂ = Nᵀ x₁ − m x₀, x₃ = N x₂ − m x₁, ..., where N = S − Σₖ qₖ qₖ₊₁ᵀ.

    `matrices` are S and Sᵀ, and qₖ is q on hour k. `history[t % 2, t // 2]` gets xₜ / ‖xₜ‖, in single precision.
    With `back`, this is the adjoint's way, and the gradients in S's and Sᵀ's entries are added up along it.
    """
    tiny, period, size = _spread(np.float32(TINY), width), phase.max() + 1, np.inf
    logs, along = np.zeros(2 * history.shape[1] - 1), np.empty((period + 2, len(width)), np.float32)
    for t in range(len(logs) - 1):
        now, later = history[t % 2, t // 2], history[1 - t % 2, (t + 1) // 2]
        earlier = history[1 - t % 2, (t - 1) // 2] if t else now
        along[:] = 0  # qₖᵀ xₜ is in row k + 1, and the hours wrap round
        for row in range(len(now)):
            total = _multiply_add(_spread(q[row], width), _load(now, row, width), _load(along, phase[row] + 1, width))
            _store(along, phase[row] + 1, total)
        along[0], along[-1] = along[-2], along[1]
        matrix, shift = matrices[t % 2], 0 if t % 2 else 2
        drag, squares = _spread(np.float32(-momentum / size), width), tiny
        if back is not None:
            there = back.history[1 - t % 2, -2 - t // 2]
            share, sums = _spread(np.float32(np.exp(logs[t] + back.log_shares[t])), width), back.sums[t % 2]
        for row in range(len(now)):
            total = _multiply_add(drag, _load(earlier, row, width), tiny)
            total = _multiply_add(_spread(-q[row], width), _load(along, phase[row] + shift, width), total)
            if back is None:
                total = _add_row(matrix, row, now, total, width)
            else:
                weighted = _multiply_add(share, _load(there, row, width), tiny)
                total = _add_row_back(matrix, row, now, total, weighted, sums, width)
            _store(later, row, total)
            squares = _multiply_add(total, total, squares)
        size = np.sqrt(_total(squares))
        shrinkage = _spread(np.float32(1 / size), width)
        for row in range(len(now)):
            _store(later, row, _multiply_add(shrinkage, _load(later, row, width), tiny))
        logs[t + 1] = logs[t] + np.log(size)
    return logs


def advance(matrix: Rows, history: Reals, steps: int) -> Reals:
    """history[t + 1] = matrix @ history[t], `steps` times, going round if history is shorter.

    Returns the L1 norm of each vector after each step. The matrix and the history must have one dtype.
    """
    norms = np.empty((steps, history.shape[2]), dtype=history.dtype)
    _advance(matrix, history, norms, (0,) * history.shape[2])
    return norms


def retreat(transposed: Rows, adjoint: Reals, history: Reals, sums: Reals) -> Reals:
    """From ∂f/∂history[−1] to ∂f/∂history[0], in single precision. ∂f/∂(the entries) is added to `sums`."""
    pair = history_from(adjoint, 2, np.float32)
    _retreat(transposed, pair, history, sums, (0,) * history.shape[2])
    return pair[(len(history) - 1) % 2, :, : adjoint.shape[1]]


def history_from(vectors: Reals, length: int, dtype: type[np.floating]) -> Reals:
    """A history whose first step holds the vectors, padded with zeros to a width that is a power of 2.

    It starts on a cache line, so that no machine vector straddles two.
    """
    n, count = vectors.shape
    width = max(4, 1 << (count - 1).bit_length())
    size = length * n * width * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, dtype=np.uint8)
    history = raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(length, n, width)
    history[0, :, :count], history[0, :, count:] = vectors, 0
    return history
