"""The bound σ₂ = ‖D^(1/2) M D^(-1/2) − √η √ηᵀ‖₂ ≥ SLEM, with D = diag(η). It is approximated by Schatten norms."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from stablemix.chains.structure import blocks
from stablemix.criteria import schatten
from stablemix.criteria.base import Criterion, Differentiable, Gradient, Iterate, Progress, Stage
from stablemix.criteria.schatten import Softness, sharpened, soft_norm
from stablemix.evaluation import Evaluation


class Bound(Criterion):
    name = "bound"
    label = "bound"
    ceiling_option = "max_slem"

    def value(self, result: Evaluation) -> float:
        return result.bound

    def obstacle(self, result: Evaluation) -> str | None:
        if blocks(result.mdp.core.graph).recurrent.all():
            return None
        return 'Some states are transient under every policy, so the bound is always 1. Use criterion="slem".'

    def stages(self, progress: Callable[[], Progress]) -> Iterator[Stage]:
        tuning, softness = progress().tuning, Softness(0)
        exact = progress().chain.layout.n <= schatten.DENSE_UP_TO
        for p, evaluations in tuning.exact_bound if exact else tuning.probed_bound:
            softness = sharpened(softness, 0 if exact or p <= 32 else progress().evaluate().bound, p)
            yield Stage(partial(soft_bound, softness=softness), evaluations, 0.2)


def soft_bound(chain: Iterate, softness: Softness) -> Differentiable:
    """‖D^(1/2) M D^(-1/2) − √η √ηᵀ‖ₚ."""
    layout, law = chain.layout, np.maximum(chain.law, 1e-280)
    root = np.sqrt(law)
    ratios = root[layout.rows] / root[layout.columns]
    value, backward = soft_norm(layout, chain.entries * ratios, root, softness)

    def gradient() -> Gradient:
        to_scaled, to_root = backward()
        to_entries = to_scaled * ratios
        to_logs = to_entries * chain.entries / 2
        outward, inward = (np.bincount(ends, to_logs, layout.n) for ends in (layout.rows, layout.columns))
        return Gradient(to_entries, (outward - inward) / law + to_root() / (2 * root))

    return value, gradient
