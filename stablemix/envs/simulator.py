"""A continuous environment that can be put into any state."""

from contextlib import suppress

import gymnasium as gym
import numpy as np

from stablemix.arrays import Floats
from stablemix.envs.grid import Action, Angles, SetState
from stablemix.envs.private_copy import private_copy
from stablemix.envs.wrappers import Continuing
from stablemix.errors import ModelError

TRIAL_RUNS, TRIAL_STEPS = 4, 5


class Simulator:
    """A private copy of an environment, with no time limit, that restarts in the step that ends an episode."""

    def __init__(self, env: gym.Env, set_state: SetState, rng: np.random.Generator) -> None:
        self.env: gym.Env = Continuing(private_copy(env))
        self._set_state = set_state
        self._bare = self.env.unwrapped
        self.env.reset(seed=int(rng.integers(2**32)))

    def put(self, point: Floats) -> None:
        self._set_state(self._bare, point.copy())

    def step(self, action: Action) -> tuple[Floats, float]:
        observation, reward, *_ = self.env.step(action)
        return observation, float(reward)


def box_of(env: object) -> gym.spaces.Box:
    if not isinstance(env, gym.Env):
        raise ModelError(f"A grid is laid over a single Gymnasium environment, not {type(env).__name__}.")
    space = env.observation_space
    if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
        advice = "Use LearningAgent" if isinstance(space, gym.spaces.Discrete) else "Wrap it in FlattenObservation"
        raise ModelError(f"A grid needs observations in a flat Box, not in {space}. {advice}.")
    return space


def trial_observations(env: gym.Env, actions: list[Action]) -> Floats:
    """A few observations that really occur."""
    rng, seen = np.random.default_rng(0), []
    for _ in range(TRIAL_RUNS):
        simulator = Simulator(env, _by_attribute, rng)
        seen += [np.array(simulator.step(actions[a])[0]) for a in rng.integers(len(actions), size=TRIAL_STEPS)]
    return np.array(seen, dtype=float)


def state_setter(env: gym.Env, angles: Angles, actions: list[Action], given: SetState | None = None) -> SetState:
    """`given`, or else the first usual way to set a state, once a trial has shown that it works."""
    elsewhere = angles.points(trial_observations(env, actions))
    if given is not None:
        if _works(env, given, angles, actions[-1], elsewhere):
            return given
        raise ModelError(
            "set_state(env, point) does not put the environment where it would observe `point`: the next step either "
            "ignores it, or differs from the one that really follows such an observation."
        )
    for usual in (_by_reset, _by_attribute):
        with suppress(TypeError, ValueError, LookupError, AttributeError, AssertionError, NotImplementedError):
            if _works(env, usual, angles, actions[-1], elsewhere):
                return usual
    raise ModelError(
        f'The state of {type(env.unwrapped).__name__} cannot be set, by reset(options={{"state": point}}) or through '
        "an attribute `state`. Pass set_state=, a function of the unwrapped environment and a point."
    )


def _by_reset(env: gym.Env, point: Floats) -> None:
    env.reset(options={"state": point})


def _by_attribute(env: gym.Env, point: Floats) -> None:
    env.set_wrapper_attr("state", point)


def _works(env: gym.Env, set_state: SetState, angles: Angles, action: Action, elsewhere: Floats) -> bool:
    """With the noise held fixed, going elsewhere must change the next step, and coming back must restore it.

    Noise from outside `np_random` cannot be held fixed. The test then allows for as much as it is seen to vary, and
    trusts that the user's own function has an effect.
    """

    def outcome(*points: Floats) -> Floats:
        simulator = Simulator(env, set_state, np.random.default_rng(0))
        simulator.step(action)
        for point in points:
            simulator.put(point)
        simulator.env.unwrapped.np_random = np.random.default_rng(1)
        return np.r_[simulator.step(action)]

    here = angles.points(Simulator(env, set_state, np.random.default_rng(0)).step(action)[0])
    real = np.array([outcome() for _ in range(6)])
    noise = np.ptp(real, axis=0)
    tolerance = 4 * noise + 1e-4 * np.abs(real[0]) + 1e-5
    others = elsewhere[TRIAL_STEPS - 1 :: TRIAL_STEPS]
    moves = (np.ptp([outcome(point) for point in others], axis=0) > 4 * noise).any()
    moves |= noise.any() and set_state not in (_by_reset, _by_attribute)
    return bool(moves and all((np.abs(outcome(point, here) - real[0]) <= tolerance).all() for point in others))
