"""Test whether the transitions that an environment made are those of its model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.mdp import MDP

FALSE_ALARMS = 1e-3
CONCENTRATIONS = (2.0, 50.0, 2000.0)  # rivals that are far from P, near it, and very near


@dataclass(frozen=True)
class Agreement:
    """The verdict on `transitions` observed steps. `worst` describes the transition that fits the model least."""

    transitions: int
    p_value: float
    worst: str

    @property
    def agrees(self) -> bool:
        """False for at most one in a thousand runs of an environment that does follow its model."""
        return self.p_value > FALSE_ALARMS


def check_agreement(mdp: MDP, counts: Mapping[tuple[int, int], int]) -> Agreement:
    """Test the counts of (row of P, next state) against P.

    The evidence E is a likelihood ratio of rival models to P, and so a martingale with mean 1 under P. Hence
    1/E is a valid p-value however rare a transition is, and although the visits to a pair are themselves random.
    """
    (pair, following), count = np.array(list(counts)).T, np.array(list(counts.values()))
    p = np.asarray(mdp.P[pair, following])
    row = np.unique(pair, return_inverse=True)[1]
    visits = np.bincount(row, count)[row]
    if p.all():
        evidence = _log_evidence(p, count, row)
        p_value = math.exp(-max(_combined(evidence, int(mdp.mask.sum())), 0))
        worst = np.where(row == evidence.argmax(), count - visits * p, -np.inf).argmax()
    else:
        p_value, worst = 0.0, np.where(p == 0, count, 0).argmax()
    description = (
        f"{mdp.name_pair(pair[worst])} led to {mdp.name_state(following[worst])} in {count[worst]:,} of "
        f"{int(visits[worst]):,} tries ({count[worst] / visits[worst]:.4g}), but P gives {p[worst]:.4g}."
    )
    return Agreement(int(count.sum()), p_value, description)


def _log_evidence(p: Floats, count: Ints, row: Ints) -> Floats:
    """For each row, with n = Σ c and averaged over κ: Γ(κ)/Γ(κ + n) · Π Γ(κp + c) / (Γ(κp) pᶜ).

    That is the likelihood of the counts c under a row drawn from Dirichlet(κp), over their likelihood under p.
    """
    from scipy.special import gammaln

    visits = np.bincount(row, count)
    ratios = [
        gammaln(k) - gammaln(k + visits) + np.bincount(row, gammaln(k * p + count) - gammaln(k * p) - count * np.log(p))
        for k in CONCENTRATIONS
    ]
    return np.logaddexp.reduce(ratios) - math.log(len(ratios))


def _combined(evidence: Floats, n_pairs: int) -> float:
    """The mean of two bets, in logarithms: that one pair is wrong, and that all are. An unvisited pair has E = 1."""
    unvisited = np.zeros(n_pairs - len(evidence))
    one_wrong = np.logaddexp.reduce(np.concatenate([evidence, unvisited])) - math.log(n_pairs)
    return float(np.logaddexp(one_wrong, evidence.sum()) - math.log(2))
