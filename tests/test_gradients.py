"""Every gradient that the optimiser uses, in its own coordinates, against central differences."""

from functools import partial

import numpy as np
import pytest
from builders import service_queue, sparse_mdp

from stablemix import evaluate, optimal_plan
from stablemix.criteria import Custom, bound, distances, mean_mixing_time, mixing_time, powers, schatten, slem
from stablemix.criteria.distances import Watch
from stablemix.criteria.schatten import Softness
from stablemix.optimize.constraints import Ball, Linear
from stablemix.optimize.coordinates import Coordinates, TargetCoordinates
from stablemix.optimize.descent import Inequality, Place, Trial
from stablemix.optimize.recovery import RecoveryLimit
from stablemix.optimize.space import Point, Space, smooth
from stablemix.planning.surrogate.descent import soft_objective
from stablemix.planning.surrogate.program import Program

MDP = sparse_mdp(12, 3, 0)
RNG = np.random.default_rng(0)
POLICY = RNG.dirichlet(np.full(3, 3), 12)
TABLE, STARTS = RNG.random((12, 3)), RNG.dirichlet(np.full(12, 0.2), 4).T


def cubic(chain, law):
    return (law @ chain**3).sum(), 3 * law[:, None] * chain**2, (chain**3).sum(axis=1)


def distances_from(starts, stride, count):
    return Watch(starts, np.arange(starts.shape[1]), stride, np.linspace(0.5, 0.1, count + 1))


def mean_of(source, stride, aims=()):
    return smooth(partial(mean_mixing_time.soft_area, source=source, stride=stride, aims=aims), 1)


EVERY, SOME = distances_from(np.eye(12), 1, 6), distances_from(STARTS, 2, 3)
PROBED = partial(distances.probed_distances, watch=SOME, probes=powers.probes(12, 4, 0), scales=np.array([1, 1, 2, 3]))
BLEND = distances.blend(Point(Space.of(MDP, MDP.mask), POLICY).chain, SOME, 8, 4, 0)
FUNCTIONS = {
    "slem": smooth(partial(slem.root_norm, steps=20, probing=slem.Probing(4, 10)), 0.2),
    "scaled slem": smooth(partial(slem.root_norm, steps=6, probing=slem.Probing(8, 3), u=RNG.normal(size=12) / 2), 0.2),
    "slem with a cost": smooth(partial(slem.root_norm, steps=4, probing=slem.Probing(4, 2)), 0.2, 0.5, TABLE),
    "bound": smooth(partial(bound.soft_bound, softness=Softness(16)), 0.2),
    "sharper bound": smooth(partial(bound.soft_bound, softness=Softness(64, 0.5)), 0.2, cost=TABLE),
    "mixing time": smooth(partial(mixing_time.log_distance, watch=distances_from(np.eye(12), 5, 1), sharpness=4), 0.2),
    "mixing time from laws": smooth(
        partial(mixing_time.log_distance, watch=distances_from(STARTS, 3, 1), sharpness=9), 1
    ),
    "mean": mean_of(partial(distances.soft_distances, watch=EVERY, sharpness=4), 1),
    "mean with an aim": mean_of(
        partial(distances.soft_distances, watch=SOME, sharpness=8), 2, [(np.r_[0, 0.5, 0.5, 0], -3)]
    ),
    "probed mean": mean_of(PROBED, 2),
    "blended mean": mean_of(BLEND, 2),
    "recovery": RecoveryLimit(optimal_plan(MDP), optimal_plan(MDP), None, None).inequality(0.05, 0.3).excess,
    "custom": smooth(Custom(function=cubic).approximation, 1),
    "linear": Inequality.of(Linear(TABLE, 0.3, 0.1)).excess,
    "ball": Inequality.of(Ball(TABLE / TABLE.sum(), 0.1)).excess,
}


@pytest.fixture(params=["dense", "sparse", "resolvent"])
def path(request, monkeypatch):
    if request.param != "dense":
        monkeypatch.setattr(powers, "is_dense", lambda *_: False)
        monkeypatch.setattr(powers, "is_resolvent", lambda *_: request.param == "resolvent")
        monkeypatch.setattr(powers, "THREAD_WORTH", 0)
        monkeypatch.setattr(schatten, "DENSE_UP_TO", 0)


def check(function, space, coordinates, policy, step=3e-3):
    theta = coordinates.of(policy)

    def at(theta):
        return Trial(Place.at(space, coordinates, theta, None), [function])

    gradient = at(theta).gradient
    assert np.linalg.norm(gradient) > 1e-4
    for seed in range(3):
        direction = np.random.default_rng(seed).standard_normal(len(theta))
        direction = direction / np.linalg.norm(direction) + gradient / np.linalg.norm(gradient) * (seed == 0)
        difference = (at(theta + step * direction).value - at(theta - step * direction).value) / (2 * step)
        assert gradient @ direction == pytest.approx(difference, abs=1e-3 * np.linalg.norm(gradient))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_criteria_and_constraints(name, path):
    check(FUNCTIONS[name], Space.of(MDP, MDP.mask), Coordinates(MDP.mask), POLICY)


@pytest.mark.parametrize("method", ["dense", "banded", "sparse", "krylov"])
@pytest.mark.parametrize("name", ["mixing time", "ball", "recovery"])
def test_every_linear_solver(name, method):
    space = Space.of(MDP, MDP.mask)
    space.pattern.method = method
    check(FUNCTIONS[name], space, Coordinates(MDP.mask), POLICY)


@pytest.mark.parametrize("name", ["slem", "bound", "linear"])
def test_under_a_target(name, path):
    coordinates = TargetCoordinates(MDP.mask, MDP, evaluate(MDP, POLICY).stationary)
    check(FUNCTIONS[name], Space.of(MDP, MDP.mask), coordinates, POLICY**2)


@pytest.mark.parametrize("form", ["state", "lifted"])
@pytest.mark.parametrize("norm", ["spectral", "frobenius"])
def test_the_surrogate(form, norm, path):
    program = Program(optimal_plan(service_queue(6)), 0.1, 1.0, None, form, norm)
    policy = np.random.default_rng(0).dirichlet([3, 3], len(program.space.allowed))
    check(partial(soft_objective, program, Softness(16)), program.space, Coordinates(program.space.allowed), policy)
