"""The inner loop of Arnoldi's method on a large block. This module imports numba."""

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.chains.compiling import compiled


@compiled(nogil=True, fastmath={"contract"})
def deflated_power(
    indptr: Ints, indices: Ints, data: Floats, right: Floats, left: Floats, vector: Floats, steps: int
) -> Floats:
    """(S − right·leftᵀ)^steps · vector, for S in CSR arrays."""
    n = len(vector)
    now, following, along = vector.copy(), np.empty(n), 0.0
    for s in range(n):
        along += left[s] * now[s]
    for _ in range(steps):
        next_along = 0.0
        for s in range(n):
            total = -along * right[s]
            for k in range(indptr[s], indptr[s + 1]):
                total += data[k] * now[indices[k]]
            following[s] = total
            next_along += left[s] * total
        now, following, along = following, now, next_along
    return now
