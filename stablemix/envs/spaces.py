"""Number the values of finite Gymnasium spaces, so that they are the rows and columns of a policy."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from stablemix.arrays import Ints
from stablemix.errors import ModelError
from stablemix.mdp import Labels, check_size


@dataclass(frozen=True)
class FiniteSpace:
    """A `Discrete` space, or a `Tuple`, `Dict`, `MultiDiscrete` or `MultiBinary` one with discrete parts.

    Values are numbered from 0, with the last part changing fastest. The label of a composite value is the tuple
    of its parts' labels.

    >>> space = FiniteSpace.of(gym.spaces.Dict(stock=gym.spaces.Discrete(3), day=gym.spaces.Discrete(2, start=1)))
    >>> space.position({"stock": 1, "day": 2}), space.values(3), space.labels[3]
    (3, {'stock': 1, 'day': 2}, (1, 2))
    """

    size: int
    first: int = 0
    kind: Literal["discrete", "tuple", "dict", "array"] = "discrete"
    parts: tuple["FiniteSpace", ...] = ()
    keys: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    dtype: str = "int64"

    @classmethod
    def of(cls, space: object) -> "FiniteSpace | None":
        """None if the space is not finite."""
        if isinstance(space, gym.spaces.Discrete):
            return cls(int(space.n), int(space.start))
        if isinstance(space, gym.spaces.MultiBinary):
            space = gym.spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8)
        if isinstance(space, gym.spaces.MultiDiscrete):
            entries = tuple(map(cls, space.nvec.ravel().tolist(), space.start.ravel().tolist()))
            return cls(_product(entries), 0, "array", entries, shape=space.shape, dtype=str(space.dtype))
        if not isinstance(space, gym.spaces.Tuple | gym.spaces.Dict):
            return None
        members = space.values() if isinstance(space, gym.spaces.Dict) else space
        parts = tuple(part for part in map(cls.of, members) if part is not None)
        if len(parts) < len(space):
            return None
        if isinstance(space, gym.spaces.Dict):
            return cls(_product(parts), 0, "dict", parts, tuple(space.keys()))
        return cls(_product(parts), 0, "tuple", parts)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "FiniteSpace":
        """The inverse of `dataclasses.asdict`."""
        parts, keys, shape = tuple(map(cls.from_json, stored["parts"])), tuple(stored["keys"]), tuple(stored["shape"])
        return cls(stored["size"], stored["first"], stored["kind"], parts, keys, shape, stored["dtype"])

    @cached_property
    def labels(self) -> Labels:
        if self.kind == "discrete":
            return range(self.first, self.first + self.size)
        return tuple(itertools.product(*(part.labels for part in self.parts)))

    def position(self, value: Any) -> int:
        """The number of one value or label. It raises `ValueError`, `TypeError` or `KeyError` for anything else."""
        if self.kind == "discrete":
            return self.labels.index(int(value))
        position = 0
        for part, piece in zip(self.parts, self._split(value), strict=True):
            position = position * part.size + part.position(piece)
        return position

    def positions(self, values: Any) -> Ints:
        """Like `position`, but also for a batch as a vector environment gives it."""
        if self.kind != "discrete":
            places = [part.positions(piece) for part, piece in zip(self.parts, self._split(values), strict=True)]
            return np.asarray(np.ravel_multi_index(places, [part.size for part in self.parts]))
        given = np.asarray(values)
        if given.dtype.kind == "b":
            given = given.astype(int)
        if not ((given == np.round(given)) & (given >= self.first) & (given < self.first + self.size)).all():
            raise ValueError(f"{values!r} is not in {self}")
        return given.astype(np.intp) - self.first

    def values(self, positions: int | Ints) -> Any:
        """The value at one position, or a batch of them as a vector environment takes it."""
        if self.kind == "discrete":
            return positions + self.first
        places = np.unravel_index(positions, [part.size for part in self.parts])
        pieces = [
            part.values(place if place.ndim else int(place)) for part, place in zip(self.parts, places, strict=True)
        ]
        if self.kind == "array":
            return np.stack(pieces, axis=-1).reshape(np.shape(positions) + self.shape).astype(self.dtype)
        return dict(zip(self.keys, pieces, strict=True)) if self.kind == "dict" else tuple(pieces)

    def listed(self) -> list[object]:
        """Every value, in order."""
        return [self.values(position) for position in range(self.size)]

    def _split(self, value: Any) -> Sequence[object]:
        if isinstance(value, Mapping):
            return [value[key] for key in self.keys]
        if isinstance(value, tuple):
            return value
        array = np.asarray(value)
        if len(self.shape) > 1:
            array = array.reshape(*array.shape[: -len(self.shape)], -1)
        return list(np.moveaxis(array, -1, 0))

    def __str__(self) -> str:
        if self.kind == "discrete":
            return f"whole numbers from {self.first} to {self.first + self.size - 1}"
        names = [f"{key}: " for key in self.keys] or [""] * len(self.parts)
        return f"({', '.join(f'{name}{part}' for name, part in zip(names, self.parts, strict=True))})"


def _product(parts: Sequence[FiniteSpace]) -> int:
    return math.prod(part.size for part in parts)


@dataclass(frozen=True)
class Spaces:
    """An environment's observations and actions."""

    observations: FiniteSpace
    actions: FiniteSpace

    @classmethod
    def of(cls, env: object) -> "Spaces":
        """Those of an environment, or of each copy in a vector environment."""
        spaces = cls(finite_space(env, "observation"), finite_space(env, "action"))
        check_size(*spaces.shape)
        return spaces

    @classmethod
    def numbered(cls, n_states: int, n_actions: int) -> "Spaces":
        """Those of a `TabularEnv`."""
        return cls(FiniteSpace(n_states), FiniteSpace(n_actions))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Spaces":
        """The inverse of `dataclasses.asdict`."""
        return cls(FiniteSpace.from_json(stored["observations"]), FiniteSpace.from_json(stored["actions"]))

    @property
    def shape(self) -> tuple[int, int]:
        return self.observations.size, self.actions.size

    def rows_of(self, observations: object) -> Ints:
        """A policy's row for one observation, or for each in a batch."""
        try:
            return self.observations.positions(observations)
        except (TypeError, ValueError, KeyError):
            advice = "" if self.observations.parts else " For a label, pass mdp.state_index(label)."
            raise ModelError(f"Observations must be {self.observations}, not {observations!r}.{advice}") from None

    def actions_of(self, columns: Ints) -> object:
        """The action that each column of a policy stands for."""
        return self.actions.values(columns)

    def as_label(self, given: object) -> object:
        """The label of an observation that is a dict or an array. Anything else is returned as it is."""
        space = self.observations
        is_dict = isinstance(given, Mapping) and space.kind == "dict" and given.keys() == set(space.keys)
        is_array = isinstance(given, np.ndarray) and space.kind == "array" and given.shape == space.shape
        return space.labels[int(self.rows_of(given))] if is_dict or is_array else given


def space_of(env: object, kind: Literal["observation", "action"]) -> object:
    return getattr(env, f"single_{kind}_space", getattr(env, f"{kind}_space", None))


def finite_space(env: object, kind: Literal["observation", "action"]) -> FiniteSpace:
    space = space_of(env, kind)
    if (finite := FiniteSpace.of(space)) is not None:
        return finite
    advice = " Lay a grid over it with discretize(env, bins)." if isinstance(space, gym.spaces.Box) else ""
    raise ModelError(
        f"{name_of_env(env)} has no finite model: its {kind} space is {space}, where Discrete is needed, or a Tuple, "
        f"Dict or MultiDiscrete of such parts.{advice}"
    )


def name_of_env(env: object) -> str:
    """For messages: the name of the environment itself, and not of the wrappers that `gymnasium.make` adds."""
    return type(getattr(env, "unwrapped", env)).__name__


def position_in(space: FiniteSpace, observation: object, env: gym.Env) -> int:
    """The number of an observation that `env` returned."""
    try:
        return space.position(observation)
    except (TypeError, ValueError, KeyError):
        raise ModelError(
            f"{name_of_env(env)} returned the observation {observation!r}, "
            f"which is not in its space {env.observation_space}."
        ) from None
