"""Whether a policy's slowest mode is one that no policy controls, such as the weather's."""

import numpy as np

from stablemix.evaluation import Evaluation


def is_fixed(result: Evaluation) -> bool:
    """True if P(·|s, a) v = λ v(s) for every action: then v is an eigenvector of every policy's chain.

    The misfit is weighed by each state's share in the mode, which makes it the most that λ can move to first order.
    """
    mode, mdp = result.chain.mode, result.mdp.core
    if mode.share is None or mode.error >= mode.value / 2:
        return False
    carriers = mode.share > 1e-10
    known = mode.shape[carriers] / np.abs(mode.shape[carriers]).max()
    shape = np.zeros(mdp.n_states, dtype=complex)
    shape[carriers] = known
    for _ in range(200):  # elsewhere the solver's vector is missing or noise, but M v = λ v fills it in
        shape, before = result.chain.matrix @ shape / mode.eigenvalue, shape
        shape[carriers] = known
        if not 1e-9 < np.abs(shape - before).max() < 1e100:
            break
    misfit = np.abs((mdp.P @ shape).reshape(mdp.mask.shape) - mode.eigenvalue * shape[:, None]) * mdp.mask
    return bool(mode.share[carriers] @ (misfit.max(axis=1)[carriers] / np.abs(known).clip(1e-200)) < 1e-6)
