"""Copy a user's environment, so that rollouts leave its state, its generator and its records alone."""

import copy
import inspect
from itertools import pairwise
from typing import Any

import gymnasium as gym

from stablemix.envs.wrappers import is_transparent, layers
from stablemix.errors import ModelError

SHARED = ("mdp", "spec")  # immutable, and possibly large


def private_copy(env: gym.Env) -> gym.Env:
    """A copy that does not render, without the wrappers that only check, record or truncate.

    It is made attribute by attribute, because `deepcopy` rebuilds an `EzPickle` environment from its arguments, and
    so would lose every later change.
    """
    stack = layers(env)
    kept = [layer for layer in stack if not (isinstance(layer, gym.Wrapper) and is_transparent(layer))]
    copies: dict[int, Any] = {id(layer): object.__new__(type(layer)) for layer in kept}
    for outer, inner in reversed(list(pairwise(stack))):
        copies.setdefault(id(outer), copies[id(inner)])
    for layer in kept:
        vars(copies[id(layer)]).update({name: _copied(layer, name, copies) for name in vars(layer)})
    vars(copies[id(env.unwrapped)])["render_mode"] = None
    return copies[id(env)]


def _copied(layer: gym.Env, name: str, copies: dict[int, Any]) -> Any:
    value = vars(layer)[name]
    if name in SHARED:
        return value
    if _is_graphics(value):
        return None
    try:
        if name in ("step", "reset") and not inspect.ismethod(value):
            raise TypeError("it is a function that may act on the original; override the method in a subclass")
        return copy.deepcopy(value, copies)
    except Exception as error:
        raise ModelError(
            f"Rollouts run on a copy of the environment, but {type(layer).__name__}.{name} cannot be copied: {error}. "
            "To sample its model instead, pass MDP.from_env(env)."
        ) from error


def _is_graphics(value: Any) -> bool:
    """Whether this is a window, a clock or some images that rendering left behind."""
    sample = value[0] if isinstance(value, list) and value else value
    return type(sample).__module__.startswith("pygame")
