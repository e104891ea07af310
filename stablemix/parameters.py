"""Checks of the numbers that users pass as parameters."""

import math
from collections.abc import Collection
from numbers import Real
from typing import TypeGuard

from stablemix.errors import ModelError


def _within(value: object, least: float, most: float) -> TypeGuard[float]:
    if isinstance(value, bool) or not isinstance(value, Real):
        return False
    return math.isfinite(value) and least <= float(value) <= most


def _bounds(least: float, most: float) -> str:
    if most < math.inf:
        return f" from {least:,} to {most:,}"
    return f" of {least:,} or more" if least > -math.inf else ""


def whole(name: str, value: object, least: float, most: float = math.inf) -> int:
    """`value` as an int. A float such as 1e6 counts."""
    if not _within(value, least, most) or value != int(value):
        raise ModelError(f"{name} must be a whole number{_bounds(least, most)}, not {value!r}.")
    return int(value)


def number(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> float:
    """`value` as a finite float."""
    if not _within(value, least, most):
        raise ModelError(f"{name} must be a finite number{_bounds(least, most)}, not {value!r}.")
    return float(value)


def numbers(name: str, values: object, least: float = -math.inf, most: float = math.inf) -> list[float]:
    """A list of one or more finite floats."""
    if isinstance(values, str) or not isinstance(values, Collection) or len(values) == 0:
        raise ModelError(f"{name} must be a list of numbers, not {values!r}.")
    return [number(f"{name}[{k}]", value, least, most) for k, value in enumerate(values)]


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return str(value)


def checked_seed(seed: object) -> int | None:
    return None if seed is None else whole("seed", seed, 0)
