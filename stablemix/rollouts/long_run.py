"""Measure mixing with no exact model: against the time average of long runs, on a partition of the observations.

A grid or an estimate, if the policy was planned on one, only adds its prediction.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from stablemix.arrays import Floats, Ints, as_sparse, group_sums
from stablemix.envs.discretization import real_actions
from stablemix.envs.grid import Angles, GridModel, SetState
from stablemix.envs.sampling import AliasSampler
from stablemix.envs.simulator import angles_of, any_of, box_of, check_copy, seeded_copy, state_setter
from stablemix.envs.spaces import Spaces, position_in
from stablemix.envs.stepping import FiniteSimulator
from stablemix.errors import ModelError
from stablemix.evaluation import Evaluation
from stablemix.progress import progress_bar
from stablemix.rollouts.histograms import counted
from stablemix.rollouts.result import GridMeasurement, LongRunMeasurement, Start
from stablemix.rollouts.statistics import measure_decay, noise_floor, tv_distance

COPIES = 100  # of the simulator, stepped side by side so that actions are chosen in batches
DEFAULT_PARTS = 64
MOST_AXES = 6  # that can each be cut in two within the default number of parts
MOST_DEFAULT_STEPS = 1000
MOST_STEPS_IN_ALL = 10**8
SHORTEST_LONG_RUN = 500

# Observations are held as rows of numbers. In a finite space, a row holds just the state's position.
Act = Callable[[Floats, Sequence[gym.Env]], Sequence[object]]
Begin = Callable[[Sequence[gym.Env]], Floats]  # puts copies at their starts
Partition = Callable[[Floats], Ints]


class Fleet:
    """Copies of the real environment that follow one policy."""

    def __init__(self, env: gym.Env, act: Act, rng: np.random.Generator, end_reward: float = 0.0) -> None:
        self.copies, self.act, self.end_reward = [seeded_copy(env, rng) for _ in range(COPIES)], act, end_reward
        self._finite = None if isinstance(env.observation_space, gym.spaces.Box) else Spaces.of(env).observations

    def reset(self, copies: Sequence[gym.Env]) -> Floats:
        return self._rows([each.reset()[0] for each in copies])

    def follow(self, begin: Begin, count: int = COPIES) -> Iterator[tuple[Floats, Floats]]:
        """The observations and the rewards that led to them, from t = 0 and without end."""
        copies = self.copies[:count]
        rows, rewards = begin(copies), np.zeros(count)
        while True:
            yield rows, rewards
            steps = [each.step(action) for each, action in zip(copies, self.act(rows, copies), strict=True)]
            seen, paid, _, _, infos = zip(*steps, strict=True)
            rows, rewards = self._rows(seen), np.array(paid, dtype=float)
            rewards[["final_obs" in info for info in infos]] += self.end_reward

    def _rows(self, observations: Sequence[object]) -> Floats:
        if self._finite is None:
            return np.array(observations, dtype=float)
        return np.array([[position_in(self._finite, each, self.copies[0])] for each in observations], dtype=float)


class Prediction(NamedTuple):
    evaluation: Evaluation
    start: Floats
    part_of_state: Ints


@dataclass(frozen=True)
class Experiment:
    """`begin_long_runs` may start nearer to the steady state than `begin`. `guess` is a default number of steps."""

    fleet: Fleet
    begin: Begin
    begin_long_runs: Begin
    start: Start
    partition: Partition
    n_parts: int
    prediction: Prediction | None = None
    guess: int | None = None


def on_grid(
    env: gym.Env,
    evaluation: Evaluation,
    given: Any,
    start: Start,
    parts: int | None,
    set_state: SetState | None,
    rng: np.random.Generator,
) -> Experiment:
    """A grid's policy in the continuous environment. `given` is the start as the user wrote it."""
    model = evaluation.mdp
    assert isinstance(model, GridModel) and start.law is not None
    law, grid, actions = start.law, model.grid, real_actions(model.controls)
    if box_of(env).shape != (grid.angles.size,) or not all(map(env.action_space.contains, actions)):
        raise ModelError(f"{model!r} does not fit the spaces {env.observation_space} and {env.action_space}.")
    setter = state_setter(env, grid.angles, any_of(actions), set_state or model.set_state)

    def within_cells(law: Floats, copies: Sequence[gym.Env]) -> Floats:
        points = grid.points(rng.choice(len(law), len(copies), p=law), rng.random((len(copies), len(grid.shape))))
        return _put(copies, points, grid.angles, setter)

    begin: Begin = partial(within_cells, law)
    if model.holds_observations(given):
        begin, start = _at_observations(given, grid.angles, setter, rng), start._replace(name="the given observations")
    fleet = Fleet(env, _by_table(evaluation.policy, grid.cells, actions, rng), rng, model.end_reward)
    part_of = _partition_of_cells(grid.shape, evaluation.stationary, parts)
    return Experiment(
        fleet,
        begin,
        partial(within_cells, evaluation.stationary),
        start,
        lambda rows: part_of[grid.cells(rows)],
        int(part_of.max()) + 1,
        Prediction(evaluation, law, part_of),
    )


def on_finite_spaces(
    env: gym.Env, policy: Floats, evaluation: Evaluation | None, start: Start, rng: np.random.Generator
) -> Experiment:
    """A table in an environment that states no model. Each state is a part of its own."""
    spaces = Spaces.of(env)
    actions = spaces.actions.listed()

    def choose(observation: object, rng: np.random.Generator) -> object:
        return actions[rng.choice(len(actions), p=policy[position_in(spaces.observations, observation, env)])]

    check_copy(env, choose)
    end_reward = getattr(evaluation and evaluation.mdp, "end_reward", None) or 0.0
    fleet = Fleet(env, _by_table(policy, _positions, actions, rng), rng, end_reward)
    simulators = [FiniteSimulator(each, int(rng.integers(2**32))) for each in fleet.copies]
    law = None if start.law is None else simulators[0].likely_start(start.law, rng)

    def in_states(copies: Sequence[gym.Env]) -> Floats:
        states = rng.choice(len(policy), len(copies), p=law).tolist()
        return np.array([[simulator.begin(state)] for simulator, state in zip(simulators, states, strict=False)], float)

    begin = in_states if law is not None and simulators[0].obeyed else fleet.reset
    if not simulators[0].obeyed:
        start = Start.own(law, was_set=not start.was_given)
    if evaluation is None or law is None:
        guess = _guess_steps(_positions(_pilot(fleet, begin)))
        return Experiment(fleet, begin, begin, start, _positions, len(policy), guess=guess)
    known = np.zeros(len(law))
    known[evaluation.mdp.analysed] = law[evaluation.mdp.analysed]  # an estimate may not know every start
    prediction = Prediction(evaluation, known / known.sum(), np.arange(len(law))) if known.any() else None
    return Experiment(fleet, begin, begin, start, _positions, len(policy), prediction, MOST_DEFAULT_STEPS)


def on_box(
    env: gym.Env, act: Act, given: Any, parts: int | None, set_state: SetState | None, rng: np.random.Generator
) -> Experiment:
    """Any policy on continuous observations. A pilot run gives the partition."""
    box_of(env)
    action_space = copy.deepcopy(env.action_space)
    action_space.seed(0)
    choose, fleet = any_of([action_space.sample() for _ in range(10)]), Fleet(env, act, rng)
    begin: Begin = fleet.reset
    if given is None:
        check_copy(env, choose)
        start = Start.own(None, was_set=True)
    else:
        angles = angles_of(env, choose)
        begin = _at_observations(given, angles, state_setter(env, angles, choose, set_state), rng)
        start = Start(None, "the given observations")
    pilot = _pilot(fleet, begin)
    partition, n_parts = _partition_by_quantiles(np.concatenate(pilot[len(pilot) // 2 :]), parts)
    return Experiment(fleet, begin, begin, start, partition, n_parts, guess=_guess_steps(partition(pilot)))


def measure_against_long_run(experiment: Experiment, rollouts: int, steps: int | None) -> LongRunMeasurement:
    prediction, exact, guess = experiment.prediction, None, experiment.guess
    if prediction is not None:
        evaluation, law, part_of = prediction
        if evaluation.mdp.period:
            raise ModelError(
                "A steady cycle is measured against a model, and this environment states none. Pass the plan's mdp in "
                "its place, with cohort=True if it is a grid."
            )
        steady = group_sums(part_of, evaluation.limit(law))
        laws = evaluation.laws(steps or MOST_DEFAULT_STEPS, law)
        exact = np.array([tv_distance(group_sums(part_of, later), steady) for later in laws])
        above_floor = np.flatnonzero(exact > max(noise_floor(steady, rollouts), 1 / rollouts))
        guess = 2 * int(above_floor.max(initial=0))  # the real system may well be slower
    steps = steps or int(np.clip(guess or 0, 10, MOST_DEFAULT_STEPS))
    if rollouts * steps > MOST_STEPS_IN_ALL:
        raise ModelError(
            f"{rollouts:,} rollouts of {steps:,} steps are too many for a simulator; the limit is "
            f"{MOST_STEPS_IN_ALL:,} steps in all."
        )
    paths, response = _roll_out(experiment, rollouts, steps)
    model = None if prediction is None else prediction.evaluation.mdp
    length = max(rollouts * steps // (2 * COPIES), 2 * steps, SHORTEST_LONG_RUN)
    long_run = _long_run(experiment, length, model if isinstance(model, GridModel) else None)
    result = LongRunMeasurement(
        **vars(measure_decay(counted(paths, rollouts, experiment.n_parts), long_run.law, long_run.error)),
        exact=None if exact is None else exact[: steps + 1],
        slem=None if prediction is None else float(prediction.evaluation.slem),
        slem_error=None if prediction is None else float(prediction.evaluation.slem_error),
        start=experiment.start.name,
        start_set=experiment.start.was_set,
        method="step",
        parts=experiment.n_parts,
        gain=long_run.gain,
        gain_error=long_run.gain_error,
        model_gain=None if prediction is None else prediction.evaluation.gain,
        response=response,
        steady_observation=long_run.observation,
    )
    return GridMeasurement(**vars(result), outside=long_run.outside) if isinstance(model, GridModel) else result


def _by_table(policy: Floats, state_of: Partition, actions: Sequence[object], rng: np.random.Generator) -> Act:
    sampler = AliasSampler(as_sparse(policy, "The policy"))
    return lambda rows, copies: [actions[column] for column in sampler.draw(state_of(rows), rng).tolist()]


def _positions(rows: Floats) -> Ints:
    return rows[..., 0].astype(np.intp)


def _put(copies: Sequence[gym.Env], points: Floats, angles: Angles, set_state: SetState) -> Floats:
    for each, point in zip(copies, points, strict=True):
        set_state(each.unwrapped, point.copy())
    return angles.observations(points)


def _at_observations(given: Any, angles: Angles, set_state: SetState, rng: np.random.Generator) -> Begin:
    points = np.atleast_2d(angles.points(given))
    return lambda copies: _put(copies, rng.choice(points, len(copies)), angles, set_state)


def _stretches(parts: int | None, n_axes: int) -> int:
    return parts or max(2, round(DEFAULT_PARTS ** (1 / n_axes)))


def _partition_of_cells(shape: tuple[int, ...], stationary: Floats, parts: int | None) -> Ints:
    """Each cell's part. Every axis is cut, between cells, into at most `parts` stretches of about equal mass."""
    count, stretches = _stretches(parts, len(shape)), []
    for places in np.indices(shape).reshape(len(shape), -1):
        mass = group_sums(places, stationary)
        stretches.append((count * (mass.cumsum() - mass / 2)).astype(int).clip(0, count - 1)[places])
    return np.unique(np.stack(stretches, axis=1), axis=0, return_inverse=True)[1].ravel()


def _partition_by_quantiles(steady: Floats, parts: int | None) -> tuple[Partition, int]:
    """The same from a sample of steady observations. With many axes, their leading principal components are cut."""
    axes = np.eye(steady.shape[1])
    if steady.shape[1] > MOST_AXES:
        spread = np.where(steady.std(axis=0) > 0, steady.std(axis=0), 1)
        axes = np.linalg.eigh(np.cov(steady / spread, rowvar=False))[1][:, -MOST_AXES:] / spread[:, None]
    count, cuts = _stretches(parts, axes.shape[1]), []
    if count ** axes.shape[1] > DEFAULT_PARTS**3:
        raise ModelError(f"{count} stretches on each of {axes.shape[1]} axes are too many to count in. Lower parts.")
    for values in (steady @ axes).T:
        quantiles = np.unique(np.quantile(values, np.arange(1, count) / count, method="lower"))
        # A cut lies just above its quantile, but below the largest value: so an entry that is 0 or 1 is always cut.
        lower = values[values < values.max()]
        cuts.append(np.unique(np.minimum(quantiles, lower.max())) if len(lower) else lower)
    shape = [len(each) + 1 for each in cuts]

    def partition(rows: Floats) -> Ints:
        coordinates = np.moveaxis(rows @ axes, -1, 0)
        return np.asarray(np.ravel_multi_index(list(map(np.searchsorted, cuts, coordinates)), shape))

    return partition, int(np.prod(shape))


def _pilot(fleet: Fleet, begin: Begin) -> Floats:
    """(steps, copies, entries) observations."""
    return np.array([rows for rows, _ in islice(fleet.follow(begin), MOST_DEFAULT_STEPS)])


def _guess_steps(parts_visited: Ints) -> int:
    """Four times what the pilot takes to sink to its noise, since more rollouts have a lower floor to reach."""
    n_parts, later = int(parts_visited.max()) + 1, parts_visited[len(parts_visited) // 2 :].ravel()
    steady = np.bincount(later, minlength=n_parts) / len(later)
    distances = np.array([tv_distance(np.bincount(parts, minlength=n_parts), steady) for parts in parts_visited])
    sunk = np.flatnonzero(distances <= noise_floor(steady, COPIES))
    return 4 * int(sunk[0]) if len(sunk) else MOST_DEFAULT_STEPS


def _roll_out(experiment: Experiment, rollouts: int, steps: int) -> tuple[Ints, Floats]:
    """Every rollout's part at t = 0, ..., steps, and the mean observation at t = 1, ..., steps."""
    paths, totals = np.empty((steps + 1, rollouts), dtype=np.min_scalar_type(experiment.n_parts)), np.zeros(1)
    with progress_bar("Rolling out", rollouts, "rollout") as bar:
        for first in range(0, rollouts, COPIES):
            count, sums = min(COPIES, rollouts - first), []
            for step, (rows, _) in enumerate(islice(experiment.fleet.follow(experiment.begin, count), steps + 1)):
                paths[step, first : first + count] = experiment.partition(rows)
                sums.append(rows.sum(axis=0))
            totals = totals + np.array(sums)
            bar.update(count)
    return paths, totals[1:] / rollouts


class LongRun(NamedTuple):
    law: Floats  # on the partition
    error: float  # an estimate of its distance from the true one
    gain: float
    gain_error: float  # the standard error
    observation: Floats  # the mean
    outside: float  # the share of time beyond a grid's bounds


def _long_run(experiment: Experiment, length: int, model: GridModel | None) -> LongRun:
    """Time averages of independent runs, after a quarter as many steps to settle.

    Two halves are about twice as far from each other as their mean is from the truth. The runs are halved in two
    ways: by copy, which shows noise, and by time, which also shows runs that have not settled.
    """
    visits, earned = np.zeros((2, 2, experiment.n_parts)), np.zeros(COPIES)
    total, outside, settling, half_of_copy = np.zeros(1), 0, length // 4, np.arange(COPIES) % 2
    steps = islice(experiment.fleet.follow(experiment.begin_long_runs), settling, settling + length)
    with progress_bar("Finding the steady state", length) as bar:
        for step, (rows, rewards) in enumerate(steps):
            np.add.at(visits[2 * step // length], (half_of_copy, experiment.partition(rows)), 1)
            earned += rewards / length
            total = total + rows.mean(axis=0) / length
            outside += 0 if model is None else int(model.grid.outside(rows).sum())
            bar.update()
    halvings = visits.sum(axis=0), visits.sum(axis=1)
    error = max(float(tv_distance(one, other / other.sum())) for one, other in halvings) / 2
    law, gain_error = visits.sum(axis=(0, 1)) / visits.sum(), float(earned.std(ddof=1) / np.sqrt(COPIES))
    return LongRun(law, error, float(earned.mean()), gain_error, total, outside / (COPIES * length))
