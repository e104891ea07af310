"""`discretize`: sample a simulator on a grid."""

import itertools

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from stablemix.arrays import Floats, as_floats
from stablemix.envs.grid import UNBOUNDED, Action, Angles, Bins, Bounds, Controls, Grid, GridModel, SetState
from stablemix.envs.simulator import Simulator, box_of, state_setter, trial_observations
from stablemix.errors import ModelError
from stablemix.estimation import Tally
from stablemix.mdp import MDP
from stablemix.mdp.outcomes import summed_outcomes
from stablemix.parameters import whole
from stablemix.progress import progress_bar

DEFAULT_ACTION_BINS = 5
DEFAULT_STEPS = 300_000
MOST_STEPS = 10**8
MOST_ACTIONS = 10_000
BATCH = 100_000  # steps that are held at once
STARTS = 1000


def discretize(
    env: gym.Env,
    bins: Bins,
    *,
    bounds: Bounds = None,
    action_bins: int | None = None,
    actions: ArrayLike | None = None,
    samples: int | None = None,
    set_state: SetState | None = None,
    seed: int | None = 0,
) -> GridModel:
    """A sparse model of a continuous environment, from steps that start all over each cell of a grid.

    The grid's axes are the entries of the observation, but a cosine and the sine after it make one angle. An
    episodic task restarts in the step that ends it. Agents planned on the model act on raw observations.

    Args:
        env: An environment with a flat Box of observations, which tell its whole state. It is copied, not changed.
        bins: The cells on every axis, or a list with an entry for each. `range(2)` there means just 0 and 1.
        bounds: {axis: (low, high)}, where the space has no bounds or wider ones than matter.
        action_bins: For a Box of actions, the evenly spaced values to try in each dimension. The default is 5.
        actions: The very actions to try, instead.
        samples: Steps for each cell and action. By default 300,000 in all, but from 10 to 1,000 each.
        set_state: `set_state(env.unwrapped, point)` puts the simulator at a point of the grid. By default
            `reset(options={"state": point})` and the attribute `state` are tried.
        seed: Seeds the sampling.
    """
    space, rng = box_of(env), np.random.default_rng(seed)
    controls = _controls(env.action_space, action_bins, actions)
    angles = Angles.found_in(trial_observations(env, real_actions(controls)))
    grid = Grid.over(space, angles, bins, bounds)
    pairs = grid.n_cells * len(controls)
    samples = min(max(DEFAULT_STEPS // pairs, 10), 1000) if samples is None else whole("samples", samples, 1, 10**6)
    if pairs * samples > MOST_STEPS:
        raise ModelError(
            f"{grid.n_cells:,} cells, {len(controls):,} actions and {samples:,} samples take {pairs * samples:,} "
            f"steps; the limit is {MOST_STEPS:,}."
        )
    set_state = state_setter(env, angles, real_actions(controls), set_state)
    simulator = Simulator(env, set_state, rng)
    tally = _sampled(simulator, grid, real_actions(controls), samples, rng)
    P, r, _ = summed_outcomes(tally.pair, tally.following, tally.frequency, tally.reward, tally.shape)
    starts = grid.cells([np.array(simulator.env.reset()[0]) for _ in range(STARTS)])
    initial = np.bincount(starts, minlength=grid.n_cells) / STARTS
    names = controls.ravel() if controls.size == len(controls) else controls
    return GridModel(MDP(P, r, initial=initial, states=grid.centres(), actions=names), grid, controls, env, set_state)


def real_actions(controls: Controls) -> list[Action]:
    """As `step` takes them: an int for a Discrete space, and an array for a Box."""
    return controls.tolist() if controls.ndim == 1 else list(controls.copy())


def _controls(space: gym.Space, bins: int | None, given: ArrayLike | None) -> Controls:
    """One action in each row."""
    if bins is not None and (given is not None or not isinstance(space, gym.spaces.Box)):
        raise ModelError("action_bins is for a Box of actions, and cannot be combined with actions=.")
    if not isinstance(space, gym.spaces.Discrete | gym.spaces.Box) or space.shape is None or len(space.shape) > 1:
        raise ModelError(f"Actions must be Discrete or in a flat Box, not in {space}.")
    if given is not None:
        return _checked_actions(space, as_floats(given, "actions"))
    if isinstance(space, gym.spaces.Discrete):
        _check_count(int(space.n))
        return space.start + np.arange(space.n)
    if np.abs([space.low, space.high]).max() > UNBOUNDED:
        raise ModelError(f"The action space {space} is unbounded. List the actions to try in actions=.")
    bins = DEFAULT_ACTION_BINS if bins is None else whole("action_bins", bins, 2)
    _check_count(bins**space.low.size)
    axes = [np.unique(np.linspace(*ends, bins).astype(space.dtype)) for ends in zip(space.low, space.high, strict=True)]
    return np.array(list(itertools.product(*axes)))


def _check_count(n_actions: int) -> None:
    if not 1 <= n_actions <= MOST_ACTIONS:
        raise ModelError(f"There are {n_actions:,} actions to try, but there must be from 1 to {MOST_ACTIONS:,}.")


def _checked_actions(space: gym.spaces.Discrete | gym.spaces.Box, given: Floats) -> Controls:
    given = given[:, None] if given.ndim == 1 and space.shape == (1,) else given
    if given.ndim == 0 or given.shape[1:] != space.shape or not np.isfinite(given).all():
        raise ModelError(f"actions must list finite actions of shape {space.shape}, but its shape is {given.shape}.")
    _check_count(len(given))
    controls = given.astype(space.dtype)
    for place, action in enumerate(controls):
        if not space.contains(action) or not np.allclose(action, given[place], rtol=1e-3):
            raise ModelError(f"actions[{place}] is {given[place]}, which is not in {space}.")
    return controls


def _sampled(simulator: Simulator, grid: Grid, actions: list[Action], samples: int, rng: np.random.Generator) -> Tally:
    """Every action is tried from the same points, which form a Latin hypercube in their cell."""
    shape, parts = (grid.n_cells, len(actions)), []
    n_batches = min(grid.n_cells, 1 + shape[0] * shape[1] * samples // BATCH)
    with progress_bar("Sampling the simulator", grid.n_cells, "cell") as bar:
        for cells in np.array_split(np.arange(grid.n_cells), n_batches):
            strata = rng.random((len(cells), samples, len(grid.shape))).argsort(axis=1)
            points = grid.points(cells[:, None], (strata + rng.random(strata.shape)) / samples)
            observations, rewards = _steps(simulator, points.reshape(-1, len(grid.shape)), actions)
            pair = np.repeat(cells, samples)[:, None] * len(actions) + np.arange(len(actions))
            parts.append(Tally.of(shape, pair.ravel(), grid.cells(observations), rewards))
            bar.update(len(cells))
    return Tally.joined(parts)


def _steps(simulator: Simulator, points: Floats, actions: list[Action]) -> tuple[Floats, Floats]:
    observations = np.empty((len(points) * len(actions), *box_of(simulator.env).shape))
    rewards = np.empty(len(observations))
    for step, (point, action) in enumerate(itertools.product(points, actions)):
        simulator.put(point)
        observations[step], rewards[step] = simulator.step(action)
    bad = np.flatnonzero(~(np.isfinite(observations).all(axis=1) & np.isfinite(rewards)))
    if len(bad):
        point, action = divmod(int(bad[0]), len(actions))
        raise ModelError(
            f"From the point {points[point]}, action {actions[action]} gave the observation {observations[bad[0]]} "
            f"and the reward {rewards[bad[0]]}, but both must be finite."
        )
    return observations, rewards
