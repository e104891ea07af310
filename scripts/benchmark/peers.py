"""The same jobs as other packages do them, or as a user would write them. Each imports its package when prepared."""

import itertools
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import scipy.optimize
import scipy.sparse as sp
from scipy.sparse.linalg import eigs

import stablemix

COPIES, STEPS, CALLS = 10_000, 1000, 100_000


def transcription(form, solver, mdp):
    """The surrogate as dense cvxpy, with δ = 0.1 and weight 1."""
    import cvxpy as cp

    (S, A), best = mdp.r.shape, stablemix.optimal_plan(mdp).occupancy
    P, law = mdp.P.toarray(), best.sum(axis=1) if form == "state" else best.ravel()
    q, by_state = np.sqrt(0.999 * law + 0.001 / len(law)), np.kron(np.eye(S), np.ones((A, 1)))

    def run():
        if form == "state":
            x = cp.Variable(S * A, nonneg=True)
            flow, rules = by_state.T @ cp.diag(x) @ P, []
        else:
            flow = cp.Variable((S * A, S * A), nonneg=True)
            x = cp.sum(flow, axis=1)
            rules = [flow @ by_state == cp.diag(x) @ P]
        rules += [cp.sum(x) == 1, cp.sum(flow, axis=0) == cp.sum(flow, axis=1), cp.norm(x - best.ravel()) <= 0.1]
        penalty = cp.sigma_max(cp.multiply(flow, np.outer(1 / q, 1 / q)) - np.outer(q, q))
        return cp.Problem(cp.Maximize(x @ mdp.r.ravel() - penalty), rules).solve(solver=solver)

    return run


def mdpsolver_gain(mdp):
    """Its gain is read off its values with one Bellman step. Handing it the model is not timed."""
    import mdpsolver

    def nested(values):
        rows = [row.tolist() for row in np.split(values, mdp.P.indptr[1:-1])]
        return [rows[first : first + mdp.n_actions] for first in range(0, len(rows), mdp.n_actions)]

    solvers, tables = [mdpsolver.model() for _ in range(5)], (nested(mdp.P.data), nested(mdp.P.indices))
    for solver in solvers:
        solver.mdp(rewards=mdp.r.tolist(), tranMatProbs=tables[0], tranMatColumns=tables[1])

    def run():
        solver = solvers.pop()
        solver.solve(criterion="average", tolerance=1e-6)
        values = np.array(solver.getValueVector())
        return np.median((mdp.r + (mdp.P @ values).reshape(mdp.r.shape)).max(axis=1) - values)

    return run


def highs_gain(mdp):
    balance = mdp.P.T - sp.kron(sp.eye_array(mdp.n_states), np.ones((1, mdp.n_actions)))
    rows, sums = sp.vstack([balance, np.ones((1, mdp.r.size))]), np.r_[np.zeros(mdp.n_states), 1]
    return lambda: -scipy.optimize.linprog(-mdp.r.ravel(), A_eq=rows, b_eq=sums).fun


def storm_gain(mdp):
    """The mean over all starts of the best long-run average, at Storm's default precision. Reading is not timed."""
    import stormpy

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.drn")
        path.write_text("\n".join(drn_lines(mdp)) + "\n")
        model = stormpy.build_model_from_drn(str(path))
    query = stormpy.parse_properties("Rmax=? [LRA]")[0]

    def run():
        result = stormpy.model_checking(model, query)
        return lambda: np.mean([result.get_value(s) for s in range(mdp.n_states)])

    return run


def drn_lines(mdp):
    """The model in Storm's explicit text format."""
    yield from ("@type: MDP", "@parameters", "", "@reward_models", "reward")
    yield from ("@nr_states", str(mdp.n_states), "@nr_choices", str(mdp.mask.sum()), "@model")
    ends, following, chances = mdp.P.indptr.tolist(), mdp.P.indices.tolist(), mdp.P.data.tolist()
    for s, rewards in enumerate(mdp.r.tolist()):
        yield f"state {s} [0] init"
        for a in np.flatnonzero(mdp.mask[s]):
            yield f"\taction {a} [{rewards[a]!r}]"
            pair = s * mdp.n_actions + a
            yield from (f"\t\t{following[k]} : {chances[k]!r}" for k in range(ends[pair], ends[pair + 1]))


def second_modulus(values):
    return np.sort(np.abs(values))[-2]


def arpack_slem(chain):
    start = np.random.default_rng(0).random(chain.shape[0])
    return lambda: second_modulus(eigs(chain, v0=start, return_eigenvectors=False))


def deeptime_slem(chain):
    from deeptime.markov.tools.analysis import eigenvalues

    return lambda: second_modulus(eigenvalues(sp.csr_matrix(chain), k=3))


def pydtmc_slem(chain):
    """Its mixing rate is −1 / log(SLEM)."""
    from pydtmc import MarkovChain

    dense = chain.toarray()
    return lambda: np.exp(-1 / MarkovChain(dense).mixing_rate)


def pydtmc_mixing_time(chain):
    """Its cutoff of 1/4 is on the L1 distance, so on a total variation of 1/8."""
    from pydtmc import MarkovChain

    dense, start = chain.toarray(), np.eye(1, chain.shape[0])[0]
    return lambda: MarkovChain(dense).mixing_time(start, cutoff_type="traditional")


def loop_mixing_time(chain):
    """No peer has the worst-start mixing time, so this is the definition, stepped with a sparse matrix."""
    law = stablemix.stationary(chain)

    def run():
        laws = np.eye(len(law))
        for t in itertools.count():
            if np.abs(laws - law).sum(axis=1).max() <= 0.5:
                return t
            laws = chain @ laws

    return run


def quantecon_rollouts(mdp):
    from quantecon import MarkovChain

    chain = MarkovChain(sp.csr_matrix(mdp.chain(stablemix.optimal_plan(mdp).policy)))
    chain.simulate(2, init=0, num_reps=2)  # compiles it
    return lambda: chain.simulate(STEPS + 1, init=0, num_reps=COPIES, random_state=0)[:, -1].mean() / mdp.n_states


def stepping(env):
    def run():
        env.reset(seed=0)
        for call in range(CALLS):
            env.step(call % 2)
        return CALLS

    return run


def frozen_lake_steps(_):
    return stepping(gymnasium.make("FrozenLake-v1").unwrapped)
