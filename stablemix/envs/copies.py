"""Step a user's environment, yet leave its state, its generators and its records alone."""

import copy
import inspect
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np

from stablemix.envs.wrappers import is_transparent, layers, own_attribute
from stablemix.errors import ModelError

SHARED = ("mdp", "spec")  # immutable, and possibly large
BYPASSED = "_bypassed"  # marks a wrapper of a borrowed environment whose attributes are still the user's own

# Held by whoever borrows an environment or seeds the global generators.
_BORROWING = threading.RLock()


class CannotCopy(ModelError):
    """An attribute of the environment, such as a lock or a connection, cannot be copied."""


def private_copy(env: gym.Env) -> gym.Env:
    """A copy that does not render, without the wrappers that only check, record or truncate.

    It is made attribute by attribute, because `deepcopy` rebuilds an `EzPickle` environment from its arguments, and
    so would lose every later change. Functions are not copied: one that refers to the original still reads that.
    """
    stack = layers(env)
    kept = [layer for layer in stack if not is_transparent(layer) or own_attribute(layer, "action_masks")]
    copies: dict[int, Any] = {id(layer): object.__new__(type(layer)) for layer in kept}
    for outer, inner in reversed(list(pairwise(stack))):
        copies.setdefault(id(outer), copies[id(inner)])
    for layer in kept:
        for name in vars(layer).keys() & {"step", "reset"}:
            if not inspect.ismethod(vars(layer)[name]):
                raise _cannot_copy(layer, name, "it is a function that may act on the original; use a subclass")
        vars(copies[id(layer)]).update(_copied_attributes(layer, copies))
    return copies[id(env)]


@contextmanager
def borrowed(env: gym.Env, bypass: Callable[[gym.Env], bool] = is_transparent) -> Iterator[gym.Env]:
    """The environment itself, with copies of its attributes that are thrown away afterwards.

    Unlike a private copy, it is what closures and patched methods refer to, so its `step` is the real one. The
    wrappers that `bypass` selects pass every call straight on. The global generators are put back too.
    """
    stack = layers(env)
    themselves = {id(layer): layer for layer in stack}
    with _BORROWING, kept_global_generators():
        originals = [vars(layer) for layer in stack]
        try:
            for layer in reversed(stack):
                if isinstance(layer, gym.Wrapper) and bypass(layer):
                    layer.__dict__ = vars(layer) | {"step": layer.env.step, "reset": layer.env.reset, BYPASSED: True}
                else:
                    layer.__dict__ = _copied_attributes(layer, themselves)
            yield env
        finally:
            for layer, attributes in zip(stack, originals, strict=True):
                layer.__dict__ = attributes


@contextmanager
def kept_global_generators() -> Iterator[None]:
    """Put the states of `random` and `numpy.random` back after the block."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def seed_own_generators(env: gym.Env, seed: int) -> None:
    """Seed `np_random` and any other generator that a copy holds, since `reset(seed=...)` may not reach them."""
    env.unwrapped.np_random = np.random.default_rng(seed)
    copied = [vars(layer) for layer in layers(env) if BYPASSED not in vars(layer)]
    attributes = [value for own in copied for name, value in own.items() if name != "_np_random"]
    generators = [
        each for each in attributes if isinstance(each, np.random.Generator | np.random.RandomState | random.Random)
    ]
    for place, generator in enumerate(generators, start=1):
        own_seed = int(np.random.SeedSequence([seed, place]).generate_state(1)[0])
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own_seed).state
        else:
            generator.seed(own_seed)


def _copied_attributes(layer: gym.Env, memo: dict[int, Any]) -> dict[str, object]:
    attributes: dict[str, object] = {}
    for name, value in vars(layer).items():
        try:
            if name == "render_mode" or _is_graphics(value):
                attributes[name] = None
            else:
                attributes[name] = value if name in SHARED else copy.deepcopy(value, memo)
        except Exception as error:
            raise _cannot_copy(layer, name, str(error)) from error
    return attributes


def _cannot_copy(layer: gym.Env, name: str, why: str) -> CannotCopy:
    return CannotCopy(
        f"Rollouts run on a copy of the environment, but {type(layer).__name__}.{name} cannot be copied: {why}. "
        "To sample its model instead, pass MDP.from_env(env)."
    )


def _is_graphics(value: object) -> bool:
    """Whether this is a window, a clock or some images that rendering left behind."""
    sample = value[0] if isinstance(value, list) and value else value
    return type(sample).__module__.startswith("pygame")
