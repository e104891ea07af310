"""A continuous environment that can be put into any state, and the test that its copy steps as it does."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import gymnasium as gym
import numpy as np

from stablemix.arrays import Floats
from stablemix.envs.copies import borrowed, kept_global_generators, private_copy, seed_own_generators
from stablemix.envs.grid import Angles, SetState
from stablemix.envs.spaces import FiniteSpace, name_of_env
from stablemix.envs.stepping import NO_SUCH_OPTION, Step, seed_everything, take_step, walk
from stablemix.envs.wrappers import Continuing, is_transparent, layers
from stablemix.errors import ModelError

TRIAL_STEPS, TRIAL_RUN = 200, 20  # in all, and from each start
ROUNDING = 1e-4  # of a step from an observation in float32, as a share of the values' size

Jump = Callable[[gym.Env, np.random.Generator], object]  # moves an unwrapped environment to a random state
Choose = Callable[[object, np.random.Generator], object]  # an action for an observation


def any_of(actions: Sequence[object]) -> Choose:
    return lambda observation, rng: actions[int(rng.integers(len(actions)))]


def box_of(env: gym.Env) -> gym.spaces.Box:
    space = env.observation_space
    if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
        advice = "Use LearningAgent" if FiniteSpace.of(space) else "Wrap it in FlattenObservation"
        raise ModelError(f"{name_of_env(env)} needs observations in a flat Box, not in {space}. {advice}.")
    return space


def seeded_copy(env: gym.Env, rng: np.random.Generator) -> Continuing:
    """A private copy with noise of its own and no time limit, which restarts in the step that ends an episode."""
    copy, seed = Continuing(private_copy(env)), int(rng.integers(2**32))
    seed_own_generators(copy, seed)
    copy.reset(seed=seed)
    return copy


def real_steps(env: gym.Env, choose: Choose, jump: Jump | None = None) -> list[Step]:
    """A short trial of the real `step`."""
    with borrowed(env) as real:
        return _trial(real, choose, jump)


def angles_of(env: gym.Env, choose: Choose) -> Angles:
    """Those that its observations show in a trial."""
    return Angles.found_in(np.array([step.following for step in real_steps(env, choose)], dtype=float))


def check_copy(env: gym.Env, choose: Choose, jump: Jump | None = None) -> None:
    """Refuse an environment whose private copy does not step as it does."""

    def on_copy(_: Sequence[Step]) -> list[Step]:
        copy = private_copy(env)
        try:
            return _trial(copy, choose, jump)
        except Exception as error:
            raise _reads_original(env, f"it raised {error!r}") from error

    if difference := _difference(partial(real_steps, env, choose, jump), on_copy, rounding=1e-12):
        raise _reads_original(env, difference)


def _reads_original(env: gym.Env, difference: str) -> ModelError:
    return ModelError(
        f"A copy of {name_of_env(env)} does not step as the original does: {difference}. Some function in it or in "
        "its wrappers probably refers to the original environment. Use a wrapper class that reads self.unwrapped."
    )


def state_setter(env: gym.Env, angles: Angles, choose: Choose, given: SetState | None = None) -> SetState:
    """`given`, or else the first usual way to set a state, once a trial has shown that it works."""
    check_copy(env, choose)
    if (found := _working_setter(env, angles, choose, given)) is not None:
        return found
    bare, wrappers = env.unwrapped, [type(layer).__name__ for layer in layers(env)[:-1] if not is_transparent(layer)]
    same_spaces = (bare.observation_space, bare.action_space) == (env.observation_space, env.action_space)
    if wrappers and same_spaces and _working_setter(bare, angles, choose, given):
        raise ModelError(
            f"Under {' and '.join(wrappers)}, a step depends on more than the observation and the action, such as on "
            "earlier steps, so no model of states describes it. Remove that wrapper."
        )
    if given is not None:
        raise ModelError(
            "set_state(env, point) does not put the environment where it would observe `point`: the next step differs "
            "from the one that really follows such an observation. The observation must tell the whole state."
        )
    raise ModelError(
        f'The state of {name_of_env(env)} cannot be set from an observation, by reset(options={{"state": point}}) or '
        "through an attribute `state`. Pass set_state=, a function of the unwrapped environment and a point. The "
        "observation must tell the whole state."
    )


def _working_setter(env: gym.Env, angles: Angles, choose: Choose, given: SetState | None) -> SetState | None:
    """One with which a copy repeats real steps, in another order and so after another history."""

    def works(set_state: SetState) -> bool:
        replay = partial(_replay, env, set_state, angles)
        return _difference(partial(real_steps, env, choose), replay, ROUNDING) is None

    if given is not None:
        return given if works(given) else None
    for usual in (_by_reset, _by_attribute):
        with suppress(*NO_SUCH_OPTION):
            if works(usual):
                # Where noise hides the state, doing nothing passes too, and the trial has shown nothing.
                return None if works(lambda env, point: None) else usual
    return None


def _by_reset(env: gym.Env, point: Floats) -> None:
    env.reset(options={"state": point})


def _by_attribute(env: gym.Env, point: Floats) -> None:
    env.state = point  # type: ignore[attr-defined]


def _trial(env: gym.Env, choose: Choose, jump: Jump | None) -> list[Step]:
    """Step k draws its noise from the seed k, so that it can be repeated alone."""
    continuing, rng, seeds = Continuing(env), np.random.default_rng(0), iter(range(TRIAL_STEPS))

    def begin() -> object:
        observation = continuing.reset(seed=int(rng.integers(2**32)))[0]
        if jump is not None:
            jump(env.unwrapped, rng)
        return observation

    def seed_and_choose(observation: object) -> object:
        seed_everything(env, next(seeds))
        return choose(observation, rng)

    with kept_global_generators():
        seed_everything(env, TRIAL_STEPS)
        return walk(continuing, begin, seed_and_choose, TRIAL_STEPS, TRIAL_RUN if jump is None else 1)


def _replay(env: gym.Env, set_state: SetState, angles: Angles, real: Sequence[Step]) -> list[Step]:
    rng, replayed = np.random.default_rng(1), list(real)
    with kept_global_generators():
        copy = seeded_copy(env, rng)
        for seed in rng.permutation(len(real)).tolist():
            set_state(copy.unwrapped, angles.points(real[seed].observation).copy())
            seed_everything(copy, seed)
            replayed[seed], _ = take_step(copy, real[seed].observation, real[seed].action)
    return replayed


def _difference(
    take_real: Callable[[], list[Step]], imitate: Callable[[Sequence[Step]], list[Step]], rounding: float
) -> str | None:
    """A step that the imitation gets wrong, in words, or None.

    Noise from a generator that cannot be seeded is allowed for, by as much as imitations differ among themselves.
    Rare noise of that kind does not strike the same step in two trials, as a fault does.
    """
    suspects = np.ones(TRIAL_STEPS, dtype=bool)
    for _ in range(2):
        real = take_real()
        truth, imitation = _results(real), _results(imitate(real))
        excess = np.abs(imitation - truth) - rounding * np.abs(truth).max(axis=0)
        if (excess > 0).any():
            excess -= 4 * np.ptp([imitation, _results(imitate(real)), _results(imitate(real))], axis=0).max(axis=0)
        suspects &= (excess > 0).any(axis=1)
        if not suspects.any():
            return None
    step = suspects.argmax()
    return f"it gave the reward and observation {imitation[step]}, in place of {truth[step]}"


def _results(steps: Sequence[Step]) -> Floats:
    """A row for each step: the reward, and then the entries of the next observation."""
    return np.nan_to_num([np.r_[step.reward, _entries(step.following)] for step in steps], posinf=0, neginf=0)


def _entries(observation: object) -> Floats:
    if isinstance(observation, dict):
        observation = tuple(observation.values())
    if isinstance(observation, tuple):
        return np.concatenate([_entries(part) for part in observation])
    return np.asarray(observation, dtype=float).ravel()
