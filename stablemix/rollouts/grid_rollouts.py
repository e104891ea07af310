"""Roll a grid's policy out in the real continuous environment, and compare the two on a coarse partition."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from stablemix.arrays import Floats, Ints, as_sparse, group_sums
from stablemix.envs.discretization import real_actions
from stablemix.envs.grid import GridModel, SetState
from stablemix.envs.sampling import AliasSampler
from stablemix.envs.simulator import Simulator, box_of, state_setter
from stablemix.errors import ModelError
from stablemix.evaluation import Evaluation
from stablemix.parameters import whole
from stablemix.progress import progress_bar
from stablemix.rollouts.histograms import counted
from stablemix.rollouts.result import GridMeasurement
from stablemix.rollouts.statistics import measure_decay, noise_floor, tv_distance

COPIES = 100  # of the simulator, stepped side by side so that observations are looked up in batches
DEFAULT_PARTS = 64
MOST_DEFAULT_STEPS = 1000
MOST_STEPS_IN_ALL = 10**8
SHORTEST_LONG_RUN = 500


class LongRun(NamedTuple):
    law: Floats  # on the partition
    error: float  # an estimate of its distance from the true one
    gain: float
    gain_error: float  # the standard error
    observation: Floats  # the mean
    outside: float  # the share of time beyond the grid's bounds


class Fleet:
    """Copies of the real environment that follow a grid's policy."""

    def __init__(
        self, env: gym.Env, model: GridModel, policy: Floats, set_state: SetState | None, rng: np.random.Generator
    ) -> None:
        self.grid, self.rng, self._actions = model.grid, rng, real_actions(model.controls)
        if box_of(env).shape != (self.grid.angles.size,) or not all(map(env.action_space.contains, self._actions)):
            raise ModelError(f"{model!r} does not fit the spaces {env.observation_space} and {env.action_space}.")
        set_state = state_setter(env, self.grid.angles, self._actions, set_state)
        self._copies = [Simulator(env, set_state, rng) for _ in range(COPIES)]
        self._policy = AliasSampler(as_sparse(policy, "The policy"))

    def points_from(self, law: Floats, count: int) -> Floats:
        cells = self.rng.choice(len(law), count, p=law)
        return self.grid.points(cells, self.rng.random((count, len(self.grid.shape))))

    def follow(self, points: Floats) -> Iterator[tuple[Floats, Floats, Ints]]:
        """Observations, rewards and cells after each step, without end, from at most `COPIES` points."""
        copies, cells = self._copies[: len(points)], self.grid.cells_at(points)
        for copy, point in zip(copies, points, strict=True):
            copy.put(point)
        while True:
            chosen = self._policy.draw(cells, self.rng).tolist()
            seen, paid = zip(
                *(copy.step(self._actions[a]) for copy, a in zip(copies, chosen, strict=True)), strict=True
            )
            observations = np.array(seen, dtype=float)
            cells = self.grid.cells(observations)
            yield observations, np.array(paid), cells


def coarse_partition(shape: tuple[int, ...], stationary: Floats, parts: int | None) -> Ints:
    """Each cell's part. Every axis is cut, between cells, into at most `parts` stretches of about equal mass."""
    parts = max(2, round(DEFAULT_PARTS ** (1 / len(shape)))) if parts is None else whole("parts", parts, 2, 1000)
    stretches = []
    for places in np.indices(shape).reshape(len(shape), -1):
        mass = group_sums(places, stationary)
        stretches.append((parts * (mass.cumsum() - mass / 2)).astype(int).clip(0, parts - 1)[places])
    return np.unique(np.stack(stretches, axis=1), axis=0, return_inverse=True)[1].ravel()


def measure_on_grid(
    fleet: Fleet, evaluation: Evaluation, start: tuple[Any, str], rollouts: int, steps: int | None, parts: int | None
) -> GridMeasurement:
    """`start` is raw observations or a law on the cells, and its name."""
    model, (given, start_name) = evaluation.mdp, start
    assert isinstance(model, GridModel)
    part_of, law = coarse_partition(model.grid.shape, evaluation.stationary, parts), model.law(given)
    steady = group_sums(part_of, evaluation.stationary)
    laws = evaluation.laws(steps or MOST_DEFAULT_STEPS, law)
    exact = np.array([tv_distance(group_sums(part_of, later), steady) for later in laws])
    steps = steps or _default_steps(exact, max(noise_floor(steady, rollouts), 1 / rollouts))
    if rollouts * steps > MOST_STEPS_IN_ALL:
        raise ModelError(
            f"{rollouts:,} rollouts of {steps:,} steps are too many for a simulator; the limit is "
            f"{MOST_STEPS_IN_ALL:,} steps in all."
        )
    if model.holds_observations(given):
        points = fleet.rng.choice(np.atleast_2d(model.grid.angles.points(given)), rollouts)
    else:
        points = fleet.points_from(law, rollouts)
    paths, response = _roll_out(fleet, points, steps, part_of)
    length = max(rollouts * steps // (2 * COPIES), 2 * steps, SHORTEST_LONG_RUN)
    long_run = _long_run(fleet, evaluation.stationary, length, part_of)
    return GridMeasurement(
        **vars(measure_decay(counted(paths, rollouts, len(steady)), long_run.law, long_run.error)),
        exact=exact[: steps + 1],
        slem=float(evaluation.slem),
        slem_error=float(evaluation.slem_error),
        start=start_name,
        start_set=True,
        method="step",
        agreement=None,
        parts=len(steady),
        gain=long_run.gain,
        gain_error=long_run.gain_error,
        grid_gain=evaluation.gain,
        response=response,
        steady_observation=long_run.observation,
        outside=long_run.outside,
    )


def _default_steps(exact: Floats, floor: float) -> int:
    """Twice what the grid takes to sink to the floor for good, since the real system may well be slower."""
    return int(np.clip(2 * np.flatnonzero(exact > floor).max(initial=0), 10, MOST_DEFAULT_STEPS))


def _roll_out(fleet: Fleet, points: Floats, steps: int, part_of: Ints) -> tuple[Ints, Floats]:
    """Every rollout's part at t = 0, ..., steps, and the mean observation at t = 1, ..., steps."""
    paths = np.empty((steps + 1, len(points)), dtype=np.min_scalar_type(part_of.max()))
    paths[0], total = part_of[fleet.grid.cells_at(points)], np.zeros((steps, fleet.grid.angles.size))
    with progress_bar("Rolling out", len(points), "rollout") as bar:
        for first in range(0, len(points), COPIES):
            batch = slice(first, first + COPIES)
            for step, (observations, _, cells) in enumerate(islice(fleet.follow(points[batch]), steps)):
                paths[step + 1, batch] = part_of[cells]
                total[step] += observations.sum(axis=0)
            bar.update(len(points[batch]))
    return paths, total / len(points)


def _long_run(fleet: Fleet, guess: Floats, length: int, part_of: Ints) -> LongRun:
    """Time averages of independent runs from the grid's steady state, after a quarter as many steps to settle.

    Two halves of the runs are about twice as far from each other as their mean is from the truth.
    """
    visits, earned = np.zeros((COPIES, part_of.max() + 1)), np.zeros(COPIES)
    total, outside, settling = np.zeros(fleet.grid.angles.size), 0, length // 4
    with progress_bar("Finding the steady state", length) as bar:
        for observations, rewards, cells in islice(
            fleet.follow(fleet.points_from(guess, COPIES)), settling, settling + length
        ):
            visits[np.arange(COPIES), part_of[cells]] += 1
            earned += rewards / length
            total += observations.mean(axis=0) / length
            outside += int(fleet.grid.outside(observations).sum())
            bar.update()
    one, other = (half.sum(axis=0) / half.sum() for half in (visits[::2], visits[1::2]))
    error, gain_error = float(tv_distance(one, other)) / 2, float(earned.std(ddof=1) / np.sqrt(COPIES))
    return LongRun((one + other) / 2, error, float(earned.mean()), gain_error, total, outside / (COPIES * length))
