"""The model: a validated, immutable, sparse MDP."""

from stablemix.arrays import MAX_PAIRS, MAX_STATES, check_size
from stablemix.mdp.labels import Labels
from stablemix.mdp.model import MDP, SETTINGS, as_mdp

__all__ = ["MAX_PAIRS", "MAX_STATES", "MDP", "SETTINGS", "Labels", "as_mdp", "check_size"]
