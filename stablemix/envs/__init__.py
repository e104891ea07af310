"""Gymnasium environments that expose their model. Importing this package registers them."""

from stablemix.envs import families
from stablemix.envs.discretization import discretize
from stablemix.envs.grid import GridModel
from stablemix.envs.model import model_to_plan
from stablemix.envs.reading import read_env
from stablemix.envs.registry import FAMILIES, REGISTERED, Family, Listing, register_families
from stablemix.envs.tabular import TabularEnv, TabularVectorEnv, effective_policy
from stablemix.envs.wrappers import Continuing

register_families()

__all__ = [
    "FAMILIES",
    "REGISTERED",
    "Continuing",
    "Family",
    "GridModel",
    "Listing",
    "TabularEnv",
    "TabularVectorEnv",
    "discretize",
    "effective_policy",
    "families",
    "model_to_plan",
    "read_env",
]
