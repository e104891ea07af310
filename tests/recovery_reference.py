"""A schedule's linear program and figures, written plainly and solved by HiGHS. None of it is stablemix's numerics."""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

PRECISE = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class Reference:
    """`usual` is the table of a policy with one recurrent class, and `limits` holds (table, at_least, at_most)."""

    def __init__(self, mdp, usual, start, limits=(), ahead=200):
        self.mdp, self.usual, self.start, self.limits, self.ahead = mdp, usual, start, limits, ahead
        n = mdp.n_states
        self.chain = np.einsum("sa,sat->st", usual, mdp.P.toarray().reshape(n, -1, n))
        self.steady = np.linalg.solve(np.eye(n) - self.chain.T + 1 / n, np.full(n, 1 / n))
        reward = (usual * mdp.r).sum(axis=1)
        self.gain = self.steady @ reward
        self.bias = np.linalg.solve(np.eye(n) - self.chain + self.steady, reward - self.gain)

    def least_cost(self, steps, epsilon, method="highs", options=PRECISE):
        """The optimum, or infinity. The variables are the occupancies, the last law, and its distance by state."""
        mdp, n = self.mdp, self.mdp.n_states
        pairs, last = mdp.r.size, steps * mdp.r.size
        width = last + 2 * n

        def at(column, block):
            block = sp.csr_array(block)
            return sp.csr_array((block.data, block.indices + column, block.indptr), shape=(block.shape[0], width))

        by_state, each = sp.kron(sp.eye_array(n), np.ones((1, mdp.n_actions))), sp.eye_array(n)
        present = [at(t * pairs, by_state) for t in range(steps)] + [at(last, each)]
        flow = [present[0]] + [present[t + 1] - at(t * pairs, mdp.P.T) for t in range(steps)]
        rows = [present[-1] - at(last + n, each), -present[-1] - at(last + n, each), at(last + n, np.ones((1, n)))]
        bounds = [self.steady, -self.steady, [2 * epsilon]]
        for table, least, most in self.limits:
            later = [(self.usual * table).sum(axis=1)]
            for _ in range(self.ahead):
                later.append(self.chain @ later[-1])
            means = sp.vstack([*(at(t * pairs, table.reshape(1, -1)) for t in range(steps)), at(last, np.array(later))])
            for sign, bound in ((1, most), (-1, least)):
                if np.isfinite(bound):
                    rows.append(sign * means)
                    bounds.append(np.full(means.shape[0], sign * bound))
        result = linprog(
            np.concatenate([np.tile((self.gain - mdp.r).ravel(), steps), -self.bias, np.zeros(n)]),
            A_ub=sp.vstack(rows),
            b_ub=np.concatenate(bounds),
            A_eq=sp.vstack(flow),
            b_eq=np.concatenate([self.start, np.zeros(steps * n)]),
            bounds=[(0, None if free else 0) for free in [*np.tile(mdp.mask.ravel(), steps), *[True] * (2 * n)]],
            method=method,
            options=options,
        )
        if result.status not in (0, 2):
            raise RuntimeError(result.message)
        return result.fun + self.start @ self.bias if result.success else np.inf

    def occupancies(self, policies, later=0):
        """The occupancy at each step of the policies and `later` more, and the law at the hand-over."""
        found, laws = [], [self.start]
        for policy in [*policies, *[self.usual] * later]:
            found.append(laws[-1][:, None] * policy)
            laws.append(self.mdp.P.T @ found[-1].ravel())
        return np.reshape(found, (-1, *self.usual.shape)), laws[len(policies)]

    def cost(self, policies):
        """The total reward under the usual policy, less that under these."""
        occupancies, law = self.occupancies(policies)
        return (self.start - law) @ self.bias + (occupancies * (self.gain - self.mdp.r)).sum()

    def admits(self, policies, epsilon, later=1000):
        occupancies, law = self.occupancies(policies, later)
        for table, least, most in self.limits:
            means = (occupancies * table).sum(axis=(1, 2))
            if means.min() < least - 1e-10 or means.max() > most + 1e-10:
                return False
        return np.abs(law - self.steady).sum() / 2 <= epsilon + 1e-10 and not occupancies[:, ~self.mdp.mask].any()
