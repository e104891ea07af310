"""Families of models: plain functions from parameters to a labelled `MDP`."""

from stablemix.envs.families.appliances import fridge, water_heater
from stablemix.envs.families.benchmarks import forest, garnet, river_swim
from stablemix.envs.families.fleets import inventory, machine_replacement, thermostat
from stablemix.envs.families.places import grid_world, patrol
from stablemix.envs.families.queues import access_control, queue

__all__ = [
    "access_control",
    "forest",
    "fridge",
    "garnet",
    "grid_world",
    "inventory",
    "machine_replacement",
    "patrol",
    "queue",
    "river_swim",
    "thermostat",
    "water_heater",
]
