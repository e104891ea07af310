"""The SQP alone, against SciPy's SLSQP."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize

from stablemix.optimize.sqp import SQP


def solved_by_both(f, df, c, dc, start):
    def at(theta):
        return SimpleNamespace(theta=theta, value=f(theta), gradient=df(theta), excess=c(theta), jacobian=dc(theta))

    sqp = SQP(np.ones(len(start)))
    *_, last = sqp.steps(at, at(start), 500)
    ours = sqp.restored(at, last, np.zeros(len(c(start))))
    constraints = {"type": "ineq", "fun": lambda x: -c(x), "jac": lambda x: -dc(x)}
    theirs = optimize.minimize(f, start, jac=df, constraints=constraints, method="SLSQP", tol=1e-12)
    assert (ours.excess <= 0).all()
    return sqp, ours, theirs


@pytest.mark.parametrize("seed", range(10))
def test_convex_problems_with_a_ball_and_half_spaces(seed):
    rng = np.random.default_rng(seed)
    n = 3 + 2 * seed
    root, centre, normals = rng.standard_normal((2 * n, n)), rng.standard_normal(n), rng.standard_normal((seed % 4, n))
    _, ours, theirs = solved_by_both(
        lambda x: np.sum((root @ (x - centre)) ** 2) / n**2,
        lambda x: 2 * root.T @ root @ (x - centre) / n**2,
        lambda x: np.r_[x @ x - 1, normals @ x - 0.1],
        lambda x: np.vstack([2 * x, normals]),
        rng.standard_normal(n),  # often infeasible
    )
    assert ours.value == pytest.approx(theirs.fun, abs=1e-5)
    assert ours.theta == pytest.approx(theirs.x, abs=5e-3)


def test_rosenbrock_in_a_disc():
    functions = optimize.rosen, optimize.rosen_der, lambda x: np.array([x @ x - 1]), lambda x: 2 * x[None]
    sqp, ours, theirs = solved_by_both(*functions, np.array([-0.5, 0.5]))
    assert ours.theta == pytest.approx(theirs.x, abs=1e-4)
    assert ours.gradient + sqp.multipliers @ ours.jacobian == pytest.approx(0, abs=1e-3)  # Karush-Kuhn-Tucker
