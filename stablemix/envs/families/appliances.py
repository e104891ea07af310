"""Household appliances, of which a grid operator runs whole fleets."""

import itertools
from collections.abc import Sequence

import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.envs.families.assembly import from_outcomes, side_by_side
from stablemix.errors import ModelError
from stablemix.mdp import MDP, check_size
from stablemix.parameters import number, numbers, whole

SWITCH = ("off", "on")
COLDEST, WARMEST, ROOM = 1.0, 12.0, 22.0  # °C
COMFORT = (3.0, 6.0)  # °C
DOOR_WARMING = 0.25  # °C
TARIFF = (0.12,) * 6 + (0.24,) * 11 + (0.4,) * 4 + (0.24,) * 2 + (0.12,)
USE = (0.02,) * 6 + (0.4, 0.6, 0.3) + (0.1,) * 9 + (0.3, 0.5, 0.5, 0.3, 0.1, 0.05)


def fridge(
    levels: int = 45,
    lockout: int = 2,
    leak: float = 0.012,
    cooling: float = 0.65,
    door: float = 0.08,
    power_cost: float = 0.1,
    start_cost: float = 0.3,
    discomfort: float = 0.25,
) -> MDP:
    """A fridge whose compressor is locked out for a while after it stops.

    The state is (temperature, mode). The temperature is one of `levels` values from 1 to 12 °C, and the mode is
    "running", "idle", or "locked k" for the k steps in which "on" is still unavailable. A compressor that stops is
    locked for the next `lockout` steps.

    In a step the fridge closes the share `leak` of its distance to a room at 22 °C, loses `cooling` °C if on, and
    gains 0.25 °C with probability `door`. The result is rounded to a level at random, without bias. The reward is
    minus the cost: `power_cost` if on, `start_cost` for a start, and `discomfort` · d² at d °C outside 3 to 6 °C.
    A good policy stays near that band, so only a blackout leads to the warm states.
    """
    levels, lockout = whole("levels", levels, 2, 10_000), whole("lockout", lockout, 0)
    leak, cooling, door = number("leak", leak, 0, 1), number("cooling", cooling, 0), number("door", door, 0, 1)
    power_cost, start_cost = number("power_cost", power_cost), number("start_cost", start_cost)
    discomfort = number("discomfort", discomfort)
    check_size(levels * (lockout + 2), 2, 8 * levels * (lockout + 2))
    modes = ["running", "idle", *(f"locked {steps}" for steps in range(1, lockout + 1))]
    running, idle, just_stopped = 0, 1, len(modes) - 1
    temperatures, spacing = np.linspace(COLDEST, WARMEST, levels, retstep=True)
    level, mode = np.indices((levels, len(modes))).reshape(2, -1, 1)
    temperature, on = temperatures[level], np.array([False, True])

    door_shut = temperature + leak * (ROOM - temperature) - np.where(on, cooling, 0)
    reached = (side_by_side(door_shut, door_shut + DOOR_WARMING) - COLDEST) / spacing
    next_level, probability = _rounded_at_random(reached, np.array([1 - door, door]), levels)
    mode_if_off = np.where(mode == running, just_stopped, np.maximum(mode - 1, idle))
    next_mode = np.where(on, running, mode_if_off)

    outside = temperature - temperature.clip(*COMFORT)
    cost = np.where(on, power_cost, 0) + np.where(on & (mode == idle), start_cost, 0) + discomfort * outside**2
    return from_outcomes(
        next_level * len(modes) + next_mode[..., None],
        probability,
        -cost,
        mask=~on | (mode <= idle),
        states=itertools.product(temperatures.round(4).tolist(), modes),
        actions=SWITCH,
    )


def water_heater(
    levels: int = 16,
    power: float = 3.0,
    draw: float = 3.0,
    standing_loss: float = 0.02,
    reserve: float = 5.0,
    discomfort: float = 0.03,
    tariff: Sequence[float] = TARIFF,
    use: Sequence[float] = USE,
) -> MDP:
    """A water heater under a time-of-day tariff.

    The state is (hour, heat), with the stored heat from 0 to `levels` - 1 units of half a kWh. The hour always moves
    on, so the model has `period` 24. In an hour the tank loses the share `standing_loss` of its heat, gains `power`
    units if "on", which a full tank does not allow, and loses `draw` units with probability `use[hour]`. The result
    is rounded to a level at random, without bias. The reward is minus the cost: `tariff[hour]` for each kWh, and
    `discomfort` · d² at d units below the `reserve`.
    """
    levels, power, draw = whole("levels", levels, 2), number("power", power, 0), number("draw", draw, 0)
    standing_loss, reserve = number("standing_loss", standing_loss, 0, 1), number("reserve", reserve)
    discomfort = number("discomfort", discomfort)
    prices, chances = np.array(numbers("tariff", tariff)), np.array(numbers("use", use, 0, 1))
    if len(prices) != 24 or len(chances) != 24:
        raise ModelError(f"tariff and use need 24 numbers each, but they have {len(prices)} and {len(chances)}.")
    check_size(24 * levels, 2, 8 * 24 * levels)
    hour, heat = np.indices((24, levels)).reshape(2, -1, 1)
    on = np.array([False, True])
    added = np.where(on, power, 0)
    unused = (1 - standing_loss) * heat + added
    next_heat, probability = _rounded_at_random(
        side_by_side(unused, unused - draw), side_by_side(1 - chances[hour], chances[hour]), levels
    )
    cost = prices[hour] * added / 2 + discomfort * np.maximum(reserve - heat, 0) ** 2
    return from_outcomes(
        (hour[..., None] + 1) % 24 * levels + next_heat,
        probability,
        -cost,
        mask=~on | (heat < levels - 1),
        states=itertools.product(range(24), range(levels)),
        actions=SWITCH,
        period=24,
    )


def _rounded_at_random(values: Floats, probability: Floats, levels: int) -> tuple[Ints, Floats]:
    """Split each outcome on the last axis between the two nearest of 0, ..., levels - 1, so that its mean is kept."""
    values = values.clip(0, levels - 1).round(12)
    below = np.floor(values).astype(int)
    above, share_above = np.minimum(below + 1, levels - 1), values - below
    chances = [probability * (1 - share_above), probability * share_above]
    return np.concatenate([below, above], axis=-1), np.concatenate(chances, axis=-1)
