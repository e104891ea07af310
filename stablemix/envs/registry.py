"""The families as registered Gymnasium environments."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym

from stablemix.envs import families
from stablemix.envs.continuous_thermostat import CONTINUOUS_THERMOSTAT, ContinuousThermostat
from stablemix.envs.families.places import draw_grid
from stablemix.envs.tabular import Draw, TabularEnv, TabularVectorEnv
from stablemix.errors import ModelError
from stablemix.mdp import MDP

TIME_LIMIT = 1000


@dataclass(frozen=True)
class Listing:
    """A registered environment: its id, and what its parameters are passed to."""

    id: str
    build: Callable[..., MDP | gym.Env]

    @property
    def summary(self) -> str:
        """One line on what is modelled."""
        return (inspect.getdoc(self.build) or "").partition("\n")[0]

    @property
    def parameters(self) -> dict[str, object]:
        """The keyword arguments of `gymnasium.make`, with their defaults."""
        parameters = inspect.signature(self.build).parameters
        return {name: parameter.default for name, parameter in parameters.items() if name != "render_mode"}


@dataclass(frozen=True)
class Family(Listing):
    """One with a finite model, which `build` returns. `draw` turns a state into text."""

    build: Callable[..., MDP]
    draw: Callable[[Mapping[str, Any], Hashable], str] | None = None


FAMILIES = (
    Family("stablemix/Thermostat-v0", families.thermostat),
    Family("stablemix/MachineReplacement-v0", families.machine_replacement),
    Family("stablemix/Inventory-v0", families.inventory),
    Family("stablemix/Queue-v0", families.queue),
    Family("stablemix/AccessControl-v0", families.access_control),
    Family("stablemix/Forest-v0", families.forest),
    Family("stablemix/RiverSwim-v0", families.river_swim),
    Family("stablemix/GridWorld-v0", families.grid_world, draw_grid),
    Family("stablemix/Patrol-v0", families.patrol),
    Family("stablemix/Garnet-v0", families.garnet),
    Family("stablemix/Fridge-v0", families.fridge),
    Family("stablemix/WaterHeater-v0", families.water_heater),
)
REGISTERED = (*FAMILIES, Listing(CONTINUOUS_THERMOSTAT, ContinuousThermostat))


def _built(family_id: str, given: dict[str, object]) -> tuple[MDP, Draw | None]:
    family = next(family for family in FAMILIES if family.id == family_id)
    if unknown := given.keys() - family.parameters.keys():
        raise ModelError(f"{family.id} has no parameter {min(unknown)!r}. It has {', '.join(family.parameters)}.")
    return family.build(**given), None if family.draw is None else partial(family.draw, family.parameters | given)


def make_env(family: str, render_mode: str | None = None, **parameters: object) -> TabularEnv:
    """The entry point of `gymnasium.make`."""
    mdp, draw = _built(family, parameters)
    return TabularEnv(mdp, render_mode, draw)


make_env.metadata = TabularEnv.metadata  # type: ignore[attr-defined]  # where Gymnasium looks up the render modes


def make_vector_env(
    family: str,
    num_envs: int,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    **parameters: object,
) -> TabularVectorEnv:
    """The entry point of `gymnasium.make_vec`."""
    mdp, draw = _built(family, parameters)
    return TabularVectorEnv(mdp, num_envs, max_episode_steps, render_mode, draw)


def register_families() -> None:
    if CONTINUOUS_THERMOSTAT not in gym.registry:
        entry_point = f"{ContinuousThermostat.__module__}:{ContinuousThermostat.__name__}"
        gym.register(CONTINUOUS_THERMOSTAT, entry_point=entry_point, max_episode_steps=TIME_LIMIT)
    for family in FAMILIES:
        if family.id not in gym.registry:
            gym.register(
                family.id,
                entry_point=f"{__name__}:make_env",
                vector_entry_point=f"{__name__}:make_vector_env",
                max_episode_steps=TIME_LIMIT,
                kwargs={"family": family.id},
            )
