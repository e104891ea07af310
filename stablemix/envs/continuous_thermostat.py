"""An air-conditioned room with a continuous temperature."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from stablemix.arrays import Floats
from stablemix.envs.tabular import RENDER_MODES, checked_render_mode, lit_cell
from stablemix.errors import ModelError
from stablemix.parameters import number, numbers

CONTINUOUS_THERMOSTAT = "stablemix/ContinuousThermostat-v0"
LEAST = 1e-6  # of a quantity that must be positive
MARGIN = 10.0  # °C that the temperature may stray beyond its two equilibria and the comfort band


class ContinuousThermostat(gym.Env[Floats, int]):
    """An air-conditioned room with a continuous temperature, to be planned on a grid.

    The observation is (temperature T in °C, 1 if the compressor is on), and the action u sets the compressor. Over
    a step of h hours, T follows C dT = ((ambient − T)/R − u · cooling) dt + C · noise dW, solved exactly. The
    reward is minus the cost: h · (price · u · cooling / efficiency + discomfort · d²), where d is how far T was
    outside the comfort band, and `switch_cost` if u changes.

    Args:
        resistance: R, in °C/kW.
        capacity: C, in kWh/°C.
        cooling: The heat removed while on, in kW.
        efficiency: Heat removed for each unit of electricity.
        ambient: The temperature outside, in °C.
        comfort: The band (low, high), in °C.
        noise: In °C/√h.
        minutes: The length of a step.
        price: Of a kWh of electricity.
        discomfort: The cost of an hour at 1 °C outside the band.
        switch_cost: The wear of one switch, on or off.
        render_mode: None, "ansi" or "rgb_array".

    Raises:
        ModelError: If a parameter is out of range.
    """

    metadata = {"render_modes": list(RENDER_MODES), "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        resistance: float = 2.0,
        capacity: float = 2.0,
        cooling: float = 14.0,
        efficiency: float = 2.5,
        ambient: float = 32.0,
        comfort: Sequence[float] = (20.0, 22.0),
        noise: float = 0.2,
        minutes: float = 3.0,
        price: float = 0.2,
        discomfort: float = 0.5,
        switch_cost: float = 0.03,
        render_mode: str | None = None,
    ) -> None:
        resistance, capacity = number("resistance", resistance, LEAST), number("capacity", capacity, LEAST)
        cooling, ambient = number("cooling", cooling, 0), number("ambient", ambient)
        hours, time_constant = number("minutes", minutes, LEAST) / 60, resistance * capacity
        self.comfort = numbers("comfort", comfort)
        if len(self.comfort) != 2 or self.comfort[0] > self.comfort[1]:
            raise ModelError(f"comfort must be (low, high), in that order, not {comfort!r}.")
        self.render_mode, self.hours = checked_render_mode(render_mode), hours
        self.power = cooling / number("efficiency", efficiency, LEAST)  # kW of electricity while on
        self._equilibria = ambient, ambient - resistance * cooling
        self._memory = math.exp(-hours / time_constant)
        self._spread = number("noise", noise, 0) * math.sqrt(time_constant * (1 - self._memory**2) / 2)
        self._running_cost = hours * number("price", price) * self.power
        self._discomfort = hours * number("discomfort", discomfort)
        self._switch_cost = number("switch_cost", switch_cost)
        self._coldest = min(*self._equilibria, *self.comfort) - MARGIN
        self._hottest = max(*self._equilibria, *self.comfort) + MARGIN
        self.observation_space = gym.spaces.Box(
            np.array([self._coldest, 0]), np.array([self._hottest, 1]), dtype=np.float64
        )
        self.action_space = gym.spaces.Discrete(2)  # type: ignore[assignment]
        self.temperature, self.on = math.nan, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        """Start off and anywhere in the comfort band, or in `options["state"]`, an observation."""
        super().reset(seed=seed)
        state = (options or {}).get("state")
        if state is None:
            state = self.np_random.uniform(self.comfort[0], self.comfort[1]), 0
        if np.shape(state) != (2,) or not (self._coldest <= state[0] <= self._hottest and 0 <= state[1] <= 1):
            raise ModelError(f"Cannot start in {state!r}: a state is (temperature, on), in {self.observation_space}.")
        self.temperature, self.on = float(state[0]), int(state[1] >= 0.5)
        return np.array((self.temperature, self.on)), {}

    def step(self, action: int) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        if math.isnan(self.temperature):
            raise gym.error.ResetNeeded("Call reset() before step().")
        if action not in (0, 1):
            raise ValueError(f"The action is {action}, but it must be 0 (off) or 1 (on).")
        on, temperature = int(action), self.temperature
        outside = max(self.comfort[0] - temperature, temperature - self.comfort[1], 0.0)
        cost = self._running_cost * on + self._discomfort * outside**2 + self._switch_cost * (on != self.on)
        goal = self._equilibria[on]
        temperature = goal + self._memory * (temperature - goal) + self._spread * self.np_random.standard_normal()
        self.temperature, self.on = min(max(temperature, self._coldest), self._hottest), on
        return np.array((self.temperature, on)), -cost, False, False, {}

    def render(self) -> Any:
        if self.render_mode == "rgb_array":  # a cell for each degree
            return lit_cell(int(self.temperature - self._coldest), int(self._hottest - self._coldest) + 1)
        return f"{self.temperature:.2f} C, {('off', 'on')[self.on]}\n" if self.render_mode else None
