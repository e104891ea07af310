"""`discretize`: sample a simulator on a grid."""

import itertools
from typing import cast

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from stablemix.arrays import Bools, Floats, as_floats
from stablemix.envs.grid import UNBOUNDED, Action, Bins, Bounds, Controls, Grid, GridModel, SetState
from stablemix.envs.model import Endings, with_end_reward
from stablemix.envs.simulator import angles_of, any_of, box_of, check_copy, seeded_copy, state_setter
from stablemix.envs.wrappers import layers, normaliser_of, refuse_if_not_markov, single_envs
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
    env: object,
    bins: Bins,
    *,
    bounds: Bounds = None,
    action_bins: int | None = None,
    actions: ArrayLike | None = None,
    samples: int | None = None,
    set_state: SetState | None = None,
    end_reward: float | None = None,
    seed: int | None = 0,
) -> GridModel:
    """A sparse model of a continuous environment, from steps that start all over each cell of a grid.

    The grid's axes are the entries of the observation, but a cosine and the sine after it make one angle. An
    episodic task restarts in the step that ends it. Agents planned on the model act on raw observations.

    Args:
        env: An environment with a flat Box of observations, which tell its whole state. It is left as it was.
            Of a vector environment, the first copy is used.
        bins: The cells on every axis, or a list with an entry for each. `range(2)` there means just 0 and 1.
        bounds: {axis: (low, high)}, where the space has no bounds or wider ones than matter.
        action_bins: For a Box of actions, the evenly spaced values to try in each dimension. The default is 5.
        actions: The very actions to try, instead.
        samples: Steps for each cell and action. By default 300,000 in all, but from 10 to 1,000 each.
        set_state: `set_state(env.unwrapped, point)` puts the simulator at a point of the grid. By default
            `reset(options={"state": point})` and the attribute `state` are tried.
        end_reward: Added to the reward of each step that ends an episode.
        seed: Seeds the sampling.

    Returns:
        The model, whose states are the cells.

    Raises:
        ModelError: If an axis is unbounded, the grid is too large, the state cannot be set, or a short trial shows
            that the real `step` depends on more than the observation and the action.

    Examples:
        >>> discretize(gym.make("Pendulum-v1"), bins=(5, 4), action_bins=3, samples=2).r.shape
        (20, 3)
    """
    single, rng = _single_simulator(env), np.random.default_rng(seed)
    space, controls = box_of(single), _controls(single.action_space, action_bins, actions)
    tried = real_actions(controls)
    angles = angles_of(single, any_of(tried))
    grid = Grid.over(space, angles, bins, bounds)
    samples = _checked_samples(samples, grid.n_cells, len(controls))
    setter = state_setter(single, angles, any_of(tried), set_state)

    def jump(bare: gym.Env, rng: np.random.Generator) -> None:
        setter(bare, grid.points(np.asarray(rng.integers(grid.n_cells)), rng.random(len(grid.shape))))

    check_copy(single, any_of(tried), jump)  # random actions seldom get far from the usual starts
    copy = seeded_copy(single, rng)
    tally, endings = _sampled(copy, setter, grid, tried, samples, rng)
    P, r, _ = summed_outcomes(tally.pair, tally.following, tally.frequency, tally.reward, tally.shape)
    starts = grid.cells([np.array(copy.reset()[0]) for _ in range(STARTS)])
    initial = np.bincount(starts, minlength=grid.n_cells) / STARTS
    names = controls.ravel() if controls.size == len(controls) else controls
    mdp = MDP(P, r, initial=initial, states=grid.centres(), actions=names)
    return cast(GridModel, with_end_reward(GridModel(mdp, grid, controls, endings, single, setter), end_reward))


def _single_simulator(env: object) -> gym.Env:
    if normaliser_of(env) is not None:
        raise ModelError("VecNormalize rescales observations by earlier ones, so no grid fits them. Pass its venv.")
    single = single_envs(env)[0]
    for wrapper in layers(single):
        refuse_if_not_markov(wrapper)
    return single


def _checked_samples(given: int | None, n_cells: int, n_actions: int) -> int:
    pairs = n_cells * n_actions
    samples = min(max(DEFAULT_STEPS // pairs, 10), 1000) if given is None else whole("samples", given, 1, 10**6)
    if pairs * samples > MOST_STEPS:
        raise ModelError(
            f"{n_cells:,} cells, {n_actions:,} actions and {samples:,} samples take {pairs * samples:,} "
            f"steps; the limit is {MOST_STEPS:,}."
        )
    return samples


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


def _sampled(
    env: gym.Env, set_state: SetState, grid: Grid, actions: list[Action], samples: int, rng: np.random.Generator
) -> tuple[Tally, Endings | None]:
    """Every action is tried from the same points, which form a Latin hypercube in their cell."""
    shape, parts = (grid.n_cells, len(actions)), []
    n_batches = min(grid.n_cells, 1 + shape[0] * shape[1] * samples // BATCH)
    ending, best_last, best_other = np.zeros(shape[0] * shape[1]), -np.inf, -np.inf
    with progress_bar("Sampling the simulator", grid.n_cells, "cell") as bar:
        for cells in np.array_split(np.arange(grid.n_cells), n_batches):
            strata = rng.random((len(cells), samples, len(grid.shape))).argsort(axis=1)
            points = grid.points(cells[:, None], (strata + rng.random(strata.shape)) / samples)
            observations, rewards, ended = _steps(env, set_state, points.reshape(-1, len(grid.shape)), actions)
            pair = (np.repeat(cells, samples)[:, None] * len(actions) + np.arange(len(actions))).ravel()
            parts.append(Tally.of(shape, pair, grid.cells(observations), rewards))
            np.add.at(ending, pair[ended], 1)
            best_last, best_other = rewards[ended].max(initial=best_last), rewards[~ended].max(initial=best_other)
            bar.update(len(cells))
    return Tally.joined(parts), Endings.of(ending / samples, best_last, best_other)


def _steps(env: gym.Env, set_state: SetState, points: Floats, actions: list[Action]) -> tuple[Floats, Floats, Bools]:
    """The next observation, the reward and whether the episode ended, for each point and action."""
    observations, bare = np.empty((len(points) * len(actions), *box_of(env).shape)), env.unwrapped
    rewards, ended = np.empty(len(observations)), np.empty(len(observations), dtype=bool)
    for step, (point, action) in enumerate(itertools.product(points, actions)):
        set_state(bare, point.copy())
        observations[step], rewards[step], _, _, info = env.step(action)
        ended[step] = "final_obs" in info
    bad = np.flatnonzero(~(np.isfinite(observations).all(axis=1) & np.isfinite(rewards)))
    if len(bad):
        point, action = divmod(int(bad[0]), len(actions))
        raise ModelError(
            f"From the point {points[point]}, action {actions[action]} gave the observation {observations[bad[0]]} "
            f"and the reward {rewards[bad[0]]}, but both must be finite."
        )
    return observations, rewards, ended
